"""From a file to a training: upload it, mend its reading, and choose what to predict."""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Self

from fastapi import APIRouter, Path, Request, Response

from app.context import Context
from app.db import listing
from app.db.datasets import DatasetListing, StoredDataset
from app.db.models import StoredModel
from app.errors import Refusal
from app.http import examples
from app.http.bodies import scratch
from app.http.console import lists, pages, reading, training
from app.http.console.forms import LONGEST_QUERY, Form, column_key
from app.http.console.pages import page, redirect
from app.http.console.preview import Preview, preview_of
from app.http.console.reading import Received
from app.http.console.training import Json, Plan
from app.http.dependencies import ContextDep, ModelRef
from app.http.errors import as_refusal
from app.http.policy import Body, policy
from app.services import datasets, models
from app.services.intake import Upload
from app.services.training import Parent
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import DataError

MANY_COLUMNS = 100

DatasetId = Annotated[str, Path(alias="id")]


@dataclass(frozen=True)
class _Subject:
    """The dataset whose page it is."""

    stored: StoredDataset
    profile: DatasetProfile

    @classmethod
    async def of(cls, context: Context, dataset_id: str) -> Self:
        stored = await asyncio.to_thread(datasets.read_dataset, context, dataset_id)
        return cls(stored, await asyncio.to_thread(datasets.parse_profile, stored.profile))

    @property
    def reading(self) -> Form:
        return reading.fields_of(self.profile.read)

    @property
    def defaults(self) -> dict[str, str]:
        return training.DEFAULTS | self.reading

    def is_read_as(self, form: Form) -> bool:
        is_same = reading.options_in(form) == reading.options_in(self.reading)
        return is_same or self.profile.kept_upload is None

    def asked(self, context: Context, form: Form) -> Json:
        asked = training.request_of(form, self.profile, context.settings.max_json_depth)
        return asked | _data([self.stored.id, *form.ticked("also")])


router = APIRouter()


@router.get("/ui/datasets")
async def datasets_page(request: Request, context: ContextDep) -> Response:
    def values() -> dict[str, Any]:
        with context.database.connect() as connection:
            used = listing.trained_on(connection)
        uses = {True: ["Trained on"], False: ["Not trained on"]}
        shown = lists.Listing[DatasetListing](
            words=lambda dataset: (dataset.name, dataset.id),
            orders=lists.by_age()
            | {
                "By name": lambda dataset: (dataset.name or "").casefold(),
                "Largest first": lambda dataset: -dataset.size,
            },
            filters={"use": lists.Filter("Use", lambda dataset: uses[dataset.id in used])},
        ).show(datasets.list_datasets(context, lists.ALL, 0)[0], Form.linked(request))
        ids = [each.id for each in shown.items]
        return {"shown": shown, "readings": lists.readings(context, ids)}

    return await page(request, "datasets.html", **await asyncio.to_thread(values))


@router.post("/ui/datasets", dependencies=policy(body=Body.UPLOAD))
async def upload_from_console(request: Request, context: ContextDep) -> Response:
    """Leads to the new dataset's page, or else `back` to a page that asked for rows."""
    received = await reading.receive_dataset(request, context)
    if received.form["back"]:
        await reading.insist_on_a_sheet(context, received)
    if received.made is None:
        return await page(request, "refused.html", received.refusal, received=received)
    return _back_with(request, received.form["back"], received.made.id)


@router.post("/ui/datasets/{id}/mend")
async def mend_from_console(
    dataset_id: DatasetId, request: Request, context: ContextDep
) -> Response:
    form = await Form.posted(request)
    mended = await reading.mend(request, context, dataset_id, form)
    return _back_with(request, form["back"], mended.id)


@router.post("/ui/example")
async def upload_example(request: Request, context: ContextDep) -> Response:
    content = examples.TRAINING_CSV.encode()
    async with scratch(request, context) as folder:
        upload = Upload(folder / "upload", "churn.csv", hashlib.sha256(content).hexdigest())
        await asyncio.to_thread(upload.path.write_bytes, content)
        # The key makes every press give the same dataset.
        stored = await datasets.create_dataset(context, upload, ReadOptions(), upload.digest)
    return redirect(request, f"/datasets/{stored.id}", Form(target=column_key("churn")).query())


@router.get("/ui/datasets/{id}")
async def dataset_page(dataset_id: DatasetId, request: Request, context: ContextDep) -> Response:
    subject = await _Subject.of(context, dataset_id)
    return await _page(request, context, subject, Form.linked(request, subject.defaults))


@router.post("/ui/datasets/{id}")
async def train_from_console(
    dataset_id: DatasetId, request: Request, context: ContextDep
) -> Response:
    subject, form = await _Subject.of(context, dataset_id), await Form.posted(request)
    if form["show"] == "changes":
        return await _show(request, context, subject, form)
    # Nobody has seen the table that other reading options would give, so it is shown first.
    if form["show"] or form["remedy"] or not subject.is_read_as(form):
        return await _revise(request, context, subject, form.remedied())
    try:
        asked = await asyncio.to_thread(subject.asked, context, form)
        stored = await training.train(request, context, asked, form)
    except (Refusal, DataError) as error:
        return await _page(request, context, subject, form, plan=Plan(refusal=as_refusal(error)))
    return redirect(request, f"/models/{stored.id}")


@router.api_route("/ui/models/{model}/again", methods=["GET", "POST"])
async def train_again(model: ModelRef, request: Request, context: ContextDep) -> Response:
    """Opens the training form as this model had it. A post brings the remedy of a warning."""
    stored = await asyncio.to_thread(models.read_model, context, model)
    sent = await Form.posted(request) if request.method == "POST" else Form.linked(request)
    first, *others = sent.ticked("dataset") or _datasets_of(stored) or [""]
    subject = await _Subject.of(context, first)
    form = subject.reading.changed(
        training.form_of(stored, subject.profile, context.settings.limits)
    )
    form = form.changed({name: sent[name] for name in ("name", "threshold") if sent[name]})
    form["also"] = ",".join(others)
    if request.method == "GET":
        return await _show(request, context, subject, form)
    form = form.changed({"remedy": sent["remedy"], "once": sent["once"]})
    return await _revise(request, context, subject, form.remedied())


@router.get("/ui/models/{model}/retrain")
async def retraining_page(model: ModelRef, request: Request, context: ContextDep) -> Response:
    stored = await asyncio.to_thread(models.read_model, context, model)
    form = Form.linked(request, {"name": stored.name or ""})
    return await _retraining_page(request, context, stored, form)


@router.post("/ui/models/{model}/retrain")
async def retrain_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    stored = await asyncio.to_thread(models.read_model, context, model)
    form = await Form.posted(request)
    if form["show"] or not form["dataset"]:
        return await _retraining_page(request, context, stored, form)
    try:
        new = await training.train(request, context, _like(stored, form), form)
    except (Refusal, DataError) as error:
        return await _retraining_page(request, context, stored, form, as_refusal(error))
    return redirect(request, f"/models/{new.id}")


def _back_with(request: Request, back: str, dataset_id: str) -> Response:
    path, _, query = back.partition("?")
    if not path or not pages.is_own_page(request, f"/ui{path}"):
        return redirect(request, f"/datasets/{dataset_id}")
    form = Form.parse(query.encode()).changed({"dataset": dataset_id})
    return redirect(request, path, form.query())


def _data(ids: list[str]) -> Json:
    return {"dataset_id": ids[0] if len(ids) == 1 else ids}


def _datasets_of(model: StoredModel) -> list[str]:
    return [] if model.owns_dataset else model.dataset_ids


def _like(model: StoredModel, form: Form) -> Json:
    """Nothing else is stated, so nothing overrides what the model had."""
    ids = list(dict.fromkeys([*form.ticked("dataset"), *form.ticked("also")]))
    return {"like": model.id, "name": form["name"].strip() or None} | _data(ids)


async def _revise(request: Request, context: Context, subject: _Subject, form: Form) -> Response:
    """Shows the form, on a new reading of the file if its reading options have changed."""
    if subject.is_read_as(form):
        return await _show(request, context, subject, form)
    received = await reading.read_again(request, context, subject.stored.id, subject.profile, form)
    if received.made is None:
        return await _page(request, context, subject, form, misread=received)
    new = await _Subject.of(context, received.made.id)
    if form["sheet"] == subject.reading["sheet"]:
        form = training.renamed(form, subject.profile.columns, new.profile.columns)
    form = form.changed(dict.fromkeys(reading.FIELDS, "") | new.reading)
    return await _show(request, context, new, form, "content")


async def _show(
    request: Request, context: Context, subject: _Subject, form: Form, fragment: str = ""
) -> Response:
    """Leads to the link that holds the form. If that would be too long, shows the page at once."""
    query = form.query(subject.defaults)
    if len(query) > LONGEST_QUERY:
        return await _page(request, context, subject, form)
    return redirect(request, f"/datasets/{subject.stored.id}", query, fragment)


async def _page(
    request: Request,
    context: Context,
    subject: _Subject,
    form: Form,
    *,
    plan: Plan | None = None,
    misread: Received[StoredDataset] | None = None,
) -> Response:
    """A `plan` is given with the refusal that Train met, and `misread` with that of a reading."""
    profile, preview = subject.profile, Preview()
    refusal = misread.refusal if misread else plan.refusal if plan else None
    # Training names the fault of a damaged file, and the page must still offer to delete it.
    with suppress(Refusal, DataError):
        preview = await preview_of(context, subject.stored.id)
    columns = {column_key(column.name): column for column in profile.columns}
    target = columns.get(form["target"])
    if plan is None and target:
        plan = await asyncio.to_thread(_plan, context, subject, form)
    others = form.ticked("also")
    choices = await asyncio.to_thread(lists.dataset_choices, context, others) if others else {}
    return await page(
        request,
        "dataset.html",
        refusal,
        is_large=len(columns) > MANY_COLUMNS,
        dataset=subject.stored,
        profile=profile,
        how_read=reading.in_words(profile.read),
        is_read_as_typed=subject.is_read_as(form),
        preview=preview,
        columns=columns,
        form=form,
        target=target,
        classes=training.two_classes(target) if target else [],
        plan=plan,
        misread=misread,
        others={each: choices[each] for each in others if each in choices},
        uses=training.USES,
    )


def _plan(context: Context, subject: _Subject, form: Form) -> Plan:
    try:
        return training.plan_of(context, subject.asked(context, form), subject.profile)
    except Refusal as refusal:
        return Plan(refusal=refusal)


async def _retraining_page(
    request: Request,
    context: Context,
    model: StoredModel,
    form: Form,
    refusal: Refusal | None = None,
) -> Response:
    def values() -> dict[str, Any]:
        plan = Plan(refusal=refusal) if refusal else None
        if form["dataset"] and not refusal:
            profile = datasets.read_profile(context, form.ticked("dataset")[0])
            plan = training.plan_of(context, _like(model, form), profile)
        read = Parent.of(model).read_options(ReadOptions(), with_layout=True)
        if read.header:
            # Names go by position, so they would mislabel a file whose columns have moved.
            read = read.model_copy(update={"header": None, "names": None})
        own = _datasets_of(model)
        choices = lists.dataset_choices(context, [*form.ticked("dataset"), *own])
        return pages.heading(context, model.id) | {
            "plan": plan,
            "read": reading.fields_of(read.model_dump(exclude_defaults=True)),
            "datasets": choices,
            "own": {each: choices[each] for each in own if each in choices},
        }

    return await page(
        request, "retrain.html", refusal, form=form, **await asyncio.to_thread(values)
    )

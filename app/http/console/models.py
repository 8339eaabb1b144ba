"""The list of models, and a model's own pages: its overview, its labels, and how to call it."""

import asyncio
import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from fastapi import APIRouter, Request, Response

from app.context import Context
from app.db.aliases import StoredAlias
from app.db.idempotency import RequestKey
from app.db.listing import ModelLine, model_lines
from app.db.models import StoredModel
from app.documents import validated
from app.errors import Refusal
from app.export.formats import Format, export
from app.http.bodies import FileForm, receive_form, scratch
from app.http.console import lists, pages, trial
from app.http.console.forms import Form
from app.http.console.pages import Remembered, Site, html, page, redirect, site_of
from app.http.dependencies import ContextDep, ModelRef
from app.http.errors import as_refusal
from app.http.policy import Body, policy
from app.report import ranking, wording
from app.services import aliases, imports, models
from app.services.comparison import model_of, read_ready
from app.services.requests import Labels
from app.settings import Settings
from models_core.errors import DataError
from models_core.records import TestedBy

MOST_RANKED = 6
_LOWER_IS_BETTER = ("expected_cost", "deviance", "rmse")
_EXPORT_REFUSALS: Remembered[dict[Format, str]] = Remembered()


class _ImportForm(FileForm):
    name: str = ""
    dataset: str = ""
    once: str = ""


def _best_first(line: ModelLine) -> tuple[bool, str, str, float]:
    """Only one figure of one target can be ranked, so those go together."""
    value = line.headline_value or 0
    loss = value if line.headline_name in _LOWER_IS_BETTER else -value
    return line.headline_name is None, line.target, line.headline_name or "", loss


def _states(line: ModelLine) -> list[str]:
    states = [line.status.capitalize(), *(["Named by an alias"] if line.aliases else [])]
    return [*states, "With warnings"] if line.warning_codes else states


def _tags_of(line: ModelLine) -> list[str]:
    return [f"{name}:{value}" for name, value in line.tags.items()]


_MODELS = lists.Listing[ModelLine](
    words=lambda line: (
        *(pages.title_of(line), line.target, line.data_name, line.id),
        *(wording.ALGORITHMS.get(line.algorithm), *line.aliases, *_tags_of(line)),
    ),
    orders=lists.by_age()
    | {"By name": lambda line: pages.title_of(line).casefold(), "Best first": _best_first},
    filters={
        "target": lists.Filter("Target", lambda line: [line.target]),
        "state": lists.Filter("State", _states),
        "tag": lists.Filter("Tag", _tags_of),
    },
)


def tested_by(stored: StoredModel, recorded: TestedBy | None) -> TestedBy | None:
    """An earlier release did not record it, but then the request alone decided."""
    if recorded or not stored.headline:
        return recorded
    validation = stored.spec.validation
    if validation.dataset_id is not None:
        return TestedBy(method="dataset")
    if validation.time is not None:
        return TestedBy(method="time", column=validation.time)
    return TestedBy(method="group" if validation.group else "random", column=validation.group)


@dataclass(frozen=True)
class _Overview:
    site: Site
    settings: Settings
    stored: StoredModel
    heading: dict[str, Any]
    form: Form


def _render(view: _Overview) -> tuple[bytes, int]:
    """The page and its status."""
    stored, form, model = view.stored, view.form, model_of(view.stored)
    classes, cells = model.predictor.classes, trial.cells_of(model, form)
    outcome = refusal = threshold = None
    try:
        threshold = trial.options_of(form).get("threshold")
        if form["tried"]:
            outcome = trial.answer(stored.id, model, cells, form, view.settings)
    except (Refusal, DataError) as error:
        refusal = as_refusal(error)
    effects = ranking.finite_effects(model)
    has_exposure, tested = model.spec.exposure is not None, tested_by(stored, model.tested_by)
    content = view.site.render(
        "model.html",
        **view.heading,
        model=model,
        form=form,
        verdict=wording.verdict(
            model.metrics, model.uncertainty, has_exposure, classes, bool(model.imported), tested
        ),
        measures=wording.measures(model.metrics, classes, model.uncertainty),
        tested=tested,
        ranks=ranking.ranks(effects, classes)[:MOST_RANKED] if effects else [],
        cells=cells,
        outcome=outcome,
        refusal=refusal,
        threshold=threshold,
        can=trial.abilities(model.predictor),
        coverage=trial.COVERAGE,
    )
    return content, refusal.status if refusal else 200


router = APIRouter()


@router.get("/ui")
async def home_page(request: Request, context: ContextDep) -> Response:
    def values() -> dict[str, Any]:
        with context.database.connect() as connection:
            lines = model_lines(connection)
        shown = _MODELS.show(lines, Form.linked(request))
        recorded = {line.id: line.tested_by for line in shown.items if line.tested_by}
        tested: dict[str, TestedBy | None] = {
            model_id: TestedBy.model_validate_json(text) for model_id, text in recorded.items()
        }
        earlier = [line.id for line in shown.items if line.headline_name and not line.tested_by]
        for stored in pages.models_by_id(context, earlier).values():
            with suppress(Refusal):
                tested[stored.id] = tested_by(stored, None)
        return {"shown": shown, "tested": tested}

    return await page(request, "home.html", **await asyncio.to_thread(values))


@router.get("/ui/import")
async def import_page(request: Request, context: ContextDep) -> Response:
    return await _import_page(request, context, Form.linked(request))


@router.post("/ui/import", dependencies=policy(body=Body.TABLE))
async def import_from_console(request: Request, context: ContextDep) -> Response:
    form = Form()
    try:
        async with scratch(request, context) as folder:
            upload, fields = await receive_form(request, folder, _ImportForm)
            form.update(fields)
            labels = validated(Labels, {"name": form["name"].strip() or None})
            key = RequestKey.of(form.key(upload.digest), "import")
            dataset_id = form["dataset"] or None
            stored = await imports.import_model(context, upload.path, labels, dataset_id, key)
    except (Refusal, DataError) as error:
        return await _import_page(request, context, form, as_refusal(error))
    return redirect(request, f"/models/{stored.id}")


@router.get("/ui/models/{model}")
async def model_overview(model: ModelRef, request: Request, context: ContextDep) -> Response:
    options = Form.linked(request).only("threshold", "quantiles")
    return await _overview(request, context, model, options)


@router.post("/ui/models/{model}")
async def try_row(model: ModelRef, request: Request, context: ContextDep) -> Response:
    """It leads to no link, since a proxy would log the row in it. The script makes Back work."""
    return await _overview(request, context, model, (await Form.posted(request)).remedied())


@router.get("/ui/models/{model}/use")
async def usage_page(model: ModelRef, request: Request, context: ContextDep) -> Response:
    (stored,), form = await read_ready(context, [model]), Form.linked(request)
    heading = await asyncio.to_thread(pages.heading, context, stored.id)
    alias, run = None, context.pool.run
    if heading["aliases"]:
        alias = await asyncio.to_thread(aliases.read_alias, context, heading["aliases"][0])
    return await page(
        request,
        "use.html",
        **heading,
        form=form,
        snippets=await run(_snippets, site_of(request), stored, alias, trial.options_of(form)),
        refusals=await _EXPORT_REFUSALS.get(stored.id, partial(run, _export_refusals, stored)),
    )


@router.get("/ui/models/{model}/labels")
async def labels_page(model: ModelRef, request: Request, context: ContextDep) -> Response:
    heading = await asyncio.to_thread(pages.heading, context, model)
    form = Form(name=heading["subject"].name or "")
    for at, (name, value) in enumerate(heading["subject"].tags.items()):
        form.update({f"tag-{at}": name, f"value-{at}": value})
    return await page(request, "labels.html", **heading, form=form)


@router.post("/ui/models/{model}/labels")
async def relabel_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    form = await Form.posted(request)
    pairs = [(form[f"tag-{at}"].strip(), form[f"value-{at}"].strip()) for at in range(len(form))]
    tags = {name: value for name, value in pairs if name}
    try:
        labels = validated(Labels, {"name": form["name"].strip(), "tags": tags})
    except Refusal as refusal:
        heading = await asyncio.to_thread(pages.heading, context, model)
        return await page(request, "labels.html", refusal, **heading, form=form)
    stored = await asyncio.to_thread(models.relabel_model, context, model, labels.name, labels.tags)
    return redirect(request, f"/models/{stored.id}")


@router.post("/ui/models/{model}/cancel")
def cancel_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return redirect(request, f"/models/{models.cancel_model(context, model).id}")


async def _overview(request: Request, context: Context, name: str, form: Form) -> Response:
    stored = await asyncio.to_thread(models.read_model, context, name)
    request.scope["model_id"] = stored.id
    heading = await asyncio.to_thread(pages.heading, context, stored.id)
    heading["subject"] = replace(stored, document=None)
    if stored.status != "ready":
        return await page(request, "training.html", **heading)
    view = _Overview(site_of(request), context.settings, stored, heading, form)
    return html(*await context.pool.run(_render, view))


async def _import_page(
    request: Request, context: Context, form: Form, refusal: Refusal | None = None
) -> Response:
    choices = await asyncio.to_thread(lists.dataset_choices, context, [form["dataset"]])
    return await page(request, "import.html", refusal, form=form, datasets=choices)


def _export_refusals(stored: StoredModel) -> dict[Format, str]:
    """Why each format that cannot express the model cannot. Only trying it can tell."""
    refusals = {}
    for format in set(get_args(Format)) - {"json"}:
        try:
            export(stored.document or "", format, "data", [])
        except DataError as error:
            refusals[format] = error.detail
    return refusals


def _snippets(
    site: Site, stored: StoredModel, alias: StoredAlias | None, options: dict[str, Any]
) -> dict[str, str]:
    """By language. They call the alias, if there is one."""
    predictor = model_of(stored).predictor
    row = {column.name: column.example() for column in predictor.inputs}
    if alias and alias.log:
        row.setdefault(alias.log.id_column, "example")
    action = "probability" if predictor.has_probabilities else "predict"
    call = site, alias.name if alias else stored.id, action, row, options
    return {"Shell": _shell(*call), "Python": _python(*call)}


def _shell(site: Site, name: str, action: str, row: dict[str, Any], options: dict[str, Any]) -> str:
    body = json.dumps({"rows": [row], **options}, ensure_ascii=False)
    # A page shows some characters wrongly or not at all, and a terminal obeys others.
    body = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in body)
    lines = [f"curl {shlex.quote(f'{site.origin}{site.prefix}/models/{name}/{action}')}"]
    if site.has_keys:
        lines.append('-H "Authorization: Bearer $LINSERVE_KEY"')
    lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(body)}"]
    return " \\\n  ".join(lines)


def _python(
    site: Site, name: str, action: str, row: dict[str, Any], options: dict[str, Any]
) -> str:
    key = ", key=os.environ['LINSERVE_KEY']" if site.has_keys else ""
    keywords = "".join(f", {option}={value!r}" for option, value in options.items())
    shown = "reply.predictions" + (", reply.probabilities" if action == "probability" else "")
    lines = [
        *(["import os"] if site.has_keys else []),
        "from linserve import Client",
        "",
        f"row = {row!r}",
        f"with Client({site.origin + site.prefix!r}{key}) as client:",
        f"    reply = client.{action}({name!r}, [row]{keywords})",
        f"print({shown})",
    ]
    return "\n".join(lines)

"""Comparing two models on the same rows, and promoting one to an alias."""

import asyncio
import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from app.context import Context
from app.db.aliases import StoredAlias
from app.db.models import StoredModel
from app.documents import validated
from app.errors import Refusal
from app.http.console import lists, pages
from app.http.console.aliases import stale, version_of
from app.http.console.forms import Form, digest, percentage_text
from app.http.console.models import tested_by
from app.http.console.pages import Remembered, page, redirect
from app.http.console.words import CONTROLS, date_order
from app.http.dependencies import ContextDep, ModelRef
from app.http.errors import as_refusal
from app.report import wording
from app.services import aliases
from app.services.comparison import Comparison, compare_on_dataset, model_of, read_ready
from app.services.compatibility import AliasChange, changes
from app.services.guards import Guard
from app.services.log_comparison import compare_on_log
from app.services.logged_rows import DEFAULT_DAYS, open_log
from models_core.errors import DataError, Notice, quote
from models_core.records import TestedBy

NEW_ALIAS = "+"
"""The choice of a name that is typed. No alias can be called so."""
_UNTRUSTED = ("target_leak", "no_gain_over_baseline")
_COMPARISONS: Remembered[Comparison] = Remembered()

router = APIRouter()


@dataclass(frozen=True)
class ModelFacts:
    """What the pages show of one model's document."""

    rows: int
    tested: TestedBy | None
    columns: list[str]
    warnings: list[Notice]
    measures: dict[str, wording.Measure]
    settings: dict[str, str]
    """What was asked for, by its control's label."""


@router.get("/ui/compare")
async def compare_page(request: Request, context: ContextDep) -> Response:
    form = Form.linked(request)
    names = list(filter(None, form["model"].split(",")))
    pair = await read_ready(context, names[:2])
    ids = [stored.id for stored in pair]
    is_pair = len(names) == len(set(ids)) == 2
    comparison = refusal = None
    if is_pair and form["dataset"]:
        try:
            comparison = await _compare(context, ids, form["dataset"])
        except (Refusal, DataError) as error:
            refusal = as_refusal(error)
    return await page(
        request,
        "compare.html",
        refusal,
        form=form,
        choices=await asyncio.to_thread(lists.model_choices, context, ids),
        pair=pair,
        sides=await context.pool.run(_sides, pair) if is_pair else [],
        aliases=await asyncio.to_thread(aliases.names_by_model, context, ids),
        datasets=await asyncio.to_thread(lists.dataset_choices, context, [form["dataset"]]),
        comparison=comparison,
    )


@dataclass
class Review:
    """What a promotion would do, and what speaks against it."""

    name: str
    alias: StoredAlias | None = None
    present: StoredModel | None = None
    """The alias's model."""
    rival: StoredModel | None = None
    """The model of the comparison: the alias's, or else the one that Compare had."""
    comparison: Comparison | None = None
    changes: list[AliasChange] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    meant: list[str] = field(default_factory=list)
    """The aliases of which a new name may be a misspelling."""

    def weigh(self, rival: StoredModel, found: Comparison, new: StoredModel) -> None:
        if not self.comparison:
            self.rival, self.comparison = rival, found
        if found.better != new.id:
            verdict = "lost to" if found.better else "was not shown to be better than"
            self.objections.append(f"It {verdict} {_title(rival)}.")

    @property
    def is_well_formed(self) -> bool:
        return bool(re.fullmatch(aliases.NAME_PATTERN, self.name))

    @property
    def consent(self) -> str:
        """The value of the box that overrules these objections, and no others."""
        return digest(self.name, self.objections)[:16] if self.objections else ""


@router.get("/ui/models/{model}/promote")
async def promotion_page(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return await _promotion(request, context, model, Form.linked(request))


@router.post("/ui/models/{model}/promote")
async def promote_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    sent = await Form.posted(request)
    is_pressed = not sent["show"] and not sent["remedy"]
    return await _promotion(request, context, model, sent.remedied(), is_pressed=is_pressed)


async def _promotion(
    request: Request, context: Context, model: str, form: Form, *, is_pressed: bool = False
) -> Response:
    (new,) = await read_ready(context, [model])
    known, _ = await asyncio.to_thread(aliases.list_aliases, context, lists.ALL, 0)
    by_name = {alias.name: alias for alias in known}
    if not known or (form["new"].strip() and not form["alias"]):
        form["alias"] = NEW_ALIAS
    name = form["new"].strip() if form["alias"] == NEW_ALIAS else form["alias"]
    review, refusal = await _review(context, new, name, by_name, form), None
    if is_pressed:
        try:
            await _promote(context, new, review, form)
            request.app.state.cache.forget(name)
            request.scope["model_id"] = new.id
            return redirect(request, f"/aliases/{name}")
        except (Refusal, DataError) as error:
            refusal = as_refusal(error)
    offered = [*known[: pages.MOST_CHOICES], *filter(None, [review.alias])]
    return await page(
        request,
        "promote.html",
        refusal,
        **await asyncio.to_thread(pages.heading, context, new.id),
        form=form,
        review=review,
        known={alias.name: alias for alias in offered},
        version_of=version_of,
        models=await asyncio.to_thread(pages.models_by_id, context, [a.model_id for a in offered]),
        datasets=await asyncio.to_thread(lists.dataset_choices, context, [form["dataset"]]),
    )


async def _review(
    context: Context, new: StoredModel, name: str, known: dict[str, StoredAlias], form: Form
) -> Review:
    review = Review(name, known.get(name))
    if review.alias and review.alias.model_id == new.id:
        return review
    if review.alias:
        (review.present,) = await read_ready(context, [review.alias.model_id])
    elif name:
        folded = {other.casefold(): other for other in known}
        close = difflib.get_close_matches(name.casefold()[:64], folded, n=3, cutoff=0.7)
        close += [other for other in folded if other.startswith(name.casefold())][:3]
        review.meant = [folded[other] for other in dict.fromkeys(close)]
    if review.meant:
        review.objections.append(
            f"There is no alias {quote(name)}, so services that call {quote(review.meant[0])} "
            "would not get this model."
        )
    review.changes, warnings = await context.pool.run(_changes, review.present, new)
    review.objections += [change.notice.message for change in review.changes if change.is_breaking]
    review.objections += [notice.message for notice in warnings if notice.code in _UNTRUSTED]
    if review.alias and review.alias.log and review.present and not form["dataset"]:
        # Two that cannot be compared are among the changes already.
        with suppress(DataError):
            if found := await _compare_on_log(context, name, new):
                review.weigh(review.present, found, new)
    others = await asyncio.to_thread(pages.models_by_id, context, [form["rival"]])
    rivals = {each.id: each for each in (review.present, *others.values()) if each}
    for rival in [each for each in rivals.values() if each.id != new.id and form["dataset"]]:
        try:
            review.weigh(rival, await _compare(context, [rival.id, new.id], form["dataset"]), new)
        except (Refusal, DataError) as error:
            review.objections.append(f"It cannot be compared with {_title(rival)}. {error.detail}")
    return review


def _title(model: StoredModel) -> str:
    return f"“{pages.title_of(model)}” ({model.id[:8]})"


async def _promote(context: Context, new: StoredModel, review: Review, form: Form) -> None:
    alias = review.alias
    if not review.name:
        raise Refusal(422, "invalid_request", "Choose an alias, or type the name of a new one.")
    if alias and alias.model_id == new.id:
        return
    is_typed = form["alias"] == NEW_ALIAS
    if alias and is_typed:
        form.update(alias=alias.name, new="")
        detail = f"The alias {quote(alias.name)} exists already. Check what would change, below."
        raise Refusal(409, "stale_page", detail)
    if form[f"seen-{review.name}"] != (version_of(alias) if alias else ""):
        raise stale(review.name)
    if review.consent not in ("", form["consent"]):
        detail = "Nothing was promoted. To go on in spite of what is listed below, tick the box."
        raise Refusal(409, "alias_not_better", detail)
    # What holds is required, so that the alias's history records it.
    has_won = bool(alias and review.comparison and not review.objections)
    is_compatible = bool(alias) and not any(change.is_breaking for change in review.changes)
    require = ["compatible"] * is_compatible + ["better"] * has_won
    guard = validated(
        Guard, {"require": require, "dataset_id": (has_won and form["dataset"]) or None}
    )
    await aliases.set_alias(context, review.name, new.id, guard, alias.model_id if alias else "")


async def _compare(context: Context, ids: list[str], dataset_id: str) -> Comparison:
    compare = partial(compare_on_dataset, context, ids, dataset_id)
    return await _COMPARISONS.get((*ids, dataset_id), compare)


async def _compare_on_log(context: Context, name: str, new: StoredModel) -> Comparison | None:
    """None until there are outcomes that neither model was trained on."""
    opened = await open_log(context, name)
    arguments = opened, new, DEFAULT_DAYS, None
    return (await context.query_in_helper(opened.size, compare_on_log, *arguments)).comparison


def _changes(old: StoredModel | None, new: StoredModel) -> tuple[list[AliasChange], list[Notice]]:
    """What the old model's callers would notice, and the new one's warnings."""
    after = model_of(new)
    try:
        return changes(model_of(old), after) if old else [], after.warnings
    except Refusal as damage:
        # Moving the alias is the remedy for a damaged model, so it must stay possible.
        return [AliasChange(Notice(code=damage.code, message=damage.detail))], after.warnings


def _sides(pair: list[StoredModel]) -> list[ModelFacts]:
    sides = []
    for stored in pair:
        model = model_of(stored)
        spec, predictor = model.spec, model.predictor
        measures = wording.measures(model.metrics, predictor.classes, model.uncertainty)
        stated = spec.model_dump(
            exclude_defaults=True, exclude={"algorithm", "target", "exclude", "features"}
        )
        side = ModelFacts(
            rows=model.rows,
            tested=tested_by(stored, model.tested_by),
            columns=[column.name for column in predictor.inputs if column.is_feature],
            warnings=model.warnings,
            measures={measure.name: measure for measure in measures},
            settings=dict(_settings(stated)),
        )
        sides.append(side)
    return sides


def _settings(fields: Mapping[str, Any], *outer: str) -> Iterator[tuple[str, str]]:
    """Each field of a request and its value, as the training form would show them."""
    for name, value in fields.items():
        path = (*outer, name)
        if isinstance(value, dict):
            yield from _settings(value, *path)
            continue
        label = CONTROLS.get(".".join(path), " ".join(path).replace("_", " "))
        values = value if isinstance(value, list) else [value]
        text = ", ".join(map(_in_words, values)) or "none"
        match path:
            case ("columns", column, "format"):
                label, text = f"Date order of {column}", date_order(text)
            case ("columns", column, "kind"):
                label = f"Use {column} as"
            case ("sentinels", column):
                label = f"Means missing in {column}"
            case ("validation", "test_fraction") | ("options", "threshold"):
                text = percentage_text(value)
        yield label, text


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return wording.in_digits(f"{value:.15g}") if isinstance(value, float) else str(value)

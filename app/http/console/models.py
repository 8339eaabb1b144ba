"""The list of models, and a model's own pages: its overview, a row to try, and its monitor."""

import asyncio
import json
import shlex
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from app.context import Context
from app.db.models import StoredModel
from app.documents import validated
from app.errors import Refusal
from app.http.console import pages
from app.http.console.pages import PAGE_SIZE, Site, html, page, read_form, redirect, site_of
from app.http.dependencies import CacheDep, ContextDep, ModelRef, Offset
from app.http.errors import as_refusal
from app.http.routes.drift import MonitorReply, monitor_reply
from app.report import ranking, wording
from app.services import aliases, models
from app.services.drift import DEFAULT_HOURS
from app.services.models import not_ready
from app.services.requests import Labels
from app.serving.model import ServedModel
from app.serving.pipeline import Scored, Scoring, ScoringOptions
from app.settings import Settings
from models_core.columns.base import Input
from models_core.errors import DataError, Notice
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.table import Label

COVERAGE = 0.9
FEWEST_ROWS = 9
"""The held-out rows that an interval of that coverage needs."""
MOST_LEVELS = 100
"""A category with more gets a box to type in, which suggests this many."""
MOST_REASONS = 10
MOST_CLASSES = 6


MOST_RANKED = 6


MOST_BARS = 60


def snippets(site: Site, name: str, predictor: Predictor) -> dict[str, str]:
    """By language. `name` is the model's ID or an alias."""
    row = {column.name: column.example() for column in predictor.inputs}
    action = "probability" if predictor.has_probabilities else "predict"
    return {"Shell": _shell(site, name, action, row), "Python": _python(site, name, action, row)}


@dataclass(frozen=True)
class Cell:
    """One field of the form. Its name is the column's position."""

    column: str
    has_words: bool
    text: str
    hint: str
    levels: list[str]
    has_all_levels: bool


@dataclass(frozen=True)
class Reason:
    name: str
    cell: str | None
    """What the row has there. The sum of the lesser columns has None."""
    contribution: float
    words: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    prediction: Label
    probabilities: list[tuple[Label, float]]
    """The likeliest classes, with the predicted one first."""
    interval: list[float] | None
    subject: Label | None
    """The class that the contributions speak for."""
    measured_against: str | None
    """With three or more classes, what that class's score is set against."""
    reasons: list[Reason] | None
    """None for a model whose score cannot be split."""
    warnings: list[Notice]


def trial_cells(model: Model, form: dict[str, str] | None) -> list[Cell]:
    """As they were sent, or else filled with an example."""
    found = []
    for at, column in enumerate(model.predictor.inputs):
        schema = column.json_schema()
        levels = schema["examples"] if column.is_one_hot else []
        text = _example(model, column, levels) if form is None else form.get(f"cell-{at}", "")
        text = text.replace("\r\n", "\n")  # A browser sends each line end as both.
        hint = "" if levels or column.has_words else schema["description"]
        if column.rules.decimal == ",":
            hint += " Write a decimal comma."
        is_whole = 0 < len(levels) <= MOST_LEVELS
        offered = levels[:MOST_LEVELS]
        found.append(Cell(column.name, column.has_words, text, hint, offered, is_whole))
    return found


def answer(model: ServedModel, row: list[Cell], settings: Settings) -> Outcome:
    """A trial is no traffic, so it passes by the dispatcher and the model's monitor."""
    predictor = model.predictor
    has_interval = predictor.task == "regression" and len(predictor.nonconformity) >= FEWEST_ROWS
    coverage = COVERAGE if has_interval else None
    options = ScoringOptions(explain=not predictor.kernel, interval=coverage)
    scoring = Scoring(model, options, predictor.has_probabilities, settings, on_loop=False)
    sent: dict[str, Any] = {cell.column: cell.text.strip() or None for cell in row}
    scored = scoring.of_rows([sent])
    prediction = scored.predictions[0]
    # Python holds the labels true and 1 equal, so they are told apart by identity.
    at = next((n for n, x in enumerate(predictor.score_labels) if x is prediction), 0)
    probabilities = []
    if scored.probabilities is not None:
        pairs = zip(predictor.classes or [], scored.probabilities[0].tolist(), strict=True)
        probabilities = sorted(pairs, key=lambda pair: (pair[0] is not prediction, -pair[1]))
    return Outcome(
        prediction=prediction,
        probabilities=probabilities[:MOST_CLASSES],
        interval=None if scored.intervals is None else scored.intervals[0].tolist(),
        subject=predictor.score_labels[at],
        measured_against=model.measured_against,
        reasons=_reasons(scored, at, row),
        warnings=scored.warnings,
    )


@dataclass(frozen=True)
class ModelView:
    site: Site
    settings: Settings
    stored: StoredModel
    aliases: list[str]
    """Those that name this model."""
    form: dict[str, str] | None
    """The row to try, if one was sent."""


def render(view: ModelView) -> tuple[bytes, int]:
    """The page and its status."""
    stored = view.stored
    if (model := stored.model) is None:
        raise not_ready(stored)
    predictor = model.predictor
    cells = trial_cells(model, view.form)
    outcome = refusal = None
    if view.form is not None:
        try:
            outcome = answer(ServedModel(stored.id, predictor), cells, view.settings)
        except (Refusal, DataError) as error:
            refusal = as_refusal(error)
    effects = ranking.finite_effects(model)
    content = view.site.render(
        "model.html",
        subject=stored,
        model=model,
        aliases=view.aliases,
        verdict=wording.verdict(
            model.metrics, model.uncertainty, model.spec.exposure is not None, predictor.classes
        ),
        measures=wording.measures(model.metrics, predictor.classes, model.uncertainty),
        ranks=ranking.ranks(effects, predictor.classes)[:MOST_RANKED] if effects else [],
        cells=cells,
        outcome=outcome,
        refusal=refusal,
        coverage=COVERAGE,
        snippets=snippets(view.site, next(iter(view.aliases), stored.id), predictor),
    )
    return content, refusal.status if refusal else 200


router = APIRouter()


@router.get("/ui")
async def home_page(
    request: Request, context: ContextDep, tag: str = "", offset: Offset = 0
) -> Response:
    tags = [tag] if tag else []
    found, total = await asyncio.to_thread(models.list_models, context, {}, PAGE_SIZE, offset, tags)
    names = await asyncio.to_thread(aliases.names_by_model, context, [each.id for each in found])
    return await page(
        request, "home.html", models=found, aliases=names, total=total, offset=offset, tag=tag
    )


@router.get("/ui/models/{model}")
async def model_overview(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return await _model_page(request, context, model, None)


@router.post("/ui/models/{model}")
async def try_row(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return await _model_page(request, context, model, await read_form(request))


@router.get("/ui/models/{model}/labels")
async def labels_page(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return await _labels_page(request, context, model)


@router.post("/ui/models/{model}/labels")
async def relabel_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    form = await read_form(request)
    try:
        labels = validated(Labels, {"name": form.get("name", "").strip(), "tags": _tags(form)})
    except Refusal as refusal:
        return await _labels_page(request, context, model, form, refusal)
    stored = await asyncio.to_thread(models.relabel_model, context, model, labels.name, labels.tags)
    return redirect(request, f"/models/{stored.id}")


@router.post("/ui/models/{model}/cancel")
def cancel_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return redirect(request, f"/models/{models.cancel_model(context, model).id}")


@router.post("/ui/models/{model}/delete")
def delete_from_console(
    model: ModelRef, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    cache.forget(models.delete_model(context, model))
    return redirect(request)


async def _labels_page(
    request: Request,
    context: Context,
    name: str,
    form: dict[str, str] | None = None,
    refusal: Refusal | None = None,
) -> Response:
    heading = await asyncio.to_thread(pages.heading, context, name)
    return await page(request, "labels.html", refusal, **heading, form=form)


async def _model_page(
    request: Request, context: Context, name: str, form: dict[str, str] | None
) -> Response:
    stored = await asyncio.to_thread(models.read_model, context, name)
    request.scope["model_id"] = stored.id
    if stored.status != "ready":
        return await page(request, "training.html", subject=stored, aliases=[])
    names = await asyncio.to_thread(pages.aliases_of, context, stored.id)
    view = ModelView(site_of(request), context.settings, stored, names, form)
    return html(*await context.pool.run(render, view))


@router.get("/ui/models/{model}/monitor")
async def monitor_page(
    model: ModelRef,
    request: Request,
    context: ContextDep,
    cache: CacheDep,
    hours: Annotated[int, Query(ge=1)] = DEFAULT_HOURS,
) -> Response:
    served = await cache.get(model)
    heading = await asyncio.to_thread(pages.heading, context, served.id)
    await request.app.state.monitor.catch_up()
    found = await asyncio.to_thread(monitor_reply, context, served, hours)
    step, traffic = _traffic(found)
    return await page(request, "monitor.html", **heading, found=found, step=step, traffic=traffic)


def _shell(site: Site, name: str, action: str, row: dict[str, Any]) -> str:
    body = json.dumps({"rows": [row]}, ensure_ascii=False)
    # A page shows some characters wrongly or not at all, and a terminal obeys others.
    body = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in body)
    lines = [f"curl {shlex.quote(f'{site.origin}{site.prefix}/models/{name}/{action}')}"]
    if site.has_keys:
        lines.append('-H "Authorization: Bearer $LINSERVE_KEY"')
    lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(body)}"]
    return " \\\n  ".join(lines)


def _python(site: Site, name: str, action: str, row: dict[str, Any]) -> str:
    key = ", key=os.environ['LINSERVE_KEY']" if site.has_keys else ""
    shown = "reply.predictions" + (", reply.probabilities" if action == "probability" else "")
    lines = [
        *(["import os"] if site.has_keys else []),
        "from linserve import Client",
        "",
        f"row = {row!r}",
        f"with Client({site.origin + site.prefix!r}{key}) as client:",
        f"    reply = client.{action}({name!r}, [row])",
        f"print({shown})",
    ]
    return "\n".join(lines)


def _example(model: Model, column: Input, levels: list[str]) -> str:
    """From a training row where there is one, since an average row has nothing to explain."""
    sample = model.diagnostics.sample.get(column.name, []) if model.diagnostics else []
    value = sample[len(sample) // 2] if sample else None
    if value is None or value == "" or (levels and value not in levels):
        value = column.example()
    if isinstance(value, str):
        return value
    text = f"{value:.10g}"
    return text.replace(".", ",") if column.rules.decimal == "," else text


def _reasons(scored: Scored, score: int, row: list[Cell]) -> list[Reason] | None:
    if scored.explanation is None:
        return None
    words = scored.moving_words[0] if scored.moving_words else {}
    contributions = scored.explanation.contributions[0, score].tolist()
    reasons = [
        Reason(cell.column, cell.text.strip(), contribution, words.get(cell.column, {}))
        for cell, contribution in zip(row, contributions, strict=True)
    ]
    reasons.sort(key=lambda reason: -abs(reason.contribution))
    if len(reasons) > MOST_REASONS:
        rest = reasons[MOST_REASONS - 1 :]
        total = sum(reason.contribution for reason in rest)
        reasons[MOST_REASONS - 1 :] = [Reason(f"{len(rest):,} other columns", None, total)]
    return reasons


def _tags(form: dict[str, str]) -> dict[str, str]:
    pairs = [(form.get(f"tag-{n}", ""), form.get(f"value-{n}", "")) for n in range(len(form))]
    return {name.strip(): value.strip() for name, value in pairs if name.strip()}


def _traffic(found: MonitorReply) -> tuple[int, list[int]]:
    """The hours that a bar stands for, and each bar's rows. The last bar ends with this hour."""
    step = -(-(found.hours + 1) // MOST_BARS)
    bars = [0] * (found.hours // step + 1)
    for hour in found.hourly:
        age = max(found.hours - (hour.start - found.since) // timedelta(hours=1), 0)
        bars[-1 - age // step] += hour.rows
    return step, bars

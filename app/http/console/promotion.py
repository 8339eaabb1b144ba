"""Comparing two models on the same rows, and promoting one to an alias."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.context import Context
from app.db.models import StoredModel
from app.documents import validated
from app.errors import Refusal
from app.http.console import pages, reading
from app.http.console.pages import PAGE_SIZE, page, read_form, redirect
from app.http.dependencies import CacheDep, ContextDep, ModelRef, Offset
from app.http.errors import as_refusal
from app.http.policy import Body, policy
from app.report import wording
from app.services import aliases, models
from app.services.comparison import compare_on_dataset, model_of, read_ready
from app.services.guards import Checks, Guard
from models_core.errors import DataError

Names = Annotated[list[str], Query(alias="model")]

router = APIRouter()


@dataclass(frozen=True)
class ModelFacts:
    """What the page shows of one model's document."""

    rows: int
    test_rows: int
    features: int
    warnings: int
    measures: dict[str, wording.Measure]


@router.get("/ui/compare")
async def compare_page(
    request: Request,
    context: ContextDep,
    names: Names = [],  # noqa: B006
    dataset: str = "",
) -> Response:
    return await _page(request, context, names, dataset, reading.Received())


@router.post("/ui/compare", dependencies=policy(body=Body.UPLOAD))
async def compare_on_upload(
    request: Request,
    context: ContextDep,
    names: Names = [],  # noqa: B006
) -> Response:
    received = await reading.receive_dataset(request, context)
    if received.dataset:
        return redirect(request, "/compare", model=names, dataset=received.dataset.id)
    return await _page(request, context, names, "", received)


async def _page(
    request: Request,
    context: Context,
    names: list[str],
    dataset_id: str,
    received: reading.Received,
) -> Response:
    pair = await read_ready(context, names[:2])
    ready, _ = await asyncio.to_thread(
        models.list_models, context, {"status": "ready"}, pages.MOST_CHOICES, 0
    )
    choices = {stored.id: stored for stored in (*ready, *pair)}
    is_pair = len(names) == 2
    comparison, refusal = None, received.refusal
    if is_pair and dataset_id:
        try:
            comparison = await compare_on_dataset(context, [s.id for s in pair], dataset_id)
        except (Refusal, DataError) as error:
            refusal = as_refusal(error)
    return await page(
        request,
        "compare.html",
        refusal,
        choices=list(choices.values()),
        pair=pair,
        sides=await context.pool.run(_sides, pair) if is_pair else [],
        aliases=await asyncio.to_thread(aliases.names_by_model, context, list(choices)),
        datasets=await asyncio.to_thread(pages.dataset_choices, context, dataset_id),
        dataset_id=dataset_id,
        comparison=comparison,
        received=received,
    )


@router.get("/ui/models/{model}/promote")
async def promotion_page(
    model: ModelRef, request: Request, context: ContextDep, alias: str = "", dataset: str = ""
) -> Response:
    form = {"alias": alias, "dataset": dataset, "compatible": "on"}
    return await _form_page(request, context, model, form)


@router.post("/ui/models/{model}/promote")
async def promote_from_console(
    model: ModelRef, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    form = await read_form(request)
    name, dataset_id = form.get("alias", "").strip(), form.get("dataset") or None
    wanted = {"compatible": "compatible" in form, "better": dataset_id is not None}
    require = [requirement for requirement, is_wanted in wanted.items() if is_wanted]
    try:
        guard = validated(Guard, {"require": require, "dataset_id": dataset_id})
        alias = await aliases.set_alias(context, name, model, guard)
    except (Refusal, DataError) as error:
        return await _form_page(request, context, model, form, as_refusal(error))
    cache.forget(name)
    request.scope["model_id"] = alias.model_id
    return redirect(request, f"/aliases/{name}")


@router.get("/ui/aliases")
async def aliases_page(request: Request, context: ContextDep, offset: Offset = 0) -> Response:
    found, total = await asyncio.to_thread(aliases.list_aliases, context, PAGE_SIZE, offset)
    ids = [alias.model_id for alias in found]
    named = await asyncio.to_thread(pages.models_by_id, context, ids)
    return await page(
        request, "aliases.html", aliases=found, models=named, total=total, offset=offset
    )


@router.get("/ui/aliases/{name}")
async def alias_page(name: str, request: Request, context: ContextDep) -> Response:
    alias = await asyncio.to_thread(aliases.read_alias, context, name)
    ids = [alias.model_id, alias.previous_model_id, *(each.model_id for each in alias.history)]
    named = await asyncio.to_thread(pages.models_by_id, context, ids)
    history = [(switch, Checks.model_validate_json(switch.checks)) for switch in alias.history]
    return await page(request, "alias.html", alias=alias, models=named, history=history)


@router.post("/ui/aliases/{name}/rollback")
async def roll_back_from_console(
    name: str, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    alias = await aliases.roll_back_alias(context, name)
    cache.forget(name)
    request.scope["model_id"] = alias.model_id
    return redirect(request, f"/aliases/{alias.name}")


@router.post("/ui/aliases/{name}/delete")
def delete_alias_from_console(
    name: str, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    aliases.delete_alias(context, name)
    cache.forget(name)
    return redirect(request, "/aliases")


async def _form_page(
    request: Request,
    context: Context,
    model: str,
    form: dict[str, str],
    refusal: Refusal | None = None,
) -> Response:
    heading = await asyncio.to_thread(pages.heading, context, model)
    known, _ = await asyncio.to_thread(aliases.list_aliases, context, pages.MOST_CHOICES, 0)
    datasets = await asyncio.to_thread(pages.dataset_choices, context, form.get("dataset"))
    return await page(
        request, "promote.html", refusal, **heading, form=form, known=known, datasets=datasets
    )


def _sides(pair: list[StoredModel]) -> list[ModelFacts]:
    sides = []
    for model in map(model_of, pair):
        metrics, predictor = model.metrics, model.predictor
        measures = wording.measures(metrics, predictor.classes, model.uncertainty)
        side = ModelFacts(
            rows=metrics.train.rows,
            test_rows=metrics.test.rows if metrics.test else 0,
            features=sum(column.is_feature for column in predictor.inputs),
            warnings=len(model.warnings),
            measures={measure.name: measure for measure in measures},
        )
        sides.append(side)
    return sides

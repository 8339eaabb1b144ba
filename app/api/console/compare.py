"""Two models side by side, and a fair test of them on the same rows."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.console import lookups, reading
from app.api.console.pages import page, redirect
from app.api.dependencies import ContextDep
from app.api.problems import as_refusal
from app.errors import Refusal
from app.report import words
from app.services import aliases, models
from app.services.comparison import compare_on_dataset, model_of, read_ready
from app.services.context import Context
from app.storage.models import StoredModel
from models_core.errors import DataError

router = APIRouter()

Names = Annotated[list[str], Query(alias="model")]


@dataclass(frozen=True)
class Side:
    """What the page shows of one model's document."""

    rows: int
    test_rows: int
    features: int
    warnings: int
    measures: dict[str, words.Measure]


@router.get("/ui/compare")
async def compare_page(
    request: Request,
    context: ContextDep,
    names: Names = [],  # noqa: B006
    dataset: str = "",
) -> Response:
    return await _page(request, context, names, dataset, reading.Received())


@router.post("/ui/compare")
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
        models.list_models, context, {"status": "ready"}, lookups.MOST_CHOICES, 0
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
        datasets=await asyncio.to_thread(lookups.dataset_choices, context, dataset_id),
        dataset_id=dataset_id,
        comparison=comparison,
        received=received,
    )


def _sides(pair: list[StoredModel]) -> list[Side]:
    sides = []
    for model in map(model_of, pair):
        metrics, predictor = model.metrics, model.predictor
        measures = words.measures(metrics, predictor.classes, model.uncertainty)
        side = Side(
            rows=metrics.train.rows,
            test_rows=metrics.test.rows if metrics.test else 0,
            features=sum(column.is_feature for column in predictor.inputs),
            warnings=len(model.warnings),
            measures={measure.name: measure for measure in measures},
        )
        sides.append(side)
    return sides

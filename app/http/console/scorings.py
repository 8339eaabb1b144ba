"""Scoring a file: upload it, follow the job, and download the answers."""

import asyncio
import csv
import io
import re
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from app.context import Context
from app.db.scorings import StoredScoring
from app.documents import validated
from app.errors import Refusal
from app.http.console import pages, reading
from app.http.console.pages import PAGE_SIZE, page, redirect
from app.http.dependencies import ContextDep, ModelRef, Offset
from app.http.errors import as_refusal
from app.http.policy import Body, policy
from app.report.wording import figure
from app.services import datasets, scorings
from app.services.scorings import ScoringJobRequest
from models_core.errors import DataError

PREVIEW_ROWS = 8
PREVIEW_COLUMNS = 6
PREVIEW_BYTES = 100_000

ScoringId = Annotated[str, Path(alias="id")]

router = APIRouter()


@router.get("/ui/models/{model}/scorings")
async def scorings_page(
    model: ModelRef, request: Request, context: ContextDep, offset: Offset = 0
) -> Response:
    return await _list_page(request, context, model, offset, reading.Received())


@router.post("/ui/models/{model}/scorings", dependencies=policy(body=Body.UPLOAD))
async def score_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    # Every row gets an answer, even one that looks like a total.
    received = await reading.receive_dataset(request, context, keep_totals="true")
    if dataset := received.dataset:
        profile = await asyncio.to_thread(datasets.read_profile, context, dataset.id)
        keep = [column.name for column in profile.columns]
        asked = {"model_id": model, "dataset_id": dataset.id, "keep": keep}
        try:
            job = await scorings.create_scoring(context, validated(ScoringJobRequest, asked), None)
            return redirect(request, f"/scorings/{job.id}")
        except (Refusal, DataError) as error:
            received.refusal = as_refusal(error)
            await asyncio.to_thread(datasets.delete_dataset, context, dataset.id)
    return await _list_page(request, context, model, 0, received)


@router.get("/ui/scorings/{id}")
async def scoring_page(scoring_id: ScoringId, request: Request, context: ContextDep) -> Response:
    job = await asyncio.to_thread(scorings.read_scoring, context, scoring_id)
    preview, refusal = [], None
    try:
        preview = await asyncio.to_thread(_preview, context, job) if job.result else []
    except Refusal as error:
        refusal = error
    named = await asyncio.to_thread(pages.models_by_id, context, [job.model_id])
    return await page(request, "scoring.html", refusal, job=job, models=named, preview=preview)


@router.post("/ui/scorings/{id}/delete")
def delete_scoring_from_console(
    scoring_id: ScoringId, request: Request, context: ContextDep
) -> Response:
    model_id = scorings.read_scoring(context, scoring_id).model_id
    scorings.delete_scoring(context, scoring_id)
    if pages.models_by_id(context, [model_id]):
        return redirect(request, f"/models/{model_id}/scorings")
    return redirect(request)


async def _list_page(
    request: Request, context: Context, name: str, offset: int, received: reading.Received
) -> Response:
    heading = await asyncio.to_thread(pages.heading, context, name)
    filters = {"model_id": heading["subject"].id}
    jobs, total = await asyncio.to_thread(
        scorings.list_scorings, context, filters, PAGE_SIZE, offset
    )
    return await page(
        request,
        "scorings.html",
        received.refusal,
        **heading,
        jobs=jobs,
        total=total,
        offset=offset,
        read=received.fields,
    )


def _preview(context: Context, job: StoredScoring) -> list[list[str]]:
    """The header and the first rows of the result, with the answers after the first column."""
    size, chunks = scorings.open_result(context, job.id, "csv")
    text = next(chunks)[:PREVIEW_BYTES].decode("utf-8-sig", errors="replace")
    rows = list(csv.reader(io.StringIO(text, newline="")))
    if size > PREVIEW_BYTES:
        rows.pop()  # It may be cut short.
    kept = max(len(ScoringJobRequest.model_validate_json(job.request).keep), 1)
    return [
        [row[0], *map(_rounded, row[kept:]), *row[1:kept]][:PREVIEW_COLUMNS]
        for row in rows[: PREVIEW_ROWS + 1]
    ]


def _rounded(answer: str) -> str:
    """Only a long fraction is rounded, as a class may be called 1.10."""
    return figure(float(answer)) if re.fullmatch(r"-?\d+\.\d{7,}(e[-+]?\d+)?", answer) else answer

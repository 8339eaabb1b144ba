"""Scoring a file: upload it, follow the job, and download the answers."""

import asyncio
import csv
import io
import re
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Path, Request, Response

from app.context import Context
from app.db.datasets import StoredDataset
from app.db.scorings import StoredScoring
from app.documents import validated
from app.errors import Refusal
from app.http.console import lists, pages, reading, trial
from app.http.console.forms import Form
from app.http.console.pages import page, redirect
from app.http.dependencies import ContextDep, ModelRef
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
async def scorings_page(model: ModelRef, request: Request, context: ContextDep) -> Response:
    options = Form.linked(request).only("threshold", "quantiles")
    return await _list_page(request, context, model, reading.Received(options))


@router.post("/ui/models/{model}/scorings", dependencies=policy(body=Body.UPLOAD))
async def score_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    # Every row gets an answer, even one that looks like a total.
    received = await reading.receive_dataset(request, context, keep_totals="true")
    await reading.insist_on_a_sheet(context, received)
    if dataset := received.made:
        form = received.form
        try:
            options = trial.options_of(form) | {"explain": bool(form["explain"])}
            return await _score(request, context, options | {"model_id": model}, dataset, form)
        except (Refusal, DataError) as error:
            received.refusal = as_refusal(error)
            await asyncio.to_thread(datasets.delete_dataset, context, dataset.id)
    return await _list_page(request, context, model, received)


@router.post("/ui/scorings/{id}")
async def score_again(scoring_id: ScoringId, request: Request, context: ContextDep) -> Response:
    """With the remedy that its failure offered."""
    job = await asyncio.to_thread(scorings.read_scoring, context, scoring_id)
    form = await Form.posted(request)
    dataset = await reading.mend(request, context, job.dataset_id, form)
    return await _score(request, context, orjson.loads(job.request), dataset, form)


@router.get("/ui/scorings/{id}")
async def scoring_page(scoring_id: ScoringId, request: Request, context: ContextDep) -> Response:
    job = await asyncio.to_thread(scorings.read_scoring, context, scoring_id)
    preview, refusal = [], None
    try:
        preview = await asyncio.to_thread(_preview, context, job) if job.result else []
    except Refusal as error:
        refusal = error
    files = await asyncio.to_thread(lists.datasets_by_id, context, [job.dataset_id])
    return await page(
        request,
        "scoring.html",
        refusal,
        job=job,
        asked=ScoringJobRequest.model_validate_json(job.request),
        file=files[job.dataset_id].name if files else None,
        models=await asyncio.to_thread(pages.models_by_id, context, [job.model_id]),
        preview=preview,
    )


async def _score(
    request: Request, context: Context, asked: dict[str, Any], dataset: StoredDataset, form: Form
) -> Response:
    profile = await asyncio.to_thread(datasets.parse_profile, dataset.profile)
    rows = {"dataset_id": dataset.id, "keep": [column.name for column in profile.columns]}
    job = validated(ScoringJobRequest, asked | rows)
    stored = await scorings.create_scoring(context, job, form.key(job.model_id, dataset.id))
    return redirect(request, f"/scorings/{stored.id}")


async def _list_page(
    request: Request, context: Context, name: str, received: reading.Received[Any]
) -> Response:
    def values() -> dict[str, Any]:
        jobs, _ = scorings.list_scorings(context, {"model_id": model.id}, lists.ALL, 0)
        files = {each.id: each.name for each in datasets.list_datasets(context, lists.ALL, 0)[0]}
        listing = lists.Listing[StoredScoring](
            words=lambda job: (files.get(job.dataset_id), job.id),
            orders=lists.by_age()
            | {"By name": lambda job: (files.get(job.dataset_id) or "").casefold()},
            filters={"state": lists.Filter("State", lambda job: [job.status.capitalize()])},
        )
        shown = listing.show(jobs, Form.linked(request))
        return pages.heading(context, model.id) | {"shown": shown, "files": files}

    model = await request.app.state.cache.get(name)
    return await page(
        request,
        "scorings.html",
        received.refusal,
        **await asyncio.to_thread(values),
        received=received,
        form=received.form,
        can=trial.abilities(model.predictor),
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
    is_long = re.fullmatch(r"-?\d+\.\d{7,}(e[-+]?\d+)?", answer)
    return figure(float(answer)) if is_long else answer

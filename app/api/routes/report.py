"""GET /models/{model}/report."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from app.api.console.errors import is_browser
from app.api.dependencies import ContextDep, ModelRef
from app.report.page import CONTENT_SECURITY_POLICY, render
from app.services.models import read_model

HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    # The same address shows progress, then the report, and an alias can move.
    "Cache-Control": "no-store",
}

router = APIRouter(tags=["Understand and take away"])


@router.get("/models/{model}/report", summary="Read a model's report", response_class=HTMLResponse)
async def report(request: Request, context: ContextDep, model: ModelRef) -> HTMLResponse:
    """One self-contained page on the model's quality, warnings, coefficients and boundary.

    Open it in a browser. While the model trains, the page shows its progress.
    """
    stored = await asyncio.to_thread(read_model, context, model)
    request.scope["model_id"] = stored.id
    # A program fetches the page to keep it, and a link would lead nowhere from its copy.
    console = f"{request.app.prefix}/ui" if is_browser(request.scope["header_values"]) else None
    return HTMLResponse(await context.pool.run(render, stored, console), headers=HEADERS)

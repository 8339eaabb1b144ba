"""The list of models, and a model's own page."""

import asyncio

from fastapi import APIRouter, Request, Response

from app.api.console import model_page
from app.api.console.pages import PAGE_SIZE, html, page, read_form, redirect, site_of
from app.api.dependencies import CacheDep, ContextDep, ModelRef, Offset
from app.services import aliases, models
from app.services.context import Context

router = APIRouter()


def _names(context: Context) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for alias in aliases.list_aliases(context, 1000, 0)[0]:
        names.setdefault(alias.model_id, []).append(alias.name)
    return names


@router.get("/ui")
async def home_page(request: Request, context: ContextDep, offset: Offset = 0) -> Response:
    found, total = await asyncio.to_thread(models.list_models, context, {}, PAGE_SIZE, offset)
    names = await asyncio.to_thread(_names, context)
    return await page(request, "home.html", models=found, aliases=names, total=total, offset=offset)


@router.get("/ui/models/{model}")
async def model_overview(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return await _model_page(request, context, model, None)


@router.post("/ui/models/{model}")
async def try_row(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return await _model_page(request, context, model, await read_form(request))


@router.post("/ui/models/{model}/cancel")
def cancel_from_console(model: ModelRef, request: Request, context: ContextDep) -> Response:
    return redirect(request, f"/models/{models.cancel_model(context, model).id}")


@router.post("/ui/models/{model}/delete")
def delete_from_console(
    model: ModelRef, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    cache.forget(models.delete_model(context, model))
    return redirect(request)


async def _model_page(
    request: Request, context: Context, name: str, form: dict[str, str] | None
) -> Response:
    stored = await asyncio.to_thread(models.read_model, context, name)
    request.scope["model_id"] = stored.id
    if stored.status != "ready":
        return await page(request, "training.html", subject=stored, aliases=[])
    names = (await asyncio.to_thread(_names, context)).get(stored.id, [])
    view = model_page.ModelView(site_of(request), context.settings, stored, names, form)
    return html(*await context.pool.run(model_page.render, view))

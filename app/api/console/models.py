"""The list of models, and a model's own page."""

import asyncio

from fastapi import APIRouter, Request, Response

from app.api.console import lookups, model_page
from app.api.console.pages import PAGE_SIZE, html, page, read_form, redirect, site_of
from app.api.dependencies import CacheDep, ContextDep, ModelRef, Offset
from app.errors import Refusal
from app.services import aliases, models
from app.services.context import Context
from app.services.documents import validated
from app.services.labels import Labels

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


def _tags(form: dict[str, str]) -> dict[str, str]:
    pairs = [(form.get(f"tag-{n}", ""), form.get(f"value-{n}", "")) for n in range(len(form))]
    return {name.strip(): value.strip() for name, value in pairs if name.strip()}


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
    heading = await asyncio.to_thread(lookups.heading, context, name)
    return await page(request, "labels.html", refusal, **heading, form=form)


async def _model_page(
    request: Request, context: Context, name: str, form: dict[str, str] | None
) -> Response:
    stored = await asyncio.to_thread(models.read_model, context, name)
    request.scope["model_id"] = stored.id
    if stored.status != "ready":
        return await page(request, "training.html", subject=stored, aliases=[])
    names = await asyncio.to_thread(lookups.aliases_of, context, stored.id)
    view = model_page.ModelView(site_of(request), context.settings, stored, names, form)
    return html(*await context.pool.run(model_page.render, view))

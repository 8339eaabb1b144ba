"""Promoting a model to an alias, and the list of aliases."""

import asyncio

from fastapi import APIRouter, Request, Response

from app.api.console import lookups
from app.api.console.pages import PAGE_SIZE, page, read_form, redirect
from app.api.dependencies import CacheDep, ContextDep, ModelRef, Offset
from app.api.problems import as_refusal
from app.errors import Refusal
from app.services import aliases
from app.services.context import Context
from app.services.documents import validated
from app.services.guards import Checks, Guard
from models_core.errors import DataError

router = APIRouter()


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
    named = await asyncio.to_thread(lookups.models_by_id, context, ids)
    return await page(
        request, "aliases.html", aliases=found, models=named, total=total, offset=offset
    )


@router.get("/ui/aliases/{name}")
async def alias_page(name: str, request: Request, context: ContextDep) -> Response:
    alias = await asyncio.to_thread(aliases.read_alias, context, name)
    ids = [alias.model_id, alias.previous_model_id, *(each.model_id for each in alias.history)]
    named = await asyncio.to_thread(lookups.models_by_id, context, ids)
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
    heading = await asyncio.to_thread(lookups.heading, context, model)
    known, _ = await asyncio.to_thread(aliases.list_aliases, context, lookups.MOST_CHOICES, 0)
    datasets = await asyncio.to_thread(lookups.dataset_choices, context, form.get("dataset"))
    return await page(
        request, "promote.html", refusal, **heading, form=form, known=known, datasets=datasets
    )

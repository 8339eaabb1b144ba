"""The routes for aliases."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import Field

from app.documents import Name, parse_json, validated
from app.http import examples
from app.http.bodies import read_body, read_json
from app.http.dependencies import PAGE_SIZE, CacheDep, ContextDep, Limit, Offset
from app.http.openapi import request_body
from app.http.policy import policy
from app.http.replies import AliasReply, Page, Switch
from app.services import aliases
from app.services.alias_settings import AliasPatch, change_settings
from app.services.guards import Guard
from models_core.options import Strict

router = APIRouter(prefix="/aliases", tags=["Aliases"])

AliasName = Annotated[
    str,
    Path(
        description="The alias.",
        openapi_examples={"churn": {"value": "churn"}},
        json_schema_extra={"pattern": f"^{aliases.NAME_PATTERN}$"},
    ),
]


class AliasRequest(Guard):
    model_id: Name
    """A ready model's ID; or another alias, to copy what it names now."""


class RollbackRequest(Strict):
    expected: Name | None = Field(None, alias="from", min_length=1)
    """A model's ID. Unless the alias names it, this is a 409, so a retry cannot undo the first."""


_PATCH = {"log": {"id_column": "customer_id", "days": 90}, "strict": False}
_ROLLBACK = request_body(RollbackRequest, {})
_ROLLBACK["requestBody"]["required"] = False


@router.get("", summary="List aliases")
def list_aliases(
    context: ContextDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[AliasReply]:
    found, total = aliases.list_aliases(context, limit, offset)
    items = [AliasReply.of(alias) for alias in found]
    return Page[AliasReply](items=items, total=total, limit=limit, offset=offset)


@router.put(
    "/{name}",
    summary="Point an alias at a model",
    dependencies=policy(cancellable=True),
    responses={409: {"description": "The model is not ready, or `require` is unmet."}},
    openapi_extra=request_body(AliasRequest, examples=examples.PROMOTIONS),
)
async def set_alias(
    name: AliasName, request: Request, context: ContextDep, cache: CacheDep
) -> AliasReply:
    """Creates or switches it, atomically. Every API process follows within two seconds.

    `warnings` say where the callers of the model before may break. `require` refuses instead.
    """
    wanted = await read_json(request, AliasRequest)
    alias = await aliases.set_alias(context, name, wanted.model_id, wanted)
    cache.forget(name)
    request.scope["model_id"] = alias.model_id
    return AliasReply.of(alias)


@router.patch(
    "/{name}",
    summary="Change an alias's settings",
    responses={409: {"description": "The challenger is not ready, or not compatible."}},
    openapi_extra=request_body(AliasPatch, _PATCH),
)
async def update_alias(
    name: AliasName, request: Request, context: ContextDep, cache: CacheDep
) -> AliasReply:
    """Sets its log, its challenger or `strict`. Settings outlive a switch."""
    patch = await read_json(request, AliasPatch)
    return AliasReply.of(await change_settings(context, cache, name, patch))


@router.get("/{name}", summary="Read an alias")
def read_alias(name: AliasName, context: ContextDep) -> AliasReply:
    return AliasReply.of(aliases.read_alias(context, name))


@router.get("/{name}/history", summary="List an alias's switches")
def list_switches(
    name: AliasName, context: ContextDep, limit: Limit = PAGE_SIZE, offset: Offset = 0
) -> Page[Switch]:
    """The newest first. The last 100 are kept, until the alias is deleted."""
    found, total = aliases.list_switches(context, name, limit, offset)
    items = [Switch.of(switch) for switch in found]
    return Page[Switch](items=items, total=total, limit=limit, offset=offset)


@router.post(
    "/{name}/rollback",
    summary="Undo an alias's last switch",
    responses={
        409: {"description": "There is no earlier model, or `from` is not the present one."}
    },
    openapi_extra=_ROLLBACK,
)
async def roll_back_alias(
    name: AliasName,
    request: Request,
    context: ContextDep,
    cache: CacheDep,
    expected: Annotated[str | None, Query(alias="from", description="As in the body.")] = None,
) -> AliasReply:
    """Swaps `model_id` and `previous_model_id`, so a second rollback undoes the first."""
    body = (await read_body(request.receive)).strip() or b"{}"
    wanted = validated(RollbackRequest, parse_json(body, context.settings.max_json_depth))
    alias = await aliases.roll_back_alias(context, name, wanted.expected or expected)
    cache.forget(name)
    request.scope["model_id"] = alias.model_id
    return AliasReply.of(alias)


@router.delete(
    "/{name}",
    summary="Delete an alias",
    status_code=204,
    responses={409: {"description": "Its log holds decisions."}},
)
def delete_alias(
    name: AliasName,
    context: ContextDep,
    cache: CacheDep,
    force: Annotated[bool, Query(description="Delete it although its log has decisions.")] = False,
) -> None:
    """Its log goes with it. The model that it names stays."""
    aliases.delete_alias(context, name, force)
    cache.forget(name)

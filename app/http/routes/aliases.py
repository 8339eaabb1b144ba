"""The routes for aliases."""

from typing import Annotated

from fastapi import APIRouter, Path, Request

from app.documents import Name
from app.http import examples
from app.http.bodies import read_json
from app.http.dependencies import PAGE_SIZE, CacheDep, ContextDep, Limit, Offset
from app.http.openapi import request_body
from app.http.policy import policy
from app.http.replies import AliasReply, Page, Switch
from app.services import aliases
from app.services.guards import Guard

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
    responses={409: {"description": "There is no earlier model to return to."}},
)
async def roll_back_alias(
    name: AliasName, request: Request, context: ContextDep, cache: CacheDep
) -> AliasReply:
    """Swaps `model_id` and `previous_model_id`, so a second rollback undoes the first."""
    alias = await aliases.roll_back_alias(context, name)
    cache.forget(name)
    request.scope["model_id"] = alias.model_id
    return AliasReply.of(alias)


@router.delete("/{name}", summary="Delete an alias", status_code=204)
def delete_alias(name: AliasName, context: ContextDep, cache: CacheDep) -> None:
    """The model that it names stays."""
    aliases.delete_alias(context, name)
    cache.forget(name)

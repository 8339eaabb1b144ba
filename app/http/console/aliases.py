"""An alias in service: what it names, its settings, its logged decisions and their outcomes."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response

from app.context import Context
from app.db.aliases import StoredAlias
from app.documents import validated
from app.errors import Refusal
from app.http.console import lists, pages, reading
from app.http.console.forms import Form, digest, percentage_text
from app.http.console.pages import page, redirect
from app.http.console.words import CONTROLS
from app.http.dependencies import CacheDep, ContextDep
from app.http.errors import as_refusal
from app.http.policy import Body, policy
from app.services import alias_settings, aliases, decisions, outcomes
from app.services.alias_settings import KEPT_DAYS, AliasPatch
from app.services.guards import Checks
from app.services.intake import Upload
from app.services.logged_rows import DEFAULT_DAYS
from app.services.performance import performance
from app.tables.options import ReadOptions
from models_core.errors import DataError, quote

MOST_DECISIONS = 20

router = APIRouter()


def version_of(alias: StoredAlias) -> str:
    """It changes whenever the alias moves, even back to where it was."""
    return f"{alias.model_id}:{alias.history[0].switched_at if alias.history else 0}"


def stale(name: str) -> Refusal:
    detail = (
        f"The alias {quote(name)} has changed since that page was shown, so nothing was done. "
        "This is how it stands now."
    )
    return Refusal(409, "stale_page", detail)


@router.get("/ui/aliases")
async def aliases_page(request: Request, context: ContextDep) -> Response:
    def values() -> dict[str, Any]:
        found, _ = aliases.list_aliases(context, lists.ALL, 0)
        named = pages.models_by_id(context, [alias.model_id for alias in found])
        titles = {model_id: pages.title_of(stored) for model_id, stored in named.items()}
        listing = lists.Listing[StoredAlias](
            words=lambda alias: (alias.name, alias.model_id, titles.get(alias.model_id)),
            orders={
                "By name": lambda alias: alias.name.casefold(),
                "Last moved first": lambda alias: -alias.updated_at,
            },
            filters={"setting": lists.Filter("Setting", _settings_in_words)},
        )
        return {
            "shown": listing.show(found, Form.linked(request)),
            "models": named,
            "settings": _settings_in_words,
        }

    return await page(request, "aliases.html", **await asyncio.to_thread(values))


@router.get("/ui/aliases/{name}")
async def alias_page(name: str, request: Request, context: ContextDep) -> Response:
    return await _page(request, context, name, "alias.html")


@router.post("/ui/aliases/{name}")
async def roll_back_from_console(
    name: str, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    seen = (await Form.posted(request))["seen"]
    alias = await asyncio.to_thread(aliases.read_alias, context, name)
    try:
        if seen != version_of(alias):
            raise stale(name)
        alias = await aliases.roll_back_alias(context, name, alias.model_id)
    except Refusal as refusal:
        alias = await asyncio.to_thread(aliases.read_alias, context, name)
        # The second press of a double click finds its work done.
        is_done = alias.history and alias.history[0].action == "rollback"
        if not (is_done and alias.previous_model_id == seen.partition(":")[0]):
            return await _page(request, context, name, "alias.html", refusal)
    cache.forget(name)
    request.scope["model_id"] = alias.model_id
    return redirect(request, f"/aliases/{alias.name}")


@router.get("/ui/aliases/{name}/settings")
async def settings_page(name: str, request: Request, context: ContextDep) -> Response:
    alias = await asyncio.to_thread(aliases.read_alias, context, name)
    return await _settings_page(request, context, alias, Form.linked(request, _form_of(alias)))


@router.post("/ui/aliases/{name}/settings")
async def change_from_console(
    name: str, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    form = await Form.posted(request)
    alias = await asyncio.to_thread(aliases.read_alias, context, name)
    try:
        present, wanted = _settings_of(_form_of(alias)), _settings_of(form)
        if patch := {key: value for key, value in wanted.items() if value != present[key]}:
            if form["seen"] != digest(_form_of(alias)):
                return await _settings_page(request, context, alias, _form_of(alias), stale(name))
            await alias_settings.change_settings(context, cache, name, validated(AliasPatch, patch))
    except (Refusal, DataError) as error:
        return await _settings_page(request, context, alias, form, as_refusal(error))
    return redirect(request, f"/aliases/{alias.name}")


@router.get("/ui/aliases/{name}/quality")
async def quality_page(name: str, request: Request, context: ContextDep) -> Response:
    return await _quality_page(request, context, name, reading.Received())


@router.post("/ui/aliases/{name}/quality", dependencies=policy(body=Body.UPLOAD))
async def outcomes_from_console(name: str, request: Request, context: ContextDep) -> Response:
    async def add(upload: Upload, read: ReadOptions, _: str | None) -> outcomes.OutcomeCounts:
        return await outcomes.add_from_file(context, name, upload, read)

    received = await reading.receive(request, context, add)
    if (counts := received.made) is None:
        return await _quality_page(request, context, name, received)
    told = Form(
        matched=str(counts.matched), unmatched=str(counts.unmatched), blank=str(counts.blank)
    )
    return redirect(request, f"/aliases/{name}/quality", told.query())


@router.post("/ui/aliases/{name}/dataset")
async def dataset_from_console(name: str, request: Request, context: ContextDep) -> Response:
    made = await decisions.make_dataset(context, name, None, (await Form.posted(request)).key(name))
    alias = await asyncio.to_thread(aliases.read_alias, context, name)
    return redirect(request, f"/models/{alias.model_id}/retrain", Form(dataset=made.id).query())


@router.get("/ui/aliases/{name}/decisions")
async def decisions_page(name: str, request: Request, context: ContextDep) -> Response:
    form, total, refusal = Form.linked(request), 0, None
    found: list[decisions.Decision] = []
    try:
        if wanted := form["id"].strip():
            found, total = await decisions.read_decisions(context, name, wanted, MOST_DECISIONS)
    except Refusal as error:
        refusal = error
    ids = [decision.model_id for decision in found]
    values = {"form": form, "found": found, "total": total}
    return await _page(request, context, name, "decisions.html", refusal, ids, **values)


@router.post("/ui/aliases/{name}/decisions")
async def erase_from_console(name: str, request: Request, context: ContextDep) -> Response:
    form = await Form.posted(request)
    await decisions.erase(context, name, form["id"].strip())
    return redirect(request, f"/aliases/{name}/decisions", "erased=yes")


def _settings_in_words(alias: StoredAlias) -> list[str]:
    has = {"With a challenger": alias.challenger, "Strict": alias.strict}
    return ["Logged" if alias.log else "Not logged", *(name for name, on in has.items() if on)]


def _form_of(alias: StoredAlias) -> Form:
    form = Form(id_column="", days=str(KEPT_DAYS), challenger="", share="0%", strict="")
    if log := alias.kept_log:
        form.update(id_column=log.id_column if log.is_on else "", days=f"{log.days:g}")
    if alias.challenger:
        share = percentage_text(alias.challenger.share)
        form.update(challenger=alias.challenger.model_id, share=share)
    return form.changed({"strict": "on" if alias.strict else ""})


def _settings_of(form: Form) -> dict[str, Any]:
    log: dict[str, Any] = {"id_column": form["id_column"].strip(), "days": form["days"].strip()}
    # Any other text is left for the schema to refuse.
    with suppress(ValueError):
        log["days"] = float(log["days"] or KEPT_DAYS)
    share = form.share("share", CONTROLS["challenger.share"]) or 0.0
    return {
        "log": log if log["id_column"] else None,
        "challenger": {"model_id": form["challenger"], "share": share}
        if form["challenger"]
        else None,
        "strict": bool(form["strict"]),
    }


async def _settings_page(
    request: Request,
    context: Context,
    alias: StoredAlias,
    form: Form,
    refusal: Refusal | None = None,
) -> Response:
    choices = await asyncio.to_thread(lists.model_choices, context, [form["challenger"]])
    choices.pop(alias.model_id, None)
    values = {"form": form, "choices": choices, "seen": digest(_form_of(alias))}
    return await _page(request, context, alias.name, "settings.html", refusal, [], **values)


async def _quality_page(
    request: Request, context: Context, name: str, received: reading.Received[Any]
) -> Response:
    form, found, fault = Form.linked(request, {"days": str(DEFAULT_DAYS)}), None, None
    days = max(int(form["days"][:4]), 1) if form["days"].isdecimal() else DEFAULT_DAYS
    try:
        found = await performance(context, name, days, form["by"].strip() or None)
    except (Refusal, DataError) as error:
        fault = as_refusal(error)
    ids = [each.model_id for each in found.models] if found else []
    values = {"form": form, "found": found, "fault": fault, "received": received, "days": days}
    return await _page(request, context, name, "quality.html", received.refusal, ids, **values)


async def _page(
    request: Request,
    context: Context,
    name: str,
    template: str,
    refusal: Refusal | None = None,
    model_ids: list[str] | None = None,
    /,
    **values: Any,
) -> Response:
    """`model_ids` are those that the page names, besides the alias's own."""
    alias = await asyncio.to_thread(aliases.read_alias, context, name)
    challenger = alias.challenger.model_id if alias.challenger else None
    ids = [alias.model_id, alias.previous_model_id, challenger]
    ids += [*(model_ids or []), *(each.model_id for each in alias.history)]
    return await page(
        request,
        template,
        refusal,
        alias=alias,
        version=version_of(alias),
        models=await asyncio.to_thread(pages.models_by_id, context, ids),
        history=[(own, Checks.model_validate_json(own.checks)) for own in alias.history],
        **values,
    )

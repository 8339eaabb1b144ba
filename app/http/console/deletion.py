"""Deleting one thing or several, after a page that says what each deletion would cost."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from fastapi import APIRouter, Request, Response

from app.context import Context
from app.db import aliases as alias_queries
from app.db import decisions, listing
from app.errors import Refusal
from app.http.console import pages
from app.http.console.forms import Form, digest
from app.http.console.pages import page, redirect
from app.http.dependencies import CacheDep, ContextDep
from app.report import wording
from app.services import aliases, datasets, models, scorings
from app.serving.log import catch_up
from models_core.errors import listing as listed
from models_core.errors import quote

MOST_AT_ONCE = 200


@dataclass
class Deletion:
    """One thing to delete, as the page that asks for consent shows it."""

    kind: str
    id: str
    title: str
    note: str
    costs: list[str] = field(default_factory=list)
    """What else would stop working."""
    obstacle: str | None = None
    """Why it cannot be deleted."""
    has_decisions: bool = False


def _model(context: Context, model_id: str) -> Deletion:
    with context.database.connect() as connection:
        stored = models.existing(connection, model_id)
        rollbacks = listing.rollbacks_to(connection, stored.id)
        challenged = alias_queries.challenged_by(connection, stored.id)
        logged = decisions.alias_with_decisions_of(connection, stored.id)
    note = f"{stored.id[:8]}, {wording.moment(stored.created_at)}"
    deletion = Deletion("model", stored.id, pages.title_of(stored), note)
    if names := pages.aliases_of(context, stored.id):
        deletion.obstacle = f"The alias {listed(names)} names it. Move or delete the alias first."
    elif challenged:
        deletion.obstacle = f"It is the challenger of {quote(challenged)}. Change that first."
    deletion.costs = [
        f"The alias {quote(name)} rolls back to this model. Without it, it cannot be rolled back."
        for name in rollbacks
    ]
    if logged:
        deletion.has_decisions = True
        deletion.costs.append(
            f"The logged decisions that it made for {quote(logged)} could no longer be explained."
        )
    return deletion


def _dataset(context: Context, dataset_id: str) -> Deletion:
    stored = datasets.read_dataset(context, dataset_id)
    note = f"{wording.count(stored.rows, 'row')}, {wording.moment(stored.created_at)}"
    return Deletion("dataset", stored.id, stored.name or stored.id, f"{note}. Its models stay.")


def _scoring(context: Context, scoring_id: str) -> Deletion:
    stored = scorings.read_scoring(context, scoring_id)
    note = f"{wording.moment(stored.created_at)}. The uploaded file stays under Data."
    return Deletion("scoring", stored.id, "A scored file", note)


def _alias(context: Context, name: str) -> Deletion:
    alias = aliases.read_alias(context, name)
    deletion = Deletion("alias", name, name, f"It names {alias.model_id[:8]}, which stays.")
    deletion.costs = ["Every call to it will fail, and its history is lost."]
    with context.database.connect() as connection:
        if alias.kept_log and decisions.has_rows(connection, alias.kept_log):
            deletion.has_decisions = True
            deletion.costs.append("Its logged decisions and their outcomes are deleted with it.")
    return deletion


_KINDS = {"model": _model, "dataset": _dataset, "scoring": _scoring, "alias": _alias}

router = APIRouter()


@router.get("/ui/delete")
async def deletion_page(request: Request, context: ContextDep) -> Response:
    form = Form.linked(request)
    with suppress(Refusal):  # Deleting may be the remedy for a full disk.
        await catch_up(context)
    return await _page(request, form, await asyncio.to_thread(_find, context, form))


@router.post("/ui/delete")
async def delete_from_console(request: Request, context: ContextDep, cache: CacheDep) -> Response:
    form = await Form.posted(request)
    found = await asyncio.to_thread(_find, context, form)
    if any(_seen(each) not in form.ticked("seen") for each in found):
        detail = "Something has changed since that page was shown. Nothing was deleted."
        return await _page(request, form, found, Refusal(409, "stale_page", detail))
    code = None
    for each in found:
        try:
            await asyncio.to_thread(_delete, context, each)
            each.obstacle = None
            cache.forget(each.id)
        except Refusal as refusal:
            if refusal.status != 404:
                each.obstacle, code = refusal.detail, refusal.code
    if code:
        left = [each for each in found if each.obstacle]
        detail = f"{len(left):,} of the {len(found):,} could not be deleted."
        return await _page(request, form, left, Refusal(409, code, detail))
    return redirect(request, *_back(request, form).partition("?")[::2])


def _delete(context: Context, deletion: Deletion) -> None:
    """Logged decisions are overruled only where the page told of them."""
    match deletion.kind:
        case "model":
            models.delete_model(context, deletion.id, force=deletion.has_decisions)
        case "dataset":
            datasets.delete_dataset(context, deletion.id)
        case "scoring":
            scorings.delete_scoring(context, deletion.id)
        case "alias":
            aliases.delete_alias(context, deletion.id, force=deletion.has_decisions)


def _find(context: Context, form: Form) -> list[Deletion]:
    """What is gone already is passed over, so a repeated post does no harm."""
    found = []
    for kind, describe in _KINDS.items():
        for name in form.ticked(kind)[:MOST_AT_ONCE]:
            try:
                found.append(describe(context, name))
            except Refusal as refusal:
                if refusal.status != 404:
                    raise
    return found


def _seen(deletion: Deletion) -> str:
    return digest(deletion.id, deletion.note, deletion.costs)[:16]


def _back(request: Request, form: Form) -> str:
    return form["back"] if pages.is_own_page(request, f"/ui{form['back']}") else ""


async def _page(
    request: Request, form: Form, found: list[Deletion], refusal: Refusal | None = None
) -> Response:
    seen = {each.id: _seen(each) for each in found}
    back = _back(request, form)
    return await page(request, "delete.html", refusal, found=found, seen=seen, back=back)

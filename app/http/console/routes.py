"""Gathers the console's routes, serves its style and script, and signs users in and out."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from starlette.exceptions import HTTPException

from app.errors import Refusal
from app.http.access import COOKIE, LIFETIME_SECONDS, Access, Sessions
from app.http.console import aliases, datasets, deletion, models, monitor, promotion, scorings
from app.http.console.forms import Form
from app.http.console.pages import ASSETS, Site, is_own_page, page, redirect, site_of
from app.http.dependencies import ContextDep
from app.http.policy import Key, policy

sign_in_router = APIRouter(dependencies=policy(key=Key.NONE))

Next = Annotated[str, Query(alias="next")]


@sign_in_router.get("/ui/sign-in")
async def sign_in_page(request: Request, wanted: Next = "") -> Response:
    if not site_of(request).has_keys:
        return redirect(request)
    return await page(request, "sign_in.html", destination=_destination(request, wanted))


@sign_in_router.post("/ui/sign-in")
async def sign_in(request: Request, context: ContextDep, wanted: Next = "") -> Response:
    site, form = site_of(request), await Form.posted(request)
    if not site.has_keys:
        return redirect(request)
    destination = _destination(request, form.get("next", wanted))
    try:
        access = Access(context.settings, context.database)
        session = await asyncio.to_thread(access.sign_in, form["key"].strip())
    except Refusal as refusal:
        return await page(request, "sign_in.html", refusal, destination=destination)
    response = RedirectResponse(f"{site.prefix}{destination}", 303)
    response.set_cookie(COOKIE, session, LIFETIME_SECONDS, **_cookie_attributes(site))
    return response


@sign_in_router.post("/ui/sign-out")
def sign_out(request: Request, context: ContextDep) -> Response:
    cookies = request.scope["header_values"].get(b"cookie", b"")
    Sessions(context.settings, context.database).end(cookies)
    response = redirect(request, "/sign-in")
    response.delete_cookie(COOKIE, **_cookie_attributes(site_of(request)))
    return response


def _destination(request: Request, wanted: str) -> str:
    return wanted if is_own_page(request, wanted) else "/ui"


def _cookie_attributes(site: Site) -> dict[str, Any]:
    # Under `strict`, a link in a message would always meet the sign-in page. No GET changes data.
    return {
        "path": site.prefix or "/",
        "httponly": True,
        "samesite": "lax",
        "secure": site.origin.startswith("https:"),
    }


router = APIRouter(
    include_in_schema=False, dependencies=policy(takes_session=True, cancellable=True)
)

router.include_router(sign_in_router)
for module in (datasets, models, scorings, monitor, promotion, aliases, deletion):
    router.include_router(module.router)


@router.get(
    "/ui/static/{name}",
    dependencies=policy(key=Key.NONE, log_level="debug", takes_session=False, cancellable=False),
)
async def console_asset(name: str, v: str = "") -> Response:
    if name not in ASSETS:
        raise HTTPException(404)
    caching = "max-age=31536000, immutable" if v else "no-cache"
    return FileResponse(str(ASSETS[name]), headers={"Cache-Control": caching})

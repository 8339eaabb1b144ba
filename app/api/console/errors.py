"""Gives a browser its errors as pages, and every other caller its JSON."""

import asyncio
from http import HTTPStatus
from urllib.parse import quote, urlencode

from starlette.responses import RedirectResponse, Response
from starlette.types import Scope

from app.api.console.pages import Site, html
from app.api.policy import Policy
from app.api.problems import PROBLEM, error_headers, error_response
from app.errors import Refusal
from app.settings import Settings

_JAVAS_DEFAULT = b"text/html, image/gif, image/jpeg"
"""Java's own HTTP client asks for pages first, unless it is told otherwise."""


def is_browser(headers: dict[bytes, bytes]) -> bool:
    """Whether a person is opening the address. A page's script, such as Swagger UI, is not one."""
    accept = headers.get(b"accept", b"")
    return (
        accept.startswith(b"text/html")
        and not accept.startswith(_JAVAS_DEFAULT)
        and b"json" not in accept
        and headers.get(b"sec-fetch-mode", b"navigate") == b"navigate"
    )


async def error_reply(refusal: Refusal, scope: Scope, settings: Settings) -> Response:
    policy: Policy = scope["found_route"].policy
    headers = scope["header_values"]
    if policy.is_console:
        # The console's own script asks for pages too.
        wants_page = refusal.status == 401 or headers.get(b"accept", b"").startswith(b"text/html")
    else:
        wants_page = policy.errors is PROBLEM and is_browser(headers)
    if not wants_page:
        return error_response(refusal, policy.errors)
    site = Site.of(scope, settings)
    if refusal.status == 401 and policy.takes_session:
        return RedirectResponse(f"{site.ui}/sign-in{_way_back(scope)}", 303)
    title = HTTPStatus(refusal.status).phrase
    content = await asyncio.to_thread(site.render, "error.html", refusal=refusal, title=title)
    response = html(content, refusal.status)
    response.headers.update(error_headers(refusal))
    return response


def _way_back(scope: Scope) -> str:
    """The query that has the sign-in page return here. A form's action cannot be returned to."""
    if scope["method"] != "GET" or (scope["path"] == "/ui" and not scope["query_string"]):
        return ""
    path, query = quote(scope["path"]), scope["query_string"].decode("latin-1")
    return "?" + urlencode({"next": f"{path}?{query}" if query else path})

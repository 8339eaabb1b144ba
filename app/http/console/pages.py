"""What every page of the console shares: its frame, headers, errors and lists to choose from."""

import asyncio
import secrets
import zlib
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from http import HTTPStatus
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar
from urllib.parse import quote, quote_plus, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Scope

from app.context import Context
from app.db.listing import ModelLine
from app.db.models import StoredModel, find
from app.errors import Refusal
from app.http.console import remedies, words
from app.http.console.forms import Form, column_key, percentage_text
from app.http.errors import PROBLEM, error_headers, error_response
from app.http.policy import Key, Policy
from app.report import wording
from app.report.page import environment
from app.services import aliases, models
from app.settings import Settings

if TYPE_CHECKING:
    from jinja2 import Environment

Result = TypeVar("Result")

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    # Under `no-referrer` a form's Origin is null, and the check of its site would refuse it.
    "Referrer-Policy": "same-origin",
}
_OWN_FILES = files("app.http.console") / "static"
ASSETS = {
    "report.css": files("app.report") / "templates" / "style.css",
    **{name: _OWN_FILES / name for name in ("console.css", "console.js", "icon.svg")},
}
_JAVAS_DEFAULT = b"text/html, image/gif, image/jpeg"
"""Java's own HTTP client asks for pages first, unless it is told otherwise."""
MOST_CHOICES = 200
"""A list to choose from has the newest this many."""
MOST_REMEMBERED = 32


@dataclass(frozen=True)
class Site:
    """Where the browser finds this server."""

    origin: str
    prefix: str
    has_keys: bool
    came_from: str = ""
    """The path and query of our own page that led here, without the prefix."""

    @classmethod
    def of(cls, scope: Scope, settings: Settings) -> Self:
        headers = {name: text.decode("latin-1") for name, text in scope["header_values"].items()}
        host = headers.get(b"host", "localhost")
        # Only a proxy speaks HTTPS, and it may not say so. The browser's own headers then tell.
        is_secure = (
            headers.get(b"x-forwarded-proto", "").startswith("https")
            or headers.get(b"origin", "").startswith("https://")
            or headers.get(b"referer", "").startswith(f"https://{host}/")
        )
        origin = f"https://{host}" if is_secure else f"http://{host}"
        referer, root = headers.get(b"referer", ""), f"{origin}{settings.root_path}"
        came_from = referer.removeprefix(root) if referer.startswith(f"{root}/") else ""
        return cls(origin, settings.root_path, bool(settings.all_keys), came_from)

    @property
    def ui(self) -> str:
        return f"{self.prefix}/ui"

    def asset(self, name: str) -> str:
        """The address changes with the file, so a browser may keep it for ever."""
        return f"{self.ui}/static/{name}?v={_checksum(name):08x}"

    def render(self, template: str, **values: Any) -> bytes:
        once = secrets.token_hex(16)
        text = _templates().get_template(template).render(values, site=self, once=once)
        # JSON lets a lone surrogate into a name, and UTF-8 has no bytes for one.
        return text.encode(errors="backslashreplace")


def site_of(request: Request) -> Site:
    return Site.of(request.scope, request.app.state.context.settings)


def html(content: bytes, status: int = 200) -> Response:
    return HTMLResponse(content, status, HEADERS)


async def page(
    request: Request,
    template: str,
    refusal: Refusal | None = None,
    *,
    is_large: bool = False,
    **values: Any,
) -> Response:
    """With a `refusal`, the page shows it beside the form that met it, and has its status.

    A large page is rendered in a helper, since in a thread it would hold up scoring.
    """
    render = partial(site_of(request).render, template, refusal=refusal, **values)
    run = request.app.state.context.pool.run if is_large else asyncio.to_thread
    return html(await run(render), refusal.status if refusal else 200)


def redirect(request: Request, path: str = "", query: str = "", fragment: str = "") -> Response:
    """To a path within the console."""
    address = f"{request.app.prefix}/ui{path}{'?' if query else ''}{query}"
    return RedirectResponse(f"{address}#{fragment}" if fragment else address, 303)


def is_own_page(request: Request, address: str) -> bool:
    """Whether it is a page of ours that needs a session. No link may lead to another site."""
    found = request.app.policies.find("GET", address.partition("?")[0]).policy
    is_ours = found.takes_session and found.key is not Key.NONE
    # A browser takes a backslash for a slash, and resolves dots before it asks.
    return is_ours and "\\" not in address and "/." not in address


class Remembered(Generic[Result]):
    """The latest results of slow work on models and datasets, which never change."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Result] = {}

    async def get(self, key: Hashable, work: Callable[[], Awaitable[Result]]) -> Result:
        if key not in self._results:
            result = await work()
            if len(self._results) >= MOST_REMEMBERED:
                del self._results[next(iter(self._results))]
            self._results[key] = result
        return self._results[key]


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
        return RedirectResponse(f"{site.ui}/sign-in{_way_back(scope, site)}", 303)
    title = HTTPStatus(refusal.status).phrase
    content = await asyncio.to_thread(site.render, "error.html", refusal=refusal, title=title)
    response = html(content, refusal.status)
    response.headers.update(error_headers(refusal))
    return response


def heading(context: Context, name: str) -> dict[str, Any]:
    """The variables of model_base.html."""
    with context.database.connect() as connection:
        subject = models.existing(connection, name)
    parents = models_by_id(context, [subject.parent_id])
    return {"subject": subject, "aliases": aliases_of(context, subject.id), "parents": parents}


def aliases_of(context: Context, model_id: str) -> list[str]:
    return aliases.names_by_model(context, [model_id]).get(model_id, [])


def models_by_id(context: Context, ids: Iterable[str | None]) -> dict[str, StoredModel]:
    """Those that still exist, without their documents."""
    with context.database.connect() as connection:
        found = [find(connection, each, whole=False) for each in set(ids) if each]
    return {stored.id: stored for stored in found if stored}


def title_of(model: StoredModel | ModelLine) -> str:
    return model.name or f"Predicting {model.target}"


@cache
def _templates() -> "Environment":
    templates = environment("app.http.console")
    templates.globals |= {
        "algorithms": wording.ALGORITHMS,
        "controls": words.CONTROLS,
        "date_orders": remedies.DATE_ORDERS,
        "measure_names": wording.MEASURES,
        "no_form": Form(),
        "remedies": remedies,
        "zip": zip,
    }
    templates.filters |= {
        "cell": wording.cell,
        "column_key": column_key,
        "date_order": words.date_order,
        "in_digits": wording.in_digits,
        "in_query": partial(quote_plus, errors="replace"),
        "move": wording.move,
        "percentage_text": percentage_text,
        "prose": words.prose,
        "title_of": title_of,
    }
    return templates


@cache
def _checksum(name: str) -> int:
    return zlib.crc32(ASSETS[name].read_bytes())


def _way_back(scope: Scope, site: Site) -> str:
    """The query that has the sign-in page return here or, from a post, to the form."""
    path, query = quote(scope["path"]), scope["query_string"].decode("latin-1")
    wanted = f"{path}?{query}" if query else path
    if scope["method"] != "GET":
        wanted = site.came_from
    return "" if wanted in ("", "/ui") else "?" + urlencode({"next": wanted})

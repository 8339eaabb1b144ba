"""What every page of the console shares: its frame, headers, forms, errors and remedies."""

import asyncio
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from http import HTTPStatus
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, quote, quote_plus, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Scope

from app.context import Context
from app.db.datasets import DatasetListing
from app.db.models import StoredModel, find
from app.errors import Refusal
from app.http.bodies import read_body
from app.http.errors import PROBLEM, error_headers, error_response
from app.http.policy import Policy
from app.report import wording
from app.report.page import environment
from app.services import aliases, datasets, models
from app.settings import Settings

_ADVICE = re.compile(r"`read\.(\w+)` (?:set )?to (\[[-+\d.e, ]*\]|true|false)")
_CHOICES = {
    "ambiguous_number": [("decimal", "."), ("decimal", ",")],
    "wrong_encoding": [("encoding", "cp1252"), ("encoding", "utf-16")],
}
_WORDS = {
    ("decimal", "."): "Read 1,234.5 as a number",
    ("decimal", ","): "Read 1.234,5 as a number",
    ("encoding", "cp1252"): "Read it as Western European",
    ("encoding", "utf-16"): "Read it as UTF-16",
    ("header", "true"): "The first row is the header",
    ("header", "false"): "The first row is data",
    ("keep_totals", "true"): "Keep the row as data",
}


PAGE_SIZE = 50
MOST_FIELDS = 20_000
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

if TYPE_CHECKING:
    from jinja2 import Environment


@dataclass(frozen=True)
class Remedy:
    label: str
    value: str
    """A field of the form that sends a file, as `name=text`."""


def remedies(code: str, message: str) -> list[Remedy]:
    """The ways to read the file again that a reader's warning or refusal offers."""
    offers = _CHOICES.get(code) or [
        # An empty list of lines to skip is the readers' older way to say `keep_totals`.
        ("keep_totals", "true") if offer == ("skip_rows", "[]") else offer
        for offer in _ADVICE.findall(message)
    ]
    found = []
    for name, advised in dict.fromkeys(offers):
        value = advised.strip("[]")
        if label := _WORDS.get((name, value)) or _label(name, value):
            found.append(Remedy(label, f"{name}={value}"))
    return found


@dataclass(frozen=True)
class Site:
    """Where the browser finds this server."""

    origin: str
    prefix: str
    has_keys: bool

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
        return cls(origin, settings.root_path, bool(settings.all_keys))

    @property
    def ui(self) -> str:
        return f"{self.prefix}/ui"

    def asset(self, name: str) -> str:
        """The address changes with the file, so a browser may keep it for ever."""
        return f"{self.ui}/static/{name}?v={_checksum(name):08x}"

    def render(self, template: str, **values: Any) -> bytes:
        text = _templates().get_template(template).render(values, site=self)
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


def redirect(request: Request, path: str = "", **query: object) -> Response:
    """To a path within the console."""
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return RedirectResponse(f"{request.app.prefix}/ui{path}{'?' if given else ''}{given}", 303)


async def read_form(request: Request) -> dict[str, str]:
    """The fields of a form that has no file."""
    body = await read_body(request.receive)
    try:
        return dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=MOST_FIELDS))
    except ValueError:
        detail = f"The form is not URL-encoded text, or has over {MOST_FIELDS:,} fields."
        raise Refusal(422, "invalid_request", detail) from None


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


def heading(context: Context, name: str) -> dict[str, Any]:
    """The variables of model_base.html."""
    with context.database.connect() as connection:
        subject = models.existing(connection, name)
    return {"subject": subject, "aliases": aliases_of(context, subject.id)}


def aliases_of(context: Context, model_id: str) -> list[str]:
    return aliases.names_by_model(context, [model_id]).get(model_id, [])


def models_by_id(context: Context, ids: Iterable[str | None]) -> dict[str, StoredModel]:
    """Those that still exist, without their documents."""
    with context.database.connect() as connection:
        found = [find(connection, each, whole=False) for each in set(ids) if each]
    return {stored.id: stored for stored in found if stored}


def dataset_choices(context: Context, chosen: str | None) -> list[DatasetListing]:
    """An old dataset that was chosen stays a choice, or its form would drop it in silence."""
    found, _ = datasets.list_datasets(context, MOST_CHOICES, 0)
    if chosen and all(dataset.id != chosen for dataset in found):
        found.append(datasets.read_dataset(context, chosen))
    return found


def _label(name: str, value: str) -> str | None:
    if name == "missing_values":
        return f"Treat {value} as missing"
    if name == "skip_rows":
        return "Leave out those lines" if "," in value else f"Leave out line {value}"
    return None


@cache
def _templates() -> "Environment":
    templates = environment("app.http.console")
    templates.globals |= {
        "algorithms": wording.ALGORITHMS,
        "measure_names": wording.MEASURES,
        "page_size": PAGE_SIZE,
        "remedies": remedies,
    }
    templates.filters |= {
        "cell": wording.cell,
        "moment": lambda seconds: wording.moment(seconds).replace(" ", "\N{NO-BREAK SPACE}"),
        "move": wording.move,
        "in_query": partial(quote_plus, errors="replace"),
    }
    return templates


@cache
def _checksum(name: str) -> int:
    return zlib.crc32(ASSETS[name].read_bytes())


def _way_back(scope: Scope) -> str:
    """The query that has the sign-in page return here. A form's action cannot be returned to."""
    if scope["method"] != "GET" or (scope["path"] == "/ui" and not scope["query_string"]):
        return ""
    path, query = quote(scope["path"]), scope["query_string"].decode("latin-1")
    return "?" + urlencode({"next": f"{path}?{query}" if query else path})

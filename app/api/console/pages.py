"""What every page of the console shares: its frame, its headers, and the reading of its forms."""

import asyncio
import zlib
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, quote_plus, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Scope

from app.api.bodies import read_body
from app.api.console.remedies import remedies
from app.errors import Refusal
from app.report import figures, words
from app.report.page import environment
from app.settings import Settings

if TYPE_CHECKING:
    from jinja2 import Environment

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
_OWN_FILES = files("app.api.console") / "static"
ASSETS = {
    "report.css": files("app.report") / "templates" / "style.css",
    **{name: _OWN_FILES / name for name in ("console.css", "console.js", "icon.svg")},
}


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
        return cls(origin, settings.root_path, bool(settings.api_keys or settings.predict_keys))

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


@cache
def _templates() -> "Environment":
    templates = environment("app.api.console")
    templates.globals |= {
        "algorithms": words.ALGORITHMS,
        "measure_names": words.MEASURES,
        "page_size": PAGE_SIZE,
        "remedies": remedies,
    }
    templates.filters |= {
        "cell": figures.cell,
        "moment": lambda seconds: figures.moment(seconds).replace(" ", "\N{NO-BREAK SPACE}"),
        "move": figures.move,
        "in_query": partial(quote_plus, errors="replace"),
    }
    return templates


@cache
def _checksum(name: str) -> int:
    return zlib.crc32(ASSETS[name].read_bytes())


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

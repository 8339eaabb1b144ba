"""Renders the page. Jinja2 and matplotlib load only in the process that does so."""

import re
from functools import cache
from typing import TYPE_CHECKING

from app.db.models import StoredModel

if TYPE_CHECKING:
    from jinja2 import Environment

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
)
"""No script and no request. Inline styles are how matplotlib's SVG gets its colours."""


def render(subject: StoredModel, console: str | None = None) -> str:
    """`console` is the console's path, if the page is to link to it."""
    shared = {"subject": subject, "console": console, "policy": CONTENT_SECURITY_POLICY}
    templates = environment("app.report")
    if subject.model is None:
        return templates.get_template("unfinished.html").render(shared)
    from app.report.contents import contents

    return templates.get_template("report.html").render(contents(subject.model) | shared)


@cache
def environment(package: str) -> "Environment":
    """The package's templates, with the filters that spell figures for people."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from app.report import wording

    templates = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "count": wording.count,
        "figure": lambda *args: wording.figure(*args).replace("-", "−"),
        "label": wording.label,
        "measured": wording.measured,
        "moment": wording.moment,
        "p_value": wording.p_value,
        "percent": wording.percent,
        "probability": wording.probability,
        "ratio": wording.ratio,
        "prose": _prose,
    }
    return templates


def _prose(text: str) -> str:
    """Escapes a message, and sets what it has between backticks as code."""
    from markupsafe import Markup, escape

    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))

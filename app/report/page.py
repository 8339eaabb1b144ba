"""Renders the page. Jinja2 and matplotlib load only in the process that does so."""

import re
from functools import cache
from typing import TYPE_CHECKING

from app.storage.models import StoredModel

if TYPE_CHECKING:
    from jinja2 import Environment

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
)
"""No script and no request. Inline styles are how matplotlib's SVG gets its colours."""


def render(subject: StoredModel) -> str:
    if subject.model is None:
        return _templates().get_template("unfinished.html").render(subject=subject)
    from app.report.contents import contents

    return _templates().get_template("report.html").render(contents(subject.model), subject=subject)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from app.report import figures

    templates = Environment(
        loader=PackageLoader("app.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["policy"] = CONTENT_SECURITY_POLICY
    templates.filters |= {
        "count": figures.count,
        "figure": lambda *args: figures.figure(*args).replace("-", "−"),
        "label": figures.label,
        "moment": figures.moment,
        "p_value": figures.p_value,
        "percent": figures.percent,
        "probability": figures.probability,
        "ratio": figures.ratio,
        "prose": _prose,
    }
    return templates


def _prose(text: str) -> str:
    """Escapes a message, and sets what it has between backticks as code."""
    from markupsafe import Markup, escape

    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))

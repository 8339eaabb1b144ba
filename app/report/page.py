"""Renders the page. Jinja2 and matplotlib load only in the process that does so."""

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

    from app.report import words

    templates = Environment(
        loader=PackageLoader("app.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["policy"] = CONTENT_SECURITY_POLICY
    templates.filters |= {
        "count": words.count,
        "figure": lambda *args: words.figure(*args).replace("-", "−"),
        "label": words.label,
        "p_value": words.p_value,
        "percent": words.percent,
    }
    return templates

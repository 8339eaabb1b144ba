"""Using a model from outside: code that calls it, and the exports that can express it."""

import json
import shlex
from typing import Any, get_args

from app.db.aliases import StoredAlias
from app.db.models import StoredModel
from app.export.formats import Format, export
from app.http.console.pages import Site
from app.services.comparison import model_of
from models_core.errors import DataError


def export_refusals(stored: StoredModel) -> dict[Format, str]:
    """Why each format that cannot express the model cannot. Only trying it can tell."""
    refusals = {}
    for format in set(get_args(Format)) - {"json"}:
        try:
            export(stored.document or "", format, "data", [])
        except DataError as error:
            refusals[format] = error.detail
    return refusals


def snippets(
    site: Site, stored: StoredModel, alias: StoredAlias | None, options: dict[str, Any]
) -> dict[str, str]:
    """By language. They call the alias, if there is one."""
    predictor = model_of(stored).predictor
    row = {column.name: column.example() for column in predictor.inputs}
    if alias and alias.log:
        row.setdefault(alias.log.id_column, "example")
    action = "probability" if predictor.has_probabilities else "predict"
    call = site, alias.name if alias else stored.id, action, row, options
    return {"Shell": _shell(*call), "Python": _python(*call)}


def _shell(site: Site, name: str, action: str, row: dict[str, Any], options: dict[str, Any]) -> str:
    body = json.dumps({"rows": [row], **options}, ensure_ascii=False)
    # A page shows some characters wrongly or not at all, and a terminal obeys others.
    body = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in body)
    lines = [f"curl {shlex.quote(f'{site.origin}{site.prefix}/models/{name}/{action}')}"]
    if site.has_keys:
        lines.append('-H "Authorization: Bearer $LINSERVE_KEY"')
    lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(body)}"]
    return " \\\n  ".join(lines)


def _python(
    site: Site, name: str, action: str, row: dict[str, Any], options: dict[str, Any]
) -> str:
    key = ", key=os.environ['LINSERVE_KEY']" if site.has_keys else ""
    keywords = "".join(f", {option}={value!r}" for option, value in options.items())
    shown = "reply.predictions" + (", reply.probabilities" if action == "probability" else "")
    lines = [
        *(["import os"] if site.has_keys else []),
        "from linserve import Client",
        "",
        f"row = {row!r}",
        f"with Client({site.origin + site.prefix!r}{key}) as client:",
        f"    reply = client.{action}({name!r}, [row]{keywords})",
        f"print({shown})",
    ]
    return "\n".join(lines)

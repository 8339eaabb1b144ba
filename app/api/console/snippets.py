"""Code that calls a model. Names and levels come from users, so each language quotes them."""

import json
import shlex
from typing import Any

from app.api.console.pages import Site
from models_core.schema.predictor import Predictor


def snippets(site: Site, name: str, predictor: Predictor) -> dict[str, str]:
    """By language. `name` is the model's ID or an alias."""
    row = {column.name: column.example() for column in predictor.inputs}
    action = "probability" if predictor.has_probabilities else "predict"
    return {"Shell": _shell(site, name, action, row), "Python": _python(site, name, action, row)}


def _shell(site: Site, name: str, action: str, row: dict[str, Any]) -> str:
    body = json.dumps({"rows": [row]}, ensure_ascii=False)
    # A page shows some characters wrongly or not at all, and a terminal obeys others.
    body = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in body)
    lines = [f"curl {shlex.quote(f'{site.origin}{site.prefix}/models/{name}/{action}')}"]
    if site.has_keys:
        lines.append('-H "Authorization: Bearer $LINSERVE_KEY"')
    lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(body)}"]
    return " \\\n  ".join(lines)


def _python(site: Site, name: str, action: str, row: dict[str, Any]) -> str:
    key = ", key=os.environ['LINSERVE_KEY']" if site.has_keys else ""
    shown = "reply.predictions" + (", reply.probabilities" if action == "probability" else "")
    lines = [
        *(["import os"] if site.has_keys else []),
        "from linserve import Client",
        "",
        f"row = {row!r}",
        f"with Client({site.origin + site.prefix!r}{key}) as client:",
        f"    reply = client.{action}({name!r}, [row])",
        f"print({shown})",
    ]
    return "\n".join(lines)

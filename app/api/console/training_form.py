"""Turns the form on a dataset's page into a training request.

The form names a column by its position, because a browser alters the line ends in a field.
"""

from collections.abc import Sequence
from typing import Any

from app.errors import Refusal
from app.services.documents import parse_json
from models_core.data.table import ColumnProfile

USES = {
    "": "Automatic",
    "number": "Straight line",
    "curve": "Curve",
    "category": "Category",
    "date": "Date",
    "text": "Free text",
    "exclude": "Leave out",
}


def algorithm_for(target: ColumnProfile) -> str:
    """Words, and two different numbers such as 0 and 1, are classes."""
    is_amount = target.type == "number" and target.distinct != 2
    return "linear" if is_amount else "logistic"


def training_request(
    form: dict[str, str], columns: Sequence[ColumnProfile], max_depth: int
) -> dict[str, Any]:
    by_position = {str(at): column for at, column in enumerate(columns)}
    target = by_position.get(form.get("target", ""))
    if target is None:
        raise Refusal(422, "invalid_request", "Choose the column to predict.")
    uses = {
        column.name: use
        for at, column in by_position.items()
        if (use := form.get(f"use-{at}")) and column is not target
    }
    request: dict[str, Any] = {
        "target": target.name,
        "algorithm": form.get("algorithm") or algorithm_for(target),
        "name": form.get("name", "").strip(),
        "transform": {"auto": "auto" in form},
        "exclude": [name for name, use in uses.items() if use == "exclude"],
        "columns": {name: {"kind": use} for name, use in uses.items() if use != "exclude"},
    }
    if time := by_position.get(form.get("time", "")):
        request["validation"] = {"time": time.name}
    more = parse_json(form.get("spec", "").strip().encode() or b"{}", max_depth, "“More fields”")
    if not isinstance(more, dict):
        detail = '“More fields” should be a JSON object, as {"seed": 1} is.'
        raise Refusal(422, "invalid_request", detail)
    return _merged({field: value for field, value in request.items() if value}, more)


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Objects and lists are joined. Of two other values, the second wins."""
    merged = first | second
    for field in first.keys() & second.keys():
        if isinstance(first[field], dict) and isinstance(second[field], dict):
            merged[field] = _merged(first[field], second[field])
        elif isinstance(first[field], list) and isinstance(second[field], list):
            merged[field] = first[field] + [x for x in second[field] if x not in first[field]]
    return merged

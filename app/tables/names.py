"""Finds columns by name, names those of nested objects, and lists names in messages."""

from collections.abc import Collection, Container, Iterable, Sequence
from itertools import islice
from typing import Any

from models_core.columns.parsing import PADDING
from models_core.errors import DataError, did_you_mean, quote
from models_core.table import match_key

NAMES_SHOWN = 10
LONGEST_PARENT = 200
"""Each member repeats its parent's name, so a longer one could swell a small row."""


def name_key(name: str) -> str:
    return match_key(name.strip(PADDING))


def spellings(wanted: Sequence[str], present: Collection[str]) -> dict[str, list[str]]:
    """For each wanted name, the present names that may mean it, the exact one first.

    A table may have both `x` and `X`, so one wanted name never stands in for another.
    """
    others: dict[str, list[str]] = {}
    taken = set(wanted)
    for name in present:
        if name not in taken:
            others.setdefault(name_key(name), []).append(name)
    found = {}
    for name in wanted:
        exact = [name] if name in present else []
        found[name] = exact + others.get(name_key(name), []) if others else exact
    return found


def find_columns(
    wanted: Sequence[str], present: Collection[str], code: str = "missing_feature", hint: str = ""
) -> dict[str, str]:
    """The one present name that each wanted name means."""
    found = spellings(wanted, present)
    require_all(found, present, code, hint)
    for name, matches in found.items():
        if len(matches) > 1 and matches[0] != name:
            raise DataError(
                "duplicate_column",
                f"The columns {listed(matches)} could each be {quote(name)}. Keep one of them.",
            )
    return {name: matches[0] for name, matches in found.items()}


def require_all(
    found: dict[str, list[str]], present: Collection[str], code: str, hint: str = ""
) -> None:
    absent = [name for name, matches in found.items() if not matches]
    if absent:
        noun = "column" if len(absent) == 1 else "columns"
        taken = {match for matches in found.values() for match in matches}
        near = did_you_mean(absent[0], (name for name in present if name not in taken))
        raise DataError(
            code,
            f"No row has the {noun} {listed(absent)}.{near} "
            f"The rows have {listed(present) or 'no columns'}. Add what is missing, or correct "
            f"the names.{hint}",
        )


def flattened(row: dict[str, Any], whole: Container[str] = (), prefix: str = "") -> dict[str, Any]:
    """Makes each member of an inner object a column: {"a": {"x": 1}} gives {"a.x": 1}.

    The names in `whole` are columns of single values, where an object is left to be refused.
    """
    cells: dict[str, Any] = {}
    for key, value in row.items():
        name = prefix + key
        is_opened = type(value) is dict and may_be_parent(name, whole)
        members = flattened(value, whole, f"{name}.") if is_opened else {name: value}
        if twice := next((member for member in members if member in cells), None):
            detail = f"A row has the column {quote(twice)} twice, once in an object. Rename one."
            raise DataError("duplicate_column", detail)
        cells |= members
    return cells


def may_be_parent(name: str, whole: Container[str]) -> bool:
    return len(name) <= LONGEST_PARENT and name not in whole


def listed(names: Iterable[object]) -> str:
    shown = [quote(name) for name in islice(names, NAMES_SHOWN + 1)]
    text = ", ".join(shown[:NAMES_SHOWN])
    return f"{text} and more" if len(shown) > NAMES_SHOWN else text

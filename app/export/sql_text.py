"""Pieces of SQL that mean the same in SQLite, PostgreSQL and DuckDB."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from app.export.parts import cannot_express
from models_core.errors import quote
from models_core.table import Label

DOUBLE = "DOUBLE PRECISION"
GROUP_SIZE = 50
"""Of a long sum. SQLite and DuckDB refuse an expression more than 1,000 levels deep."""
SHORT_LIST, LONG_LIST = 4, 50
LINE_WIDTH = 100
NEW_LINE = "\n    "


def identifier(name: str) -> str:
    if not name:
        raise cannot_express("SQL", "an empty name")
    return _quoted(name, '"')


def text(value: str) -> str:
    return _quoted(value, "'")


def _quoted(value: str, mark: str) -> str:
    if "\0" in value:
        raise cannot_express("SQL", f"the NUL character in {quote(value)}")
    return mark + value.replace(mark, mark * 2) + mark


def number(value: float) -> str:
    """With an exponent, since DuckDB takes a plain 0.1 for a decimal of fixed precision."""
    digits = repr(float(value))
    digits = digits if "e" in digits else digits + "e0"
    # In brackets, a minus sign can never follow another and start a comment.
    return f"({digits})" if digits.startswith("-") else digits


def literal(label: Label) -> str:
    if isinstance(label, str):
        return text(label)
    if isinstance(label, float):
        return f"CAST({number(label)} AS {DOUBLE})"
    return str(label).upper()


def case(*branches: tuple[str, str], otherwise: str | None = None, subject: str = "") -> str:
    whens = (f"WHEN {test} THEN {result}" for test, result in branches)
    ending = ["END"] if otherwise is None else [f"ELSE {otherwise} END"]
    return _joined(chain([f"CASE {subject}".strip()], whens, ending), "")


def searched(value: str, cuts: Sequence[float], results: Sequence[str]) -> str:
    """The result at the count of rising cuts that the value has reached."""
    branches = [(f"{value} < {number(cut)}", r) for cut, r in zip(cuts, results, strict=False)]
    return case(*branches, otherwise=results[-1]) if branches else results[-1]


def when_any(key: str, values: Sequence[str], result: str) -> list[tuple[str, str]]:
    """Branches of a CASE that give `result` for any of these texts."""
    # DuckDB makes a join of each longer list: right for a very long one, but slow by the hundred.
    size = SHORT_LIST if len(values) <= LONG_LIST else len(values)
    lists = (values[start : start + size] for start in range(0, len(values), size))
    return [(f"{key} IN ({', '.join(map(text, some))})", result) for some in lists]


def lookup(level: str, values: Mapping[int, float]) -> str:
    """The value listed for a level's index, or else zero. A NULL index gives NULL."""
    branches = [(str(index), number(value)) for index, value in values.items()]
    return case(*branches, otherwise=f"{number(0)} * {level}", subject=level)


def at_largest(values: Sequence[str], results: Sequence[str]) -> str:
    """The result beside the first largest value. SQLite has no GREATEST, PostgreSQL no such MAX."""
    # The last value is compared too, so that a NULL gives a NULL.
    rivals = [values[at + 1 :] or values[:1] for at in range(len(values))]
    tests = [
        " AND ".join(f"{value} >= {other}" for other in others)
        for value, others in zip(values, rivals, strict=True)
    ]
    return case(*zip(tests, results, strict=True))


def weighted(weights: Iterable[float], values: Sequence[str]) -> list[str]:
    pairs = zip(weights, values, strict=True)
    return [f"{number(weight)} * {value}" for weight, value in pairs if weight]


def total(parts: Sequence[str]) -> str:
    if len(parts) > GROUP_SIZE:
        starts = range(0, len(parts), GROUP_SIZE)
        return total([f"({total(parts[start : start + GROUP_SIZE])})" for start in starts])
    return _joined(parts or [number(0)], "+ ")


def _joined(parts: Iterable[str], operator: str) -> str:
    listed = list(parts)
    fits = sum(map(len, listed)) < LINE_WIDTH
    return ((" " if fits else NEW_LINE) + operator).join(listed)

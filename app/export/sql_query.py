"""Builds a SELECT in steps, from SQL that means the same in SQLite, PostgreSQL and DuckDB."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from app.export.refusals import cannot_express
from models_core.errors import DataError, quote
from models_core.table import Label

MAX_COLUMNS = 1_600
"""PostgreSQL's limit, and the lowest of the three."""
_QUOTED_OR_NAME = re.compile(r"""'[^']*'|"[^"]*"|\b([a-z]+[0-9]+)\b""")
DOUBLE = "DOUBLE PRECISION"
GROUP_SIZE = 50
"""Of a long sum. SQLite and DuckDB refuse an expression more than 1,000 levels deep."""
SHORT_LIST, LONG_LIST = 4, 50
LINE_WIDTH = 100
NEW_LINE = "\n    "


@dataclass
class _QueryColumn:
    expression: str
    step: int
    """The subquery that computes it, counted from the innermost."""
    last_step: int
    """The outermost subquery that must still pass it on."""


class Query:
    """Only the innermost subquery and the result use the user's column names."""

    def __init__(self, table: str, keep: Sequence[str]) -> None:
        self._source = ".".join(map(identifier, table.split("."))) + " AS source"
        self._columns: dict[str, _QueryColumn] = {}
        self._counts: Counter[str] = Counter()
        self._last_source = ""
        self._kept = {name: self.define("kept", self.source(name)) for name in keep}

    def source(self, name: str) -> str:
        """The table's own column of this name."""
        # Unqualified, SQLite would read the name of an absent column as a string.
        self._last_source = f"source.{identifier(name)}"
        return self._last_source

    def define(self, stem: str, expression: str) -> str:
        """Names an expression of either the table's columns or names that were defined before."""
        self._counts[stem] += 1
        name = f"{stem}{self._counts[stem]}"
        used = self._used_by(expression)
        step = 1 + max((column.step for column in used), default=0)
        self._pass_on(used, step - 1)
        self._columns[name] = _QueryColumn(expression, step, step)
        return name

    def define_each(self, stem: str, expressions: Sequence[str]) -> list[str]:
        return [self.define(stem, expression) for expression in expressions]

    def finish(self, results: dict[str, str]) -> str:
        taken = {name.lower() for name in results}
        for name in self._kept:
            if name.lower() in taken:
                detail = f"`keep` names {quote(name)}, which is also a column of the result."
                raise DataError("invalid_keep", detail)
        # A filter on a result must stay outside the steps, where it would be pasted in whole,
        # and no planner moves one past RANDOM().
        results = self._kept | {
            name: f"CASE WHEN RANDOM() IS NOT NULL THEN {sql} END" for name, sql in results.items()
        }
        steps = max((column.step for column in self._columns.values()), default=0)
        for expression in results.values():
            self._pass_on(self._used_by(expression), steps)
        source, named = self._source + _without_jit(self._last_source), []
        for step in range(1, steps + 1):
            columns = {
                name: column.expression if column.step == step else name
                for name, column in self._columns.items()
                if column.step <= step <= column.last_step
            }
            named.append(f"linserve_step_{step} AS (\n{_fenced(columns, source)}\n)")
            source = f"linserve_step_{step}"
        if named:
            # The steps are named, as SQLite's parser overflows on about ten nested subqueries.
            source = f"(\nWITH {', '.join(named)}\nSELECT * FROM {source}\n) AS steps"
        return _select({identifier(name): sql for name, sql in results.items()}, source) + "\n"

    def _used_by(self, expression: str) -> list[_QueryColumn]:
        names = set(_QUOTED_OR_NAME.findall(expression))
        return [self._columns[name] for name in names if name in self._columns]

    def _pass_on(self, columns: list[_QueryColumn], step: int) -> None:
        for column in columns:
            column.last_step = max(column.last_step, step)


def _fenced(columns: dict[str, str], source: str) -> str:
    """A step that planners keep apart, though they pass a filter on a kept column into it.

    Merged, each expression would be pasted into every place that uses it. The idle WITH stops
    PostgreSQL from merging, and the empty UNION stops SQLite. LIMIT would also stop the filter.
    """
    nothing = f"SELECT {', '.join(['NULL'] * len(columns))} WHERE 1 = 0"
    return f"WITH linserve_fence AS (SELECT 1)\n{_select(columns, source)}\nUNION ALL {nothing}"


def _without_jit(column: str) -> str:
    """A filter that all rows pass, but that PostgreSQL expects only 1 in 200 to.

    Its JIT compiler takes seconds over these expressions, and so waits for a table that repays it.
    """
    return f"\nWHERE CASE WHEN {column} IS NULL THEN 1 ELSE 1 END = 1" if column else ""


def _select(columns: dict[str, str], source: str) -> str:
    if len(columns) > MAX_COLUMNS:
        raise cannot_express("SQL", f"more than {MAX_COLUMNS:,} columns or kernel components")
    listed = [name if sql == name else f"{sql} AS {name}" for name, sql in columns.items()]
    return "SELECT\n  " + ",\n  ".join(listed) + f"\nFROM {source}"


def identifier(name: str) -> str:
    if not name:
        raise cannot_express("SQL", "an empty name")
    return _quoted(name, '"')


def text(value: str) -> str:
    r"""A string that is the same to every driver and under every setting.

    psycopg may take % for a parameter, SQLAlchemy :name, and PostgreSQL \ for an escape. Each is
    written twice, and the database drops the second if it gets that far.
    """
    marks = [mark for mark in "%\\" if mark in value]
    marks += [":"] if re.search(r"(?<!\w):", value) else []
    sql = _quoted(value.translate({ord(mark): mark * 2 for mark in marks}), "'")
    for mark in marks:
        sql = f"REPLACE({sql}, '{mark * 2}', SUBSTR('{mark * 2}', 1, 1))"
    return sql


def like(value: str, *patterns: str) -> str:
    """Whether the value fits any pattern. A doubled % means the same, and gets past psycopg."""
    tests = (f"{value} LIKE '{pattern.replace('%', '%%')}'" for pattern in patterns)
    return f"({' OR '.join(tests)})"


def code_point(value: str) -> str:
    """Of the first character. SQLite has only UNICODE for this, and PostgreSQL only ASCII.

    Comments nest in PostgreSQL and DuckDB but not in SQLite, so each sees one of the two calls.
    `value` must hold no mark of a comment, even in a string.
    """
    return f"(1 /* /* */ * UNICODE({value}) */* ASCII({value}) * /* */ 1)"


def _quoted(value: str, mark: str) -> str:
    if "\0" in value:
        raise cannot_express("SQL", f"the NUL character in {quote(value)}")
    return mark + value.replace(mark, mark * 2) + mark


def number(value: float) -> str:
    """With an exponent, since DuckDB takes a plain 0.1 for a decimal of fixed precision."""
    if value != value:
        return f"CAST(NULL AS {DOUBLE})"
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

"""Builds one SELECT as a stack of subqueries, each computing named columns from those inside it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from app.export.parts import cannot_express
from app.export.sql_text import identifier
from models_core.errors import DataError, quote

MAX_COLUMNS = 1_600
"""PostgreSQL's limit, and the lowest of the three."""
FENCE = "LIMIT 1000000000000000000 OFFSET 0"
"""Keeps a planner from pasting a subquery's expressions into every place that uses them."""

_QUOTED_OR_NAME = re.compile(r"""'[^']*'|"[^"]*"|\b([a-z]+[0-9]+)\b""")


@dataclass
class _Column:
    expression: str
    step: int
    """The subquery that computes it, counted from the innermost."""
    last_step: int
    """The outermost subquery that must still pass it on."""


class Query:
    """Only the innermost subquery and the result use the user's column names."""

    def __init__(self, table: str, keep: Sequence[str]) -> None:
        self._source = ".".join(map(identifier, table.split("."))) + " AS source"
        self._columns: dict[str, _Column] = {}
        self._counts: Counter[str] = Counter()
        self._kept = {name: self.define("kept", source_column(name)) for name in keep}

    def define(self, stem: str, expression: str) -> str:
        """Names an expression of either the table's columns or names that were defined before."""
        self._counts[stem] += 1
        name = f"{stem}{self._counts[stem]}"
        used = self._used_by(expression)
        step = 1 + max((column.step for column in used), default=0)
        self._pass_on(used, step - 1)
        self._columns[name] = _Column(expression, step, step)
        return name

    def define_each(self, stem: str, expressions: Sequence[str]) -> list[str]:
        return [self.define(stem, expression) for expression in expressions]

    def finish(self, results: dict[str, str]) -> str:
        taken = {name.lower() for name in results}
        for name in self._kept:
            if name.lower() in taken:
                detail = f"`keep` names {quote(name)}, which is also a column of the result."
                raise DataError("invalid_keep", detail)
        results = self._kept | results
        steps = max((column.step for column in self._columns.values()), default=0)
        for expression in results.values():
            self._pass_on(self._used_by(expression), steps)
        source, named = self._source, []
        for step in range(1, steps + 1):
            columns = {
                name: column.expression if column.step == step else name
                for name, column in self._columns.items()
                if column.step <= step <= column.last_step
            }
            named.append(f"linserve_step_{step} AS (\n{_select(columns, source)}\n{FENCE}\n)")
            source = f"linserve_step_{step}"
        if named:
            # The steps are named, as SQLite's parser overflows on about ten nested subqueries.
            source = f"(\nWITH {', '.join(named)}\nSELECT * FROM {source}\n) AS steps"
        return _select({identifier(name): sql for name, sql in results.items()}, source) + "\n"

    def _used_by(self, expression: str) -> list[_Column]:
        names = set(_QUOTED_OR_NAME.findall(expression))
        return [self._columns[name] for name in names if name in self._columns]

    def _pass_on(self, columns: list[_Column], step: int) -> None:
        for column in columns:
            column.last_step = max(column.last_step, step)


def source_column(name: str) -> str:
    # Unqualified, SQLite would read the name of an absent column as a string.
    return f"source.{identifier(name)}"


def _select(columns: dict[str, str], source: str) -> str:
    if len(columns) > MAX_COLUMNS:
        raise cannot_express("SQL", f"more than {MAX_COLUMNS:,} columns or kernel components")
    listed = [name if sql == name else f"{sql} AS {name}" for name, sql in columns.items()]
    return "SELECT\n  " + ",\n  ".join(listed) + f"\nFROM {source}"

"""Warns of values that a model can score only by a stand-in, or by reaching far past its data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.columns.base import Doubt
from models_core.errors import Notice, listing
from models_core.features.encoding import Encoded, Encoder
from models_core.table import Table

LISTED_ROWS = 20
NAMED_COLUMNS = 3


@dataclass(frozen=True)
class Finding:
    """One kind of doubt, over any number of columns and blocks."""

    what: str
    remedy: str
    columns: list[str]
    count: int
    first_rows: list[int]

    def __add__(self, later: Self) -> Self:
        columns = list(dict.fromkeys(self.columns + later.columns))
        rows = (self.first_rows + later.first_rows)[:LISTED_ROWS]
        return type(self)(self.what, self.remedy, columns, self.count + later.count, rows)

    def notice(self, code: str) -> Notice:
        first = self.first_rows[0]
        where = f"{self.count:,} rows, from row {first}" if self.count > 1 else f"row {first}"
        message = f"{self.what} in {listing(self.columns, NAMED_COLUMNS)} ({where}). {self.remedy}"
        return Notice(code=code, message=message, columns=self.columns, rows=self.first_rows)


def merged_findings(first: dict[str, Finding], later: dict[str, Finding]) -> dict[str, Finding]:
    """The findings of two blocks together, by code."""
    return first | later | {code: first[code] + later[code] for code in first.keys() & later}


class InputChecker:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def encode(self, table: Table) -> tuple[Encoded, list[Notice]]:
        encoded, findings = self.examine(table)
        return encoded, [finding.notice(code) for code, finding in findings.items()]

    def examine(self, table: Table) -> tuple[Encoded, dict[str, Finding]]:
        """The rows, ready to score, and what is doubtful in them, by warning code."""
        encoder, group = self._encoder, self._encoder.numbers
        encoded = encoder.encode(table, complete=True)
        doubtful = group.doubtful_columns(encoded.numbers)
        suspects = [(group.inputs[at], encoded.numbers[:, at]) for at in doubtful]
        by_code: dict[str, dict[str, Doubt]] = {}
        for column, values in [*suspects, *zip(encoder.others, encoded.others, strict=True)]:
            for doubt in column.doubts(values, table):
                if doubt.rows.any():
                    by_code.setdefault(doubt.code, {})[column.name] = doubt
        if doubtful:
            encoded = Encoded(group.filled(encoded.numbers), encoded.others)
        return encoded, {code: _finding(by_code[code], table.start) for code in sorted(by_code)}


def _finding(by_column: dict[str, Doubt], start: int) -> Finding:
    """The wording is that of the column in which the doubt first arises."""
    doubts = list(by_column.values())
    rows = start + 1 + np.flatnonzero(np.any([doubt.rows for doubt in doubts], axis=0))
    first = min(doubts, key=lambda doubt: int(doubt.rows.argmax()))
    return Finding(first.what, first.remedy, [*by_column], len(rows), rows[:LISTED_ROWS].tolist())

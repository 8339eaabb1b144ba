"""Warns of values that a model can score only by a stand-in, or by reaching far past its data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Self

import numpy as np

from models_core.columns.base import InputWarning
from models_core.columns.cells import Cell
from models_core.errors import DataError, Notice, listing
from models_core.features.encoding import Encoded, Encoder
from models_core.scoring.lowering import (
    FIRST_PLACE,
    FIRST_ROWS,
    FLAGGED_INPUTS,
    FLAGGED_ROWS,
    LISTED_ROWS,
    InputValues,
    Variables,
)
from models_core.scoring.scorer import load_kernel
from models_core.table import BLANK, Table

NAMED_COLUMNS = 3

CellFinder = Callable[[int, int], Cell]
"""Gives the cell of a row and of an input's place, for a message to quote."""


@dataclass(slots=True)
class Finding:
    """One kind of warning, over any number of columns and blocks."""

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
    """The kernel flags the doubtful cells, and messages are made only for those."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._names = [column.name for column in encoder.inputs]
        self._variables = variables = Variables(encoder)
        self._warnings = [(own.blank_warning(), own.far_warning(None)) for own in encoder.inputs]
        codes = sorted({warning.code for pair in self._warnings for warning in pair if warning})
        self._flags = {code: flag for flag, code in enumerate(codes, 1)}
        checks = [
            (variables.index[place, None], *(self._flags[own.code] if own else 0 for own in pair))
            for place, pair in enumerate(self._warnings)
        ]
        self._checks = np.array(checks, dtype=np.intp).reshape(-1, 3)
        ranges = [column.plausible_range for column in encoder.inputs]
        self._ranges = np.array(ranges, dtype=np.float64).reshape(-1, 2)
        self._found_shape = 1 + len(codes), FLAGGED_INPUTS + len(checks)

    def examine(self, table: Table) -> tuple[Encoded, dict[str, Finding]]:
        """The rows, ready to score, and what is doubtful in them, by warning code."""
        encoded = self._encoder.encode(table, complete=True)
        findings = self.check(self._variables.stack(encoded), self.cells_of(table), table.start)
        return Encoded(self._encoder.numbers.filled(encoded.numbers), encoded.others), findings

    def cells_of(self, table: Table) -> CellFinder:
        return partial(self._cell_of, table)

    def _cell_of(self, table: Table, row: int, place: int) -> Cell:
        cells = table.take(slice(row, row + 1)).categories(self._encoder.inputs[place].name)
        return None if cells.codes[0] == BLANK else cells.levels[cells.codes[0]]

    def check(self, values: InputValues, cell_at: CellFinder, start: int = 0) -> dict[str, Finding]:
        """By warning code. Its wording is that of the first cell that draws it."""
        found, kernel = np.zeros(self._found_shape, np.intp), load_kernel()
        if not kernel.flag_cells(values.leading, values.rest, self._ranges, self._checks, found):
            return {}
        findings = {}
        for code, flag in self._flags.items():
            if count := found.item(flag, FLAGGED_ROWS):
                own = found[flag].tolist()
                rows, place = own[FIRST_ROWS:FLAGGED_INPUTS][:count], own[FIRST_PLACE]
                warning = self._warning(code, place, cell_at(rows[0], place))
                names = list(compress(self._names, own[FLAGGED_INPUTS:]))
                listed = [start + 1 + row for row in rows]
                findings[code] = Finding(warning.what, warning.remedy, names, count, listed)
                if warning.refuses:
                    raise DataError(code, findings[code].notice(code).message)
        return findings

    def _warning(self, code: str, place: int, cell: Cell) -> InputWarning:
        blank, _ = self._warnings[place]
        is_blank = blank is not None and blank.code == code
        warning = blank if is_blank else self._encoder.inputs[place].far_warning(cell)
        assert warning is not None
        return warning

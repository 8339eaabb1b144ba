"""Reads a file's cells by a model's own rules, in a request and in a scoring job alike."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from app.tables.column_types.conversion import ParsedBatch
from app.tables.names import find_columns, spellings
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch
from app.tables.scoring_input.columns import RequiredColumns
from app.tables.scoring_input.file_numbers import are_ambiguous, read_numbers
from app.tables.store.dataset import coded_text
from models_core.arrays import Floats
from models_core.columns.base import Input
from models_core.columns.cells import as_label, percent_notice
from models_core.columns.parsing import (
    DecimalMark,
    ReadingRules,
    UnreadableCell,
    ambiguous,
    not_a_number,
)
from models_core.errors import DataError, Notice, quote
from models_core.table import Coded, Table

READER_NOTICES = {
    "blank_lines",
    "merged_cells",
    "other_sheets",
    "repeated_header",
    "unsaved_formulas",
}
"""The warnings of a file's reader that bear on scoring it."""


def find_inputs(
    wanted: RequiredColumns, present: list[str], read: ReadOptions, hint: str = ""
) -> dict[str, str]:
    """The file's own name for each column that the model needs."""
    return _by_position(wanted, present, read) or find_columns(wanted.names, present, hint=hint)


def _by_position(
    wanted: RequiredColumns, present: list[str], read: ReadOptions
) -> dict[str, str] | None:
    """A file with no names has the order of array rows, unless x1, x2, ... fit the model."""
    if read.has_header or read.names or len(present) != len(wanted.array_order):
        return None
    if all(spellings(wanted.names, present).values()):
        return None
    places = dict(zip(wanted.array_order, present, strict=True))
    return places if places.keys() >= set(wanted.names) else None


class FileCells:
    """Some rows of a file. What the file shows of its form can raise a doubt, but sets no value."""

    def __init__(self, read: ReadOptions) -> None:
        self.read = read
        self.batches: list[ParsedBatch] = []
        self.notices: list[Notice] = []
        self.marks: Mapping[str, DecimalMark | None] = {}
        """The decimal mark that the whole file suggests for each column. None is a doubt."""
        self.proved_marks: Collection[DecimalMark] = ()
        """The marks that some column of the whole file is sure to have."""

    def table(self, wanted: RequiredColumns, found: Mapping[str, str]) -> Table:
        numbers = np.empty((len(wanted.numbers), sum(batch.rows for batch, _ in self.batches)))
        for at, name in enumerate(wanted.numbers):
            numbers[at] = self._numbers(found[name], wanted.inputs[name])
        coded = {name: self._labels(found[name], wanted.inputs[name]) for name in wanted.labels}
        return Table((*wanted.numbers, *coded), numbers.T, coded, self.batches[0].batch.start)

    def _check_own_mark(self, own: str) -> None:
        """Refuses a column whose mark is in doubt. A dataset passed this as it was stored."""

    def _check_first_rows(self) -> None:
        """Refuses first rows that are not data. A dataset passed this as it was stored."""

    def _labels(self, own: str, column: Input) -> Coded:
        text = pa.concat_arrays([batch.column(own).text for batch, _ in self.batches])
        for batch, _ in self.batches:
            if nested := batch.column(own).nested:
                cell = batch.describe(own, nested[0])
                detail = f"Column {quote(own)} holds a list or an object: {cell}. Flatten it."
                raise DataError("nested_value", detail)
        read = partial(as_label, known=column.known_labels, rules=self._rules(column))
        return coded_text(text.dictionary_encode(), read)

    def _numbers(self, own: str, column: Input) -> Floats:
        rules = self._rules(column)
        if column.reading is None and not rules.decimal:
            # The model is from before reading rules were kept, when each file showed its own mark.
            self._check_own_mark(own)
            rules = rules.overridden(self.marks.get(own), ())
        parts = []
        for parsed_batch in self.batches:
            values, is_refused = read_numbers(parsed_batch.column(own), rules)
            if is_refused.any():
                raise self._refusal(parsed_batch, own, int(is_refused.argmax()), rules)
            parts.append(values)
        self._check_mark(own, rules)
        if any(found.column(own).unit_counts()["%"] for found in self.batches):
            self.notices.append(percent_notice(column.name))
        return np.concatenate(parts)

    def _rules(self, column: Input) -> ReadingRules:
        return column.rules.overridden(self.read.decimal, self.read.missing_values)

    def _refusal(self, found: ParsedBatch, own: str, at: int, rules: ReadingRules) -> DataError:
        batch = found.batch
        if batch.start + at == 0:
            self._check_first_rows()
        fault = not_a_number()
        try:
            rules.number(batch.cell(own, at))
        except UnreadableCell as named:
            fault = named
        if at in batch.column(own).nested:
            fault = UnreadableCell("nested_value", "which is a list or an object. Flatten it.")
        detail = f"Column {quote(own)} holds {batch.describe(own, at)}, {fault.why}"
        if batch.lines is not None and fault.code == "not_a_number":
            detail += " Lines that are not data can be listed in `read.skip_rows`."
        return DataError(fault.code, detail)

    def _check_mark(self, own: str, rules: ReadingRules) -> None:
        """Speaks up where a cell such as 1.200 was read against what the file itself suggests."""
        used = rules.decimal or "."
        suggested = self.marks.get(own, used)
        if suggested == used or (rules.decimal and suggested is None):
            return
        if not (found := self._first_ambiguous(own)):
            return
        batch, at = found
        holds = f"Column {quote(own)} holds {batch.describe(own, at)}"
        if rules.decimal is None:
            fault = ambiguous(batch.cell(own, at))
            raise DataError(fault.code, f"{holds}, {fault.why}")
        if suggested in self.proved_marks:
            message = (
                f'{holds}, which was read with the decimal mark of training, "{used}", though '
                f'other cells have "{suggested}". To change that, set `read.decimal`.'
            )
            self.notices.append(Notice(code="mixed_decimal_marks", message=message, columns=[own]))

    def _first_ambiguous(self, own: str) -> tuple[Batch, int] | None:
        for found in self.batches:
            parsed = found.column(own)
            is_ambiguous = are_ambiguous(parsed, ".") | are_ambiguous(parsed, ",")
            if is_ambiguous.any():
                return found.batch, int(is_ambiguous.argmax())
        return None

"""Decides how each column of a table is read, from the evidence of all its rows."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from app.tables.column_types.evidence import Evidence
from app.tables.column_types.parsing import Parsed, parse
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch
from models_core.errors import DataError, Notice, quote
from models_core.inputs.numerals import DecimalMark


@dataclass(frozen=True)
class Plan:
    """How a column is stored."""

    is_number: bool
    mark: DecimalMark = "."
    unit: str = ""
    spelled: bool = True

    def serves_for(self, other: "Plan") -> bool:
        reading = (self.is_number, self.mark, self.unit)
        return (
            reading == (other.is_number, other.mark, other.unit) and self.spelled >= other.spelled
        )


class TypeInference:
    def __init__(self, read: ReadOptions) -> None:
        self.columns: defaultdict[str, Evidence] = defaultdict(Evidence)
        self.rows = 0
        self.notices: dict[str, Notice] = {}
        self._read = read
        self._delimiter: str | None = None

    def add(self, batch: Batch) -> dict[str, Parsed]:
        parsed = parse_batch(batch, self._read)
        for name, column in parsed.items():
            self.columns[name].add(column, batch, name)
        self.rows += batch.rows
        self.notices = {notice.code: notice for notice in batch.notices} | self.notices
        self._delimiter = batch.delimiter
        return parsed

    def numeric(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.type == "number"]

    def plans(self, numeric: Collection[str]) -> dict[str, Plan]:
        """Where the decimal mark is in doubt, `check_marks` refuses."""
        marks = self._marks(numeric)
        return {
            name: Plan(True, marks[name] or ".", column.unit, column.needs_spellings)
            if name in marks
            else Plan(is_number=False)
            for name, column in self.columns.items()
        }

    def check_marks(self, numeric: Collection[str], used: Collection[str]) -> None:
        for name, mark in self._marks(numeric).items():
            if mark is None and name in used:
                sign, cell = min(self.columns[name].ambiguous.items())
                raise DataError(
                    "ambiguous_number",
                    f"Column {quote(name)} holds {cell}, and the file does not show whether that "
                    f'"{sign}" is a decimal mark or separates thousands. Set `read.decimal` to the '
                    'decimal mark: "." or ",".',
                )

    def mark_notices(self) -> list[Notice]:
        """Beside columns with decimal points, 1,2 may well be a list."""
        marks = self._marks([name for name in self.numeric() if self.columns[name].votes])
        commas = [name for name, mark in marks.items() if mark == ","]
        if not commas or len(commas) == len(marks):
            return []
        return [
            Notice(
                code="mixed_decimal_marks",
                message=f"{quote(name)} was read with a decimal comma, though other columns have "
                "a decimal point. If its values are not numbers, list it in `categorical`.",
                columns=[name],
            )
            for name in commas
        ]

    def _marks(self, numeric: Collection[str]) -> Mapping[str, DecimalMark | None]:
        in_file = {mark for name in numeric for mark, _ in self.columns[name].votes.most_common(1)}
        is_grouped = any(self.columns[name].groups_with_points for name in numeric)
        return {name: self._mark(self.columns[name], in_file, is_grouped) for name in numeric}

    def _mark(
        self, column: Evidence, in_file: set[DecimalMark], is_grouped: bool
    ) -> DecimalMark | None:
        """The column's own cells decide, then the file's other columns, then its separator."""
        if not column.votes and not column.ambiguous:
            return "."
        if self._read.decimal:
            return self._read.decimal
        if column.votes:
            return column.votes.most_common(1)[0][0]
        if "," in column.ambiguous:
            return next(iter(in_file)) if len(in_file) == 1 else None
        if "," not in in_file:
            # Semicolons are usual just where 1.234 is a whole number.
            is_doubtful = self._delimiter == ";" or (column.has_round_group and column.has_whole)
            return "." if in_file or not is_doubtful else None
        return "," if len(in_file) == 1 and (is_grouped or self._delimiter in (";", "\t")) else None


def parse_batch(batch: Batch, read: ReadOptions) -> dict[str, Parsed]:
    return {name: parse(cells, read.missing_values) for name, cells in batch.columns.items()}

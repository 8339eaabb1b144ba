"""Decides how each column of a table is read, from the evidence of all its rows."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from app.tables.column_types.evidence import Evidence
from app.tables.column_types.parsing import Parsed, parse
from app.tables.options import ReadOptions
from app.tables.profile import NumberReading
from app.tables.readers.cells import Batch
from models_core.columns.parsing import DecimalMark
from models_core.errors import DataError, Notice, quote


@dataclass(frozen=True)
class StoragePlan:
    """How a column is stored."""

    is_number: bool
    mark: DecimalMark = "."
    unit: str = ""
    spelled: bool = True

    def serves_for(self, other: "StoragePlan") -> bool:
        """Whether a column stored by this plan has all that the other plan would store."""
        return self in (other, replace(other, spelled=True))


class TypeInference:
    def __init__(self, read: ReadOptions) -> None:
        self.columns: defaultdict[str, Evidence] = defaultdict(Evidence)
        self.rows = 0
        self.notices: dict[str, Notice] = {}
        self._read = read
        self._delimiter: str | None = None

    def add(self, batch: Batch, parsed: Mapping[str, Parsed] | None = None) -> Mapping[str, Parsed]:
        """Takes in the next batch, and gives its columns as `parse_batch` does."""
        parsed = parsed or parse_batch(batch, self._read)
        for name, column in parsed.items():
            self.columns[name].add(column, batch, name)
        self.rows += batch.rows
        self.notices = {notice.code: notice for notice in batch.notices} | self.notices
        self._delimiter = batch.delimiter
        return parsed

    def numeric(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.type == "number"]

    def plans(self, numeric: Collection[str]) -> dict[str, StoragePlan]:
        """Assumes a point where the decimal mark is in doubt, which `check_marks` refuses."""
        marks = self.marks(numeric)
        return {
            name: StoragePlan(True, marks[name] or ".", column.unit, column.needs_spellings)
            if name in marks
            else StoragePlan(is_number=False)
            for name, column in self.columns.items()
        }

    def check_marks(self, numeric: Collection[str], used: Collection[str]) -> None:
        for name, mark in self.marks(numeric).items():
            if mark is None and name in used:
                sign, cell = min(self.columns[name].ambiguous.items())
                raise DataError(
                    "ambiguous_number",
                    f"Column {quote(name)} holds {cell}, and the file does not show whether that "
                    f'"{sign}" is a decimal mark or separates thousands. Set `read.decimal` to the '
                    'decimal mark: "." or ",".',
                )

    def mark_notices(self) -> list[Notice]:
        """Warns of decimal commas beside columns with decimal points, where 1,2 may be a list."""
        marks = self.marks([name for name in self.numeric() if self.columns[name].votes])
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

    def readings(self, numeric: Collection[str]) -> dict[str, NumberReading]:
        """Says how each numeric column is read, and whether its decimal mark is beyond doubt."""
        proved, readings = self._proved_marks(numeric), {}
        for name, mark in self.marks(numeric).items():
            column = self.columns[name]
            if column.votes or column.ambiguous:
                is_known = bool(self._read.decimal or column.votes or proved == {mark})
            else:
                # No cell depends on the mark, so the column shares that of its file.
                mark = self._read.decimal or (next(iter(proved)) if len(proved) == 1 else None)
                is_known = mark is not None
            readings[name] = NumberReading(
                decimal=mark or ".",
                decimal_is_known=is_known,
                unit=column.unit,
                has_durations=column.has_durations,
                ambiguous=None if is_known else column.ambiguous.get("."),
                has_both_marks=len(column.votes) > 1 and not self._read.decimal,
            )
        return readings

    def _proved_marks(self, numeric: Collection[str]) -> set[DecimalMark]:
        return {mark for name in numeric for mark, _ in self.columns[name].votes.most_common(1)}

    def proves(self, mark: DecimalMark | None, numeric: Collection[str]) -> bool:
        return mark in self._proved_marks(numeric)

    def marks(self, numeric: Collection[str]) -> Mapping[str, DecimalMark | None]:
        in_file = self._proved_marks(numeric)
        is_grouped = any(self.columns[name].groups_with_points for name in numeric)
        return {name: self._mark(self.columns[name], in_file, is_grouped) for name in numeric}

    def _mark(
        self, column: Evidence, in_file: set[DecimalMark], is_grouped: bool
    ) -> DecimalMark | None:
        """Gives a column's decimal mark, or None if it is in doubt.

        The column's own cells decide, then the file's other columns, then its delimiter.
        """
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
    codes, mark = read.missing_values, read.decimal or "."
    return {name: parse(cells, codes, mark) for name, cells in batch.columns.items()}

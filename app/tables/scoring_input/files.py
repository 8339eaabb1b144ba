"""A file as the table that a model scores. The model's own rules read each cell."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from app.settings import Settings
from app.tables.column_types.conversion import Conversion, ParsedBatch
from app.tables.column_types.first_rows import check_first_rows
from app.tables.column_types.inference import TypeInference
from app.tables.column_types.odd_rows import check_last_rows
from app.tables.names import find_columns, spellings
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch
from app.tables.readers.formats import file_batches
from app.tables.readers.header import no_rows
from app.tables.scoring_input.columns import RequiredColumns
from app.tables.scoring_input.file_numbers import are_ambiguous, read_numbers
from app.tables.scoring_input.rows import ScoringRows
from app.tables.store.loading import coded_text
from models_core.arrays import Floats
from models_core.data.table import Coded, Table
from models_core.errors import DataError, Notice, quote
from models_core.inputs.base import Input
from models_core.inputs.cells import as_label, percent_notice
from models_core.inputs.numerals import DecimalMark
from models_core.inputs.reading import ReadingRules, UnreadableCell, ambiguous, not_a_number
from models_core.schema.predictor import Predictor
from models_core.schema.spec import Spec

_NOTICES = {"blank_lines", "merged_cells", "other_sheets", "repeated_header", "unsaved_formulas"}
_OTHER_HEADER = (
    " If that is not the header, set `read.skip_rows` or `read.delimiter`. If the file has none, "
    "set `read.header` to false, or give `read.names`."
)


def from_csv(
    body: bytes,
    predictor: Predictor,
    read: ReadOptions,
    settings: Settings,
    *,
    check_rows: Callable[[int], None],
    keep: Sequence[str] = (),
    spec: Spec | None = None,
) -> ScoringRows:
    """Reads CSV, or any format of a dataset. `check_rows` hears of the rows so far, and may refuse.

    With a spec, the rows are labelled ones to evaluate the model on.
    """
    # The body is held in memory, so that limit bounds it once unpacked too.
    settings = settings.model_copy(update={"max_upload_bytes": settings.max_body_bytes})
    file = _File(read)
    for batch in file_batches(io.BytesIO(body), "", read, settings, keep_blank_rows=not spec):
        check_rows(batch.start + batch.rows)
        file.batches.append(ParsedBatch(batch, file.inference.add(batch)))
    if not file.batches:
        raise no_rows()
    present = list(file.inference.columns)
    wanted = RequiredColumns.by(predictor, spec)
    wanted.add_optional_in(present)
    found = _by_position(wanted, present, read)
    found = found or find_columns(wanted.names, present, hint=_OTHER_HEADER)
    kept = find_columns(keep, present, "unknown_column")

    file.choose_numbers([found[name] for name in wanted.numbers])
    numbers = np.empty((len(wanted.numbers), file.inference.rows))
    for at, name in enumerate(wanted.numbers):
        numbers[at] = file.numbers(found[name], wanted.inputs[name])
    coded = {name: file.labels(found[name], wanted.inputs[name]) for name in wanted.labels}
    notices = [notice for notice in file.inference.notices.values() if notice.code in _NOTICES]
    notices += file.notices + (file.totals_notices() if spec else [])
    echoed = {
        name: [cell for batch, _ in file.batches for cell in batch.column(own).echo()]
        for name, own in kept.items()
    }
    return ScoringRows(Table((*wanted.numbers, *coded), numbers.T, coded), echoed, notices)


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


class _File:
    """A whole file, parsed. What it shows of its own form can raise a doubt, but sets no value."""

    def __init__(self, read: ReadOptions) -> None:
        self._read = read
        # Codes are matched later, once it is known which number each cell is.
        self.inference = TypeInference(read.model_copy(update={"missing_values": []}))
        self.batches: list[ParsedBatch] = []
        self.notices: list[Notice] = []
        self._marks: Mapping[str, DecimalMark | None] = {}

    def choose_numbers(self, needed: list[str]) -> None:
        """Takes the columns that the model reads as numbers, whatever they look like."""
        self._marks = self.inference.marks({*needed, *self.inference.numeric()})

    def labels(self, own: str, column: Input) -> Coded:
        text = pa.concat_arrays([batch.column(own).text for batch, _ in self.batches])
        for batch, _ in self.batches:
            if nested := batch.column(own).nested:
                cell = batch.describe(own, nested[0])
                detail = f"Column {quote(own)} holds a list or an object: {cell}. Flatten it."
                raise DataError("nested_value", detail)
        read = partial(as_label, known=column.known_labels, rules=self._rules(column))
        return coded_text(text.dictionary_encode(), read)

    def numbers(self, own: str, column: Input) -> Floats:
        rules = self._rules(column)
        if column.reading is None and not rules.decimal:
            # The model is from before reading rules were kept, when each file showed its own mark.
            self.inference.check_marks(self._marks.keys(), used=[own])
            rules = rules.overridden(self._marks[own], ())
        parts = []
        for parsed_batch in self.batches:
            values, is_refused = read_numbers(parsed_batch.column(own), rules)
            if is_refused.any():
                raise self._refusal(parsed_batch, own, int(is_refused.argmax()), rules)
            parts.append(values)
        self._check_mark(own, rules)
        if "%" in self.inference.columns[own].symbols:
            self.notices.append(percent_notice(column.name))
        return np.concatenate(parts)

    def _rules(self, column: Input) -> ReadingRules:
        return column.rules.overridden(self._read.decimal, self._read.missing_values)

    def _refusal(self, found: ParsedBatch, own: str, at: int, rules: ReadingRules) -> DataError:
        batch = found.batch
        if batch.start + at == 0:
            check_first_rows(self._conversion(), self._read)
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
        used, suggested = rules.decimal or ".", self._marks[own]
        if suggested == used or (rules.decimal and suggested is None):
            return
        if not (found := self._first_ambiguous(own)):
            return
        batch, at = found
        holds = f"Column {quote(own)} holds {batch.describe(own, at)}"
        if rules.decimal is None:
            fault = ambiguous(batch.cell(own, at))
            raise DataError(fault.code, f"{holds}, {fault.why}")
        if self.inference.proves(suggested, self._marks.keys()):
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

    def totals_notices(self) -> list[Notice]:
        """A row of totals would distort the metrics, but it may be data, so it is kept."""
        try:
            return check_last_rows(self._conversion(), self._read)
        except DataError as totals:
            return [Notice(code=totals.code, message=totals.detail)]

    def _conversion(self) -> Conversion:
        plans = self.inference.plans(self._marks.keys())
        conversion = Conversion({name: plan for name, plan in plans.items() if plan.is_number})
        for batch, parsed in self.batches:
            conversion.add(batch, parsed)
        return conversion

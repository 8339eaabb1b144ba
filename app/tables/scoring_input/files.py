"""A file as the table that a model scores, in a request and in a scoring job alike.

The model's own rules read each cell. What the file shows of its form can raise a doubt, but sets no
value, so its columns' types are inferred only where there is such a doubt to settle.
"""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import IO, cast, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.settings import Settings
from app.tables.column_types.conversion import Conversion, ParsedBatch
from app.tables.column_types.inference import TypeInference
from app.tables.column_types.odd_rows import check_first_rows, check_last_rows
from app.tables.column_types.parsing import Parsed, parse
from app.tables.names import find_columns, spellings
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile, NumberReading
from app.tables.readers.cells import Batch, as_mask
from app.tables.readers.formats import file_batches
from app.tables.readers.header import no_rows
from app.tables.scoring_input.rows import RequiredColumns, ScoringRows, overridden, with_format
from app.tables.store.dataset import coded_text, columns_of, damaged
from models_core.arrays import Floats, Mask
from models_core.columns.base import Input
from models_core.columns.cells import as_label, percent_notice
from models_core.columns.parsing import (
    FLAGS,
    DecimalMark,
    ReadingRules,
    UnreadableCell,
    ambiguous,
    not_a_number,
)
from models_core.errors import DataError, Notice, quote
from models_core.predictor import Predictor
from models_core.spec import Spec
from models_core.table import Coded, Table

READER_NOTICES = {"blank_lines", "other_sheets", "repeated_header"}
"""The warnings of a file's reader that bear on scoring it."""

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
    batches = []
    for batch in file_batches(io.BytesIO(body), "", read, settings, keep_blank_rows=not spec):
        check_rows(batch.start + batch.rows)
        batches.append(batch)
    if not batches:
        raise no_rows()
    present = list(dict.fromkeys(name for batch in batches for name in batch.columns))
    wanted = RequiredColumns.by(predictor, spec)
    wanted.add_optional_in(present)
    found = find_inputs(wanted, present, read, _OTHER_HEADER)
    kept = find_columns(keep, present, "unknown_column")

    file = _WholeFile(batches, read, wanted, found)
    table = file.table()
    notices = file.notices + (file.totals_notices() if spec else [])
    echoed = {
        name: [cell for batch in batches for cell in batch.column(own).echo()]
        for name, own in kept.items()
    }
    return ScoringRows(table, echoed, notices)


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


class FileCells(ABC):
    """Some rows of a file. A subclass knows what the whole file shows of its decimal marks."""

    def __init__(
        self,
        batches: Sequence[Batch],
        read: ReadOptions,
        wanted: RequiredColumns,
        found: Mapping[str, str],
    ) -> None:
        """`found` has the file's own name for each wanted column."""
        self.read, self.wanted, self.found = read, wanted, found
        numeric = [found[name] for name in wanted.numbers]
        self.batches = [
            ParsedBatch(batch, {own: parse(batch.column(own)) for own in numeric})
            for batch in batches
        ]
        self.notices: list[Notice] = []
        for notice in (notice for batch in batches for notice in batch.notices):
            if notice.code in READER_NOTICES - {earlier.code for earlier in self.notices}:
                self.notices.append(notice)

    def table(self) -> Table:
        wanted, found = self.wanted, self.found
        numbers = np.empty((len(wanted.numbers), sum(batch.rows for batch, _ in self.batches)))
        for at, name in enumerate(wanted.numbers):
            numbers[at] = self._numbers(found[name], wanted.inputs[name])
        coded = {name: self._labels(found[name], wanted.inputs[name]) for name in wanted.labels}
        return Table((*wanted.numbers, *coded), numbers.T, coded, self.batches[0].batch.start)

    @abstractmethod
    def _suggested_mark(self, own: str, otherwise: DecimalMark | None) -> DecimalMark | None:
        """The mark that the whole file suggests for a column. None is a doubt."""

    @abstractmethod
    def _proves(self, mark: DecimalMark | None) -> bool:
        """Whether some column of the whole file is sure to have this mark."""

    @abstractmethod
    def _check_own_mark(self, own: str) -> None:
        """Refuses a column whose mark is in doubt."""

    @abstractmethod
    def _check_first_rows(self) -> None:
        """Refuses first rows that are not data."""

    def _labels(self, own: str, column: Input) -> Coded:
        text = pa.concat_arrays([batch.column(own).text for batch, _ in self.batches])
        for batch, _ in self.batches:
            if nested := batch.column(own).nested:
                cell, fault = batch.describe(own, nested[0]), batch.column(own).fault
                raise DataError(fault.code, f"Column {quote(own)} holds {cell}, {fault.why}")
        read = partial(as_label, known=column.known_labels, rules=self._rules(column))
        cells = coded_text(text.dictionary_encode(), read)
        return with_format(cells, overridden(column, self.read))

    def _numbers(self, own: str, column: Input) -> Floats:
        rules = self._rules(column)
        if column.reading is None and not rules.decimal and self._first_ambiguous(own):
            # The model is from before reading rules were kept, when each file showed its own mark.
            self._check_own_mark(own)
            rules = rules.overridden(self._suggested_mark(own, None), ())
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
            fault = UnreadableCell(*batch.column(own).fault)
        detail = f"Column {quote(own)} holds {batch.describe(own, at)}, {fault.why}"
        if batch.lines is not None and fault.code == "not_a_number":
            detail += " Lines that are not data can be listed in `read.skip_rows`."
        return DataError(fault.code, detail)

    def _check_mark(self, own: str, rules: ReadingRules) -> None:
        """Speaks up where a cell such as 1.200 was read against what the file itself suggests."""
        if not (found := self._first_ambiguous(own)):
            return
        used = rules.decimal or "."
        suggested = self._suggested_mark(own, used)
        if suggested == used or (rules.decimal and suggested is None):
            return
        batch, at = found
        holds = f"Column {quote(own)} holds {batch.describe(own, at)}"
        if rules.decimal is None or (not self.read.decimal and self._groups_with(own, used)):
            fault = ambiguous(batch.cell(own, at))
            raise DataError(fault.code, f"{holds}, {fault.why}")
        if self._proves(suggested):
            message = (
                f'{holds}, which was read with the decimal mark of training, "{used}", though '
                f'other cells have "{suggested}". To change that, set `read.decimal`.'
            )
            self.notices.append(Notice(code="mixed_decimal_marks", message=message, columns=[own]))

    def _groups_with(self, own: str, sign: DecimalMark) -> bool:
        """Whether the column uses this sign between thousands, as 1.234,5 does a point."""
        other: DecimalMark = "," if sign == "." else "."
        columns = (found.column(own) for found in self.batches)
        return any(
            pc.match_substring(each.cells.text.filter(each.needs(other)), sign).true_count
            for each in columns
        )

    def _first_ambiguous(self, own: str) -> tuple[Batch, int] | None:
        for found in self.batches:
            parsed = found.column(own)
            if parsed.point is parsed.comma:
                continue
            is_ambiguous = parsed.are_ambiguous(".") | parsed.are_ambiguous(",")
            if is_ambiguous.any():
                return found.batch, int(is_ambiguous.argmax())
        return None


class _WholeFile(FileCells):
    """A request's file."""

    @cached_property
    def _inference(self) -> TypeInference:
        # Codes are matched later, once it is known which number each cell is.
        inference = TypeInference(self.read.model_copy(update={"missing_values": []}))
        self.batches = [ParsedBatch(batch, inference.add(batch)) for batch, _ in self.batches]
        return inference

    @cached_property
    def _numeric(self) -> set[str]:
        """It has the columns that the model reads as numbers, whatever they look like."""
        return {*(self.found[name] for name in self.wanted.numbers), *self._inference.numeric()}

    @cached_property
    def _marks(self) -> Mapping[str, DecimalMark | None]:
        return self._inference.marks(self._numeric)

    def _suggested_mark(self, own: str, otherwise: DecimalMark | None) -> DecimalMark | None:
        shown = {
            mark
            for found in self.batches
            for mark in get_args(DecimalMark)
            if found.column(own).needs(mark).any()
        }
        # Most columns settle this alone, by a cell such as 0.5.
        return self.read.decimal or (shown.pop() if len(shown) == 1 else self._marks[own])

    def _proves(self, mark: DecimalMark | None) -> bool:
        return self._inference.proves(mark, self._numeric)

    def _check_own_mark(self, own: str) -> None:
        if self._suggested_mark(own, None) is None:
            self._inference.check_marks(self._numeric, used=[own])

    def _check_first_rows(self) -> None:
        check_first_rows(self._conversion(), self.read)

    def totals_notices(self) -> list[Notice]:
        """A row of totals would distort the metrics, but it may be data, so it is kept."""
        try:
            return check_last_rows(self._conversion(), self.read)
        except DataError as totals:
            return [Notice(code=totals.code, message=totals.detail)]

    def _conversion(self) -> Conversion:
        plans = self._inference.plans(self._numeric)
        conversion = Conversion({name: plan for name, plan in plans.items() if plan.is_number})
        for batch, parsed in self.batches:
            conversion.add(batch, parsed)
        return conversion


class _UploadBatch(FileCells):
    """One batch of a dataset's upload. The file passed its checks as it was stored."""

    readings: Mapping[str, NumberReading]

    def _suggested_mark(self, own: str, otherwise: DecimalMark | None) -> DecimalMark | None:
        return self.readings[own].decimal if own in self.readings else otherwise

    def _proves(self, mark: DecimalMark | None) -> bool:
        return any(own.decimal_is_known and own.decimal == mark for own in self.readings.values())

    def _check_own_mark(self, own: str) -> None:
        pass

    def _check_first_rows(self) -> None:
        pass


def from_upload(
    file: io.BufferedIOBase,
    profile: DatasetProfile,
    wanted: RequiredColumns,
    settings: Settings,
    *,
    keep: Collection[str] = (),
    keep_blank_rows: bool = False,
) -> Iterator[tuple[Batch, Table, list[Notice]]]:
    """Reads the file that a dataset was uploaded as, a batch at a time, as a request's is read.

    `keep` has the file's own names of the columns whose text is needed.
    """
    if hashlib.file_digest(file, "sha256").hexdigest() != profile.sha256:
        raise damaged("it fails its checksum")
    file.seek(0)
    columns, read = columns_of(profile), ReadOptions.model_validate(profile.read)
    found = find_inputs(wanted, list(columns), read)
    readings = {name: own.stored.reading for name, own in columns.items() if own.stored.reading}
    # Arrow reads the columns that both the dataset and the model take as numbers with a point.
    plain = {
        own
        for name in wanted.numbers
        if (own := found[name]) in readings
        and readings[own].decimal == "."
        and not columns[own].stored.spelled
        and wanted.inputs[name].rules.decimal != ","
        and own not in keep
    }
    name = profile.kept_upload or ""
    for batch in file_batches(
        cast(IO[bytes], file),
        name,
        read,
        settings,
        keep_blank_rows=keep_blank_rows,
        plain_numbers=plain,
    ):
        # A JSON row may lack a key, but a header that has lost a name was once read otherwise.
        if batch.lines is not None and not batch.columns.keys() >= {*found.values(), *keep}:
            detail = "This release names the file's columns otherwise. Upload the file again."
            raise DataError("dataset_unreadable", detail)
        cells = _UploadBatch([batch], read, wanted, found)
        cells.readings = readings
        yield batch, cells.table(), cells.notices


def read_numbers(parsed: Parsed, rules: ReadingRules) -> tuple[Floats, Mask]:
    """`ReadingRules.number` for all the cells at once: their values, and which are refused."""
    cells = parsed.cells
    preferred, other = parsed.by_mark(rules.decimal or ".")
    values = preferred if other is preferred else np.where(np.isnan(preferred), other, preferred)
    is_refused = np.isnan(values) & ~parsed.missing
    if parsed.unit_codes is not None:
        is_accepted = np.array([rules.accepts_unit(unit) for unit in parsed.units])
        is_refused |= ~is_accepted[parsed.unit_codes]
    if rules.decimal is None:
        is_refused |= parsed.are_ambiguous(",")
    if rules.flags and is_refused.any():
        lowered = pc.ascii_lower(cells.text)
        for word, number in FLAGS.items():
            is_word = as_mask(pc.equal(lowered, word))
            values, is_refused = np.where(is_word, number, values), is_refused & ~is_word
    if rules.missing_values and (cells.is_text or is_refused.any()):
        codes = pa.array(rules.missing_values, pa.string())
        is_code = as_mask(pc.is_in(cells.text, codes))
        values, is_refused = np.where(is_code, np.nan, values), is_refused & ~is_code
    return rules.without_codes(values), is_refused

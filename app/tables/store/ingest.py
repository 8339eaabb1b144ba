"""Stores a user's table as a dataset: one Parquet file, with a row group for each block."""

import io
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.flushing import flush
from app.settings import Settings
from app.tables.column_types.conversion import Conversion, Converted, Converter, ParsedBatch
from app.tables.column_types.inference import Evidence, StoragePlan, TypeInference, parse_batch
from app.tables.column_types.odd_rows import (
    check_first_rows,
    check_last_rows,
    check_second_header,
    header_notices,
    subtotal_notices,
)
from app.tables.options import ReadOptions
from app.tables.profile import (
    VERSION,
    VERSION_KEY,
    DatasetLayout,
    DatasetProfile,
    NumberReading,
    StoredColumn,
    number_field,
    text_field,
)
from app.tables.readers.cells import Batch, Result
from app.tables.readers.formats import file_batches
from app.tables.readers.header import no_rows
from app.tables.readers.json_rows import ObjectRows, checked_cells
from app.tables.readers.limits import check_width
from app.tables.readers.text import ArrivingFile
from app.tables.store.dataset import seal_of
from models_core.columns.cells import not_finite, percent_notice
from models_core.columns.parsing import SECONDS
from models_core.errors import DataError, Notice, quote
from models_core.spec import Spec
from models_core.spec_checks import match_columns
from models_core.table import ColumnProfile, LevelCount

BLOCK_CELLS = 1 << 20
MOST_BLOCK_ROWS = 1 << 16
FEWEST_BLOCK_ROWS = 1 << 10
BLOCK_TEXT_BYTES = 1 << 25
"""A block of long texts ends early, with the row that takes it to this size."""


TOP_LEVELS = 10
LEVEL_LENGTH = 200

_PLAIN = StoragePlan(is_number=True, spelled=False)
_CODES = pa.dictionary(pa.int32(), pa.string())
_NO_OPTIONS = ReadOptions()

Source = Callable[[Collection[str]], Iterator[Batch]]
"""Reads a table from its start, given the `plain_numbers` of `file_batches`."""


def ingest_file(
    source: Path,
    filename: str,
    destination: Path,
    read: ReadOptions,
    settings: Settings,
    spec: Spec | None = None,
    *,
    ended: Path | None = None,
) -> DatasetProfile:
    """Stores a file. `spec` is given where it will serve that one training and no other.

    With `ended`, a text file may still be growing, until a file of that name exists.
    """

    def batches(plain_numbers: Collection[str]) -> Iterator[Batch]:
        with io.BufferedReader(ArrivingFile(source, ended)) if ended else source.open("rb") as file:
            yield from file_batches(file, filename, read, settings, plain_numbers=plain_numbers)

    profile = _ingest(batches, destination, read, spec)
    # The helper may now be idle for minutes.
    pa.default_memory_pool().release_unused()
    return profile


def ingest_rows(
    rows: Sequence[Any],
    destination: Path,
    settings: Settings,
    spec: Spec | None = None,
    read: ReadOptions = _NO_OPTIONS,
) -> DatasetProfile:
    """Stores a request's `rows`, which are objects."""

    def batches(plain_numbers: Collection[str]) -> Iterator[Batch]:
        return map(_checked_finite, ObjectRows(settings).batches(rows))

    return _ingest(batches, destination, read, spec)


def ingest_batches(
    batches: Sequence[Batch], destination: Path, spec: Spec | None, read: ReadOptions
) -> DatasetProfile:
    """Stores a request's rows that are batches already, as `split_request` gives them."""
    return _ingest(lambda plain_numbers: map(_checked_finite, batches), destination, read, spec)


def ingest_arrays(
    X: Sequence[Any],
    y: Sequence[Any],
    destination: Path,
    settings: Settings,
    spec: Spec | None = None,
    read: ReadOptions = _NO_OPTIONS,
) -> DatasetProfile:
    """Stores a request's `X` and `y`. The columns are named x1, x2, ... and y."""
    _check_arrays(X, y)
    check_width(len(X[0]) + 1, settings)
    columns = {f"x{at + 1}": values for at, values in enumerate(zip(*X, strict=True))} | {"y": y}
    cells = {name: checked_cells(values, name, 0) for name, values in columns.items()}
    return ingest_batches([Batch(cells, 0, len(y))], destination, spec, read)


class BlockWriter:
    """Blocks depend on the table alone, so that every format gives the same sums."""

    def __init__(
        self, destination: Path, plans: Mapping[str, StoragePlan], coded: Collection[str] = ()
    ) -> None:
        """The `coded` columns have few different values, and are stored as codes."""
        self.block_rows = min(max(BLOCK_CELLS // len(plans), FEWEST_BLOCK_ROWS), MOST_BLOCK_ROWS)
        self.block_starts: list[int] = []
        self._written_rows = 0
        self._coded = {at for at, name in enumerate(plans) if name in coded}
        fields, packed = [], []
        for at, plan in enumerate(plans.values()):
            if plan.is_number:
                fields.append(pa.field(number_field(at), pa.float64(), nullable=False))
                packed += [number_field(at)] if at in self._coded else []
            if plan.spelled:
                # Given codes, Parquet need not hash each cell again.
                kind = _CODES if at in self._coded else pa.string()
                fields.append(pa.field(text_field(at), kind, nullable=False))
                packed.append(text_field(at))
        # Other numbers go plain and unpacked, with NaN for a blank: loading them is one copy.
        self._writer = pq.ParquetWriter(
            destination,
            pa.schema(fields),
            compression="none",
            use_dictionary=packed,
            write_statistics=False,
            write_page_checksum=True,
            store_schema=False,
        )
        self._writer.add_key_value_metadata({VERSION_KEY: str(VERSION)})
        self._waiting = pa.Table.from_batches([], pa.schema(fields))
        self._text_bytes = np.zeros(0, np.int64)
        """Of each waiting row."""
        # One block is encoded and written while the next is being read.
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        # The disk works meanwhile too, so that storing the file has little left to wait for.
        self._destination = destination
        self._flusher = ThreadPoolExecutor(1)
        self._flushing: Future[None] | None = None

    def add(self, columns: Iterable[Converted]) -> None:
        arrays, lengths = [], []
        for at, (numbers, cells) in enumerate(columns):
            if numbers is not None:
                arrays.append(numbers)
            if cells is not None:
                arrays.append(cells.encoded if at in self._coded else cells.values)
                lengths.append(cells.lengths)
        rows = pa.Table.from_arrays(arrays, schema=self._waiting.schema)
        self._waiting = pa.concat_tables([self._waiting, rows])
        text_bytes = sum(lengths, np.zeros(len(rows), np.int32))
        self._text_bytes = np.concatenate([self._text_bytes, text_bytes])
        while full := self._rows_of_full_block():
            self._write(full)

    def _rows_of_full_block(self) -> int:
        """How many of the waiting rows make a block, or 0 if it is not yet full."""
        sizes = self._text_bytes[: self.block_rows]
        if sizes.sum() >= BLOCK_TEXT_BYTES:
            return int(np.searchsorted(sizes.cumsum(), BLOCK_TEXT_BYTES)) + 1
        return self.block_rows if len(self._waiting) >= self.block_rows else 0

    def _write(self, rows: int) -> None:
        self._finish_block()
        self._begin_flushing()
        block = self._waiting.slice(0, rows)
        self._writing = self._thread.submit(self._store, block)
        self._waiting, self._text_bytes = self._waiting.slice(rows), self._text_bytes[rows:]
        self.block_starts.append(self._written_rows)
        self._written_rows += rows

    def _store(self, block: pa.Table) -> None:
        # Parquet writes plain text once a column's dictionary changes within a block.
        self._writer.write_table(block.unify_dictionaries(), len(block))

    def _finish_block(self) -> None:
        if self._writing:
            self._writing.result()

    def _begin_flushing(self) -> None:
        if self._writing is None or (self._flushing and not self._flushing.done()):
            return
        self._finish_flushing()
        self._flushing = self._flusher.submit(flush, self._destination)

    def _finish_flushing(self) -> None:
        """The system reports a failed write only once, so no flush's error may be dropped."""
        if self._flushing:
            self._flushing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._writer, self._thread, self._flusher:
            if error is None:
                self._finish_block()
                if len(self._waiting):
                    self._store(self._waiting)
                    self.block_starts.append(self._written_rows)
                self._finish_flushing()


def _check_arrays(X: Sequence[Any], y: Sequence[Any]) -> None:
    if len(X) != len(y):
        raise DataError(
            "ragged_rows", f"`X` has {len(X)} rows and `y` has {len(y)}. Give one `y` for each row."
        )
    if not X:
        raise no_rows()
    if set(map(type, X)) == {list} and len(set(map(len, X))) == 1:
        return
    for at, row in enumerate(X):
        if not isinstance(row, list):
            detail = f"Row {at + 1} of `X` is {quote(row)}. Each row must be a list, such as [1.5]."
            raise DataError("invalid_rows", detail)
        if len(row) != len(X[0]):
            detail = f"Row {at + 1} of `X` has {len(row)} values, but row 1 has {len(X[0])}."
            raise DataError("ragged_rows", detail)


def _checked_finite(batch: Batch) -> Batch:
    """Files write NaN for a missing number, but in a request it is not valid JSON."""
    for name, cells in batch.columns.items():
        if "float" in cells.kinds and not cells.is_text:
            finite = cells.values.to_numpy(zero_copy_only=False)
            odd = ~np.isfinite(finite)
            if np.count_nonzero(odd) > cells.values.null_count:
                at = int((odd & cells.values.is_valid().to_numpy(zero_copy_only=False)).argmax())
                raise not_finite(float(finite[at]), batch.start + at, name)
    return batch


def _ingest(
    source: Source, destination: Path, read: ReadOptions, spec: Spec | None, *, skim: bool = True
) -> DatasetProfile:
    """Writes by what the first batch suggests, and again only if the whole table says otherwise.

    With `skim`, the columns that the first batch shows to be measurements are then read straight
    as doubles, for as long as they stay clean.
    """
    inference, plain_numbers = TypeInference(read), set[str]()

    def survey() -> Iterator[ParsedBatch]:
        for batch, parsed in _parsed(source(plain_numbers), read):
            inference.add(batch, parsed)
            dirty = [name for name in plain_numbers if not inference.columns[name].is_measurement]
            plain_numbers.difference_update(dirty)
            yield ParsedBatch(batch, parsed)

    surveyed = survey()
    first = next(surveyed, None)
    if first is None or not inference.columns:
        raise no_rows()
    plans = inference.plans(inference.numeric())
    skimmed = []
    if skim and first.batch.delimiter:
        seen = inference.columns
        skimmed = [n for n, plan in plans.items() if plan == _PLAIN and seen[n].is_measurement]
    plain_numbers.update(skimmed)
    conversion = Conversion(plans, read)
    writer = _write(chain([first], surveyed), conversion, destination)
    if any(inference.columns[name].rests_on_votes for name in skimmed):
        # The cells that were skimmed cast no votes.
        return _ingest(source, destination, read, spec, skim=False)
    numeric = inference.numeric()
    _check_marks(inference, numeric, spec)
    if not conversion.serves_for(plans := inference.plans(numeric)):
        conversion = Conversion(plans, read)
        writer = _write(_parsed(source(()), read), conversion, destination)
    check_first_rows(conversion, read)
    check_second_header(conversion, read)
    readings = inference.readings(numeric)
    columns = [(column, inference.columns[name]) for name, column in conversion.columns.items()]
    return DatasetProfile(
        rows=inference.rows,
        columns=[_column_profile(column, evidence) for column, evidence in columns],
        warnings=_notices(inference, conversion, read),
        missing_values=read.missing_values,
        read=read.model_dump(exclude_defaults=True),
        layout=DatasetLayout(
            block_rows=writer.block_rows,
            block_starts=writer.block_starts,
            columns=[_stored_column(column, evidence, readings) for column, evidence in columns],
            seal=seal_of(destination),
        ),
    )


def _parsed(batches: Iterator[Batch], read: ReadOptions) -> Iterator[ParsedBatch]:
    """One batch is read, the one before it parsed and the one before that stored, all at once."""
    first = next(batches, None)
    if first is None:
        return iter(())
    batches = chain([first], batches)
    # A text table has threads of its own. With no core to spare, one more only spoils the cache.
    if pa.cpu_count() > 2 or not first.delimiter:
        batches = _ahead(batches)
    return _ahead(ParsedBatch(batch, parse_batch(batch, read)) for batch in batches)


def _ahead(items: Iterator[Result]) -> Iterator[Result]:
    """After the first, a thread makes each item while the one before it is used."""
    yield from islice(items, 1)
    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(next, items, None)
        while current := following.result():
            following = thread.submit(next, items, None)
            yield current


def _check_marks(inference: TypeInference, numeric: list[str], spec: Spec | None) -> None:
    """A doubtful decimal mark is refused, unless its column can never be used."""
    if None not in inference.marks(numeric).values():
        return
    used = list(inference.columns)
    if spec is not None:
        matched = match_columns(spec, used)
        used = [*matched.feature_names(used), *matched.roles.values()]
    inference.check_marks(numeric, set(used))


def _write(
    batches: Iterable[ParsedBatch], conversion: Conversion, destination: Path
) -> BlockWriter:
    plans = {name: column.plan for name, column in conversion.columns.items()}
    converted = (conversion.add(batch, parsed).values() for batch, parsed in batches)
    first = list(islice(converted, 1))
    coded = [name for name, column in conversion.columns.items() if column.has_few_values]
    with BlockWriter(destination, plans, coded) as writer:
        for columns in chain(first, converted):
            writer.add(columns)
    return writer


def _notices(inference: TypeInference, conversion: Conversion, read: ReadOptions) -> list[Notice]:
    notices = [*inference.notices.values(), *header_notices(inference, conversion, read)]
    notices += inference.mark_notices()
    for name, column in conversion.columns.items():
        evidence, invalid = inference.columns[name], column.invalid_cells
        notices += [invalid.problem] if invalid else evidence.notices(name)
        if column.plan.unit == "%":
            notices.append(percent_notice(name))
        if column.plan.unit == SECONDS:
            message = f"The durations in {quote(name)} were read as seconds: 2m 30s is 150."
            notices.append(Notice(code="duration_values", message=message, columns=[name]))
        notices += column.typo_notices() + subtotal_notices(column)
        notices += column.dates.notices(column.minimum, column.maximum)
        notices += column.sentinels.notices(evidence.distinct)
    return notices + check_last_rows(conversion, read)


def _stored_column(
    column: Converter, evidence: Evidence, readings: Mapping[str, NumberReading]
) -> StoredColumn:
    invalid = column.invalid_cells
    return StoredColumn(
        spelled=column.plan.is_number and column.plan.spelled,
        labels="text" if invalid else evidence.labels,
        invalid_cells=invalid,
        reading=readings.get(column.name),
        spellings=evidence.spellings if column.plan.is_number else None,
        holds_codes=column.plan.is_number and evidence.holds_codes,
        sentinels=column.sentinels.found(evidence.distinct),
        few_numbers=evidence.few_numbers if column.plan.is_number else None,
        is_whole=evidence.is_whole if column.plan.is_number else None,
    )


def _column_profile(column: Converter, evidence: Evidence) -> ColumnProfile:
    profile = ColumnProfile(name=column.name, type=evidence.type, missing=column.missing)
    if column.plan.is_number:
        profile.distinct = None if evidence.values is None else len(evidence.values)
        if math.isfinite(column.minimum):
            profile.minimum, profile.maximum = column.minimum, column.maximum
    elif column.levels is not None:
        profile.distinct = len(column.levels)
        is_typed = evidence.labels == "boolean"
        profile.top_levels = [
            LevelCount(level=level == "true" if is_typed else level[:LEVEL_LENGTH], count=count)
            for level, count in column.levels.most_common(TOP_LEVELS)
        ]
    return profile

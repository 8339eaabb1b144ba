"""What every format is read into: batches of columns whose type is not yet decided."""

import datetime
import json
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.readers.text import Lines
from models_core.arrays import Floats, Ints, Mask
from models_core.columns.parsing import PADDING
from models_core.errors import EXCERPT_LENGTH, Notice, quote

BATCH_CELLS = 1 << 19
FEWEST_BATCH_ROWS = 1 << 11
BATCH_BYTES = 1 << 24
"""A batch ends early once it holds about this much text."""
MOST_THREADS = 4
"""Beyond this, the one thread that types and stores the rows cannot keep up."""

Result = TypeVar("Result")
Kind = Literal["written", "text", "integer", "float", "boolean"]
"""How the source typed some cells. A text file gives no types: its cells are `written`."""

_KINDS: dict[type, Kind] = {str: "text", int: "integer", float: "float", bool: "boolean"}


class Fault(NamedTuple):
    """Why a cell has no value for any model."""

    code: str
    why: str
    """Goes on from "The column holds this cell, ", and ends with the remedy."""


NESTED = Fault("nested_value", "which is a list or an object. Give one value in its place.")


@dataclass(frozen=True)
class Cells:
    array: pa.Array
    """Numbers with nulls; or trimmed text, where a blank is empty. Text may come as `encoded`."""
    kinds: frozenset[Kind] = frozenset({"written"})
    typed_numbers: Floats | None = None
    """Among text, the cells that came as numbers, which no decimal mark can change."""
    nested: Sequence[int] = ()
    """The cells that hold no single value, for the reason in `fault`."""
    fault: Fault = NESTED
    is_category: bool = False
    """The file says that these are levels, even if they look like numbers."""
    is_duration: bool = False
    """The file says that these are durations. They are given in seconds."""

    @property
    def is_encoded(self) -> bool:
        return isinstance(self.array, pa.DictionaryArray)

    @property
    def is_text(self) -> bool:
        return self.is_encoded or bool(self.array.type == pa.string())

    @cached_property
    def values(self) -> pa.Array:
        return self.array.dictionary_decode() if self.is_encoded else self.array

    @property
    def text(self) -> pa.Array:
        return self.values if self.is_text else self.values.cast(pa.string()).fill_null("")

    @cached_property
    def encoded(self) -> pa.DictionaryArray:
        """The different values in the order that they first come, and each cell's place there."""
        if self.is_encoded:
            return self.array
        return self.array.dictionary_encode(null_encoding="encode")

    @property
    def codes(self) -> Ints:
        """Each cell's place among the different values, in the type that NumPy indexes with."""
        codes: Ints = self.encoded.indices.to_numpy().astype(np.intp)
        return codes

    @cached_property
    def counts(self) -> Ints:
        """How many cells have each of the different values."""
        return np.bincount(self.codes, minlength=len(self.encoded.dictionary))

    @property
    def lengths(self) -> NDArray[np.int32]:
        """The bytes in each cell of a column of text."""
        if self.is_encoded:
            return np.diff(_offsets(self.array.dictionary)).take(self.codes)
        return np.diff(_offsets(self.array))

    @property
    def text_bytes(self) -> int:
        """The sum of `lengths`."""
        if self.is_encoded:
            return int(np.diff(_offsets(self.array.dictionary)) @ self.counts)
        return len(bytes_of(self.array))

    def echo(self) -> list[Any]:
        """The cells as a reply can hold them, which rules out NaN."""
        values = self.values.to_pylist()
        return [None if type(v) is float and not math.isfinite(v) else v for v in values]


@dataclass(frozen=True)
class Batch:
    columns: dict[str, Cells]
    start: int
    """How many rows come before these."""
    rows: int
    lines: Ints | None = None
    """For a text table or a sheet, where each row is in the file."""
    delimiter: str | None = None
    notices: list[Notice] = field(default_factory=list)

    def column(self, name: str) -> Cells:
        """The named column, which is blank if no JSON row of this batch has that key."""
        return self.columns.get(name) or cells_of([None] * self.rows)

    def place(self, at: int) -> str:
        line = "" if self.lines is None else f" (line {self.lines[at]})"
        return f"row {self.start + at + 1}{line}"

    def lines_of(self, at: int) -> range:
        """The lines that a row of a text table or a sheet takes."""
        assert self.lines is not None
        first = int(self.lines[at])
        breaks = sum(self.cell(name, at).count("\n") for name in self.columns)
        if not breaks or self.delimiter is None:
            return range(first, first + 1)
        # A cell's own last line break was trimmed, so the next row's line is the surer end.
        end = first + breaks + 1
        return range(first, min(self.lines[at + 1], end + breaks) if at + 1 < self.rows else end)

    def cell(self, name: str, at: int) -> str:
        return spell(self.column(name).array[at].as_py())

    def describe(self, name: str, at: int) -> str:
        return f"{quote(self.cell(name, at))} in {self.place(at)}"


def batch_rows(columns: int) -> int:
    return max(BATCH_CELLS // max(columns, 1), FEWEST_BATCH_ROWS)


def read_ahead(
    stretches: Iterator[Lines], choose: Callable[[bool], Callable[[Lines], Result]]
) -> Generator[tuple[Lines, Result], None, None]:
    """Gives each stretch with what a reader made of it. After the first, threads work ahead.

    `choose` gives the reader for the next stretch, and is told whether that is the last one.
    """
    for first in islice(stretches, 1):
        yield first, choose(False)(first)
    threads = min(pa.cpu_count(), MOST_THREADS)
    waiting: deque[tuple[Lines, Future[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for lines, following in pairwise(chain(stretches, [None])):
            assert lines is not None
            waiting.append((lines, pool.submit(choose(following is None), lines)))
            while waiting and (len(waiting) > threads or following is None):
                done, result = waiting.popleft()
                yield done, result.result()


def leaf_columns(table: pa.Table) -> pa.Table:
    """Makes each member of a struct a column, named as `flattened` does."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def trim(text: pa.Array) -> pa.Array:
    # As signed bytes, all padding is a space or less, whether or not it is ASCII.
    may_be_padded = bytes_of(text).view(np.int8).min(initial=ord("!")) <= ord(" ")
    return pc.utf8_trim(text, PADDING) if may_be_padded else text


def bytes_of(text: pa.Array) -> NDArray[np.uint8]:
    """All the cells end to end, which is much quicker to search than each in turn."""
    data, starts = text.buffers()[2], _offsets(text)
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]


def _offsets(text: pa.Array) -> NDArray[np.int32]:
    """Where each cell starts in the array's bytes, and where the last ends."""
    if not len(text):
        return np.zeros(1, np.int32)
    return np.frombuffer(text.buffers()[1], np.int32, text.offset + len(text) + 1)[text.offset :]


def as_mask(flags: pa.Array) -> Mask:
    mask: Mask = flags.to_numpy(zero_copy_only=False)
    return mask


def cells_of_array(values: pa.Array) -> Cells:
    """Makes a column from Arrow's integers or doubles, or from any type that it can spell."""
    if pa.types.is_integer(values.type):
        return Cells(values, frozenset({"integer"}))
    if values.type == pa.float64():
        return Cells(values, frozenset({"float"}))
    if pa.types.is_dictionary(values.type):
        return Cells(_trimmed_codes(values), frozenset({"text"}))
    return Cells(_trimmed(values), frozenset({"boolean" if values.type == pa.bool_() else "text"}))


def _trimmed(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    return trim(text.fill_null("") if text.null_count else text)


def _trimmed_codes(values: pa.DictionaryArray) -> pa.DictionaryArray:
    """Gives what `Cells.encoded` would for this text, with no cell's text written out."""
    # Trimming may make two texts alike. The blank goes last, for the nulls.
    texts = pa.concat_arrays([_trimmed(values.dictionary), pa.array([""])]).dictionary_encode()
    places = values.indices.cast(pa.int32())
    places = places.fill_null(len(texts) - 1) if places.null_count else places
    # Arrow numbers single bytes by a table, with no hashing.
    merged = texts.indices.to_numpy().astype(np.min_scalar_type(len(texts)))
    used = pa.array(merged.take(places.to_numpy())).dictionary_encode()
    dictionary = texts.dictionary.take(used.dictionary)
    return pa.DictionaryArray.from_arrays(used.indices, dictionary, safe=False)


def cells_of(values: Sequence[Any]) -> Cells:
    """Makes a column from the Python values that JSON or a workbook gives."""
    types = set(map(type, values)) - {type(None)}
    kinds = frozenset(_KINDS.get(kind, "text") for kind in types)
    if types <= {int, float}:
        # Integers too large for the array's type go by way of their text.
        with suppress(OverflowError, pa.ArrowInvalid):
            return Cells(pa.array(values, pa.float64() if float in types else pa.int64()), kinds)
    if types in ({bool}, {str}):
        return cells_of_array(pa.array(values, pa.bool_() if bool in types else pa.string()))
    return Cells(
        trim(pa.array([spell(value) for value in values], pa.string())),
        kinds,
        np.array([value if type(value) is float else math.nan for value in values]),
        [at for at, value in enumerate(values) if isinstance(value, list | dict)],
    )


def spell(value: Any) -> str:
    """Writes a typed value as a text file would hold it."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value)[:EXCERPT_LENGTH]
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(in_seconds(value)).removesuffix(".0")


def in_seconds(value: Any) -> Any:
    """Gives a duration as a number, and any other value as it is."""
    if not isinstance(value, datetime.timedelta):
        return value
    return value.total_seconds() if value.microseconds else int(value.total_seconds())

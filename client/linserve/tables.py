"""The tables that users pass in and get back: data frames, through Narwhals, and lists of rows.

It imports none of NumPy, pandas, Polars and Arrow, since the client installs without them.
"""

import datetime
import json
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from enum import Enum
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import narwhals.stable.v2 as nw

from linserve.replies import ClientError

File = str | PathLike[str]
Columns = dict[str, list[Any]]

PIECE_CELLS = 200_000
"""A piece of this size is a few megabytes of JSON."""
PARQUET_PIECE_CELLS = 2_000_000
"""And one of this size at most some tens of megabytes of Parquet."""

_ADVICE = {
    "dict": "For one row, pass [row].",
    "Series": "For one row of a frame, pass frame.iloc[[0]].",
    "DatasetInfo": "To score a stored dataset, use `create_scoring`.",
}
_ALREADY_PLAIN = {str, int, bool, type(None)}
_NUMERAL = re.compile(r"\s*[-+]?[0-9.,]+(e[-+]?[0-9]+)?\s*", re.IGNORECASE)
_COMPACT_DATE = re.compile("(19|20)[0-9]{2}(0[1-9]|1[0-2])([0-3][0-9])?")
_PANDAS_BLANKS = {"NAType", "NaTType"}


class Table(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def has_names(self) -> bool: ...

    def __len__(self) -> int: ...

    def rows(self, start: int, stop: int) -> list[Any]:
        """These rows in JSON's own types."""

    def write_parquet(self, file: IO[bytes], start: int = 0, stop: int | None = None) -> bool:
        """Writes these rows, or returns False if the table cannot be written so."""

    def result(self, keep: Sequence[str], columns: Columns) -> Any:
        """A table of the user's kind, with the kept columns and then the new ones."""


def as_table(data: Any) -> Table:
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return _Frame(frame)
    if isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 2:
        return _Records(data)
    kind = type(data).__name__
    raise TypeError(
        f"A {kind} is not a table. Pass a pandas or Polars DataFrame, an Arrow Table, a 2-D array, "
        f"or a list of rows. {_ADVICE.get(kind, 'Collect a lazy frame first.')}"
    )


def coded_columns(data: Any) -> dict[str, bool]:
    """The columns of a frame whose dtypes say that they hold levels, though they look like numbers.

    A categorical or an enum maps to True, and a column of strings such as "10001" to False.
    """
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return {}
    schema, found = frame.schema, {}
    # Where every column was read as text, as by `dtype=str`, a string says nothing.
    is_typed = any(dtype.is_numeric() for dtype in schema.values())
    for name, dtype in schema.items():
        if dtype in (nw.Categorical, nw.Enum):
            levels = frame.get_column(name).drop_nulls().unique().to_list()
            if any(_NUMERAL.fullmatch(str(level)) for level in levels):
                found[str(name)] = True
        elif dtype == nw.String and is_typed and _are_codes(frame.get_column(name)):
            found[str(name)] = False
    return found


def _are_codes(column: nw.Series[Any]) -> bool:
    """Whether it holds only strings of digits, which repeat as IDs do not, and are not dates."""

    def are_digits(cells: nw.Series[Any]) -> bool:
        return all(isinstance(cell, str) and cell.isdecimal() for cell in cells.to_list() if cell)

    if not are_digits(column.head(100).drop_nulls()):
        return False
    cells = column.drop_nulls()
    distinct = cells.unique()
    return (
        2 * len(distinct) <= len(cells)
        and are_digits(distinct)
        and not all(_COMPACT_DATE.fullmatch(cell) for cell in distinct.to_list() if cell)
    )


def piece_rows(table: Table, as_parquet: bool = False) -> int:
    """How many of the table's rows to send in one request."""
    return max((PARQUET_PIECE_CELLS if as_parquet else PIECE_CELLS) // max(table.width, 1), 1)


def to_records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_parquet(file: Path, library: Literal["pandas", "polars", "pyarrow"]) -> Any:
    return nw.read_parquet(str(file), backend=library).to_native()


@contextmanager
def as_upload(data: Any) -> Iterator[tuple[str, IO[bytes]]]:
    """A file's name and content. A table goes by way of the disk, so a retry can read it again."""
    if isinstance(data, str | PathLike):
        with Path(data).open("rb") as content:
            yield Path(data).name, content
        return
    table = as_table(data)
    with tempfile.TemporaryFile() as file:
        if table.write_parquet(file):
            yield "table.parquet", file
        else:
            file.seek(0)
            file.truncate()
            _write_json(table, file)
            yield "table.json", file


def _write_json(table: Table, file: IO[bytes]) -> None:
    step = piece_rows(table)
    file.write(b"[")
    for start in range(0, len(table), step):
        if start:
            file.write(b",")
        file.write(to_json(table.rows(start, start + step))[1:-1])
    file.write(b"]")
    file.flush()


def _check_kept(keep: Sequence[str], present: Sequence[object]) -> None:
    for name in keep:
        if name not in present:
            raise ClientError("unknown_column", f"`keep` names {name!r}, which is not a column.")


class _Frame:
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self._frame = frame
        self.width = len(frame.columns)
        self.has_names = True

    def __len__(self) -> int:
        return len(self._frame)

    def rows(self, start: int, stop: int) -> list[Any]:
        piece = self._frame[start:stop]
        return to_records({str(name): _cells(piece.get_column(name)) for name in piece.columns})

    def write_parquet(self, file: IO[bytes], start: int = 0, stop: int | None = None) -> bool:
        # The index of pandas is not a column, so it must not become a feature.
        piece = nw.maybe_reset_index(self._frame[start:stop])
        try:
            piece = piece.rename({name: str(name) for name in piece.columns})
            piece.write_parquet(file)  # type: ignore[arg-type]
        except Exception:
            # pandas needs pyarrow for this, and each library has its own error for mixed types.
            return False
        file.flush()
        return True

    def result(self, keep: Sequence[str], columns: Columns) -> Any:
        _check_kept(keep, self._frame.columns)
        backend = self._frame.implementation
        added = [nw.new_series(name, values, backend=backend) for name, values in columns.items()]
        return self._frame.with_columns(added).select(*keep, *columns).to_native()


def _cells(column: nw.Series[Any]) -> list[Any]:
    cells = column.to_list()
    if set(map(type, cells)) <= _ALREADY_PLAIN:
        return cells
    if column.dtype == nw.Float32:
        # By way of its text, a single-precision 39.1 stays 39.1, as when the server reads one.
        texts = column.cast(nw.String).to_list()
        return [plain(float(text)) if isinstance(text, str) else None for text in texts]
    return list(map(plain, cells))


class _Records:
    """Rows that are all mappings by column name, or all sequences in the model's order."""

    def __init__(self, records: Any) -> None:
        self._records = records
        named = (record for record in records if isinstance(record, Mapping))
        self._names = list(dict.fromkeys(map(str, chain.from_iterable(named))))
        self.has_names = bool(self._names)
        first = records[0] if len(records) else ()
        self.width = len(self._names) or (len(first) if hasattr(first, "__len__") else 1)

    def __len__(self) -> int:
        return len(self._records)

    def rows(self, start: int, stop: int) -> list[Any]:
        rows: list[Any] = plain(self._records[start:stop])
        if 0 < len(rows) < len(self) and all(isinstance(row, dict) for row in rows):
            # The server refuses a piece in which no row has some column, though other pieces do.
            present = set(chain.from_iterable(rows))
            rows[0] |= {name: None for name in self._names if name not in present}
        return rows

    def write_parquet(self, file: IO[bytes], start: int = 0, stop: int | None = None) -> bool:
        return False

    def result(self, keep: Sequence[str], columns: Columns) -> Any:
        _check_kept(keep, self._names)
        kept = {name: [record.get(name) for record in self._records] for name in keep}
        return to_records(kept | columns)


def to_json(document: object) -> bytes:
    """A NaN outside a table's cells stays NaN, so the server refuses it and does not ignore it."""
    return json.dumps(document, default=plain, separators=(",", ":")).encode()


def plain(value: Any) -> Any:
    """A cell, or a collection of them, in JSON's own types. Every kind of blank becomes None."""
    kind = type(value)
    if kind in _ALREADY_PLAIN:
        return value
    if kind is float:
        return _plain_float(value)
    if isinstance(value, Mapping):
        return {str(name): plain(cell) for name, cell in value.items()}
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0:
        return [plain(cell) for cell in value]
    if kind.__name__ in _PANDAS_BLANKS:
        return None
    if kind.__name__ == "Period":
        return plain(value.start_time)
    if kind.__module__ == "numpy":
        return plain(_from_numpy(value))
    return _plain_object(value)


def _plain_float(number: float) -> float | str | None:
    if math.isfinite(number):
        return number
    # JSON has no infinity. As text, it is refused by row and column, if the model reads it.
    return None if math.isnan(number) else str(number)


def _from_numpy(scalar: Any) -> object:
    match scalar.dtype.kind:
        case "f":
            # By way of its text, a single-precision 39.1 stays 39.1, as when the server reads one.
            return float(str(scalar))
        case "M":
            # In nanoseconds, `item` would give an integer.
            return scalar.astype("datetime64[us]").item()
        case "m":
            return scalar.astype("timedelta64[us]").item()
        case _:
            return scalar.item()


def _plain_object(value: object) -> object:
    """A time keeps its own clock and offset. A duration is in seconds, as from Parquet."""
    match value:
        case Enum():
            return plain(value.value)
        case datetime.datetime():
            return value.isoformat(" ")
        case datetime.timedelta():
            return value.total_seconds()
        case Decimal() if value.is_finite() and value == value.to_integral_value():
            return int(value)
        case Decimal() | float():
            return _plain_float(float(value))
        case bytes():
            return value.decode(errors="backslashreplace")
        case int():
            return int(value)
        case _:
            return str(value)

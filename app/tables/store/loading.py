"""Loads one block of a stored dataset."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from operator import not_
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np

from app.tables.profile import LabelType, Seal
from app.tables.store.integrity import checked_tail, damaged
from models_core.data.table import BLANK, LONGEST_NORMALISED, Coded, Label, Table, level_name
from models_core.inputs.numerals import is_missing, plain_level

CELLS_READ_AT_ONCE = 1 << 17

Levels = LabelType | Literal["level", "code"]
"""The type of a column's labels; for a feature, `level` if it is text and `code` if numeric."""

_FLAGS = {"true": True, "false": False}
_AS_LABEL: dict[Levels, Callable[[Any], Label]] = {
    "integer": int,
    "float": float,
    "boolean": lambda text: _FLAGS.get(text.lower(), text),
    "text": level_name,
    # So that a term has one name, whichever system saved its accents.
    "level": lambda text: text if len(text) > LONGEST_NORMALISED else normalize("NFC", text),
    "code": plain_level,
}


class Field(NamedTuple):
    """Says how to load one column."""

    name: str
    stored_as: str
    levels: Levels | None
    """The type of its levels, or None to load numbers."""
    words_are_blank: bool = False
    """Whether NA and the like mean "missing", as they do among numbers."""

    @property
    def is_text(self) -> bool:
        return self.stored_as.startswith("text")


class StoredFile(NamedTuple):
    url: str
    seal: Seal | None
    """None for a file of version 1, which has no checksums."""

    @property
    def is_remote(self) -> bool:
        return "://" in self.url


def load_block(file: StoredFile, fields: tuple[Field, ...], index: int, rows: range) -> Table:
    """Raises `DataError` for a damaged file, and `OSError` for one that cannot be reached."""
    numbers = np.empty((sum(1 for field in fields if field.levels is None), len(rows)))
    places, coded = iter(numbers), {}
    for field, column in _read_columns(file, fields, index, len(rows)):
        if field.levels:
            coded[field.name] = _coded(column, field, _AS_LABEL[field.levels])
        else:
            next(places)[:] = column.to_numpy()
    return Table(tuple(field.name for field in fields), numbers.T, coded, rows.start)


def _read_columns(
    file: StoredFile, fields: tuple[Field, ...], index: int, rows: int
) -> Iterator[tuple[Field, Any]]:
    """Reads a few columns at a time from a disk, to stay in the cache, or all in one fetch."""
    # The API imports this module to name its functions, and has no use for pyarrow.
    import pyarrow.parquet as pq

    step = len(fields) if file.is_remote else max(CELLS_READ_AT_ONCE // rows, 1)
    changed_at = 0 if file.is_remote else Path(file.url).stat().st_mtime_ns
    with _open(file) as source, _damage_named():
        parquet = pq.ParquetFile(
            source,
            metadata=_metadata(file, changed_at),
            read_dictionary=[field.stored_as for field in fields if field.is_text],
            pre_buffer=file.is_remote,
            page_checksum_verification=True,
        )
        for at in range(0, len(fields), step):
            some = fields[at : at + step]
            block = parquet.read_row_group(index, [f.stored_as for f in some], use_threads=False)
            block.validate(full=True)
            if len(block) != rows:
                raise damaged("a block has lost rows")
            yield from ((field, block[field.stored_as]) for field in some)


@contextmanager
def _damage_named() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, LookupError, UnicodeError) as error:
        # Arrow's own complaints about a file are plain OSErrors that have no error number.
        is_outage = isinstance(error, OSError) and (type(error) is not OSError or error.errno)
        if is_outage or isinstance(error, MemoryError):
            raise
        raise damaged("a block fails its checksum or cannot be decoded") from error


def coded_text(column: Any, as_label: Callable[[str], Label | None]) -> Coded:
    """Turns an Arrow dictionary array into levels and codes. `as_label` gives None for a blank."""
    labels = list(map(as_label, column.dictionary.to_pylist()))
    codes = column.indices.to_numpy()
    levels = [label for label in labels if label is not None]
    if len(levels) < len(labels):
        recoded = np.full(len(labels), BLANK, dtype=np.int32)
        recoded[np.array([label is not None for label in labels])] = np.arange(len(levels))
        codes = recoded[codes]
    return Coded(codes, levels)


def _coded(column: Any, field: Field, as_label: Callable[[Any], Label]) -> Coded:
    if field.is_text:
        is_blank = is_missing if field.words_are_blank else not_
        return coded_text(column.combine_chunks(), lambda t: None if is_blank(t) else as_label(t))
    coded = Coded.from_numbers(column.to_numpy())
    return Coded(coded.codes, [as_label(level) for level in coded.levels])


def _open(file: StoredFile) -> Any:
    import pyarrow as pa

    if not file.is_remote:
        return pa.OSFile(file.url)
    import fsspec

    files, path = fsspec.url_to_fs(file.url)
    # Reading ahead would fetch the neighbouring blocks too.
    return files.open(path, "rb", cache_type="none")


@lru_cache(maxsize=4)
def _metadata(file: StoredFile, changed_at: int) -> Any:
    """The footer grows with the blocks, so it is parsed again only if the file has changed."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with _open(file) as source:
        if file.seal is None:
            return pq.read_metadata(source)
        return pq.read_metadata(pa.BufferReader(checked_tail(source, file.seal)))

"""Loads one block of a stored dataset."""

import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from operator import not_
from typing import Any, Literal, NamedTuple

import numpy as np

from app.tables.profile import LabelType
from models_core.data.table import BLANK, Coded, Label, Table, level_name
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
    "level": partial(unicodedata.normalize, "NFC"),
    "code": plain_level,
}


class Field(NamedTuple):
    name: str
    stored_as: str
    levels: Levels | None
    """The type of its levels, or None to load numbers."""
    words_are_blank: bool = False
    """Whether NA and the like mean "missing", as they do among numbers."""

    @property
    def is_text(self) -> bool:
        return self.stored_as.startswith("text")


def load_block(url: str, fields: tuple[Field, ...], index: int, start: int) -> Table:
    rows = _metadata(url).row_group(index).num_rows
    numbers = np.empty((sum(field.levels is None for field in fields), rows))
    places, coded = iter(numbers), {}
    for field, column in _read_columns(url, fields, index, rows):
        if field.levels:
            coded[field.name] = _coded(column, field, _AS_LABEL[field.levels])
        else:
            next(places)[:] = column.to_numpy()
    return Table(tuple(field.name for field in fields), numbers.T, coded, start)


def _read_columns(
    url: str, fields: tuple[Field, ...], index: int, rows: int
) -> Iterator[tuple[Field, Any]]:
    """From a disk, a few at a time, which stay in the cache. From afar, all in one fetch."""
    # The API imports this module to name its functions, and has no use for pyarrow.
    import pyarrow.parquet as pq

    is_remote = "://" in url
    step = len(fields) if is_remote else max(CELLS_READ_AT_ONCE // rows, 1)
    texts = [field.stored_as for field in fields if field.is_text]
    with _open(url) as source:
        file = pq.ParquetFile(
            source, metadata=_metadata(url), read_dictionary=texts, pre_buffer=is_remote
        )
        for at in range(0, len(fields), step):
            some = fields[at : at + step]
            block = file.read_row_group(index, [f.stored_as for f in some], use_threads=False)
            yield from ((field, block[field.stored_as]) for field in some)


def coded_text(
    column: Any, as_label: Callable[[str], Label], is_blank: Callable[[str], bool]
) -> Coded:
    """From an Arrow dictionary array."""
    texts, codes = column.dictionary.to_pylist(), column.indices.to_numpy()
    kept = [at for at, text in enumerate(texts) if not is_blank(text)]
    if len(kept) < len(texts):
        recoded = np.full(len(texts), BLANK, dtype=np.int32)
        recoded[kept] = np.arange(len(kept))
        codes = recoded[codes]
    return Coded(codes, [as_label(texts[at]) for at in kept])


def _coded(column: Any, field: Field, as_label: Callable[[Any], Label]) -> Coded:
    if field.is_text:
        is_blank = is_missing if field.words_are_blank else not_
        return coded_text(column.combine_chunks(), as_label, is_blank)
    coded = Coded.from_numbers(column.to_numpy())
    return Coded(coded.codes, [as_label(level) for level in coded.levels])


def _open(url: str) -> Any:
    import pyarrow as pa

    if "://" not in url:
        return pa.OSFile(url)
    import fsspec

    files, path = fsspec.url_to_fs(url)
    # Reading ahead would fetch the neighbouring blocks too.
    return files.open(path, "rb", cache_type="none")


@lru_cache(maxsize=4)
def _metadata(url: str) -> Any:
    """The footer grows with the blocks, so it is parsed once. A dataset never changes."""
    import pyarrow.parquet as pq

    with _open(url) as source:
        return pq.read_metadata(source)

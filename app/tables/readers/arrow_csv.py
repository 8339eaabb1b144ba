"""Reads a regular stretch of delimited text with Arrow, many times faster than the csv module."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.tables.readers.cells import bytes_of, trim
from models_core.inputs.numerals import MISSING_WORDS

CACHED_BYTES = 1 << 19
"""Arrow goes through a block once for each field, which is quicker if it stays in the cache."""
FIELD_BYTES = 1 << 12
"""Each field costs Arrow some time in each block, so a wide table has larger blocks."""

_MISSING_SPELLINGS = sorted(
    {spelling for word in MISSING_WORDS for spelling in (word, word.upper(), word.title(), "NaN")}
)


@dataclass(frozen=True)
class ArrowReader:
    delimiter: str
    fields: int
    codes: Sequence[str]
    """More spellings of a blank, for the fields that are read as numbers."""

    def read(self, data: bytes, numeric: Collection[int] = ()) -> list[pa.Array] | None:
        """Gives each field as trimmed text, or as doubles if its place is in `numeric`.

        Gives None unless each line is one strictly quoted record with the right number of fields,
        and each numeric cell is a blank or a plain, finite number.
        """
        try:
            if b'"' in data and not self._is_strictly_quoted(data):
                return None
            arrays = self._parse(data, numeric)
        except pa.ArrowInvalid:
            return None
        if not all(_is_finite(arrays[at]) for at in numeric):
            return None
        return [array if at in numeric else _trimmed(array) for at, array in enumerate(arrays)]

    def _is_strictly_quoted(self, data: bytes) -> bool:
        escaped = rf"\x{ord(self.delimiter):02x}"
        pattern = rf'^(?:(?:(?:"[^"\n]*")+|[^"\n{escaped}]*)[\n{escaped}])*$'
        return bool(pc.match_substring_regex(pa.array([data], pa.binary()), pattern)[0].as_py())

    def _parse(self, data: bytes, numeric: Collection[int]) -> list[pa.Array]:
        types = {
            str(at): pa.float64() if at in numeric else pa.string() for at in range(self.fields)
        }
        # Arrow refuses a line that is longer than a block, so text alone is read in one.
        block_size = max(CACHED_BYTES, FIELD_BYTES * self.fields) if numeric else len(data) + 1
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=list(types), use_threads=False, block_size=block_size
            ),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=[*_MISSING_SPELLINGS, *self.codes]
            ),
        )
        return [column.chunk(0) for column in table.combine_chunks().columns]


def _is_finite(numbers: pa.Array) -> bool:
    finite = np.count_nonzero(np.isfinite(numbers.to_numpy(zero_copy_only=False)))
    return bool(finite + numbers.null_count == len(numbers))


def _trimmed(text: pa.Array) -> pa.Array:
    # As signed bytes, all padding is a space or less, whether or not it is ASCII.
    may_be_padded = bytes_of(text).view(np.int8).min(initial=ord("!")) <= ord(" ")
    return trim(text) if may_be_padded else text

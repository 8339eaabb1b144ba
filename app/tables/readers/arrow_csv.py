"""Reads a regular stretch of delimited text with Arrow, many times faster than the csv module."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.tables.readers.cells import trim

_ASCII_PADDING = " \t\0\v\f\x1a"


def read_regular(text: str, delimiter: str, fields: int) -> list[pa.Array] | None:
    """Gives the trimmed text of each field, with a row for each line.

    Gives None unless each line is one record that has this many fields and is strictly quoted.
    """
    try:
        data = text.encode()
        if b'"' in data and not _is_strictly_quoted(data, delimiter):
            return None
        arrays = _parse(data, delimiter, fields)
    except (UnicodeEncodeError, pa.ArrowInvalid):
        return None
    if not text.isascii() or any(space in text for space in _ASCII_PADDING.replace(delimiter, "")):
        return [trim(array) for array in arrays]
    return arrays


def _is_strictly_quoted(data: bytes, delimiter: str) -> bool:
    escaped = rf"\x{ord(delimiter):02x}"
    pattern = rf'^(?:(?:(?:"[^"\n]*")+|[^"\n{escaped}]*)[\n{escaped}])*$'
    return bool(pc.match_substring_regex(pa.array([data], pa.binary()), pattern)[0].as_py())


def _parse(data: bytes, delimiter: str, fields: int) -> list[pa.Array]:
    names = [str(at) for at in range(fields)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    )
    return [column.chunk(0) for column in table.combine_chunks().columns]

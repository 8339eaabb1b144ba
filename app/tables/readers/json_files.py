"""JSON and JSON Lines files, read one row at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.cells import BATCH_CELLS, Batch
from app.tables.readers.header import check_unique, refuse_header_options
from app.tables.readers.json_stream import JsonStream
from app.tables.readers.objects import object_batches
from app.tables.readers.text import PIECE_LENGTH
from models_core.errors import DataError, quote


def json_batches(text: Iterator[str], read: ReadOptions, settings: Settings) -> Iterator[Batch]:
    refuse_header_options(read, "JSON")
    if read.skip_rows:
        raise DataError("option_not_applicable", "`read.skip_rows` does not apply to JSON.")
    stream = JsonStream(text, read, settings)
    return object_batches(_groups(_rows(stream), stream), settings)


def _rows(stream: JsonStream) -> Iterator[Any]:
    if stream.accept("["):
        yield from stream.elements()
        if stream.peek():
            raise stream.fault("More follows the list of rows")
        return
    values = stream.values()
    first_two = list(islice(values, 2))
    yield from _unwrap(first_two[0]) if len(first_two) == 1 else chain(first_two, values)


def _unwrap(document: Any) -> list[Any]:
    """The rows of a file that is one object: a wrapper round them, or a layout of pandas."""
    if not isinstance(document, dict):
        return [document]
    parts = list(document.values())
    names, data = document.get("columns"), document.get("data")
    if _is_list_of(names, str) and _is_list_of(data, list):
        check_unique(document["columns"], "`columns`")
        return _zipped(document["columns"], document["data"])
    tables = [part for part in parts if _is_list_of(part, dict)]
    if len(tables) == 1:
        return list(tables[0])
    if _is_list_of(parts, list) and len(set(map(len, parts))) == 1:
        return _zipped(list(document), list(zip(*parts, strict=True)))
    if _is_list_of(parts, dict) and all(part.keys() == parts[0].keys() for part in parts):
        return _rows_of_grid(document)
    return [document]


def _rows_of_grid(grid: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows of an object of objects, which may be keyed by row or by column.

    The rows are the side whose keys are numbers, or failing that the side that mixes types.
    """
    outer = list(grid.values())
    inner = [{name: part[key] for name, part in grid.items()} for key in outer[0]]
    is_outer_numbered = all(map(str.isdigit, grid))
    if is_outer_numbered != all(map(str.isdigit, outer[0])):
        return outer if is_outer_numbered else inner
    if _mix_types(outer) != _mix_types(inner):
        return outer if _mix_types(outer) else inner
    raise DataError(
        "ambiguous_layout",
        f"The JSON does not show whether {quote(next(iter(grid)))} names a row or a column. "
        'Save it as a list of rows, as pandas does with orient="records".',
    )


def _mix_types(parts: Iterable[dict[str, Any]]) -> bool:
    kinds = ({type(cell) for cell in part.values()} - {type(None)} for part in parts)
    return any(len(found) > 1 and found != {int, float} for found in kinds)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {kind}


def _zipped(names: list[str], rows: list[Any]) -> list[dict[str, Any]]:
    for at, row in enumerate(rows):
        if len(row) != len(names):
            raise DataError(
                "ragged_rows", f"Row {at + 1} has {len(row)} values for {len(names)} columns."
            )
    return [dict(zip(names, row, strict=True)) for row in rows]


def _groups(rows: Iterator[Any], stream: JsonStream) -> Iterator[list[Any]]:
    group: list[Any] = []
    began = 0
    for row in rows:
        group.append(row)
        if stream.offset - began > PIECE_LENGTH or len(group) >= BATCH_CELLS:
            yield group
            group, began = [], stream.offset
    yield group

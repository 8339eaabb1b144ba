"""Rows given as JSON, in a request or in a file that need not fit in memory.

ijson is not used for this: it refuses the NaN that Python writes for a blank, turns half a
surrogate pair into "?" in silence, and gives no line for a fault.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from app.errors import Refusal
from app.settings import Settings
from app.tables.names import name_key
from app.tables.options import ReadOptions
from app.tables.readers.cells import BATCH_CELLS, Batch, Cells, batch_rows, cells_of, spell
from app.tables.readers.header import check_unique, refuse_header_options, unnamed_notice
from app.tables.readers.limits import check_filled, check_names, check_width
from app.tables.readers.text import PIECE_LENGTH, is_valid, unreadable, wrong_encoding
from models_core.columns.parsing import PADDING
from models_core.errors import DataError, quote

_SPACE = re.compile(r"[ \t\n]*")
_CUT_TOKEN_LENGTH = 16
"""A fault this near the end of what has been read may only mean that more is needed."""


class JsonStream:
    """JSON values from text that arrives in pieces."""

    def __init__(self, pieces: Iterator[str], read: ReadOptions, settings: Settings) -> None:
        self._pieces = pieces
        self._read = read
        self._settings = settings
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object)
        self._text = ""
        self._at = 0
        self._lines_before = 0
        self._length_before = 0

    @property
    def offset(self) -> int:
        return self._length_before + self._at

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def accept(self, character: str) -> bool:
        """Steps over the character if it comes next."""
        if self.peek() != character:
            return False
        self._at += 1
        return True

    def values(self) -> Iterator[Any]:
        while self.peek():
            yield self.value()

    def elements(self) -> Iterator[Any]:
        while not self.accept("]"):
            yield self.value()
            if not self.accept(",") and self.peek() != "]":
                raise self.fault("Expecting ',' or ']'")

    def value(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = len(self._text) - error.pos < _CUT_TOKEN_LENGTH or "Unterm" in error.msg
                if not (is_cut and self._read_more()):
                    self._at = error.pos
                    raise self.fault(error.msg.removesuffix(" at")) from None
            except RecursionError:
                raise self._too_deep() from None
            except DataError:
                raise
            except ValueError:
                raise self.fault("A number has too many digits") from None
            else:
                self._check_depth(value, end)
                self._at = end
                return value

    def fault(self, cause: str) -> Refusal:
        found = quote(self._text[self._at : self._at + 20]) if self.peek() else "the end"
        return unreadable(f"The JSON is not valid in line {self._line()}, at {found}. {cause}.")

    def _line(self) -> int:
        return self._lines_before + self._text.count("\n", 0, self._at) + 1

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > self._settings.max_body_bytes:
            raise Refusal(
                413,
                "upload_too_large",
                f"The value at line {self._line()} is over {self._settings.max_body_bytes:d} bytes "
                "(LINSERVE_MAX_BODY_BYTES). Send a list of rows, or JSON Lines.",
            )
        # Doubling keeps the attempts at one long value linear in its length.
        more = "".join(islice(self._pieces, held // PIECE_LENGTH + 1))
        if not more:
            return False
        self._lines_before, self._length_before = self._line() - 1, self.offset
        self._text, self._at = self._text[self._at :] + more, 0
        if not is_valid(more) or "\0" in more:
            lines = self._text.split("\n")
            at = next(at for at, line in enumerate(lines) if not is_valid(line) or "\0" in line)
            raise wrong_encoding(f"Line {self._line() + at}", self._read)
        return True

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            check_unique((key for key, _ in pairs), f"The object at line {self._line()}")
        return members

    def _check_depth(self, value: Any, end: int) -> None:
        limit = self._settings.max_json_depth
        if self._text.count("{", self._at, end) + self._text.count("[", self._at, end) <= limit:
            return
        level = [value] if type(value) in (dict, list) else []
        for _ in range(limit):
            members = chain.from_iterable(v.values() if type(v) is dict else v for v in level)
            level = [member for member in members if type(member) in (dict, list)]
        if level:
            raise self._too_deep()

    def _too_deep(self) -> Refusal:
        return Refusal(
            413,
            "json_too_deep",
            f"The value at line {self._line()} nests deeper than the limit of "
            f"{self._settings.max_json_depth} (LINSERVE_MAX_JSON_DEPTH).",
        )


def object_batches(groups: Iterable[Sequence[Any]], settings: Settings) -> Iterator[Batch]:
    """Rows come in groups, each small enough to hold in memory."""
    names = _Names()
    start = given = 0
    for group in groups:
        _check_objects(group, start)
        keys = dict.fromkeys(chain.from_iterable(group))
        width = len(keys.keys() | names.keys)
        given += sum(map(len, group))
        check_width(width, settings)
        check_names(keys, settings)
        check_filled((start + len(group)) * width, given)
        columns = names.group(keys, group, start)
        notices = [unnamed_notice("A column")] if columns.pop("", None) else []
        step = batch_rows(len(columns))
        for first in range(0, len(group), step):
            rows = group[first : first + step]
            cells = {
                name: checked_cells(_values(rows, keys), name, start)
                for name, keys in columns.items()
            }
            yield Batch(cells, start, len(rows), notices=notices)
            start += len(rows)


def checked_cells(values: Sequence[Any], name: str, start: int) -> Cells:
    try:
        return cells_of(values)
    except UnicodeEncodeError:
        at = next(at for at, value in enumerate(values) if not is_valid(spell(value)))
        raise _invalid_text(f"Row {start + at + 1}, column {quote(name)}") from None


class _Names:
    """Keys that differ only in letter case are one column, unless some row has both."""

    def __init__(self) -> None:
        self._name_of: dict[str, str] = {}
        self._first_alike: dict[str, str] = {}

    @property
    def keys(self) -> Collection[str]:
        return self._name_of.keys()

    def group(
        self, keys: Iterable[str], rows: Sequence[dict[str, Any]], start: int
    ) -> dict[str, list[str]]:
        """Groups the keys by the column that they name."""
        columns: dict[str, list[str]] = {}
        for key in keys:
            if key not in self._name_of:
                self._name_of[key] = self._choose(key, rows, start)
            columns.setdefault(self._name_of[key], []).append(key)
        for name, alike in columns.items():
            if len(alike) > 1:
                _check_apart(name, set(alike), rows, start)
        return columns

    def _choose(self, key: str, rows: Sequence[dict[str, Any]], start: int) -> str:
        if not is_valid(key) or "\0" in key:
            at = next(at for at, row in enumerate(rows) if key in row)
            raise _invalid_text(f"In row {start + at + 1}, the name {quote(key)}")
        first = self._first_alike.setdefault(name_key(key), key)
        is_apart = first != key and any(first in row and key in row for row in rows)
        return (key if is_apart else first).strip(PADDING)


def _check_apart(name: str, keys: set[str], rows: Sequence[dict[str, Any]], start: int) -> None:
    for at, row in enumerate(rows):
        if len(row.keys() & keys) > 1:
            raise DataError(
                "duplicate_column",
                f"Row {start + at + 1} has the column {quote(name)} twice. Keep one of them.",
            )


def _values(rows: Sequence[dict[str, Any]], keys: list[str]) -> list[Any]:
    if len(keys) == 1:
        key = keys[0]
        return [row.get(key) for row in rows]
    alike = set(keys)
    return [next((row[key] for key in row.keys() & alike), None) for row in rows]


def _check_objects(rows: Sequence[Any], start: int) -> None:
    if not set(map(type, rows)) <= {dict}:
        at = next(at for at, row in enumerate(rows) if type(row) is not dict)
        raise DataError(
            "invalid_rows",
            f"Row {start + at + 1} is {quote(rows[at])}. Each row must be an object that names "
            'its columns, such as {"months": 3, "plan": "basic"}.',
        )


def _invalid_text(place: str) -> DataError:
    return DataError(
        "invalid_text", f"{place} is not valid text: it has a NUL or half a surrogate pair."
    )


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

"""JSON text, from a file that need not fit in memory or from a training request, as rows.

ijson is not used for this: it refuses the NaN that Python writes for a blank, turns half a
surrogate pair into "?" in silence, and gives no line for a fault.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import orjson

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.cells import BATCH_CELLS, Batch, read_ahead
from app.tables.readers.header import check_unique, refuse_header_options
from app.tables.readers.json_rows import ObjectRows, last_row_end, read_regular
from app.tables.readers.text import (
    PIECE_LENGTH,
    Lines,
    count_lines,
    is_valid,
    unreadable,
    wrong_encoding,
)
from models_core.errors import DataError, quote

PROBE_BYTES = 1 << 18
"""Python reads this much, to show Arrow what to expect."""

_SPACE = re.compile(r"[ \t\n\r]*")
_CUT_TOKEN_LENGTH = 16
"""A fault this near the end of what has been read may only mean that more is needed."""


def json_batches(pieces: Iterator[bytes], read: ReadOptions, settings: Settings) -> Iterator[Batch]:
    """Reads a list of rows, JSON Lines, or one object that holds a table."""
    refuse_header_options(read, "JSON")
    if read.skip_rows:
        raise DataError("option_not_applicable", "`read.skip_rows` does not apply to JSON.")
    return _file_batches(JsonStream(pieces, read, settings))


def split_request(body: IO[bytes], settings: Settings) -> tuple[dict[str, Any], list[Batch]] | None:
    """Gives a training request with its `rows` emptied, and those rows.

    Gives None if it has no rows or has any fault, which the parser of requests is to name.
    """
    # The request and its list are two levels.
    settings = settings.model_copy(update={"max_json_depth": settings.max_json_depth - 2})
    pieces = iter(partial(body.read, PIECE_LENGTH), b"")
    fields: dict[str, Any] = {}
    batches: list[Batch] = []
    try:
        with closing(JsonStream(pieces, ReadOptions(), settings, is_strict=True)) as stream:
            for key in stream.keys():  # noqa: SIM118
                if key in fields or key == "X":
                    return None
                if key == "rows" and stream.accept("["):
                    fields[key], batches = [], list(stream.batches(is_list=True))
                else:
                    fields[key] = stream.value()
            if stream.peek() or not batches:
                return None
        return orjson.loads(orjson.dumps(fields)), batches
    except (DataError, Refusal, orjson.JSONEncodeError):
        return None


class JsonStream:
    """JSON values from text that arrives in pieces."""

    def __init__(
        self,
        pieces: Iterator[bytes],
        read: ReadOptions,
        settings: Settings,
        is_strict: bool = False,
    ) -> None:
        """A request is strict: unlike a file, it has no NaN and no comma after its last row."""
        self.rows = ObjectRows(settings)
        self._stretches = read_ahead(
            _stretches(pieces), lambda is_last: partial(read_regular, self.rows.schema)
        )
        self._read = read
        self._settings = settings
        self._is_strict = is_strict
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._decoder = json.JSONDecoder(
            object_pairs_hook=self._object, parse_constant=self._constant
        )
        self._text = ""
        self._at = 0
        self._lines_before = 0
        self._length_before = 0

    def close(self) -> None:
        self._stretches.close()

    @property
    def offset(self) -> int:
        return self._length_before + self._at

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while self._is_drained() and self._read_more():
            pass
        return self._text[self._at : self._at + 1]

    def accept(self, character: str) -> bool:
        """Steps over the character if it comes next."""
        if self.peek() != character:
            return False
        self._at += 1
        return True

    def keys(self) -> Iterator[str]:
        """Goes through an object. The caller reads each member's value."""
        before = "{"
        while self.accept(before) and self.peek() == '"':
            key = self.value()
            if not self.accept(":"):
                break
            yield key
            before = ","
            if self.accept("}"):
                return
        raise self.fault("Expecting an object")

    def batches(self, is_list: bool, first: Iterable[Any] = ()) -> Iterator[Batch]:
        """Reads rows up to the end of their list, or of the file. `first` were read already."""
        rows, began, after_comma = list(first), self.offset, False
        while True:
            is_drained = self._is_drained()
            is_full = self.offset - began > PIECE_LENGTH or len(rows) >= BATCH_CELLS
            if rows and (is_full or (is_drained and self.offset > PROBE_BYTES // 8)):
                yield from self.rows.batches(rows)
                self.rows.learn(rows)
                rows, began = [], self.offset
            if is_drained:
                yield from self._regular_batches(is_list)
            if not (is_list or self.peek()):
                break
            if is_list and not (after_comma and self._is_strict) and self.accept("]"):
                break
            rows.append(self.value())
            if is_list and not (after_comma := self.accept(",")) and self.peek() != "]":
                raise self.fault("Expecting ',' or ']'")
        yield from self.rows.batches(rows)

    def _regular_batches(self, is_list: bool) -> Iterator[Batch]:
        """Between two rows, takes what Arrow has read, up to a stretch that it could not."""
        for stretch, table in self._stretches:
            if table is None or stretch.data.endswith(b",") != is_list:
                self._extend([stretch])
                return
            yield from self.rows.batches(table)

    def value(self) -> Any:
        self.peek()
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

    def _is_drained(self) -> bool:
        """Steps over white space, and says whether that was all the text in hand."""
        space = _SPACE.match(self._text, self._at)
        self._at = space.end() if space else self._at
        return self._at == len(self._text)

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
        return self._extend(
            [lines for lines, _ in islice(self._stretches, held // PIECE_LENGTH + 1)]
        )

    def _extend(self, stretches: list[Lines]) -> bool:
        data = b"".join([stretch.data for stretch in stretches])
        if not (more := self._decode(data, not data)):
            return False
        held = self._text[self._at :]
        line = stretches[0].first - held.count("\n") if stretches else self._line()
        self._lines_before, self._length_before = line - 1, self.offset
        self._text, self._at = held + more, 0
        if not is_valid(more) or "\0" in more:
            lines = self._text.split("\n")
            at = next(at for at, line in enumerate(lines) if not is_valid(line) or "\0" in line)
            raise wrong_encoding(f"Line {self._line() + at}", self._read)
        return True

    def _constant(self, name: str) -> float:
        if self._is_strict:
            raise self.fault(f"{name} is not a number")
        return float(name)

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


def _stretches(pieces: Iterator[bytes]) -> Iterator[Lines]:
    """Cuts where one row seems to end and another to begin. A wrong cut only costs time."""
    line, rest, is_first = 1, b"", True
    for piece in pieces:
        if len(rest) + len(piece) < PROBE_BYTES:
            rest += piece
            continue
        for part in (piece[:PROBE_BYTES], piece[PROBE_BYTES:]) if is_first else (piece,):
            end = last_row_end(part)
            if data := b"".join([rest, memoryview(part)[:end]]):
                yield Lines(line, data)
            line, rest, is_first = line + count_lines(data), part[end:], False
    if rest:
        yield Lines(line, rest)


def _file_batches(stream: JsonStream) -> Iterator[Batch]:
    with closing(stream):
        if stream.accept("["):
            yield from stream.batches(is_list=True)
            if stream.peek():
                raise stream.fault("More follows the list of rows")
        elif stream.peek():
            first = stream.value()
            if stream.peek():
                yield from stream.batches(is_list=False, first=[first])
            else:
                yield from stream.rows.batches(_unwrap(first))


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

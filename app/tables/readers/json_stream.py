"""Feeds Python's JSON decoder one value at a time, so that a file need not fit in memory.

ijson is not used for this: it refuses the NaN that Python writes for a blank, turns half a
surrogate pair into "?" in silence, and gives no line for a fault.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.header import check_unique
from app.tables.readers.text import PIECE_LENGTH, is_valid, unreadable, wrong_encoding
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

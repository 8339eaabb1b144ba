"""Rows given as JSON values, from a file or from a request."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from app.settings import Settings
from app.tables.names import name_key
from app.tables.readers.cells import Batch, Cells, batch_rows, cells_of, spell
from app.tables.readers.header import unnamed_notice
from app.tables.readers.limits import check_filled, check_names, check_width
from app.tables.readers.text import is_valid
from models_core.errors import DataError, quote
from models_core.inputs.numerals import PADDING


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

"""Reads the cells of a request's rows as a model's variables.

Each kind of column has one `read(cell)`. Most cells of text recur, so their readings are kept, and
a row then costs a few look-ups that need no Python of their own.
"""

import math
import struct
import weakref
from array import array
from collections.abc import Callable, Hashable, Sequence
from itertools import cycle
from operator import itemgetter
from typing import Any, ClassVar, cast

import numpy as np

from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.columns.cells import NUMBER_TYPES, percent_notice
from models_core.columns.parsing import UnreadableCell
from models_core.errors import Notice
from models_core.scoring.lowering import InputValues, Variables, parts_of

MOST_REMEMBERED = 100_000
"""Cells, over all the models of a process. That is about 20 MB."""
LONGEST_REMEMBERED = 64

_DOUBLE = np.dtype(np.float64)
_pack, _unpack = struct.Struct("d").pack, struct.Struct("d").unpack
_look_up: Callable[[Any, Any], bytes] = dict.__getitem__
"""On a subclass of dict, `memo[cell]` would first search for this method."""


class TooManyNewCells(Exception):
    """Reading would take longer than the caller allowed."""


class Picker:
    """Takes a model's cells from a row, which may be an object or an array."""

    def __init__(self, variables: Variables, keys: Sequence[Any]) -> None:
        """`keys` has, for each input, its name or its position in such a row."""
        self.keys = keys
        inputs, order = variables.encoder.inputs, variables.order
        self.text_keys = [keys[place] for place in order if inputs[place].has_words]
        self.numbers = cells_at([keys[place] for place in order if inputs[place].holds_numbers])
        self.labels = cells_at([keys[place] for place in order if not inputs[place].holds_numbers])


def cells_at(keys: Sequence[Hashable]) -> Callable[[Any], Sequence[Any]]:
    """Like `itemgetter`, but it gives a tuple for any number of keys."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return (lambda row: (row[keys[0]],)) if keys else lambda row: ()


class _Budget:
    __slots__ = ("new_cells",)
    new_cells: float


class _Memo(dict[Hashable, bytes]):
    """One input's variables by cell, packed as doubles so that a join makes the matrix."""

    __slots__ = ("__weakref__", "_allowance", "_column", "_parts")
    _in_use: ClassVar[list[weakref.ref["_Memo"]]] = []
    _size: ClassVar[int] = 0

    def __init__(self, column: Input, allowance: _Budget) -> None:
        self._column, self._parts, self._allowance = column, parts_of(column), allowance

    def __missing__(self, cell: Any) -> bytes:
        spelling = key = cell
        if type(cell) is not str and cell is not None:
            # Python holds True equal to 1, and gives many long integers one hash.
            spelling = repr(cell)
            key = (spelling,)
            if known := self.get(key):
                return known
            if math.isinf(cell):
                raise OverflowError
        self._allowance.new_cells -= 1
        if self._allowance.new_cells < 0:
            raise TooManyNewCells
        value = self._column.read(cell)
        variables = array("d", [self._column.variable(value, p) for p in self._parts]).tobytes()
        if len(spelling or "") <= LONGEST_REMEMBERED:
            self._make_room()
            self[key] = variables
        return variables

    def _make_room(self) -> None:
        if _Memo._size >= MOST_REMEMBERED:
            for reference in _Memo._in_use:
                if memo := reference():
                    memo.clear()
            _Memo._in_use, _Memo._size = [], 0
        if not self:
            _Memo._in_use.append(weakref.ref(self))
        _Memo._size += 1


class _LevelMemo(_Memo):
    """For a packed category, whose levels would push all else out, and are quickly found anyway."""

    __slots__ = ("_by_name", "_codes")

    def __init__(self, column: CategoryInput, allowance: _Budget) -> None:
        super().__init__(column, allowance)
        self._by_name = column.index.by_name
        self._codes = column.rules if column.rules.missing_values else None
        # This builds the indexes, so that the first unseen level does not wait for them.
        column.read("NA")
        _ = column.index.others

    def __missing__(self, cell: Any) -> bytes:
        at = self._by_name.get(str(cell) if type(cell) is int else cell)
        if at is None or (self._codes and self._codes.is_code(cell)):
            return super().__missing__(cell)
        return _pack(at)


def _memo(column: Input, allowance: _Budget) -> _Memo:
    if column.is_packed:
        return _LevelMemo(cast(CategoryInput, column), allowance)
    return _Memo(column, allowance)


class CellReader:
    """It raises one of FAULTS for a cell that it cannot read, and does not say which."""

    FAULTS = (UnreadableCell, OverflowError, TypeError)

    def __init__(self, variables: Variables, inputs: Sequence[Input]) -> None:
        """`inputs` are the model's, with any reading rules that a request has changed."""
        ordered = [(place, inputs[place]) for place in variables.order]
        self._numeric = [column for _, column in ordered if column.holds_numbers]
        labelled = [(place, column) for place, column in ordered if not column.holds_numbers]
        self._allowance = allowance = _Budget()
        self._number_memos = [_Memo(column, allowance) for column in self._numeric]
        self._label_memos = [_memo(column, allowance) for _, column in labelled]
        self._texts = [(at, *own) for at, own in enumerate(labelled) if own[1].has_words]
        self._exposures = [(at, own) for at, own in enumerate(self._numeric) if not own.is_feature]
        self._blank_codes = {code for own in self._numeric for code in own.rules.blank_codes}

    def read(
        self, rows: Sequence[Any], picker: Picker, most_new_cells: float = math.inf
    ) -> tuple[InputValues, list[Notice]]:
        """NaN is a blank, and an infinite number is let through. A key may raise LookupError."""
        self._allowance.new_cells = most_new_cells
        count, notices = len(rows), []
        numbers: list[Any] = []
        labels: list[Any] = []
        numbers_of, labels_of = picker.numbers, picker.labels
        for row in rows:
            numbers += numbers_of(row)
            labels += labels_of(row)
        if not NUMBER_TYPES.issuperset(map(type, numbers)) or (
            self._blank_codes and not self._blank_codes.isdisjoint(numbers)
        ):
            notices = self._percent_notices(numbers)
            numbers = self._read_numbers(numbers)
        for at, column in self._exposures:
            for cell in numbers[at :: len(self._numeric)]:
                column.read(cell)
        packed = b"".join(map(_look_up, cycle(self._label_memos), labels))
        texts = {}
        for at, place, column in self._texts:
            cells = labels[at :: len(self._label_memos)]
            texts[place] = np.array([*map(column.read, cells)], object)
        leading = np.fromiter(numbers, _DOUBLE, len(numbers)).reshape(count, len(self._numeric))
        rest = np.ndarray((count, len(packed) // (8 * count)), _DOUBLE, packed)
        return InputValues(leading, rest, texts), notices

    def _read_numbers(self, cells: list[Any]) -> list[Any]:
        codes = self._blank_codes
        return [
            cell if type(cell) in NUMBER_TYPES and cell not in codes else _unpack(memo[cell])[0]
            for cell, memo in zip(cells, cycle(self._number_memos), strict=False)
        ]

    def _percent_notices(self, cells: list[Any]) -> list[Notice]:
        width = len(self._numeric)
        found = {at % width for at, cell in enumerate(cells) if type(cell) is str and "%" in cell}
        return [percent_notice(self._numeric[at].name) for at in sorted(found)]

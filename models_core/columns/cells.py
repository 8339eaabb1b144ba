"""A request's JSON values as the type that a model expects of their column."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from types import NoneType
from typing import Any

import numpy as np

from models_core.arrays import Floats
from models_core.columns.parsing import (
    NO_RULES,
    PADDING,
    ReadingRules,
    UnreadableCell,
    is_missing,
    is_number,
    plain_level,
)
from models_core.errors import DataError, Notice, quote
from models_core.table import BLANK, Coded, Label, level_name

Cell = Label | None

NUMBER_TYPES = frozenset({int, float, type(None)})
"""The types of cell that are a number or a blank as they stand."""


def cell_number(cell: Cell, rules: ReadingRules) -> float:
    """The number in one cell, with NaN for a blank or a code for one."""
    if cell is None:
        return math.nan
    is_text = isinstance(cell, str | bool)
    number = rules.number(level_name(cell).strip(PADDING)) if is_text else float(cell)
    return math.nan if number in rules.blank_codes else number


def as_numbers(
    values: Any,
    name: str,
    nan_is_missing: bool,
    notices: list[Notice],
    rules: ReadingRules = NO_RULES,
) -> Floats:
    """Reads a list or an array, and adds to `notices` where a reading could surprise."""
    is_array = isinstance(values, np.ndarray)
    if values.dtype.kind in "iuf" if is_array else set(map(type, values)) <= NUMBER_TYPES:
        with suppress(OverflowError):
            numbers = np.asarray(values, dtype=np.float64)
            odd = np.isinf(numbers) if nan_is_missing else ~np.isfinite(numbers)
            if all(values[at] is None for at in np.flatnonzero(odd).tolist()):
                return rules.without_codes(numbers)
    cells = values.tolist() if is_array else values
    read = [_number(cell, at, name, nan_is_missing, rules) for at, cell in enumerate(cells)]
    if any(type(cell) is str and "%" in cell for cell in cells):
        notices.append(percent_notice(name))
    return np.array(read)


def numbers_of_labels(
    column: Coded, name: str, start: int, rules: ReadingRules | None = None
) -> Floats:
    """Reads a column of labels as numbers. With no rules, true is 1 and false is 0."""
    rules = rules or ReadingRules(flags=True)
    # The blank goes last, where its code, −1, finds it.
    numbers = np.full(len(column.levels) + 1, np.nan)
    codes, first_rows = np.unique(column.codes, return_index=True)
    for row, code in sorted(zip(first_rows.tolist(), codes.tolist(), strict=True)):
        if code != BLANK:
            numbers[code] = _number(column.levels[code], start + row, name, True, rules)
    return numbers[column.codes]


def as_categories(
    values: Any,
    name: str,
    known: Sequence[Label],
    nan_is_missing: bool,
    rules: ReadingRules = NO_RULES,
) -> Coded:
    """Reads a list or an array. `known` is the labels seen in training."""
    if isinstance(values, np.ndarray):
        values = values.tolist()
    keys = values
    if not set(map(type, values)) <= {str, NoneType}:
        for at, value in enumerate(values):
            _check_scalar(value, at, name, nan_is_missing)
        # Python holds True equal to 1, and gives many long integers one hash.
        keys = [(repr(value),) if isinstance(value, int) else value for value in values]
    levels: list[Label] = []
    code_of = dict(zip(keys, values, strict=True))
    for key, value in code_of.items():
        label = as_label(value, known, rules)
        code_of[key] = BLANK if label is None else len(levels)
        if label is not None:
            levels.append(label)
    return Coded(np.fromiter(map(code_of.__getitem__, keys), np.int32, len(keys)), levels)


def as_label(cell: Label | None, known: Sequence[Label], rules: ReadingRules) -> Label | None:
    """Gives a category's cell in the spelling to look up, or None for a blank."""
    label = cell.strip(PADDING) if isinstance(cell, str) else cell
    if label is None or is_blank(label, known) or (rules.missing_values and rules.is_code(label)):
        return None
    return as_known(label, known) if isinstance(label, str) else label


def as_known(text: str, known: Sequence[Label]) -> str:
    """A level that is a number may come with a decimal comma."""
    if not known or "," not in text or (plain := plain_level(text)) == text:
        return text
    return plain if plain in known and text not in known else text


class KnownLabels(list[str]):
    """A category's levels. Reading a cell asks about them, and must not go through a million."""

    def __contains__(self, label: object) -> bool:
        return label in self._members

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self)

    @cached_property
    def are_numbers(self) -> bool:
        return are_numbers([level for level in self if not level.isdigit() or not level.isascii()])


def are_numbers(levels: Sequence[Label]) -> bool:
    if isinstance(levels, KnownLabels):
        return levels.are_numbers
    return all(level == "" or is_number(str(level)) for level in levels)


def percent_notice(name: str) -> Notice:
    return Notice(
        code="percent_values",
        message=f"The percentages in {quote(name)} were read as fractions: 12% is 0.12. Send "
        "plain numbers on the same scale.",
        columns=[name],
    )


def is_blank(level: Any, known: Sequence[Label]) -> bool:
    """As in training, NA is a blank where the model's levels are all numbers."""
    if type(level) is not str:
        return level is None or level != level
    return not level or (is_missing(level) and are_numbers(known))


def _check_scalar(value: Any, at: int, name: str, nan_is_missing: bool) -> None:
    if isinstance(value, float):
        if not (math.isfinite(value) or (nan_is_missing and math.isnan(value))):
            raise not_finite(value, at, name)
    elif isinstance(value, int):
        try:
            float(value)
        except OverflowError:
            raise not_finite(math.inf, at, name) from None
    elif value is not None and not isinstance(value, str):
        raise DataError(
            "nested_value",
            f"Row {at + 1}, column {quote(name)} holds a list or an object. Send a single value.",
        )


def _number(value: Any, at: int, name: str, nan_is_missing: bool, rules: ReadingRules) -> float:
    _check_scalar(value, at, name, nan_is_missing)
    try:
        return cell_number(value, rules)
    except UnreadableCell as fault:
        detail = f"Row {at + 1}, column {quote(name)} holds {quote(value)}, {fault.why}"
        raise DataError(fault.code, detail) from None


def not_finite(value: float, at: int, name: str) -> DataError:
    return DataError(
        "not_finite",
        f"Row {at + 1}, column {quote(name)} holds {value}, which is not a finite number. Send "
        "null for a missing value.",
    )

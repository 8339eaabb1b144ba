"""A request's JSON values as the type that a model expects of their column."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import BLANK, Coded, Label
from models_core.errors import DataError, Notice, quote
from models_core.inputs.numerals import (
    NOT_A_NUMBER,
    PADDING,
    is_missing,
    is_number,
    is_symbol,
    plain_level,
    read_number,
)

_NUMBER_TYPES = {int, float, type(None)}


def as_numbers(values: Any, name: str, nan_is_missing: bool, notices: list[Notice]) -> Floats:
    """From a list or an array. Adds to `notices` where a reading could surprise."""
    is_array = isinstance(values, np.ndarray)
    if values.dtype.kind in "iuf" if is_array else set(map(type, values)) <= _NUMBER_TYPES:
        with suppress(OverflowError):
            numbers = np.asarray(values, dtype=np.float64)
            odd = np.isinf(numbers) if nan_is_missing else ~np.isfinite(numbers)
            if all(values[at] is None for at in np.flatnonzero(odd).tolist()):
                return numbers
    cells = values.tolist() if is_array else values
    numbers = np.array([_number(cell, at, name, nan_is_missing) for at, cell in enumerate(cells)])
    if any(type(cell) is str and "%" in cell for cell in cells):
        notices.append(percent_notice(name))
    return numbers


def numbers_of_labels(column: Coded, name: str, start: int) -> Floats:
    """A column that was taken for labels, read as numbers after all. True is 1 and false is 0."""
    flags = {"true": 1.0, "false": 0.0}
    numbers = np.full(len(column.levels) + 1, np.nan)
    codes, first_rows = np.unique(column.codes, return_index=True)
    for code, row in zip(codes.tolist(), first_rows.tolist(), strict=True):
        if code != BLANK:
            level = column.levels[code]
            flag = flags.get(str(level).lower())
            numbers[code] = _number(level, start + row, name, True) if flag is None else flag
    return numbers[column.codes]


def as_categories(values: Any, name: str, known: Sequence[Label], nan_is_missing: bool) -> Coded:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    levels: list[Label] = []
    code_of: dict[object, int] = {}
    codes = []
    for at, value in enumerate(values):
        if type(value) is not str:
            _check_scalar(value, at, name, nan_is_missing)
        # Python holds True equal to 1, and gives many long integers one hash.
        key = (repr(value),) if isinstance(value, int) else value
        code = code_of.get(key)
        if code is None:
            level = value.strip(PADDING) if type(value) is str else value
            code = code_of[key] = BLANK if is_blank(level, known) else len(levels)
            if code != BLANK:
                levels.append(as_known(level, known) if type(level) is str else level)
        codes.append(code)
    return Coded(np.array(codes, dtype=np.int32), levels)


def as_known(text: str, known: Sequence[Label]) -> str:
    """A level that is a number may come with a decimal comma."""
    if "," not in text or (plain := plain_level(text)) == text:
        return text
    return plain if plain in known and text not in known else text


def are_numbers(levels: Sequence[Label]) -> bool:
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


def _number(value: Any, at: int, name: str, nan_is_missing: bool) -> float:
    _check_scalar(value, at, name, nan_is_missing)
    if value is None:
        return math.nan
    if not isinstance(value, str | bool):
        return float(value)
    text = str(value).strip(PADDING)
    if is_missing(text):
        return math.nan
    reading = read_number(text)
    if reading is NOT_A_NUMBER or not is_symbol(reading.unit):
        raise DataError(
            "not_a_number",
            f"Row {at + 1}, column {quote(name)} holds {quote(value)}, but the model needs a "
            "number there. Correct it, or send null.",
        )
    if reading.is_ambiguous and "," in text:
        raise DataError(
            "ambiguous_number",
            f"Row {at + 1}, column {quote(name)} holds {quote(value)}, which could be "
            f"{reading.point:g} or {reading.comma:g}. Send it as a JSON number.",
        )
    return reading.comma if math.isnan(reading.point) else reading.point


def not_finite(value: float, at: int, name: str) -> DataError:
    return DataError(
        "not_finite",
        f"Row {at + 1}, column {quote(name)} holds {value}, which is not a finite number. Send "
        "null for a missing value.",
    )

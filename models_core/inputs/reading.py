"""How a column's cells were read in training, and so how each cell is read at scoring.

A cell's value follows from the cell and these rules alone, never from the rows around it.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from models_core.arrays import Floats
from models_core.data.table import BLANK, LARGEST_EXACT_INTEGER, Coded, Label, level_name
from models_core.inputs.numerals import (
    NOT_A_NUMBER,
    PADDING,
    DecimalMark,
    is_missing,
    is_same_unit,
    is_symbol,
    read_number,
)
from models_core.records.record import Record

FLAGS = {"true": 1.0, "false": 0.0}


class UnreadableCell(Exception):
    """Raised for one cell. The caller knows its row and column, and makes it a `DataError`."""

    def __init__(self, code: str, why: str) -> None:
        super().__init__(code, why)
        self.code = code
        self.why = why
        """Goes on from "The column holds this cell, ", and ends with the remedy."""


class ReadingRules(Record):
    """How a column's cells are read."""

    decimal: DecimalMark | None = None
    """Settles text that reads two ways, such as 1.200. Null if training did not show the mark."""
    unit: str = Field("", max_length=10)
    """The currency or percent sign of the training cells. A cell with another one is refused."""
    missing_values: list[Annotated[str, Field(max_length=1000)]] = Field([], max_length=2000)
    """The codes that stand for a blank."""
    flags: bool = False
    """Whether true and false are the numbers 1 and 0."""

    def overridden(
        self, decimal: DecimalMark | None, codes: Sequence[str | float]
    ) -> "ReadingRules":
        """Applies a request's options: its mark replaces this one, and its codes are added."""
        if decimal is None and not codes:
            return self
        texts = [level_name(code).strip(PADDING) for code in codes]
        return ReadingRules.model_construct(
            decimal=decimal or self.decimal,
            unit=self.unit,
            missing_values=list(dict.fromkeys([*self.missing_values, *texts])),
            flags=self.flags,
        )

    @cached_property
    def blank_texts(self) -> frozenset[str]:
        return frozenset(self.missing_values)

    @cached_property
    def blank_codes(self) -> frozenset[float]:
        """The numbers that stand for a blank."""
        readings = [r for r in map(read_number, self.missing_values) if not r.unit]
        numbers = {r.comma if math.isnan(r.point) else r.point for r in readings}
        codes = {number for number in numbers if not math.isnan(number)}
        # A single-precision tensor holds -999.9 as -999.900024.
        return frozenset(codes | {float(np.float32(c)) for c in codes if not c.is_integer()})

    def without_codes(self, numbers: Floats) -> Floats:
        """Gives NaN for each code. The array may have any shape, and is never changed."""
        if not self.blank_codes:
            return numbers
        is_code = np.isin(numbers, list(self.blank_codes))
        return np.where(is_code, np.nan, numbers) if is_code.any() else numbers

    def is_code(self, label: Label) -> bool:
        """Whether a category's cell is a code for a blank. A number matches in any spelling."""
        text = level_name(label).strip(PADDING)
        if text in self.blank_texts:
            return True
        if not self.blank_codes:
            return False
        reading = read_number(text)
        is_comma = math.isnan(reading.point) or (reading.is_ambiguous and self.decimal == ",")
        number = reading.comma if is_comma else reading.point
        return number in self.blank_codes and abs(number) < LARGEST_EXACT_INTEGER

    def labels_without_codes(self, column: Coded) -> Coded:
        if not self.missing_values:
            return column
        blanks = [at for at, label in enumerate(column.levels) if self.is_code(label)]
        return Coded(np.where(np.isin(column.codes, blanks), BLANK, column.codes), column.levels)

    def accepts_unit(self, unit: str) -> bool:
        """A unit may go unwritten, and a column that had none takes any currency or percentage."""
        return is_symbol(unit) and (not unit or not self.unit or is_same_unit(unit, self.unit))

    def number(self, text: str) -> float:
        """Reads trimmed text. A blank is NaN, but a numeric code is left for `without_codes`."""
        if is_missing(text) or text in self.blank_texts:
            return math.nan
        if self.flags and text.lower() in FLAGS:
            return FLAGS[text.lower()]
        reading = read_number(text)
        if reading is NOT_A_NUMBER or not is_symbol(reading.unit):
            raise not_a_number()
        if not self.accepts_unit(reading.unit):
            raise self.wrong_unit()
        if not reading.is_ambiguous:
            return reading.comma if math.isnan(reading.point) else reading.point
        # Programs write three decimals after a point so often that it cannot be doubted.
        if self.decimal is None and "," in text:
            raise ambiguous(text)
        return reading.comma if self.decimal == "," else reading.point

    def wrong_unit(self) -> UnreadableCell:
        why = f"but the model was trained on values in {self.unit}. Convert it to that unit."
        return UnreadableCell("not_a_number", why)


NO_RULES = ReadingRules()


def not_a_number() -> UnreadableCell:
    return UnreadableCell(
        "not_a_number",
        "but the model needs a number there. Correct it, leave it blank or null, or list it in "
        "`read.missing_values`.",
    )


def ambiguous(text: str) -> UnreadableCell:
    reading = read_number(text)
    return UnreadableCell(
        "ambiguous_number",
        f"which could be {reading.point:g} or {reading.comma:g}. Send it as a JSON number, or set "
        '`read.decimal` to the decimal mark: "." or ",".',
    )

"""Turns cells into their column's type, and notices numbers that are dates or stand for a blank."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from app.tables.column_types.inference import MOST_COUNTED, StoragePlan
from app.tables.column_types.parsing import Parsed, parse
from app.tables.options import ReadOptions
from app.tables.profile import FoundSentinels, InvalidCells
from app.tables.readers.cells import Batch, Cells, Fault
from models_core.arrays import Floats
from models_core.columns.names import is_named_like_code
from models_core.errors import Notice, quote
from models_core.table import level_name

_FIRST_DAY, _LAST_DAY = 1900_01_01, 2099_12_31
_FEWEST_DAYS = 3
# A spreadsheet counts days from 1900: these are 1927 and 2064.
_FIRST_SERIAL, _LAST_SERIAL = 10_000, 60_000
_DATE_NAME = re.compile(r"(?<!to )\b(date|datetime|datum|fecha|timestamp)\b")
_WORD_BREAK = re.compile(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])")


MOST_AT_AN_END = 3
"""Sentinels at either end of a column. Surveys use a few, such as -7, -8 and -9."""

FEWEST_READINGS = 4
"""With fewer different values beside it, a far one may just be one of a few settings."""

MANY_READINGS = 20
COMMON_SHARE = 0.05
FEWEST_CELLS = 3
SURE_SPREADS = 5
"""A high value is surely a code if it lies so many times the others' range above them."""

# Such as 99, 9998, 999.9, -999.25 and -200.
_TELLTALE = re.compile(r"-?9{2,}(\.9+)?|-?9{2,}[78]|-9{3,}\.\d+|-[1-9]00+|-32768")
_MONEY_NAME = re.compile(r"\b(price|cost|fee|fare|amount|msrp)s?\b")


INVALID_SHOWN = 5
MOST_COUNTED_LENGTH = 1 << 24
"""A text column's levels are counted until they hold this many characters together."""


class NumericDates:
    """Watches one column for numbers like 20240131, or for a spreadsheet's day counts."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_date_name = bool(_DATE_NAME.search(_words_of(name)))
        self._count = 0
        self._are_days = True

    def add(self, values: Floats, low: float, high: float) -> None:
        self._count += len(values)
        self._are_days &= low >= _FIRST_DAY and high <= _LAST_DAY
        if self._are_days:
            months, days = np.divmod(values % 10_000, 100)
            is_day = (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31) & (days % 1 == 0)
            self._are_days = bool(is_day.all())

    def notices(self, low: float, high: float) -> list[Notice]:
        if self._are_days and self._count >= _FEWEST_DAYS:
            reading = (
                "dates written like 20240131, but was read as numbers, which jump at the end of "
                "each month. Set `transform.auto` to read them as dates, or list it in `exclude`."
            )
        elif _FIRST_SERIAL <= low <= high <= _LAST_SERIAL and self._has_date_name:
            reading = (
                "a spreadsheet's dates, and was read as a count of days. If time should play no "
                "part in the model, list it in `exclude`."
            )
        else:
            return []
        message = f"{quote(self._name)} seems to hold {reading}"
        return [Notice(code="date_as_number", message=message, columns=[self._name])]


def _words_of(name: str) -> str:
    return _WORD_BREAK.sub(" ", name).lower()


class Sentinels:
    """Sets aside the lowest and highest values of one column that could be codes."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._counts: Counter[float] = Counter()
        self._cells = 0
        self._total = 0.0
        self._low, self._high = math.inf, -math.inf
        """The range of the values that were not set aside."""

    def add(self, values: Floats, low: float, high: float) -> None:
        """`values` has no blanks, and runs from `low` to `high`."""
        self._cells += len(values)
        for _ in range(MOST_AT_AN_END):
            suspects = {value for value in (low, high) if _could_be_code(value)}
            if not suspects:
                break
            for suspect in suspects:
                others = values[values != suspect]
                self._counts[suspect] += len(values) - len(others)
                values = others
            low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        with np.errstate(over="ignore", invalid="ignore"):
            self._total += float(values.sum())
        self._low, self._high = min(self._low, low), max(self._high, high)

    def found(self, distinct: int) -> FoundSentinels | None:
        readings = distinct - len(self._counts)
        if readings < FEWEST_READINGS or is_named_like_code(self._name):
            return None
        codes = sorted(value for value in self._counts if self._is_code(value, readings))
        if not (codes := codes[: 2 * MOST_AT_AN_END]):
            return None
        others = [self._low, self._high, *(self._counts.keys() - codes)]
        return FoundSentinels(
            values=codes,
            are_sure=all(map(self._is_sure, codes)),
            cells=sum(self._counts[code] for code in codes),
            minimum=min(others),
            maximum=max(others),
        )

    def notices(self, distinct: int) -> list[Notice]:
        if not (found := self.found(distinct)):
            return []
        outcome = "Training takes" if found.are_sure else "Training must be told whether to take"
        message = (
            f"{found.describe(self._name)} {outcome} that for a blank. {found.choice(self._name)} "
            f"For every column, upload the file with `read.missing_values` set to [{found.shown}]."
        )
        return [Notice(code="sentinel_value", message=message, columns=[self._name])]

    def _is_code(self, value: float, readings: int) -> bool:
        gap = max(self._low - value, value - self._high)
        if gap <= 0:
            return False
        count, spread = self._counts[value], self._high - self._low
        # Just outside the range and in most rows, it is a state such as "never".
        if gap < spread / 10 and 2 * count > self._cells:
            return False
        is_common = count >= max(COMMON_SHARE * self._cells, FEWEST_CELLS)
        is_negative_among_positives = value < 0 <= self._low
        if _is_telltale(value):
            # A long tail reaches further by itself, and 99999 may be where it was capped.
            mean = self._total / (self._cells - self._counts.total())
            reach = 2 * spread if value > 0 and mean - self._low < spread / 10 else spread
            is_lone_code = value <= -999 or (value >= 999 and self._cells >= MANY_READINGS)
            is_far = gap > reach and (count > 1 or is_lone_code)
            is_stray = count < min(FEWEST_CELLS, COMMON_SHARE * self._cells)
            is_odd = is_negative_among_positives and (_has_nines(value) or not is_stray)
            return is_odd or is_far or (is_common and gap > spread / 10)
        # A scale such as -2 to 5 runs on below 0 with no gap.
        is_scale = self._low == 0 and -1 in self._counts and readings <= MANY_READINGS
        return is_negative_among_positives and is_common and not is_scale

    def _is_sure(self, code: float) -> bool:
        """Whether it cannot well be real, as a price of 999, a refund of 100 or floor -1 can."""
        gap, spread = max(self._low - code, code - self._high), self._high - self._low
        is_money = bool(_MONEY_NAME.search(_words_of(self._name)))
        if code > 0:
            return gap > SURE_SPREADS * spread and not is_money
        is_apart = gap > spread or (self._low >= 0 and gap > 1)
        recurs = self._counts[code] >= FEWEST_CELLS
        return is_apart and (_has_nines(code) or (recurs and (code == -1 or not is_money)))


def _has_nines(value: float) -> bool:
    return "99" in level_name(value)


def _is_telltale(value: float) -> bool:
    return abs(value) >= 99 and _TELLTALE.fullmatch(level_name(value)) is not None


def _could_be_code(value: float) -> bool:
    return _is_telltale(value) or (value < 0 and value.is_integer())


class Converter:
    """Converts one column, batch by batch."""

    def __init__(self, name: str, plan: StoragePlan) -> None:
        self.name = name
        self.plan = plan
        self.missing = 0
        self.minimum = math.inf
        self.maximum = -math.inf
        self.total = 0.0
        self.dates = NumericDates(name)
        self.sentinels = Sentinels(name)
        self.levels: Counter[str] | None = Counter()
        """The count of each value of a text column. None once there are too many."""
        self._numbers_repeat = False
        self._invalid = 0
        self._first_invalid: dict[int, str] = {}
        self._fault: Fault | None = None
        self._has_lines = False

    def numbers(self, parsed: Parsed, batch: Batch) -> Floats:
        values = parsed.numbers(self.plan.mark, self.plan.unit)
        self._numbers_repeat = parsed.different is not None
        # In another unit, even clean numbers may be invalid.
        span = parsed.span if values is parsed.point else None
        present = values
        if not span and (absent := np.isnan(values)).any():
            present = values[~absent]
            self.missing += int(np.count_nonzero(parsed.missing))
            self._add_invalid(np.flatnonzero(absent & ~parsed.missing).tolist(), batch)
            if parsed.cells.nested:
                self._fault = parsed.cells.fault
        if len(present):
            low, high = span or (float(present.min()), float(present.max()))
            self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)
            self.sentinels.add(present, low, high)
            self.dates.add(present, self.minimum, self.maximum)
            with np.errstate(over="ignore", invalid="ignore"):
                self.total += float(present.sum())
        return values

    def text(self, parsed: Parsed, batch: Batch) -> Cells:
        cells = parsed.cells if parsed.cells.is_text else Cells(parsed.cells.text)
        if self.plan.is_number:
            return cells
        if words := self.plan.flag_words:
            text = cells.values
            for number, word in enumerate(words):
                text = pc.if_else(parsed.under_either_mark == number, word, text)
            cells = Cells(text)
        if parsed.cells.nested:
            self._add_invalid(list(parsed.cells.nested), batch)
            self._fault = parsed.cells.fault
        if parsed.missing.any():
            self.missing += int(np.count_nonzero(cells.lengths == 0))
        if self.levels is not None:
            levels = cells.encoded.dictionary[: MOST_COUNTED + 2].to_pylist()
            counts = cells.counts[: len(levels)].tolist()
            self.levels.update(dict(zip(levels, counts, strict=True)))
            del self.levels[""]
            if len(self.levels) > MOST_COUNTED or sum(map(len, self.levels)) > MOST_COUNTED_LENGTH:
                self.levels = None
        return cells

    @property
    def has_few_values(self) -> bool:
        """Whether its values have so far repeated much, as levels, ages and counts do."""
        return bool(self.levels) or self._numbers_repeat

    def _add_invalid(self, found: list[int], batch: Batch) -> None:
        self._invalid += len(found)
        self._has_lines = batch.lines is not None
        for at in found[: INVALID_SHOWN - len(self._first_invalid)]:
            self._first_invalid[batch.start + at + 1] = batch.describe(self.name, at)

    def typo_notices(self) -> list[Notice]:
        """Warns of a stray full stop, which makes a level of its own."""
        levels = self.levels or Counter()
        for level in levels:
            bare = level.rstrip(".,;")
            if bare != level and bare in levels:
                message = (
                    f"{quote(self.name)} has both {quote(bare)} and {quote(level)}, which count as "
                    "different values. If they are the same, spell them alike."
                )
                return [Notice(code="similar_levels", message=message, columns=[self.name])]
        return []

    @property
    def invalid_cells(self) -> InvalidCells | None:
        if not self._invalid:
            return None
        more = self._invalid - len(self._first_invalid)
        cells = ", ".join(self._first_invalid.values())
        if more:
            cells += f" and {more} more"
        if self._fault:
            code = self._fault.code
            message = f"Column {quote(self.name)} holds {cells}, {self._fault.why}"
        else:
            code = "not_a_number"
            message = (
                f"Column {quote(self.name)} is numeric, but holds {cells}. Write plain numbers "
                "there, with no unit and one decimal mark (`read.decimal`), or list such values in "
                "`read.missing_values` when you send a file."
            )
            if self._has_lines:
                message += " Lines that are not data can be listed in `read.skip_rows`."
        rows = list(self._first_invalid)
        problem = Notice(code=code, message=message, columns=[self.name], rows=rows)
        return InvalidCells(count=self._invalid, problem=problem, nested=bool(self._fault))


class Converted(NamedTuple):
    """A column's numbers and its text, each if its plan keeps it."""

    numbers: Floats | None
    text: Cells | None


class ParsedBatch(NamedTuple):
    batch: Batch
    columns: Mapping[str, Parsed]

    def column(self, name: str) -> Parsed:
        return self.columns.get(name) or parse(self.batch.column(name))


class Conversion:
    """Converts a table. It keeps the first and last batches, where odd rows are looked for."""

    def __init__(self, plans: Mapping[str, StoragePlan], read: ReadOptions | None = None) -> None:
        self.columns = {name: Converter(name, plan) for name, plan in plans.items()}
        self.first: ParsedBatch | None = None
        self.last: ParsedBatch | None = None
        self._read = read or ReadOptions()

    def add(self, batch: Batch, parsed: Mapping[str, Parsed]) -> dict[str, Converted]:
        self.last = ParsedBatch(batch, parsed)
        self.first = self.first or self.last
        converted = {}
        for name, column in self.columns.items():
            cells = self.last.column(name)
            if column.plan.mark == "," and self._read.missing_values and not self._read.decimal:
                # The codes were matched before the mark was known.
                cells = parse(batch.column(name), self._read.missing_values, ",")
            converted[name] = Converted(
                column.numbers(cells, batch) if column.plan.is_number else None,
                column.text(cells, batch) if column.plan.spelled else None,
            )
        return converted

    def serves_for(self, plans: Mapping[str, StoragePlan]) -> bool:
        return plans.keys() == self.columns.keys() and all(
            column.plan.serves_for(plans[name]) for name, column in self.columns.items()
        )

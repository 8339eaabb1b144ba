"""The ways in which people write a number, and the rules by which a column's cells are read.

A cell's value follows from the cell and these rules alone, never from the rows around it.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from models_core.arrays import Floats
from models_core.records import Record
from models_core.table import LARGEST_EXACT_INTEGER, Coded, Label, level_name

DecimalMark = Literal[".", ","]

MISSING_WORDS = frozenset({"", "na", "n/a", "nan", "null", "?", "\\n", "<na>"})
"""In lower case. They mean "missing" only where numbers are expected."""

PADDING = "\0\t\n\v\f\r\x1a \x85\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
"""What is trimmed from both ends of every name and value."""

LONGEST_NUMBER = 400
FLAGS = {"true": 1.0, "false": 0.0}

SCALED = "K"
"""The unit of a column with numbers such as 1.5K and 2M. They are read at their full value."""
SECONDS = "seconds"
"""The unit of a column of durations."""
SURE_SCALES = {"k": 3, "K": 3, "M": 6, "bn": 9, "Bn": 9}
SCALES = SURE_SCALES | {"B": 9, "T": 12, " k": 3, " K": 3, " M": 6, " B": 9, " bn": 9}
"""Powers of ten. By itself, 12B may be a flat and 300 K a temperature."""
SHORT_TIMES = {"d", "m", "s"}
"""Among durations these are days, minutes and seconds. By itself, 5m may be metres or millions."""
CLOCK = ":"
"""The unit of a text such as 1:30:00. It is a duration among durations, and else a time of day."""
STOPWATCH = (
    r"(?P<sign>-?)(?P<hours>[0-9]{1,6}):(?P<minutes>[0-5][0-9]):"
    r"(?P<seconds>[0-5][0-9](?:\.[0-9]{1,9})?)"
)
"""How a spreadsheet writes a duration. 37:15 is not one, as it may begin with hours or minutes."""

CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿]|zł|Kč|kr\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF)"
)
_MONEY_SCALES = {scale.strip(): power for scale, power in SCALES.items()}
_MONEY_SCALES |= {"m": 6, "mn": 6, "MM": 6, "b": 9}
_SCALED_MONEY = re.compile(rf"(.*[0-9]) ?({'|'.join(_MONEY_SCALES)})( ?{CURRENCY})?")
_TIME_UNITS = {
    "w|wks?|weeks?": 604_800,
    "d|days?": 86_400,
    "h|hrs?|hours?": 3_600,
    "m|mins?|minutes?": 60,
    "s|secs?|seconds?": 1,
}
_DURATION = re.compile(
    "(-?)(?=[0-9])"
    + "".join(
        rf"(?:([0-9]{{1,12}}(?:[.,][0-9]{{1,9}})?) ?(?:{names})(?![a-z])\.?,? ?(?:and )?)?"
        for names in _TIME_UNITS
    ),
    re.IGNORECASE,
)
_STOPWATCH = re.compile(STOPWATCH)
_OTHER_DURATIONS = [
    # As pandas and Python print one, as ISO 8601 has it, and as in 2h30.
    (
        re.compile(r"(-?[0-9]+) days?,? \+?([0-9]+):([0-5][0-9]):([0-5][0-9][.0-9]*)"),
        "{}d{}h{}m{}s",
    ),
    (
        re.compile(r"P(?=.*[DHMS])(?:([0-9]+)D)?(?:T(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([.0-9]+)S)?)?"),
        "{}d{}h{}m{}s",
    ),
    (re.compile(r"([0-9]+) ?h ?([0-5][0-9])"), "{}h{}m"),
]
_PLAIN = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,30})?")
_DIGIT = re.compile(r"\d")
_DRESSED = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{CURRENCY}?) ?(?P<inner_sign>-?)(?P<open>\(?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’ ]*[0-9])?[.,]?)(?P<exponent>(?:[eE][-+]?[0-9]{1,4})?)"
    rf"(?P<close>\)?)(?P<last_sign>-?) ?(?P<after>{CURRENCY}|%|(?:°|[^\W\d_])[\w/°]{{0,7}}|)"
)
_GROUPED = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{other}'’ ])[0-9]{{3}}(?:\1[0-9]{{3}})*"
        # Indian grouping: 12,34,567.
        rf"|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})(?:[{mark}][0-9]*)?"
    )
    for mark, other in (".,", ",.")
}
_CURRENCY_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_CURRENCY_SIGNS |= {"BRL": "R$", "PLN": "zł", "CZK": "Kč", "kr.": "kr"}
_ONLY_DIGITS = str.maketrans("", "", ".,'’ ")


class Reading(NamedTuple):
    """A text's value under each decimal mark: NaN where it is not a number under that mark."""

    point: float
    comma: float
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return abs(self.point - self.comma) > 0


NOT_A_NUMBER = Reading(math.nan, math.nan)


def is_missing(text: str) -> bool:
    return text.lower() in MISSING_WORDS


def is_number(text: str) -> bool:
    if not _DIGIT.search(text):
        return False
    reading = read_number(text)
    return reading is not NOT_A_NUMBER and is_symbol(reading.unit)


def is_symbol(unit: str) -> bool:
    """Whether a number with this unit is one in any column."""
    return unit in ("", "%") or re.fullmatch(CURRENCY, unit) is not None


def fits_unit(own: str, unit: str) -> bool:
    """Whether a number written with its `own` unit can stand in a column that is in `unit`."""
    if not own:
        return True
    if SECONDS in (own, unit):
        return unit == SECONDS and (own in (SECONDS, CLOCK) or own in SHORT_TIMES)
    if own in SCALES:
        return unit == SCALED or (own in SURE_SCALES and unit != "%")
    return is_symbol(own) and (not unit or is_same_unit(own, unit))


def is_same_unit(unit: str, other: str) -> bool:
    """Thousands and millions may be of any currency."""
    if SCALED in (unit, other):
        return not {unit, other} & {"%", SECONDS}
    return _CURRENCY_SIGNS.get(unit, unit) == _CURRENCY_SIGNS.get(other, other)


def read_number(text: str) -> Reading:
    """Reads forms such as 1,234.5 and 1.234,5, −3, (3), 3-, $5, 12%, 1.5K, 2h 50m and 7 kg."""
    if len(text) > LONGEST_NUMBER:
        return NOT_A_NUMBER
    if not text.isascii():
        # Normalising would turn 10² into 102.
        text = "".join(c if unicodedata.category(c) == "No" else _plain(c) for c in text)
    return _read_duration(text) or _read_dressed(text)


def plain_level(text: str) -> str:
    """A number used as a category, as JSON spells it: 2.0 is 2, and 2,5 is 2.5. 01 stays 01."""
    whole = re.fullmatch(r"(-?(?:0|[1-9][0-9]*))[.,]00?", text)
    if whole:
        return whole[1]
    return text.replace(",", ".") if re.fullmatch(r"-?[0-9]+,[0-9][0-9]?", text) else text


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
    """Of the training cells: a currency, `%`, `K` (as in 1.5K) or `seconds`. Another is refused."""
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
        if reading.unit == CLOCK:
            return False
        is_comma = math.isnan(reading.point) or (reading.is_ambiguous and self.decimal == ",")
        number = reading.comma if is_comma else reading.point
        return number in self.blank_codes and abs(number) < LARGEST_EXACT_INTEGER

    def labels_without_codes(self, column: Coded) -> Coded:
        return column.blanked(self.is_code) if self.missing_values else column

    def accepts_unit(self, unit: str) -> bool:
        """A unit may go unwritten, and a column that had none takes any currency or percentage."""
        return fits_unit(unit, self.unit)

    def number(self, text: str) -> float:
        """Reads trimmed text. A blank is NaN, but a numeric code is left for `without_codes`."""
        if self.decimal != "," and _PLAIN.fullmatch(text) and text not in self.blank_texts:
            return float(text)
        if is_missing(text) or text in self.blank_texts:
            return math.nan
        if self.flags and text.lower() in FLAGS:
            return FLAGS[text.lower()]
        reading = read_number(text)
        if reading is NOT_A_NUMBER:
            raise not_a_number()
        if reading.unit == CLOCK and self.unit != SECONDS:
            why = "which may be a time of day. Write a duration as a number, in the model's unit."
            raise UnreadableCell("not_a_number", why)
        if not self.accepts_unit(reading.unit):
            raise self.wrong_unit() if is_symbol(reading.unit) else not_a_number()
        if not reading.is_ambiguous:
            return reading.comma if math.isnan(reading.point) else reading.point
        # Programs write three decimals after a point so often that it cannot be doubted.
        if self.decimal is None and "," in text:
            raise ambiguous(text)
        return reading.comma if self.decimal == "," else reading.point

    def wrong_unit(self) -> UnreadableCell:
        unit = "plain numbers" if self.unit in ("", SCALED) else f"values in {self.unit}"
        why = f"but the model was trained on {unit}. Convert it to that unit."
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


def stopwatch_seconds(is_negative: Any, hours: Any, minutes: Any, seconds: Any) -> tuple[Any, Any]:
    """The seconds in STOPWATCH's parts, and whether a clock can show them. Takes arrays too."""
    total = (1 - 2 * is_negative) * (3_600 * hours + 60 * minutes + seconds)
    return total, (total >= 0) & (total <= 86_400)


def _read_duration(text: str) -> Reading | None:
    """Gives seconds. Months and years have no one length, so they are not read."""
    if watch := _STOPWATCH.fullmatch(text):
        total, is_clock = stopwatch_seconds(watch[1] == "-", *map(float, watch.groups()[1:]))
        return Reading(total, total, CLOCK if is_clock else SECONDS)
    is_signed_whole = True
    for pattern, form in _OTHER_DURATIONS:
        if other := pattern.fullmatch(text):
            # Python's -1 day, 23:00:00 is an hour ago.
            text, is_signed_whole = form.format(*other.groups("0")), False
            break
    if not (match := _DURATION.fullmatch(text)):
        return None
    sign, *counts = match.groups()
    parts = [
        (count, size) for count, size in zip(counts, _TIME_UNITS.values(), strict=True) if count
    ]
    letter = text.lstrip("-0123456789., ")
    if len(parts) == 1 and len(letter) == 1 and letter != "h" and letter not in SHORT_TIMES:
        # Such as 5M, a 2H pencil or a 60w lamp.
        return None

    def seconds(mark: DecimalMark) -> float:
        first, *later = (size * _value("", count, 0, mark) for count, size in parts)
        if not sign:
            return first + sum(later)
        return -first - sum(later) if is_signed_whole else sum(later) - first

    point, comma = seconds("."), seconds(",")
    if math.isnan(point) and math.isnan(comma):
        return None
    return Reading(point, comma, letter if letter in SHORT_TIMES else SECONDS)


def _read_dressed(text: str) -> Reading:
    bracketed = text.startswith("(") and text.endswith(")")
    text, scale = text[1:-1] if bracketed else text, 0
    if (money := _SCALED_MONEY.fullmatch(text)) and (money[3] or re.search(CURRENCY, money[1])):
        text, scale = money[1] + (money[3] or ""), _MONEY_SCALES[money[2]]
    match = _DRESSED.fullmatch(text)
    if not match:
        return NOT_A_NUMBER
    sign, before, inner_sign, opened, digits, exponent, closed, last_sign, after = match.groups()
    # An accountant's brackets count as a minus sign.
    signs = sign + inner_sign + last_sign + opened.replace("(", "-") + ("-" if bracketed else "")
    if len(signs) > 1 or len(opened) != len(closed) or (before and after):
        return NOT_A_NUMBER
    if last_sign and not is_symbol(after):
        # A code, such as 7590-VHVEG.
        return NOT_A_NUMBER
    if after in SCALES and not exponent:
        after = f" {after}" if text.endswith(f" {after}") else after
        scale = SCALES.get(after, 0)
    elif after in SCALES or after in SHORT_TIMES or after == SECONDS:
        # It has the look of a unit that changes the value, and was not read as one.
        return NOT_A_NUMBER
    # Shifting the exponent rounds once, where dividing by 100 would round twice.
    power = int(exponent[1:] or 0) + scale - (2 if after == "%" else 0)
    point, comma = _value(signs, digits, power, "."), _value(signs, digits, power, ",")
    if exponent and abs(point - comma) > 0:
        # In 1.234e5 the sign is a decimal mark, since nobody groups the digits before an exponent.
        point, comma = (point, math.nan) if "." in digits else (math.nan, comma)
    if math.isnan(point) and math.isnan(comma):
        return NOT_A_NUMBER
    return Reading(point, comma, before or after)


def _plain(character: str) -> str:
    return "-" if character in "−–" else unicodedata.normalize("NFKC", character)


def _value(sign: str, digits: str, power: int, mark: DecimalMark) -> float:
    if digits.count(mark) > 1 or not _GROUPED[mark].fullmatch(digits):
        return math.nan
    whole, _, fraction = digits.partition(mark)
    value = float(f"{sign}{whole.translate(_ONLY_DIGITS)}.{fraction}e{power}")
    return value if math.isfinite(value) else math.nan

"""Reads a column's cells as numbers, under both decimal marks, before its type is known."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables.readers.cells import Cells, as_mask, bytes_of
from models_core.arrays import Codes, Floats, Ints, Mask
from models_core.columns.date_parsing import is_date
from models_core.columns.parsing import (
    CLOCK,
    CURRENCY,
    MISSING_WORDS,
    PADDING,
    SECONDS,
    STOPWATCH,
    DecimalMark,
    fits_unit,
    is_missing,
    is_symbol,
    read_number,
    stopwatch_seconds,
)
from models_core.table import LARGEST_EXACT_INTEGER, level_name

FEW_LEVELS = 20

_BLANK_WORDS = ("NA", "N/A", "NaN", "nan", "null", "NULL", "?")
_USUAL_BLANKS = pa.array(["", *_BLANK_WORDS])
_PLAIN_BYTES = re.compile(rf"(?:[-+.\deE]++|{'|'.join(map(re.escape, _BLANK_WORDS))})*+".encode())
"""Plain numbers and usual blanks, end to end."""
_MISSING_WORDS = pa.array(sorted(MISSING_WORDS))
_NO_TEXT = pa.scalar(None, pa.string())
_BLANK = pa.scalar("")
_ZERO = pa.scalar(0, pa.int32())
_PLAIN = r"^[-+]?(\d+{mark}?\d*|{mark}\d+)([eE][-+]?\d+)?$"
_MAYBE_NUMBER = (
    rf"^({CURRENCY}|\PL){{0,4}}"
    r"\p{Nd}[\p{Nd}.,．，'’\pZ]*([eE][-+]?\d+)?\)?-?\pZ?[^-\s]{0,8}(\pZ[^-\s]{1,4})?$"
    r"|^(?i:-?\d[\d.,]*\pZ?[wdhms][\d.,:+\pZ\pL]{0,60}|P[\dT][\d.DTHMS]+)$"
)
_DIGIT = re.compile(r"\d")
_FEW_SPELLINGS = 100
_TRIED_AS_DATES = 64
_MANY_CANDIDATES = 500
"""From this many texts, it pays for Arrow to compile one of the long patterns."""
_PROBE = 32
_REPEATS_PROBE = 1_024
_LONGEST_INTEGER = 2**64


@dataclass(frozen=True)
class Parsed:
    """A column's cells, and their values under each decimal mark."""

    cells: Cells
    point: Floats
    """The values if the decimal mark is a point: NaN where that gives no number."""
    comma: Floats
    missing: Mask
    """Blanks, and words such as NA."""
    units: Sequence[str] = ("",)
    unit_codes: Codes | None = None
    """Indices into `units`."""
    words: Counter[str] = field(default_factory=Counter)
    """Some of the texts that are not numbers."""
    dates: int = 0
    """How many cells look like dates."""
    different: "Parsed | None" = None
    """Where plain numbers repeat: each of their texts once, in the order that they first come."""
    span: tuple[float, float] | None = None
    """The least and the greatest value, if the cells came as numbers and all are finite."""
    may_have_numbers: bool = True

    @cached_property
    def under_either_mark(self) -> Floats:
        """The values if the mark is a point, and where that gives none, if it is a comma."""
        if self.comma is self.point:
            return self.point
        return np.where(np.isnan(self.point), self.comma, self.point)

    def without_repeats(self) -> "Parsed":
        """Each different cell once where that is quick to find, and otherwise all of them."""
        integers = _different_integers(self.cells, *self.span) if self.span else None
        return integers or self.different or self

    def by_mark(self, mark: DecimalMark) -> tuple[Floats, Floats]:
        """The values under this decimal mark, and under the other one."""
        return (self.point, self.comma) if mark == "." else (self.comma, self.point)

    def needs(self, mark: DecimalMark) -> Mask:
        """Marks the cells that are a number under this decimal mark alone."""
        as_decimal, as_separator = self.by_mark(mark)
        return np.isnan(as_separator) & ~np.isnan(as_decimal)

    def are_ambiguous(self, sign: DecimalMark) -> Mask:
        """Marks the cells in which this sign may be a decimal mark or may separate thousands."""
        as_decimal, as_separator = self.by_mark(sign)
        return np.abs(as_decimal) < np.abs(as_separator)

    def numbers(self, mark: DecimalMark, unit: str) -> Floats:
        """Gives each cell's value, or NaN if it is blank, invalid or in another unit.

        A currency may go unwritten, but a percent sign or a unit of time only after 0.
        """
        values = self.point if mark == "." else self.comma
        needs_unit = unit in ("%", SECONDS)
        if self.unit_codes is None and not needs_unit:
            return values
        codes = 0 if self.unit_codes is None else self.unit_codes
        # Only at scoring does a column with no sign take any.
        fits = [own == unit if is_symbol(own) else fits_unit(own, unit) for own in self.units]
        is_bare = np.equal(codes, 0) & ((values == 0) | (not needs_unit))
        return np.where(np.array(fits)[codes] | is_bare, values, np.nan)

    def unit_counts(self) -> Counter[str]:
        counts = np.bincount(self.unit_codes if self.unit_codes is not None else [0]).tolist()
        return Counter(dict(zip(self.units[1:], counts[1:], strict=False)))


def parse(
    cells: Cells, missing_values: Sequence[str | float] = (), mark: DecimalMark = "."
) -> Parsed:
    """`mark` says which number a cell such as 9,999 is, when it is set against the codes."""
    parsed = _parse_text(cells) if cells.is_text else _parse_numbers(cells)
    if cells.typed_numbers is not None:
        typed = np.isfinite(cells.typed_numbers)
        point = np.where(typed, cells.typed_numbers, parsed.point)
        comma = np.where(typed, point, parsed.comma)
        parsed = replace(
            parsed, point=point, comma=comma, different=None, span=None, may_have_numbers=True
        )
    return _without(parsed, missing_values, mark) if missing_values else parsed


def _parse_numbers(cells: Cells) -> Parsed:
    values = cells.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    if math.isfinite(low) and math.isfinite(high):
        return Parsed(cells, values, values, np.zeros(len(values), bool), span=(low, high))
    finite = _finite(values)
    return Parsed(cells, finite, finite, np.isnan(values))


def _different_integers(cells: Cells, low: float, high: float) -> Parsed | None:
    """Ticks off integers that lie close together, which spares sorting them."""
    is_narrow = high - low < len(cells.values) and max(high, -low) < LARGEST_EXACT_INTEGER
    if not (is_narrow and pa.types.is_integer(cells.values.type)):
        return None
    seen = np.zeros(int(high - low) + 1, bool)
    seen[cells.values.to_numpy().astype(np.intp, copy=False) - int(low)] = True
    return _parse_numbers(replace(cells, array=pa.array(np.flatnonzero(seen) + int(low))))


def _parse_text(cells: Cells) -> Parsed:
    text = cells.encoded.dictionary if cells.is_encoded else cells.values
    # Arrow takes long to refuse a whole column of words.
    if not _may_be_plain(text.slice(0, _PROBE)):
        return _parse_each_spelling(cells)
    does_repeat = cells.is_encoded or _mostly_repeats(text)
    plain = _parse_repeats(cells) if does_repeat else _parse_plain(cells)
    return plain or _parse_each_spelling(cells)


def _may_be_plain(text: pa.Array) -> bool:
    return _PLAIN_BYTES.fullmatch(bytes_of(text).tobytes()) is not None


def _parse_plain(cells: Cells) -> Parsed | None:
    """None unless each cell is a plain number or one of the usual blanks."""
    text, blank = _blanks_as_nulls(cells.values)
    try:
        point, comma = _plain(text)
    except pa.ArrowInvalid:
        return None
    is_plain = np.count_nonzero(np.isnan(point)) == blank.true_count
    return Parsed(cells, point, comma, as_mask(blank)) if is_plain else None


def _mostly_repeats(text: pa.Array) -> bool:
    """As ages and counts do. In a short column, finding out would cost what it saves."""
    if len(text) < 4 * _REPEATS_PROBE:
        return False
    return 4 * len(text.slice(0, _REPEATS_PROBE).unique()) < 3 * _REPEATS_PROBE


def _parse_repeats(cells: Cells) -> Parsed | None:
    """`_parse_plain`, reading each different text once."""
    different = _parse_plain(replace(cells, array=cells.encoded.dictionary))
    if different is None:
        return None
    codes = cells.codes
    point = different.point.take(codes)
    comma = point if different.comma is different.point else different.comma.take(codes)
    missing = _spread(different.missing, codes)
    return Parsed(cells, point, comma, missing, different=different)


def _spread(flags: Mask, codes: Codes | Ints) -> Mask:
    """Gives each cell the flag of its text."""
    return flags.take(codes) if flags.any() else np.zeros(len(codes), bool)


def _blanks_as_nulls(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    if bytes_of(text).max(initial=0) <= ord("9"):
        # Letters and the question mark all come after the digits.
        blank = pc.equal(pc.binary_length(text), _ZERO)
    else:
        blank = pc.is_in(text, _USUAL_BLANKS)
    return pc.if_else(blank, _NO_TEXT, text) if blank.true_count else text, blank


def _plain(text: pa.Array) -> tuple[Floats, Floats]:
    """Reads plain numbers twice: with a point as the decimal mark, and as a separator."""
    point = _finite(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if not (bytes_of(text) == ord(".")).any():
        return point, point
    dot = pc.find_substring(text, ".").to_numpy(zero_copy_only=False)
    has_dot = dot >= 0
    comma = np.where(has_dot, np.nan, point)
    decimals = pc.binary_length(text).to_numpy(zero_copy_only=False) - dot - 1
    maybe = np.flatnonzero(has_dot & (decimals == 3))
    if len(maybe):
        grouped = maybe[_matches(text.take(maybe), r"^[-+]?[1-9]\d{0,2}\.\d{3}$")]
        comma[grouped] = np.round(point[grouped] * 1000)
    return point, comma


def _parse_each_spelling(cells: Cells) -> Parsed:
    """Reads each different text once."""
    found, counts = _DistinctTexts(cells.encoded.dictionary), cells.counts
    codes = cells.encoded.indices.to_numpy()
    is_number = ~(np.isnan(found.point) & np.isnan(found.comma))
    is_word = ~is_number & ~found.missing
    some = np.flatnonzero(is_word)[: FEW_LEVELS + 1]
    words = Counter(dict(zip(found.texts(some), counts[some].tolist(), strict=True)))
    has_units = len(found.units) > 1
    dates = found.count_dates(counts) if words or has_units else 0
    missing = _spread(found.missing, codes)
    if not is_number.any():
        no_numbers = np.broadcast_to(np.nan, len(codes))
        return Parsed(
            cells, no_numbers, no_numbers, missing, words=words, dates=dates, may_have_numbers=False
        )
    point, comma = found.point.take(codes), found.comma.take(codes)
    unit_codes = found.unit_codes.take(codes) if has_units else None
    return Parsed(cells, point, comma, missing, list(found.units), unit_codes, words, dates)


class _DistinctTexts:
    """The readings of a column's different texts.

    Arrow compiles a pattern on each call, so Python is quicker where the texts are few.
    """

    def __init__(self, texts: pa.Array) -> None:
        self._texts = texts
        self._few: list[str] | None = texts.to_pylist() if len(texts) <= _FEW_SPELLINGS else None
        self.point, self.comma = np.full((2, len(texts)), np.nan)
        self.units = {"": 0}
        self.unit_codes = np.zeros(len(texts), dtype=np.int32)
        if self._few is None:
            self.missing = as_mask(pc.is_in(pc.ascii_lower(texts), _MISSING_WORDS))
            self._with_digits = np.flatnonzero(_matches(texts, r"\p{Nd}"))
            left = self._read_plain(self._with_digits)
        else:
            self.missing = np.array([is_missing(text) for text in self._few], dtype=bool)
            left = self._with_digits = np.flatnonzero([bool(_DIGIT.search(t)) for t in self._few])
        for at, text in zip(left.tolist(), self.texts(left), strict=True):
            self.point[at], self.comma[at], unit = read_number(text)
            self.unit_codes[at] = self.units.setdefault(unit, len(self.units))

    def texts(self, places: Ints) -> list[str]:
        if self._few is None:
            return list(self._texts.take(places).to_pylist())
        return [self._few[at] for at in places.tolist()]

    def count_dates(self, counts: Ints) -> int:
        """How many cells the reader of dates accepts. Of many, an even sample is tried."""
        is_bare = ~(np.isnan(self.point) & np.isnan(self.comma)) & (self.unit_codes == 0)
        places = self._with_digits[~is_bare[self._with_digits]]
        counts = counts[places]
        if len(places) > _TRIED_AS_DATES:
            share = counts.sum() / _TRIED_AS_DATES
            middles = share * (np.arange(_TRIED_AS_DATES) + 0.5)
            places = places[np.searchsorted(counts.cumsum(), middles)]
            counts = np.full(_TRIED_AS_DATES, share)
        return round(float(counts.compress(list(map(is_date, self.texts(places)))).sum()))

    def _read_plain(self, left: Ints) -> Ints:
        """Reads the plain numbers with Arrow, and gives the places of those that may be others."""
        sides = ((".", self.point, self.comma), (",", self.comma, self.point))
        for mark, as_decimal, as_separator in sides:
            if len(left):
                is_plain = _matches(self._texts.take(left), _PLAIN.format(mark=f"[{mark}]"))
                plain, left = left[is_plain], left[~is_plain]
                pointed = pc.replace_substring(self._texts.take(plain), mark, ".")
                as_decimal[plain], as_separator[plain] = _plain(pointed)
        if len(left) > _MANY_CANDIDATES:
            left = self._read_stopwatches(left)
            return left[_matches(self._texts.take(left), _MAYBE_NUMBER)]
        return left

    def _read_stopwatches(self, left: Ints) -> Ints:
        """Reads texts such as 1:30:00 with Arrow, and gives the places of the others."""
        is_found = _matches(self._texts.take(left), f"^{STOPWATCH}$")
        if len(found := left[is_found]):
            sign, *parts = pc.extract_regex(self._texts.take(found), STOPWATCH).flatten()
            numbers = (part.cast(pa.float64()).to_numpy() for part in parts)
            total, is_clock = stopwatch_seconds(as_mask(pc.equal(sign, "-")), *numbers)
            self.point[found] = self.comma[found] = total
            for unit, places in (CLOCK, found[is_clock]), (SECONDS, found[~is_clock]):
                if len(places):
                    self.unit_codes[places] = self.units.setdefault(unit, len(self.units))
        return left[~is_found]


def _without(parsed: Parsed, missing_values: Sequence[str | float], mark: DecimalMark) -> Parsed:
    """Blanks the cells that the user calls missing. A number matches in any spelling."""
    texts = [level_name(value).strip(PADDING) for value in missing_values]
    readings = [reading for reading in map(read_number, texts) if not reading.unit]
    codes = [r.comma if math.isnan(r.point) else r.point for r in readings]
    # Two long integers can be the same float, so they match only by their text.
    is_float = "float" in parsed.cells.kinds
    exact = [c for c in codes if is_float or not LARGEST_EXACT_INTEGER <= abs(c) < _LONGEST_INTEGER]
    preferred, other = parsed.by_mark(mark)
    found = np.isin(np.where(np.isnan(preferred), other, preferred), exact)
    if CLOCK in parsed.units:
        # Midnight is not the code 0.
        found &= parsed.unit_codes != parsed.units.index(CLOCK)
    cells = parsed.cells
    if cells.is_text or len(exact) < len(texts) or any(map(math.isnan, codes)):
        found |= as_mask(pc.is_in(cells.text, pa.array(texts, pa.string())))
    if not found.any():
        return parsed
    blank = _BLANK if cells.is_text else pa.scalar(None, cells.values.type)
    typed = None if cells.typed_numbers is None else np.where(found, np.nan, cells.typed_numbers)
    return parse(replace(cells, array=pc.if_else(found, blank, cells.values), typed_numbers=typed))


def _finite(values: Floats) -> Floats:
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _matches(text: pa.Array, pattern: str) -> Mask:
    return as_mask(pc.match_substring_regex(text, pattern))

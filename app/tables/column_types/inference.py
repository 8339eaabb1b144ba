"""Decides how each column of a table is read, from the evidence of all its rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import pyarrow.compute as pc

from app.tables.column_types.parsing import FEW_LEVELS, Parsed, parse
from app.tables.options import ReadOptions
from app.tables.profile import LabelType, NumberReading, SpelledNumbers
from app.tables.readers.cells import Batch, Kind, spell
from models_core.arrays import Floats, Mask
from models_core.columns.parsing import (
    CLOCK,
    FLAGS,
    SCALED,
    SCALES,
    SECONDS,
    SURE_SCALES,
    DecimalMark,
    fits_unit,
    is_symbol,
)
from models_core.errors import DataError, Notice, quote
from models_core.table import LARGEST_EXACT_INTEGER

MOST_COUNTED = 1000
"""Distinct values are counted, and a numeric column's spellings kept, up to this many."""

ALIKE_SHOWN = 3
MOST_LISTED = 16
FEW_SIZES = 3
"""So few different values that recur, such as 4K and 8K or 1h and 24h, are levels."""

_PLAIN_INTEGER = re.compile("0|-?[1-9][0-9]*")
_FAULT = re.compile(r"#[A-Z¡¿][A-Z/0]*[!?]|#N/?[AVD]|##+|Err:\d+|[-+]?(?i:inf|infinity)")


class Evidence:
    """Counts, batch by batch, the signs that decide one column's type."""

    def __init__(self) -> None:
        self.filled = 0
        """Cells that are neither blank nor a word such as NA."""
        self.numbers = 0
        """With or without a unit."""
        self.dates = 0
        self.votes: Counter[DecimalMark] = Counter()
        """Cells that are a number under one decimal mark only."""
        self.ambiguous: dict[DecimalMark, str] = {}
        """The first cell such as 1.234, and the first such as 1,234."""
        self.has_round_group = False
        """Some cell is like 12.500, with a last zero that only a fixed format would write."""
        self.has_whole = False
        """Some number has no mark at all, so the format is not fixed."""
        self.groups_with_points = False
        """Some cell is like 1.234,5."""
        self.symbols: Counter[str] = Counter()
        """Numbers with a currency or percent sign."""
        self.measures: Counter[str] = Counter()
        """Numbers followed by a word, such as 5 kg, 4a or 2K. Rare words count as one."""
        self.words: Counter[str] = Counter()
        """Some of the texts that are not numbers."""
        self.values: Floats | None = np.empty(0)
        """The distinct numbers, until there are too many."""
        self._spellings: dict[str, float] = {}
        """The number that each text stands for, while `values` is counted."""
        self._typed: Floats = np.empty(0)
        """The distinct numbers that did not come as text, and so have only their plain spelling."""
        self.kinds: set[Kind] = set()
        self.has_other_spellings = False
        """Some number came as text that is not a plain integer."""
        self.has_huge = False
        """Some number is too large for a float to tell it from the next integer."""
        self._has_leading_zero = False
        """Some cell is like 007."""
        self.has_durations = False
        """The file typed some cells as durations."""
        self._is_category = False
        self._has_sign_or_fraction = False

    def add(self, parsed: Parsed, batch: Batch, name: str) -> None:
        if parsed.span and self.values is None and self.votes:
            self._add_measurements(parsed, *parsed.span)
            return
        numbers = 0
        if parsed.may_have_numbers:
            if parsed.comma is not parsed.point:
                self._add_marks(parsed, batch, name)
            if not (self.votes or self.has_whole):
                self.has_whole = bool((parsed.point == parsed.comma).any())
            numbers = batch.rows - int(np.count_nonzero(np.isnan(parsed.under_either_mark)))
        self.filled += batch.rows - int(np.count_nonzero(parsed.missing))
        self.numbers += numbers
        self.dates += parsed.dates
        self._is_category |= parsed.cells.is_category
        self.has_durations |= parsed.cells.is_duration
        self.kinds |= parsed.cells.kinds
        if parsed.words and len(self.words) <= FEW_LEVELS:
            self.words += parsed.words
        if parsed.unit_codes is not None:
            self._add_units(parsed)
        if numbers:
            self._add_numbers(parsed.without_repeats())

    def _add_measurements(self, parsed: Parsed, low: float, high: float) -> None:
        """All that is left to learn from clean numbers, once they are too many to count."""
        self.filled += len(parsed.point)
        self.numbers += len(parsed.point)
        self.kinds |= parsed.cells.kinds
        self.has_huge |= max(high, -low) >= LARGEST_EXACT_INTEGER

    def _add_numbers(self, parsed: Parsed) -> None:
        """Notes which numbers there are and how they are written, but not how often."""
        values = parsed.under_either_mark
        is_number = ~np.isnan(values)
        numbers = values if is_number.all() else values[is_number]
        self._add_values(numbers)
        if parsed.cells.kinds != {"integer"} and not self._has_sign_or_fraction:
            self._has_sign_or_fraction = bool(
                numbers.min() < 0 or (numbers != np.rint(numbers)).any()
            )
        if self.values is not None:
            self._add_spellings(parsed, values)
        if parsed.cells.is_text and not self.votes:
            self._check_integers(parsed, is_number)

    def _add_marks(self, parsed: Parsed, batch: Batch, name: str) -> None:
        for mark in get_args(DecimalMark):
            if count := int(np.count_nonzero(parsed.needs(mark))):
                self.votes[mark] += count
                self.has_other_spellings = True
            if not self.votes and mark not in self.ambiguous:
                differs = parsed.are_ambiguous(mark)
                if differs.any():
                    self.ambiguous[mark] = batch.describe(name, int(differs.argmax()))
        if not self.votes:
            grouped = parsed.comma[parsed.are_ambiguous(".")]
            self.has_round_group |= bool((grouped % 10 == 0).any())
        elif self.votes[","] and not self.groups_with_points:
            only_comma = parsed.cells.text.filter(parsed.needs(","))
            self.groups_with_points = pc.match_substring_regex(only_comma, r"\d\.\d").true_count > 0

    def _add_units(self, parsed: Parsed) -> None:
        for unit, count in parsed.unit_counts().most_common():
            if is_symbol(unit):
                self.symbols[unit] += count
            else:
                has_room = unit in self.measures or len(self.measures) < FEW_LEVELS
                self.measures[unit if has_room else ""] += count

    def _add_values(self, numbers: Floats) -> None:
        self.has_huge |= bool(max(numbers.max(), -numbers.min()) >= LARGEST_EXACT_INTEGER)
        # A short stretch first spares sorting the whole of a column of measurements.
        for part in (numbers[: 2 * MOST_COUNTED], numbers[2 * MOST_COUNTED :]):
            if self.values is not None and len(part):
                values = np.unique(np.concatenate([self.values, part]))
                self.values = values if len(values) <= MOST_COUNTED else None

    def _add_spellings(self, parsed: Parsed, values: Floats) -> None:
        if not (parsed.cells.is_text or self.has_huge):
            if self._spellings or self.values is None:
                self._typed = np.union1d(self._typed, values[~np.isnan(values)])
            else:
                self._typed = self.values
            return
        if len(self._spellings) > 2 * MOST_COUNTED:
            return
        encoded = parsed.cells.encoded
        numbers = np.empty(len(encoded.dictionary))
        numbers[parsed.cells.codes] = values
        found = np.flatnonzero(~np.isnan(numbers))[: 2 * MOST_COUNTED + 1]
        cells = encoded.dictionary.take(found).to_pylist()
        texts = cells if parsed.cells.is_text else map(spell, cells)
        self._spellings.update(zip(texts, numbers[found].tolist(), strict=True))

    def _check_integers(self, parsed: Parsed, is_number: Mask) -> None:
        """Looks for numbers that are not written as plain integers."""
        text = parsed.cells.values
        may_be_padded = not (self._has_leading_zero or self._has_sign_or_fraction)
        if may_be_padded and (is_led := pc.starts_with(text, "0")).true_count:
            led = text.filter(is_led.to_numpy(zero_copy_only=False) & (parsed.point >= 1))
            self._has_leading_zero = pc.ascii_is_decimal(led).true_count > 0
        if not self.has_other_spellings and (self.values is not None or self.has_huge):
            spellings = (text if is_number.all() else text.filter(is_number)).unique().to_pylist()
            self.has_other_spellings = not all(map(_PLAIN_INTEGER.fullmatch, spellings))

    @property
    def type(self) -> Literal["number", "text", "boolean", "date"]:
        if self.dates * 2 > self.filled:
            return "date"
        if self._is_boolean:
            return "boolean"
        if self.filled and not self.numbers and not self._faults:
            return "text"
        return "number" if self._is_numeric() else "text"

    @property
    def _is_boolean(self) -> bool:
        """Whether its words are true and false, and any numbers among them are 1 and 0."""
        if not self.words or not {word.lower() for word in self.words} <= FLAGS.keys():
            return False
        numbers = self.few_numbers
        are_odd = self.symbols or self.measures or self._has_leading_zero
        return numbers is not None and set(numbers) <= {0, 1} and not are_odd

    @property
    def flag_words(self) -> tuple[str, str] | None:
        """Where 0 and 1 stand among false and true: the column's own spelling of those words."""
        if not (self.numbers and self._is_boolean):
            return None
        first = next(iter(self.words))
        in_case = str.upper if first.isupper() else str.title if first.istitle() else str.lower
        own = {word.lower(): word for word in reversed(self.words)}
        return own.get("false", in_case("false")), own.get("true", in_case("true"))

    def _is_numeric(self) -> bool:
        """Whether the cells that are not numbers are invalid, rather than levels or codes."""
        if self._is_written_in(self._worded_unit):
            return self.distinct > FEW_SIZES or self.distinct * 2 > self.filled or self._is_amount
        words = self.filled - self._bare_numbers - self._faults
        if not words:
            return True
        if self._unit_word:
            return self.distinct > FEW_LEVELS or self.distinct * 2 > self.filled
        if not self._bare_numbers:
            return False
        kinds_of_word = len(self.words) + len(self.measures)
        do_recur = words >= max(self.filled / 20, 3, 2 * kinds_of_word)
        if self.distinct + kinds_of_word <= min(FEW_LEVELS, self.filled / 2) and do_recur:
            # Such as 0, 1, 2 and "3+".
            return False
        if kinds_of_word > FEW_LEVELS and self.votes.total() * 2 <= self.filled:
            # Such as ticket numbers, of which some have letters. Measurements have decimals.
            return words * 10 <= self.filled
        return words * 2 <= self.filled or self.distinct > FEW_LEVELS

    def _is_written_in(self, unit: str) -> bool:
        """Whether few cells are anything else, as they would be among seats such as 12A and 12K."""
        fitting = sum(n for word, n in self.measures.items() if word and fits_unit(word, unit))
        others = self.filled - self._bare_numbers - self._faults - fitting
        return bool(unit) and others * 4 <= fitting

    @property
    def _is_amount(self) -> bool:
        """Whether the column has decimals or plain numbers, as levels like 4K have not."""
        return bool(self.votes or self._bare_numbers)

    @property
    def _worded_unit(self) -> str:
        """SECONDS or SCALED, if the words after the numbers leave no doubt of it."""
        if self.measures[SECONDS] and self._bare_numbers * 2 <= self.filled:
            return SECONDS
        scales = self.measures.keys() & SCALES.keys()
        is_sure = scales & SURE_SCALES.keys() or len(scales) > 1 or ("B" in scales and self.votes)
        return SCALED if is_sure else ""

    @property
    def _bare_numbers(self) -> int:
        return self.numbers - self.measures.total()

    @property
    def _faults(self) -> int:
        """How many cells can only be a failed calculation, such as #DIV/0!."""
        return sum(count for word, count in self.words.items() if _FAULT.fullmatch(word))

    @property
    def distinct(self) -> int:
        """How many different numbers there are, counted up to MOST_COUNTED."""
        return MOST_COUNTED if self.values is None else len(self.values)

    @property
    def few_numbers(self) -> list[float] | None:
        """The different numbers, if there are few and none depends on the decimal mark."""
        if self.values is None or len(self.values) > MOST_LISTED:
            return None
        return None if self.ambiguous and not self.votes else list(self.values.tolist())

    @property
    def is_whole(self) -> bool:
        """Whether no number has a fraction. Among very many, a negative one may count as one."""
        if self.values is None:
            return not self._has_sign_or_fraction
        return bool((self.values == np.rint(self.values)).all())

    @property
    def _unit_word(self) -> str:
        """The word that follows most of the numbers, if there is one."""
        word = next((word for word, n in self.measures.items() if n * 2 > self.filled), "")
        return "" if word == CLOCK else word

    @property
    def unit(self) -> str:
        """The currency, percent sign or other unit that the column is written in."""
        unit = max(self.symbols, key=self.symbols.__getitem__, default=self._worded_unit)
        return "" if unit == "%" and self.symbols[unit] * 2 < self.numbers else unit

    @property
    def labels(self) -> LabelType:
        """Labels come back in the type that they went in."""
        if self.kinds == {"boolean"} or (self.flag_words and not self.kinds & {"written", "text"}):
            return "boolean"
        if self._bare_numbers < self.filled or self.symbols or self.kinds == {"text"}:
            return "text"
        if not self.numbers and "float" not in self.kinds:
            return "text"
        if "float" in self.kinds:
            return "text" if self.spellings else "float"
        is_checked = self.values is not None or self.has_huge or "written" not in self.kinds
        return "integer" if is_checked and not self.has_other_spellings else "text"

    @property
    def spellings(self) -> SpelledNumbers | None:
        """None unless some texts are different labels but the same float, as 1.1 and 1.10 are."""
        if self.values is None or not self._spellings:
            return None
        spellings = {spell(number): number for number in self._typed.tolist()} | self._spellings
        if len(spellings) <= len(self.values):
            return None
        by_number: dict[float, list[str]] = {}
        for text, number in spellings.items():
            by_number.setdefault(number, []).append(text)
        # Long integers are different numbers, which only a float confuses.
        alike = [
            texts[:ALIKE_SHOWN]
            for number, texts in sorted(by_number.items())
            if len(texts) > 1 and abs(number) < LARGEST_EXACT_INTEGER
        ]
        return SpelledNumbers(distinct=len(spellings), alike=alike[:ALIKE_SHOWN])

    @property
    def holds_codes(self) -> bool:
        """Whether its whole numbers came as categories, or are padded as postcodes are."""
        is_whole = not (self.votes or self.ambiguous or self._has_sign_or_fraction or self.unit)
        return self._is_category or (self._has_leading_zero and is_whole)

    @property
    def is_measurement(self) -> bool:
        """Whether it has many values, all plain decimals, so that its text is not needed."""
        return self.values is None and set(self.votes) == {"."} and not self.needs_spellings

    @property
    def rests_on_votes(self) -> bool:
        """Whether its decimal mark or its type depends on how many cells have each mark."""
        return len(self.votes) > 1 or len(self.words) + len(self.measures) > FEW_LEVELS

    @property
    def needs_spellings(self) -> bool:
        """Whether its numbers alone would not give back its values as labels or categories."""
        if self._bare_numbers < self.filled or len(self.votes) > 1 or self.symbols:
            return True
        if self.holds_codes:
            return True
        if "float" in self.kinds:
            return self.spellings is not None
        if self.ambiguous and not self.votes:
            # A model that knows the decimal mark may have to read the column again.
            return True
        if not self.numbers:
            # To a model that has the level NA, a column of nothing else is not blank.
            return True
        if self.values is not None and self.has_other_spellings:
            return True
        return self.has_huge and not self.votes

    def notices(self, name: str) -> list[Notice]:
        """Warns where the column could have been read another way."""
        if self.type == "text" and self._bare_numbers * 2 > self.filled:
            message = (
                f"{quote(name)} holds numbers and also text, such as "
                f"{quote(next(iter(self.words + self.measures)))}, so it was read as categories. "
                "If the text stands for a missing number, list it in `read.missing_values`."
            )
        elif self.type == "text" and self._unit_word and self.distinct > 3:
            message = (
                f"{quote(name)} holds numbers followed by {quote(self._unit_word)}, and was read "
                "as categories. Remove the unit to use them as numbers."
            )
        else:
            return []
        return [Notice(code="mixed_values", message=message, columns=[name])]


@dataclass(frozen=True)
class StoragePlan:
    """How a column is stored."""

    is_number: bool
    mark: DecimalMark = "."
    unit: str = ""
    spelled: bool = True
    flag_words: tuple[str, str] | None = None
    """What a boolean column's 0 and 1 are stored as."""

    def serves_for(self, other: "StoragePlan") -> bool:
        """Whether a column stored by this plan has all that the other plan would store."""
        return self in (other, replace(other, spelled=True))


class TypeInference:
    def __init__(self, read: ReadOptions) -> None:
        self.columns: defaultdict[str, Evidence] = defaultdict(Evidence)
        self.rows = 0
        self.notices: dict[str, Notice] = {}
        self._read = read
        self._delimiter: str | None = None

    def add(self, batch: Batch, parsed: Mapping[str, Parsed] | None = None) -> Mapping[str, Parsed]:
        """Takes in the next batch, and gives its columns as `parse_batch` does."""
        parsed = parsed or parse_batch(batch, self._read)
        for name, column in parsed.items():
            self.columns[name].add(column, batch, name)
        self.rows += batch.rows
        self.notices = {notice.code: notice for notice in batch.notices} | self.notices
        self._delimiter = batch.delimiter
        return parsed

    def numeric(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.type == "number"]

    def plans(self, numeric: Collection[str]) -> dict[str, StoragePlan]:
        """Assumes a point where the decimal mark is in doubt, which `check_marks` refuses."""
        marks = self.marks(numeric)
        return {
            name: StoragePlan(True, marks[name] or ".", column.unit, column.needs_spellings)
            if name in marks
            else StoragePlan(is_number=False, flag_words=column.flag_words)
            for name, column in self.columns.items()
        }

    def check_marks(self, numeric: Collection[str], used: Collection[str]) -> None:
        for name, mark in self.marks(numeric).items():
            if mark is None and name in used:
                sign, cell = min(self.columns[name].ambiguous.items())
                raise DataError(
                    "ambiguous_number",
                    f"Column {quote(name)} holds {cell}, and the file does not show whether that "
                    f'"{sign}" is a decimal mark or separates thousands. Set `read.decimal` to the '
                    'decimal mark: "." or ",".',
                )

    def mark_notices(self) -> list[Notice]:
        """Warns of decimal commas beside columns with decimal points, where 1,2 may be a list."""
        marks = self.marks([name for name in self.numeric() if self.columns[name].votes])
        commas = [name for name, mark in marks.items() if mark == ","]
        if not commas or len(commas) == len(marks):
            return []
        return [
            Notice(
                code="mixed_decimal_marks",
                message=f"{quote(name)} was read with a decimal comma, though other columns have "
                "a decimal point. If its values are not numbers, list it in `categorical`.",
                columns=[name],
            )
            for name in commas
        ]

    def readings(self, numeric: Collection[str]) -> dict[str, NumberReading]:
        """Says how each numeric column is read, and whether its decimal mark is beyond doubt."""
        proved, readings = self._proved_marks(numeric), {}
        for name, mark in self.marks(numeric).items():
            column = self.columns[name]
            if column.votes or column.ambiguous:
                is_known = bool(self._read.decimal or column.votes or proved == {mark})
            else:
                # No cell depends on the mark, so the column shares that of its file.
                mark = self._read.decimal or (next(iter(proved)) if len(proved) == 1 else None)
                is_known = mark is not None
            readings[name] = NumberReading(
                decimal=mark or ".",
                decimal_is_known=is_known,
                unit=column.unit,
                has_durations=column.has_durations,
                ambiguous=None if is_known else column.ambiguous.get("."),
                has_both_marks=len(column.votes) > 1 and not self._read.decimal,
            )
        return readings

    def _proved_marks(self, numeric: Collection[str]) -> set[DecimalMark]:
        return {mark for name in numeric for mark, _ in self.columns[name].votes.most_common(1)}

    def proves(self, mark: DecimalMark | None, numeric: Collection[str]) -> bool:
        return mark in self._proved_marks(numeric)

    def marks(self, numeric: Collection[str]) -> Mapping[str, DecimalMark | None]:
        in_file = self._proved_marks(numeric)
        is_grouped = any(self.columns[name].groups_with_points for name in numeric)
        return {name: self._mark(self.columns[name], in_file, is_grouped) for name in numeric}

    def _mark(
        self, column: Evidence, in_file: set[DecimalMark], is_grouped: bool
    ) -> DecimalMark | None:
        """Gives a column's decimal mark, or None if it is in doubt.

        The column's own cells decide, then the file's other columns, then its delimiter.
        """
        if not column.votes and not column.ambiguous:
            return "."
        if self._read.decimal:
            return self._read.decimal
        if column.votes:
            return column.votes.most_common(1)[0][0]
        if "," in column.ambiguous:
            return next(iter(in_file)) if len(in_file) == 1 else None
        if "," not in in_file:
            # Semicolons are usual just where 1.234 is a whole number.
            is_doubtful = self._delimiter == ";" or (column.has_round_group and column.has_whole)
            return "." if in_file or not is_doubtful else None
        return "," if len(in_file) == 1 and (is_grouped or self._delimiter in (";", "\t")) else None


def parse_batch(batch: Batch, read: ReadOptions) -> dict[str, Parsed]:
    codes, mark = read.missing_values, read.decimal or "."
    return {name: parse(cells, codes, mark) for name, cells in batch.columns.items()}

"""The spellings of levels and of dates that both exports recognise, and what both refuse.

The lists come from asking the service's own readers about each candidate, so the two cannot differ.
"""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import product
from typing import NamedTuple

from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.cells import are_numbers
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import ABSENT, layout_of
from models_core.columns.imported import ImportedCategory
from models_core.columns.levels import exact_moment, exact_number
from models_core.columns.parsing import FLAGS, MISSING_WORDS, PADDING
from models_core.errors import DataError, quote
from models_core.table import Label, match_key

LONGEST_NUMERAL = 40

_BOOLEAN_WORDS = {
    "true": {"true", "t", "yes", "y", "on", "1"},
    "false": {"false", "f", "no", "n", "off", "0"},
}
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
MONTH_WORD = "jan"
"""Stands for any month's name in a shape, as 0 does for any digit."""

_WORDS = ("0", "00", "0000", MONTH_WORD)
_SEPARATORS = ("-", "/", ".", " ", ", ")


@dataclass(frozen=True)
class LevelSpellings:
    """Look-ups from trimmed text to a level's index, to be tried in this order.

    Neither target can fold Unicode as the service does, so the usual spellings are listed instead.
    """

    exact: dict[str, int]
    """The texts whose letter case matters: codes for a blank, and levels that differ in it."""
    lowered: dict[str, int]
    """Holds whether the engine lowers every letter or, like SQLite, only A to Z."""
    numerals: dict[str, int]
    """The numbers that are a level or a code, as plain digits with no zeros to spare."""


def spellings(column: CategoryInput) -> LevelSpellings:
    """The usual spellings of the column's levels and blanks."""
    find, names = column.find, [*column.levels, *column.pooled]
    lowered = {"": find("")}
    # An imported model may take a level in another letter case for an unseen one.
    is_exact = isinstance(column, ImportedCategory) and column.matches_case
    folded = [name for name in names if not is_exact or name.lower() == name.upper()]
    for spelling in (spelling for name in folded for spelling in _usual_spellings(name)):
        if (level := column.index.find(spelling.lower())) != UNSEEN:
            lowered[spelling.lower()] = lowered[spelling.translate(_ASCII_LOWER)] = level
    lowered |= {word: find(word) for word in FLAGS if find(word) != UNSEEN}
    if "" in names and are_numbers(column.levels):
        lowered |= dict.fromkeys(sorted(MISSING_WORDS), find(""))
    exact = {
        text: find(text)
        for text in (*names, *column.rules.missing_values)
        # Locales differ in how they lower these two letters.
        if find(text) != lowered.get(text.lower(), UNSEEN) or {"I", "İ"} & set(text)
    }
    numbers = [exact_number(name) for name in names]
    numbers += [Decimal(repr(code)) for code in sorted(column.rules.blank_codes)]
    # SQLite stores a boolean as 1 or 0.
    numbers += [Decimal(digit) for digit, word in enumerate(("false", "true")) if word in lowered]
    numerals = [_numeral(number) for number in numbers if number is not None]
    return LevelSpellings(
        exact, lowered, {numeral: find(numeral) for numeral in numerals if numeral}
    )


def _usual_spellings(name: str) -> Iterator[str]:
    for case in (
        name,
        name.lower(),
        name.upper(),
        name.title(),
        name.capitalize(),
        match_key(name),
    ):
        yield from (case, unicodedata.normalize("NFC", case), unicodedata.normalize("NFD", case))


def moment_spellings(column: CategoryInput) -> dict[str, int]:
    """How databases and libraries write the levels that are dates or times, in lower case."""
    found: dict[str, int] = {}
    for name in (*column.levels, *column.pooled):
        if moment := exact_moment(name):
            whole, _, fraction = (moment if ":" in moment else f"{moment} 00:00:00").partition(".")
            padded = [f"{whole}.{fraction.ljust(digits, '0')}" for digits in (3, 6, 9)]
            for text in (moment, whole, whole[:-3], f"{whole}+00", f"{whole}Z", *padded):
                found |= {form: column.find(form) for form in (text, text.replace(" ", "T"))}
    return {text.lower(): level for text, level in found.items() if level != UNSEEN}


def alike_numerals(column: CategoryInput) -> set[str]:
    """The numbers that several levels spell, as 1.1 and 1.10 do."""
    levels = defaultdict(set)
    for name in (*column.levels, *column.pooled):
        if (number := exact_number(name)) is not None:
            levels[_numeral(number)].add(column.find(name))
    return {numeral for numeral, found in levels.items() if numeral and len(found) > 1}


def boolean_spellings(column: CategoryInput) -> dict[str, list[str]]:
    """For `true` and `false`, the levels that a database would load as that BOOLEAN."""
    names = (*column.levels, *column.pooled)
    return {
        word: [name for name in names if name.lower() in words]
        for word, words in _BOOLEAN_WORDS.items()
    }


def numeral_spellings(column: CategoryInput, numerals: dict[str, int]) -> dict[str, int]:
    """The usual ways to write these numbers, for a target that can only look text up."""
    found: dict[str, int] = {}
    for numeral in numerals:
        whole, _, fraction = numeral.partition(".")
        padded = [f"{whole}.{fraction.ljust(digits, '0')}" for digits in (1, 2, 3)]
        for text in (numeral, f"+{numeral}", f"0{numeral}", repr(float(numeral)), *padded):
            found |= {form: column.find(form) for form in (text, text.replace(".", ","))}
    return {text: level for text, level in found.items() if level != UNSEEN}


def _numeral(number: Decimal) -> str:
    """Gives nothing for a number too long to write out."""
    if abs(number.adjusted()) > LONGEST_NUMERAL:
        return ""
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


class Alphabet(NamedTuple):
    """The characters of any text that the service matches with a level, once it is lowered."""

    stable: str
    """Those that matching leaves as they are."""
    folded: str
    """Those that it changes, joins to another or trims."""


def alphabet(known: LevelSpellings) -> Alphabet:
    keys = " " + "".join(map(match_key, (*known.exact, *known.lowered)))
    keys += f"{string.digits}+-.,_e" if known.numerals else ""
    keys += f"{string.digits}+-.:tz " if any(map(exact_moment, known.lowered)) else ""
    stable = {letter for letter in keys if not unicodedata.combining(letter)} - {"\0"}
    parts = set(unicodedata.normalize("NFKD", keys))
    folded = {form for form, own in _other_forms().items() if own <= parts}
    folded |= {part for part in parts if not part.isascii()} | set(PADDING) - {"\0", " "}
    folded |= {"−", *_other_digits()} if known.numerals else set()
    stable |= {part for part in parts if part.isascii()} - {"\0"}
    return Alphabet("".join(sorted(stable)), "".join(sorted(folded - stable)))


@cache
def _other_forms() -> dict[str, frozenset[str]]:
    """The parts of each character of Unicode's first two planes that matching changes."""
    characters = (chr(point) for point in range(0x80, 0x20000) if not 0xD800 <= point < 0xE000)
    keys = ((character, match_key(character)) for character in characters)
    return {c: frozenset(unicodedata.normalize("NFKD", key)) for c, key in keys if key != c}


@cache
def _other_digits() -> str:
    """Those of other scripts, which spell the same numbers."""
    return "".join(filter(str.isdecimal, map(chr, range(0x80, 0x20000))))


class WordRoles(NamedTuple):
    """Which word, counted from 0, holds each field."""

    year: int
    month: int
    day: int | None
    """None where a month stands for its first day."""


def date_shapes(column: DateCells, language: str) -> dict[WordRoles, list[str]]:
    """The shapes of a date without its time, such as `00/00/0000`, by the roles of their words."""
    reader = column.reader
    if not reader.accepts_iso:
        raise cannot_express(language, f"dates in the format {quote(column.format)}")
    if reader.order is None:
        return {WordRoles(year=0, month=1, day=2): ["0000-00-00"]}
    two_words = product(_WORDS, _SEPARATORS, _WORDS)
    three_words = product(_WORDS, _SEPARATORS, _WORDS, _SEPARATORS, _WORDS)
    shapes = defaultdict(list)
    for shape in map("".join, [*two_words, *three_words]):
        layout = layout_of(shape, reader.order)
        if layout is None or layout.hour != ABSENT:
            continue
        words = [word.span() for word in re.finditer(r"\w+", shape)]
        month = layout.month
        if layout.named_month:
            month = shape.index(MONTH_WORD), shape.index(MONTH_WORD) + len(MONTH_WORD)
        fields = [span for span in (layout.year, month, layout.day) if span != ABSENT]
        if sorted(fields) == words:
            day = None if layout.day == ABSENT else words.index(layout.day)
            shapes[WordRoles(words.index(layout.year), words.index(month), day)].append(shape)
    return dict(shapes)


def cannot_express(language: str, what: str) -> DataError:
    return DataError("not_exportable", f"{language} cannot express {what}. Use format=json.")


def label_type(classes: Sequence[Label], language: str) -> type[Label]:
    """The one type of a column that holds every class."""
    types = {type(label) for label in classes}
    if any(isinstance(label, int) and abs(label) >= 2**63 for label in classes):
        raise cannot_express(language, "class labels that are integers beyond 64 bits")
    if types == {int, float}:
        return float
    if len(types) > 1:
        raise cannot_express(language, "class labels of mixed types")
    return types.pop()

"""The spellings of a category's levels that the exports recognise."""

import string
import unicodedata
from dataclasses import dataclass

from models_core.inputs.category import CategoryInput
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.numerals import MISSING_WORDS, is_number

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True)
class Spellings:
    """Look-ups from trimmed text to a level's index, to be tried in this order.

    Neither target can fold Unicode as the service does, so the usual spellings are listed instead.
    """

    exact: dict[str, int]
    """Only the levels that differ from another in letter case alone."""
    lowered: dict[str, int]
    """Holds whether the engine lowers every letter or, like SQLite, only A to Z."""


def spellings(column: CategoryInput) -> Spellings:
    find = column.index.find
    names = [*column.levels, *column.pooled]
    lowered = {"": find("")}
    for name in names:
        for spelling in _usual_spellings(name):
            level = find(spelling.lower())
            if level != UNSEEN:
                lowered[spelling.lower()] = lowered[spelling.translate(_ASCII_LOWER)] = level
    if "" in names and all(is_number(level) for level in column.levels if level):
        lowered |= dict.fromkeys(sorted(MISSING_WORDS), find(""))
    exact = {name: find(name) for name in names if find(name) != lowered.get(name.lower())}
    # SQLite stores a boolean as 1 or 0.
    for digit, word in (("1", "true"), ("0", "false")):
        if word in lowered:
            lowered.setdefault(digit, lowered[word])
    return Spellings(exact, lowered)


def _usual_spellings(name: str) -> list[str]:
    cases = [name, name.lower(), name.upper(), name.title(), name.capitalize()]
    forms = [unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")]
    number = as_number(name)
    numerals = [] if number is None else [repr(number), repr(number).removesuffix(".0")]
    return [name, *forms, *numerals]


def as_number(name: str) -> float | None:
    try:
        return float(name)
    except ValueError:
        return None

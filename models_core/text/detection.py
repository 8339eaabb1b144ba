"""Tells free text from categories, codes and IDs."""

from collections.abc import Sequence
from statistics import fmean

from models_core.text.ngrams import is_unspaced

LEAST_DISTINCT = 10
MANY_DISTINCT = 200
DISTINCT_SHARE = 0.2
LEAST_WORDS = 2.5
CHARACTERS_IN_A_WORD = 2
"""In a script that is written without spaces."""
EXAMINED_CHARACTERS = 300


def is_free_text(examples: Sequence[str], distinct: int, rows: int) -> bool:
    """Whether the cells have several words each, and too many different values for a category.

    `examples` are some of the `distinct` values that the column has in its non-blank `rows`.
    """
    if not examples or distinct < max(LEAST_DISTINCT, min(DISTINCT_SHARE * rows, MANY_DISTINCT)):
        return False
    return fmean(_count_words(text[:EXAMINED_CHARACTERS]) for text in examples) >= LEAST_WORDS


def _count_words(text: str) -> float:
    """A run without a letter does not count, so a timestamp or a phone number has no words."""
    count = 0.0
    for run in text.split():
        if any(map(str.isalpha, run)):
            count += max(sum(map(is_unspaced, run)) / CHARACTERS_IN_A_WORD, 1)
    return count

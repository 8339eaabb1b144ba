"""Cuts text of any script into words and character n-grams.

A *chunk* is a run of characters between spaces, in folded form. Its *words* are its runs of
letters and digits. Its *grams* are its runs of a few characters, punctuation included, with a
space marking each end. A stored vocabulary depends on these rules, so changing them needs a new
`TextInput.version`.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import add

LONGEST_WORD = 40

# Normalising takes quadratic time in a run of accents, so a long run is cut first.
_RUN = re.compile(r"\S{1,300}")
_CHINESE = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3040-\u30ff"
_THAI_LAO_TIBETAN_MYANMAR_KHMER = "\u0e00-\u109f\u1780-\u17ff"
_HAS_CHINESE = re.compile(f"[{_CHINESE}]")
_UNSPACED = re.compile(f"[{_CHINESE}{_KANA}{_THAI_LAO_TIBETAN_MYANMAR_KHMER}]")
_MOST_REMEMBERED_CHARACTERS = 30_000


def is_unspaced(character: str) -> bool:
    """Whether the character's script is written without spaces between words."""
    return _UNSPACED.fullmatch(character) is not None


class _WordBreaks(dict[int, str]):
    """A table for `str.translate` that leaves spaces between words, and no punctuation.

    A regular expression's `\\w` would break Hindi or Tamil words at each vowel sign.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category[0] in "LMN":
            spaced = f" {character} " if is_unspaced(character) else character
        elif category in ("So", "Sc") or character in "?!":
            spaced = f" {character} "
        else:
            spaced = " "
        if len(self) < _MOST_REMEMBERED_CHARACTERS:
            self[code] = spaced
        return spaced


_WORD_BREAKS = _WordBreaks()


def runs_of(text: str) -> list[str]:
    """The runs of characters between spaces, as they were written."""
    return _RUN.findall(text)


def chunks_of(run: str) -> list[str]:
    """A run in folded form. That is nearly always one chunk, but folding can add a space."""
    return unicodedata.normalize("NFKC", run).casefold().split()


def words_of(chunk: str) -> list[str]:
    """An emoji, a currency sign, `?`, `!` and a character of an unspaced script are each a word."""
    words = chunk.translate(_WORD_BREAKS).split()
    if max(map(len, words), default=0) > LONGEST_WORD:
        return [word[:LONGEST_WORD] for word in words]
    return words


def pairs_of(words: Sequence[str]) -> Iterator[str]:
    return map(" ".join, pairwise(words))


def gram_lengths(chunk: str) -> range:
    """A Chinese character says as much as several letters, so longer runs of them seldom recur."""
    return range(2, 4) if not chunk.isascii() and _HAS_CHINESE.search(chunk) else range(2, 6)


def grams_of(chunk: str) -> list[str]:
    """By length, and then by position."""
    characters = [" ", *chunk, " "]
    grams, latest = [], characters
    for length in gram_lengths(chunk):
        latest = list(map(add, latest, characters[length - 1 :]))
        grams += latest
    return grams


def words_and_grams(run: str) -> tuple[list[str], list[str]]:
    words: list[str] = []
    grams: list[str] = []
    for chunk in chunks_of(run):
        words += words_of(chunk)
        grams += grams_of(chunk)
    return words, grams


def readable(phrase: str) -> str:
    """A word or a pair of words as it would be written: in Chinese, with no space."""
    first, _, second = phrase.partition(" ")
    return first + second if is_unspaced(first) and is_unspaced(second) else phrase

"""Text as word and character n-grams: learning a vocabulary, and a text's TF-IDF vector over it.

A *chunk* is a run of characters between spaces, in folded form. Its *words* are its runs of
letters and digits. Its *grams* are its runs of a few characters, punctuation included, with a
space marking each end. A stored vocabulary depends on these rules, so changing them needs a new
`TextInput.version`.
"""

import math
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import add
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Codes, Floats, Ints

LONGEST_WORD = 40

# Normalising takes quadratic time in a run of accents, so a long run is cut first.
_RUN = re.compile(r"\S{1,300}")
_CHINESE = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3040-\u30ff"
_THAI_LAO_TIBETAN_MYANMAR_KHMER = "\u0e00-\u109f\u1780-\u17ff"
_HAS_CHINESE = re.compile(f"[{_CHINESE}]")
_UNSPACED = re.compile(f"[{_CHINESE}{_KANA}{_THAI_LAO_TIBETAN_MYANMAR_KHMER}]")
_MOST_REMEMBERED_CHARACTERS = 30_000

LEAST_DISTINCT = 10
MANY_DISTINCT = 200
DISTINCT_SHARE = 0.2
LEAST_WORDS = 2.5
CHARACTERS_IN_A_WORD = 2
"""In a script that is written without spaces."""
EXAMINED_CHARACTERS = 300

MOST_REMEMBERED_RUNS = 20_000
LONGEST_REMEMBERED_RUN = 20

MOST_TERMS = 500_000
MOST_COUNTED_TERMS = 1_200_000
SAMPLE_CHARACTERS = 12_000_000
LONGEST_SAMPLED_TEXT = 50_000
SMALL_VOCABULARY = 50_000
"""Up to this many terms, even those of a single text are kept, as there is little else to go on."""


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
    """Each two neighbouring words."""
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
    """The words and the character n-grams of a run of text."""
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


@dataclass(slots=True)
class _KnownRun:
    """What the vocabulary makes of the characters between two spaces."""

    words: list[str]
    indices: "array[int]"
    """Of its known words and grams, as often as each occurs."""
    unknown_words: int
    unknown_grams: int


class Vocabulary:
    """The terms are the *phrases*, which are words and pairs of words, and then the grams.

    A term's value is (1 + log count) × IDF, and the phrases and the grams are each scaled to
    length 1. An unknown term adds to that length as the rarest would, so a text that is mostly
    unknown gives a weak score and not a confident one.
    """

    def __init__(
        self, phrases: Sequence[str], grams: Sequence[str], counts: NDArray[np.int32], texts: int
    ) -> None:
        """`counts` has, for each term, how many of the `texts` hold it."""
        self.phrases = phrases
        self.grams = grams
        self.counts = counts
        self.texts = texts
        self._idf = 1 + np.log((1 + texts) / (1 + counts))
        self._unknown_square = float(1 + np.log((1 + texts) / 2)) ** 2
        self._runs: dict[str, _KnownRun] = {}

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple[object, ...]]:
        return Vocabulary, (self.phrases, self.grams, self.counts, self.texts)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def phrase_index(self) -> dict[str, int]:
        return {phrase: at for at, phrase in enumerate(self.phrases)}

    @cached_property
    def gram_index(self) -> dict[str, int]:
        return {gram: at for at, gram in enumerate(self.grams, len(self.phrases))}

    def commonest(self, size: int) -> "Vocabulary":
        """At most this many of the terms, in the same order."""
        if len(self) <= size:
            return self
        kept = np.sort(np.argsort(-self.counts, kind="stable")[:size]).tolist()
        first_gram = len(self.phrases)
        phrases = [self.phrases[at] for at in kept if at < first_gram]
        grams = [self.grams[at - first_gram] for at in kept if at >= first_gram]
        return Vocabulary(phrases, grams, self.counts[kept], self.texts)

    def vector(self, text: str) -> tuple[Ints, Floats]:
        """The indices of the text's known terms in ascending order, and their values.

        A text is short, so the time goes by the number of calls to NumPy and not by their size.
        """
        found, unknown_phrases, unknown_grams = self._occurrences(text)
        found.sort()
        # The two bounds make the first and the last term begin and end with a change too.
        ends = (found[1:] != found[:-1]).nonzero()[0]
        terms = found.take(ends[1:]).astype(np.intp)
        values: Floats = np.log(ends[1:] - ends[:-1])
        values += 1.0
        values *= self._idf.take(terms)
        first_gram = terms.searchsorted(len(self.phrases))
        self._normalise(values[:first_gram], unknown_phrases)
        self._normalise(values[first_gram:], unknown_grams)
        return terms, values

    def knows_a_word_of(self, text: str) -> bool:
        return any(run.unknown_words < len(run.words) for run in map(self._read, runs_of(text)))

    def is_mostly_unknown(self, text: str) -> bool:
        runs = list(map(self._read, runs_of(text)))
        return 2 * sum(run.unknown_words for run in runs) > sum(len(run.words) for run in runs)

    def _normalise(self, values: Floats, unknown: int) -> None:
        values /= math.sqrt(float(values.dot(values)) + unknown * self._unknown_square)

    def _occurrences(self, text: str) -> tuple[Codes, int, int]:
        """The index of each known term as often as it occurs, and a bound below and above them.

        It also counts the unknown phrases and the unknown grams.
        """
        words: list[str] = []
        indices = array("i", (-1, len(self)))
        unknown_phrases = unknown_grams = 0
        for run in map(self._read, runs_of(text)):
            words += run.words
            indices += run.indices
            unknown_phrases += run.unknown_words
            unknown_grams += run.unknown_grams
        for index in map(self.phrase_index.get, pairs_of(words)):
            if index is None:
                unknown_phrases += 1
            else:
                indices.append(index)
        return np.frombuffer(indices, np.int32), unknown_phrases, unknown_grams

    def _read(self, spelling: str) -> _KnownRun:
        """Most runs recur, so they are kept."""
        if run := self._runs.get(spelling):
            return run
        words, grams = words_and_grams(spelling)
        known_words = [at for at in map(self.phrase_index.get, words) if at is not None]
        known_grams = [at for at in map(self.gram_index.get, grams) if at is not None]
        run = _KnownRun(
            words,
            indices=array("i", known_words + known_grams),
            unknown_words=len(words) - len(known_words),
            unknown_grams=len(grams) - len(known_grams),
        )
        if len(spelling) <= LONGEST_REMEMBERED_RUN:
            if len(self._runs) >= MOST_REMEMBERED_RUNS:
                self._runs.clear()
            self._runs[spelling] = run
        return run


@dataclass(frozen=True)
class TextSample:
    """The texts with the lowest random draws, up to SAMPLE_CHARACTERS, in the order of the draws.

    A row's draw does not depend on the blocks, and so neither does the sample.
    """

    draws: NDArray[np.uint64]
    texts: list[str]
    rows: int
    """How many rows there are in all, sampled or not."""
    characters: int
    """How many characters those rows hold."""

    @classmethod
    def of(cls, texts: Sequence[str], draws: NDArray[np.uint64]) -> Self:
        beginnings = [text[:LONGEST_SAMPLED_TEXT] for text in texts]
        return cls._lowest(draws, beginnings, len(texts), sum(map(len, texts)))

    def __add__(self, other: Self) -> Self:
        draws = np.concatenate([self.draws, other.draws])
        rows, characters = self.rows + other.rows, self.characters + other.characters
        return self._lowest(draws, self.texts + other.texts, rows, characters)

    @property
    def mean_length(self) -> float:
        return self.characters / max(self.rows, 1)

    @classmethod
    def _lowest(
        cls, draws: NDArray[np.uint64], texts: list[str], rows: int, characters: int
    ) -> Self:
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        order = np.argsort(draws)
        order = order[lengths[order] > 0]
        # The text that crosses the limit stays, so that no later one can take its place.
        kept = order[np.cumsum(lengths[order]) - lengths[order] < SAMPLE_CHARACTERS]
        return cls(draws[kept], [texts[at] for at in kept.tolist()], rows, characters)


def learn_vocabulary(texts: Sequence[str]) -> Vocabulary:
    """The terms that most texts hold, up to MOST_TERMS, in alphabetical order."""
    phrases, grams = _count_texts_by_term(texts)
    least = 1 if len(phrases) + len(grams) <= SMALL_VOCABULARY else 2
    kept_phrases = sorted(term for term, count in phrases.items() if count >= least)
    kept_grams = sorted(term for term, count in grams.items() if count >= least)
    counts = np.array([*map(phrases.get, kept_phrases), *map(grams.get, kept_grams)], np.int32)
    return Vocabulary(kept_phrases, kept_grams, counts, len(texts)).commonest(MOST_TERMS)


def _count_texts_by_term(texts: Sequence[str]) -> tuple[Counter[str], Counter[str]]:
    """For the phrases and for the grams. If there are too many to count, the rarest start again."""
    read = lru_cache(MOST_REMEMBERED_RUNS // 2)(words_and_grams)
    phrases: Counter[str] = Counter()
    grams: Counter[str] = Counter()
    for text in texts:
        words: list[str] = []
        own_grams: set[str] = set()
        for run in runs_of(text):
            run_words, run_grams = (
                read(run) if len(run) <= LONGEST_REMEMBERED_RUN else words_and_grams(run)
            )
            words += run_words
            own_grams.update(run_grams)
        phrases.update({*words, *pairs_of(words)})
        grams.update(own_grams)
        if len(phrases) + len(grams) > MOST_COUNTED_TERMS:
            least = 2
            while len(phrases) + len(grams) > MOST_COUNTED_TERMS // 2:
                phrases, grams = _at_least(phrases, least), _at_least(grams, least)
                least += 1
    return phrases, grams


def _at_least(counts: Counter[str], least: int) -> Counter[str]:
    return Counter({term: count for term, count in counts.items() if count >= least})

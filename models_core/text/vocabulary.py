"""Turns a text into its TF-IDF vector over a fixed list of terms."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Codes, Floats, Ints
from models_core.text.ngrams import pairs_of, runs_of, words_and_grams

MOST_REMEMBERED_RUNS = 20_000
LONGEST_REMEMBERED_RUN = 20


@dataclass(slots=True)
class _Run:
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
        self._runs: dict[str, _Run] = {}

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

    def _read(self, spelling: str) -> _Run:
        """Most runs recur, so they are kept."""
        if run := self._runs.get(spelling):
            return run
        words, grams = words_and_grams(spelling)
        known_words = [at for at in map(self.phrase_index.get, words) if at is not None]
        known_grams = [at for at in map(self.gram_index.get, grams) if at is not None]
        run = _Run(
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

"""Turns a text into its TF-IDF vector over a fixed list of terms."""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Codes, Floats
from models_core.text.ngrams import pairs_of, runs_of, words_and_grams

MOST_REMEMBERED_RUNS = 20_000
LONGEST_REMEMBERED_RUN = 20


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
        self.unknown_phrase = len(self)
        self.unknown_gram = len(self) + 1
        self._idf = 1 + np.log((1 + texts) / (1 + counts))
        self._unknown_square = float(1 + np.log((1 + texts) / 2)) ** 2
        self._boundaries = np.array([len(phrases), self.unknown_phrase, self.unknown_gram])
        self._runs: dict[str, tuple[list[str], bytes]] = {}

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

    def vector(self, text: str) -> tuple[Codes, Floats]:
        """The indices of the text's known terms in ascending order, and their values."""
        found = np.sort(self._occurrences(text))
        _, known, known_or_phrase = found.searchsorted(self._boundaries).tolist()
        if not known:
            return found[:0], np.zeros(0)
        is_edge = np.ones(known + 1, dtype=np.bool_)
        np.not_equal(found[1:known], found[: known - 1], out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        terms = found[edges[:-1]]
        values = (1 + np.log(edges[1:] - edges[:-1])) * self._idf[terms]
        first_gram = terms.searchsorted(len(self.phrases))
        self._normalise(values[:first_gram], unknown=known_or_phrase - known)
        self._normalise(values[first_gram:], unknown=len(found) - known_or_phrase)
        return terms, values

    def knows_a_word_of(self, text: str) -> bool:
        known = self.phrase_index
        return any(word in known for run in runs_of(text) for word in self._read(run)[0])

    def is_mostly_unknown(self, text: str) -> bool:
        words = [word for run in runs_of(text) for word in self._read(run)[0]]
        return 2 * sum(map(self.phrase_index.__contains__, words)) < len(words)

    def _normalise(self, values: Floats, unknown: int) -> None:
        values /= (values.dot(values) + unknown * self._unknown_square) ** 0.5

    def _occurrences(self, text: str) -> Codes:
        """The index of each term of the text, as often as it occurs."""
        words: list[str] = []
        pieces = []
        for run in runs_of(text):
            own_words, indices = self._runs.get(run) or self._read(run)
            words += own_words
            pieces.append(indices)
        pairs = map(self.phrase_index.get, pairs_of(words), repeat(self.unknown_phrase))
        pieces.append(np.fromiter(pairs, np.int32).tobytes())
        return np.frombuffer(b"".join(pieces), np.int32)

    def _read(self, run: str) -> tuple[list[str], bytes]:
        """A run's words, and the indices of its words and grams. Most runs recur, so it is kept."""
        if found := self._runs.get(run):
            return found
        words, grams = words_and_grams(run)
        indices = [
            *map(self.phrase_index.get, words, repeat(self.unknown_phrase)),
            *map(self.gram_index.get, grams, repeat(self.unknown_gram)),
        ]
        found = words, np.array(indices, dtype=np.int32).tobytes()
        if len(run) <= LONGEST_REMEMBERED_RUN:
            if len(self._runs) >= MOST_REMEMBERED_RUNS:
                self._runs.clear()
            self._runs[run] = found
        return found

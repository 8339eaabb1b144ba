"""Learns a vocabulary from a seeded sample of the training texts, in bounded time and memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models_core.text.ngrams import pairs_of, runs_of, words_and_grams
from models_core.text.vocabulary import LONGEST_REMEMBERED_RUN, MOST_REMEMBERED_RUNS, Vocabulary

MOST_TERMS = 500_000
MOST_COUNTED_TERMS = 1_200_000
SAMPLE_CHARACTERS = 12_000_000
LONGEST_SAMPLED_TEXT = 50_000
SMALL_VOCABULARY = 50_000
"""Up to this many terms, even those of a single text are kept, as there is little else to go on."""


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

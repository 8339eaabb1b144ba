"""Shares a text's effect on one score among its words."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from models_core.text.ngrams import (
    chunks_of,
    gram_lengths,
    grams_of,
    is_unspaced,
    pairs_of,
    runs_of,
    words_of,
)
from models_core.text.vocabulary import Vocabulary
from models_core.text.weights import TermWeights

LONGEST_GROUP = 6


@dataclass
class _Word:
    """One occurrence of a word, and what it has been credited with."""

    spelling: str
    effect: float = 0.0
    bond: float = 0.0
    """The size of the effect of its pair with the next word."""


def word_effects(
    vocabulary: Vocabulary, weights: TermWeights, text: str, score: int
) -> list[tuple[str, float]]:
    """Each word with its share, the largest in size first. The shares add up to the effect.

    A pair's effect goes half to each of its words, and a gram's to the words of its characters.
    """
    terms, values = vocabulary.vector(text)
    effects = dict(
        zip(terms.tolist(), (values * weights.of_score(score, terms)).tolist(), strict=True)
    )
    chunks = [chunk for run in runs_of(text) for chunk in chunks_of(run)]
    words_by_chunk = [[_Word(word) for word in words_of(chunk)] for chunk in chunks]
    words = list(chain.from_iterable(words_by_chunk))
    spellings = [word.spelling for word in words]

    phrases = Counter(chain(spellings, pairs_of(spellings)))
    by_phrase = _effect_of_each(phrases, vocabulary.phrase_index, effects)
    for word in words:
        word.effect += by_phrase[word.spelling]
    for pair, (first, second) in zip(pairs_of(spellings), pairwise(words), strict=True):
        first.effect += by_phrase[pair] / 2
        second.effect += by_phrase[pair] / 2
        first.bond = abs(by_phrase[pair])

    grams = Counter(chain.from_iterable(map(grams_of, chunks)))
    by_gram = _effect_of_each(grams, vocabulary.gram_index, effects)
    totals: dict[str, float] = defaultdict(float)
    for chunk, own_words in zip(chunks, words_by_chunk, strict=True):
        # A chunk of punctuation alone, such as ":)", stands as a word of its own.
        credited = own_words or [_Word(chunk)]
        _credit_grams(chunk, credited, by_gram)
        for word in _grouped(credited):
            totals[word.spelling] += word.effect
    moving = ((word, effect) for word, effect in totals.items() if effect)
    return sorted(moving, key=lambda entry: -abs(entry[1]))


def _effect_of_each(
    counts: Counter[str], index: dict[str, int], effects: dict[int, float]
) -> dict[str, float]:
    """The effect of one occurrence of each term."""
    return {
        term: effects[index[term]] / count if term in index else 0.0
        for term, count in counts.items()
    }


def _credit_grams(chunk: str, words: list[_Word], by_gram: dict[str, float]) -> None:
    padded = f" {chunk} "
    # Each character belongs to the last word that starts at or before it, or else to the first.
    owners: list[_Word] = []
    owner, position = words[0], 0
    for word in words:
        start = padded.index(word.spelling, position)
        owners += [owner] * (start - len(owners))
        owner, position = word, start + len(word.spelling)
    owners += [owner] * (len(padded) - len(owners))
    for length in gram_lengths(chunk):
        for start in range(len(padded) - length + 1):
            if effect := by_gram[padded[start : start + length]]:
                for word in owners[start : start + length]:
                    word.effect += effect / length


def _grouped(words: list[_Word]) -> Iterator[_Word]:
    """Joins the characters of an unspaced script into words, as far as the model knows them.

    Two characters stay apart where their pair has less than half the effect of a pair beside it.
    """
    bonds = [0.0, *(word.bond for word in words[:-1]), 0.0]
    group = words[0]
    for at, word in enumerate(words[1:], 1):
        if (
            is_unspaced(group.spelling[-1])
            and is_unspaced(word.spelling)
            and bonds[at] > max(bonds[at - 1], bonds[at + 1]) / 2
            and len(group.spelling) < LONGEST_GROUP
        ):
            group = _Word(group.spelling + word.spelling, group.effect + word.effect)
        else:
            yield group
            group = word
    yield group

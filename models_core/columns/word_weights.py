"""The weights of a text column: their stored form, and each word's share of a score."""

import base64
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from models_core.arrays import Floats, Ints
from models_core.columns.ngrams import (
    MOST_TERMS,
    Vocabulary,
    chunks_of,
    gram_lengths,
    grams_of,
    is_unspaced,
    pairs_of,
    runs_of,
    words_of,
)
from models_core.records import Record

MOST_WEIGHTS = 100_000_000
"""Terms × scores, over all of a model's text columns."""
LARGEST_LEVEL = 127
FINEST_STEP = 1 / 2_000
"""Relative to the largest weight. It turns most weights of most classes to 0, which packs well."""
CHUNK_TERMS = 4_096
MOST_MULTIPLIED_WEIGHTS = 100_000

MOST_TERM_BYTES = 1 << 26

LARGEST_SCALE = 1e200

LONGEST_GROUP = 6


@dataclass(frozen=True, eq=False)
class TermWeights:
    """A term's weight in a score is `levels[term, score] × steps[term] × scale`."""

    levels: NDArray[np.int8]
    steps: NDArray[np.float32]
    scale: float

    @classmethod
    def rounded(cls, weights: NDArray[np.float32], unit: float) -> Self:
        """From terms × scores, in multiples of `unit`. A lone score keeps single precision."""
        sizes = np.maximum(weights.max(axis=1), -weights.min(axis=1))
        largest = float(sizes.max(initial=0)) or 1.0
        steps = sizes / LARGEST_LEVEL
        if weights.shape[1] > 1:
            steps = np.maximum(steps, FINEST_STEP * largest)
        divisors = np.where(steps > 0, steps, 1)[:, None]
        levels = np.empty(weights.shape, dtype=np.int8)
        for start in range(0, len(weights), CHUNK_TERMS):
            chunk = slice(start, start + CHUNK_TERMS)
            levels[chunk] = np.rint(weights[chunk] / divisors[chunk])
        return cls(levels, steps / np.float32(largest), unit * largest)

    def scores(self, terms: Ints, values: Floats) -> Floats:
        """What one text's vector adds to each score."""
        sizes, levels = values * self.steps.take(terms), self.levels.take(terms, axis=0)
        if levels.size <= MOST_MULTIPLIED_WEIGHTS:
            scores: Floats = sizes.dot(levels.astype(np.float64))
        else:
            # It is slower, but wakes no thread and makes no copy in double precision.
            scores = np.einsum("t,tk->k", sizes, levels)
        return scores * self.scale

    def of_score(self, score: int, terms: Ints | slice = slice(None)) -> Floats:
        levels = self.levels[terms, score].astype(np.float64)
        return levels * self.steps[terms] * self.scale

    @cached_property
    def nonzero_counts(self) -> Ints:
        """For each score, how many terms have a weight."""
        counts = np.zeros(self.levels.shape[1], dtype=np.intp)
        for start in range(0, len(self.levels), CHUNK_TERMS):
            counts += np.count_nonzero(self.levels[start : start + CHUNK_TERMS], axis=0)
        return counts


def pack_array(array: NDArray[Any], dtype: str) -> str:
    """`dtype` names the byte order too, such as "<i4"."""
    return _pack(np.ascontiguousarray(array, dtype=dtype).tobytes())


def unpack_array(packed: str, dtype: str, count: int) -> NDArray[Any]:
    """Raises ValueError unless it holds exactly this many numbers."""
    size = count * np.dtype(dtype).itemsize
    content = _unpack(packed, size)
    if len(content) != size:
        raise ValueError("a packed array is too short")
    return np.frombuffer(content, dtype)


def pack_terms(terms: Sequence[str]) -> str:
    """No term holds a line break, so one ends each."""
    return _pack("".join(f"{term}\n" for term in terms).encode(errors="surrogatepass"))


def unpack_terms(packed: str, most: int) -> list[str]:
    """A vocabulary from its stored form, refused if it has more than `most` terms."""
    content = _unpack(packed, MOST_TERM_BYTES)
    if content.count(b"\n") > most:
        raise ValueError(f"a vocabulary has more than {most:,} terms")
    return content.decode(errors="surrogatepass").split("\n")[:-1]


def _pack(content: bytes) -> str:
    # Weights have few repeated runs, so a harder search costs much and gains little.
    return base64.b64encode(zlib.compress(content, level=2)).decode()


def _unpack(packed: str, most: int) -> bytes:
    """Stops at `most` bytes, since an imported model could otherwise unpack to any size."""
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(base64.b64decode(packed, validate=True), most + 1)
    except zlib.error as error:
        raise ValueError(f"a packed list is damaged ({error})") from None
    if len(content) > most or not inflater.eof:
        raise ValueError("a packed list is too long, or cut short")
    return content


class PackedVocabulary(Record):
    """The terms are the phrases and then the grams. Each list is zlib-compressed, in base64."""

    phrases: str
    """Words and pairs of words in UTF-8, each ended by a line break."""
    grams: str
    """Runs of 2 to 5 characters, in the same form."""
    counts: str
    """For each term, how many of `texts` hold it, as a little-endian 32-bit integer."""
    texts: int = Field(ge=0, lt=2**31)
    """How many training texts the vocabulary was learnt from."""

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        return cls(
            phrases=pack_terms(vocabulary.phrases),
            grams=pack_terms(vocabulary.grams),
            counts=pack_array(vocabulary.counts, "<i4"),
            texts=vocabulary.texts,
        )

    def unpack(self) -> Vocabulary:
        phrases = unpack_terms(self.phrases, MOST_TERMS)
        grams = unpack_terms(self.grams, MOST_TERMS - len(phrases))
        counts = unpack_array(self.counts, "<i4", len(phrases) + len(grams))
        if not ((counts > 0) & (counts <= self.texts)).all():
            raise ValueError("`counts` must lie between 1 and `texts`")
        return Vocabulary(phrases, grams, counts, self.texts)


class PackedWeights(Record):
    """A term's weight in a score is its level × its step × `scale`."""

    scores: int = Field(ge=1, le=MOST_WEIGHTS)
    """How many scores the model has."""
    levels: str
    """Terms × scores, as signed bytes, zlib-compressed and in base64."""
    steps: str
    """For each term, a little-endian 32-bit float from 0 to 1, packed in the same way."""
    scale: float = Field(ge=0, le=LARGEST_SCALE)
    """A factor on every weight."""

    @classmethod
    def of(cls, weights: TermWeights) -> Self:
        return cls(
            scores=weights.levels.shape[1],
            levels=pack_array(weights.levels, "i1"),
            steps=pack_array(weights.steps, "<f4"),
            scale=weights.scale,
        )

    def unpack(self, terms: int) -> TermWeights:
        if terms * self.scores > MOST_WEIGHTS:
            raise ValueError(f"a text column may have at most {MOST_WEIGHTS:,} weights")
        steps = unpack_array(self.steps, "<f4", terms)
        if not ((steps >= 0) & (steps <= 1)).all():
            raise ValueError("`steps` must lie between 0 and 1")
        levels = unpack_array(self.levels, "i1", terms * self.scores)
        return TermWeights(levels.reshape(terms, self.scores), steps, self.scale)


@dataclass
class _Occurrence:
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
    words_by_chunk = [[_Occurrence(word) for word in words_of(chunk)] for chunk in chunks]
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
        credited = own_words or [_Occurrence(chunk)]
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


def _credit_grams(chunk: str, words: list[_Occurrence], by_gram: dict[str, float]) -> None:
    padded = f" {chunk} "
    # Each character belongs to the last word that starts at or before it, or else to the first.
    owners: list[_Occurrence] = []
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


def _grouped(words: list[_Occurrence]) -> Iterator[_Occurrence]:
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
            group = _Occurrence(group.spelling + word.spelling, group.effect + word.effect)
        else:
            yield group
            group = word
    yield group

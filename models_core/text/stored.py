"""The form in which a text column's vocabulary and weights stand in a model's JSON."""

from typing import Self

from pydantic import Field

from models_core.records.record import Record
from models_core.text.counting import MOST_TERMS
from models_core.text.packing import pack_array, pack_terms, unpack_array, unpack_terms
from models_core.text.vocabulary import Vocabulary
from models_core.text.weights import MOST_WEIGHTS, TermWeights

LARGEST_SCALE = 1e200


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

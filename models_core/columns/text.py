"""The kind `text`: word and character n-grams with TF-IDF.

Its terms are far too many for the predictor's lists. So it has no encoded columns, and holds its
own weights, packed.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field, model_validator

from models_core.arrays import Floats
from models_core.blocks import draws
from models_core.columns.axis import DatePart
from models_core.columns.base import (
    UNSEEN,
    Column,
    Dense,
    Input,
    InputWarning,
    Json,
    Values,
    Watched,
)
from models_core.columns.cells import Cell, as_label
from models_core.columns.ngrams import TextSample, Vocabulary, learn_vocabulary, readable
from models_core.columns.parsing import PADDING, is_missing
from models_core.columns.word_weights import (
    PackedVocabulary,
    PackedWeights,
    TermWeights,
    word_effects,
)
from models_core.options import ColumnOptions
from models_core.table import Coded, Table, level_name

_TURN = threading.Lock()


class TextInput(Input):
    kind: Literal["text"] = "text"
    """The kind of column."""
    version: Literal[1] = 1
    """The version of the rules that cut a text into terms, and of their packing."""
    vocabulary: PackedVocabulary
    """The terms, which are words and parts of words from the training rows."""
    weights: PackedWeights | None = None
    """What each term adds to each score. It is null only until the fit."""
    mean_length: float = Field(0.0, ge=0)
    """The mean number of characters in a training cell."""
    importance: float = Field(0.0, ge=0)
    """The standard deviation of the column's effect on a score, over the training rows."""

    holds_numbers: ClassVar[bool] = False
    has_words: ClassVar[bool] = True
    watched_mean: ClassVar[str] = "mean length"
    unseen_values: ClassVar[str] = "texts of mostly unknown words"

    @cached_property
    def terms(self) -> Vocabulary:
        return self.vocabulary.unpack()

    @cached_property
    def term_weights(self) -> TermWeights:
        if self.weights is None:
            raise ValueError("a text column needs `weights`")
        return self.weights.unpack(len(self.terms))

    @model_validator(mode="after")
    def _check_that_it_unpacks(self) -> Self:
        """An imported model must fail now, and not when it scores."""
        if self.weights is not None:
            _ = self.term_weights
        return self

    # Learning

    @classmethod
    def accumulate(cls, column: Column) -> TextSample:
        texts = _texts_of(cast(Coded, column.cells)).tolist()
        return TextSample.of(texts, draws(column.serials, column.seed))

    @classmethod
    def from_stats(cls, name: str, stats: TextSample, options: ColumnOptions | None) -> Self:
        vocabulary = PackedVocabulary.of(learn_vocabulary(stats.texts))
        return cls(name=name, vocabulary=vocabulary, mean_length=stats.mean_length)

    def with_commonest_terms(self, size: int) -> Self:
        """The column, before its fit, with at most this many terms."""
        if len(self.terms) <= size:
            return self
        vocabulary = PackedVocabulary.of(self.terms.commonest(size))
        return type(self)(name=self.name, vocabulary=vocabulary, mean_length=self.mean_length)

    def with_weights(self, weights: TermWeights, importance: float) -> Self:
        return type(self)(
            name=self.name,
            vocabulary=self.vocabulary,
            weights=PackedWeights.of(weights),
            mean_length=self.mean_length,
            importance=importance,
        )

    # Reading

    def values(self, table: Table) -> Values:
        """Each row's text, in an array of objects, with "" for a blank."""
        return _texts_of(table.categories(self.name))

    def read(self, cell: Cell) -> str:
        label = as_label(cell, (), self.rules)
        return "" if label is None else _tidy(level_name(label))

    def variable(self, values: Any, part: DatePart | None) -> Any:
        """UNSEEN for a text in which no word is known, and otherwise 0."""
        if isinstance(values, np.ndarray):
            return [self.variable(text, part) for text in values.tolist()]
        return UNSEEN if values and not self.terms.knows_a_word_of(values) else 0

    @property
    def plausible_range(self) -> tuple[float, float]:
        return 0, 0

    def far_warning(self, cell: Cell) -> InputWarning:
        remedy = (
            "Their scores rest on parts of words, or on nothing. Check the column and its "
            "language, or train again with such texts."
        )
        return InputWarning("unknown_words", "Texts with no word seen in training", remedy)

    # Encoding and scoring

    def column_names(self) -> list[str]:
        return []

    def encode(self, values: Values) -> Dense:
        return Dense(np.zeros((len(values), 0)))

    def average(self) -> Floats:
        """It is empty, so explanations are measured from a blank, and the words add up."""
        return np.zeros(0)

    def fits_scores(self, count: int) -> bool:
        return self.weights is not None and self.weights.scores == count

    def effect(self, weights: Floats) -> Callable[[Values], Floats]:
        return self._effects

    def _effects(self, values: Values) -> Floats:
        vocabulary, weights = self.terms, self.term_weights
        effects = np.empty((len(values), weights.levels.shape[1]))
        first_rows: dict[str, int] = {}
        for row, text in enumerate(values.tolist()):
            first = first_rows.setdefault(text, row)
            effects[row] = (
                effects[first] if first < row else weights.scores(*vocabulary.vector(text))
            )
        return effects

    # Describing

    @property
    def term_count(self) -> int:
        return len(self.terms)

    def word_effects(self, text: str, score: int) -> list[tuple[str, float]]:
        """Each word's share of the text's effect on one score, the largest in size first."""
        return word_effects(self.terms, self.term_weights, text, score)

    def strongest_words(self, count: int) -> list[list[tuple[str, float]]]:
        """For each score, the words and pairs that raise it most, with their weights.

        A lone score speaks for both sides, so it also gets those that lower it most, which come
        last.
        """
        phrases, scores = self.terms.phrases, self.term_weights.levels.shape[1]
        strongest = []
        for score in range(scores):
            weights = self.term_weights.of_score(score, slice(len(phrases)))
            chosen = _largest_positive(weights, count)
            if scores == 1:
                chosen += reversed(_largest_positive(-weights, count))
            strongest.append([(readable(phrases[at]), float(weights[at])) for at in chosen])
        return strongest

    def ranked_terms(self, score: int, places: slice) -> list[tuple[str, float]]:
        """Some of the names and weights of a score's non-zero terms, ranked by size."""
        weights = self.term_weights.of_score(score)
        nonzero = np.flatnonzero(self.term_weights.levels[:, score])
        ranked = nonzero[np.argsort(-np.abs(weights[nonzero]), kind="stable")]
        return [(self._term_name(at), float(weights[at])) for at in ranked[places].tolist()]

    def _term_name(self, at: int) -> str:
        """Such as `notes:late fee` for a phrase, and `notes:[ fee]` for a gram."""
        phrases, grams = self.terms.phrases, self.terms.grams
        term = readable(phrases[at]) if at < len(phrases) else f"[{grams[at - len(phrases)]}]"
        return f"{self.name}:{term}"

    def typical_value(self) -> Any:
        return ""

    def example(self) -> str:
        """The commonest word."""
        phrases = self.terms.phrases
        return phrases[int(self.terms.counts[: len(phrases)].argmax())] if phrases else ""

    def json_schema(self) -> Json:
        return {"type": ["string", "number", "boolean", "null"], "description": "Free text."}

    def cells_of(self, values: Values) -> list[str]:
        """Blanks, since a model's sample of rows must hold no training text."""
        return [""] * len(values)

    # Monitoring

    def watch(self, values: Values, table: Table) -> Watched:
        """Lengths are counted. A change of subject shows in the predictions."""
        texts = values.tolist()
        lengths = np.array([len(text) for text in texts], dtype=np.float64)
        is_unseen = np.array([self.terms.is_mostly_unknown(text) for text in texts], np.bool_)
        return Watched(lengths, lengths == 0, is_unseen)


def text_inputs(inputs: Sequence[Input]) -> list[TextInput]:
    return [column for column in inputs if isinstance(column, TextInput)]


def taking_turns(inputs: Sequence[Input]) -> AbstractContextManager[object]:
    """Lets one thread at a time work on a block's texts.

    That work needs the GIL between many short calls that release it, so threads would only spend
    their time on handing it over.
    """
    return _TURN if text_inputs(inputs) else nullcontext()


def _tidy(text: str) -> str:
    """A cell such as NA is a blank, since some routes read it as one before it gets here."""
    text = text.strip().strip(PADDING)
    return "" if is_missing(text) else text


def _texts_of(column: Coded) -> Values:
    # Some rows of a block share all its levels, and only those in use are worth tidying.
    codes, places = np.unique(column.codes, return_inverse=True)
    texts = [_tidy(level_name(column.levels[code])) if code >= 0 else "" for code in codes.tolist()]
    return np.array(texts, dtype=object)[places]


def _largest_positive(weights: Floats, count: int) -> list[int]:
    positive = np.flatnonzero(weights > 0)
    largest: list[int] = positive[np.argsort(-weights[positive], kind="stable")[:count]].tolist()
    return largest

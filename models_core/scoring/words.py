"""What a model tells of the words and levels that are too many for its `parameters`."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Self, cast

import numpy as np

from models_core.columns.category import packed_inputs
from models_core.columns.text import TextInput, text_inputs
from models_core.predictor import Predictor
from models_core.records import Record, Summary, TermEstimate
from models_core.scoring.lowering import InputValues

TERMS_IN_A_PAGE = 1_000
MOST_TERMS_IN_A_PAGE = 10_000
MOST_WORDS = 10
WORD_BYTES = 100
"""About the most that one word takes in a reply."""

RowWords = dict[str, dict[str, float]]
"""By text column and then by word: what the word adds to a score."""


def moving_words(
    predictor: Predictor, values: InputValues, scores: Sequence[int]
) -> list[RowWords]:
    """For each row, the words that moved the one of its scores that is given, the largest first."""
    rows: list[RowWords] = [{} for _ in scores]
    for place, texts in values.texts.items():
        column = cast(TextInput, predictor.inputs[place])
        for row, text, score in zip(rows, texts.tolist(), scores, strict=True):
            row[column.name] = dict(column.word_effects(text, score)[:MOST_WORDS])
    return rows


class TextSummary(Record):
    """A text column, whose terms are too many for `parameters`."""

    column: str
    """The column's name."""
    terms: int
    """How many words, pairs of words and runs of characters it knows."""
    coefficients: int
    """How many of their coefficients are not 0. `/summary` lists them."""


def text_summaries(predictor: Predictor) -> list[TextSummary]:
    return [
        TextSummary(
            column=text.name,
            terms=text.term_count,
            coefficients=int(text.term_weights.nonzero_counts.sum()),
        )
        for text in text_inputs(predictor.inputs)
    ]


class CategorySummary(Record):
    """A category whose levels are too many for `parameters`."""

    column: str
    """The column's name."""
    levels: int
    """How many levels it knows. `/summary` lists their coefficients."""


def category_summaries(predictor: Predictor) -> list[CategorySummary]:
    columns = packed_inputs(predictor.inputs)
    return [CategorySummary(column=column.name, levels=len(column.levels)) for column in columns]


class SummaryPage(Summary):
    """Some rows of the coefficient table. Those of packed categories and of text come last."""

    total: int
    """How many terms there are on all pages together."""
    offset: int
    """How many of them come before this page."""

    @classmethod
    def of(cls, summary: Summary, predictor: Predictor, offset: int, limit: int | None) -> Self:
        listed = len(summary.terms)
        levels = sum(own.levels - 1 for own in category_summaries(predictor))
        words_start = listed + levels * len(predictor.intercepts)
        total = words_start + sum(text.coefficients for text in text_summaries(predictor))
        stop = offset + (limit or (TERMS_IN_A_PAGE if total > listed else listed))
        terms = [
            *summary.terms[offset:stop],
            *_level_estimates(predictor, offset - listed, stop - listed),
            *_text_estimates(predictor, offset - words_start, stop - words_start),
        ]
        return cls(**dict(summary) | {"terms": terms}, total=total, offset=offset)


def _level_estimates(predictor: Predictor, start: int, stop: int) -> Iterator[TermEstimate]:
    """A stretch of the packed categories' coefficients, each against its column's baseline.

    They go by column, by class, and then the furthest from the average first.
    """
    first = 0
    for column in packed_inputs(predictor.inputs):
        count, effects = len(column.levels) - 1, cache(column.level_effects)
        for score, label in enumerate(predictor.score_labels):
            if start < first + count and first < stop:
                own = effects()[:, score]
                ranked = 1 + np.argsort(-np.abs(own[1:]), kind="stable")
                for at in ranked[max(start - first, 0) : stop - first].tolist():
                    term = f"{column.name}={column.levels[at]}"
                    yield TermEstimate(label=label, term=term, estimate=own[at] - own[0])
            first += count


def _text_estimates(predictor: Predictor, start: int, stop: int) -> Iterator[TermEstimate]:
    """A stretch of the non-zero coefficients of text: by column, by class, then largest first."""
    first = 0
    for text in text_inputs(predictor.inputs):
        counts = text.term_weights.nonzero_counts.tolist()
        for score, (label, count) in enumerate(zip(predictor.score_labels, counts, strict=True)):
            if start < first + count and first < stop:
                places = slice(max(start - first, 0), stop - first)
                for term, weight in text.ranked_terms(score, places):
                    yield TermEstimate(label=label, term=term, estimate=weight)
            first += count

"""What a model with text tells of its words: for one row, in brief, and in full."""

from collections.abc import Iterator, Sequence
from typing import Self, cast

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


class SummaryPage(Summary):
    """Some rows of the coefficient table. Those of text columns come last."""

    total: int
    """How many terms there are on all pages together."""
    offset: int
    """How many of them come before this page."""

    @classmethod
    def of(cls, summary: Summary, predictor: Predictor, offset: int, limit: int | None) -> Self:
        texts, listed = text_summaries(predictor), len(summary.terms)
        stop = offset + (limit or (TERMS_IN_A_PAGE if texts else listed))
        in_texts = _text_estimates(predictor, offset - listed, stop - listed)
        fields = dict(summary) | {"terms": [*summary.terms[offset:stop], *in_texts]}
        total = listed + sum(text.coefficients for text in texts)
        return cls(**fields, total=total, offset=offset)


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

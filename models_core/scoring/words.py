"""What a model with text tells of its words: for one row, in brief, and in full."""

from collections.abc import Iterator, Sequence
from typing import Self

from models_core.columns.text import text_inputs
from models_core.predictor import Predictor
from models_core.records import Record, Summary, TermEstimate
from models_core.table import Label, Table

TERMS_IN_A_PAGE = 1_000
MOST_TERMS_IN_A_PAGE = 10_000
MOST_WORDS = 10
WORD_BYTES = 100
"""About the most that one word takes in a reply."""

RowWords = dict[str, dict[str, float]]
"""By text column and then by word: what the word adds to a score."""


def moving_words(
    predictor: Predictor, table: Table, predictions: Sequence[Label]
) -> list[RowWords]:
    """For each row, the words that moved its predicted class's score most, the largest first."""
    texts = text_inputs(predictor.inputs)
    if not texts:
        return []
    # Python holds the labels true and 1 equal, so the type is part of the key.
    places = {(type(label), label): at for at, label in enumerate(predictor.score_labels)}
    scores = [places.get((type(label), label), 0) for label in predictions]
    rows: list[RowWords] = [{} for _ in predictions]
    for text in texts:
        for row, cell, score in zip(rows, text.values(table).tolist(), scores, strict=True):
            row[text.name] = dict(text.word_effects(cell, score)[:MOST_WORDS])
    return rows


def count_characters(predictor: Predictor, table: Table) -> int:
    """In the table's text columns. The time that scoring them takes follows this."""
    return sum(sum(map(len, text.values(table).tolist())) for text in text_inputs(predictor.inputs))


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

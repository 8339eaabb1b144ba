"""Turns typed rows and options into answers, for every protocol.

Every row is counted. Putting a row in its bins costs more, so in busy traffic only a random sample
goes on, and each of its rows stands for several.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import Field, field_validator

from app.documents import MOST_NAMES, Name
from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.scoring_input.rows import ScoringRows
from models_core.arrays import Floats, Mask
from models_core.columns.text import text_inputs
from models_core.drift.counting import RowCounter
from models_core.drift.reference import Reference
from models_core.errors import DataError, Notice
from models_core.features.encoding import Encoded
from models_core.options import Strict
from models_core.predictor import Predictor
from models_core.scoring import words
from models_core.scoring.explain import Explainer, Explanation
from models_core.scoring.input_checker import InputChecker
from models_core.scoring.scorer import Scorer
from models_core.scoring.single_row import SingleRowScorer
from models_core.table import Label, Table, match_key

MOST_IN_FULL = 10_000
CELLS_IN_FULL = 200_000
PRODUCTS_IN_FULL = 10_000_000
TEXTS_IN_FULL = 300
LONE_ROWS_IN_FULL = 2_000
"""A row that comes alone costs several times as much to hold and to bin."""


def rows_in_full(scorer: Scorer) -> int:
    """How many of a minute's rows are all binned: about a tenth of a second's work."""
    inputs = scorer.predictor.inputs
    most = min(
        MOST_IN_FULL,
        CELLS_IN_FULL // max(len(inputs), 1),
        PRODUCTS_IN_FULL // max(scorer.products_a_row, 1),
    )
    return min(most, TEXTS_IN_FULL) if text_inputs(inputs) else max(most, TEXTS_IN_FULL)


@dataclass(slots=True)
class Usage:
    """It is made where the rows are, which may be a helper process."""

    rows: int
    sample: Table | list[Any] | None = None
    """The rows as they were typed, or as JSON where all are clean. At first it has every row."""
    warnings: Sequence[str] = ()
    """The codes of the reply's warnings."""
    weight: int = 0
    """How many rows each one of the sample stands for; 0 until `thin` has chosen them."""
    sums: Floats | None = None
    """What a helper made of the sample, in its place."""

    def thin(self, earlier_rows: int, in_full: int) -> None:
        """Keeps all of the minute's first `in_full` rows, half of as many more, then a third."""
        if self.rows == 1 and in_full > LONE_ROWS_IN_FULL:
            in_full = LONE_ROWS_IN_FULL
        self.weight = 1 + (earlier_rows + self.rows - 1) // in_full
        if self.weight == 1 or self.sample is None:
            return
        # Rounding at random gives every row the same chance, even a request's only one.
        size = int(self.rows / self.weight + random.random())
        if not size:
            self.sample = None
        elif size == self.rows:
            return
        elif isinstance(self.sample, list):
            self.sample = random.sample(self.sample, size)
        else:
            self.sample = self.sample.take(_generator.choice(self.rows, size, replace=False))


_generator = np.random.default_rng()


NUMBER_BYTES = 24
"""The longest that a number gets in a reply."""
MOST_SPELLINGS = 4

# Work of this size takes some milliseconds, the most that other callers should have to wait.
LOOP_CELLS = 100_000
LOOP_CODES = 1_000
LOOP_PRODUCTS = 2_000_000
LOOP_REPLY_BYTES = 1 << 20
LOOP_CHARACTERS = 10_000
LOOP_EXPLAINED_CHARACTERS = 2_000


class ScoringOptions(Strict):
    threshold: float | None = Field(None, ge=0, le=1)
    """For two classes: predict the later one from this probability up."""
    interval: float | None = Field(None, gt=0, lt=1)
    """A coverage such as 0.9. Adds `intervals` for regression, or `sets` of classes."""
    explain: bool = False
    """Adds `explanations`: what each input column contributes to the score."""
    keep: Annotated[list[Name], Field(max_length=MOST_NAMES, fail_fast=True)] = []
    """Columns to send back beside the answers, such as an ID."""
    strict: bool = False
    """Refuse the request where it would otherwise get a warning."""

    @field_validator("keep")
    @classmethod
    def _check_spellings(cls, keep: list[str]) -> list[str]:
        """Each spelling of a name would repeat its whole column in the reply."""
        spellings = Counter(map(match_key, set(keep)))
        if max(spellings.values(), default=0) > MOST_SPELLINGS:
            raise ValueError(f"it spells one name in over {MOST_SPELLINGS} ways. Give each once")
        return keep


class ServedModel:
    """A ready model, with all that requests would otherwise work out again and again."""

    def __init__(
        self, model_id: str, predictor: Predictor, reference: Reference | None = None
    ) -> None:
        self.id = model_id
        self.predictor = predictor
        self.reference = reference
        self.scorer = Scorer(predictor)
        self.text_columns = len(text_inputs(predictor.inputs))
        self.checker = InputChecker(self.scorer.encoder)
        self.single_row = SingleRowScorer.of(self.scorer)
        self.label_bytes = max(map(_text_bytes, predictor.classes or []), default=NUMBER_BYTES)
        self.answer_bytes = self.reply_bytes_per_row(ScoringOptions(), with_probabilities=True)
        self.products_per_row = self.scorer.products_a_row
        self.rows_in_full = rows_in_full(self.scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedModel, (self.id, self.predictor, self.reference)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.scorer)

    @cached_property
    def row_counter(self) -> RowCounter | None:
        return RowCounter(self.scorer, self.reference) if self.reference else None

    def reply_bytes_per_row(self, options: ScoringOptions, with_probabilities: bool) -> int:
        """An estimate. Kept values are left out, as the request's own size bounds them."""
        size, classes = self.label_bytes, len(self.predictor.classes or ())
        if with_probabilities:
            size += classes * NUMBER_BYTES
        if options.interval:
            size += max(classes, 2) * self.label_bytes
        if options.keep:
            size += sum(map(_text_bytes, options.keep))
        if options.explain:
            names = ["score", "baseline", *self.predictor.features]
            one = self.label_bytes + sum(_text_bytes(name) + NUMBER_BYTES for name in names)
            size += one * len(self.predictor.intercepts)
            size += self.text_columns * words.MOST_WORDS * words.WORD_BYTES
        return size


def _text_bytes(value: Label) -> int:
    return len(str(value).encode(errors="replace")) + 4


class TooHeavyForTheLoop(Exception):
    """The request is within its limits, but must be answered in a helper process."""


@dataclass(slots=True)
class Scored:
    predictions: list[Label]
    scores: Floats
    kept: dict[str, list[Any]]
    warnings: list[Notice]
    usage: Usage
    probabilities: Floats | None = None
    intervals: Floats | None = None
    sets: Mask | None = None
    explanation: Explanation | None = None
    moving_words: list[words.RowWords] | None = None


@dataclass(slots=True)
class Scoring:
    """What one request asks of one model."""

    model: ServedModel
    options: ScoringOptions
    with_probabilities: bool
    settings: Settings
    on_loop: bool

    def admit(self, rows: int, read: ReadOptions | None = None) -> None:
        """Call this before typing the rows, as a small body can ask for a huge table or reply."""
        model, settings = self.model, self.settings
        check_size(rows, model.predictor, settings)
        row_bytes = model.reply_bytes_per_row(self.options, self.with_probabilities)
        if rows * row_bytes > settings.max_reply_bytes:
            detail = (
                f"The reply would be over the limit of {settings.max_reply_bytes:,} bytes "
                f"(LINSERVE_MAX_REPLY_BYTES). With these options, send at most "
                f"{settings.max_reply_bytes // row_bytes:,} rows at a time."
            )
            raise Refusal(413, "reply_too_large", detail)
        columns = len(model.predictor.inputs)
        codes = len(read.missing_values) if read else 0
        if self.on_loop and (
            rows * columns > LOOP_CELLS
            or codes * columns > LOOP_CODES
            or rows * model.products_per_row > LOOP_PRODUCTS
            or rows * row_bytes > LOOP_REPLY_BYTES
        ):
            raise TooHeavyForTheLoop

    def score(self, rows: ScoringRows) -> Scored:
        scorer, options = self.model.scorer, self.options
        if self.on_loop and self.model.text_columns:
            most = LOOP_EXPLAINED_CHARACTERS if options.explain else LOOP_CHARACTERS
            if words.count_characters(scorer.predictor, rows.table) > most:
                raise TooHeavyForTheLoop
        encoded, notices = self.model.checker.encode(rows.table)
        warnings = [*rows.notices, *notices]
        scored = self.answer(rows, encoded)
        if warnings and options.strict:
            raise strictly(warnings)
        scored.warnings = warnings
        scored.usage = Usage(len(encoded), rows.table, [warning.code for warning in warnings])
        return scored

    def answer(self, rows: ScoringRows, encoded: Encoded) -> Scored:
        """Scores rows that have been through the checker. It adds no warnings."""
        scorer, options = self.model.scorer, self.options
        scores = scorer.scores_of(encoded, by_row=True)
        probabilities = scorer.probabilities(scores) if self.with_probabilities else None
        predictions = scorer.answers(scores, options.threshold, probabilities)
        scored = Scored(predictions, scores, rows.kept, [], Usage(len(scores)), probabilities)
        if options.interval and self.model.predictor.task == "classification":
            scored.sets = scorer.class_sets(scores, options.interval)
        elif options.interval:
            scored.intervals = scorer.intervals(scores, options.interval)
        if options.explain:
            scored.explanation = self.model.explainer.explain(encoded)
            scored.moving_words = words.moving_words(scorer.predictor, rows.table, predictions)
        return scored


def from_matrix(matrix: Floats, model: ServedModel) -> ScoringRows | None:
    """Takes rows × columns of finite numbers or NaN. It gives None if cells need typing."""
    names = model.predictor.array_columns
    if matrix.shape[1] != len(names) or not model.scorer.encoder.takes_only_numbers:
        return None
    return ScoringRows(Table(tuple(names), matrix, {}))


def check_size(rows: int, predictor: Predictor, settings: Settings) -> None:
    """A file is checked as it is read, so `rows` may be short of its total: no refusal gives it."""
    if not rows:
        raise DataError("no_rows", "The request has no rows. Send at least one.")
    if rows > settings.max_request_rows:
        detail = (
            f"The request has over {settings.max_request_rows:,} rows, which is the limit "
            "(LINSERVE_MAX_REQUEST_ROWS). Send fewer at a time."
        )
        raise Refusal(413, "too_many_rows", detail)
    # A row may omit its blanks, so the body's size does not bound the table's.
    most_cells = settings.max_body_bytes // 2
    if rows * len(predictor.inputs) > most_cells:
        detail = (
            f"The request is over the limit of {most_cells:,} values (half of "
            f"LINSERVE_MAX_BODY_BYTES). With {len(predictor.inputs):,} columns, send at most "
            f"{most_cells // len(predictor.inputs):,} rows at a time."
        )
        raise Refusal(413, "too_many_rows", detail)


def strictly(warnings: list[Notice]) -> DataError:
    found = " ".join(warning.message for warning in warnings)
    return DataError(warnings[0].code, f"`strict` is set, so a warning is an error. {found}")


def answer_columns(predictor: Predictor, scored: Scored) -> dict[str, Any]:
    """The kept columns as they were given, and then a list for each part of the answer."""
    answers: list[tuple[str, list[Any]]] = [("prediction", scored.predictions)]
    if scored.probabilities is not None:
        names = [f"probability_{label}" for label in predictor.classes or []]
        answers += zip(names, scored.probabilities.T.tolist(), strict=True)
    if scored.intervals is not None:
        answers += zip(["low", "high"], scored.intervals.T.tolist(), strict=True)
    if scored.sets is not None:
        answers.append(("set", set_members(predictor, scored.sets)))
    if scored.explanation:
        answers += _explanation_columns(predictor, scored, scored.explanation)
    columns = dict(scored.kept)
    for name, values in answers:
        # A kept column may itself be called `prediction`.
        while name in columns:
            name += "_"
        columns[name] = values
    return columns


def set_members(predictor: Predictor, sets: Mask) -> list[list[Label]]:
    classes = predictor.classes or []
    return [[c for c, is_in in zip(classes, row, strict=True) if is_in] for row in sets.tolist()]


def predicted_scores(predictor: Predictor, scored: Scored) -> list[int]:
    """For each row, which of the model's scores is the predicted class's."""
    labels = predictor.score_labels
    if len(labels) == 1:
        return [0] * len(scored.predictions)
    # By identity, since Python holds the labels true and 1 equal.
    places = {id(label): at for at, label in enumerate(labels)}
    return [places[id(label)] for label in scored.predictions]


def _explanation_columns(
    predictor: Predictor, scored: Scored, explanation: Explanation
) -> list[tuple[str, list[Any]]]:
    predicted = predicted_scores(predictor, scored)
    cells = range(len(predicted)), predicted
    moving_words = scored.moving_words or [{}]
    names = [f"contribution_{name}" for name in predictor.features]
    return [
        ("score", scored.scores[cells].tolist()),
        ("baseline", explanation.baselines[predicted].tolist()),
        *zip(names, explanation.contributions[cells].T.tolist(), strict=True),
        *(
            (f"words_{name}", [orjson.dumps(row[name]).decode() for row in moving_words])
            for name in moving_words[0]
        ),
    ]

"""The one path from a request's decoded rows to its answers, for every route and protocol.

A protocol hands its rows to a `Scoring` in whatever shape it has them. They are read as the model's
variables, checked and scored, and end as one `Scored`.
"""

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import itemgetter, not_
from typing import Annotated, Any, NamedTuple

import numpy as np
import orjson
from pydantic import Field, field_validator

from app.documents import MOST_NAMES, Name
from app.errors import Refusal
from app.serving.model import NUMBER_BYTES, ServedModel, text_bytes
from app.settings import Settings
from app.tables.names import find_columns
from app.tables.options import ReadOptions
from app.tables.scoring_input.rows import (
    ScoringRows,
    as_list,
    check_widths,
    from_columns,
    gather,
    has_objects,
)
from models_core.arrays import Floats, Mask
from models_core.errors import DataError, Notice
from models_core.options import Strict
from models_core.predictor import Predictor
from models_core.scoring import words
from models_core.scoring.explain import Explanation
from models_core.scoring.input_checker import Finding
from models_core.scoring.lowering import InputValues
from models_core.scoring.reading import CellReader, Picker, TooManyNewCells, cells_at
from models_core.scoring.scorer import Outcomes
from models_core.table import Coded, Label, Table, match_key

MOST_SPELLINGS = 4
MOST_QUANTILES = 99
FEW_ROWS = 100
"""NumPy's columns are read as a table only if they are longer, as that has a cost for each one."""
LONE_ROWS_IN_FULL = 2_000
"""A row that comes alone costs the monitor several times as much to hold and to bin."""

# Work of this size takes some milliseconds, the most that other callers should have to wait.
LOOP_CELLS = 100_000
LOOP_NEW_CELLS = 5_000
LOOP_CODES = 1_000
LOOP_PRODUCTS = 2_000_000
LOOP_REPLY_BYTES = 1 << 20
LOOP_CHARACTERS = 10_000
LOOP_EXPLAINED_CHARACTERS = 2_000

_generator = np.random.default_rng()

Level = Annotated[float, Field(gt=0, lt=1)]


class ScoringOptions(Strict):
    threshold: float | None = Field(None, ge=0, le=1)
    """For two classes: predict the later one from this probability up."""
    interval: float | None = Field(None, gt=0, lt=1)
    """A coverage such as 0.9. Adds `intervals` for regression, or `sets` of classes."""
    quantiles: list[Level] = Field([], max_length=MOST_QUANTILES, fail_fast=True, exclude_if=not_)
    """For regression: levels such as `[0.1, 0.9]`. Adds `quantiles`, a list for each row."""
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


class TooHeavyForTheLoop(Exception):
    """The request is within its limits, but must be answered in a helper process."""


class CellRows(NamedTuple):
    """Rows as a request has them."""

    rows: Sequence[Any]
    keys: Sequence[Any]
    """Where a row has each of the model's inputs."""
    read: ReadOptions | None

    def cell(self, row: int, place: int) -> Any:
        return self.rows[row][self.keys[place]]

    def columns(self, names: Sequence[str]) -> dict[str, list[Any]]:
        pairs = zip(names, self.keys, strict=True)
        return {name: list(map(itemgetter(key), self.rows)) for name, key in pairs}

    def take(self, rows: Iterable[int]) -> "CellRows":
        """Some rows' inputs, without the other cells, which may be of any size."""
        own = map(cells_at(self.keys), map(self.rows.__getitem__, rows))
        return CellRows(list(own), range(len(self.keys)), self.read)


@dataclass(slots=True)
class Usage:
    """What one request scored, on its way to the monitor. It may be made in a helper process.

    Every row is counted. Putting a row in its bins costs more, so in busy traffic only a random
    sample goes on, and each of its rows stands for several.
    """

    rows: int
    sample: Table | CellRows | None = None
    """At first it has every row."""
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
        # Rounding at random gives every row the same chance, even a request's only one.
        size = int(self.rows / self.weight + random.random())
        if not size or self.sample is None:
            self.sample = None
        elif size < self.rows:
            self.sample = self.sample.take(_generator.choice(self.rows, size, replace=False))
        elif isinstance(self.sample, CellRows):
            self.sample = self.sample.take(range(size))


@dataclass(slots=True)
class Scored:
    """A request's rows and their answers. Each protocol encodes its reply from this."""

    model: ServedModel
    outcomes: Outcomes
    kept: dict[str, Any]
    warnings: list[Notice]
    usage: Usage
    probabilities: Floats | None = None
    intervals: Floats | None = None
    quantiles: Floats | None = None
    levels: Sequence[float] = ()
    """Those of the `quantiles`."""
    sets: Mask | None = None
    explanation: Explanation | None = None
    moving_words: list[words.RowWords] | None = None

    @property
    def predictions(self) -> list[Label]:
        return self.model.scorer.predictions(self.outcomes)

    def predicted_scores(self) -> list[int]:
        """For each row, which of the model's scores is the predicted class's."""
        chosen: list[int] = self.outcomes.chosen.tolist()
        return chosen if len(self.model.predictor.intercepts) > 1 else [0] * len(chosen)

    def set_members(self) -> list[list[Label]]:
        classes, sets = self.model.predictor.classes or [], self.sets
        return [] if sets is None else [list(compress(classes, row)) for row in sets.tolist()]


@dataclass(slots=True)
class Scoring:
    """What one request asks of one model. Call `admit`, and then the method for the rows' shape."""

    model: ServedModel
    options: ScoringOptions
    with_probabilities: bool
    settings: Settings
    on_loop: bool

    @property
    def reply_bytes_per_row(self) -> int:
        """An estimate. Kept values are left out, as the request's own size bounds them."""
        model, options = self.model, self.options
        size, classes = model.label_bytes, len(model.predictor.classes or ())
        if self.with_probabilities:
            size += classes * NUMBER_BYTES
        if options.interval:
            size += max(classes, 2) * model.label_bytes
        if options.quantiles:
            size += len(options.quantiles) * NUMBER_BYTES
        if options.keep:
            size += sum(map(text_bytes, options.keep))
        return size + model.explanation_bytes if options.explain else size

    def admit(self, rows: int, read: ReadOptions | None = None) -> None:
        """Refuses before any row is read, as a small body can ask for a huge table or reply."""
        model, settings = self.model, self.settings
        check_size(rows, model.predictor, settings)
        row_bytes = self.reply_bytes_per_row
        if rows * row_bytes > settings.max_reply_bytes:
            detail = (
                f"The reply would be over the limit of {settings.max_reply_bytes:,} bytes "
                f"(LINSERVE_MAX_REPLY_BYTES). With these options, send at most "
                f"{settings.max_reply_bytes // row_bytes:,} rows at a time."
            )
            raise Refusal(413, "reply_too_large", detail)
        columns = len(model.features)
        if self.on_loop and (
            rows * columns > LOOP_CELLS
            or (read and len(read.missing_values) * columns > LOOP_CODES)
            or rows * model.products_per_row > LOOP_PRODUCTS
            or rows * row_bytes > LOOP_REPLY_BYTES
        ):
            raise TooHeavyForTheLoop

    def of_rows(self, rows: Sequence[Any], read: ReadOptions | None = None) -> Scored:
        """Scores objects, matched by name, or arrays in the model's order."""
        model, keep = self.model, self.options.keep
        if not has_objects(rows):
            names = model.predictor.array_columns
            check_widths(rows, names)
            kept = self._kept(names, rows) if keep else {}
            return self._of_cells(rows, model.by_position, kept, read)
        try:
            kept = {name: [row[name] for row in rows] for name in keep} if keep else {}
            return self._of_cells(rows, model.by_name, kept, read)
        except KeyError:
            # Some row leaves a column out, or spells its name in another way.
            return self.of_columns(gather(rows, model.features, keep), read)

    def of_frame(
        self, names: Sequence[str], rows: Sequence[Any], read: ReadOptions | None = None
    ) -> Scored:
        """Scores arrays that are as long as their header."""
        picker = self.model.picker(names)
        return self._of_cells(
            rows, picker, self._kept(names, rows) if self.options.keep else {}, read
        )

    def of_columns(self, columns: Mapping[str, Any], read: ReadOptions | None = None) -> Scored:
        """Scores lists or one-dimensional arrays, by name."""
        model, keep, given = self.model, self.options.keep, list(columns.values())
        lengths, has_arrays = set(map(len, given)), np.ndarray in map(type, given)
        if len(lengths) != 1 or (has_arrays and max(lengths) > FEW_ROWS):
            return self.score(from_columns(columns, model.predictor, keep=keep, read=read))
        rows = list(zip(*map(as_list, given) if has_arrays else given, strict=True))
        return self.of_frame(tuple(columns), rows, read)

    def of_matrix(self, matrix: Floats) -> Scored | None:
        """Scores rows × columns of finite numbers or NaN. Gives None if some input is no number."""
        model, names = self.model, self.model.predictor.array_columns
        if matrix.shape[1] != len(names) or not model.scorer.encoder.takes_only_numbers:
            return None
        return self.score(ScoringRows(Table(tuple(names), matrix, {})))

    def score(self, rows: ScoringRows) -> Scored:
        """Scores a table that was typed by the model's rules."""
        return self._finish(*self.examine(rows.table), rows.table, rows.kept, rows.notices)

    def examine(self, table: Table) -> tuple[InputValues, dict[str, Finding]]:
        """A table's variables, and what is doubtful in them."""
        scorer, checker = self.model.scorer, self.model.checker
        encoded = scorer.encoder.encode(table, complete=True)
        if self.on_loop and self.model.texts:
            pairs = zip(scorer.encoder.others, encoded.others, strict=True)
            self._admit_texts(text for own, texts in pairs if own.has_words for text in texts)
        values = scorer.variables.stack(encoded)
        return values, checker.check(values, checker.cells_of(table), table.start)

    def _kept(self, names: Sequence[str], rows: Sequence[Any]) -> dict[str, Any]:
        places = {name: at for at, name in enumerate(names)}
        found = find_columns(self.options.keep, places, "unknown_column")
        return {name: [row[places[own]] for row in rows] for name, own in found.items()}

    def _of_cells(
        self, rows: Sequence[Any], picker: Picker, kept: dict[str, Any], read: ReadOptions | None
    ) -> Scored:
        model, cells = self.model, CellRows(rows, picker.keys, read)
        if self.on_loop and model.texts:
            self._admit_texts(row[key] for row in rows for key in picker.text_keys)
        try:
            most_new = LOOP_NEW_CELLS if self.on_loop else math.inf
            values, notices = model.reader(read).read(rows, picker, most_new)
            findings = model.checker.check(values, cells.cell)
            # An infinite number is out of any range, so rows with no finding have none.
            if findings and np.count_nonzero(np.isinf(values.leading)):
                raise OverflowError
        except TooManyNewCells:
            raise TooHeavyForTheLoop from None
        except CellReader.FAULTS:
            if self.on_loop and len(rows) * len(picker.keys) > LOOP_NEW_CELLS:
                raise TooHeavyForTheLoop from None
            # Typing the rows as a table names the first cell at fault.
            typed = from_columns(cells.columns(model.features), model.predictor, read=read)
            return self.score(ScoringRows(typed.table, kept, typed.notices))
        return self._finish(values, findings, cells, kept, notices)

    def _admit_texts(self, texts: Iterable[Any]) -> None:
        most = LOOP_EXPLAINED_CHARACTERS if self.options.explain else LOOP_CHARACTERS
        if sum(len(text) for text in texts if type(text) is str) > most:
            raise TooHeavyForTheLoop

    def _finish(
        self,
        values: InputValues,
        findings: dict[str, Finding],
        rows: Table | CellRows,
        kept: dict[str, Any],
        warnings: list[Notice],
    ) -> Scored:
        scored = self.answer(values, kept)
        scored.usage.sample = rows
        if findings or warnings:
            scored.warnings = [*warnings, *notices_of(findings)]
            if self.options.strict:
                raise strictly(scored.warnings)
            scored.usage.warnings = [warning.code for warning in scored.warnings]
        return scored

    def answer(self, values: InputValues, kept: dict[str, Any], start: int = 0) -> Scored:
        """The answers alone, with no warnings. `start` rows come before these."""
        model, options, scorer = self.model, self.options, self.model.scorer
        if self.with_probabilities:
            scorer.check_probabilities()
        explanation = model.explainer.explain_values(values, start) if options.explain else None
        scores = explanation.scores if explanation else scorer.scores_of_values(values, start)
        outcomes = scorer.outcomes(scores, options.threshold, start)
        scored = Scored(model, outcomes, kept, [], Usage(len(scores)))
        if self.with_probabilities:
            scored.probabilities = outcomes.expected
        if options.interval and model.predictor.classes:
            scored.sets = scorer.class_sets(scores, options.interval)
        elif options.interval:
            scored.intervals = scorer.intervals_of(values, outcomes, options.interval, start)
        if options.quantiles:
            scored.levels = options.quantiles
            scored.quantiles = scorer.quantiles_of(values, outcomes, options.quantiles, start)
        if explanation:
            is_relative = model.measured_against == "mean_of_classes"
            scored.explanation = (
                explanation.against_the_mean_of_classes() if is_relative else explanation
            )
            if model.texts:
                predicted = scored.predicted_scores()
                scored.moving_words = words.moving_words(model.predictor, values, predicted)
        return scored


def notices_of(findings: Mapping[str, Finding]) -> list[Notice]:
    return [findings[code].notice(code) for code in sorted(findings)]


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


def answer_columns(scored: Scored) -> dict[str, Any]:
    """The kept columns as they were given, and then a column for each part of the answer.

    Numbers are arrays, classes are `Coded`, and the rest are lists.
    """
    classes, (expected, chosen) = scored.model.predictor.classes or [], scored.outcomes
    predictions = Coded(chosen.astype(np.int32), classes) if classes else expected[:, 0]
    answers: list[tuple[str, Any]] = [("prediction", predictions)]
    if scored.probabilities is not None:
        names = [f"probability_{label}" for label in classes]
        answers += zip(names, scored.probabilities.T, strict=True)
    if scored.intervals is not None:
        answers += zip(["low", "high"], scored.intervals.T, strict=True)
    if scored.quantiles is not None:
        answers += zip([f"quantile_{x}" for x in scored.levels], scored.quantiles.T, strict=True)
    if scored.sets is not None:
        answers.append(("set", scored.set_members()))
    if scored.explanation:
        answers += _explanation_columns(scored, scored.explanation)
    columns = dict(scored.kept)
    for name, values in answers:
        # A kept column may itself be called `prediction`.
        while name in columns:
            name += "_"
        columns[name] = values
    return columns


def _explanation_columns(scored: Scored, explanation: Explanation) -> list[tuple[str, Any]]:
    predicted = np.array(scored.predicted_scores())
    cells = np.arange(len(predicted)), predicted
    moving_words = scored.moving_words or [{}]
    names = [f"contribution_{name}" for name in scored.model.contributors]
    return [
        ("score", explanation.scores[cells]),
        ("baseline", explanation.baselines[predicted]),
        *zip(names, explanation.contributions[cells].T, strict=True),
        *(
            (f"words_{name}", [orjson.dumps(row[name]).decode() for row in moving_words])
            for name in moving_words[0]
        ),
    ]

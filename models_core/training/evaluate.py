"""A trained model's metrics on labelled rows, and whether it was trained on them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.blocks import Blocks, Sums
from models_core.columns.base import UNSEEN
from models_core.columns.date import DateCells
from models_core.columns.levels import class_finder
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.rows import (
    RawRows,
    Rows,
    as_blocks,
    group_keys,
    unlabelled_notices,
    usable_rows,
)
from models_core.fingerprints import HASHES, Hashes, RowCounts
from models_core.metrics.evaluator import Evaluator
from models_core.metrics.measure import Tally, measure_parts, split_by, tally_of, uncertainty
from models_core.metrics.segments import Segment, Segments
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.records import MetricSet, Uncertainty
from models_core.scoring.input_checker import Finding, InputChecker, merged_findings
from models_core.spec import Spec
from models_core.spec_checks import match_columns, no_rows
from models_core.table import Coded, Table, match_key

MOSTLY_DISTINCT = 0.8
"""Where fewer of the training rows came just once, their hashes show only a large overlap."""
LEAST_DATED_SHARE = 0.05


@dataclass(frozen=True)
class Trace(Sums):
    """What some blocks show of a model's training rows."""

    counted: RowCounts
    dated_within: int
    """How many rows are dated within its training period."""


class Recogniser:
    """Tells by their hashes, their dates or their loss whether a model was trained on some rows."""

    def __init__(self, model: Model) -> None:
        self.fingerprints = own = model.row_fingerprints()
        self._inputs, self._train = model.predictor.inputs, dict(model.metrics.train or {})
        hashes_tell = own is not None and own.once >= MOSTLY_DISTINCT * own.rows
        self._clock = None if hashes_tell else _clock(model, is_guessed=own is not None)

    def trace(self, table: Table, target: Floats) -> tuple[Hashes, Trace]:
        """Each row's hash, if the model has fingerprints; and the block's trace."""
        hashes, limit, within = np.zeros(0, np.uint64), 1, 0
        if own := self.fingerprints:
            hashes, limit = own.hashes(self._inputs, table, target), own.limit
        if clock := self._clock:
            # New rows may begin on the last day.
            days = clock.values(table)
            within = int(((days >= clock.minimum) & (days < clock.maximum)).sum())
        return hashes, Trace(RowCounts.of(hashes, limit), within)

    def find_rows(self, hashes: Hashes, is_earlier: Mask) -> Mask:
        """Which rows to take for training rows, once `has_seen` has found some among them.

        Where the marks cannot tell, it is all that `is_earlier` marks as older than the model.
        """
        own = self.fingerprints
        if own is None or own.limit < HASHES or own.once < MOSTLY_DISTINCT * own.rows:
            return is_earlier
        return own.is_marked(hashes) | (is_earlier & (own.once < own.rows))

    def has_seen(self, trace: Trace, rows: int, losses: Mapping[str, float | None]) -> bool:
        """`losses` are the model's on these rows, named as in its metrics."""
        # Only its own training rows give it, to nine digits, the loss that it had on them.
        is_same_loss = self._train.get("rows") == rows and any(
            loss and math.isclose(self._train.get(name) or -1, loss)
            for name, loss in losses.items()
        )
        return (
            is_same_loss
            or trace.dated_within >= LEAST_DATED_SHARE * rows
            or bool(self.fingerprints and self.fingerprints.has_seen(trace.counted))
        )


@dataclass(frozen=True)
class MeasuredRows:
    scores: MetricSet
    uncertainty: Uncertainty
    notices: list[Notice]
    saw_the_rows: bool
    """Whether the rows themselves show that the model was trained on them."""
    segments: list[Segment]


@dataclass(frozen=True)
class _EvaluationSums:
    """What some blocks add up to."""

    tally: Tally
    unlabelled: int
    findings: dict[str, Finding]
    """The cells that deserve a warning, by its code."""
    trace: Trace

    def __add__(self, later: Self) -> Self:
        findings = merged_findings(self.findings, later.findings)
        tally, unlabelled = add(self.tally, later.tally), self.unlabelled + later.unlabelled
        return type(self)(tally, unlabelled, findings, self.trace + later.trace)


def evaluate_model(
    model: Model,
    data: Table | Blocks[Table],
    threshold: float | None = None,
    by: Segments | None = None,
) -> MeasuredRows:
    """Measures the model, at its own threshold unless another is given.

    The rows are weighted if they have the column that weighted the training.
    """
    predictor = model.predictor
    if threshold is not None:
        model.scorer().check_threshold(threshold)
        predictor = predictor.model_copy(update={"threshold": threshold})
    evaluator = Evaluator.of(model.spec, predictor, np.array(model.prior))
    tables = as_blocks(data).derive(partial(without_codes, predictor))
    recogniser = Recogniser(model)
    found = tables.aggregate(partial(_examine, evaluator, recogniser, model.spec), add)
    if not found.tally.rows:
        raise no_rows(model.spec)
    notices = unlabelled_notices(model.spec.target, found.unlabelled)
    notices += [finding.notice(code) for code, finding in sorted(found.findings.items())]
    scores = found.tally.measured(evaluator).scores
    blocks = tables.derive(partial(measurable_rows, predictor, model.spec))
    losses = scores.model_dump(include={"rmse", "log_loss"})
    saw_the_rows = recogniser.has_seen(found.trace, scores.rows, losses)
    intervals = uncertainty(evaluator, blocks, found.tally, scores)
    segments = []
    if by:
        codes = by.codes()
        figures = measure_parts(evaluator, blocks, lambda rows: split_by(codes[rows.serials], rows))
        segments = by.described(figures, predictor.classes)
    return MeasuredRows(scores, intervals, notices, saw_the_rows, segments)


def without_codes(predictor: Predictor, table: Table) -> Table:
    """Blanks the codes that training took for blanks in the target and the weight."""
    for name, rules in predictor.role_readings.items():
        own = spelling(name, table)
        if own is None or not rules.missing_values:
            continue
        if own in table.coded:
            labels = rules.labels_without_codes(table.coded[own])
            table = replace(table, coded={**table.coded, own: labels})
        else:
            numbers, at = table.numbers.copy(), table.number_names.index(own)
            numbers[:, at] = rules.without_codes(numbers[:, at])
            table = replace(table, numbers=numbers)
    return table


def spelling(name: str | None, table: Table) -> str | None:
    """The table's own name for a column, if it has that column."""
    if name is None or name in table.names:
        return name
    return next((own for own in table.names if match_key(own) == match_key(name)), None)


def labelled_rows(predictor: Predictor, trained: Spec, table: Table) -> RawRows:
    """The usable rows, with weights and groups if the table has the training's columns of those."""
    spec = Spec(
        algorithm=trained.algorithm,
        target=trained.target,
        features=[column.name for column in predictor.inputs if column.is_feature],
        weight=spelling(trained.weight, table),
        exposure=trained.exposure,
    )
    raw = usable_rows(match_columns(spec, table.names), (), table)
    group = spelling(trained.validation.group or trained.options.cluster, table)
    if group is None:
        return raw
    return replace(raw, groups=group_keys(table, group)[raw.positions - table.start])


def _clock(model: Model, *, is_guessed: bool) -> DateCells | None:
    """The date that says when a row happened. Unless guessed, it is stated or the only input."""
    inputs = model.predictor.inputs
    dates = [column for column in inputs if isinstance(column, DateCells)]
    if stated := [column for column in dates if column.name == model.spec.validation.time]:
        return stated[0]
    dates = dates if is_guessed or len(inputs) == 1 else []
    return max(dates, key=lambda column: column.maximum, default=None)


def _examine(
    evaluator: Evaluator, recogniser: Recogniser, trained: Spec, table: Table
) -> _EvaluationSums:
    predictor = evaluator.scorer.predictor
    raw = labelled_rows(predictor, trained, table)
    every_row = table.select(raw.table.names).renamed(predictor.features)
    _, findings = InputChecker(evaluator.scorer.encoder).examine(every_row)
    rows = _as_rows(predictor, trained, raw)
    _, trace = recogniser.trace(rows.table, rows.target)
    return _EvaluationSums(tally_of(evaluator, rows), raw.unlabelled, findings, trace)


def measurable_rows(predictor: Predictor, trained: Spec, table: Table) -> Rows:
    """The `labelled_rows`, with each class as its index. Any other class is refused."""
    return _as_rows(predictor, trained, labelled_rows(predictor, trained, table))


def _as_rows(predictor: Predictor, spec: Spec, raw: RawRows) -> Rows:
    target, classes = raw.target, predictor.classes
    if isinstance(target, Coded):
        found = class_finder(classes or []).recode(target)
        if len(unknown := target.codes[found == UNSEEN]):
            raise DataError(
                "unknown_class",
                f"The target {quote(spec.target)} holds {quote(target.levels[unknown[0]])}, but "
                f"the model's classes are {listing(classes or [])}. Correct or remove such rows.",
            )
        target = found.astype(np.float64)
    # The model's own spelling of the names may differ from the table's in letter case.
    table = raw.table.renamed(predictor.features)
    return Rows(table, target, raw.weight, raw.positions, exposure=raw.exposure, groups=raw.groups)

"""Compares the counts of some rows with a model's reference, and says what moved."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks
from models_core.columns.base import Input
from models_core.columns.number import NumericInput
from models_core.drift.changes import (
    LEAST_DISTANCE,
    Change,
    ColumnDrift,
    Drift,
    PredictionDrift,
    ShareShift,
    Shift,
    change_of,
)
from models_core.drift.counting import DriftCounts, RowCounter
from models_core.drift.reference import OTHER_LEVELS
from models_core.errors import listing, quote
from models_core.features.rows import as_blocks
from models_core.predictor import Predictor
from models_core.scoring.input_checker import Finding, InputChecker, merged_findings
from models_core.table import Table

TOLD_COLUMNS = 3
FEW_ROWS = 50
UNIT_RATIO = 3
"""A mean that is so many times larger or smaller suggests another unit."""

_ASSUMPTION = (
    "It is the mean probability of the predicted class. That assumes that only the mix of rows has "
    "changed, and not what a value means or how the target depends on it. Only labels can show "
    "that: send them to /evaluate."
)


def column_message(column: Input, change: Change) -> str:
    name = quote(column.name)
    if change.drifted:
        return " ".join(_alarms(column, change))
    if column.is_time:
        return f"{name} is a date, so only its blanks and dates before training are checked."
    if change.distance >= LEAST_DISTANCE:
        return f"{name} differs from training by no more than chance allows."
    return f"{name} is much as in training."


def _alarms(column: Input, change: Change) -> Iterator[str]:
    name = quote(column.name)
    # A new level also lowers the shares of the old, so the cause comes first.
    if change.unseen_rose and change.unseen:
        yield f"{name} has {column.unseen_values} in {change.unseen.now:.0%} of the rows."
    if change.values_moved:
        yield _values_message(column, change)
    if change.blanks_moved:
        yield f"{name} is blank in {_shares(change.blank)}."


def _values_message(column: Input, change: Change) -> str:
    name, mean = quote(column.name), change.mean
    if mean is None:
        named = [own for own in change.bins if own.label != OTHER_LEVELS]
        most = _most_changed(named) if named else None
        if most is None or abs(most.now - most.training) < LEAST_DISTANCE / 4:
            return f"{name} has another mix of its rarer levels than in training."
        return f"{name} is {quote(most.label)} in {_shares(most)}."
    if not _is_one_sided(change):
        return f"{name} is spread differently: {change.distance:.0%} of its rows have moved."
    message = (
        f"The {column.watched_mean} of {name} {'rose' if mean.now > mean.training else 'fell'} "
        f"from {_numbers(mean)}."
    )
    # Only a quantity of one sign has a ratio that means something.
    ratio = mean.now / mean.training if mean.training else 1.0
    has_unit = isinstance(column, NumericInput) and column.minimum >= 0
    if has_unit and ratio > 0 and max(ratio, 1 / ratio) >= UNIT_RATIO:
        return f"{message} That is a factor of {max(ratio, 1 / ratio):.3g}: check its units."
    return message


def _is_one_sided(change: Change) -> bool:
    """Whether the rows went mostly one way, so that the mean tells the story."""
    gap, gaps = 0.0, [0.0]
    for own in change.bins:
        gap += own.now - own.training
        gaps.append(gap)
    smaller, larger = sorted([max(gaps), -min(gaps)])
    return smaller < larger / 2


def prediction_message(mean: Shift | None, classes: Sequence[ShareShift]) -> str:
    if mean:
        return f"The mean prediction went from {_numbers(mean)}."
    # Of two classes, the later is the one of interest.
    most = classes[1] if len(classes) == 2 else _most_changed(classes)
    return f"The model predicts {quote(most.label)} for {_shares(most)}."


def summary(rows: int, columns: Sequence[ColumnDrift], predictions: PredictionDrift) -> str:
    drifted = [column for column in columns if column.drifted]
    sentences = [column.message for column in drifted[:TOLD_COLUMNS]]
    if others := [column.name for column in drifted[TOLD_COLUMNS:]]:
        sentences.append(f"With less impact, {listing(others)} also drifted.")
    if predictions.drifted:
        if not drifted:
            sentences.append("No one column drifted, but together they moved the predictions.")
        sentences.append(predictions.message)
    if sentences:
        return " ".join(sentences)
    counted = "1 row" if rows == 1 else f"{rows:,} rows"
    caveat = " In so few, only a very large change would show." if rows < FEW_ROWS else ""
    return f"No drift was found in {counted}.{caveat}"


def assumption(predictor: Predictor, is_calibrated: bool) -> str | None:
    if is_calibrated:
        return _ASSUMPTION
    if predictor.has_probabilities:
        return (
            "No accuracy can be expected from this model's probabilities: class weights distort "
            "them, or its test rows did not show that they hold."
        )
    if predictor.classes:
        return "An expected accuracy needs probabilities. Train with `options.calibrate`."
    return None


def _most_changed(shares: Sequence[ShareShift]) -> ShareShift:
    """Where one gained what another lost, the one that gained."""
    return max(
        shares, key=lambda own: (round(abs(own.now - own.training), 9), own.now - own.training)
    )


def _shares(shift: Shift) -> str:
    return f"{shift.now:.0%} of the rows, against {shift.training:.0%} in training"


def _numbers(shift: Shift) -> str:
    """With as many digits as it takes to tell the two apart."""
    sides = shift.training, shift.now
    for digits in range(4, 13):
        before, now = (f"{float(f'{side:.{digits}g}'):,.12g}" for side in sides)
        if before != now:
            break
    return f"{before} in training to {now}"


class _Counted(NamedTuple):
    sums: Floats
    rows: int
    findings: dict[str, Finding]


def compare_rows(counter: RowCounter, data: Table | Blocks[Table]) -> Drift:
    """Compares every row, a block at a time, and warns as scoring them would."""
    sums, rows, findings = as_blocks(data).aggregate(partial(_count, counter), _add)
    warnings = [finding.notice(code) for code, finding in sorted(findings.items())]
    return compare(counter, sums, rows).model_copy(update={"warnings": warnings})


def _count(counter: RowCounter, table: Table) -> _Counted:
    _, findings = InputChecker(counter.encoder).examine(table)
    return _Counted(counter.count(table), len(table), findings)


def _add(first: _Counted, later: _Counted) -> _Counted:
    findings = merged_findings(first.findings, later.findings)
    return _Counted(first.sums + later.sums, first.rows + later.rows, findings)


def compare(counter: RowCounter, sums: Floats, rows: int) -> Drift:
    """`sums` is what the counter made of so many rows, or of a sample of them."""
    counts, reference = counter.read(sums), counter.reference
    if not counts.weight:
        return Drift(rows=rows, drifted=False, summary="No row has an exposure above 0 to compare.")
    columns = [_column(counter, counts, place) for place in range(len(reference.columns))]
    columns.sort(key=lambda column: (-(column.impact or 0), -column.distance))
    predictions = _predictions(counter, counts)
    return Drift(
        rows=rows,
        drifted=predictions.drifted or any(column.drifted for column in columns),
        summary=summary(rows, columns, predictions),
        columns=columns,
        predictions=predictions,
        expected_accuracy=counts.confidence / counts.weight if reference.is_calibrated else None,
        assumption=assumption(counter.predictor, reference.is_calibrated),
    )


def _column(counter: RowCounter, counts: DriftCounts, place: int) -> ColumnDrift:
    column, before = counter.predictor.inputs[place], counter.reference.columns[place]
    change = change_of(counter.reference, before, counts, counts.tallies[place])
    moves = counts.contributions[place] / counts.weight - np.array(before.contributions)
    score_change, impact = None, None
    if len(moves) == 1:
        score_change, impact = float(moves[0]), abs(float(moves[0]))
    elif len(moves):
        # What every class's score gains alike changes no answer.
        impact = float(np.ptp(moves))
    return ColumnDrift(
        name=column.name,
        kind=column.kind,
        drifted=change.drifted,
        distance=change.distance,
        impact=impact,
        score_change=score_change,
        message=column_message(column, change),
        mean=change.mean,
        blank=change.blank,
        unseen=change.unseen,
        bins=change.bins,
    )


def _predictions(counter: RowCounter, counts: DriftCounts) -> PredictionDrift:
    reference, labels = counter.reference, counter.predictor.classes
    before, now = reference.predictions, counts.tallies[-1]
    change = change_of(reference, before, counts, now, reference.leeway)
    answers = (counts.answers / counts.weight).tolist()
    mean, classes = None, []
    if labels is None:
        mean = Shift(training=reference.answers[0], now=answers[0])
    else:
        shares = zip(labels, reference.answers, answers, strict=True)
        classes = [ShareShift(label=label, training=was, now=now) for label, was, now in shares]
    return PredictionDrift(
        drifted=change.drifted,
        distance=change.distance,
        message=prediction_message(mean, classes),
        mean=mean,
        classes=classes,
    )

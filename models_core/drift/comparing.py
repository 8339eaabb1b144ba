"""Compares the counts of some rows with a model's reference."""

from functools import partial
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.data.blocks import Blocks
from models_core.data.table import Table
from models_core.drift import wording
from models_core.drift.changes import change_of
from models_core.drift.counting import Counts, RowCounter
from models_core.drift.records import ColumnDrift, Drift, PredictionDrift, ShareShift, Shift
from models_core.features.rows import as_blocks
from models_core.scoring.input_checker import Finding, InputChecker, merged_findings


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
        summary=wording.summary(rows, columns, predictions),
        columns=columns,
        predictions=predictions,
        expected_accuracy=counts.confidence / counts.weight if reference.is_calibrated else None,
        assumption=wording.assumption(counter.predictor, reference.is_calibrated),
    )


def _column(counter: RowCounter, counts: Counts, place: int) -> ColumnDrift:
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
        message=wording.column_message(column, change),
        mean=change.mean,
        blank=change.blank,
        unseen=change.unseen,
        bins=change.bins,
    )


def _predictions(counter: RowCounter, counts: Counts) -> PredictionDrift:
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
        message=wording.prediction_message(mean, classes),
        mean=mean,
        classes=classes,
    )

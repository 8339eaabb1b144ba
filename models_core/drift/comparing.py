"""Compares the counts of some rows with a model's reference: one batch, or hours of traffic."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks
from models_core.drift import messages
from models_core.drift.changes import (
    CHECKS_A_COLUMN,
    FALSE_ALARMS,
    LEAST_DISTANCE,
    ColumnDrift,
    DistributionChange,
    Drift,
    PredictionDrift,
    ShareShift,
    Shift,
    Standard,
    change_of,
)
from models_core.drift.counting import DriftCounts, RowCounter
from models_core.drift.seasons import is_cyclic
from models_core.features.rows import as_blocks
from models_core.scoring.input_checker import Finding, InputChecker, merged_findings
from models_core.table import Table

HOUR_SECONDS = 3_600
LEAST_IMPACT = 0.25
"""In standard deviations of the score, as for a column's own values."""
LEAST_RELATIVE_CHANGE = 0.2
"""For the mean of predictions that all have one sign."""
LEAST_CLASS_CHANGE = 0.02
LEAST_RECENT_DISTANCE = 2 * LEAST_DISTANCE
"""The night's rows are not quite the day's, so a few hours must differ more than all of them."""

ONSET_ROUNDS = 3
RAREST = 1e-4
"""About the least share that a reference can tell from none."""


class _Counted(NamedTuple):
    sums: Floats
    rows: int
    findings: dict[str, Finding]


def compare_rows(counter: RowCounter, data: Table | Blocks[Table]) -> Drift:
    """Compares every row, a block at a time, and warns as scoring them would."""
    sums, rows, findings = as_blocks(data).aggregate(partial(_count, counter), _add)
    warnings = [finding.notice(code) for code, finding in sorted(findings.items())]
    return compare(counter, sums, rows).model_copy(update={"warnings": warnings})


def compare(counter: RowCounter, sums: Floats, rows: int) -> Drift:
    """`sums` is what the counter made of so many rows, or of a sample of them."""
    whole = _Window(counter, sums, FALSE_ALARMS)
    return whole.drift(rows, whole.reports())


def compare_hours(
    counter: RowCounter,
    hours: Mapping[int, Floats],
    rows: int,
    earlier: Callable[[], Mapping[int, Floats]] = dict,
) -> Drift:
    """Compares all the hours together, and the latest 1, 2, 4, … of them, and dates each change.

    `hours` has the sums by hours since 1970, in order. `earlier` gives those before the window,
    where a change may have begun. The latest hours share half of the rate of false alarms.
    """
    sums = list(hours.values())
    lengths = [1 << power for power in range((len(sums) - 1).bit_length())]
    whole = _Window(counter, np.sum(sums, axis=0), FALSE_ALARMS / (2 if lengths else 1))
    reports, places = whole.reports(), range(len(counter.reference.distributions))
    alarms = {at: whole for at in places if reports and reports[at].drifted}
    for length in lengths if reports else []:
        recent = np.sum(sums[-length:], axis=0)
        window = _Window(counter, recent, FALSE_ALARMS / 2 / len(lengths), is_recent=True)
        if window.counts.weight:
            alarms |= {
                at: window for at in places if at not in alarms and window.change(at).drifted
            }
    recent_hours = _counts_by_hour(counter, hours) if alarms else {}
    all_hours = cache(lambda: _counts_by_hour(counter, earlier()) | recent_hours)
    onsets: dict[int, int] = {}
    for at, window in sorted(alarms.items()):
        change = window.change(at)
        hour = _onset(change, at, recent_hours, len(hours))
        if hour == next(iter(hours)):
            hour = _onset(change, at, all_hours(), len(hours))
        if at == places[-1] and change.distance < LEAST_DISTANCE:
            # So few predictions moved that only the columns show when.
            hour = min(onsets.values(), default=hour)
        onsets[at], since = hour, datetime.fromtimestamp(hour * HOUR_SECONDS, UTC)
        reports[at] = window.report(at).model_copy(update={"since": since})
    return whole.drift(rows, reports)


class _Window:
    """Some rows' counts beside the reference. A place is an input's, or last the predictions'."""

    def __init__(
        self, counter: RowCounter, sums: Floats, false_alarms: float, *, is_recent: bool = False
    ) -> None:
        self.counts, self.reference = counter.read(sums), counter.reference
        self.predictor, self.is_recent = counter.predictor, is_recent
        self.level = false_alarms / (CHECKS_A_COLUMN * (len(self.reference.columns) + 1))
        self._changes: dict[int, DistributionChange] = {}

    def drift(self, rows: int, reports: Sequence[ColumnDrift | PredictionDrift]) -> Drift:
        if not reports:
            summary = "No row has an exposure above 0 to compare."
            return Drift(rows=rows, drifted=None, summary=summary)
        columns, predictions = [own for own in reports if isinstance(own, ColumnDrift)], reports[-1]
        assert isinstance(predictions, PredictionDrift)
        columns.sort(key=lambda column: (-(column.impact or 0), -column.distance))
        is_calibrated, counts = self.reference.is_calibrated, self.counts
        return Drift(
            rows=rows,
            drifted=any(report.drifted for report in reports),
            summary=messages.summary(rows, columns, predictions),
            columns=columns,
            predictions=predictions,
            expected_accuracy=counts.confidence / counts.weight if is_calibrated else None,
            assumption=messages.assumption(self.predictor, is_calibrated),
        )

    def reports(self) -> list[ColumnDrift | PredictionDrift]:
        """One for each place; none if no row counts."""
        places = range(len(self.counts.tallies) if self.counts.weight else 0)
        return [self.report(place) for place in places]

    def report(self, place: int) -> ColumnDrift | PredictionDrift:
        change = self.change(place)
        if place == len(self.reference.columns):
            return self._predictions(change)
        column, before = self.predictor.inputs[place], self.reference.columns[place]
        moves, bins = self._moves(place), list(_by_label(before.bins.labels(), change))
        return ColumnDrift(
            name=column.name,
            kind=column.kind,
            drifted=change.drifted,
            distance=change.distance,
            impact=_impact(moves),
            score_change=float(moves[0]) if len(moves) == 1 else None,
            message=messages.column_message(column, before, change, bins),
            mean=change.mean,
            blank=change.blank,
            unseen=change.unseen,
            bins=bins,
        )

    def change(self, place: int) -> DistributionChange:
        if place not in self._changes:
            is_column = place < len(self.reference.columns)
            self._changes[place] = self._of_column(place) if is_column else self._of_predictions()
        return self._changes[place]

    def _of_column(self, place: int) -> DistributionChange:
        column, before = self.predictor.inputs[place], self.reference.columns[place]
        # One hour's rows all have one hour, one weekday and one month.
        is_calendar = (self.is_recent or before.persistence > 0) and is_cyclic(column)
        standard = self._standard(
            leeway=float(is_calendar),
            moves_answers=not column.has_words and self._matters(_impact(self._moves(place))),
        )
        return change_of(self.reference, before, self.counts, self.counts.tallies[place], standard)

    def _of_predictions(self) -> DistributionChange:
        reference, inputs = self.reference, self.predictor.inputs
        leeway = reference.leeway
        if self.is_recent and any(map(is_cyclic, inputs)):
            leeway = 1.0
        # A clock carries the predictions out of their range.
        before = reference.predictions.model_copy(update={"is_recurring": False})
        now = self.counts.tallies[-1]
        change = change_of(reference, before, self.counts, now, self._standard(leeway=leeway))
        if change.drifted or not self._matters(None):
            return change
        # However few rows changed, the predictions drifted if a column's drift moved them.
        has_cause = any(
            self.change(at).drifted and self._matters(_impact(self._moves(at)))
            for at in range(len(inputs))
        )
        return replace(change, values_moved=has_cause)

    def _standard(self, *, leeway: float, moves_answers: bool = False) -> Standard:
        least = LEAST_RECENT_DISTANCE if self.is_recent else LEAST_DISTANCE
        return Standard(self.level, least, leeway, moves_answers, self.predictor.classes is None)

    def _moves(self, place: int) -> Floats:
        """How far the column moved the mean of each score."""
        before = np.array(self.reference.columns[place].contributions)
        moves: Floats = self.counts.contributions[place] / self.counts.weight - before
        return moves

    def _matters(self, impact: float | None) -> bool:
        """Whether so large a move of the mean score matters. None stands for the whole move."""
        before, counts = self.reference.predictions, self.counts
        was, now = np.array(self.reference.answers), counts.answers / counts.weight
        if before.mean is None:
            has_moved = np.abs(now - was).max() >= LEAST_CLASS_CHANGE
            return bool(has_moved) and (impact is None or impact >= LEAST_IMPACT)
        if impact is None:
            impact = abs(counts.tallies[-1].total / counts.weight - before.mean)
        return impact >= self._least_impact > 0 or (
            # Under the log link, a few high scores can make most of the mean prediction.
            self.predictor.link == "log"
            and impact * counts.rows >= math.log(counts.rows + 1)
            and now[0] >= 2 * was[0]
        )

    @cached_property
    def _least_impact(self) -> float:
        before, link = self.reference.predictions, self.predictor.link
        least = LEAST_IMPACT * (self.reference.score_spread or before.spread())
        low, high = before.quantiles([0.01, 0.99]) or (0.0, 0.0)
        if link == "log":
            return min(least, math.log1p(LEAST_RELATIVE_CHANGE))
        if link == "identity" and (low > 0 or high < 0):
            return min(least, LEAST_RELATIVE_CHANGE * abs(before.mean or 0))
        return least

    def _predictions(self, change: DistributionChange) -> PredictionDrift:
        before, labels = self.reference.answers, self.predictor.classes
        answers = (self.counts.answers / self.counts.weight).tolist()
        mean, classes = None, []
        if labels is None:
            mean = Shift(training=before[0], now=answers[0])
        else:
            shares = zip(labels, before, answers, strict=True)
            classes = [ShareShift(label=label, training=was, now=now) for label, was, now in shares]
        return PredictionDrift(
            drifted=change.drifted,
            distance=change.distance,
            message=messages.prediction_message(mean, classes),
            mean=mean,
            classes=classes,
        )


def _count(counter: RowCounter, table: Table) -> _Counted:
    _, findings = InputChecker(counter.encoder).examine(table)
    return _Counted(counter.count(table), len(table), findings)


def _add(first: _Counted, later: _Counted) -> _Counted:
    findings = merged_findings(first.findings, later.findings)
    return _Counted(first.sums + later.sums, first.rows + later.rows, findings)


def _impact(moves: Floats) -> float | None:
    """What every class's score gains alike changes no answer."""
    if not len(moves):
        return None
    return abs(float(moves[0])) if len(moves) == 1 else float(np.ptp(moves))


def _by_label(labels: list[str], change: DistributionChange) -> Iterator[ShareShift]:
    """Bins of one name are joined, and those that no row fell in are left out."""
    shares: dict[str, tuple[float, float]] = {}
    for label, was, now in zip(labels, change.was.tolist(), change.became.tolist(), strict=False):
        if was or now:
            so_far = shares.get(label, (0.0, 0.0))
            shares[label] = so_far[0] + was, so_far[1] + now
    return (ShareShift(label=label, training=a, now=b) for label, (a, b) in shares.items())


def _counts_by_hour(counter: RowCounter, hours: Mapping[int, Floats]) -> dict[int, DriftCounts]:
    return {hour: counter.read(sums) for hour, sums in hours.items()}


def _onset(
    change: DistributionChange, place: int, by_hour: Mapping[int, DriftCounts], in_window: int
) -> int:
    """The first of the run of hours that is most like the change, and least like training.

    Each hour scores the log likelihood ratio of the two, and the run with the largest sum wins
    (Page's CUSUM). The change's shares are then taken from that run alone, and the search repeats.
    The run ends in one of the last `in_window` hours.
    """
    hours = [(own.weight, own.tallies[place]) for own in by_hour.values()]
    if change.unseen_rose and change.unseen:
        before = np.array([change.unseen.training, 1 - change.unseen.training])
        cells = np.array([[own.unseen, weight - own.unseen] for weight, own in hours])
    elif change.blanks_moved:
        before = np.array([change.blank.training, 1 - change.blank.training])
        cells = np.array([[own.blank, weight - own.blank] for weight, own in hours])
    else:
        before, cells = change.was, np.array([own.counts for _, own in hours])
    first_end = len(hours) - in_window + 1
    best = -1.0, 0
    # A change may fill the window, or only its end.
    for start in {first_end - 1, len(hours) - 1}:
        end = len(hours)
        for _ in range(ONSET_ROUNDS):
            run = cells[start:end].sum(axis=0) + before
            scores = cells @ np.log((run / run.sum() + RAREST) / (before + RAREST))
            totals = np.append(0, np.cumsum(scores))
            gains = totals - np.minimum.accumulate(totals)
            end = first_end + int(gains[first_end:].argmax())
            start = end - 1 - int(totals[:end][::-1].argmin())
        best = max(best, (float(gains[end]), start))
    return list(by_hour)[best[1]]

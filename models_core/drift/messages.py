"""Says in words what drifted."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from models_core.columns.base import Input
from models_core.columns.number import NumericInput
from models_core.drift.changes import (
    LEAST_DISTANCE,
    ColumnDrift,
    DistributionChange,
    PredictionDrift,
    ShareShift,
    Shift,
)
from models_core.drift.reference import OTHER_LEVELS, Distribution
from models_core.errors import listing, quote
from models_core.predictor import Predictor

TOLD_COLUMNS = 3
FEW_ROWS = 50
UNIT_RATIO = 3
"""A mean that is so many times larger or smaller suggests another unit."""

_ASSUMPTION = (
    "It is the mean probability of the predicted class. That assumes that only the mix of rows has "
    "changed, and not what a value means or how the target depends on it. Only labels can show "
    "that: send them to /evaluate."
)


def column_message(
    column: Input, before: Distribution, change: DistributionChange, bins: Sequence[ShareShift]
) -> str:
    """Why the column drifted, or why it did not."""
    name = quote(column.name)
    if change.drifted:
        return " ".join(_alarms(column, change, bins))
    if column.is_time:
        return f"{name} is a date, so only its blanks and dates before training are checked."
    if change.distance >= LEAST_DISTANCE and before.persistence:
        return f"{name} moves with time, as it did in training."
    if change.distance >= LEAST_DISTANCE:
        return f"{name} differs from training by no more than chance allows."
    return f"{name} is much as in training."


def prediction_message(mean: Shift | None, classes: Sequence[ShareShift]) -> str:
    if mean:
        return f"The mean prediction went from {_numbers(mean)}."
    # Of two classes, the later is the one of interest.
    most = classes[1] if len(classes) == 2 else _most_changed(classes)
    return f"The model predicts {quote(most.label)} for {_shares(most)}."


def summary(rows: int, columns: Sequence[ColumnDrift], predictions: PredictionDrift) -> str:
    """The changes with the largest impact, and what they did to the predictions."""
    drifted = [column for column in columns if column.drifted]
    sentences = []
    for since, together in groupby(drifted[:TOLD_COLUMNS], key=lambda column: column.since):
        sentences += [*(column.message for column in together), *_onset(since)]
    if others := [column.name for column in drifted[TOLD_COLUMNS:]]:
        sentences.append(f"With less impact, {listing(others)} also drifted.")
    if predictions.drifted:
        if not drifted:
            sentences.append("No one column drifted, but together they moved the predictions.")
        sentences += [predictions.message, *_onset(None if drifted else predictions.since)]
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


def _alarms(column: Input, change: DistributionChange, bins: Sequence[ShareShift]) -> Iterator[str]:
    name = quote(column.name)
    # A new level also lowers the shares of the old, so the cause comes first.
    if change.unseen_rose and change.unseen:
        yield f"{name} has {column.unseen_values} in {_percent(change.unseen.now)} of the rows."
    if change.values_moved:
        yield _values_message(column, change, bins)
    if change.blanks_moved:
        yield f"{name} is blank in {_shares(change.blank)}."


def _values_message(column: Input, change: DistributionChange, bins: Sequence[ShareShift]) -> str:
    name, mean = quote(column.name), change.mean
    if mean is None:
        named = [own for own in bins if own.label != OTHER_LEVELS]
        most = _most_changed(named) if named else None
        if most is None or abs(most.now - most.training) < min(LEAST_DISTANCE, change.distance) / 4:
            return f"{name} has another mix of its rarer levels than in training."
        return f"{name} is {quote(most.label)} in {_shares(most)}."
    if not _is_one_sided(bins):
        return f"{name} is spread differently: {_percent(change.distance)} of its rows have moved."
    message = (
        f"The {column.watched_mean} of {name} {'rose' if mean.now > mean.training else 'fell'} "
        f"from {_numbers(mean)}."
    )
    # Only a quantity of one sign has a ratio that means something.
    ratio = mean.now / mean.training if mean.training else 1.0
    has_unit = (
        isinstance(column, NumericInput)
        and column.minimum >= 0
        and change.distance >= 3 * LEAST_DISTANCE
    )
    if has_unit and ratio > 0 and max(ratio, 1 / ratio) >= UNIT_RATIO:
        return f"{message} That is a factor of {max(ratio, 1 / ratio):.3g}: check its units."
    return message


def _is_one_sided(bins: Sequence[ShareShift]) -> bool:
    """Whether the rows went mostly one way, so that the mean tells the story."""
    gap, gaps = 0.0, [0.0]
    for own in bins:
        gap += own.now - own.training
        gaps.append(gap)
    smaller, larger = sorted([max(gaps), -min(gaps)])
    return smaller < larger / 2


def _onset(since: datetime | None) -> list[str]:
    return [f"That began in the hour from {since:%Y-%m-%d %H:%M} UTC."] if since else []


def _most_changed(shares: Sequence[ShareShift]) -> ShareShift:
    """Where one gained what another lost, the one that gained."""
    return max(
        shares, key=lambda own: (round(abs(own.now - own.training), 9), own.now - own.training)
    )


def _shares(shift: Shift) -> str:
    return f"{_percent(shift.now)} of the rows, against {_percent(shift.training)} in training"


def _percent(share: float) -> str:
    """A few rows are never rounded to none."""
    return f"{100 * share:.1g}%" if 0 < share < 0.01 else f"{share:.0%}"


def _numbers(shift: Shift) -> str:
    """With as many digits as it takes to tell the two apart."""
    sides = shift.training, shift.now
    for digits in range(4, 13):
        before, now = (f"{float(f'{side:.{digits}g}'):,.12g}" for side in sides)
        if before != now:
            break
    return f"{before} in training to {now}"

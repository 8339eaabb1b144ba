"""How a curve runs on past the data. Each way adds outer knots, so that it still ends level."""

from typing import Literal

import numpy as np

from models_core.arrays import Floats
from models_core.inputs.axis import Axis

TrendForm = Literal["curve", "line", "none"]
Continuation = Literal["hold", "recent", "slope"]

RECENT_SHARE = 0.25
"""Of the training period: the stretch whose average level is carried on. A slope is that
of the later half."""
HORIZON = 0.5
"""A slope runs on for this share of the training range, and then stays level."""

LEAST_STRAIGHT_KNOTS = 8
STRAIGHTNESS = 0.98
"""A curve is straight if a line has this share of its variance over the knots."""

FORM_WORDS: dict[TrendForm, str] = {
    "curve": "free to bend",
    "line": "a straight line",
    "none": "left out",
}
CONTINUATION_WORDS: dict[Continuation, str] = {
    "hold": "holds its last level",
    "recent": "returns to its recent average",
    "slope": "keeps its slope for half as long again, and then stays level",
}


def continued(axis: Axis, table: Floats, how: Continuation) -> tuple[Axis, Floats]:
    """The axis and its slots × scores, with a knot in the future if the trend is to move."""
    count = len(axis.knots)
    if how == "hold" or count < 3:
        return axis, table
    knots, values = np.array(axis.knots), table[:count]
    period = knots[-1] - knots[0]
    if how == "recent":
        is_recent = knots >= knots[-1] - RECENT_SHARE * period
        ahead, value = period / count, values[is_recent].mean(axis=0)
    else:
        later = slice(count // 2, None)
        along = (knots[later] - knots[later].mean()) / period
        ahead = HORIZON * period
        value = values[-1] + HORIZON * (along @ values[later]) / (along @ along)
    return _with_knot(axis, table, count, knots[-1] + ahead, value)


def straight_on(axis: Axis, table: Floats) -> tuple[Axis, Floats]:
    """A straight curve keeps its slope for a while at both ends, as a plain model's would."""
    count = len(axis.knots)
    if count < LEAST_STRAIGHT_KNOTS:
        return axis, table
    knots, values = np.array(axis.knots), table[:count]
    width = knots[-1] - knots[0]
    along, spread = (knots - knots.mean()) / width, values - values.mean(axis=0)
    rise = (along @ spread) / (along @ along)
    if np.sum(np.outer(along, rise) ** 2) <= STRAIGHTNESS * np.sum(spread**2):
        return axis, table
    reach, gain = HORIZON * width, HORIZON * rise
    axis, table = _with_knot(axis, table, count, knots[-1] + reach, values[-1] + gain)
    return _with_knot(axis, table, 0, knots[0] - reach, values[0] - gain)


def _with_knot(
    axis: Axis, table: Floats, at: int, knot: float, value: Floats
) -> tuple[Axis, Floats]:
    """No training row lies there, so the new knot has no share."""
    knots, shares = np.insert(axis.knots, at, knot), np.insert(axis.shares, at, 0.0)
    return axis.with_shares(shares.tolist(), knots=knots.tolist()), np.insert(table, at, value, 0)

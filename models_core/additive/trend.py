"""The forms that the trend in time may take, and the ways in which it may run on past the data."""

from typing import Literal

import numpy as np

from models_core.arrays import Floats
from models_core.inputs.axis import Axis

TrendForm = Literal["curve", "line", "none"]
Continuation = Literal["hold", "recent", "slope"]

RECENT_SHARE = 0.25
"""Of the training period: the stretch whose average level or slope is carried on."""
HORIZON = 0.5
"""A slope runs on for this share of the training period, and then stays level."""

FORM_WORDS: dict[TrendForm, str] = {
    "curve": "a curve",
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
        along = (knots - knots.mean()) / period
        ahead = HORIZON * period
        value = values[-1] + HORIZON * (along @ values) / (along @ along)
    shares = [*axis.shares[:count], 0.0, *axis.shares[count:]]
    longer = axis.with_shares(shares, knots=[*axis.knots, float(knots[-1] + ahead)])
    return longer, np.insert(table, count, value, axis=0)

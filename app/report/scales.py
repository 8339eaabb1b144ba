"""How an axis shows dates, parts of dates, and numbers with a long tail."""

from datetime import date

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from app.report import figures
from models_core.arrays import Floats
from models_core.inputs.axis import DatePart

CROWDED_SHARE, CROWDED_STRETCH = 0.9, 0.3
"""A number has a long tail if that share of its rows lies in that first stretch of its range."""
_SEASON_TICKS = [date(2000, month, 1) for month in range(1, 13, 2)]
_HOUR_TICKS = range(0, 25, 6)


def show_date_part(axes: Axes, part: DatePart) -> None:
    if part == "trend":
        # Matplotlib, too, counts days since 1970.
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif part == "season":
        days = [(day - _SEASON_TICKS[0]).days for day in _SEASON_TICKS]
        axes.set_xticks(days, [f"{day:%b}" for day in _SEASON_TICKS])
    elif part == "hour":
        axes.set_xticks(_HOUR_TICKS, map(figures.clock, _HOUR_TICKS))


def spread_long_tail(axes: Axes, positions: Floats, shares: Floats) -> bool:
    """Makes the x axis logarithmic if most rows would crowd at its left, and says if it did."""
    reached = np.cumsum(shares) / shares.sum()
    crowded = positions[np.searchsorted(reached, CROWDED_SHARE)]
    low, high = positions[0], positions[-1]
    if low < 0 or high < 20 * low or crowded - low >= CROWDED_STRETCH * (high - low):
        return False
    if low > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6)
        )
    else:
        # The axis is straight up to the first power of ten, so that it can show 0.
        first_power = np.ceil(np.log10(max(positions[1], high / 1e4)))
        axes.set_xscale("symlog", linthresh=10**first_power)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: figures.brief(value)))
    axes.xaxis.set_minor_locator(NullLocator())
    return True

"""How numbers, dates and labels are spelled for people."""

import math
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from models_core.data.table import Label, level_name

UNDEFINED = "–"
BLANK = "(blank)"


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return UNDEFINED
    plain = 10**digits / 10 <= abs(value) < 1e12
    return f"{value:,.0f}" if plain else f"{value + 0.0:.{digits}g}"


def ratio(value: float | None) -> str:
    """A ratio near 1 gets more digits, as a column in small units would always show as 1."""
    if value is None or not 0 < abs(value - 1) < 0.01:
        return figure(value)
    return f"{value:.{min(1 - math.floor(math.log10(abs(value - 1))), 9)}f}"


def cell(value: float) -> str:
    """A value of a column. Four digits get no comma, since they may be a year."""
    return figure(value).replace(",", "") if abs(value) < 10_000 else figure(value)


def move(change: float, link: str, largest: float) -> str:
    """A change in the score, with its sign, and to as many places as suit the `largest` beside it.

    Under the log link it is the factor that it makes.
    """
    if link == "log":
        factor = math.exp(min(change, math.log(sys.float_info.max)))
        return f"×{factor:.2f}" if 0.1 <= factor < 100 else f"×{figure(factor, 2)}"
    if not 1e-4 <= largest < 1e12:
        return f"{change:+.2g}".replace("-", "−")
    places = max(2 - math.floor(math.log10(largest)), 0)
    return f"{change:+z,.{places}f}".replace("-", "−")


def brief(value: float) -> str:
    """For the ticks of an axis, such as 30k."""
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1_000 * size:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def probability(value: float) -> str:
    """Four digits with no exponent, so that a column of thresholds reads in order."""
    return f"{Decimal(f'{value:.4g}'):f}" if value >= 1e-9 else figure(value)


def percent(share: float | None) -> str:
    if share is None:
        return UNDEFINED
    return f"{probability(float(f'{100 * share:.2g}'))}%" if 0 < share < 0.001 else f"{share:.1%}"


def rough_percent(share: float) -> str:
    return "< 1%" if share < 0.005 else f"{share:.0%}"


def p_value(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}es" if noun.endswith("s") else f"{number:,} {noun}s"


def label(value: Label) -> str:
    return level_name(value) or BLANK


def clock(hours: float) -> str:
    whole, minutes = divmod(round(hours * 60), 60)
    return f"{whole}:{minutes:02}"


def day_of_year(days: float) -> str:
    """`days` counts from 1 January of a leap year."""
    day = date(2000, 1, 1) + timedelta(int(days) % 366)
    return f"{day.day} {day:%B}"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"

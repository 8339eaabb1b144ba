"""Whether two samples differ by more than chance. Both have an error, as training is a sample too.

Each test gives a p-value that is already corrected for the comparisons within it.
"""

import math

import numpy as np

from models_core.arrays import Floats

MOST_TIED = 0.5
"""With more of the rows in one bin, a rank sum is too far from normal."""


def share_p_value(before: Floats, before_rows: float, now: Floats, now_rows: float) -> float:
    """For the most unlike of some pairs of shares: the G-test, with Yates's correction.

    Unlike a normal approximation, it holds for shares that only a few rows make up.
    """
    rows = before_rows + now_rows
    pooled = (before * before_rows + now * now_rows) / rows
    gap = np.maximum(np.abs(now - before) - (1 / before_rows + 1 / now_rows) / 2, 0)
    gap *= np.sign(now - before)
    statistic = 2 * (
        before_rows * _divergence(pooled - gap * now_rows / rows, pooled)
        + now_rows * _divergence(pooled + gap * before_rows / rows, pooled)
    )
    return _two_sided(math.sqrt(statistic.max(initial=0))) * max(len(statistic), 1)


def ordered_p_value(before: Floats, before_rows: float, now: Floats, now_rows: float) -> float:
    """For the shares of bins that have an order.

    The rank sum is best at finding a shift. Every run of bins finds the rest, such as a wider
    spread, or a default value that has crept in.
    """
    is_used = (before > 0) | (now > 0)
    before, now = before[is_used], now[is_used]
    in_runs = share_p_value(_runs(before), before_rows, _runs(now), now_rows)
    pooled = (before * before_rows + now * now_rows) / (before_rows + now_rows)
    if pooled.max() > MOST_TIED:
        return in_runs
    ranks = np.cumsum(pooled) - pooled / 2
    variance = pooled @ (ranks - 0.5) ** 2 * (1 / before_rows + 1 / now_rows)
    shift = float((now - before) @ ranks)
    return 2 * min(in_runs, _two_sided(shift / math.sqrt(variance)))


def _runs(shares: Floats) -> Floats:
    """The share of each run of bins. One that ends in the last bin mirrors one from the first."""
    below = np.append(0, np.cumsum(shares[:-1]))
    starts, ends = np.triu_indices(len(below), 1)
    runs: Floats = below[ends] - below[starts]
    return runs


def _divergence(share: Floats, expected: Floats) -> Floats:
    """Kullback and Leibler's, between two coins."""
    share, expected = (np.clip(side, 1e-15, 1 - 1e-15) for side in (share, expected))
    rest = (1 - share) * (np.log1p(-share) - np.log1p(-expected))
    divergence: Floats = share * np.log(share / expected) + rest
    return divergence


def _two_sided(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))

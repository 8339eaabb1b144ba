"""The losses of `models_core/losses.py` in the form that compiled loops call.

exp and log are plain arithmetic here, within a few units in the last place, since a call to the C
library stops a loop being vectorised.
"""

import math

import numpy as np

from models_core.arrays import Floats
from models_core.compiler import compiled
from models_core.losses import TINY

MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
# Adding this rounds a number to a whole one, and leaves that in the low bits of the sum.
ROUNDER = 1.5 * 2.0**MANTISSA_BITS
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
LN2 = math.log(2)
# The first part is short enough for its whole multiples to be exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Beyond this, exp is 0 or infinite.
FURTHEST = 750.0
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(16))
ATANH_SERIES = tuple(1 / (2 * power + 1) for power in range(16))


@compiled("reassoc", "contract")
def row_errors(positive: float, target: Floats, weight: Floats, values: Floats) -> float:
    """Turns each score in `values` into the loss's weighted derivative, and gives the total loss.

    The loss is logistic for the class `positive` against the rest, or Poisson's if that is −1.
    An empty `weight` is all 1.
    """
    total, is_weighted = 0.0, len(weight) > 0
    if positive < 0:
        for row in range(len(target)):
            loss, error = poisson(values[row], target[row])
            factor = weight[row] if is_weighted else 1.0
            total += factor * loss
            values[row] = factor * error
    else:
        for row in range(len(target)):
            loss, error = binomial(values[row], target[row] == positive)
            factor = weight[row] if is_weighted else 1.0
            total += factor * loss
            values[row] = factor * error
    return total


@compiled("contract", inline=True)
def poisson(score: float, count: float) -> tuple[float, float]:
    """The loss and the gradient of `losses.Poisson`."""
    mean = exp(score)
    return count * log(count / (mean + TINY) + TINY) - count + mean, mean - count


@compiled("contract", inline=True)
def binomial(score: float, is_positive: bool) -> tuple[float, float]:
    """The loss and the gradient of `losses.Binomial`."""
    sign = -1.0 if is_positive else 1.0
    # From the score against the true class, nothing overflows and no small error is lost.
    against, decay = score * sign, exp(-abs(score))
    loss = log1p(decay) + (against if against > 0 else 0.0)
    return loss, sign * (1.0 if against > 0 else decay) / (1 + decay)


@compiled("contract", inline=True)
def exp(x: float) -> float:
    # The square of exp(x / 2) overflows and underflows as it should. A NaN passes both tests.
    half = (FURTHEST if x > FURTHEST else -FURTHEST if x < -FURTHEST else x) / 2
    rounded = half * (1 / LN2) + ROUNDER
    twos = rounded - ROUNDER
    rest = half - twos * LN2_HIGH - twos * LN2_LOW
    exponent = np.float64(rounded).view(np.int64) + EXPONENT_BIAS
    root = _polynomial(EXP_SERIES, rest) * np.int64(exponent << MANTISSA_BITS).view(np.float64)
    return float(root * root)


@compiled("contract", inline=True)
def log(x: float) -> float:
    """`x` is positive, finite and not subnormal."""
    bits = np.float64(x).view(np.int64)
    twos = (bits - ROOT_HALF_BITS) >> MANTISSA_BITS
    near_one = np.int64(bits - (twos << MANTISSA_BITS)).view(np.float64)
    whole = np.int64(ROUNDER_BITS + twos).view(np.float64) - ROUNDER
    return float(whole * LN2 + log1p(near_one - 1))


@compiled("contract", inline=True)
def log1p(x: float) -> float:
    """log(1 + x) for x from −½ to 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2 + x)
    return 2 * ratio * _polynomial(ATANH_SERIES, ratio * ratio)


@compiled("contract", inline=True)
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Sixteen terms, in four runs that need not wait for one another. A loop is not unrolled."""
    first = c[0] + x * (c[1] + x * (c[2] + x * c[3]))
    second = c[4] + x * (c[5] + x * (c[6] + x * c[7]))
    third = c[8] + x * (c[9] + x * (c[10] + x * c[11]))
    fourth = c[12] + x * (c[13] + x * (c[14] + x * c[15]))
    x4 = (x * x) * (x * x)
    return first + x4 * (second + x4 * (third + x4 * fourth))

"""exp and log as plain arithmetic, since a call to the C library stops a loop being vectorised.

Each is within a few units in the last place.
"""

import math

import numpy as np

from models_core.compiler import compiled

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

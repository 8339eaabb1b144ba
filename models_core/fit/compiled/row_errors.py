"""The part of a compiled gradient pass that depends on the loss."""

import sys

from models_core.arrays import Floats
from models_core.compiler import compiled
from models_core.fit.compiled.elementary import exp, log, log1p

TINY = sys.float_info.min


@compiled("reassoc", "contract")
def row_errors(positive: float, target: Floats, weight: Floats, values: Floats) -> float:
    """Turns each score in `values` into the loss's weighted derivative, and gives the total loss.

    The loss is logistic for the class `positive` against the rest, or Poisson's if that is −1.
    An empty `weight` is all 1.
    """
    total, is_weighted = 0.0, len(weight) > 0
    if positive < 0:
        for row in range(len(target)):
            loss, error = _poisson(values[row], target[row])
            factor = weight[row] if is_weighted else 1.0
            total += factor * loss
            values[row] = factor * error
    else:
        for row in range(len(target)):
            loss, error = _logistic(values[row], -1.0 if target[row] == positive else 1.0)
            factor = weight[row] if is_weighted else 1.0
            total += factor * loss
            values[row] = factor * error
    return total


@compiled("contract", inline=True)
def _poisson(score: float, count: float) -> tuple[float, float]:
    mean = exp(score)
    return count * log(count / (mean + TINY) + TINY) - count + mean, mean - count


@compiled("contract", inline=True)
def _logistic(score: float, sign: float) -> tuple[float, float]:
    # From the score against the true class, nothing overflows and no small error is lost.
    against, decay = score * sign, exp(-abs(score))
    loss = log1p(decay) + (against if against > 0 else 0.0)
    return loss, sign * (1.0 if against > 0 else decay) / (1 + decay)

"""The part of a compiled gradient pass that depends on the loss."""

import math

from models_core.arrays import Floats
from models_core.compiled.compiler import compiled


@compiled("contract")
def row_errors(
    is_poisson: bool,
    scores: Floats,
    target: Floats,
    weight: Floats,
    exponentials: Floats,
    errors: Floats,
) -> None:
    """Writes an exponential from which each loss follows, and its weighted derivative by the score.

    For Poisson loss the exponential is the mean. For logistic loss it is exp(−|score|), and
    `target` is −1 for the class that a positive score predicts and 1 for the other.
    """
    # The calls have a loop of their own, so that the rest is vectorised.
    for row in range(len(target)):
        exponentials[row] = math.exp(scores[row] if is_poisson else -abs(scores[row]))
    if is_poisson:
        for row in range(len(target)):
            errors[row] = weight[row] * (exponentials[row] - target[row])
    else:
        for row in range(len(target)):
            decay = exponentials[row]
            odds_of_error = 1.0 if scores[row] * target[row] > 0 else decay
            errors[row] = weight[row] * target[row] * odds_of_error / (1 + decay)

"""The part of a compiled gradient pass that depends on the loss."""

import math

from models_core.compiled.compiler import compiled


@compiled("reassoc", "contract")
def row_error(is_poisson: bool, score: float, target: float, weight: float) -> tuple[float, float]:
    """An exponential from which the loss follows, and the loss's weighted derivative by the score.

    For Poisson loss the exponential is the mean. For logistic loss it is exp(−|score|), and
    `target` is −1 for the class that a positive score predicts and 1 for the other.
    """
    exponential = math.exp(score if is_poisson else -abs(score))
    if is_poisson:
        return exponential, weight * (exponential - target)
    odds_of_error = 1.0 if score * target > 0 else exponential
    return exponential, weight * target * odds_of_error / (1 + exponential)

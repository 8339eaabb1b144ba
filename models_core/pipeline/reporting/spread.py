"""Learns how the errors of a model with the log link grow with its predictions."""

import numpy as np

from models_core.data.splits import TRAIN
from models_core.metrics.evaluator import Evaluator
from models_core.pipeline.opening.dataset import Dataset
from models_core.pipeline.reporting.diagnostics import SCORED_ROWS, draw_predictions

POWERS = np.arange(31) / 20
QUANTILE = 0.9
EXPECTED_POWER = 0.75
"""This lies between a count's 0.5 and an amount's 1. It decides only where the rows cannot."""
PULL = 1.0


def spread_power(data: Dataset, evaluator: Evaluator) -> float:
    """The power of the prediction to which the large errors are proportional.

    It is the slope of a quantile regression of log |error| on log prediction, so that misses of a
    90% interval are no commoner at one end of the predictions than at the other. It comes from
    the training rows, which leaves the test rows free to set the intervals' width.
    """
    target, means = draw_predictions(data, evaluator, TRAIN, SCORED_ROWS)
    target, means = target[means > 0], means[means > 0]
    if not len(means):
        return EXPECTED_POWER
    log_means = np.log(means)
    with np.errstate(over="ignore"):
        log_errors = log_means + np.log(np.clip(np.abs(target / means - 1), 1e-6, 1e100))
    residuals = log_errors - POWERS[:, None] * log_means
    residuals -= np.quantile(residuals, QUANTILE, axis=1, keepdims=True)
    pinball = np.maximum(QUANTILE * residuals, (QUANTILE - 1) * residuals).sum(axis=1)
    return float(POWERS[np.argmin(pinball + PULL * (POWERS - EXPECTED_POWER) ** 2)])

"""The loss by which two models can be compared, and each row's share of it."""

from typing import Literal

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import match_key
from models_core.errors import DataError, listing, quote
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.levels import class_finder
from models_core.metrics.evaluator import Evaluator, log_losses
from models_core.metrics.regression import row_losses
from models_core.model import Model

Metric = Literal["log_loss", "error_rate", "mse", "mae", "deviance"]

_REGRESSION_LOSSES = {"mse": "squared", "mae": "absolute", "deviance": "deviance"}


def choose_metric(first: Model, second: Model, asked: Metric | None) -> Metric:
    """The choice does not depend on the order of the models, or on the rows."""
    offered = _shared_metrics(first, second)
    if asked is not None and asked not in offered:
        raise DataError(
            "option_not_applicable",
            f"`metric` {asked} does not apply to both models. Use {' or '.join(offered)}.",
        )
    return asked or offered[0]


def _shared_metrics(first: Model, second: Model) -> list[Metric]:
    """The default comes first."""
    one, other = first.predictor, second.predictor
    if one.task != other.task:
        raise not_comparable(f"The first model is a {one.task}, and the second a {other.task}.")
    if match_key(first.spec.target) != match_key(second.spec.target):
        raise not_comparable(
            f"The first model predicts {quote(first.spec.target)}, and the second "
            f"{quote(second.spec.target)}."
        )
    if one.task == "regression":
        laws = {(m.spec.algorithm, m.spec.options.chosen_power) for m in (first, second)}
        has_deviance = len(laws) == 1 and first.spec.family.link == one.link == other.link == "log"
        return ["deviance", "mse", "mae"] if has_deviance else ["mse", "mae"]
    if not count_shared_classes(first, second):
        raise not_comparable(
            f"The first model's classes are {listing(one.classes or [])}, and the second's "
            f"{listing(other.classes or [])}."
        )
    # A class that a model does not know would give it an infinite log loss.
    if one.has_probabilities and other.has_probabilities and have_same_classes(first, second):
        return ["log_loss", "error_rate"]
    return ["error_rate"]


def count_shared_classes(first: Model, second: Model) -> int:
    finder = class_finder(first.predictor.classes or [])
    return len({finder.find(label) for label in second.predictor.classes or []} - {UNSEEN})


def have_same_classes(first: Model, second: Model) -> bool:
    """In any order or spelling."""
    sizes = {len(model.predictor.classes or []) for model in (first, second)}
    return sizes == {count_shared_classes(first, second)}


def losses_of(metric: Metric, evaluator: Evaluator, scores: Floats, target: Floats) -> Floats:
    """For a classifier, `target` holds indices of its own classes, or UNSEEN."""
    scorer = evaluator.scorer
    if metric == "log_loss":
        return log_losses(scorer.probabilities(scores), target)
    if metric == "error_rate":
        return np.asarray(scorer.class_indices(scores) != target, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        return row_losses(evaluator, target, scorer.means(scores))[_REGRESSION_LOSSES[metric]]


def not_comparable(
    fault: str, remedy: str = "Compare two models that predict the same thing."
) -> DataError:
    return DataError("models_not_comparable", f"{fault} {remedy}")

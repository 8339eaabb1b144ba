"""Warnings that a model has no skill, or has learnt noise. Each needs more evidence than chance."""

import math
from collections.abc import Iterator

import numpy as np

from models_core.errors import Notice, quote
from models_core.families import Glm
from models_core.records.results import (
    ClassificationScores,
    Metrics,
    RegressionScores,
    Scores,
    Uncertainty,
)
from models_core.schema.spec import Spec

MIN_ROWS = 30
"""Fewer rows can show neither skill nor its absence."""
LEAST_R2 = 0.01
LEAST_AUC = 0.53
CONVINCING = 6.0
"""A squared z score that chance reaches less than once in a hundred times."""
ACCURACY_GAP = 0.1
R2_GAP = 0.15
PLAIN_R2 = 0.25
PLAIN_AUC = 0.7


def quality_advice(
    spec: Spec, metrics: Metrics, uncertainty: Uncertainty, terms: int
) -> Iterator[Notice]:
    """`terms` is how many coefficients the fit was free to choose."""
    target = spec.target
    train, test = metrics.train, metrics.test
    if train.rows < MIN_ROWS:
        return
    # On its own rows, a fit to noise gains a chi-squared amount, with a degree for each term.
    by_chance = terms + 3 * math.sqrt(2 * terms) + 2
    is_unproven = _skill(train) < by_chance and (test is None or _skill(test) < CONVINCING)
    gap = _gap(train, test, uncertainty)
    if is_unproven and not (_is_plainly_better(train) and _is_plainly_better(test)):
        remedy = _fewer_terms(spec) if gap else _more_terms(spec)
        message = (
            f"The model predicts {quote(target)} no better than the baseline, which ignores the "
            f"features, beyond what chance gives. {remedy}"
        )
        yield Notice(code="no_gain_over_baseline", message=message, columns=[target])
    if gap:
        validation, cause = spec.validation, "it has learnt noise"
        if validation.time or validation.group or validation.dataset_id:
            cause = "either the test rows follow another pattern, or it has learnt noise"
        message = (
            f"The model does much better on its training rows than on the test rows ({gap}), so "
            f"{cause}. {_fewer_terms(spec)}"
        )
        yield Notice(code="overfitting", message=message, columns=[target])


def _more_terms(spec: Spec) -> str:
    remedy = "Add columns that bear on it"
    if spec.transform.auto:
        return f"{remedy}."
    if isinstance(spec.family, Glm):
        return f"{remedy}, or set `transform.auto`, which looks for curves and interactions."
    return f"{remedy}, or try `transform.degree` or `transform.kernel` for a curved relation."


def _fewer_terms(spec: Spec) -> str:
    options = spec.options
    is_tuned = spec.transform.auto or options.l2 == "auto"
    if "l2" in spec.family.options and not options.firth and not is_tuned:
        return 'Set `options.l2` to "auto", add rows, or use fewer terms.'
    return "Add rows, or use fewer terms."


def _skill(scores: Scores) -> float:
    """The gain over the baseline as a squared z score; 0 if it is too small to be of use."""
    if isinstance(scores, RegressionScores):
        if scores.deviance is not None and scores.baseline and scores.baseline.deviance:
            return _deviance_skill(scores.deviance, scores.baseline.deviance, scores.rows)
        baseline = scores.baseline.rmse if scores.baseline else None
        if not baseline or scores.rmse is None:
            return 0.0
        gain = 1 - min(scores.rmse / baseline, 1.0) ** 2
        return scores.rows * gain if gain >= LEAST_R2 else 0.0
    if scores.auc is None or scores.auc < LEAST_AUC:
        return 0.0
    # AUC, because class weights and thresholds make accuracy and log loss worse on purpose.
    totals = np.sum(scores.confusion_matrix, axis=1)
    shares = np.clip(totals[totals > 0] / totals.sum(), 1 / scores.rows, 1 - 1 / scores.rows)
    variance = float(np.mean(1 / (12 * scores.rows * shares * (1 - shares))))
    return (scores.auc - 0.5) ** 2 / variance


def _deviance_skill(deviance: float, baseline: float, rows: int) -> float:
    """There is no least gain here: of rare events, a useful model explains a tiny share."""
    return rows * max(1 - deviance / baseline, 0.0)


def _is_plainly_better(scores: Scores | None) -> bool:
    """Few rows cannot prove even a large gain, but a warning must not deny it."""
    if isinstance(scores, RegressionScores):
        return (scores.r2 or 0.0) >= PLAIN_R2
    return scores is not None and (scores.auc or 0.0) >= PLAIN_AUC


def _gap(train: Scores, test: Scores | None, uncertainty: Uncertainty) -> str | None:
    """The training and test figures in words, if they differ by much, and by more than chance."""
    if isinstance(train, ClassificationScores) and isinstance(test, ClassificationScores):
        ours, theirs = train.accuracy or 0.0, test.accuracy or 0.0
        middle = (ours + theirs) / 2
        noise = math.sqrt(middle * (1 - middle) / test.rows)
        if ours - theirs > max(ACCURACY_GAP, 3 * noise):
            return f"accuracy {ours:.2f} against {theirs:.2f}"
    if isinstance(train, RegressionScores) and isinstance(test, RegressionScores):
        if train.deviance is not None and test.deviance is not None:
            return _deviance_gap(train, test, uncertainty)
        ours, theirs = train.rmse or 0.0, test.rmse or 0.0
        spread = (train.baseline.rmse if train.baseline else None) or math.inf
        is_large = (theirs - ours) * (theirs + ours) > R2_GAP * spread * spread
        if is_large and theirs > ours * math.sqrt(1 + 5 * math.sqrt(2 / test.rows)):
            return f"RMSE {ours:.3g} against {theirs:.3g}"
    return None


def _deviance_gap(
    train: RegressionScores, test: RegressionScores, uncertainty: Uncertainty
) -> str | None:
    """Counts and amounts have long tails, in which one test row can double the RMSE."""
    ours, theirs = train.deviance or 0.0, test.deviance or 0.0
    spread = (train.baseline and train.baseline.deviance) or math.inf
    low, _ = uncertainty.get("deviance", [0.0, math.inf])
    if theirs - ours > R2_GAP * spread and low > ours:
        return f"deviance {ours:.3g} against {theirs:.3g}"
    return None

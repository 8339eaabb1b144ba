"""Warnings about classes and quality. Each needs more evidence than chance would give."""

import math
from collections.abc import Iterator

import numpy as np

from models_core.errors import Notice, listing, quote
from models_core.pipeline.dataset import Dataset, FittedInputs
from models_core.records.results import ClassificationScores, Metrics, RegressionScores, Scores

RARE_ROWS = 20
RARE_RATIO = 4
"""A class is rare only beside one that is this many times larger."""
DOMINANT_SHARE = 0.9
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
MORE_TERMS = (
    "Add columns that bear on it, or try `transform.degree` or `transform.kernel` for a curved "
    "relation."
)
FEWER_TERMS = (
    'Add rows or use fewer terms. Linear and logistic regression can also take `l2` "auto".'
)


def class_advice(data: Dataset, fitted_inputs: FittedInputs) -> Iterator[Notice]:
    classes, spec, sizes = data.classes, data.spec, data.split.sizes
    if classes is None:
        return
    columns = [spec.target]
    is_rare = (sizes < RARE_ROWS) & (RARE_RATIO * sizes <= sizes.max())
    if rare := [classes[at] for at in np.flatnonzero(is_rare)]:
        message = (
            f"The target has few rows of {listing(rare)} ({listing(sizes[is_rare].tolist())}), too "
            "few to learn or test well. Add rows, or merge such a class into another."
        )
        yield Notice(code="rare_class", message=message, columns=columns)

    # Where no row is tested, only a class that could never be is worth a word.
    tested = data.split.tested
    is_untested = tested == 0 if tested.any() else is_rare & (sizes == 1)
    untested = [classes[at] for at in np.flatnonzero(is_untested)]
    if untested and spec.validation.test_fraction:
        message = (
            f"Class {listing(untested)} was not tested: it has too few rows to hold one out, so "
            "no test metric speaks for it. Add rows of it."
        )
        yield Notice(code="class_not_tested", message=message, columns=columns)

    if fitted_inputs.prior.max() >= DOMINANT_SHARE and spec.options.class_weight is None:
        message = (
            f"The classes are imbalanced: {quote(classes[fitted_inputs.prior.argmax()])} is "
            f"{fitted_inputs.prior.max():.1%} of the rows, so accuracy flatters the model. "
            'Judge it by recall and AUC, and consider `options.class_weight` "balanced".'
        )
        yield Notice(code="class_imbalance", message=message, columns=columns)


def quality_advice(metrics: Metrics, target: str, terms: int) -> Iterator[Notice]:
    train, test = metrics.train, metrics.test
    if train.rows < MIN_ROWS:
        return
    # On its own rows, a fit to noise gains a chi-squared amount, with a degree for each term.
    by_chance = terms + 3 * math.sqrt(2 * terms) + 2
    is_unproven = _skill(train) < by_chance and (test is None or _skill(test) < CONVINCING)
    gap = _gap(train, test)
    if is_unproven and not (_is_plainly_better(train) and _is_plainly_better(test)):
        remedy = FEWER_TERMS if gap else MORE_TERMS
        message = (
            f"The model predicts {quote(target)} no better than the baseline, which ignores the "
            f"features, beyond what chance gives. {remedy}"
        )
        yield Notice(code="no_gain_over_baseline", message=message, columns=[target])
    if gap:
        message = (
            f"The model does much better on its training rows than on the test rows ({gap}), so it "
            f"has learnt noise. {FEWER_TERMS}"
        )
        yield Notice(code="overfitting", message=message, columns=[target])


def _skill(scores: Scores) -> float:
    """The gain over the baseline as a squared z score; 0 if it is too small to be of use."""
    if isinstance(scores, RegressionScores):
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


def _is_plainly_better(scores: Scores | None) -> bool:
    """Few rows cannot prove even a large gain, but a warning must not deny it."""
    if isinstance(scores, RegressionScores):
        return (scores.r2 or 0.0) >= PLAIN_R2
    return scores is not None and (scores.auc or 0.0) >= PLAIN_AUC


def _gap(train: Scores, test: Scores | None) -> str | None:
    if isinstance(train, ClassificationScores) and isinstance(test, ClassificationScores):
        ours, theirs = train.accuracy or 0.0, test.accuracy or 0.0
        middle = (ours + theirs) / 2
        noise = math.sqrt(middle * (1 - middle) / test.rows)
        if ours - theirs > max(ACCURACY_GAP, 3 * noise):
            return f"accuracy {ours:.2f} against {theirs:.2f}"
    if isinstance(train, RegressionScores) and isinstance(test, RegressionScores):
        ours, theirs = train.rmse or 0.0, test.rmse or 0.0
        spread = (train.baseline.rmse if train.baseline else None) or math.inf
        is_large = (theirs - ours) * (theirs + ours) > R2_GAP * spread * spread
        if is_large and theirs > ours * math.sqrt(1 + 5 * math.sqrt(2 / test.rows)):
            return f"RMSE {ours:.3g} against {theirs:.3g}"
    return None

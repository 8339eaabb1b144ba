"""The warnings that a trained model carries: about its classes, columns and skill."""

import math
from collections.abc import Iterable, Iterator
from itertools import compress
from operator import add

import numpy as np
from scipy.sparse.csgraph import connected_components

from models_core.arrays import Floats
from models_core.columns.base import Input
from models_core.errors import Notice, listing, quote
from models_core.families import Glm
from models_core.features.rows import Rows
from models_core.features.terms import DesignBuilder
from models_core.fit.base import Fit, Level
from models_core.metrics.uncertainty import row_weights
from models_core.predictor import Predictor
from models_core.records import (
    ClassificationScores,
    Metrics,
    MetricSet,
    RegressionScores,
    Uncertainty,
)
from models_core.spec import Spec
from models_core.splits import EVERY_ROW
from models_core.table import Label
from models_core.training.calibration import MIN_ROWS_FOR_FOLDS
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.diagnostics import RowSample
from models_core.training.problem import PartFit, class_weights

RARE_ROWS = 20
RARE_RATIO = 4
"""A class is rare only beside one that is this many times larger."""
DOMINANT_SHARE = 0.9
DISTORTING_RATIO = 1.25
"""Class weights that differ by less move no probability by more than about 0.05."""

MIN_ROWS = 30
LEAK_MISMATCH = 0.05
LEAK_VARIANCE = 0.001
LEAST_CHANCE_CHANGES = 12
"""With fewer, one rare class could sit at the end of some column by luck."""
COLLINEAR_INFLATION = 500
"""The variance inflation of a column of which others explain 99.8%."""
ROWS_PER_COLUMN = 4
MANY_COPIES = 0.2
"""Fewer shrink a standard error by about a tenth at most."""

MIN_ROWS_FOR_SKILL = 30
"""Fewer rows can show neither skill nor its absence."""
LEAST_R2 = 0.01
LEAST_AUC = 0.53
CONVINCING = 6.0
"""A squared z score that chance reaches less than once in a hundred times."""
ACCURACY_GAP = 0.1
R2_GAP = 0.15
LEAST_KEPT_GAIN = 1 / 3
PLAIN_R2 = 0.25
PLAIN_AUC = 0.7


def class_advice(
    data: Dataset, fitted_inputs: FittedInputs, predictor: Predictor
) -> Iterator[Notice]:
    """Warns of classes that are small, untested, outnumbered or reweighted."""
    if data.classes is None:
        return
    yield from _size_advice(data, data.classes)
    options = data.spec.options
    if options.class_weight is not None:
        yield from _weight_advice(data, fitted_inputs, predictor, data.classes)
    elif options.threshold is None and options.costs is None:
        yield from _imbalance_advice(data, fitted_inputs, predictor, data.classes)


def column_advice(data: Dataset, served: PartFit, sample: RowSample) -> Iterator[Notice]:
    spec, predictor = data.spec, served.predictor
    yield from _leak_advice(spec, sample)
    if served.fit.inference and not served.smoothing:
        yield from _copies_advice(data)
    if spec.transform.pca or spec.transform.kernel or not served.builder:
        yield from served.fit.notices
        return
    found = list(_fit_advice(served.fit, predictor, served.builder))
    yield from found
    told = {name for n in found if n.code == "collinear_columns" for name in n.columns}
    yield from _collinearity_advice(sample, set(predictor.features) - told)


def calibration_advice(data: Dataset) -> Iterator[Notice]:
    if data.spec.options.calibrate and data.count(EVERY_ROW) < MIN_ROWS_FOR_FOLDS:
        message = (
            f"With under {MIN_ROWS_FOR_FOLDS} rows there are too few for folds, so the "
            "probabilities were fitted on the training scores and may be too sure. Add rows."
        )
        yield Notice(code="calibrated_in_sample", message=message)


def _leak_advice(spec: Spec, sample: RowSample) -> Iterator[Notice]:
    """A column gives the target away if rows that are neighbours in it agree on the target.

    That holds for a copy, a recoding, a curved function, and a blank that marks one class.
    """
    target = sample.target
    if len(target) < MIN_ROWS:
        return
    values, ranks, counts = np.unique(target, return_inverse=True, return_counts=True)
    features = [at for at, column in enumerate(sample.inputs) if column.is_feature]
    order = np.argsort(sample.columns[features], axis=1, kind="stable")
    by_chance = len(target) - (counts**2).sum() / len(target)
    if by_chance < LEAST_CHANCE_CHANGES + (len(values) if spec.is_classifier else 0):
        return
    if spec.is_classifier or len(values) * 10 <= len(target):
        changes = np.count_nonzero(np.diff(ranks[order]), axis=1) - (len(values) - 1)
        leaks = changes <= LEAK_MISMATCH * by_chance
    else:
        # Each step up to the next value is unavoidable, and costs 1.
        roughness = (np.diff(ranks[order]) ** 2).sum(axis=1) - (len(values) - 1)
        leaks = roughness <= LEAK_VARIANCE * 2 * len(target) * ranks.var()
    # Where every feature predicts so well, the problem is easy and there is none to leave out.
    if leaks.any() and not leaks.all():
        columns = [sample.inputs[features[at]].name for at in np.flatnonzero(leaks)]
        message = (
            f"The target {quote(spec.target)} can be read almost exactly from {listing(columns)} "
            "alone. If that is known only after the outcome, it is a leak: list it in "
            "`exclude`."
        )
        yield Notice(code="target_leak", message=message, columns=columns)


def _fit_advice(fit: Fit, predictor: Predictor, builder: DesignBuilder) -> Iterator[Notice]:
    """Puts names to what the algorithm found. The fit must be on the terms themselves."""
    names = predictor.coefficient_names()

    def terms(indices: Iterable[int]) -> list[str]:
        return [names[at] for at in sorted(builder.order[list(indices)])]

    def inputs(indices: Iterable[int]) -> list[Input]:
        encoded = [factor for at in indices for factor in builder.terms[builder.order[at]]]
        return [predictor.inputs[at] for at in np.unique(builder.encoder.owners[encoded])]

    def columns(indices: Iterable[int]) -> list[str]:
        return [column.name for column in inputs(indices)]

    def level_name(level: Level) -> str:
        if not level.is_baseline:
            return terms(level.terms)[0]
        column = inputs(level.terms)[0]
        return f"{column.name}={column.baseline()}"

    for notice in fit.notices:
        if notice.code == "separation" and fit.separation:
            levels = [level_name(level) for level in fit.separation.levels]
            yield fit.separation.notice(levels, columns(fit.separation.terms))
        else:
            yield notice
    if constant := [at for at, sources in fit.dropped.items() if not sources]:
        message = (
            f"Dropped {listing(terms(constant))}, with coefficient 0: such a term never varies in "
            "these rows, as when two levels never occur together. Add rows in which it does."
        )
        yield Notice(code="constant_term", message=message, columns=columns(constant))
    if repeats := [at for at, sources in fit.dropped.items() if sources]:
        sources = {source for at in repeats for source in fit.dropped[at]}
        remedy = "List the redundant columns in `exclude`."
        if all(len(builder.terms[builder.order[at]]) > 1 for at in repeats):
            remedy = "The columns themselves all stay; only these products of them add nothing."
        message = (
            f"Dropped {listing(terms(repeats))}, with coefficient 0, as collinear with "
            f"{listing(terms(sources))}. Predictions are unaffected, but the terms kept carry the "
            f"whole group's effect. {remedy}"
        )
        named = dict.fromkeys(columns(repeats) + columns(sources))
        yield Notice(code="collinear_columns", message=message, columns=[*named])


def _copies_advice(data: Dataset) -> Iterator[Notice]:
    """For a fit with standard errors, which are those of the rows as given."""
    rows = data.count(EVERY_ROW)
    copies = round(rows - data.repeats.distinct) if data.repeats else 0
    if copies >= MANY_COPIES * rows and data.spec.options.cluster is None:
        message = (
            f"{copies:,} of the {rows:,} rows repeat an earlier one beyond chance. The test allows "
            "for that, but the coefficients and their standard errors count every row. If they "
            "are not separate observations, remove them, or set `transform.auto`."
        )
        yield Notice(code="repeated_rows", message=message)


def _collinearity_advice(sample: RowSample, names: set[str]) -> Iterator[Notice]:
    """Finds groups of these numeric columns that all but repeat one another."""
    chosen = [
        at
        for at, column in enumerate(sample.inputs)
        if column.is_feature and column.holds_numbers and column.name in names
    ]
    typical = np.array([sample.inputs[at].typical_value() for at in chosen])[:, None]
    values = np.where(np.isnan(sample.columns[chosen]), typical, sample.columns[chosen])
    medians = np.sort(values)[:, [len(sample.target) // 2]]
    # Two columns that are nearly always one value may agree in a sample by luck.
    varies = ((values != medians).sum(axis=1) >= LEAST_CHANCE_CHANGES) & (values.std(axis=1) > 0)
    chosen, values = list(compress(chosen, varies)), values[varies]
    if len(chosen) < 2 or len(sample.target) < MIN_ROWS + ROWS_PER_COLUMN * len(chosen):
        return
    for group in _collinear_groups(np.corrcoef(values)):
        columns = [sample.inputs[chosen[at]].name for at in group]
        message = (
            f"Columns {listing(columns)} are collinear, or nearly: one follows from the rest, so "
            "their separate coefficients mean little. List one of them in `exclude`."
        )
        yield Notice(code="collinear_columns", message=message, columns=columns)


def quality_advice(
    data: Dataset, served: PartFit, metrics: Metrics, uncertainty: Uncertainty
) -> Iterator[Notice]:
    """Warns of no skill, and of overfitting."""
    assert metrics.train is not None
    spec, predictor, worth = data.spec, served.predictor, _row_worth(data)
    train, test = (
        _as_evidence(metrics.train, worth),
        metrics.test and _as_evidence(metrics.test, worth),
    )
    gap, own, terms = _gap(train, test, uncertainty), train, served.freedom
    has_words = any(column.has_words for column in predictor.inputs)
    if has_words or predictor.joint or any(column.is_packed for column in predictor.inputs):
        if test is None:
            return
        # Even a good model of these kinds fits its own rows far better than new ones, and one of
        # text almost exactly. So skill is judged on the test rows, and a gap must be a wide one.
        own, terms = test, 1
        if has_words or _gain(test) >= LEAST_KEPT_GAIN * _gain(train):
            gap = None
    if min(own.rows, round(own.rows / worth)) < MIN_ROWS_FOR_SKILL:
        return
    # On its own rows, a fit to noise gains a chi-squared amount, with a degree for each term.
    by_chance = terms + 3 * math.sqrt(2 * terms) + 2
    own_skill = max(_skill(own), _skill_in_all_classes(own) if spec.transform.auto else 0.0)
    is_unproven = own_skill < by_chance and (test is None or _skill(test) < CONVINCING)
    if is_unproven and not (_is_plainly_better(own) and _is_plainly_better(test)):
        remedy = _fewer_terms(spec) if gap else _more_terms(spec)
        message = (
            f"The model predicts {quote(spec.target)} no better than the baseline, which ignores "
            f"the features, beyond what chance gives. {remedy}"
        )
        yield Notice(code="no_gain_over_baseline", message=message, columns=[spec.target])
    if gap:
        validation, cause = spec.validation, "it has learnt noise"
        if validation.time or validation.group or validation.dataset_id:
            cause = "either the test rows follow another pattern, or it has learnt noise"
        message = (
            f"The model does much better on its training rows than on the test rows ({gap}), so "
            f"{cause}. {_fewer_terms(spec)}"
        )
        yield Notice(code="overfitting", message=message, columns=[spec.target])


def _size_advice(data: Dataset, classes: list[Label]) -> Iterator[Notice]:
    columns, sizes, tested = [data.spec.target], data.split.sizes, data.tested
    is_rare = (sizes < RARE_ROWS) & (RARE_RATIO * sizes <= sizes.max())
    if rare := [classes[at] for at in np.flatnonzero(is_rare)]:
        message = (
            f"The target has few rows of {listing(rare)} ({listing(sizes[is_rare].tolist())}), too "
            "few to learn or test well. Add rows, or merge such a class into another."
        )
        yield Notice(code="rare_class", message=message, columns=columns)

    # Where no row is tested, only a class that could never be is worth a word.
    is_untested = tested == 0 if tested.any() else is_rare & (sizes == 1)
    untested = [classes[at] for at in np.flatnonzero(is_untested)]
    if untested and (tested.any() or data.spec.validation.test_fraction):
        message = (
            f"Class {listing(untested)} was not tested: none of its rows is among the test rows, "
            "so no test metric speaks for it. Add rows of it."
        )
        yield Notice(code="class_not_tested", message=message, columns=columns)


def _imbalance_advice(
    data: Dataset, fitted_inputs: FittedInputs, predictor: Predictor, classes: list[Label]
) -> Iterator[Notice]:
    commonest, share = int(fitted_inputs.prior.argmax()), fitted_inputs.prior.max()
    if share < DOMINANT_SHARE:
        return
    if len(classes) > 2:
        remedy = 'To find more of the rare classes, set `options.class_weight` to "balanced".'
    else:
        first = []
        if commonest == 1:
            first.append(f"`positive` to {quote(classes[0])}")
        if not predictor.has_probabilities:
            first.append("`options.calibrate` to true")
        remedy = (
            f"To find more rows of {quote(classes[1 - commonest])}, "
            + (f"set {' and '.join(first)}, and " if first else "")
            + f"lower `options.threshold`, such as to {1 - share:.2g}, or state `options.costs`. "
            "The model's `thresholds` show what each threshold finds in the test rows."
        )
    message = (
        f"The classes are imbalanced: {quote(classes[commonest])} is {share:.1%} of the rows, so "
        f"the model seldom answers another class. {remedy}"
    )
    yield Notice(code="class_imbalance", message=message, columns=[data.spec.target])


def _weight_advice(
    data: Dataset, fitted_inputs: FittedInputs, predictor: Predictor, classes: list[Label]
) -> Iterator[Notice]:
    weights, prior = class_weights(data, fitted_inputs), fitted_inputs.prior
    # Calibration takes no account of class weights, and so undoes them.
    if weights is None or not predictor.has_probabilities or predictor.calibration:
        return
    if weights.max() < DISTORTING_RATIO * weights.min():
        return
    favoured = int(weights.argmax())
    seeming_share = weights[favoured] * prior[favoured] / (weights @ prior)
    remedy = "For true probabilities, leave it out"
    if len(classes) == 2:
        threshold = weights[0] / weights.sum()
        remedy += f" and set `options.threshold` to {threshold:.3g}, which decides much the same"
    message = (
        f"`options.class_weight` distorts the probabilities: they are as if "
        f"{quote(classes[favoured])} were {seeming_share:.1%} of the rows, and it is "
        f"{prior[favoured]:.1%}. {remedy}."
    )
    yield Notice(code="distorted_probabilities", message=message, columns=[data.spec.target])


def _collinear_groups(correlations: Floats) -> list[list[int]]:
    """Columns of high variance inflation, grouped by their partial correlations."""
    # The ridge keeps an exact dependence invertible.
    inverse = np.linalg.inv(correlations + 1e-9 * np.eye(len(correlations)))
    inflation = inverse.diagonal()
    suspects = np.flatnonzero(inflation > COLLINEAR_INFLATION / 10)
    if not len(suspects):
        return []
    partial = (inverse / np.sqrt(np.outer(inflation, inflation)))[np.ix_(suspects, suspects)]
    count, labels = connected_components(np.abs(partial) > 0.5)
    groups = [suspects[labels == label] for label in range(count)]
    return [g.tolist() for g in groups if len(g) > 1 and inflation[g].max() > COLLINEAR_INFLATION]


def _row_worth(data: Dataset) -> float:
    """How many independent rows each row is worth, on average.

    Uneven weights and copies lower it, by Kish's formula. A tally's weights are counts.
    """
    if data.spec.weight is None and not data.has_copies:
        return 1.0
    total, squares = data.rows(EVERY_ROW, []).aggregate(_weight_sums, add)
    is_tally = data.repeats is not None and not data.has_copies
    rows = max(total, total**2 / squares) if is_tally else total**2 / squares
    return float(rows / data.count(EVERY_ROW))


def _weight_sums(rows: Rows) -> Floats:
    weights = row_weights(rows)
    return np.array(
        [weights.sum(), (weights**2 * (1 if rows.copies is None else rows.copies)).sum()]
    )


def _as_evidence(scores: MetricSet, worth: float) -> MetricSet:
    return scores.model_copy(update={"rows": max(round(scores.rows * worth), 2)})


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


def _skill(scores: MetricSet) -> float:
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


def _gain(scores: MetricSet) -> float:
    """The share of the baseline's log loss, deviance or squared error that the model saves."""
    for name, power in (("log_loss", 1), ("deviance", 1), ("rmse", 2)):
        loss, baseline = getattr(scores, name, None), getattr(scores.baseline, name, None)
        if loss is not None and baseline:
            return float(1 - min(loss / baseline, 1) ** power)
    return 0.0


def _skill_in_all_classes(scores: MetricSet) -> float:
    """An automatic model's terms are counted over all its classes, but `_skill` is one class's.

    This is half the deviance saved, as a shrunk fit to noise saves up to two for each term.
    """
    if isinstance(scores, RegressionScores) or len(scores.confusion_matrix) <= 2:
        return 0.0
    baseline = scores.baseline and scores.baseline.log_loss
    if not baseline or scores.log_loss is None or (scores.auc or 0.0) < LEAST_AUC:
        return 0.0
    return scores.rows * (baseline - scores.log_loss)


def _deviance_skill(deviance: float, baseline: float, rows: int) -> float:
    """There is no least gain here: of rare events, a useful model explains a tiny share."""
    return rows * max(1 - deviance / baseline, 0.0)


def _is_plainly_better(scores: MetricSet | None) -> bool:
    """Few rows cannot prove even a large gain, but a warning must not deny it."""
    if isinstance(scores, RegressionScores):
        return (scores.r2 or 0.0) >= PLAIN_R2
    return scores is not None and (scores.auc or 0.0) >= PLAIN_AUC


def _gap(train: MetricSet, test: MetricSet | None, uncertainty: Uncertainty) -> str | None:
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

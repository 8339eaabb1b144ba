"""Warnings about a classifier's classes: too few rows, an imbalance, or weights that distort."""

from collections.abc import Iterator

import numpy as np

from models_core.data.table import Label
from models_core.errors import Notice, listing, quote
from models_core.pipeline.learning.problem import class_weights
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.schema.predictor import Predictor

RARE_ROWS = 20
RARE_RATIO = 4
"""A class is rare only beside one that is this many times larger."""
DOMINANT_SHARE = 0.9
DISTORTING_RATIO = 1.25
"""Class weights that differ by less move no probability by more than about 0.05."""


def class_advice(
    data: Dataset, fitted_inputs: FittedInputs, predictor: Predictor
) -> Iterator[Notice]:
    if data.classes is None:
        return
    yield from _size_advice(data, data.classes)
    options = data.spec.options
    if options.class_weight is not None:
        yield from _weight_advice(data, fitted_inputs, predictor, data.classes)
    elif options.threshold is None and options.costs is None:
        yield from _imbalance_advice(data, fitted_inputs, predictor, data.classes)


def _size_advice(data: Dataset, classes: list[Label]) -> Iterator[Notice]:
    columns, sizes, tested = [data.spec.target], data.split.sizes, data.split.tested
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
        f"accuracy flatters the model. Judge it by precision, recall and AUC. {remedy}"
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

"""Logistic regression, for two classes or more."""

from collections.abc import Iterator

import numpy as np

from models_core.arrays import Floats
from models_core.families.base import CLASSIFIER_OPTIONS, GLM_OPTIONS, Derivatives, Glm
from models_core.families.registry import register
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.records.options import Options


@register
class Logistic(Glm):
    """`row_loss` and `derivatives` are those of two classes, where y is 0 or 1."""

    name = "logistic"
    title = "Logistic regression"
    task = "classification"
    link = "logistic"
    options = GLM_OPTIONS | CLASSIFIER_OPTIONS | {"multiclass", "firth"}
    validation_loss = "log_loss"
    ratio = "odds_ratio"
    has_free_dispersion = False

    def option_clashes(self, options: Options) -> Iterator[str]:
        yield from super().option_clashes(options)
        if options.firth and options.wants_sandwich:
            yield "`options.firth` does not work with `covariance` or `cluster`. Leave one out."
        if options.firth and (options.l1 or options.l2):
            yield "`options.firth` is a penalty of its own. Leave out `l1` and `l2`."

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        chance_of_truth = np.where(y > 0, mean, 1 - mean)
        return -2 * np.log(np.maximum(chance_of_truth, np.finfo(np.float64).tiny))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        # Working from the smaller probability keeps its digits where the larger rounds to 1.
        odds = np.exp(-np.abs(score))
        smaller = odds / (1 + odds)
        gradient = np.where(score > 0, (1 - y) - smaller, smaller - y)
        return Derivatives(gradient, weight=smaller * (1 - smaller))

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fitting.logistic import fit_logistic

        return fit_logistic(design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fitting.logistic import largest_l1

        return largest_l1(design, options)

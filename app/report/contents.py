"""Decides what a ready model's report holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.report import canvas, effects, fitting, quality, words
from app.report.boundary import boundary
from app.report.canvas import Plot
from app.report.sample import Sample
from models_core.arrays import Floats
from models_core.model import Model
from models_core.results import ClassificationScores
from models_core.table import Label

MOST_TABLE_ROWS = 500
MOST_MATRIX_CLASSES = 10


def contents(model: Model) -> dict[str, Any]:
    """The variables of report.html."""
    predictor, diagnostics = model.predictor, model.diagnostics
    has_sample = diagnostics and diagnostics.sample_target and predictor.terms
    sample = Sample(predictor, diagnostics) if diagnostics and has_sample else None
    influence = sample.influence() if sample else np.zeros(0)
    terms = model.summary.terms
    with canvas.style():
        return {
            "model": model,
            "algorithm": words.ALGORITHMS[model.spec.algorithm],
            "verdict": words.verdict(model.metrics),
            "measures": words.measures(model.metrics, predictor.classes),
            "boundary": boundary(sample, influence) if sample else None,
            "effect_plots": list(_effect_plots(model, sample, influence)),
            "terms": terms[:MOST_TABLE_ROWS],
            "has_intervals": effects.has_intervals(terms),
            "confusion": _confusion(model),
            "quality_plots": list(_quality_plots(model, sample)),
            "fitting_plots": list(_fitting_plots(model)),
            "convergence": words.convergence(model.convergence),
        }


def _effect_plots(model: Model, sample: Sample | None, influence: Floats) -> Iterator[Plot]:
    predictor = model.predictor
    # With a term for each feature, the coefficients already tell this.
    if len(influence) > 1 and (predictor.kernel or len(predictor.terms) != len(influence)):
        yield effects.feature_influence(predictor.features, influence)
    if predictor.terms and not predictor.kernel:
        yield effects.coefficients(model, sample.term_steps() if sample else None)


def _quality_plots(model: Model, sample: Sample | None) -> Iterator[Plot]:
    classes, diagnostics = model.predictor.classes, model.diagnostics
    if classes is None:
        if sample:
            yield quality.predicted_against_actual(sample, model.spec.target)
            yield quality.residuals(sample, model.spec.target)
        return
    if diagnostics and diagnostics.roc:
        yield quality.roc(diagnostics, classes)
    if diagnostics and diagnostics.calibration:
        yield quality.calibration(diagnostics, classes)
    if sample and model.predictor.has_probabilities:
        draw = quality.probability_curve if len(classes) == 2 else quality.probability_by_lead
        yield draw(sample, classes)
    elif sample and len(classes) == 2:
        yield quality.score_spread(sample, classes)


def _fitting_plots(model: Model) -> Iterator[Plot]:
    if model.convergence.history:
        yield fitting.cost_curve(model.convergence)
    if model.pca:
        yield fitting.pca_variance(model.pca)
    if model.selection:
        yield fitting.selection_path(model.selection)
        yield fitting.selection_effects(model.selection)


@dataclass(frozen=True)
class Confusion:
    names: list[Label]
    counts: list[list[float]]
    is_cut: bool
    """Whether the last row and column stand for all the rarer classes together."""


def _confusion(model: Model) -> Confusion | None:
    scores, classes = model.metrics.test or model.metrics.train, model.predictor.classes or []
    if not isinstance(scores, ClassificationScores):
        return None
    if len(classes) <= MOST_MATRIX_CLASSES:
        return Confusion(classes, scores.confusion_matrix, is_cut=False)
    counts = np.array(scores.confusion_matrix)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: MOST_MATRIX_CLASSES - 1])
    groups = np.eye(len(classes))[shown]
    groups = np.vstack([groups, 1 - groups.sum(axis=0)])
    names = [*(classes[at] for at in shown), f"{len(classes) - len(shown)} others"]
    return Confusion(names, (groups @ counts @ groups.T).tolist(), is_cut=True)

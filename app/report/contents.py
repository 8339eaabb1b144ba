"""Decides what a ready model's report holds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from app.report import canvas, effects, fitting, quality, words
from app.report.boundary import boundary
from app.report.canvas import Plot
from app.report.sample import Sample
from app.report.strongest_words import word_tables
from models_core.data.table import Label
from models_core.inputs.text import text_inputs
from models_core.model import Model
from models_core.records.results import ClassificationScores

MOST_TABLE_ROWS = 500
MOST_MATRIX_CLASSES = 10


Drawing = Callable[[], Plot]


def contents(model: Model) -> dict[str, Any]:
    """The variables of report.html."""
    predictor, diagnostics = model.predictor, model.diagnostics
    has_text = bool(text_inputs(predictor.inputs))
    sample = Sample(model, diagnostics) if diagnostics and (predictor.terms or has_text) else None
    drawings = {
        "effect_plots": list(_effect_plots(model, sample)),
        "quality_plots": list(_quality_plots(model, sample)),
        "fitting_plots": list(_fitting_plots(model)),
    }
    plots = {section: list(_drawn(wanted)) for section, wanted in drawings.items()}
    return plots | {
        "undrawn": sum(len(drawings[section]) - len(plots[section]) for section in plots),
        "model": model,
        "word_tables": word_tables(predictor),
        "algorithm": model.spec.family.title,
        "verdict": words.verdict(model.metrics),
        "measures": words.measures(model.metrics, predictor.classes),
        "terms": model.summary.terms[:MOST_TABLE_ROWS],
        "has_intervals": effects.has_intervals(model.summary.terms),
        "confusion": _confusion(model),
        "convergence": words.convergence(model.convergence),
    }


def _drawn(drawings: list[Drawing]) -> Iterator[Plot]:
    for draw in drawings:
        # Near the ends of the floats, an axis or a score overflows. That costs one plot only.
        with canvas.style(), suppress(ArithmeticError, ValueError):
            yield draw()


def _effect_plots(model: Model, sample: Sample | None) -> Iterator[Drawing]:
    predictor = model.predictor
    # The sample holds no text, so it cannot show how a model with text divides the rows.
    if sample and not text_inputs(predictor.inputs):
        yield partial(boundary, sample)
        # With a term for each feature, the coefficients already tell this.
        is_plain = not predictor.kernel and len(predictor.terms) == len(predictor.inputs)
        if len(predictor.inputs) > 2 and not is_plain:
            yield partial(effects.feature_influence, sample)
    if predictor.terms and not predictor.kernel:
        yield partial(effects.coefficients, model, sample)


def _quality_plots(model: Model, sample: Sample | None) -> Iterator[Drawing]:
    classes, diagnostics = model.predictor.classes, model.diagnostics
    if not (sample and diagnostics):
        return
    if model.predictor.task == "regression" or not classes:
        yield partial(quality.predicted_against_actual, sample)
        yield partial(quality.residuals, sample)
        return
    if diagnostics.roc:
        yield partial(quality.roc, diagnostics, classes)
    if diagnostics.calibration:
        yield partial(quality.calibration, diagnostics, classes)
    if model.predictor.has_probabilities:
        draw = quality.probability_curve if len(classes) == 2 else quality.probability_by_lead
        yield partial(draw, sample, classes)
    elif len(classes) == 2:
        yield partial(quality.score_spread, sample, classes)


def _fitting_plots(model: Model) -> Iterator[Drawing]:
    if model.convergence.history and model.convergence.reason != "exact":
        yield partial(fitting.cost_curve, model.convergence, model.spec.algorithm)
    if model.pca:
        yield partial(fitting.pca_variance, model.pca)
    if model.selection:
        yield partial(fitting.selection_path, model.selection)
        if model.selection.effects:
            yield partial(fitting.selection_effects, model.selection)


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
    # An imported model's matrix may be of any shape.
    if [len(row) for row in scores.confusion_matrix] != [len(classes)] * len(classes):
        return None
    if len(classes) <= MOST_MATRIX_CLASSES:
        return Confusion(classes, scores.confusion_matrix, is_cut=False)
    counts = np.array(scores.confusion_matrix)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: MOST_MATRIX_CLASSES - 1])
    groups = np.eye(len(classes))[shown]
    groups = np.vstack([groups, 1 - groups.sum(axis=0)])
    names = [*(classes[at] for at in shown), f"{len(classes) - len(shown)} others"]
    return Confusion(names, (groups @ counts @ groups.T).tolist(), is_cut=True)

"""Decides what a ready model's report holds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from app.report import canvas, effects, fitting, quality, ranking, tables, words
from app.report.boundary import boundary
from app.report.canvas import Plot
from app.report.sample import Sample
from app.report.strongest_words import word_tables
from app.report.verdict import verdict
from models_core.effects.records import Effects
from models_core.inputs.text import text_inputs
from models_core.model import Model

Drawing = Callable[[], Plot]


def contents(model: Model) -> dict[str, Any]:
    """The variables of report.html."""
    predictor, diagnostics = model.predictor, model.diagnostics
    has_text = bool(text_inputs(predictor.inputs))
    sample = Sample(model, diagnostics) if diagnostics and (predictor.terms or has_text) else None
    found = ranking.finite_effects(model)
    drawings = {
        "effect_plots": list(effects.drawings(model, found)) if found else [],
        "boundary_plots": list(_boundary_plots(sample, found)) if sample and found else [],
        "quality_plots": list(_quality_plots(model, sample)),
        "fitting_plots": list(_fitting_plots(model)),
    }
    plots = {section: list(_drawn(wanted)) for section, wanted in drawings.items()}
    drawable = len(effects.worth_drawing(model, found)) if found else 0
    return plots | {
        "undrawn": sum(len(drawings[section]) - len(plots[section]) for section in plots),
        "model": model,
        "feature_count": sum(1 for column in predictor.inputs if column.is_feature),
        "verdict": verdict(model.metrics, model.uncertainty, model.spec.exposure is not None),
        "measures": words.measures(model.metrics, predictor.classes, model.uncertainty),
        "effects": found,
        "ranks": ranking.ranks(found, predictor.classes) if found else [],
        "effects_left_out": max(drawable - effects.MOST_EFFECTS, 0),
        "word_tables": word_tables(predictor),
        "coefficients": tables.coefficients(model),
        "confusion": tables.confusion(model),
        "thresholds": tables.thresholds(model),
        "convergence": words.convergence(model.convergence),
    }


def _drawn(drawings: list[Drawing]) -> Iterator[Plot]:
    for draw in drawings:
        # Near the ends of the floats, an axis or a score overflows. That costs one plot only.
        with canvas.style(), suppress(ArithmeticError, ValueError):
            yield draw()


def _boundary_plots(sample: Sample, found: Effects) -> Iterator[Drawing]:
    # The sample holds no text, so it cannot show how a model with text divides the rows.
    if text_inputs(sample.predictor.inputs):
        return
    # A date moves the score by the day and the hour, which is too fine for a grid to show.
    ranked = [effect for effect in ranking.in_order(found) if effect.kind not in ("date", "pair")]
    if ranked:
        yield partial(boundary, sample, [effect.columns[0] for effect in ranked[:2]])


def _quality_plots(model: Model, sample: Sample | None) -> Iterator[Drawing]:
    classes, diagnostics = model.predictor.classes, model.diagnostics
    if not (sample and diagnostics):
        return
    if model.predictor.task == "regression" or not classes:
        yield partial(quality.predicted_against_actual, sample)
        yield partial(quality.residuals, sample)
        if dates := [column.name for column in model.predictor.inputs if column.is_time]:
            yield partial(quality.over_time, sample, dates[0])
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
    convergence = model.convergence
    # An additive fit's history runs through several objectives, so it is no cost curve.
    if convergence.history and convergence.reason != "exact" and convergence.solver != "additive":
        yield partial(fitting.cost_curve, convergence, model.spec.algorithm)
    if model.pca:
        yield partial(fitting.pca_variance, model.pca)
    if model.selection:
        yield partial(fitting.selection_path, model.selection)
        if model.selection.effects:
            yield partial(fitting.selection_effects, model.selection)

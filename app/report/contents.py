"""Decides what a ready model's report holds, and fills its tables."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from app.report import canvas, effects, quality, ranking, wording
from app.report.boundary import PlottedRows, boundary
from app.report.canvas import Plot
from models_core.columns.text import text_inputs
from models_core.effects import Effects
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.records import ClassificationScores, TermEstimate, ThresholdRow
from models_core.table import Label

MOST_TABLE_ROWS = 500
MOST_MATRIX_CLASSES = 10

WORDS_IN_A_ROW = 10

Drawing = Callable[[], Plot]


@dataclass(frozen=True)
class Coefficients:
    """The table of coefficients."""

    rows: list[TermEstimate]
    total: int
    """How many rows there would be with no limit."""
    knots: int
    """How many coefficients of curves and dates are left out, since their plots say more."""

    def has(self, field: str) -> bool:
        return any(getattr(row, field) is not None for row in self.rows)


def coefficients(model: Model) -> Coefficients:
    """The first rows of the summary, without the knots of curves and dates."""
    smooth = [column for column in model.predictor.inputs if column.is_smooth]
    knots = {name for column in smooth for name in column.column_names()}
    rows = [row for row in model.summary.terms if row.term not in knots]
    return Coefficients(rows[:MOST_TABLE_ROWS], len(rows), len(model.summary.terms) - len(rows))


def thresholds(model: Model) -> list[ThresholdRow]:
    """The model's own table, with a row for the threshold in force."""
    rows = {row.threshold: row for row in model.thresholds or []}
    in_force, scores = model.predictor.threshold, model.metrics.test or model.metrics.train
    if not rows or in_force is None:
        return []
    if isinstance(scores, ClassificationScores):
        figures = scores.model_dump(include={"precision", "recall", "f1"})
        rows.setdefault(in_force, ThresholdRow(threshold=in_force, **figures))
    return [rows[threshold] for threshold in sorted(rows)]


@dataclass(frozen=True)
class Confusion:
    """The confusion matrix, as it is shown."""

    names: list[Label]
    counts: list[list[float]]
    is_cut: bool
    """Whether the last row and column stand for all the rarer classes together."""


def confusion(model: Model) -> Confusion | None:
    """A classifier's matrix, with the rarer of many classes together."""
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


@dataclass(frozen=True)
class WordTable:
    """One text column's strongest words."""

    column: str
    terms: int
    rows: list[tuple[str, list[str]]]
    """What some words point to, and those words, the strongest first."""


def word_tables(predictor: Predictor) -> list[WordTable]:
    """A table for each text column."""
    sides = [wording.label(label) for label in predictor.classes or ["Lower", "Higher"]]
    tables = []
    for text in text_inputs(predictor.inputs):
        strongest = text.strongest_words(WORDS_IN_A_ROW)
        lists = [[word for word, weight in own if weight > 0] for own in strongest]
        if len(strongest) == 1:
            lists.insert(0, [word for word, weight in reversed(strongest[0]) if weight < 0])
        tables.append(WordTable(text.name, text.term_count, list(zip(sides, lists, strict=True))))
    return tables


def contents(model: Model) -> dict[str, Any]:
    """The variables of report.html."""
    predictor, diagnostics = model.predictor, model.diagnostics
    has_text = bool(text_inputs(predictor.inputs))
    sample = None
    if diagnostics and diagnostics.sample_target and (predictor.terms or has_text):
        sample = PlottedRows(model, diagnostics)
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
        "verdict": wording.verdict(
            model.metrics,
            model.uncertainty,
            model.spec.exposure is not None,
            predictor.classes,
            is_imported=bool(model.imported),
            tested_by=model.tested_by,
        ),
        "measures": wording.measures(model.metrics, predictor.classes, model.uncertainty),
        "effects": found,
        "ranks": ranking.ranks(found, predictor.classes) if found else [],
        "effects_left_out": max(drawable - effects.MOST_EFFECTS, 0),
        "word_tables": word_tables(predictor),
        "coefficients": coefficients(model),
        "confusion": confusion(model),
        "thresholds": thresholds(model),
        "convergence": model.convergence and wording.convergence(model.convergence),
    }


def _drawn(drawings: list[Drawing]) -> Iterator[Plot]:
    for draw in drawings:
        # Near the ends of the floats, an axis or a score overflows. That costs one plot only.
        with canvas.style(), suppress(ArithmeticError, ValueError):
            yield draw()


def _boundary_plots(sample: PlottedRows, found: Effects) -> Iterator[Drawing]:
    # The sample holds no text, so it cannot show how a model with text divides the rows.
    if text_inputs(sample.predictor.inputs):
        return
    # A date moves the score by the day and the hour, which is too fine for a grid to show.
    ranked = [own for own in ranking.in_order(found) if own.kind not in ("date", "pair", "joint")]
    if ranked:
        yield partial(boundary, sample, [effect.columns[0] for effect in ranked[:2]])


def _quality_plots(model: Model, sample: PlottedRows | None) -> Iterator[Drawing]:
    classes, diagnostics = model.predictor.classes, model.diagnostics
    if diagnostics and classes and diagnostics.roc:
        yield partial(quality.roc, diagnostics, classes)
    if diagnostics and classes and diagnostics.calibration:
        yield partial(quality.calibration, diagnostics, classes)
    if not sample:
        return
    if model.predictor.task == "regression" or not classes:
        yield partial(quality.predicted_against_actual, sample)
        yield partial(quality.residuals, sample)
        if dates := [column.name for column in model.predictor.inputs if column.is_time]:
            yield partial(quality.over_time, sample, dates[0])
        return
    if model.predictor.has_probabilities:
        draw = quality.probability_curve if len(classes) == 2 else quality.probability_by_lead
        yield partial(draw, sample, classes)
    elif len(classes) == 2:
        yield partial(quality.score_spread, sample, classes)


def _fitting_plots(model: Model) -> Iterator[Drawing]:
    if (convergence := model.convergence) is None:
        return
    # An additive fit's history runs through several objectives, so it is no cost curve.
    if convergence.history and convergence.reason != "exact" and convergence.solver != "additive":
        yield partial(quality.cost_curve, convergence, model.spec.algorithm)
    if model.pca:
        yield partial(quality.pca_variance, model.pca)
    if model.selection:
        yield partial(quality.selection_path, model.selection)
        if model.selection.effects:
            yield partial(quality.selection_effects, model.selection)

"""The rows of the report's tables of coefficients, mistakes and thresholds."""

from dataclasses import dataclass

import numpy as np

from models_core.data.table import Label
from models_core.model import Model
from models_core.records.results import ClassificationScores, TermEstimate, ThresholdRow

MOST_TABLE_ROWS = 500
MOST_MATRIX_CLASSES = 10


@dataclass(frozen=True)
class Coefficients:
    rows: list[TermEstimate]
    total: int
    """How many rows there would be with no limit."""
    knots: int
    """How many coefficients of curves and dates are left out, since their plots say more."""

    def has(self, field: str) -> bool:
        return any(getattr(row, field) is not None for row in self.rows)


def coefficients(model: Model) -> Coefficients:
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
    names: list[Label]
    counts: list[list[float]]
    is_cut: bool
    """Whether the last row and column stand for all the rarer classes together."""


def confusion(model: Model) -> Confusion | None:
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

"""Precision, recall and F1 at each of a ladder of thresholds, for two classes."""

import numpy as np

from models_core.arrays import Floats
from models_core.features.rows import Rows
from models_core.metrics.confusion import Counts
from models_core.records.results import ThresholdRow

USUAL = [step / 20 for step in range(1, 20)]
LOW = [float(f"{digit}e-{power}") for power in range(6, 2, -1) for digit in (1, 2, 3, 5, 7)]
THRESHOLDS = [*LOW, 0.01, 0.015, 0.02, 0.03, 0.04, *USUAL]
RARE_SHARE = 0.2
HIGH_RECALL = 0.99


def weight_by_threshold(probabilities: Floats, rows: Rows) -> Floats:
    """(How many of THRESHOLDS the later class's probability reaches) × the two actual classes."""
    reached = np.searchsorted(THRESHOLDS, probabilities, side="right")
    cells = 2 * reached + rows.target.astype(np.intp)
    return rows.totals_by(cells, 2 * len(THRESHOLDS) + 2).reshape(-1, 2)


def threshold_table(by_threshold: Floats, later_share: float) -> list[ThresholdRow]:
    """The usual thresholds, and for a rare class lower ones, until nearly all of it is found."""
    reaching = np.cumsum(by_threshold[::-1], axis=0)[::-1]
    totals, table = reaching[0], []
    for threshold, flagged in zip(THRESHOLDS[::-1], reaching[:0:-1], strict=True):
        counts = Counts.of(np.column_stack([totals - flagged, flagged]))
        recall = counts.recall
        table.append(
            ThresholdRow(
                threshold=threshold, precision=counts.precision, recall=recall, f1=counts.f1
            )
        )
        wants_more = later_share < RARE_SHARE and recall is not None and recall < HIGH_RECALL
        if threshold <= USUAL[0] and not wants_more:
            break
    return table[::-1]

"""Segments: the rows that share a value of some column, each with figures of its own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from models_core.arrays import Codes, Ints
from models_core.columns.cells import as_label
from models_core.columns.parsing import NO_RULES
from models_core.errors import DataError, quote
from models_core.predictor import Predictor
from models_core.records import ClassificationScores, MetricSet, Record, Uncertainty
from models_core.table import Coded, Label, level_name, match_key

MOST_SEGMENTS = 400
"""Each takes up to about 2 MB while it is measured."""


class Segment(Record):
    level: Label | None
    """A value of the column; null for its blanks."""
    metrics: MetricSet
    """How well the rows with that value were predicted."""
    uncertainty: Uncertainty
    """A 95% confidence interval, [low, high], for each figure of `metrics`."""
    predicted_shares: dict[str, float] | None
    """For classes: the share of these rows that was predicted as each."""


class Segments:
    """Numbers the values of a column as its cells come. 2, 2.0 and "2" are one value."""

    def __init__(self, column: str, predictor: Predictor) -> None:
        self.column = column
        own = [each for each in predictor.inputs if match_key(each.name) == match_key(column)]
        self._rules = own[0].rules if own else NO_RULES
        self._levels: list[Label | None] = []
        self._code_of: dict[str | None, int] = {}
        self._codes: list[Codes] = []

    def numbered(self, cells: Iterable[Any]) -> list[int]:
        """The cells' codes, which it does not keep."""
        return list(map(self._code, cells))

    def add(self, cells: Iterable[Any]) -> None:
        self._codes.append(np.array(self.numbered(cells), np.int32))

    def add_coded(self, column: Coded) -> None:
        present, places = np.unique(column.codes, return_inverse=True)
        levels = [*column.levels, None]
        codes = np.array([self._code(levels[at]) for at in present], np.int32)
        self._codes.append(codes[places])

    def codes(self) -> Ints:
        """The code of every cell that was added."""
        return np.concatenate(self._codes, dtype=np.intp)

    def described(
        self, figures: Mapping[int, tuple[MetricSet, Uncertainty]], classes: Sequence[Label] | None
    ) -> list[Segment]:
        """`figures` are by code. The commonest value comes first."""
        segments = [
            Segment(
                level=self._levels[code],
                metrics=scores,
                uncertainty=uncertainty,
                predicted_shares=_predicted_shares(scores, classes or []),
            )
            for code, (scores, uncertainty) in figures.items()
        ]
        return sorted(segments, key=lambda own: (-own.metrics.rows, str(own.level)))

    def _code(self, cell: Any) -> int:
        if isinstance(cell, list | dict):
            detail = f"`by` is {quote(self.column)}, which holds a list or an object."
            raise DataError("nested_value", f"{detail} Name a column of single values.")
        level = as_label(cell, ["text"], self._rules)
        name = None if level is None else level_name(level)
        if name not in self._code_of:
            if len(self._levels) >= MOST_SEGMENTS:
                raise DataError(
                    "too_many_segments",
                    f"`by` is {quote(self.column)}, which has over {MOST_SEGMENTS} values. Name a "
                    "column with fewer, or send one that puts these in bands.",
                )
            self._code_of[name] = len(self._levels)
            self._levels.append(level)
        return self._code_of[name]


def _predicted_shares(scores: MetricSet, classes: Sequence[Label]) -> dict[str, float] | None:
    if not isinstance(scores, ClassificationScores):
        return None
    totals = np.sum(scores.confusion_matrix, axis=0)
    return dict(zip(map(level_name, classes), (totals / totals.sum()).tolist(), strict=True))

"""Scores a few clean rows in plain Python, where NumPy's cost for each call would dominate.

The steps are `Scorer`'s, in the same order, so the digits are the same. A row that needs anything
more, be it a stand-in, a warning or a refusal, gets None.
"""

from operator import add, itemgetter, le
from typing import Any

import numpy as np

from models_core.scoring import Scorer
from models_core.screening import Screen
from models_core.table import Label

_NUMBER_TYPES = {int, float}
_LEVEL_TYPES = (str, int)
SAFELY_FINITE = 1e300

Answers = tuple[list[Label], list[list[float]] | None]
"""The predictions, and the probabilities if the model has any."""


class CleanRows:
    def __init__(self, scorer: Scorer, screen: Screen) -> None:
        predictor, encoder = scorer.predictor, scorer.encoder
        self._scorer = scorer
        self._lows, self._highs = screen.lows.tolist(), screen.highs.tolist()
        self._intercepts = predictor.intercepts
        self._count = len(encoder.numeric)
        self._width = len(predictor.array_columns)
        names = [column.name for column in (*encoder.numeric, *encoder.categorical)]
        places = {name: at for at, name in enumerate(predictor.array_columns)}
        # Given one key, itemgetter would return a value and not a tuple. So the first comes twice.
        self._from_object = itemgetter(*names, names[0])
        self._from_array = itemgetter(*(places[name] for name in (*names, names[0])))
        self._levels = [
            {level: weights[index.find(level)].tolist() for level in column.levels}
            for column, index, weights in zip(
                encoder.categorical, encoder.level_indexes, scorer.level_weights, strict=True
            )
        ]

    @classmethod
    def of(cls, scorer: Scorer, screen: Screen) -> "CleanRows | None":
        """None unless the score is a sum over the inputs that no clean row can overflow."""
        if not scorer.is_additive or not scorer.predictor.inputs:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            farthest = np.maximum(np.abs(screen.lows), np.abs(screen.highs))
            bound = farthest @ np.abs(scorer.number_weights) + np.abs(scorer.intercepts)
            bound += sum(np.abs(weights).max() for weights in scorer.level_weights)
        return cls(scorer, screen) if (bound < SAFELY_FINITE).all() else None

    def answer(self, rows: list[Any]) -> Answers | None:
        """For rows that are all objects or all arrays, as they come from JSON."""
        scores = []
        for row in rows:
            found = self._scores(row) if type(row) is type(rows[0]) else None
            if found is None:
                return None
            scores.append(found)
        return self._answers(scores)

    def _scores(self, row: Any) -> list[float] | None:
        try:
            if type(row) is dict:
                cells = self._from_object(row)
            elif type(row) is list and len(row) == self._width:
                cells = self._from_array(row)
            else:
                return None
        except KeyError:
            return None
        numbers = cells[: self._count]
        if not (
            _NUMBER_TYPES.issuperset(map(type, numbers))
            and all(map(le, self._lows, numbers))
            and all(map(le, numbers, self._highs))
        ):
            return None
        sums = np.vecdot(np.array(numbers, np.float64), self._scorer.weights_by_score).tolist()
        scores = list(map(add, sums, self._intercepts))
        for levels, cell in zip(self._levels, cells[self._count :], strict=False):
            weights = levels.get(str(cell)) if type(cell) in _LEVEL_TYPES else None
            if weights is None:
                return None
            scores = list(map(add, scores, weights))
        return scores

    def _answers(self, scores: list[list[float]]) -> Answers:
        scorer, predictor = self._scorer, self._scorer.predictor
        classes, cut = predictor.classes, predictor.threshold
        if classes is None:
            return [row[0] for row in scores], None
        if cut is not None and predictor.calibration is None:
            sides = [_two_sides(row[0]) for row in scores]
            return [classes[later >= cut] for _, later in sides], sides
        matrix = np.array(scores)
        if not predictor.has_probabilities:
            return scorer.answers(matrix), None
        probabilities = scorer.probabilities(matrix)
        return scorer.answers(matrix, None, probabilities), probabilities.tolist()


def _two_sides(score: float) -> list[float]:
    # Not math.exp, whose last digit may differ from NumPy's.
    small = float(np.exp(-abs(score)))
    likelier, other = 1 / (1 + small), small / (1 + small)
    return [other, likelier] if score >= 0 else [likelier, other]

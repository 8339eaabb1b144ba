"""Scores a few clean rows in plain Python, where NumPy's cost for each call would dominate.

The steps are `Scorer`'s, in the same order, so the digits are the same. A row that needs anything
more, be it a stand-in, a warning or a refusal, gets None.
"""

import math
from operator import add, itemgetter, le, mul
from typing import Any

import numpy as np

from models_core.data.table import Label
from models_core.schema.predictor import Predictor
from models_core.scoring.input_checker import InputChecker
from models_core.scoring.scorer import Scorer

_NUMBER_TYPES = {int, float}
_LEVEL_TYPES = (str, int)
SAFELY_FINITE = 1e300
ROUNDING = 1e-9
"""Far more than the order of a sum can change it, relative to the size of its terms."""

Answers = tuple[list[Label], list[list[float]] | None]
"""The predictions, and the probabilities if they were worked out."""

_Row = tuple[tuple[float, ...], list[list[float]]]
"""A row's numbers, and what each of its categories adds to each score."""


class SingleRowScorer:
    def __init__(self, scorer: Scorer, checker: InputChecker, largest_score: float) -> None:
        predictor, encoder = scorer.predictor, scorer.encoder
        self._scorer = scorer
        self._lows, self._highs = checker.lows.tolist(), checker.highs.tolist()
        self._intercepts = predictor.intercepts
        self._count = len(encoder.numeric)
        self._width = len(predictor.array_columns)
        names = encoder.number_names + [column.name for column in encoder.categorical]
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
        self._turning_score = _turning_score(predictor)
        self._first_weights = scorer.weights_by_score[0].tolist()
        self._doubt = ROUNDING * (1 + largest_score)

    @classmethod
    def of(cls, scorer: Scorer, checker: InputChecker) -> "SingleRowScorer | None":
        """None unless the score is a sum over the inputs that no clean row can overflow."""
        if not scorer.is_additive or not scorer.predictor.inputs:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            farthest = np.maximum(np.abs(checker.lows), np.abs(checker.highs))
            bound = farthest @ np.abs(scorer.number_weights) + np.abs(scorer.intercepts)
            bound += sum(np.abs(weights).max() for weights in scorer.level_weights)
        return cls(scorer, checker, float(bound.max())) if (bound < SAFELY_FINITE).all() else None

    def answer(self, rows: list[Any], with_probabilities: bool) -> Answers | None:
        """For rows that are all objects or all arrays, as they come from JSON."""
        clean = []
        for row in rows:
            found = self._read(row) if type(row) is type(rows[0]) else None
            if found is None:
                return None
            clean.append(found)
        if not with_probabilities and (labels := self._sure_labels(clean)):
            return labels, None
        return self._answers([self._scores(*row) for row in clean])

    def _read(self, row: Any) -> _Row | None:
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
        effects = []
        for at, levels in enumerate(self._levels, self._count):
            effect = levels.get(str(cells[at])) if type(cells[at]) in _LEVEL_TYPES else None
            if effect is None:
                return None
            effects.append(effect)
        return numbers, effects

    def _sure_labels(self, rows: list[_Row]) -> list[Label] | None:
        """Away from the threshold, a label needs neither NumPy nor the score's last digits."""
        classes = self._scorer.predictor.classes
        if classes is None or self._turning_score is None:
            return None
        labels = []
        for numbers, effects in rows:
            score = sum(map(mul, self._first_weights, numbers), self._intercepts[0])
            for (effect,) in effects:
                score += effect
            if abs(score - self._turning_score) <= self._doubt:
                return None
            labels.append(classes[score > self._turning_score])
        return labels

    def _scores(self, numbers: tuple[float, ...], effects: list[list[float]]) -> list[float]:
        scores: list[float]
        scores = np.vecdot(np.array(numbers, np.float64), self._scorer.weights_by_score).tolist()
        for effect in (self._intercepts, *effects):
            scores = list(map(add, scores, effect))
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


def _turning_score(predictor: Predictor) -> float | None:
    """The threshold as a score. Close to 0 or 1, the probability's own rounding would blur it."""
    cut = predictor.threshold
    if cut is None or predictor.calibration or not 0.001 <= cut <= 0.999:
        return None
    return math.log(cut / (1 - cut))


def _two_sides(score: float) -> list[float]:
    # Not math.exp, whose last digit may differ from NumPy's.
    small = float(np.exp(-abs(score)))
    likelier, other = 1 / (1 + small), small / (1 + small)
    return [other, likelier] if score >= 0 else [likelier, other]

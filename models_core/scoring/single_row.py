"""Scores a few clean rows in plain Python, where NumPy's cost for each call would dominate.

The steps are `Scorer`'s, in the same order, so the digits are the same. A row that needs anything
more, be it a stand-in, a warning or a refusal, gets None.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add, itemgetter, le, mul
from typing import Any, NamedTuple

import numpy as np

from models_core.columns.base import RowScorer
from models_core.predictor import Predictor
from models_core.scoring.scorer import Scorer
from models_core.table import Label

_NUMBER_TYPES = {int, float}
SAFELY_FINITE = 1e300
LARGEST_EXPONENT = 690
ROUNDING = 1e-9
"""Far more than the order of a sum can change it, relative to the size of its terms."""

Answers = tuple[list[Label], list[list[float]] | None]
"""The predictions, and the probabilities if they were worked out."""


class _Row(NamedTuple):
    cells: tuple[Any, ...]
    numbers: tuple[float, ...]
    effects: list[Sequence[float]]
    """What each input that is not a plain number adds to each score."""


class SingleRowScorer:
    def __init__(self, scorer: Scorer, row_scorers: list[RowScorer], largest_score: float) -> None:
        predictor, encoder = scorer.predictor, scorer.encoder
        self._scorer = scorer
        self._row_scorers = row_scorers
        self._lows, self._highs = encoder.numbers.lows.tolist(), encoder.numbers.highs.tolist()
        self._blank_codes = {code for i in predictor.inputs for code in i.rules.blank_codes}
        self._intercepts = predictor.intercepts
        self._count = len(encoder.numbers.names)
        self._width = len(predictor.array_columns)
        names = encoder.numbers.names + [column.name for column in encoder.others]
        places = {name: at for at, name in enumerate(predictor.array_columns)}
        # Given one key, itemgetter would return a value and not a tuple. So the first comes twice.
        self._from_object = itemgetter(*names, names[0])
        self._from_array = itemgetter(*(places[name] for name in (*names, names[0])))
        cell_places = np.argsort([*encoder.numbers.places, *encoder.other_places]).tolist()
        self._add_pairs = scorer.pairs.row_scorer(cell_places) if predictor.pairs else None
        self._turning_score = _turning_score(predictor)
        self._first_weights = scorer.slopes[0].tolist()
        self._doubt = ROUNDING * (1 + largest_score)

    @classmethod
    def of(cls, scorer: Scorer) -> "SingleRowScorer | None":
        """None unless each input can score one cell, and no clean row can overflow."""
        if len(scorer.weights.joint) or not scorer.predictor.inputs:
            return None
        group = scorer.encoder.numbers
        others = list(zip(scorer.encoder.others, scorer.other_weights, strict=True))
        row_scorers = [found for column, own in others if (found := column.row_scorer(own))]
        with np.errstate(over="ignore", invalid="ignore"):
            farthest = np.maximum(np.abs(group.lows), np.abs(group.highs))
            bound = np.abs(scorer.slopes) @ farthest + np.abs(scorer.intercepts)
            bound += sum(column.largest_effect(own) for column, own in others)
            bound += sum(np.abs(table).max() for table in scorer.pairs.tables)
        paired = (scorer.encoder.inputs[place] for place, _ in scorer.pairs.axes)
        if not all(column.row_reader() for column in paired):
            return None
        if len(row_scorers) < len(others) or not (bound < SAFELY_FINITE).all():
            return None
        return cls(scorer, row_scorers, float(bound.max()))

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
        scores = [self._scores(row) for row in clean]
        if not with_probabilities and (labels := self._clear_winners(scores)):
            return labels, None
        return self._answers(scores)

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
        if self._blank_codes and self._may_hold_code(cells):
            return None
        effects = []
        for at, row_scorer in enumerate(self._row_scorers, self._count):
            effect = row_scorer(cells[at])
            if effect is None:
                return None
            effects.append(effect)
        return _Row(cells, numbers, effects)

    def _may_hold_code(self, cells: tuple[Any, ...]) -> bool:
        return any(type(cell) in _NUMBER_TYPES and cell in self._blank_codes for cell in cells)

    def _sure_labels(self, rows: list[_Row]) -> list[Label] | None:
        """Away from the threshold, a label needs neither NumPy nor the score's last digits."""
        classes = self._scorer.predictor.classes
        if classes is None or self._turning_score is None:
            return None
        labels = []
        for cells, numbers, effects in rows:
            score = sum(map(mul, self._first_weights, numbers), self._intercepts[0])
            for (effect,) in effects:
                score += effect
            if self._add_pairs:
                self._add_pairs(cells, with_pairs := [score])
                score = with_pairs[0]
            if abs(score - self._turning_score) <= self._doubt:
                return None
            labels.append(classes[1] if score > self._turning_score else classes[0])
        return labels

    def _clear_winners(self, scores: list[list[float]]) -> list[Label] | None:
        """Softmax keeps the scores' order, so only a near tie needs the probabilities."""
        predictor = self._scorer.predictor
        if predictor.link != "softmax" or not predictor.classes:
            return None
        labels = []
        for own in scores:
            calibrated = self._scorer.calibrated(np.array(own))
            best = calibrated.argmax()
            if np.count_nonzero(calibrated > calibrated.item(best) - ROUNDING) != 1:
                return None
            labels.append(predictor.classes[best])
        return labels

    def _scores(self, row: _Row) -> list[float]:
        scores = list(self._intercepts)
        if row.numbers:
            products = np.vecdot(np.array(row.numbers, np.float64), self._scorer.slopes)
            scores = list(map(add, products.tolist(), scores))
        if row.effects:
            # From Python 3.12, `sum` rounds differently from adding in order.
            scores = [reduce(add, parts) for parts in zip(scores, *row.effects, strict=True)]
        if self._add_pairs:
            self._add_pairs(row.cells, scores)
        return scores

    def _answers(self, scores: list[list[float]]) -> Answers | None:
        scorer, predictor = self._scorer, self._scorer.predictor
        classes, cut = predictor.classes, predictor.threshold
        inverse = scorer.link.inverse_of_one
        if predictor.task == "regression":
            if predictor.link == "log" and max(scores)[0] > LARGEST_EXPONENT:
                return None
            return [inverse(score)[0] for (score,) in scores], None
        if classes and cut is not None:
            if predictor.calibration:
                scores = scorer.calibrated(np.array(scores)).tolist()
            sides = [inverse(score) for (score,) in scores]
            return [classes[1] if later >= cut else classes[0] for _, later in sides], sides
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

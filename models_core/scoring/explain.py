"""Splits a score among the input columns.

The baseline is the score of a row at the training average of every input. A column's contribution
is its Shapley value against that row: the change in the score when the column moves from its
average to its value, averaged over every order in which the columns could move. Without
interactions that is coefficient × (value − average). Scaling and PCA are already folded into the
coefficients, so they need no rule of their own. A joint term is not split: it is one more line,
whose mean over the training rows is 0.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.columns.text import text_inputs
from models_core.errors import DataError
from models_core.features.encoding import Encoded, Products
from models_core.predictor import Predictor, Term
from models_core.scoring.lowering import InputValues
from models_core.scoring.scorer import Scorer, require_finite


class Explanation(NamedTuple):
    scores: Floats
    """Rows × scores."""
    baselines: Floats
    """One for each score."""
    contributions: Floats
    """Rows × scores × `Predictor.contributors`. With the baseline they add up to the score."""

    def against_the_mean_of_classes(self) -> "Explanation":
        """Under softmax only differences count, so each score's own level is arbitrary."""
        return Explanation(
            self.scores - self.scores.mean(axis=1, keepdims=True),
            self.baselines - self.baselines.mean(),
            self.contributions - self.contributions.mean(axis=1, keepdims=True),
        )


Rival = Literal["mean_of_classes", "other_classes"]


def measured_against(predictor: Predictor) -> Rival | None:
    """What each class's explanation is measured against, where there are three or more.

    A multinomial fit may hold any one class at zero, so its scores are centred. The other fits give
    each class a score of its own against the rest, whatever their order.
    """
    if len(predictor.intercepts) == 1:
        return None
    is_multinomial = predictor.link == "softmax" and not text_inputs(predictor.inputs)
    return "mean_of_classes" if is_multinomial and not predictor.calibration else "other_classes"


class Explainer:
    def __init__(self, scorer: Scorer) -> None:
        if scorer.predictor.kernel:
            raise DataError(
                "not_explainable",
                "A kernel model mixes all its columns in every term, so `explain` cannot split its "
                "score among them. Leave `explain` out, or train with `transform.degree` instead.",
            )
        scorer.predictor.check_averages("not_explainable", "`explain`")
        self._scorer = scorer
        self._lines = len(scorer.predictor.contributors)
        self._groups = _group_terms(scorer)
        encoder, weights = scorer.encoder, scorer.weights
        self._average_factors = scorer.product_values.average_factors()
        self._average_offsets = {
            place: encoder.inputs[place].average() @ weights.by_column[encoder.slots[place]]
            for place in scorer.offset_effects
        }
        # The kernel measures a number from its stand-in, which an import may set off the mean.
        numbers = encoder.numbers
        for at in np.flatnonzero(gaps := numbers.means - numbers.stand_ins).tolist():
            self._average_offsets[numbers.places[at]] = gaps[at] * scorer.slopes[at]
        self._baselines = (
            scorer.intercepts
            + numbers.stand_ins @ scorer.slopes
            + sum(table.average for table in scorer.tables)
            + sum(self._average_offsets.values())
            + scorer.product_values.products(self._average_factors)[0] @ weights.products
        )

    def explain(self, encoded: Encoded) -> Explanation:
        return self.explain_values(self._scorer.variables.stack(encoded, check_words=False))

    def explain_values(self, values: InputValues, start: int = 0) -> Explanation:
        """The rows' scores, with each input's contribution. `start` rows come before these."""
        scorer = self._scorer
        contributions = np.zeros((len(values.leading), len(self._baselines), self._lines))
        scores = scorer.scores_of_values(values, start, contributions)
        for place, average in self._average_offsets.items():
            contributions[:, :, place] -= average
        if self._groups:
            with np.errstate(over="ignore", invalid="ignore"):
                self._add_products(scorer.variables.unstack(values), contributions)
        require_finite(contributions, start)
        return Explanation(scores, self._baselines, contributions)

    def _add_products(self, encoded: Encoded, contributions: Floats) -> None:
        for rows in self._scorer.chunks(len(contributions)):
            factors = self._scorer.product_values.factors(encoded.take(rows))
            for group in self._groups:
                for at, contribution in group.contributions(factors, self._average_factors):
                    contributions[rows, :, at] += contribution


class _TermGroup:
    """Terms that each involve the same number of inputs, as products of one factor for each."""

    def __init__(self, factors: list[dict[int, Term]], weights: Floats) -> None:
        self._owners = np.array([list(term) for term in factors]).T
        places = zip(*(term.values() for term in factors), strict=True)
        self._factors = [Products(place) for place in places]
        self._weights = weights

    def contributions(self, columns: Floats, typical: Floats) -> Iterator[tuple[int, Floats]]:
        """Pairs of an input and some of its contribution, as rows × scores."""
        starts = [factor(typical) for factor in self._factors]
        moves = [factor(columns) - at for factor, at in zip(self._factors, starts, strict=True)]
        for place, owners in enumerate(self._owners):
            shares = moves[place] * _mean_of_others(starts, moves, place)
            for at in np.unique(owners).tolist():
                yield at, shares[:, owners == at] @ self._weights[owners == at]


def _mean_of_others(starts: list[Floats], moves: list[Floats], place: int) -> Floats:
    """The product of the other factors, averaged along the straight path from start to end.

    For a product, this equals the average over all orders. The integrand is a
    polynomial, so Gauss–Legendre quadrature is exact, where listing the orders would take k! steps.
    """
    nodes, weights = np.polynomial.legendre.leggauss((len(starts) + 1) // 2)
    mean = np.zeros_like(moves[place])
    for along, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        product = weight
        for other, (start, move) in enumerate(zip(starts, moves, strict=True)):
            if other != place:
                product = product * (start + along * move)
        mean += product
    return mean


def _group_terms(scorer: Scorer) -> list[_TermGroup]:
    owners = scorer.product_values.owners.tolist()
    by_size: dict[int, dict[int, dict[int, Term]]] = defaultdict(dict)
    for at, term in enumerate(scorer.product_values.terms):
        factors: dict[int, Term] = defaultdict(list)
        for column in term:
            factors[owners[column]].append(column)
        by_size[len(factors)][at] = factors
    return [
        _TermGroup(list(terms.values()), scorer.weights.products[list(terms)])
        for terms in by_size.values()
    ]

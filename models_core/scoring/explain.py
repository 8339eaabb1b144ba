"""Splits a score among the input columns.

The baseline is the score of a row at the training average of every input. A column's contribution
is its Shapley value against that row: the change in the score when the column moves from its
average to its value, averaged over every order in which the columns could move. Without
interactions that is coefficient × (value − average). Scaling and PCA are already folded into the
coefficients, so they need no rule of their own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats
from models_core.errors import DataError
from models_core.features.encoding import Encoded, Products
from models_core.predictor import Term
from models_core.scoring.scorer import Scorer, require_finite


@dataclass(frozen=True)
class Explanation:
    baselines: Floats
    """One for each score."""
    contributions: Floats
    """Rows × scores × inputs. With the baseline they add up to the score."""


class Explainer:
    def __init__(self, scorer: Scorer) -> None:
        if scorer.predictor.kernel:
            raise DataError(
                "not_explainable",
                "A kernel model mixes all its columns in every term, so `explain` cannot split its "
                "score among them. Leave `explain` out, or train with `transform.degree` instead.",
            )
        self._scorer = scorer
        self._groups = _group_terms(scorer)
        encoder = scorer.encoder
        self._average_factors = scorer.joint_values.average_factors()
        self._average_effects = [
            column.average() @ weights
            for column, weights in zip(encoder.others, scorer.other_weights, strict=True)
        ]
        self._baselines = (
            scorer.intercepts
            + scorer.slopes @ encoder.numbers.means
            + sum(self._average_effects)
            + scorer.pairs.baseline()
            + scorer.joint_values.products(self._average_factors)[0] @ scorer.weights.joint
        )

    def explain(self, encoded: Encoded) -> Explanation:
        scorer = self._scorer
        shape = (len(encoded), len(scorer.intercepts), len(scorer.predictor.inputs))
        contributions = np.zeros(shape)
        with np.errstate(over="ignore", invalid="ignore"):
            self._add_own_effects(encoded, contributions)
            scorer.pairs.add_contributions(encoded, contributions)
            if self._groups:
                self._add_products(encoded, contributions)
        require_finite(contributions)
        return Explanation(self._baselines, contributions)

    def _add_own_effects(self, encoded: Encoded, contributions: Floats) -> None:
        scorer, encoder = self._scorer, self._scorer.encoder
        departures = encoded.numbers - encoder.numbers.means
        contributions[:, :, encoder.numbers.places] += departures[:, None, :] * scorer.slopes
        for place, effect, values, average in zip(
            encoder.other_places, scorer.effects, encoded.others, self._average_effects, strict=True
        ):
            contributions[:, :, place] += effect(values) - average

    def _add_products(self, encoded: Encoded, contributions: Floats) -> None:
        for rows in self._scorer.chunks(len(contributions)):
            factors = self._scorer.joint_values.factors(encoded.take(rows))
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
    owners = scorer.joint_values.owners.tolist()
    by_size: dict[int, dict[int, dict[int, Term]]] = defaultdict(dict)
    for at, term in enumerate(scorer.joint_values.terms):
        factors: dict[int, Term] = defaultdict(list)
        for column in term:
            factors[owners[column]].append(column)
        by_size[len(factors)][at] = factors
    return [
        _TermGroup(list(terms.values()), scorer.weights.joint[list(terms)])
        for terms in by_size.values()
    ]

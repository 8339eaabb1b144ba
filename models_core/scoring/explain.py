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
from models_core.features.encoding import Encoded
from models_core.features.expansion import Products
from models_core.schema.predictor import NumberInput, Term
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
        self._typical = scorer.encoder.typical()
        self._groups = [] if scorer.is_additive else _group_terms(scorer)

    def explain(self, encoded: Encoded) -> Explanation:
        scorer = self._scorer
        shape = (len(encoded.numbers), len(scorer.intercepts), len(scorer.predictor.inputs))
        contributions = np.zeros(shape)
        with np.errstate(over="ignore", invalid="ignore"):
            if scorer.is_additive:
                self._add_columns(encoded, contributions)
            else:
                self._add_terms(encoded, contributions)
        require_finite(contributions)
        return Explanation(scorer.scores_of(self._typical)[0], contributions)

    def _add_columns(self, encoded: Encoded, contributions: Floats) -> None:
        scorer = self._scorer
        is_number = np.array([isinstance(c, NumberInput) for c in scorer.predictor.inputs], bool)
        departures = encoded.numbers - self._typical.numbers
        contributions[:, :, is_number] += departures[:, None, :] * scorer.number_weights.T
        for levels, weights, at in zip(
            encoded.levels.T, scorer.level_weights, np.flatnonzero(~is_number), strict=True
        ):
            contributions[:, :, at] += weights[levels] - weights[-1]

    def _add_terms(self, encoded: Encoded, contributions: Floats) -> None:
        encoder = self._scorer.encoder
        typical = encoder.dense(self._typical)
        for rows in self._scorer.chunks(len(contributions)):
            columns = encoder.dense(encoded.take(rows))
            for group in self._groups:
                for at, contribution in group.contributions(columns, typical):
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
    owners = scorer.encoder.owners.tolist()
    by_size: dict[int, dict[int, dict[int, Term]]] = defaultdict(dict)
    for at, term in enumerate(scorer.predictor.terms):
        factors: dict[int, Term] = defaultdict(list)
        for column in term:
            factors[owners[column]].append(column)
        by_size[len(factors)][at] = factors
    return [
        _TermGroup(list(terms.values()), scorer.weights[list(terms)]) for terms in by_size.values()
    ]

"""Which products of encoded columns a polynomial has.

None holds two levels of one category: such a product is 0, or repeats the level.
"""

from collections.abc import Sequence
from math import comb

from models_core.schema.predictor import Input, NumberInput, Term, encoded_columns
from models_core.schema.spec import Transform


def count_terms(numbers: int, indicators: Sequence[int], transform: Transform) -> int:
    """How many terms there would be, without making them. `indicators` is by category."""
    by_degree = [1] + [
        comb(numbers if transform.interactions_only else numbers + degree - 1, degree)
        for degree in range(1, transform.degree + 1)
    ]
    for width in indicators:
        for degree in range(transform.degree, 0, -1):
            by_degree[degree] += width * by_degree[degree - 1]
    return sum(by_degree[1:])


def list_terms(inputs: Sequence[Input], transform: Transform) -> list[Term]:
    """By degree, then in column order: a, b, a^2, a*b, b^2."""
    owners = [at for at, _ in encoded_columns(inputs)]
    after = {owner: column + 1 for column, owner in enumerate(owners)}
    next_factor = [
        column
        if isinstance(inputs[owner], NumberInput) and not transform.interactions_only
        else after[owner]
        for column, owner in enumerate(owners)
    ]
    latest = [[column] for column in range(len(owners))]
    terms = list(latest)
    for _ in range(transform.degree - 1):
        latest = [
            [*term, column]
            for term in latest
            for column in range(next_factor[term[-1]], len(owners))
        ]
        terms += latest
    return terms

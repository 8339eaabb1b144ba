"""How many terms a request would give, worked out without making them."""

from collections.abc import Mapping, Sequence
from math import comb, prod

from models_core.schema.spec import Transform


def count_terms(numbers: int, indicators: Sequence[int], transform: Transform) -> int:
    """The polynomial's terms. `indicators` has the width of each input that has no powers."""
    # The count of each degree, from 0, is a coefficient of a generating polynomial. The numbers
    # give its start, and each other input multiplies it by 1 + width × x.
    by_degree = [1]
    for degree in range(1, transform.degree + 1):
        choices = numbers if transform.interactions_only else numbers + degree - 1
        by_degree.append(comb(choices, degree))
    for width in indicators:
        for degree in range(transform.degree, 0, -1):
            by_degree[degree] += width * by_degree[degree - 1]
    return sum(by_degree[1:])


def count_interactions(widths: Mapping[str, int], transform: Transform) -> int:
    """The terms that `transform.interactions` adds to the polynomial's. `widths` is by input."""
    beyond = {tuple(sorted(n)) for n in transform.interactions if len(n) > transform.degree}
    return sum(prod(widths.get(name, 0) for name in names) for names in beyond)

"""Which products of encoded columns a model has: a polynomial's, and those asked for by name.

None holds two levels of one category: such a product is 0, or repeats the level.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from models_core.inputs.base import Input
from models_core.schema.predictor import Term
from models_core.schema.spec import Transform


def list_terms(inputs: Sequence[Input], transform: Transform) -> list[Term]:
    """The terms by degree and then in column order (a, b, a^2, a*b, b^2), then any interactions."""
    owners = [at for at, column in enumerate(inputs) for _ in range(column.width)]
    # Factors never fall in order, and an input without powers gives a term at most one of them.
    after = {owner: column + 1 for column, owner in enumerate(owners)}
    next_factor = [
        column if inputs[owner].has_powers and not transform.interactions_only else after[owner]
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
    return _with_interactions(terms, [inputs[owner].name for owner in owners], transform)


def _with_interactions(terms: list[Term], owners: list[str], transform: Transform) -> list[Term]:
    """`owners` names each encoded column's input. A product needs all of its inputs."""
    if not transform.interactions:
        return terms
    columns = defaultdict(list)
    for column, name in enumerate(owners):
        columns[name].append(column)
    chosen = (
        tuple(sorted(term))
        for names in transform.interactions
        for term in product(*(columns[name] for name in names))
    )
    return [list(term) for term in dict.fromkeys([*map(tuple, terms), *chosen])]

"""A predictor's coefficients, arranged so that each input scores its own share."""

from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats
from models_core.features.encoding import Encoder
from models_core.predictor import Predictor, Term


@dataclass(frozen=True)
class Weights:
    by_column: Floats
    """Encoded columns × scores, for the terms that are one encoded column."""
    joint_terms: list[Term]
    """The terms that mix inputs: the products or, under a kernel, all of them."""
    joint: Floats
    """Those terms, or the kernel's landmarks, × scores."""


def arrange_weights(predictor: Predictor, encoder: Encoder) -> Weights:
    by_term = np.array(predictor.coefficients).T
    by_column = np.zeros((len(encoder.owners), len(predictor.intercepts)))
    if predictor.kernel:
        return Weights(by_column, predictor.terms, by_term)
    is_single = np.array([len(term) == 1 for term in predictor.terms], dtype=bool)
    columns = [term[0] for term in predictor.terms if len(term) == 1]
    np.add.at(by_column, columns, by_term[is_single])
    products = [term for term in predictor.terms if len(term) > 1]
    return Weights(by_column, products, by_term[~is_single])

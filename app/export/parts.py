"""What the SQL and ONNX exports both need to know about a predictor."""

import string
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import Label
from models_core.errors import DataError
from models_core.features.encoding import UNSEEN, LevelIndex
from models_core.inputs.numerals import MISSING_WORDS, is_number
from models_core.schema.predictor import CategoryInput, Predictor, Term, encoded_columns

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def cannot_express(language: str, what: str) -> DataError:
    return DataError("not_exportable", f"{language} cannot express {what}. Use format=json.")


def label_type(classes: Sequence[Label], language: str) -> type[Label]:
    """The one type of a column that holds every class."""
    types = {type(label) for label in classes}
    if any(isinstance(label, int) and abs(label) >= 2**63 for label in classes):
        raise cannot_express(language, "class labels that are integers beyond 64 bits")
    if types == {int, float}:
        return float
    if len(types) > 1:
        raise cannot_express(language, "class labels of mixed types")
    return types.pop()


@dataclass(frozen=True)
class Weights:
    """The coefficients of a model without a kernel, arranged so that a level is one look-up."""

    by_input: list[Floats]
    """1 × scores for a number. For a category a row for each level, then one for an unseen one."""
    products: list[Term]
    by_product: Floats
    """Products × scores."""


def arrange_weights(predictor: Predictor) -> Weights:
    scores = len(predictor.intercepts)
    by_term = np.array(predictor.coefficients).T
    by_input = [
        np.zeros((len(column.levels) + 1 if isinstance(column, CategoryInput) else 1, scores))
        for column in predictor.inputs
    ]
    encoded = encoded_columns(predictor.inputs)
    for term, weights in zip(predictor.terms, by_term, strict=True):
        if len(term) == 1:
            at, level = encoded[term[0]]
            by_input[at][level] += weights
    for column, weights in zip(predictor.inputs, by_input, strict=True):
        if isinstance(column, CategoryInput):
            weights[UNSEEN] = column.shares @ weights[:UNSEEN]
    products = [at for at, term in enumerate(predictor.terms) if len(term) > 1]
    return Weights(by_input, [predictor.terms[at] for at in products], by_term[products])


@dataclass(frozen=True)
class Spellings:
    """Look-ups from trimmed text to a level's index, to be tried in this order.

    Neither target can fold Unicode as the service does, so the usual spellings are listed instead.
    """

    exact: dict[str, int]
    """Only the levels that differ from another in letter case alone."""
    lowered: dict[str, int]
    """Holds whether the engine lowers every letter or, like SQLite, only A to Z."""


def spellings(column: CategoryInput) -> Spellings:
    find = LevelIndex(column).find
    names = [*column.levels, *column.pooled]
    lowered = {"": find("")}
    for name in names:
        for spelling in _usual_spellings(name):
            level = find(spelling.lower())
            if level != UNSEEN:
                lowered[spelling.lower()] = lowered[spelling.translate(_ASCII_LOWER)] = level
    if "" in names and all(is_number(level) for level in column.levels if level):
        lowered |= dict.fromkeys(sorted(MISSING_WORDS), find(""))
    exact = {name: find(name) for name in names if find(name) != lowered.get(name.lower())}
    # SQLite stores a boolean as 1 or 0.
    for digit, word in (("1", "true"), ("0", "false")):
        if word in lowered:
            lowered.setdefault(digit, lowered[word])
    return Spellings(exact, lowered)


def _usual_spellings(name: str) -> list[str]:
    cases = [name, name.lower(), name.upper(), name.title(), name.capitalize()]
    forms = [unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")]
    number = as_number(name)
    numerals = [] if number is None else [repr(number), repr(number).removesuffix(".0")]
    return [name, *forms, *numerals]


def as_number(name: str) -> float | None:
    try:
        return float(name)
    except ValueError:
        return None

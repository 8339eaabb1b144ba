"""A fitted model as plain data: all that scoring and the exports need.

Inputs are encoded to columns: one for a number, and one for each level but the first of a category.
A term is a product of encoded columns. Standardising and PCA are folded into the coefficients.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from models_core.data.table import Label
from models_core.records.results import Parameters, Record

Term = list[int]
"""Indices of the encoded columns to multiply, in order; a power repeats its index."""

Link = Literal["identity", "sign", "logistic", "softmax"]
"""From scores to answers. `logistic` with several scores is one against the rest, normalised.
`sign` gives labels only."""


class NumberInput(Record):
    kind: Literal["number"] = "number"
    name: str
    mean: float
    """Stands in for a missing value."""
    minimum: float
    maximum: float


class CategoryInput(Record):
    kind: Literal["category"] = "category"
    name: str
    levels: list[str] = Field(min_length=1)
    """The first is the baseline; "" is the blank."""
    shares: list[float]
    """Of the training weight, by level. They stand in for the indicators of an unseen level."""
    pooled: list[str] = []
    """Rare levels, which count as the last of `levels`."""


Input = Annotated[NumberInput | CategoryInput, Field(discriminator="kind")]


class KernelMap(Record):
    """Similarities of u = (terms − center) / scale to each landmark v.

    `rbf` is exp(−gamma‖u − v‖²); `polynomial` is (gamma u·v + 1)^degree.
    """

    type: Literal["rbf", "polynomial"]
    gamma: float
    degree: int = Field(ge=1, le=10)
    center: list[float]
    scale: list[Annotated[float, Field(gt=0)]]
    landmarks: list[list[float]] = Field(min_length=1)


class Calibration(Record):
    """Platt scaling: the link applies to slope × score + offset."""

    slopes: list[float]
    offsets: list[float]


class Predictor(Record):
    inputs: list[Input]
    array_columns: list[str]
    """What each position of an array row is. It may name columns that the model left out."""
    terms: list[Annotated[Term, Field(min_length=1, max_length=20)]]
    kernel: KernelMap | None = None
    intercepts: list[float]
    """One score for regression or two classes, otherwise one for each class."""
    coefficients: list[list[float]]
    """For each score: by term, or by landmark under a kernel."""
    classes: list[Label] | None = None
    link: Link
    calibration: Calibration | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    """For two classes with probabilities: the later is predicted from this probability up."""
    margin_scale: float = Field(1.0, gt=0)
    """For the `sign` link, the root mean square of the training scores."""
    nonconformity: list[float] = []
    """`Scorer.nonconformity` of out-of-sample rows, sorted."""

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def has_probabilities(self) -> bool:
        return self.link in ("logistic", "softmax")

    @property
    def score_labels(self) -> list[Label | None]:
        """The class that each score speaks for."""
        if self.classes is None:
            return [None]
        return list(self.classes[-len(self.intercepts) :])

    def coefficient_names(self) -> list[str]:
        if self.kernel:
            return [f"kernel{n}" for n in range(1, len(self.kernel.landmarks) + 1)]
        return term_names(self.inputs, self.terms)

    def parameters(self) -> list[Parameters]:
        names = self.coefficient_names()
        return [
            Parameters(
                label=label, intercept=intercept, coefficients=dict(zip(names, row, strict=True))
            )
            for label, intercept, row in zip(
                self.score_labels, self.intercepts, self.coefficients, strict=True
            )
        ]

    @model_validator(mode="after")
    def _check_that_parts_fit(self) -> Self:
        """Imported models come from outside, and must not fail later, at scoring."""
        encoded = len(encoded_columns(self.inputs))
        classes = len(self.classes or [])
        scores = classes if classes > 2 else 1
        width = len(self.kernel.landmarks) if self.kernel else len(self.terms)
        kernel, calibration = self.kernel, self.calibration
        checks = {
            "inputs": len(set(self.features)) == len(self.inputs)
            and all(
                len(column.shares) == len(column.levels)
                for column in self.inputs
                if isinstance(column, CategoryInput)
            ),
            "array_columns": set(self.features) <= set(self.array_columns)
            and len(set(self.array_columns)) == len(self.array_columns),
            "terms": all(0 <= index < encoded for term in self.terms for index in term),
            "kernel": kernel is None
            or all(
                len(row) == len(self.terms)
                for row in (kernel.center, kernel.scale, *kernel.landmarks)
            ),
            "classes": self.classes is None if self.link == "identity" else classes >= 2,
            "link": self.link != "softmax" or scores > 1,
            "intercepts": len(self.intercepts) == scores,
            "coefficients": [len(row) for row in self.coefficients] == [width] * scores,
            "calibration": calibration is None
            or len(calibration.slopes) == len(calibration.offsets) == scores,
            "threshold": (self.threshold is not None) == (self.link == "logistic" and scores == 1),
            "nonconformity": self.nonconformity == sorted(self.nonconformity),
        }
        require_fit(**checks)
        return self


def require_fit(**checks: bool) -> None:
    for part, fits in checks.items():
        if not fits:
            raise ValueError(f"`{part}` does not fit the rest of the model")


def encoded_columns(inputs: Sequence[Input]) -> list[tuple[int, int]]:
    """For each encoded column, the index of its input and of its level (0 for a number)."""
    return [
        (at, level)
        for at, column in enumerate(inputs)
        for level in (range(1, len(column.levels)) if isinstance(column, CategoryInput) else [0])
    ]


def term_names(inputs: Sequence[Input], terms: Sequence[Term]) -> list[str]:
    """Names such as `a`, `a^2`, `a*b` and `plan=pro`, each unlike the others."""
    factors = []
    for at, level in encoded_columns(inputs):
        column = inputs[at]
        suffix = f"={column.levels[level]}" if isinstance(column, CategoryInput) else ""
        factors.append(column.name + suffix)
    names: dict[str, None] = {}
    for term in terms:
        powers = Counter(term).items()
        name = "*".join(
            factors[i] if power == 1 else f"{factors[i]}^{power}" for i, power in powers
        )
        # A user's column may itself be called `a*b`.
        while name in names:
            name += "'"
        names[name] = None
    return list(names)

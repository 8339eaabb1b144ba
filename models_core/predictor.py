"""A fitted model as plain data: all that scoring and the exports need.

Each input gives some encoded columns, such as one for each level of a category but the first.
A term is a product of encoded columns. Standardising and PCA are folded into the coefficients.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from models_core.columns.axis import Axis
from models_core.columns.base import Input
from models_core.columns.kinds import AnyInput
from models_core.columns.parsing import ReadingRules
from models_core.errors import DataError
from models_core.joint import JointTerm, joint_name
from models_core.links import LINKS, LinkName, Task
from models_core.records import Parameters, Record
from models_core.table import Label

Term = list[int]
"""Indices of the encoded columns to multiply, in order; a power repeats its index."""


MOST_NAME_CHARACTERS = 40_000_000
"""A model's reply spells out each term's name once for each score."""


class KernelMap(Record):
    """Similarities of u = (terms − center) / scale to each landmark v.

    `rbf` is exp(−gamma‖u − v‖²); `polynomial` is (gamma u·v + 1)^degree.
    """

    type: Literal["rbf", "polynomial"]
    """The kernel's formula."""
    gamma: float
    """The formula's gamma."""
    degree: int = Field(ge=1, le=10)
    """The polynomial kernel's degree."""
    center: list[float]
    """What is subtracted from each term."""
    scale: list[Annotated[float, Field(gt=0)]]
    """What each term is then divided by."""
    landmarks: list[list[float]] = Field(min_length=1)
    """The points v: landmarks × terms."""


class Calibration(Record):
    """Platt scaling: the link applies to slope × score + offset."""

    slopes: list[float]
    """One for each score."""
    offsets: list[float]
    """One for each score."""


class Pair(Record):
    """What two columns, or two parts of a date, add to the score beyond their own effects."""

    columns: list[str] = Field(min_length=2, max_length=2)
    """The names of the two inputs."""
    axes: list[Axis] = Field(min_length=2, max_length=2)
    """The slots along each."""
    values: list[list[list[float]]]
    """Scores × slots of the first axis × slots of the second."""

    def fits(self, inputs: Mapping[str, Input], scores: int) -> bool:
        first, second = self.axes
        shape = [[second.size] * first.size] * scores
        return [[len(row) for row in table] for table in self.values] == shape and all(
            _runs_along(axis, inputs.get(name))
            for name, axis in zip(self.columns, self.axes, strict=True)
        )


class SpreadTable(Record):
    """What one column, or one part of a date, adds to the logarithm of the errors' size."""

    column: str
    """The name of the input."""
    axis: Axis
    """The slots along it."""
    values: list[float]
    """One for each slot."""


class Spread(Record):
    """How a regression's errors depend on the row. With μ the prediction, a quantile is

    μ + μ^`spread_power` × exp(Σ tables) × (centre(μ) + width(μ) × z),

    where z is that quantile of `nonconformity`.
    """

    predictions: list[float] = Field(min_length=1, max_length=100)
    """The knots between which the centre and the width are interpolated, in rising order."""
    centres: list[float]
    """One for each knot."""
    widths: list[Annotated[float, Field(gt=0)]]
    """One for each knot."""
    tables: list[SpreadTable] = Field([], max_length=100)
    """The columns that make errors larger or smaller."""
    is_never_negative: bool = False
    """Whether quantiles stop at zero, as the target did."""
    share_below: float = Field(0.5, ge=0, le=0.5)
    """The share of an interval's misses that lie below it."""

    def fits(self, inputs: Mapping[str, Input]) -> bool:
        knots = self.predictions
        return (
            len(knots) == len(self.centres) == len(self.widths)
            and knots == sorted(set(knots))
            and all(len(table.values) == table.axis.size for table in self.tables)
            and all(_runs_along(table.axis, inputs.get(table.column)) for table in self.tables)
        )


def _runs_along(axis: Axis, column: Input | None) -> bool:
    own_axes = column.own_axes() if column else []
    return any(axis.part == own.part and len(axis.groups) == len(own.groups) for own in own_axes)


class Predictor(Record):
    inputs: list[AnyInput]
    """The columns that the model reads."""
    array_columns: list[str]
    """What each position of an array row is. It may name columns that the model left out."""
    terms: list[Annotated[Term, Field(min_length=1, max_length=20)]]
    """Each term, as the indices of the encoded columns that it multiplies."""
    kernel: KernelMap | None = None
    """The kernel that is applied to the terms, if any."""
    pairs: list[Pair] = []
    """The interactions of an additive model."""
    joint: JointTerm | None = Field(None, exclude_if=not_)
    """What an additive model's columns add only together."""
    intercepts: list[float]
    """One score for regression or two classes, otherwise one for each class."""
    coefficients: list[list[float]]
    """For each score: by term, or by landmark under a kernel."""
    classes: list[Label] | None = None
    """The labels in order; null for regression."""
    link: LinkName
    """How scores become answers."""
    calibration: Calibration | None = None
    """Rescales the scores before the link."""
    threshold: float | None = Field(None, ge=0, le=1)
    """For two classes with probabilities: the later is predicted from this probability up."""
    margin_scale: float = Field(1.0, gt=0)
    """For the `sign` link, the root mean square of the training scores."""
    spread_power: float = Field(0.0, ge=0, le=2)
    """A regression's intervals are as wide as this power of its prediction."""
    spread: Spread | None = None
    """For a regression with test rows: how its errors depend on the row."""
    nonconformity: list[float] = []
    """How badly each test row was predicted, sorted. With a `spread`, the errors have signs."""
    role_readings: dict[str, ReadingRules] = {}
    """How training read the columns that are not inputs, such as the target."""

    def with_readings(self, readings: Mapping[str, ReadingRules], roles: Iterable[str]) -> Self:
        """The same model, which now reads each column as its training did."""
        inputs = [column.with_reading(readings.get(column.name)) for column in self.inputs]
        role_readings = {name: readings[name] for name in roles if name in readings}
        return self.model_copy(update={"inputs": inputs, "role_readings": role_readings})

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def contributors(self) -> list[str]:
        """The lines of an explanation: each input, and then any joint term."""
        features = self.features
        return [*features, joint_name(features)] if self.joint else features

    @property
    def has_probabilities(self) -> bool:
        return LINKS[self.link].has_probabilities

    @property
    def has_averages(self) -> bool:
        return all(column.has_average for column in self.inputs)

    def check_averages(self, code: str, what: str) -> None:
        """Refuses `what` for a model that was imported with no dataset."""
        if not self.has_averages:
            raise DataError(
                code,
                f"{what} is measured from each column's average, and this model was imported with "
                "no dataset to give those. Import it again with one, or read its `parameters`.",
            )

    @property
    def task(self) -> Task:
        return LINKS[self.link].task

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
        encoded = sum(column.width for column in self.inputs)
        classes = len(self.classes or [])
        scores = classes if classes > 2 else 1
        width = len(self.kernel.landmarks) if self.kernel else len(self.terms)
        kernel, calibration = self.kernel, self.calibration
        by_name = {column.name: column for column in self.inputs}
        checks = {
            "inputs": len(set(self.features)) == len(self.inputs)
            and all(column.fits_scores(scores) for column in self.inputs),
            "array_columns": set(self.features) <= set(self.array_columns)
            and len(set(self.array_columns)) == len(self.array_columns),
            "terms": all(0 <= index < encoded for term in self.terms for index in term)
            and len({tuple(sorted(term)) for term in self.terms}) == len(self.terms),
            "kernel": kernel is None
            or (
                len(self.terms) > 0
                and all(
                    len(row) == len(self.terms)
                    for row in (kernel.center, kernel.scale, *kernel.landmarks)
                )
            ),
            "pairs": all(pair.fits(by_name, scores) for pair in self.pairs),
            "joint": self.joint is None or (kernel is None and self.joint.fits(by_name, scores)),
            "names": name_length(self.inputs, self.terms) * scores <= MOST_NAME_CHARACTERS,
            "classes": self.classes is None if self.task == "regression" else classes >= 2,
            "link": self.link != "softmax" or scores > 1,
            "intercepts": len(self.intercepts) == scores,
            "coefficients": [len(row) for row in self.coefficients] == [width] * scores,
            "calibration": calibration is None
            or len(calibration.slopes) == len(calibration.offsets) == scores,
            "threshold": (self.threshold is not None) == (self.link == "logistic" and scores == 1),
            "spread": self.spread is None or (not classes and self.spread.fits(by_name)),
            "nonconformity": self.nonconformity == sorted(self.nonconformity),
        }
        require_fit(**checks)
        return self


def require_fit(**checks: bool) -> None:
    for part, fits in checks.items():
        if not fits:
            raise ValueError(f"`{part}` does not fit the rest of the model")


def name_length(inputs: Sequence[Input], terms: Sequence[Term]) -> int:
    """About how long the names of all these terms are together, without making them."""
    lengths = [len(name) for column in inputs for name in column.column_names()]
    return sum(lengths[at] for term in terms for at in set(term) if 0 <= at < len(lengths))


def term_names(inputs: Sequence[Input], terms: Sequence[Term]) -> list[str]:
    """Names such as `a`, `a^2`, `a*b` and `plan=pro`, each unlike the others."""
    factors = [name for column in inputs for name in column.column_names()]
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for term in terms:
        powers = Counter(term).items()
        name = "*".join(
            factors[i] if power == 1 else f"{factors[i]}^{power}" for i, power in powers
        )
        # A user's column may itself be called `a*b`.
        stem = name
        while name in names:
            repeats[stem] += 1
            name = f"{stem}'" if repeats[stem] == 1 else f"{stem}'{repeats[stem]}"
        names[name] = None
    return list(names)

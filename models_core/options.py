"""The options of a fit and of a column. Null is "not given": the default depends on the rest."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, model_validator

Solver = Literal["auto", "gd", "cg", "bfgs", "lbfgs", "newton", "exact"]
Strength = Annotated[float, Field(ge=0)] | Literal["auto"]

DEFAULT_THRESHOLD = 0.5
DEFAULT_POWER = 1.5
LARGEST_WEIGHT = 1e50
"""With its inverse as the smallest, sums and products of weights stay numbers."""
Weight = Annotated[float, Field(ge=1 / LARGEST_WEIGHT, le=LARGEST_WEIGHT)]
Numbers = Annotated[list[float], Field(fail_fast=True)]
MOST_UNKNOWN_FIELDS = 3


class Strict(BaseModel):
    """Input that refuses unknown fields, coerced types and non-finite numbers."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: Any) -> Any:
        """Reads null as "not given" and 100.0 as an integer, as many JSON writers mean them.

        Only the first few unknown fields are passed on, since each would cost an error.
        """
        if not isinstance(given, dict):
            return given
        fields, tidied, unknown = cls.model_fields, {}, 0
        for name, value in given.items():
            if name not in fields:
                unknown += 1
                if unknown <= MOST_UNKNOWN_FIELDS:
                    tidied[name] = value
                continue
            types = _types_of(cls)[name]
            if value is None and type(None) not in types and not fields[name].is_required():
                continue
            takes_only_integers = int in types and float not in types
            tidied[name] = _whole_as_integer(value) if takes_only_integers else value
        return tidied


@cache
def _types_of(model: type[BaseModel]) -> dict[str, set[object]]:
    """For each field, the plain types that its annotation names at any depth."""
    return {name: _plain_types(field.annotation) for name, field in model.model_fields.items()}


def _plain_types(annotation: object) -> set[object]:
    members = get_args(annotation)
    if get_origin(annotation) is Annotated:
        members = members[:1]
    return set().union(*map(_plain_types, members)) if members else {annotation}


def _whole_as_integer(value: object) -> object:
    if isinstance(value, list):
        return [_whole_as_integer(item) for item in value]
    # Past 2**53 a float has lost digits, so it may not be the integer that was meant.
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return value


class Costs(Strict):
    """What each kind of mistake costs, in any one unit. A right answer costs nothing."""

    false_positive: Weight
    """The cost of predicting the later class for a row of the earlier one."""
    false_negative: Weight
    """The cost of predicting the earlier class for a row of the later one."""


class Options(Strict):
    solver: Solver | None = None
    """How to minimise the loss. `auto` chooses; `exact` is for linear regression."""
    learning_rate: float | None = Field(None, gt=0)
    """The step size of the perceptron or of `gd`. With the solver `auto`, it selects `gd`."""
    max_iterations: int | None = Field(None, ge=1, le=10_000_000)
    """The most steps of the solver, or passes of the perceptron."""
    tolerance: float | None = Field(None, ge=0)
    """How close to the optimum the solver must come before it stops."""
    initial: Numbers | Annotated[list[Numbers], Field(fail_fast=True)] | None = None
    """Where to start: the intercept, then a coefficient for each term."""
    intercept: bool = True
    """`false` fits through the origin."""
    l2: Strength | None = None
    """The ridge penalty λ, which is scikit-learn's 1/C; or `auto` to cross-validate it."""
    l1: Strength | None = None
    """The lasso penalty, which gives exact zeros; or `auto`. With `l2`, the elastic net."""
    multiclass: Literal["multinomial", "ovr"] | None = None
    """With three or more classes: one joint model, or one against the rest."""
    class_weight: (
        Literal["balanced"] | Annotated[dict[str, Weight], Field(fail_fast=True)] | None
    ) = None
    """`balanced`, or weights by label such as `{"yes": 5}`."""
    firth: bool | None = None
    """Firth's bias reduction for logistic regression. Not with `l1` or `l2`."""
    threshold: float | None = Field(None, ge=0, le=1)
    """The later of two classes is predicted from this probability up; 0.5 by default."""
    calibrate: bool | None = None
    """Gives a perceptron probabilities."""
    shuffle: bool | None = None
    """`false` has a perceptron visit the rows in their own order."""
    costs: Costs | None = None
    """Sets the threshold to the one with the least expected cost."""
    power: float | None = Field(None, gt=1, lt=2)
    """For tweedie, the power of the mean to which the variance is proportional; 1.5 by default."""
    covariance: Literal["classical", "robust"] | None = None
    """`robust` gives sandwich standard errors, which hold where the model's variance is wrong."""
    cluster: str | None = None
    """A column whose equal values mark rows that are not independent, for the standard errors."""

    @property
    def chosen_threshold(self) -> float:
        """The probability from which the later of two classes is predicted."""
        if self.costs:
            costs = self.costs
            return costs.false_positive / (costs.false_positive + costs.false_negative)
        return DEFAULT_THRESHOLD if self.threshold is None else self.threshold

    @property
    def chosen_power(self) -> float:
        return self.power or DEFAULT_POWER

    @property
    def wants_sandwich(self) -> bool:
        """Whether the standard errors are to be robust or clustered."""
        return self.covariance == "robust" or self.cluster is not None

    @property
    def chosen_solver(self) -> Solver:
        """A learning rate leaves `auto` only one choice."""
        solver = self.solver or "auto"
        return "gd" if solver == "auto" and self.learning_rate else solver

    @property
    def initial_lengths(self) -> set[int]:
        """The length of `initial`, or of its lists where it has one for each class."""
        given = self.initial or []
        return {len(row) for row in given if isinstance(row, list)} or {len(given)}


@dataclass(frozen=True)
class Limits:
    classes: int = 100
    terms: int = 5_000


class ColumnOptions(Strict):
    reference: bool | int | float | str | None = None
    """For a category: the baseline level, against which the others are measured."""
    monotone: Literal["increasing", "decreasing"] | None = None
    """For a curve: the only direction in which it may move the prediction."""
    format: str | None = Field(None, min_length=2, max_length=60)
    """For a date: its `strptime` format, such as `%d/%m/%Y`, where day and month are in doubt."""

    @property
    def stated(self) -> set[str]:
        """The names of the options that were given."""
        return {name for name in ColumnOptions.model_fields if getattr(self, name) is not None}

"""What to train."""

from collections.abc import Sequence
from operator import not_
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, FiniteFloat, WithJsonSchema, field_validator

from models_core.columns.kinds import KINDS
from models_core.errors import quote
from models_core.families import Family, family_names, family_of
from models_core.options import ColumnOptions, Options, Strict


def _check_algorithm(name: str) -> str:
    if name not in family_names():
        raise ValueError(f"must be one of {', '.join(family_names())}, not {quote(name)}")
    return name


Algorithm = Annotated[
    str,
    AfterValidator(_check_algorithm),
    WithJsonSchema({"type": "string", "enum": family_names()}),
]


VALUE_ROLES = ("exposure", "weight", "target")
"""The roles whose column enters the fit itself, and so can never be a feature."""
MOST_NAMES = 10_000
MOST_SENTINELS = 20
Names = Annotated[list[str], Field(max_length=MOST_NAMES, fail_fast=True)]
Sentinels = Annotated[list[FiniteFloat], Field(max_length=MOST_SENTINELS, fail_fast=True)]


def _feature_kinds() -> list[str]:
    return [name for name, kind in KINDS.items() if kind.is_feature]


def _check_kind(name: str) -> str:
    if name not in _feature_kinds():
        raise ValueError(f"must be one of {', '.join(_feature_kinds())}")
    return name


Kind = Annotated[
    str, AfterValidator(_check_kind), WithJsonSchema({"type": "string", "enum": _feature_kinds()})
]


class ColumnSpec(ColumnOptions):
    kind: Kind | None = None
    """How the column enters the model. It overrides every guess."""

    @property
    def chosen_kind(self) -> str | None:
        """The kind that was named, or else the first to which all the stated options apply."""
        if self.kind or not self.stated:
            return self.kind
        return next((name for name, kind in KINDS.items() if self.stated <= kind.options), None)


class Kernel(Strict):
    type: Literal["rbf", "polynomial"]
    """`rbf` is exp(−γ‖u − v‖²), and `polynomial` is (γ u·v + 1)^degree."""
    components: int = Field(100, ge=1)
    """How many landmarks there are. Each is a blend of three neighbouring training rows."""
    gamma: float | None = Field(None, gt=0)
    """γ; by default, 1 over the terms' total variance."""
    degree: int | None = Field(None, ge=1, le=10)
    """For the polynomial kernel; 3 by default."""


class Transform(Strict):
    auto: bool = False
    """Chooses kinds, curves, pairs, penalties and the link. What the request states wins."""
    joint: bool = Field(False, exclude_if=not_)
    """With `auto`: allows one term of all the columns together, where it clearly helps."""
    standardize: bool = True
    """Penalties, PCA, kernels and descent see terms with mean 0 and variance 1."""
    degree: int = Field(1, ge=1, le=20)
    """Adds products of up to this many factors."""
    interactions_only: bool = False
    """Leaves out powers. It needs `degree` 2 or more."""
    interactions: list[Annotated[list[str], Field(min_length=2, max_length=10)]] = Field(
        [], max_length=5_000, fail_fast=True
    )
    """Chosen products of columns, such as `[["tenure", "contract"]]`."""
    pca: Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, le=1)] | None = None
    """A count of components, or the share of variance to keep."""
    kernel: Kernel | None = None
    """Replaces the terms by their similarities to some landmarks. Not with `pca`."""

    @field_validator("pca", mode="before")
    @classmethod
    def _take_whole_number_as_count(cls, pca: object) -> object:
        return int(pca) if isinstance(pca, float) and pca > 1 and pca.is_integer() else pca


class Selection(Strict):
    method: Literal["leave_one_out"]
    """Refits without each column in turn, and drops the one that is missed least."""


class Validation(Strict):
    test_fraction: float = Field(0.2, ge=0, lt=1)
    """The share of rows held out for `metrics.test`; 0 for none."""
    folds: int = Field(5, ge=2, le=20)
    """The folds for `auto` penalties, selection and calibration."""
    time: str | None = None
    """A column of dates or numbers. Test rows and folds are later than their training rows."""
    group: str | None = None
    """A column. Test rows and folds share none of its values with their training rows."""
    random: bool = Field(False, exclude_if=not_)
    """Draws the test rows at random, although the table has dates."""
    dataset_id: str | None = Field(None, max_length=200)
    """A dataset to test on, in place of `test_fraction`."""


class Spec(Strict):
    algorithm: Algorithm
    """The family of model to fit."""
    target: str
    """The column to predict."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides every random choice: test rows, folds, landmarks and shuffling."""
    features: Names | None = None
    """The columns to learn from. By default, all that have no other role."""
    exclude: Names = []
    """Columns to leave out."""
    categorical: Names = []
    """Short for `columns` with the kind `category`."""
    columns: dict[str, ColumnSpec] = Field({}, max_length=MOST_NAMES, fail_fast=True)
    """How each named column enters the model."""
    sentinels: dict[str, Sentinels] = Field(
        {}, max_length=MOST_NAMES, fail_fast=True, exclude_if=not_
    )
    """By column, the numbers that stand for a blank, such as -999. `[]` says that all are real."""
    positive: bool | int | float | str | None = None
    """Of two classes, the one that thresholds, precision, recall and coefficients speak of."""
    weight: str | None = None
    """A column of row weights."""
    exposure: str | None = None
    """For poisson, gamma and tweedie: a column that multiplies the mean. Scoring needs it too."""
    transform: Transform = Transform()
    """How columns become terms."""
    options: Options = Options()
    """How the fit is done."""
    selection: Selection | None = None
    """Drops the columns that do not help."""
    validation: Validation = Validation()
    """How rows are held out for testing and tuning."""

    @property
    def family(self) -> Family:
        return family_of(self.algorithm)

    @property
    def is_classifier(self) -> bool:
        return self.family.task == "classification"

    @property
    def stated_kinds(self) -> dict[str, str]:
        """The kind of each column for which the request states or implies one."""
        named = {name: column.chosen_kind for name, column in self.columns.items()}
        stated = {name: kind for name, kind in named.items() if kind}
        return dict.fromkeys(self.categorical, "category") | stated

    @property
    def declared_kinds(self) -> dict[str, str]:
        """The `stated_kinds` that bear on the model, which those of left-out columns do not."""
        left_out = {*self.exclude, self.formatted_time}
        return {name: kind for name, kind in self.stated_kinds.items() if name not in left_out}

    @property
    def formatted_time(self) -> str | None:
        """The time column, if a plain request gives its format but does not make it a feature."""
        name = self.validation.time
        if name is None or self.stated_format(name) is None or self.transform.auto:
            return None
        return None if self.columns[name].kind else name

    @property
    def label_columns(self) -> set[str]:
        """The columns whose cells must be read as labels, however much they look like numbers."""
        kinds = self.declared_kinds
        names = {name for name, kind in kinds.items() if not KINDS[kind].holds_numbers}
        names |= {name for name in self.columns if self.stated_format(name)}
        # As numbers, long IDs would be rounded into one another.
        other_uses = {*kinds, *(self.features or []), self.validation.time}
        other_uses.update(self.value_roles.values())
        keys = (self.validation.group, self.options.cluster)
        names |= {name for name in keys if name is not None and name not in other_uses}
        return names | {self.target} if self.is_classifier else names

    @property
    def roles(self) -> dict[str, str]:
        """The columns that have a special use, by the field that names each. The target is last."""
        named = {
            "validation.time": self.validation.time,
            "validation.group": self.validation.group,
            "options.cluster": self.options.cluster,
            "exposure": self.exposure,
            "weight": self.weight,
            "target": self.target,
        }
        return {field: name for field, name in named.items() if name is not None}

    @property
    def value_roles(self) -> dict[str, str]:
        """The `roles` that are among VALUE_ROLES."""
        return {field: name for field, name in self.roles.items() if field in VALUE_ROLES}

    def feature_names(self, names: Sequence[str]) -> list[str]:
        """Which of a table's columns are on offer as features, before any is found unusable."""
        excluded = set(self.exclude)
        if self.features is not None:
            return [name for name in self.features if name not in excluded]
        excluded |= {name for field, name in self.roles.items() if field != "validation.time"}
        return [name for name in names if name not in excluded]

    def stated_format(self, name: str) -> str | None:
        """The date format that the request gives for the column."""
        return self.columns[name].format if name in self.columns else None

    def column_options(self, name: str) -> ColumnOptions | None:
        """The column's options, or None where the request says nothing of it."""
        return self.columns.get(name) or (ColumnOptions() if name in self.categorical else None)

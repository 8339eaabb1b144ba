"""What a fit returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from models_core.arrays import Floats
from models_core.errors import Notice, listing
from models_core.records.results import Convergence, Penalty


@dataclass(frozen=True)
class Inference:
    std_errors: Floats
    """Scores × (1 + terms), with NaN where nothing was estimated."""
    degrees_of_freedom: float | None
    """Those of Student's t, or None for the normal distribution."""
    information: Floats | None = None
    """The Hessian in standardised coordinates, where it can guide a fit of nearly the same rows."""


@dataclass(frozen=True)
class Level:
    """A level of a categorical column."""

    terms: Sequence[int]
    """Its own term. A baseline has none, and gives those of its column's other levels."""
    is_baseline: bool
    rows: int


@dataclass(frozen=True)
class Separation:
    """Why some coefficients have no finite estimate, and what to do about it."""

    terms: Sequence[int]
    levels: Sequence[Level]
    """The levels whose rows lack an outcome, where they are rare enough to take the blame."""
    cause: str
    level_fault: str
    """What is wrong in such a level, as in "a class never occurs"."""
    remedy: str
    fell_back: bool
    """Whether the fit used the fallback penalty."""

    def notice(self, level_names: Sequence[str] = (), columns: Sequence[str] = ()) -> Notice:
        """The warning. `level_names` has a name for each of `levels`, if the caller knows them."""
        cause = self.cause
        if level_names:
            rows = sum(level.rows for level in self.levels)
            size = "1 row" if rows == 1 else f"{rows:,} rows"
            cause = f"In {listing(level_names)} ({size}) {self.level_fault}"
        outcome = "Those are just where the solver stopped, and have no standard errors."
        if self.fell_back:
            outcome = "The fit used `l2: 1` instead."
        message = (
            f"{cause}, so the likelihood has no maximum and some coefficients would grow without "
            f"bound. {outcome} {self.remedy}"
        )
        return Notice(code="separation", message=message, columns=list(columns))


@dataclass(frozen=True)
class Fit:
    intercepts: Floats
    coefficients: Floats
    """Scores × terms, in the terms' own units."""
    link: str
    convergence: Convergence
    penalty: Penalty | None = None
    dropped: dict[int, Sequence[int]] = field(default_factory=dict)
    """Terms left out, with coefficient 0, each with the earlier terms that it repeats.

    A constant term repeats none.
    """
    notices: Sequence[Notice] = ()
    separation: Separation | None = None
    inference: Inference | None = None
    no_inference_reason: str | None = None
    residual_sd: float | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    aic: float | None = None
    dispersion: float | None = None
    """Pearson's chi-squared over the residual degrees of freedom, from the GLM driver."""

    @property
    def separating(self) -> Sequence[int]:
        """The terms behind a `separation` notice."""
        return self.separation.terms if self.separation else ()

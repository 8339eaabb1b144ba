"""What every fitter is given beside the rows, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.blocks import one_blas_thread
from models_core.errors import DataError, Notice, listing
from models_core.fit.design import Design
from models_core.options import Options
from models_core.records import ColumnTest, Convergence, OnIteration, Penalty

if TYPE_CHECKING:
    from models_core.fit.standardizer import Standardizer

NO_PENALTY = Penalty(l1=0, l2=0)
FALLBACK = Penalty(l1=0, l2=1)
"""What a separated fit uses, unless the request gives `l2`."""


@dataclass(frozen=True)
class Inference:
    """A fit's standard errors, and how to turn them into tests."""

    std_errors: Floats
    """Scores × (1 + terms), with NaN where nothing was estimated."""
    degrees_of_freedom: float | None
    """Those of Student's t, or None for the normal distribution."""
    information: Floats | None = None
    """The Hessian in standardised coordinates, where it can guide a fit of nearly the same rows."""
    is_robust: bool = False
    """Whether the errors allow for overdispersion, though the request did not ask for that."""
    column_tests: dict[str, ColumnTest] = field(default_factory=dict)
    """Of a multinomial model: a test of each of `Request.column_terms`."""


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
    """What a fitter found: the coefficients, and what it can say of them."""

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


@dataclass(frozen=True)
class Request:
    """What a fitter is asked for, beside the design."""

    options: Options
    """They have passed `check_options`, and hold no "auto" strength."""
    seed: int = 0
    infer: bool = False
    """Whether to compute the deviance and standard errors."""
    start: Fit | None = None
    """An earlier fit of the same design to start from, which only saves time."""
    on_iteration: OnIteration | None = None
    nearby: Fit | None = None
    """A fit of the same terms on nearly the same rows, such as these and the test rows.

    It is used only where a sample has shown that there is one minimum, so it leaves no trace.
    """
    column_terms: Mapping[str, Ints] = field(default_factory=dict)
    """For each column that is to be tested as a whole, its terms in the design."""

    @property
    def penalty(self) -> Penalty:
        return Penalty(l1=float(self.options.l1 or 0), l2=float(self.options.l2 or 0))

    @property
    def solver(self) -> str:
        return self.options.chosen_solver

    @property
    def leaves_all_to_auto(self) -> bool:
        controls = (self.options.initial, self.options.max_iterations, self.options.tolerance)
        return self.solver == "auto" and controls == (None, None, None)

    def starting_point(self, standardizer: "Standardizer", scores: int) -> Floats | None:
        """Scores × parameters, from the warm start or else `initial`, if there is either."""
        width = len(standardizer.scale)
        if self.start:
            return standardizer.from_units(
                np.column_stack([self.start.intercepts, self.start.coefficients])
            )
        initial = self.options.initial
        if initial is None:
            return None
        rows = initial if initial and isinstance(initial[0], list) else [initial]
        if len(rows) not in (1, scores) or any(np.shape(row) != (width,) for row in rows):
            raise DataError(
                "invalid_option",
                f"`initial` needs {width} numbers, the intercept and then one for each term"
                + (f", or {scores} such lists, one for each class." if scores > 1 else "."),
            )
        theta = standardizer.from_units(
            np.broadcast_to(np.array(rows, dtype=float), (scores, width))
        )
        if not (np.abs(theta) < 1e150).all():
            raise DataError("invalid_option", "`initial` is too large. Start nearer to zero.")
        return theta


def unreachable_target(mean: float, link: str) -> DataError:
    """The refusal of a target whose one value would need an infinite score."""
    return DataError(
        "constant_target",
        f"The target is {mean:g} in every row, which the {link} link cannot reach. Add rows with "
        "other values.",
    )


def score_count(design: Design) -> int:
    """Two classes share one score, and more have one each."""
    return design.classes if design.classes > 2 else 1


def convergence_notices(report: Convergence, options: Options) -> Sequence[Notice]:
    """The warning `not_converged`, with its remedy, if the solver stopped short."""
    if report.converged or report.reason == "separation":
        return []
    if report.reason == "stalled":
        advice = "No step lowered the cost. Add a small `l2`, or use `solver: auto`."
    elif options.learning_rate:
        advice = "Raise `max_iterations`, change `learning_rate`, or leave both out."
    else:
        advice = "Raise `max_iterations` or `tolerance`, or use `solver: auto`."
    message = (
        f"The solver `{report.solver}` stopped short of the minimum, at iteration "
        f"{report.iterations:,}. {advice}"
    )
    return [Notice(code="not_converged", message=message)]


P = ParamSpec("P")


def fitter(fit: Callable[P, Fit]) -> Callable[P, Fit]:
    """Runs a fit with one BLAS thread for each block, and refuses a result that overflowed."""

    @wraps(fit)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> Fit:
        # Trial steps may overflow, and the solvers step back from those that do.
        with one_blas_thread(), np.errstate(all="ignore"):
            fitted = fit(*args, **kwargs)
        if not (np.isfinite(fitted.coefficients).all() and np.isfinite(fitted.intercepts).all()):
            raise DataError("overflow", "A coefficient is too large to hold. Rescale the columns.")
        return fitted

    return guarded

"""What a fit returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from models_core.arrays import Floats
from models_core.errors import Notice
from models_core.records.results import Convergence, Penalty


@dataclass(frozen=True)
class Inference:
    """For each score, the intercept and then each term; NaN where nothing was estimated."""

    std_errors: Floats
    degrees_of_freedom: float | None
    """Of Student's t; None for the normal distribution."""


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
    separating: Sequence[int] = ()
    """The terms behind a `separation` notice."""
    inference: Inference | None = None
    no_inference_reason: str | None = None
    residual_sd: float | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    aic: float | None = None
    dispersion: float | None = None
    """Pearson's chi-squared over the residual degrees of freedom, from the GLM driver."""

"""What the solvers ask of a generalised linear model. `families.Glm` provides it."""

from typing import ClassVar, NamedTuple, Protocol

from models_core.arrays import Floats, Mask
from models_core.records.options import Options


class Derivatives(NamedTuple):
    """For each row, the derivatives of half its unit deviance by its score, before row weights."""

    gradient: Floats
    weight: Floats
    """The working weight of IRLS, which is the expected second derivative."""


class GlmFamily(Protocol):
    link: ClassVar[str]
    has_free_dispersion: ClassVar[bool]
    has_poisson_loss: ClassVar[bool]

    def mean(self, score: Floats) -> Floats: ...

    def score(self, mean: float) -> float: ...

    def invalid_targets(self, y: Floats) -> Mask: ...

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats: ...

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives: ...

    def curvature(self, y: Floats, score: Floats, options: Options) -> Floats: ...

    def log_likelihood(
        self, y: Floats, mean: Floats, weight: Floats, dispersion: float
    ) -> Floats | None: ...

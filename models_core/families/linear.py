"""Linear regression, by least squares."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from models_core.arrays import Floats
from models_core.families.base import Derivatives, Glm
from models_core.families.registry import register
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.records.options import Options


@register
class Linear(Glm):
    name = "linear"
    title = "Linear regression"
    link = "identity"
    validation_loss = "mse"

    def option_clashes(self, options: Options) -> Iterator[str]:
        """Least squares has a closed form, so it alone takes `solver: exact`."""
        yield from ()

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        return (y - mean) ** 2

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        return Derivatives(gradient=score - y, weight=np.ones_like(score))

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fitting.linear import fit_linear, is_matrix_free

        if is_matrix_free(design, request):
            return replace(super().fit(design, request), dispersion=None)
        return fit_linear(design, request)

    def largest_l1(self, design: Design, options: Options) -> float:
        from models_core.fitting.linear import largest_l1

        return largest_l1(design, options)

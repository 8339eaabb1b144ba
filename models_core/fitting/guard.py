"""The conditions under which every fitter runs."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import numpy as np

from models_core.data.blocks import one_blas_thread
from models_core.errors import DataError
from models_core.fitting.result import Fit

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

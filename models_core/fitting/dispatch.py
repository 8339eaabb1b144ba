"""From terms to coefficients, by any of the algorithms."""

from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.data.blocks import one_blas_thread
from models_core.errors import DataError
from models_core.fitting.design_stats import DesignStats
from models_core.fitting.lda import fit_lda
from models_core.fitting.linear import fit_linear
from models_core.fitting.logistic import fit_logistic, is_multinomial
from models_core.fitting.perceptron import fit_perceptron
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.matrix.chunks import Chunk, Sums, sum_chunks
from models_core.matrix.design import Design
from models_core.records.options import Options
from models_core.records.results import OnIteration
from models_core.schema.spec import Algorithm

ALGORITHMS = {
    "linear": fit_linear,
    "logistic": fit_logistic,
    "lda": fit_lda,
    "perceptron": fit_perceptron,
}


def fit(
    design: Design,
    algorithm: Algorithm,
    options: Options,
    *,
    seed: int,
    infer: bool = False,
    start: Fit | None = None,
    on_iteration: OnIteration | None = None,
) -> Fit:
    """`options` have passed `check_spec`, and hold no "auto" strength. `start` only saves time."""
    scores = (
        design.classes if algorithm == "logistic" and is_multinomial(design.classes, options) else 1
    )
    # Trial steps may overflow, and the solvers step back from those that do.
    with one_blas_thread(), np.errstate(all="ignore"):
        stats = DesignStats.of(design, intercept=options.intercept, seed=seed, scores=scores)
        fitted = ALGORITHMS[algorithm](stats, Request(options, seed, infer, start, on_iteration))
    if not (np.isfinite(fitted.coefficients).all() and np.isfinite(fitted.intercepts).all()):
        raise DataError("overflow", "A coefficient is too large to hold. Rescale the columns.")
    return fitted


def largest_l1(design: Design, algorithm: Algorithm, options: Options) -> float:
    """The weakest `l1` that leaves every coefficient at zero."""
    with one_blas_thread():
        stats = DesignStats(design, intercept=options.intercept, seed=0)
        guess = np.array([stats.target_center])
        if algorithm != "linear":
            even = 1 / design.classes if is_multinomial(design.classes, options) else 0.5
            guess = stats.moments.class_weights / stats.moments.weight
            guess = guess if options.intercept else np.full(design.classes, even)
        basis = stats.varying.basis
        (sums,) = sum_chunks(design, basis.chunker, partial(_error_sums, guess))
    slopes = np.abs(basis.project(sums)) * (basis.scale / stats.units)[basis.kept]
    return float(slopes[:, basis.kept > 0].max(initial=0))


def _error_sums(guess: Floats, chunk: Chunk) -> Sums:
    truth = chunk.target if len(guess) == 1 else chunk.target == np.arange(len(guess))[:, None]
    return (chunk.sums(chunk.weighted(truth - guess[:, None])),)

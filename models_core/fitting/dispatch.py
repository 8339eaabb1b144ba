"""Fits by the name of a family. New code calls `family_of(name).fit` instead."""

from models_core.families import family_of
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.records.options import Options
from models_core.records.results import OnIteration


def fit(
    design: Design,
    algorithm: str,
    options: Options,
    *,
    seed: int,
    infer: bool = False,
    start: Fit | None = None,
    on_iteration: OnIteration | None = None,
) -> Fit:
    return family_of(algorithm).fit(design, Request(options, seed, infer, start, on_iteration))


def largest_l1(design: Design, algorithm: str, options: Options) -> float:
    return family_of(algorithm).largest_l1(design, options)

"""Which options work with which algorithms, and with one another."""

from collections.abc import Iterator
from itertools import chain

from models_core.errors import DataError
from models_core.families import Family, family_names, family_of
from models_core.records.options import Limits, Options
from models_core.schema.spec import Spec

SOLVERS_BY_OPTION = {"l1": ("auto", "newton", "lbfgs", "gd"), "firth": ("auto", "newton")}


def check_options(spec: Spec, limits: Limits) -> None:
    family = family_of(spec.algorithm)
    problems = chain(
        _foreign_options(family, spec.options),
        family.option_clashes(spec.options),
        _option_clashes(spec.options),
        _transform_clashes(spec),
    )
    if detail := next(problems, None):
        raise not_applicable(detail)
    kernel = spec.transform.kernel
    if kernel and kernel.components > limits.terms:
        raise DataError(
            "too_many_terms",
            f"`transform.kernel.components` is over the limit of {limits.terms} terms. Lower it.",
        )


def _foreign_options(family: Family, options: Options) -> Iterator[str]:
    for option, value in options:
        if value is not None and option != "intercept" and option not in family.options:
            takers = ", ".join(name for name in family_names() if option in family_of(name).options)
            yield (
                f"`options.{option}` does not apply to {family.name}, only to {takers}. "
                "Leave it out."
            )


def _option_clashes(options: Options) -> Iterator[str]:
    """The clashes that are the same in every family that takes both options."""
    solver = options.chosen_solver
    if options.learning_rate is not None and solver != "gd":
        yield f"`options.learning_rate` applies to the solver gd, not to {solver}. Leave one out."
    for option in ("max_iterations", "tolerance", "initial"):
        if solver == "exact" and getattr(options, option) is not None:
            yield f"`options.{option}` does not apply to the solver exact, which does not iterate."
    for option, solvers in SOLVERS_BY_OPTION.items():
        if getattr(options, option) and solver not in solvers:
            yield (
                f"`options.{option}` does not work with `options.solver` {solver}. "
                f"Use one of {', '.join(solvers)}."
            )
    if options.costs and options.threshold is not None:
        yield "`options.costs` sets the threshold. Leave out either it or `options.threshold`."
    if options.costs and options.class_weight:
        yield (
            "`options.costs` needs true probabilities, which `options.class_weight` distorts. "
            "Leave out `class_weight`."
        )
    if options.cluster is not None and options.covariance == "classical":
        yield "`options.cluster` gives robust standard errors. Leave out `options.covariance`."


def _transform_clashes(spec: Spec) -> Iterator[str]:
    transform, kernel = spec.transform, spec.transform.kernel
    if transform.pca and kernel:
        yield "`transform.pca` and `transform.kernel` are alternatives. Leave one out."
    if transform.interactions_only and transform.degree == 1:
        yield "`transform.interactions_only` needs a `transform.degree` of 2 or more."
    if kernel and kernel.type == "rbf" and kernel.degree is not None:
        yield (
            "`transform.kernel.degree` applies to the polynomial kernel, not to rbf. Leave it out."
        )
    if spec.options.initial is not None and (transform.pca or kernel or spec.selection):
        yield (
            "`options.initial` does not work with `pca`, `kernel` or `selection`, under which the "
            "terms are not known beforehand. Leave it out."
        )


def not_applicable(detail: str) -> DataError:
    return DataError("option_not_applicable", detail)

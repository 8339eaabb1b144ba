"""Which options work with which algorithms, and with one another."""

from collections.abc import Iterator

from models_core.errors import DataError
from models_core.records.options import Limits
from models_core.schema.spec import Spec

REGRESSIONS = ("linear", "logistic")
ITERATIVE = ("perceptron", *REGRESSIONS)
ALGORITHMS_BY_OPTION = {
    "solver": REGRESSIONS,
    "learning_rate": ITERATIVE,
    "max_iterations": ITERATIVE,
    "tolerance": REGRESSIONS,
    "initial": ITERATIVE,
    "l2": REGRESSIONS,
    "l1": REGRESSIONS,
    "multiclass": ("perceptron", "logistic"),
    "class_weight": ("perceptron", "logistic", "lda"),
    "firth": ("logistic",),
    "threshold": ("perceptron", "logistic", "lda"),
    "calibrate": ("perceptron",),
    "shuffle": ("perceptron",),
}
SOLVERS_BY_OPTION = {"l1": ("auto", "newton", "lbfgs", "gd"), "firth": ("auto", "newton")}


def check_options(spec: Spec, limits: Limits) -> None:
    for option, algorithms in ALGORITHMS_BY_OPTION.items():
        if getattr(spec.options, option) is not None and spec.algorithm not in algorithms:
            raise not_applicable(
                f"`options.{option}` does not apply to {spec.algorithm}, only to "
                f"{' and '.join(algorithms)}. Leave it out."
            )
    for clashes, detail in (*_option_clashes(spec), *_transform_clashes(spec)):
        if clashes:
            raise not_applicable(detail)
    kernel = spec.transform.kernel
    if kernel and kernel.components > limits.terms:
        raise DataError(
            "too_many_terms",
            f"`transform.kernel.components` is over the limit of {limits.terms} terms. Lower it.",
        )


def _option_clashes(spec: Spec) -> Iterator[tuple[bool, str]]:
    options = spec.options
    solver = options.chosen_solver
    is_perceptron = spec.algorithm == "perceptron"
    yield (
        solver == "exact" and spec.algorithm == "logistic",
        "`options.solver` exact does not apply to logistic, which has no closed form. Use auto.",
    )
    yield (
        options.learning_rate is not None and solver != "gd",
        f"`options.learning_rate` applies to the solver gd, not to {solver}. Leave one out.",
    )
    for option in ("max_iterations", "tolerance", "initial"):
        yield (
            solver == "exact" and getattr(options, option) is not None,
            f"`options.{option}` does not apply to the solver exact, which does not iterate.",
        )
    for option, solvers in SOLVERS_BY_OPTION.items():
        yield (
            bool(getattr(options, option)) and solver not in solvers,
            f"`options.{option}` does not work with `options.solver` {solver}. "
            f"Use one of {', '.join(solvers)}.",
        )
    yield (
        bool(options.firth and (options.l1 or options.l2)),
        "`options.firth` is a penalty of its own. Leave out `l1` and `l2`.",
    )
    yield (
        is_perceptron and options.multiclass == "multinomial",
        "`options.multiclass` can only be ovr for a perceptron.",
    )
    yield (
        is_perceptron and options.threshold is not None and not options.calibrate,
        "`options.threshold` needs probabilities: for a perceptron, set `options.calibrate`.",
    )
    yield (
        spec.algorithm == "lda" and not options.intercept,
        "`options.intercept` cannot be false for lda, whose class means and shares set it.",
    )


def _transform_clashes(spec: Spec) -> Iterator[tuple[bool, str]]:
    transform, kernel = spec.transform, spec.transform.kernel
    yield (
        bool(transform.pca and kernel),
        "`transform.pca` and `transform.kernel` are alternatives. Leave one out.",
    )
    yield (
        transform.interactions_only and transform.degree == 1,
        "`transform.interactions_only` needs a `transform.degree` of 2 or more.",
    )
    yield (
        kernel is not None and kernel.type == "rbf" and kernel.degree is not None,
        "`transform.kernel.degree` applies to the polynomial kernel, not to rbf. Leave it out.",
    )
    yield (
        spec.options.initial is not None and bool(transform.pca or kernel or spec.selection),
        "`options.initial` does not work with `pca`, `kernel` or `selection`, under which the "
        "terms are not known beforehand. Leave it out.",
    )


def not_applicable(detail: str) -> DataError:
    return DataError("option_not_applicable", detail)

"""Refusals that need no pass over the rows, so that a request can fail before it is queued."""

from collections import Counter
from collections.abc import Iterator, Sequence

from models_core.errors import DataError, listing, quote
from models_core.features.levels import MAX_LEVELS, RARE_COUNT, RARE_LEVELS
from models_core.features.terms import count_terms
from models_core.spec import Limits, Spec
from models_core.table import ColumnProfile, Label, fold, level_name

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


def check_spec(
    spec: Spec, profiles: Sequence[ColumnProfile] | None, limits: Limits, rows: int = 0
) -> Spec:
    """The spec with its columns in the table's own spelling, or a DataError."""
    _check_options(spec, limits)
    if not profiles:
        return spec
    spec = match_columns(spec, [profile.name for profile in profiles])
    by_name = {profile.name: profile for profile in profiles}
    _check_target(spec, by_name[spec.target], limits)
    if spec.weight is not None and by_name[spec.weight].type != "number":
        raise not_numeric("weight", spec.weight)
    features = [by_name[name] for name in feature_names(spec, [*by_name])]
    widths = [_least_width(spec, column, rows) for column in features]
    numbers = widths.count(None)
    check_width(spec, numbers, [width for width in widths if width], limits)
    categories = [c for c, width in zip(features, widths, strict=True) if width is not None]
    most = [(c.distinct or MAX_LEVELS) - (not c.missing) for c in categories]
    check_components(spec, numbers, most)
    return spec


def _check_options(spec: Spec, limits: Limits) -> None:
    for option, algorithms in ALGORITHMS_BY_OPTION.items():
        if getattr(spec.options, option) is not None and spec.algorithm not in algorithms:
            raise _not_applicable(
                f"`options.{option}` does not apply to {spec.algorithm}, only to "
                f"{' and '.join(algorithms)}. Leave it out."
            )
    for clashes, detail in (*_option_clashes(spec), *_transform_clashes(spec)):
        if clashes:
            raise _not_applicable(detail)
    kernel = spec.transform.kernel
    if kernel and kernel.components > limits.terms:
        raise DataError(
            "too_many_terms",
            f"`transform.kernel.components` is over the limit of {limits.terms} terms. Lower it.",
        )


def _option_clashes(spec: Spec) -> Iterator[tuple[bool, str]]:
    options = spec.options
    solver = options.solver or ("gd" if options.learning_rate else "auto")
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


def match_columns(spec: Spec, names: Sequence[str]) -> Spec:
    """The spec with its columns spelled as in `names`."""
    spellings = {fold(name): name for name in names} | {name: name for name in names}

    def match(name: str, field: str) -> str:
        found = spellings.get(name, spellings.get(fold(name)))
        if found is None:
            raise DataError(
                "unknown_column",
                f"`{field}` names {quote(name)}, but the columns are {listing(names, 20)}.",
            )
        return found

    matched = spec.model_copy(
        update={
            "target": match(spec.target, "target"),
            "weight": None if spec.weight is None else match(spec.weight, "weight"),
            "features": spec.features and [match(name, "features") for name in spec.features],
            "categorical": [match(name, "categorical") for name in spec.categorical],
        }
    )
    _check_roles(matched, names)
    return matched


def _check_roles(spec: Spec, names: Sequence[str]) -> None:
    named = [spec.target, spec.weight, *(spec.features or [])]
    for name, uses in Counter(named).items():
        if uses > 1:
            raise DataError(
                "column_used_twice",
                f"Column {quote(name)} is named twice among `target`, `weight` and `features`. "
                "Give it one role.",
            )
    for name in spec.categorical:
        if name == spec.weight or (name == spec.target and not spec.is_classifier):
            raise _not_applicable(f"`categorical` names {quote(name)}, which must be a number.")
    if not feature_names(spec, names):
        raise DataError(
            "no_features", "There is no column to learn from. Give `features` beside the target."
        )


def feature_names(spec: Spec, names: Sequence[str]) -> list[str]:
    """The columns on offer as features, before any is found unusable."""
    if spec.features is not None:
        return spec.features
    return [name for name in names if name not in (spec.target, spec.weight)]


def _check_target(spec: Spec, target: ColumnProfile, limits: Limits) -> None:
    if target.distinct == 0:
        raise no_rows(spec)
    if not spec.is_classifier:
        if target.type != "number":
            raise not_numeric("target", spec.target)
        return
    labels: list[Label] = [top.level for top in target.top_levels or []]
    if target.type == "number" and target.minimum is not None and target.distinct == 1:
        labels = labels or [level_name(target.minimum)]
    # Rows of weight 0 may hold classes that will not count.
    if spec.weight is None and (target.distinct or MAX_LEVELS) > 2 * limits.classes:
        raise too_many_classes(spec, limits)
    if len(labels) == target.distinct:
        check_classes(spec, list({fold(level_name(x)): x for x in labels}.values()), limits)
    elif spec.weight is None and target.type == "number" and target.distinct:
        check_class_count(spec, target.distinct, limits)


def check_classes(spec: Spec, classes: Sequence[Label], limits: Limits) -> None:
    if len(classes) == 1:
        raise DataError(
            "one_class",
            f"The target {quote(spec.target)} has only one value, {quote(classes[0])}. "
            "A classifier needs rows of at least two classes.",
        )
    check_class_count(spec, len(classes), limits)
    if isinstance(spec.options.class_weight, dict):
        known = {fold(level_name(label)) for label in classes}
        for name in spec.options.class_weight:
            if fold(name) not in known:
                raise DataError(
                    "unknown_class",
                    f"`options.class_weight` names {quote(name)}, but the classes are "
                    f"{listing(classes)}.",
                )


def check_class_count(spec: Spec, classes: int, limits: Limits) -> None:
    if classes > limits.classes:
        raise too_many_classes(spec, limits)
    has_classes = f"{quote(spec.target)} has {classes} classes"
    if classes > 2 and spec.options.threshold is not None:
        raise _not_applicable(f"`options.threshold` needs two classes, and {has_classes}.")
    if classes > 2 and spec.options.firth and spec.options.multiclass != "ovr":
        raise _not_applicable(
            f"`options.firth` needs two classes, and {has_classes}. Set `multiclass` to ovr."
        )


def _least_width(spec: Spec, column: ColumnProfile, rows: int) -> int | None:
    """None for a number; otherwise the indicators that the column is sure to give."""
    is_named = column.name in spec.categorical
    if column.type == "number" and not is_named:
        return None if column.minimum != column.maximum else 0
    if column.distinct is None or (column.type == "date" and not is_named):
        return 0
    commonest = column.top_levels[0].count if column.top_levels else rows
    if is_named or (column.distinct < RARE_LEVELS and commonest >= RARE_COUNT):
        levels = column.distinct
    else:
        # Rare levels may be pooled, but they hold so few rows that the rest need this many.
        levels = (rows - column.missing - RARE_COUNT * column.distinct) // max(commonest, 1)
    return max(min(levels, MAX_LEVELS) - 1, 0)


def check_width(spec: Spec, numbers: int, indicators: Sequence[int], limits: Limits) -> None:
    terms = count_terms(numbers, indicators, spec.transform)
    if terms > limits.terms:
        remedy = "Lower `transform.degree`, or name" if spec.transform.degree > 1 else "Name"
        raise DataError(
            "too_many_terms",
            f"These columns expand to at least {terms} terms, and the limit is {limits.terms}. "
            f"{remedy} fewer columns in `features`.",
        )


def check_components(spec: Spec, numbers: int, indicators: Sequence[int]) -> None:
    pca, terms = spec.transform.pca, count_terms(numbers, indicators, spec.transform)
    if isinstance(pca, int) and pca > terms:
        raise _not_applicable(
            f"`transform.pca` asks for {pca} components, but there are at most {terms} terms. "
            "Lower it."
        )


def no_rows(spec: Spec) -> DataError:
    weighted = "" if spec.weight is None else f" and a {quote(spec.weight)} above 0"
    return DataError("no_rows", f"No row has a value of the target {quote(spec.target)}{weighted}.")


def not_numeric(role: str, name: str) -> DataError:
    remedy = " For classes, use the algorithm logistic." if role == "target" else ""
    return DataError("not_a_number", f"The {role} {quote(name)} must hold numbers.{remedy}")


def too_many_classes(spec: Spec, limits: Limits) -> DataError:
    return DataError(
        "too_many_classes",
        f"The target {quote(spec.target)} has more than {limits.classes} classes, which is the "
        "limit. To predict a number, use the algorithm linear.",
    )


def _not_applicable(detail: str) -> DataError:
    return DataError("option_not_applicable", detail)

"""Checks a request against itself, the table's profile and the limits.

`check_spec` needs no pass over the rows, so a request can fail before it is queued. Training makes
the checks of classes and terms again, once it knows them exactly.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from math import comb, prod

from models_core.columns.base import UNSEEN, Input
from models_core.columns.date_parsing import training_format
from models_core.columns.kinds import KINDS, default_kind
from models_core.columns.levels import MAX_LEVELS, RARE_COUNT, RARE_LEVELS, class_finder
from models_core.columns.names import is_named_like_id
from models_core.errors import DataError, did_you_mean, listing, quote
from models_core.families import Family, Glm, family_names, family_of
from models_core.options import Limits, Options
from models_core.predictor import MOST_NAME_CHARACTERS, Term, name_length
from models_core.spec import Spec, Transform
from models_core.table import ColumnProfile, Label, level_name, match_key

SOLVERS_BY_OPTION = {"l1": ("auto", "newton", "lbfgs", "gd"), "firth": ("auto", "newton")}

SOLVER_CONTROLS = ("learning_rate", "max_iterations", "tolerance", "initial")
OTHER_METHODS = ("l1", "firth", "covariance", "cluster")

TEXT_ALGORITHMS = ("linear", "logistic", "perceptron")
MOST_TEXT_COLUMNS = 20
MOST_CLASSES = 1_000

MANY_CLASSES = 20
LONGEST_LABEL = 1_000


def check_spec(
    spec: Spec, profiles: Sequence[ColumnProfile] | None, limits: Limits, rows: int = 0
) -> Spec:
    """The spec with its columns in the table's own spelling, or a DataError."""
    _check_options(spec, limits)
    _check_additive(spec)
    _check_text_request(spec, declared_text(spec))
    limits = loosest_limits(spec, limits)
    if spec.positive is not None and not spec.is_classifier:
        raise not_applicable(f"`positive` names a class, and {spec.algorithm} has none.")
    _check_roles_apply(spec)
    for name in spec.columns:
        _check_format(name, spec.stated_format(name))
    if not profiles:
        return spec
    spec = match_columns(spec, [profile.name for profile in profiles])
    by_name = {profile.name: profile for profile in profiles}
    _check_target(spec, by_name[spec.target], limits, rows)
    if spec.weight is not None:
        _check_weight(by_name[spec.weight])
    if spec.exposure is not None and by_name[spec.exposure].type != "number":
        raise not_numeric("exposure", spec.exposure)
    offered = [name for name in spec.feature_names([*by_name]) if name != spec.formatted_time]
    _check_terms(spec, [by_name[name] for name in offered], limits, rows)
    return spec


def count_terms(numbers: int, indicators: Sequence[int], transform: Transform) -> int:
    """The polynomial's terms. `indicators` has the width of each input that has no powers."""
    # The count of each degree, from 0, is a coefficient of a generating polynomial. The numbers
    # give its start, and each other input multiplies it by 1 + width × x.
    by_degree = [1]
    for degree in range(1, transform.degree + 1):
        choices = numbers if transform.interactions_only else numbers + degree - 1
        by_degree.append(comb(choices, degree))
    for width in indicators:
        for degree in range(transform.degree, 0, -1):
            by_degree[degree] += width * by_degree[degree - 1]
    return sum(by_degree[1:])


def _count_interactions(widths: Mapping[str, int], transform: Transform) -> int:
    """The terms that `transform.interactions` adds to the polynomial's. `widths` is by input."""
    beyond = {tuple(sorted(n)) for n in transform.interactions if len(n) > transform.degree}
    return sum(prod(widths.get(name, 0) for name in names) for names in beyond)


def _check_options(spec: Spec, limits: Limits) -> None:
    """Refuses options that the algorithm does not take, or that clash."""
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


def not_applicable(detail: str) -> DataError:
    """The refusal of a field that does not fit the rest of the request."""
    return DataError("option_not_applicable", detail)


def match_columns(spec: Spec, names: Sequence[str]) -> Spec:
    """The spec with its columns spelled as in `names`."""
    spellings = {match_key(name): name for name in names} | {name: name for name in names}

    def match(name: str, field: str) -> str:
        found = spellings.get(name, spellings.get(match_key(name)))
        if found is None:
            raise DataError(
                "unknown_column",
                f"`{field}` names {quote(name)}, but the columns are {listing(names, 20)}."
                + did_you_mean(name, names),
            )
        return found

    def match_all(some: Sequence[str], field: str) -> list[str]:
        return [match(name, field) for name in some]

    def match_optional(name: str | None, field: str) -> str | None:
        return None if name is None else match(name, field)

    interactions = [match_all(n, "transform.interactions") for n in spec.transform.interactions]
    validation = {
        "time": match_optional(spec.validation.time, "validation.time"),
        "group": match_optional(spec.validation.group, "validation.group"),
    }
    options = {"cluster": match_optional(spec.options.cluster, "options.cluster")}
    matched = spec.model_copy(
        update={
            "target": match(spec.target, "target"),
            "weight": match_optional(spec.weight, "weight"),
            "exposure": match_optional(spec.exposure, "exposure"),
            "validation": spec.validation.model_copy(update=validation),
            "options": spec.options.model_copy(update=options),
            "features": spec.features and match_all(spec.features, "features"),
            "exclude": match_all(spec.exclude, "exclude"),
            "categorical": match_all(spec.categorical, "categorical"),
            "columns": {match(name, "columns"): column for name, column in spec.columns.items()},
            "transform": spec.transform.model_copy(update={"interactions": interactions}),
        }
    )
    if len(matched.columns) < len(spec.columns):
        raise DataError("column_used_twice", "`columns` names a column twice. Keep one entry.")
    _check_roles(matched, names)
    _check_kinds(matched)
    _check_interactions(matched, names)
    return matched


def is_additive(spec: Spec) -> bool:
    """Whether the request is for the additive fit, which chooses its own penalties."""
    has_smooth = any(KINDS[kind].is_smooth for kind in spec.declared_kinds.values())
    return isinstance(spec.family, Glm) and (spec.transform.auto or has_smooth)


def _check_additive(spec: Spec) -> None:
    """Refuses what the additive fit cannot do, if the request is for that fit."""
    smooth = {name: kind for name, kind in spec.declared_kinds.items() if KINDS[kind].is_smooth}
    if smooth and not isinstance(spec.family, Glm):
        name, kind = next(iter(smooth.items()))
        raise not_applicable(
            f"{quote(name)} is a {kind}, which {spec.algorithm} cannot smooth. Use the algorithm "
            "logistic, or give the column another kind."
        )
    if not is_additive(spec):
        return
    subject = "`transform.auto`" if spec.transform.auto else "a curve or a date"
    if field := next(iter(_additive_clashes(spec)), None):
        raise not_applicable(
            f"{field} does not work with {subject}, under which the fit chooses its own terms, "
            "penalties and solver. Leave one of them out."
        )
    if any(len(names) > 2 for names in spec.transform.interactions):
        raise not_applicable(
            f"With {subject}, each of `transform.interactions` must be a pair of columns."
        )


def declared_text(spec: Spec) -> list[str]:
    """The columns to which the request gives the kind `text`."""
    return [name for name, kind in spec.declared_kinds.items() if KINDS[kind].has_words]


def loosest_limits(spec: Spec, limits: Limits) -> Limits:
    """The limits to apply before the kinds of the columns are known.

    A fit with text can take more classes, unless the limit was lowered on purpose.
    """
    if limits.classes < Limits.classes or not (declared_text(spec) or may_choose_text(spec)):
        return limits
    return replace(limits, classes=max(limits.classes, MOST_CLASSES))


def may_choose_text(spec: Spec) -> bool:
    """Whether `transform.auto` can take free text without clashing with the rest of the request."""
    return spec.transform.auto and next(_text_clashes(spec), None) is None


def check_kinds(spec: Spec, kinds: Mapping[str, str], classes: int, limits: Limits) -> None:
    """What could not be checked until `transform.auto` had found text, or none."""
    names = [name for name, kind in kinds.items() if KINDS[kind].has_words]
    _check_text_request(spec, names)
    if not names and classes > limits.classes:
        raise DataError(
            "too_many_classes",
            f"The target {quote(spec.target)} has {classes} classes, and without a text column the "
            f"limit is {limits.classes}. To predict a number, use the algorithm linear.",
        )


def _check_text_request(spec: Spec, names: Sequence[str]) -> None:
    """`names` are the text columns."""
    if not names:
        return
    if clash := next(_text_clashes(spec), None):
        raise not_applicable(f"With the text column {quote(names[0])}, {clash}")
    if multiplied := sorted(set(names) & set(chain(*spec.transform.interactions))):
        raise not_applicable(
            f"Text cannot be multiplied. Leave {listing(multiplied)} out of "
            "`transform.interactions`."
        )
    if len(names) > MOST_TEXT_COLUMNS:
        raise DataError(
            "too_many_terms",
            f"There are {len(names)} text columns, and the limit is {MOST_TEXT_COLUMNS}. Join some "
            "into one, or list some in `exclude`.",
        )


def check_classes(spec: Spec, classes: Sequence[Label], limits: Limits) -> None:
    """Refuses one class, too many, or a request that names a class that is not there."""
    if len(classes) == 1:
        raise DataError(
            "one_class",
            f"The target {quote(spec.target)} has only one value, {quote(classes[0])}. "
            "A classifier needs rows of at least two classes.",
        )
    _check_class_count(spec, len(classes), limits)
    finder, weights = class_finder(classes), spec.options.class_weight
    named = [] if spec.positive is None else [("`positive` is", spec.positive)]
    if isinstance(weights, dict):
        named += [("`options.class_weight` names", name) for name in weights]
    for field, label in named:
        if finder.find(label) == UNSEEN:
            detail = f"{field} {quote(label)}, but the classes are {listing(classes)}."
            raise DataError("unknown_class", detail)


def check_label_lengths(name: str, labels: Sequence[Label]) -> None:
    """Refuses a long label, which a model would repeat in its terms, summary and replies."""
    for label in labels:
        if len(level_name(label)) > LONGEST_LABEL:
            raise DataError(
                "level_too_long",
                f"Column {quote(name)} holds {quote(label)}, and a category or class may have at "
                f"most {LONGEST_LABEL:,} characters. Shorten it, or list the column in `exclude`.",
            )


def _check_class_count(spec: Spec, classes: int, limits: Limits) -> None:
    """Refuses too many classes, or an option that needs two where there are more."""
    if classes > limits.classes:
        raise too_many_classes(spec, limits)
    has_classes = f"{quote(spec.target)} has {classes} classes"
    if classes > 2 and spec.positive is not None:
        raise not_applicable(f"`positive` needs two classes, and {has_classes}.")
    for option in ("threshold", "costs"):
        if classes > 2 and getattr(spec.options, option) is not None:
            raise not_applicable(f"`options.{option}` needs two classes, and {has_classes}.")
    if classes > 2 and spec.options.firth and spec.options.multiclass != "ovr":
        raise not_applicable(
            f"`options.firth` needs two classes, and {has_classes}. Set `multiclass` to ovr."
        )


def check_class_sizes(spec: Spec, classes: int, rows: int) -> None:
    """Refuses a target with nearly as many classes as rows."""
    if classes >= MANY_CLASSES and rows < 1.5 * classes:
        raise DataError(
            "too_many_classes",
            f"The target {quote(spec.target)} has {classes} different values in {rows} rows, so "
            "they are not classes. To predict a number, use the algorithm linear.",
        )


def check_width(
    spec: Spec, numbers: Sequence[str], others: Mapping[str, int], limits: Limits
) -> None:
    """Refuses too many terms. `others` has the width of each input that is not a plain number."""
    terms = count_terms(len(numbers), list(others.values()), spec.transform)
    terms += _count_interactions({**dict.fromkeys(numbers, 1), **others}, spec.transform)
    if terms > limits.terms:
        remedy = "Name"
        if spec.transform.degree > 1:
            remedy = "Lower `transform.degree`, or name"
        elif spec.transform.interactions:
            remedy = "List fewer `transform.interactions`, or name"
        raise DataError(
            "too_many_terms",
            f"These columns expand to at least {terms} terms, and the limit is {limits.terms}. "
            f"{remedy} fewer columns in `features`.",
        )


def check_name_length(inputs: Sequence[Input], terms: Sequence[Term], classes: int) -> None:
    """Refuses terms whose names, spelled out for each score, would make every reply huge."""
    scores = classes if classes > 2 else 1
    if name_length(inputs, terms) * scores > MOST_NAME_CHARACTERS:
        raise DataError(
            "too_many_terms",
            f"The names of these {len(terms):,} terms would fill over {MOST_NAME_CHARACTERS:,} "
            "characters of the model. Shorten the names of columns and levels, or name fewer "
            "columns in `features`.",
        )


def check_components(spec: Spec, numbers: int, indicators: Sequence[int]) -> None:
    """Refuses more principal components than there can be terms."""
    pca, terms = spec.transform.pca, count_terms(numbers, indicators, spec.transform)
    if isinstance(pca, int) and pca > terms and not spec.transform.interactions:
        raise not_applicable(
            f"`transform.pca` asks for {pca} components, but there are at most {terms} terms. "
            "Lower it."
        )


def invalid_initial(terms: int | None) -> DataError:
    """The refusal of `options.initial`. `terms` is None where their number is not yet known."""
    count = "" if terms is None else f": {terms + 1} numbers in all"
    return DataError(
        "invalid_initial",
        f"`options.initial` needs the intercept and then a coefficient for each term{count}.",
    )


def no_rows(spec: Spec) -> DataError:
    """The refusal of a table with no usable row."""
    weighted = "" if spec.weight is None else f" and a {quote(spec.weight)} above 0"
    return DataError("no_rows", f"No row has a value of the target {quote(spec.target)}{weighted}.")


def not_numeric(role: str, name: str) -> DataError:
    """The refusal of a column whose role needs numbers."""
    detail = f"The {role} {quote(name)} must hold numbers, or durations written like 1h 30m."
    remedy = " For classes, use the algorithm logistic." if role == "target" else ""
    return DataError("not_a_number", detail + remedy)


def too_many_classes(spec: Spec, limits: Limits) -> DataError:
    """The refusal of a target past the limit on classes."""
    return DataError(
        "too_many_classes",
        f"The target {quote(spec.target)} has more than {limits.classes} classes, which is the "
        "limit. To predict a number, use the algorithm linear.",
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
    if transform.joint and not transform.auto:
        yield "`transform.joint` needs `transform.auto`. Set that too, or leave it out."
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


def _check_roles(spec: Spec, names: Sequence[str]) -> None:
    roles = spec.value_roles
    for name, uses in Counter([*roles.values(), *(spec.features or [])]).items():
        if uses > 1:
            fields = ", ".join(f"`{field}`" for field in roles)
            raise DataError(
                "column_used_twice",
                f"Column {quote(name)} is named twice among {fields} and `features`. "
                "Give it one role.",
            )
    for field, name in roles.items():
        if name in spec.exclude:
            detail = f"`exclude` names {quote(name)}, which is the `{field}`. Give it one role."
            raise DataError("column_used_twice", detail)
    for field, name in spec.roles.items():
        if name == spec.target and field != "target":
            detail = f"`{field}` names {quote(name)}, which is the `target`. Name another column."
            raise DataError("column_used_twice", detail)
    if not spec.feature_names(names):
        raise DataError(
            "no_features", "There is no column to learn from. Give `features` beside the target."
        )


def _check_kinds(spec: Spec) -> None:
    kinds, categorical = spec.stated_kinds, set(spec.categorical)
    for name, column in spec.columns.items():
        kind = kinds.get(name)
        if name in categorical and kind != "category":
            raise not_applicable(f"{quote(name)} is in `categorical`, but has the kind {kind}.")
        if wrong := sorted(column.stated - (KINDS[kind].options if kind else frozenset())):
            fitting = " or ".join(k for k, found in KINDS.items() if wrong[0] in found.options)
            raise not_applicable(
                f"For {quote(name)}, `{wrong[0]}` needs the kind {fitting}, and no option of "
                "another kind. Change `kind`, or leave one out."
            )
    for field, name in spec.value_roles.items():
        is_class = field == "target" and spec.is_classifier
        wanted = "category" if is_class else "number"
        options = spec.columns.get(name)
        if options and options.stated:
            remedy = " To choose the class of interest, set `positive`." if is_class else ""
            raise not_applicable(f"{quote(name)} is the `{field}`, and takes no options.{remedy}")
        if kinds.get(name, wanted) != wanted:
            named_in = "categorical" if name in categorical else "columns"
            raise not_applicable(f"`{named_in}` names {quote(name)}, which must be a {wanted}.")


def _check_interactions(spec: Spec, names: Sequence[str]) -> None:
    features = set(spec.feature_names(names))
    for product in spec.transform.interactions:
        if outside := [name for name in product if name not in features]:
            raise not_applicable(
                f"`transform.interactions` names {quote(outside[0])}, which is not a feature."
            )
        if len(set(product)) < len(product):
            raise not_applicable(
                f"A product in `transform.interactions` repeats a column: {listing(product)}. "
                "For powers, use `transform.degree`."
            )


def _additive_clashes(spec: Spec) -> list[str]:
    options, transform = spec.options, spec.transform
    is_set = {f"`options.{n}`": getattr(options, n) is not None for n in SOLVER_CONTROLS}
    is_set |= {f"`options.{n}`": bool(getattr(options, n)) for n in OTHER_METHODS}
    is_set |= {
        "`options.solver`": options.chosen_solver != "auto",
        "`options.intercept` false": not options.intercept,
        "`options.multiclass` ovr": options.multiclass == "ovr",
        "`selection`": spec.selection is not None,
        "`transform.degree`": transform.degree > 1,
        "`transform.pca`": transform.pca is not None,
        "`transform.kernel`": transform.kernel is not None,
    }
    return [field for field, is_given in is_set.items() if is_given]


def _text_clashes(spec: Spec) -> Iterator[str]:
    options, transform = spec.options, spec.transform
    if spec.algorithm not in TEXT_ALGORITHMS:
        yield f"`algorithm` must be one of {', '.join(TEXT_ALGORITHMS)}, not {spec.algorithm}."
    if options.l2 == 0:
        yield "`options.l2` must be above 0. Leave it out to have it chosen."
    if monotone := {name for name, column in spec.columns.items() if column.monotone}:
        if spec.algorithm == "perceptron":
            yield "`monotone` does not apply to a perceptron. Use logistic."
        if transform.degree > 1 or not monotone.isdisjoint(chain(*transform.interactions)):
            yield "a `monotone` column cannot be multiplied. Leave out either it or its products."
    is_given = {
        "options.l1": bool(options.l1),
        "options.firth": bool(options.firth),
        "options.solver": options.solver not in (None, "auto"),
        "options.learning_rate": options.learning_rate is not None,
        "options.initial": options.initial is not None,
        "options.shuffle": options.shuffle is False,
        "options.covariance": options.covariance == "robust",
        "options.cluster": options.cluster is not None,
        "transform.standardize": not transform.standardize,
        "transform.pca": transform.pca is not None,
        "transform.kernel": transform.kernel is not None,
        "selection": spec.selection is not None,
    }
    for field, given in is_given.items():
        if given:
            yield f"`{field}` does not apply. Leave it out."


def _check_roles_apply(spec: Spec) -> None:
    if spec.exposure is not None and not spec.family.takes_exposure:
        takers = ", ".join(name for name in family_names() if family_of(name).takes_exposure)
        raise not_applicable(
            f"`exposure` does not apply to {spec.algorithm}, only to {takers}. Leave it out."
        )
    validation = spec.validation
    if validation.random and (validation.time is not None or validation.group is not None):
        raise not_applicable(
            "`validation.random` rules out `validation.time` and `validation.group`. Keep `time` "
            "if the model will predict later rows, and `group` if it will predict new groups."
        )


def _check_format(name: str, pattern: str | None) -> None:
    if pattern is None:
        return
    try:
        training_format(pattern)
    except ValueError as error:
        raise DataError("invalid_format", f"`columns.{name}.format` {error}.") from None


def _check_weight(column: ColumnProfile) -> None:
    if column.type != "number":
        raise not_numeric("weight", column.name)
    if (column.minimum or 0) < 0:
        raise DataError(
            "invalid_weight",
            f"The weight {quote(column.name)} holds {column.minimum}. Give every row a positive "
            "weight, or 0 to leave it out.",
        )


def _check_terms(spec: Spec, features: Sequence[ColumnProfile], limits: Limits, rows: int) -> None:
    """Checks bounds on the terms, as only the rows tell which columns and levels will be used."""
    declared = spec.declared_kinds
    kinds = {c.name: declared.get(c.name) or default_kind(c.type == "number") for c in features}
    numbers = [column for column in features if kinds[column.name] == "number"]
    categories = [column for column in features if kinds[column.name] == "category"]
    varying = [column for column in numbers if column.minimum != column.maximum]
    least_widths = {c.name: _least_width(c, c.name in declared, rows) for c in categories}
    if spec.transform.auto and is_additive(spec):
        # A wide category is packed, and then has no terms.
        least_widths = {}
    check_width(spec, [column.name for column in varying], least_widths, limits)
    if len(numbers) + len(categories) < len(features) or spec.transform.interactions:
        return
    # A blank is one more level, and the baseline has no indicator.
    levels = [(c.distinct or MAX_LEVELS) + min(c.missing, 1) for c in categories]
    widths = [count - 1 for count in levels]
    check_components(spec, len(numbers), widths)
    if spec.options.initial is not None:
        unlike = {(c.minimum, c.maximum) for c in varying if not is_named_like_id(c.name)}
        least = count_terms(len(unlike), [], spec.transform)
        if spec.options.intercept:
            least += 1
        most = count_terms(len(numbers), widths, spec.transform) + 1
        if not all(least <= length <= most for length in spec.options.initial_lengths):
            raise invalid_initial(most - 1 if least == most else None)


def _check_target(spec: Spec, target: ColumnProfile, limits: Limits, rows: int) -> None:
    if target.distinct == 0:
        raise no_rows(spec)
    if not spec.is_classifier:
        if target.type != "number":
            raise not_numeric("target", spec.target)
        return
    labels: list[Label] = [top.level for top in target.top_levels or []]
    if target.type == "number" and target.minimum is not None and target.distinct == 1:
        labels = labels or [int(target.minimum) if target.minimum.is_integer() else target.minimum]
    # Rows of weight 0 may hold classes that will not count.
    if spec.weight is None and (target.distinct or MAX_LEVELS) > 2 * limits.classes:
        raise too_many_classes(spec, limits)
    if spec.weight is None and target.distinct and rows:
        check_class_sizes(spec, target.distinct, rows - target.missing)
    if len(labels) == target.distinct:
        check_classes(spec, list({match_key(level_name(x)): x for x in labels}.values()), limits)
    elif spec.weight is None and target.type == "number" and target.distinct:
        _check_class_count(spec, target.distinct, limits)


def _least_width(column: ColumnProfile, is_named: bool, rows: int) -> int:
    """The indicators that a category is sure to give."""
    if column.distinct is None or (column.type == "date" and not is_named):
        return 0
    commonest = column.top_levels[0].count if column.top_levels else rows
    if is_named or (column.distinct < RARE_LEVELS and commonest >= RARE_COUNT):
        levels = column.distinct
    else:
        # Rare levels may be pooled, but they hold so few rows that the rest need this many.
        levels = (rows - column.missing - RARE_COUNT * column.distinct) // max(commonest, 1)
    return max(min(levels, MAX_LEVELS) - 1, 0)

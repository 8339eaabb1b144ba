"""Refusals that need no pass over the rows, so that a request can fail before it is queued."""

from collections import Counter
from collections.abc import Sequence

from models_core.data.table import ColumnProfile, Label, level_name, match_key
from models_core.errors import DataError, listing, quote
from models_core.features.encoding import UNSEEN, class_finder
from models_core.features.terms import count_terms
from models_core.inputs.ids import is_named_like_id
from models_core.inputs.levels import MAX_LEVELS, RARE_COUNT, RARE_LEVELS
from models_core.records.options import Limits
from models_core.schema.option_checks import check_options, not_applicable
from models_core.schema.spec import Spec

MANY_CLASSES = 20


def check_spec(
    spec: Spec, profiles: Sequence[ColumnProfile] | None, limits: Limits, rows: int = 0
) -> Spec:
    """The spec with its columns in the table's own spelling, or a DataError."""
    check_options(spec, limits)
    if not profiles:
        return spec
    spec = match_columns(spec, [profile.name for profile in profiles])
    by_name = {profile.name: profile for profile in profiles}
    _check_target(spec, by_name[spec.target], limits, rows)
    if spec.weight is not None:
        _check_weight(by_name[spec.weight])
    _check_terms(spec, [by_name[name] for name in feature_names(spec, [*by_name])], limits, rows)
    return spec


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
    """From bounds on the terms, as only the rows tell which columns and levels will be used."""
    numbers = [c for c in features if c.type == "number" and c.name not in spec.categorical]
    categories = [c for c in features if c.type != "number" or c.name in spec.categorical]
    varying = [column for column in numbers if column.minimum != column.maximum]
    check_width(spec, len(varying), [_least_width(spec, c, rows) for c in categories], limits)
    widths = [(column.distinct or MAX_LEVELS) - (not column.missing) for column in categories]
    check_components(spec, len(numbers), widths)
    if spec.options.initial is not None:
        unlike = {(c.minimum, c.maximum) for c in varying if not is_named_like_id(c.name)}
        least = count_terms(len(unlike), [], spec.transform) + spec.options.intercept
        most = count_terms(len(numbers), widths, spec.transform) + 1
        if not all(least <= length <= most for length in spec.options.initial_lengths):
            raise invalid_initial(most - 1 if least == most else None)


def match_columns(spec: Spec, names: Sequence[str]) -> Spec:
    """The spec with its columns spelled as in `names`."""
    spellings = {match_key(name): name for name in names} | {name: name for name in names}

    def match(name: str, field: str) -> str:
        found = spellings.get(name, spellings.get(match_key(name)))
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
            raise not_applicable(f"`categorical` names {quote(name)}, which must be a number.")
    if not feature_names(spec, names):
        raise DataError(
            "no_features", "There is no column to learn from. Give `features` beside the target."
        )


def feature_names(spec: Spec, names: Sequence[str]) -> list[str]:
    """The columns on offer as features, before any is found unusable."""
    if spec.features is not None:
        return spec.features
    return [name for name in names if name not in (spec.target, spec.weight)]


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
        finder = class_finder(classes)
        for name in spec.options.class_weight:
            if finder.find(name) == UNSEEN:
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
        raise not_applicable(f"`options.threshold` needs two classes, and {has_classes}.")
    if classes > 2 and spec.options.firth and spec.options.multiclass != "ovr":
        raise not_applicable(
            f"`options.firth` needs two classes, and {has_classes}. Set `multiclass` to ovr."
        )


def check_class_sizes(spec: Spec, classes: int, rows: int) -> None:
    if classes >= MANY_CLASSES and rows < 1.5 * classes:
        raise DataError(
            "too_many_classes",
            f"The target {quote(spec.target)} has {classes} different values in {rows} rows, so "
            "they are not classes. To predict a number, use the algorithm linear.",
        )


def _least_width(spec: Spec, column: ColumnProfile, rows: int) -> int:
    """The indicators that a category is sure to give."""
    is_named = column.name in spec.categorical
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
        raise not_applicable(
            f"`transform.pca` asks for {pca} components, but there are at most {terms} terms. "
            "Lower it."
        )


def invalid_initial(terms: int | None) -> DataError:
    count = "" if terms is None else f": {terms + 1} numbers in all"
    return DataError(
        "invalid_initial",
        f"`options.initial` needs the intercept and then a coefficient for each term{count}.",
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

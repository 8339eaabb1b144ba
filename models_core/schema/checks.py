"""Refusals that need no pass over the rows, so that a request can fail before it is queued."""

from collections.abc import Mapping, Sequence

from models_core.data.table import ColumnProfile, Label, level_name, match_key
from models_core.errors import DataError, listing, quote
from models_core.families import family_names, family_of
from models_core.inputs.base import Input
from models_core.inputs.date_formats import date_format
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.ids import is_named_like_id
from models_core.inputs.kinds import default_kind
from models_core.inputs.levels import MAX_LEVELS, RARE_COUNT, RARE_LEVELS, class_finder
from models_core.records.options import Limits
from models_core.schema.additive_checks import check_additive
from models_core.schema.option_checks import check_options, not_applicable
from models_core.schema.predictor import MOST_NAME_CHARACTERS, Term, name_length
from models_core.schema.roles import match_columns
from models_core.schema.spec import Spec
from models_core.schema.term_counts import count_interactions, count_terms
from models_core.schema.text_checks import check_text_request, declared_text, loosest_limits

MANY_CLASSES = 20
LONGEST_LABEL = 1_000


def check_spec(
    spec: Spec, profiles: Sequence[ColumnProfile] | None, limits: Limits, rows: int = 0
) -> Spec:
    """The spec with its columns in the table's own spelling, or a DataError."""
    check_options(spec, limits)
    check_additive(spec)
    check_text_request(spec, declared_text(spec))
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


def _check_roles_apply(spec: Spec) -> None:
    if spec.exposure is not None and not spec.family.takes_exposure:
        takers = ", ".join(name for name in family_names() if family_of(name).takes_exposure)
        raise not_applicable(
            f"`exposure` does not apply to {spec.algorithm}, only to {takers}. Leave it out."
        )
    if spec.validation.time is not None and spec.validation.group is not None:
        raise not_applicable(
            "`validation.time` and `validation.group` are alternatives. Keep `time` if the model "
            "will predict later rows, or `group` if it will predict groups that it has not seen."
        )


def _check_format(name: str, pattern: str | None) -> None:
    if pattern is None:
        return
    try:
        date_format(pattern)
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
        check_class_count(spec, target.distinct, limits)


def check_classes(spec: Spec, classes: Sequence[Label], limits: Limits) -> None:
    if len(classes) == 1:
        raise DataError(
            "one_class",
            f"The target {quote(spec.target)} has only one value, {quote(classes[0])}. "
            "A classifier needs rows of at least two classes.",
        )
    check_class_count(spec, len(classes), limits)
    if spec.positive is not None and class_finder(classes).find(spec.positive) == UNSEEN:
        raise DataError(
            "unknown_class",
            f"`positive` is {quote(spec.positive)}, but the classes are {listing(classes)}.",
        )
    if isinstance(spec.options.class_weight, dict):
        finder = class_finder(classes)
        for name in spec.options.class_weight:
            if finder.find(name) == UNSEEN:
                raise DataError(
                    "unknown_class",
                    f"`options.class_weight` names {quote(name)}, but the classes are "
                    f"{listing(classes)}.",
                )


def check_label_lengths(name: str, labels: Sequence[Label]) -> None:
    """Refuses a long label, which a model would repeat in its terms, summary and replies."""
    for label in labels:
        if len(level_name(label)) > LONGEST_LABEL:
            raise DataError(
                "level_too_long",
                f"Column {quote(name)} holds {quote(label)}, and a category or class may have at "
                f"most {LONGEST_LABEL:,} characters. Shorten it, or list the column in `exclude`.",
            )


def check_class_count(spec: Spec, classes: int, limits: Limits) -> None:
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
    if classes >= MANY_CLASSES and rows < 1.5 * classes:
        raise DataError(
            "too_many_classes",
            f"The target {quote(spec.target)} has {classes} different values in {rows} rows, so "
            "they are not classes. To predict a number, use the algorithm linear.",
        )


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


def check_width(
    spec: Spec, numbers: Sequence[str], others: Mapping[str, int], limits: Limits
) -> None:
    """Refuses too many terms. `others` has the width of each input that is not a plain number."""
    terms = count_terms(len(numbers), list(others.values()), spec.transform)
    terms += count_interactions({**dict.fromkeys(numbers, 1), **others}, spec.transform)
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
    pca, terms = spec.transform.pca, count_terms(numbers, indicators, spec.transform)
    if isinstance(pca, int) and pca > terms and not spec.transform.interactions:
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

"""What a request may ask of a model that has a text column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from models_core.errors import DataError, listing, quote
from models_core.inputs.kinds import KINDS
from models_core.records.options import Limits
from models_core.schema.option_checks import not_applicable
from models_core.schema.spec import Spec

TEXT_ALGORITHMS = ("linear", "logistic", "perceptron")
MOST_TEXT_COLUMNS = 20
MOST_CLASSES = 1_000


def declared_text(spec: Spec) -> list[str]:
    return [name for name, kind in spec.declared_kinds.items() if KINDS[kind].has_words]


def limits_with_text(limits: Limits) -> Limits:
    """A fit with text can take more classes, unless the limit was lowered on purpose."""
    if limits.classes < Limits.classes:
        return limits
    return replace(limits, classes=max(limits.classes, MOST_CLASSES))


def loosest_limits(spec: Spec, limits: Limits) -> Limits:
    """The limits to apply before the kinds of the columns are known."""
    return limits_with_text(limits) if declared_text(spec) or may_choose_text(spec) else limits


def may_choose_text(spec: Spec) -> bool:
    """Whether `transform.auto` can take free text without clashing with the rest of the request."""
    return spec.transform.auto and next(_clashes(spec), None) is None


def check_kinds(spec: Spec, kinds: Mapping[str, str], classes: int, limits: Limits) -> None:
    """What could not be checked until `transform.auto` had found text, or none."""
    names = [name for name, kind in kinds.items() if KINDS[kind].has_words]
    check_text_request(spec, names)
    if not names and classes > limits.classes:
        raise DataError(
            "too_many_classes",
            f"The target {quote(spec.target)} has {classes} classes, and without a text column the "
            f"limit is {limits.classes}. To predict a number, use the algorithm linear.",
        )


def check_text_request(spec: Spec, names: Sequence[str]) -> None:
    """`names` are the text columns."""
    if not names:
        return
    if clash := next(_clashes(spec), None):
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


def _clashes(spec: Spec) -> Iterator[str]:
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

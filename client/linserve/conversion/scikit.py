"""scikit-learn's linear models, and the steps of a pipeline before them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from linserve.conversion.algebra import (
    Column,
    Conversion,
    Polynomial,
    cannot_import,
    class_names,
    columns_named,
    combined,
    glm_fields,
    level_name,
    product,
    weighted_sum,
)
from linserve.replies import ClientError
from linserve.tables import plain

TIE_MARGIN = 1e-12
"""Relative to the coefficients. At a score of 0, scikit-learn gives the earlier class."""
_GLM_POWERS = {"PoissonRegressor": 1, "GammaRegressor": 2}


@dataclass(frozen=True)
class Scaled:
    """A feature that is still scale × one column + shift, and may yet prove to be a category."""

    column: Column
    scale: float = 1.0
    shift: float = 0.0
    fill: Any = None
    """The cell that an imputer has put for a blank."""


Feature = Scaled | Polynomial


def as_polynomial(feature: Feature) -> Polynomial:
    """For a step that takes only numbers, and no NaN."""
    if not isinstance(feature, Scaled):
        return feature
    number = feature.column.number(None if feature.fill is None else float(feature.fill))
    return _affine(number, feature.scale, feature.shift)


def convert(fitted: Any, offered: Sequence[str]) -> Conversion:
    """`offered` are the data's names for the columns, for an object that has none."""
    columns, features, estimator, has_names = through_steps(fitted, offered)
    scores, fields = _scores(estimator, list(map(as_polynomial, features)))
    answer = fitted.predict
    if fields["algorithm"] in ("logistic", "lda"):
        answer = fitted.predict_proba
    elif "classes" in fields:
        answer = fitted.decision_function
    return Conversion(columns, scores, fields, answer, has_names)


def last_step(fitted: Any) -> Any:
    return _steps(fitted)[-1][1]


def through_steps(
    fitted: Any, offered: Sequence[str]
) -> tuple[list[Column], list[Feature], Any, bool]:
    """The columns, what the steps make of them, the last step, and whether there are names."""
    steps = _steps(fitted)
    first = next((step for _, step in steps if hasattr(step, "n_features_in_")), None)
    if first is None:
        raise _not_fitted(fitted)
    names = getattr(first, "feature_names_in_", None)
    columns = columns_named(names, first.n_features_in_, offered)
    features: list[Feature] = [Scaled(column) for column in columns]
    for name, step in steps[:-1]:
        features = _transform(step, features, name)
    return columns, features, steps[-1][1], names is not None


def _steps(fitted: Any, name: str = "") -> list[tuple[str, Any]]:
    """Nested pipelines as one, with a search's best estimator in its place."""
    if hasattr(fitted, "best_estimator_"):
        return _steps(fitted.best_estimator_, name)
    if "Pipeline" not in class_names(fitted, "sklearn"):
        return [(name, fitted)]
    return [found for own, step in fitted.steps for found in _steps(step, _path(name, own))]


def _path(outer: str, inner: str) -> str:
    return f"{outer}__{inner}" if outer else inner


def _not_fitted(fitted: Any) -> ClientError:
    return ClientError(
        "not_importable", f"The {type(fitted).__name__} is not fitted. Fit it first."
    )


# Estimators


def _scores(estimator: Any, features: list[Polynomial]) -> tuple[list[Polynomial], dict[str, Any]]:
    kinds, name = class_names(estimator, "sklearn"), type(estimator).__name__
    if "OneVsRestClassifier" in kinds and not estimator.multilabel_:
        parts = [_scores(own, features) for own in estimator.estimators_]
        scores, fields = [own[0] for own, _ in parts], parts[0][1]
        fields = fields | {"classes": plain(estimator.classes_), "source": f"scikit-learn {name}"}
        if len(scores) > 1:
            fields.pop("threshold", None)
        return scores, fields
    modules = {
        own.__module__.split(".")[1] for own in type(estimator).__mro__ if own.__name__ in kinds
    }
    is_linear = "linear_model" in modules or "LinearDiscriminantAnalysis" in kinds
    if not (is_linear or {"LinearSVC", "LinearSVR"} & set(kinds)) or _is_other_task(kinds):
        raise cannot_import(f"the estimator {name}", "It imports linear models.")
    if not hasattr(estimator, "coef_"):
        raise _not_fitted(estimator)
    # After `sparsify`, the coefficients are a sparse matrix.
    matrix = estimator.coef_.toarray() if hasattr(estimator.coef_, "toarray") else estimator.coef_
    rows = matrix.reshape(-1, matrix.shape[-1]).tolist()
    intercept = estimator.intercept_
    intercepts = intercept.tolist() if getattr(intercept, "ndim", 0) else [intercept] * len(rows)
    classes = getattr(estimator, "classes_", None)
    if len(rows) != (len(classes) if classes is not None and len(classes) > 2 else 1):
        raise cannot_import(f"the several targets of {name}", "Fit a model for each.")
    scores = [weighted_sum(*own, features) for own in zip(intercepts, rows, strict=True)]
    source = f"scikit-learn {name}"
    if classes is None:
        return scores, _regression_fields(estimator, kinds, source)
    fields = _classifier_fields(estimator, kinds, source) | {"classes": plain(classes)}
    if len(rows) == 1 and fields["link"] == "sign":
        scores[0][()] -= TIE_MARGIN * (max(map(abs, rows[0])) or TIE_MARGIN)
    elif len(rows) == 1 and not intercepts[0]:
        fields["threshold"] = math.nextafter(0.5, 1)
    return scores, fields


def _is_other_task(kinds: list[str]) -> bool:
    return bool({"RANSACRegressor", "SGDOneClassSVM"} & set(kinds))


def _regression_fields(estimator: Any, kinds: list[str], source: str) -> dict[str, Any]:
    if "TweedieRegressor" in kinds:
        is_log = estimator.link == "log" or (estimator.link == "auto" and estimator.power > 0)
        return glm_fields("log" if is_log else "identity", estimator.power, source)
    power = next((_GLM_POWERS[kind] for kind in kinds if kind in _GLM_POWERS), None)
    return glm_fields("log" if power else "identity", power, source)


def _classifier_fields(estimator: Any, kinds: list[str], source: str) -> dict[str, Any]:
    """Whatever has no probabilities is a perceptron here: its scores only choose a class."""
    algorithm, link = "perceptron", "sign"
    if "LinearDiscriminantAnalysis" in kinds:
        algorithm, link = "lda", "softmax"
    elif "LogisticRegression" in kinds:
        # Releases before 1.8 could fit each class against the rest.
        is_ovr = getattr(estimator, "multi_class", "") == "ovr" or estimator.solver == "liblinear"
        algorithm, link = "logistic", "logistic" if is_ovr else "softmax"
    elif hasattr(estimator, "predict_proba"):
        if (loss := getattr(estimator, "loss", None)) != "log_loss":
            raise cannot_import(f"the {loss} probabilities of {source}", 'Use loss="log_loss".')
        algorithm, link = "logistic", "logistic"
    if link == "softmax" and len(estimator.classes_) == 2:
        link = "logistic"
    return {"algorithm": algorithm, "link": link, "source": source}


# Steps


def _transform(step: Any, features: list[Feature], name: str) -> list[Feature]:
    if step is None or isinstance(step, str):
        return [] if step == "drop" else features
    kinds = class_names(step, "sklearn")
    rule = next((_RULES[kind] for kind in kinds if kind in _RULES), None)
    if rule is None:
        raise _cannot(step, name)
    return list(rule(step, features, name))


def _cannot(step: Any, name: str, why: str = "") -> ClientError:
    return cannot_import(f"the step {name!r} ({type(step).__name__}){why}")


def _scaled(feature: Feature, scale: float, shift: float) -> Feature:
    if isinstance(feature, Scaled):
        return replace(feature, scale=feature.scale * scale, shift=feature.shift * scale + shift)
    return _affine(feature, scale, shift)


def _affine(polynomial: Polynomial, scale: float, shift: float) -> Polynomial:
    return combined([(scale, polynomial), (shift, {(): 1.0} if shift else {})])


def _pipeline(step: Any, features: list[Feature], name: str) -> list[Feature]:
    for own, inner in step.steps:
        features = _transform(inner, features, _path(name, own))
    return features


def _branches(step: Any, features: list[Feature], name: str) -> Iterator[Feature]:
    """A ColumnTransformer or a FeatureUnion."""
    # Only this private attribute has the columns that a callable or a mask chose.
    chosen = getattr(step, "_transformer_to_input_indices", None)
    for own, inner, *_ in step.transformer_list if chosen is None else step.transformers_:
        taken = features if chosen is None else [features[at] for at in chosen[own]]
        weight = (step.transformer_weights or {}).get(own, 1.0)
        for feature in _transform(inner, taken, _path(name, own)) if taken else []:
            yield _scaled(feature, weight, 0.0)


def _identity(step: Any, features: list[Feature], name: str) -> list[Feature]:
    """A fitted ColumnTransformer holds "passthrough" as a FunctionTransformer of no function."""
    if step.func is not None:
        raise _cannot(step, name, f", which calls {getattr(step.func, '__name__', 'a function')}")
    return features


def _scaler(step: Any, features: list[Feature], name: str) -> Iterator[Feature]:
    if getattr(step, "clip", False):
        raise _cannot(step, name, ", which clips")
    centres = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
    for at, feature in enumerate(features):
        scale = 1.0 if step.scale_ is None else float(step.scale_[at])
        if hasattr(step, "min_"):
            shift = float(step.min_[at])
        else:
            scale, shift = 1 / scale, 0.0 if centres is None else -float(centres[at]) / scale
        if isinstance(feature, Scaled) and not math.isfinite(scale + shift):
            # The column was all blank, so an imputer must drop or fill it.
            yield replace(feature, scale=0.0, shift=0.0)
            continue
        scaled = _scaled(feature, scale, shift)
        if isinstance(scaled, Scaled) and scaled.scale:
            column = scaled.column
            column.centre, column.spread = -scaled.shift / scaled.scale, abs(1 / scaled.scale)
        yield scaled


def _imputer(step: Any, features: list[Feature], name: str) -> Iterator[Feature]:
    """It drops a column that was all blank, and puts any indicators last."""
    flags = [_is_missing(step, feature, name) for feature in features]
    for feature, flag, fill in zip(features, flags, step.statistics_.tolist(), strict=True):
        if fill != fill:
            continue
        if not (flag and isinstance(feature, Scaled)):
            yield feature
        elif not feature.scale:
            yield {(): float(fill)}
        elif (feature.scale, feature.shift) == (1, 0):
            yield replace(feature, fill=fill)
        else:
            yield replace(feature, fill=(fill - feature.shift) / feature.scale)
    if step.add_indicator:
        yield from (flags[at] for at in step.indicator_.features_)


def _indicator(step: Any, features: list[Feature], name: str) -> list[Feature]:
    flags = [_is_missing(step, feature, name) for feature in features]
    marked = set(step.features_.tolist())
    for at, feature in enumerate(features):
        if step.error_on_new and at not in marked and flags[at] and isinstance(feature, Scaled):
            feature.column.takes_blank = False
    return [flags[at] for at in step.features_]


def _is_missing(step: Any, feature: Feature, name: str) -> Polynomial:
    """1 where the step finds its `missing_values`. It is empty if that is nowhere."""
    code, is_open = step.missing_values, isinstance(feature, Scaled) and feature.fill is None
    if level_name(code) and not (isinstance(feature, Scaled) and feature == Scaled(feature.column)):
        raise _cannot(step, name, f", which looks for {code!r} after another step")
    if not (is_open and isinstance(feature, Scaled)):
        return {}
    feature.column.knows_blank = True
    if code is None or isinstance(code, str) or level_name(code):
        feature.column.blank_cell = code
    return feature.column.is_blank


def _one_hot(step: Any, features: list[Feature], name: str) -> Iterator[Polynomial]:
    """A feature for each frequent level and one for the infrequent, less any that is dropped."""
    infrequent = getattr(step, "infrequent_categories_", None) or [None] * len(features)
    for at, feature in enumerate(features):
        levels = step.categories_[at].tolist()
        rare = [] if infrequent[at] is None else infrequent[at].tolist()
        # NaN is not equal to itself, so levels are told apart by their spelling.
        spelled = set(map(repr, rare))
        groups = [[level] for level in levels if repr(level) not in spelled] + [rare] * bool(rare)
        indicators = _indicators(step, feature, levels, name)
        outputs = [combined((1, indicators[repr(level)]) for level in own) for own in groups]
        if rare and step.handle_unknown in ("infrequent_if_exist", "warn"):
            outputs[-1] = combined([(1, {(): 1.0}), *((-1, own) for own in outputs[:-1])])
        drop = None if step.drop_idx_ is None else step.drop_idx_[at]
        for group, output in zip(groups, outputs, strict=True):
            if drop is None or repr(levels[drop]) not in map(repr, group):
                yield output


def _indicators(step: Any, feature: Feature, levels: list[Any], name: str) -> dict[str, Polynomial]:
    """By the `repr` of each level: 1 where the feature is that level."""
    if not isinstance(feature, Scaled):
        if list(feature.values()) != [1.0] or not any(f.kind for term in feature for f in term):
            raise _cannot(step, name, ", which encodes a computed feature")
        # It is an imputer's indicator.
        opposite = combined([(1, {(): 1.0}), (-1, feature)])
        return {repr(level): feature if level else opposite for level in levels}
    if (feature.scale, feature.shift) != (1, 0):
        raise _cannot(step, name, ", which encodes a scaled feature")
    column, fill = feature.column, feature.fill
    found = {repr(level): column.indicator(level) for level in levels}
    # An imputer leaves None as it is, so if that is a level, the data's blanks were never filled.
    is_filled = fill is not None and None not in levels
    if is_filled and any(level != fill and not level_name(level) for level in levels):
        what = f"both an empty text and a filled blank in {column.name!r}, which it reads as one"
        raise cannot_import(what, "Merge them, and fit the model again.")
    for level in levels:
        if is_filled and level == fill:
            found[repr(level)] = found[repr(level)] | column.is_blank
    if step.handle_unknown == "error":
        column.takes_unseen = False
        column.takes_blank &= any(column.is_blank.keys() <= own.keys() for own in found.values())
    return found


def _polynomial(step: Any, features: list[Feature], name: str) -> Iterator[Polynomial]:
    bases = list(map(as_polynomial, features))
    for powers in step.powers_.tolist():
        yield product(*(bases[at] for at, power in enumerate(powers) for _ in range(power)))


def _selector(step: Any, features: list[Feature], name: str) -> Iterator[Feature]:
    return (features[at] for at in step.get_support(indices=True))


_RULES: dict[str, Callable[[Any, list[Feature], str], Any]] = {
    "Pipeline": _pipeline,
    "ColumnTransformer": _branches,
    "FeatureUnion": _branches,
    "FunctionTransformer": _identity,
    "StandardScaler": _scaler,
    "MinMaxScaler": _scaler,
    "MaxAbsScaler": _scaler,
    "RobustScaler": _scaler,
    "SimpleImputer": _imputer,
    "MissingIndicator": _indicator,
    "OneHotEncoder": _one_hot,
    "PolynomialFeatures": _polynomial,
    "SelectorMixin": _selector,
}

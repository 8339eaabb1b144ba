"""The models of statsmodels and glum, which may have a formula, an exposure or an offset."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from linserve.conversion import scikit
from linserve.conversion.algebra import (
    Column,
    Conversion,
    Polynomial,
    cannot_import,
    class_names,
    columns_named,
    combined,
    glm_fields,
    weighted_sum,
)
from linserve.conversion.formulas import Design, glum_indicators, plain_name
from linserve.replies import ClientError

_MODELS = {
    "RegressionModel": ("identity", 0),
    "RLM": ("identity", 0),
    "Logit": ("logit", None),
    "Poisson": ("log", 1),
    "NegativeBinomial": ("log", 1),
}
"""The link and the variance's power of each of statsmodels' models that has no `family`."""
_POWERS = {"Poisson": 1, "NegativeBinomial": 1, "Gamma": 2, "InverseGaussian": 3}
_LINK_POWERS = {0: "log", 1: "identity"}
BALANCED = 1e-3
"""A fit's residuals add up to less than this share of their sizes."""
_LOG_ADVICE = ' An offset of log(years) is `exposure="years"`.'
_CODED_RESPONSE = re.compile(r"(.+)\[(.*)\]")


@dataclass(frozen=True)
class Roles:
    """The names of the columns that are no features."""

    target: str | None = None
    exposure: str | None = None
    offset: str | None = None


def of_statsmodels(results: Any, offered: Sequence[str], roles: Roles, data: Any) -> Conversion:
    model = getattr(results, "model", None)
    if model is None or not hasattr(results, "params"):
        raise ClientError("not_importable", "Pass the results that statsmodels' `fit` returns.")
    fields = _statsmodels_fields(model)
    spec = getattr(model.data, "model_spec", None) or getattr(model.data, "design_info", None)
    has_formula = spec is not None and hasattr(model, "formula")
    # `remove_data` takes with it any names that were not yet asked for.
    names, constant = list(model.data.xnames or []), model.data.const_idx
    if not names:
        remedy = "Read `results.params` before `remove_data`, or import the coefficients."
        raise cannot_import("a model that has lost its columns' names", remedy)
    if "NegativeBinomial" in class_names(model, "statsmodels") and names[-1] == "alpha":
        names.pop()
    if has_formula:
        design = Design(spec)
        columns, features = design.columns, design.features
    else:
        own = [name for at, name in enumerate(names) if at != constant]
        is_named = hasattr(model.data.orig_exog, "iloc") or model.data.orig_exog is None
        columns = columns_named(own if is_named else None, len(own), offered)
        features = [column.number() for column in columns]
        level = 1.0 if constant is None or model.exog is None else float(model.exog[0, constant])
        if constant is not None:
            features.insert(constant, {(): level})
    width = len(columns)
    score = weighted_sum(0.0, list(results.params)[: len(names)], features)
    fields |= _response(model.endog_names, fields, roles, has_formula)
    roles, is_log_offset = _found_roles(model, fields, roles, data)
    score = _with_roles(columns, score, fields, roles)

    def answer(frame: Any) -> Any:
        arguments = {}
        if roles.exposure and not is_log_offset:
            arguments["exposure"] = frame[roles.exposure].to_numpy()
        elif roles.exposure:
            arguments["offset"] = frame[roles.exposure].map(math.log).to_numpy()
        if roles.offset:
            arguments["offset"] = frame[roles.offset].to_numpy()
        if not has_formula:
            frame = frame.iloc[:, :width].copy()
            if constant is not None:
                frame.insert(constant, "\0", level)
        return results.predict(frame, **arguments)

    return Conversion(columns, [score], fields, answer, has_names=True)


def _statsmodels_fields(model: Any) -> dict[str, Any]:
    kinds = class_names(model, "statsmodels")
    source = f"statsmodels {kinds[0]}"
    if known := next((_MODELS[kind] for kind in kinds if kind in _MODELS), None):
        return glm_fields(*known, source)
    if kinds[0] not in ("GLM", "GEE"):
        raise cannot_import(f"the model {kinds[0]}", "It imports OLS, Logit, Poisson and GLM.")
    family, link = type(model.family).__name__, model.family.link
    # A subclass is another link: probit is one of logit.
    name = _LINK_POWERS.get(getattr(link, "power", -1), type(link).__name__.lower())
    power = getattr(model.family, "var_power", _POWERS.get(family))
    return glm_fields(name, power, f"{source} ({family})")


def _response(names: Any, fields: dict[str, Any], roles: Roles, is_code: bool) -> dict[str, Any]:
    """The target, and any classes. Of two columns of indicators, the first is the success."""
    if not isinstance(names, str):
        coded = [_CODED_RESPONSE.fullmatch(name) for name in names]
        if "classes" not in fields or len(coded) != 2 or not (coded[0] and coded[1]):
            return {}
        labels = [{"True": True, "False": False}.get(own[2], own[2]) for own in coded if own]
        return _response(coded[0][1], fields, roles, is_code) | {"classes": labels[::-1]}
    name = plain_name(names) if is_code else names
    is_other_scale = name is None and "classes" not in fields and roles.target not in (None, names)
    if is_other_scale and roles.target in re.findall(r"\w+", names):
        raise ClientError(
            "not_importable",
            f"The model predicts {names}, and not {roles.target!r}. Give the data a column of "
            "that, and name it as `target`.",
        )
    return {"target": name or names}


def _found_roles(model: Any, fields: dict[str, Any], roles: Roles, data: Any) -> tuple[Roles, bool]:
    """Also says whether the exposure was fitted as an offset of its logarithm.

    The model keeps the values, and not their column's name, so that is looked for in the frames.
    """
    numpy = import_module("numpy")
    logs: Any = getattr(model, "exposure", None)
    offsets: Any = getattr(model, "offset", None)
    has_exposure, has_offset = (own is not None and numpy.any(own) for own in (logs, offsets))
    if not (has_exposure or has_offset):
        return roles, False
    rows = _FittedRows(model, data, numpy.size(logs if has_exposure else offsets))
    exposure, offset = roles.exposure, roles.offset
    if has_exposure:
        exposure = rows.column(numpy.exp(logs), "exposure", exposure)
    elif fields.get("link") == "log" and not offset:
        factors = numpy.exp(numpy.minimum(offsets, 700))
        if exposure or rows.holding(factors):
            return Roles(roles.target, rows.column(factors, "exposure", exposure)), True
    if has_offset:
        offset = rows.column(offsets, "offset", offset)
    return Roles(roles.target, exposure, offset), False


class _FittedRows:
    """The rows that statsmodels fitted on, in its formula's frame and perhaps in `data`."""

    def __init__(self, model: Any, data: Any, count: int) -> None:
        labels = model.data.row_labels
        self._own, self._given = (
            _numbers_at(frame, labels, count)
            for frame in (getattr(model.data, "frame", None), data)
        )

    def holding(self, values: Any) -> list[str]:
        is_close, columns = import_module("numpy").allclose, self._given | self._own
        return [name for name, own in columns.items() if is_close(own, values, 1e-6, 1e-12)]

    def column(self, values: Any, role: str, stated: str | None) -> str:
        """The one that holds these values. That which is `stated` must, where that can be seen."""
        found = self.holding(values)
        if stated is None and len(found) == 1:
            return found[0]
        if stated is None:
            raise ClientError(
                "not_importable",
                f"The model was fitted with an {role}. Name the column that holds it, as "
                f"`{role}=`.{_LOG_ADVICE * (role == 'offset')}",
            )
        # If no column of `data` holds the values, its rows may just be others.
        if stated not in found and (stated in self._own or (found and stated in self._given)):
            raise ClientError(
                "import_mismatch",
                f"The column {stated!r} does not hold the {role} that the model was fitted with. "
                f"Name one that does.{_LOG_ADVICE * (role == 'offset')}",
            )
        return stated


def _numbers_at(frame: Any, labels: Any, count: int) -> dict[str, Any]:
    """The numeric columns at the rows with these labels, as the fit may have dropped some."""
    if not hasattr(frame, "iloc"):
        return {}
    if labels is not None and frame.index.is_unique and labels.isin(frame.index).all():
        frame = frame.loc[labels]
    columns = frame.select_dtypes("number").items() if len(frame) == count else []
    return {str(name): cells.to_numpy(float, na_value=math.nan) for name, cells in columns}


def _with_roles(
    columns: list[Column], score: Polynomial, fields: dict[str, Any], roles: Roles
) -> Polynomial:
    """Adds their columns. An offset is a number whose coefficient is 1."""

    def column(name: str) -> Column:
        if name not in (own.name for own in columns):
            columns.append(Column(len(columns), name))
        return next(own for own in columns if own.name == name)

    if roles.offset:
        score = combined([(1, score), (1, column(roles.offset).number())])
    if roles.exposure:
        exposure = column(roles.exposure)
        exposure.centre, exposure.spread, exposure.takes_blank = 2.0, 0.5, False
        fields["exposure"] = roles.exposure
    return score


def of_glum(
    fitted: Any, offered: Sequence[str], roles: Roles, data: Any, outcomes: Any
) -> Conversion:
    """glum keeps no record of an offset, so it has one only if `roles` says so.

    `outcomes` are the target's values, where `data` does not hold them.
    """
    model = scikit.last_step(fitted)
    if not hasattr(model, "coef_"):
        raise ClientError("not_importable", "The model is not fitted. Fit it first.")
    link, family = model.link_instance, type(model.family_instance).__name__
    name = type(link).__name__.removesuffix("Link").lower()
    family = family.removesuffix("Distribution")
    power = getattr(model.family_instance, "power", _POWERS.get(family))
    fields = glm_fields(name, power, f"glum {type(model).__name__} ({family})")
    levels: Mapping[str, list[Any]] = getattr(model, "categorical_levels_", {})
    columns, features, has_names = _glum_features(fitted, model, levels, offered)
    if response := getattr(model, "y_model_spec_", None):
        fields |= _response(response.column_names[0], fields, roles, True)
    width = len(columns)
    score = weighted_sum(model.intercept_, model.coef_.tolist(), features)
    score = _with_roles(columns, score, fields, roles)

    def answer(frame: Any) -> Any:
        offset = frame[roles.offset].to_numpy() if roles.offset else 0.0 * frame.index.to_numpy()
        if roles.exposure:
            offset = offset + frame[roles.exposure].map(math.log).to_numpy()
        own = frame.iloc[:, :width]
        own = own.astype({name: "category" for name in levels if name in own})
        return fitted.predict(own if has_names else own.to_numpy(), offset=offset)

    names = [column.name for column in columns]
    if hasattr(data, "iloc") and set(names) <= set(data) and not (roles.exposure or roles.offset):
        outcomes = data.get(roles.target or fields.get("target")) if outcomes is None else outcomes
        if outcomes is not None and model.fit_intercept:
            # Rows that glum cannot take show nothing, and the server says what is wrong with them.
            with suppress(ValueError, TypeError):
                _refuse_lost_offset(
                    model, data, outcomes, answer(data[names].reset_index(drop=True))
                )
    return Conversion(columns, [score], fields, answer, has_names=True)


def _refuse_lost_offset(model: Any, data: Any, outcomes: Any, means: Any) -> None:
    """Looks for a column that the model was fitted with as an exposure or an offset.

    On its training rows a GLM's intercept makes Σ (y − μ) μ′(η) / V(μ) zero. So a column is one
    if that sum is zero only with it, and it lowers the deviance.
    """
    numpy, link, family = import_module("numpy"), model.link_instance, model.family_instance
    y = numpy.array(outcomes, float).reshape(means.shape)

    def imbalance(scores: Any) -> Any:
        mu = link.inverse(scores)
        parts = (y - mu) * link.inverse_derivative(scores) / family.unit_variance(mu)
        return abs(parts.sum()) / abs(parts).sum()

    with numpy.errstate(all="ignore"):
        plain = link.link(means)
        limit = min(BALANCED, imbalance(plain) / 100)
        for name, cells in _numbers_at(data, None, len(y)).items():
            for role, offset in ("exposure", numpy.log(cells)), ("offset", cells):
                scores = plain + offset
                if imbalance(scores) < limit and (
                    family.deviance(y, link.inverse(scores)) < family.deviance(y, means)
                ):
                    raise ClientError(
                        "not_importable",
                        f"The model fits `data` only with {name!r} as its {role}, of which glum "
                        f"keeps no record. Pass `{role}={name!r}`, or leave that column out.",
                    )


def _glum_features(
    fitted: Any, model: Any, levels: Mapping[str, list[Any]], offered: Sequence[str]
) -> tuple[list[Column], list[Polynomial], bool]:
    is_zero = model.cat_missing_method == "zero"
    if fitted is not model:
        if levels or hasattr(model, "X_model_spec_"):
            raise cannot_import("glum's own categories or formula after a pipeline's steps")
        columns, found, _, has_names = scikit.through_steps(fitted, offered)
        return columns, list(map(scikit.as_polynomial, found)), has_names
    if spec := getattr(model, "X_model_spec_", None):
        design = Design(spec, is_zero, model.cat_missing_name)
        return design.columns, design.features, True
    names = list(dict.fromkeys(model.term_names_))
    has_names = names[0] != "_col_0"
    columns = columns_named(names if has_names else None, len(names), offered)
    features = []
    for column in columns:
        if column.name in levels:
            has_missing = model.has_missing_category_[column.name]
            own = glum_indicators(column, levels[column.name], has_missing, is_zero)
            features += own[bool(model.drop_first) :]
        else:
            features.append(column.number())
    return columns, features, has_names

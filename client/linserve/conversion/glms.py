"""The models of statsmodels and glum, which may have a formula, an exposure or an offset."""

import math
import re
from collections.abc import Mapping, Sequence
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
    names, constant = list(model.data.xnames), model.data.const_idx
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
    frames = [own for own in (getattr(model.data, "frame", None), data) if hasattr(own, "iloc")]
    logs: Any = getattr(model, "exposure", None)
    offsets: Any = getattr(model, "offset", None)
    has_exposure, has_offset = (own is not None and own.any() for own in (logs, offsets))
    exposure, offset = roles.exposure, roles.offset
    if has_exposure:
        exposure = exposure or _column_of(map(math.exp, logs), frames, "exposure")
    elif has_offset and not (exposure or offset) and fields.get("link") == "log":
        exposure = _column_of((math.exp(min(own, 700)) for own in offsets), frames, None)
    is_log_offset = bool(has_offset and exposure and not has_exposure and not offset)
    if has_offset and not is_log_offset:
        offset = offset or _column_of(offsets, frames, "offset")
    return Roles(roles.target, exposure, offset), is_log_offset


def _column_of(values: Any, frames: list[Any], role: str | None) -> str | None:
    """The one column that holds these values. Given a `role`, it is an error if there is none."""
    numpy = import_module("numpy")
    wanted = numpy.fromiter(values, float)
    for frame in frames:
        found = []
        for name, cells in frame.select_dtypes("number").items():
            # The fit may have dropped rows, so each value is matched with its nearest.
            known = numpy.unique(cells.dropna().to_numpy(float))
            nearest = numpy.searchsorted((known[1:] + known[:-1]) / 2, wanted)
            if len(known) and numpy.allclose(known[nearest], wanted, rtol=1e-9, atol=0):
                is_same = len(cells) != len(wanted) or numpy.allclose(cells.to_numpy(float), wanted)
                found += [str(name)] * is_same
        if len(found) == 1:
            return found[0]
    if role is None:
        return None
    raise ClientError(
        "not_importable",
        f"The model was fitted with an {role}. Name the column that holds it, as `{role}=`.",
    )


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


def of_glum(fitted: Any, offered: Sequence[str], roles: Roles) -> Conversion:
    """glum keeps no record of an offset, so it has one only if `roles` says so."""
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

    return Conversion(columns, [score], fields, answer, has_names=True)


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

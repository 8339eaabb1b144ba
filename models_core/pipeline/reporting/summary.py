"""The coefficient table."""

import math
from typing import Literal

import numpy as np
from scipy import special

from models_core.arrays import Floats, Ints
from models_core.fitting.result import Fit
from models_core.records.options import Options
from models_core.records.results import Summary, TermEstimate
from models_core.schema.predictor import Predictor
from models_core.schema.spec import Spec

INTERCEPT = "(intercept)"
UPPER_QUANTILE = 0.975


def why_no_inference(spec: Spec) -> str | None:
    """Why the request rules out standard errors, if it does. The fit may find other reasons."""
    if spec.selection:
        return "The columns were selected on these rows, so standard errors would be too small."
    if spec.transform.pca:
        return "The fit is on principal components, which constrain the terms' coefficients."
    if spec.transform.kernel:
        return "A kernel's coefficients belong to landmark rows, and have no meaning one by one."
    return None


def summarise(spec: Spec, predictor: Predictor, fit: Fit, order: Ints) -> Summary:
    """`order` is the place in the predictor of each of the fit's terms."""
    estimates = np.column_stack([predictor.intercepts, predictor.coefficients])
    errors, freedom = np.full_like(estimates, np.nan), None
    if fit.inference:
        errors[:, np.concatenate([[0], order + 1])] = fit.inference.std_errors
        freedom = fit.inference.degrees_of_freedom
    figures = _figures(estimates, errors, freedom)
    if spec.family.ratio and not predictor.kernel:
        with np.errstate(over="ignore"):
            figures[spec.family.ratio] = np.exp(estimates)
    names = [INTERCEPT, *predictor.coefficient_names()]
    terms = [
        TermEstimate.model_validate(
            {"class": label, "term": names[at]}
            | {field: _finite(values[score, at]) for field, values in figures.items()}
        )
        for score, label in enumerate(predictor.score_labels)
        for at in range(0 if spec.options.intercept else 1, len(names))
    ]
    return Summary(
        terms=terms,
        baselines=baselines(predictor),
        covariance=_covariance(spec.options) if fit.inference else None,
        dispersion=_finite(fit.dispersion),
        residual_sd=_finite(fit.residual_sd),
        deviance=_finite(fit.deviance),
        null_deviance=_finite(fit.null_deviance),
        aic=_finite(fit.aic),
        reason=None if fit.inference else why_no_inference(spec) or fit.no_inference_reason,
    )


def baselines(predictor: Predictor) -> dict[str, str]:
    """The baseline level of each column that has one."""
    levels = {column.name: column.baseline() for column in predictor.inputs}
    return {name: level for name, level in levels.items() if level is not None}


def _covariance(options: Options) -> Literal["classical", "robust", "clustered"]:
    if options.cluster is not None:
        return "clustered"
    return options.covariance or "classical"


def _figures(estimates: Floats, errors: Floats, freedom: float | None) -> dict[str, Floats]:
    """Wald's tests and intervals, by Student's t or, with no `freedom`, the normal distribution."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        tail = -np.abs(estimates / errors)
        if freedom is None:
            p_values, reach = 2 * special.ndtr(tail), float(special.ndtri(UPPER_QUANTILE))
        else:
            p_values = 2 * special.stdtr(freedom, tail)
            reach = float(special.stdtrit(freedom, UPPER_QUANTILE))
        return {
            "estimate": estimates,
            "std_error": errors,
            "p_value": p_values,
            "lower": estimates - reach * errors,
            "upper": estimates + reach * errors,
        }


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None

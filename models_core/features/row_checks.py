"""Refuses a target, a weight, an exposure or a cluster that cannot be used, by its row."""

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.errors import DataError, quote
from models_core.inputs.exposure import invalid_exposure
from models_core.records.options import LARGEST_WEIGHT
from models_core.schema.spec import Spec


def check_weights(spec: Spec, weight: Floats, positions: Ints) -> None:
    at = _first(~((weight >= 1 / LARGEST_WEIGHT) & (weight <= LARGEST_WEIGHT)))
    if at is not None:
        value = "missing" if np.isnan(weight[at]) else float(weight[at])
        raise DataError(
            "invalid_weight",
            f"The weight {quote(spec.weight)} is {value} in row {positions[at] + 1}. Give every "
            f"row a positive weight, from {1 / LARGEST_WEIGHT:g} to {LARGEST_WEIGHT:g}, or 0 to "
            "leave it out.",
        )


def check_targets(spec: Spec, target: Floats, positions: Ints) -> None:
    family = spec.family
    at = _first(family.invalid_targets(target))
    if at is not None:
        remedy = "tweedie, which allows 0" if target[at] == 0 else "linear"
        raise DataError(
            "invalid_target",
            f"The target {quote(spec.target)} is {target[at]:g} in row {positions[at] + 1}, but "
            f"for {family.name} it must be {family.target_rule}. Correct or remove such rows, or "
            f"use the algorithm {remedy}.",
        )


def check_exposures(spec: Spec, exposure: Floats, target: Floats, positions: Ints) -> None:
    name = spec.roles["exposure"]
    at = _first(~(exposure >= 0))
    if at is not None:
        raise invalid_exposure(name, int(positions[at]), exposure[at])
    at = _first((exposure == 0) & (target != 0))
    if at is not None:
        raise DataError(
            "invalid_exposure",
            f"The exposure {quote(name)} is 0 in row {positions[at] + 1}, where the target "
            f"{quote(spec.target)} is {target[at]:g}. With no exposure, the target can only be 0. "
            "Correct or remove such rows.",
        )


def check_clusters(spec: Spec, is_blank: Mask, positions: Ints) -> None:
    at = _first(is_blank)
    if at is not None:
        raise DataError(
            "missing_cluster",
            f"The cluster {quote(spec.options.cluster)} is blank in row {positions[at] + 1}. Give "
            "every row a cluster; a row that stands alone can have one of its own.",
        )


def _first(is_wrong: Mask) -> int | None:
    return int(is_wrong.argmax()) if is_wrong.any() else None

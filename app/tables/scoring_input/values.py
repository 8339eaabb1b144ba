"""How JSON cells are read now lives in `models_core.inputs.cells`."""

from models_core.inputs.cells import are_numbers, not_finite, percent_notice

__all__ = ["are_numbers", "not_finite", "percent_notice"]

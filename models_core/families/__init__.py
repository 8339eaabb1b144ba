"""The families of model, one in each file. Importing them loads neither SciPy nor Numba."""

from models_core.families.base import Derivatives, Family, Glm, LogLinkGlm
from models_core.families.registry import family_names, family_of, register, unregister

__all__ = [
    "Derivatives",
    "Family",
    "Glm",
    "LogLinkGlm",
    "family_names",
    "family_of",
    "register",
    "unregister",
]

"""Linear models as a library."""

from typing import TYPE_CHECKING

from models_core.errors import DataError
from models_core.model import Model
from models_core.spec import Spec
from models_core.table import Table

if TYPE_CHECKING:
    from models_core.training import train

__all__ = ["DataError", "Model", "Spec", "Table", "train"]


def __getattr__(name: str) -> object:
    # Training needs SciPy and Numba, which a process that only scores should not load.
    if name == "train":
        from models_core.training import train

        return train
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

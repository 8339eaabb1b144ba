"""Linear models as a library."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from models_core.errors import DataError
    from models_core.model import Model
    from models_core.spec import Spec
    from models_core.table import Table
    from models_core.training.train import train

__all__ = ["DataError", "Model", "Spec", "Table", "train"]

# Loaded on first use: a process that only scores needs no SciPy, and one that waits no NumPy.
_MODULES = {
    "DataError": "errors",
    "Model": "model",
    "Spec": "spec",
    "Table": "table",
    "train": "training.train",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

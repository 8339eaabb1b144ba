"""The commands that call a server. `Client` and `ClientError` are those of `linserve`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from linserve import Client, ClientError

__all__ = ["Client", "ClientError"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `linserve serve` and `--help` do not pay for httpx and pydantic.
    if name in __all__:
        return getattr(import_module("linserve"), name)
    raise AttributeError(name)

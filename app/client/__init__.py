"""A client for a linserve server, and the commands built on it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from app.client.http import Client, ClientError

__all__ = ["Client", "ClientError"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `linserve serve` and `--help` do not pay for httpx and NumPy.
    if name in __all__:
        return getattr(import_module("app.client.http"), name)
    raise AttributeError(name)

"""Finds a family by its name. A new file in this folder is found with no other change."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from models_core.errors import DataError, listing, quote
from models_core.families.base import Family

F = TypeVar("F", bound=Family)

_FAMILIES: dict[str, Family] = {}


def register(family: type[F]) -> type[F]:
    """A class decorator that offers the family as an `algorithm`, wherever it is defined."""
    _FAMILIES[family.name] = family()
    return family


def unregister(name: str) -> None:
    """Withdraws a family that was registered from outside this folder."""
    del _FAMILIES[name]


def family_of(name: str) -> Family:
    _import_families()
    if name not in _FAMILIES:
        raise DataError(
            "invalid_option",
            f"There is no algorithm {quote(name)}. Use one of {listing(family_names(), 20)}.",
        )
    return _FAMILIES[name]


def family_names() -> list[str]:
    """The name of every family, in alphabetical order."""
    _import_families()
    return sorted(_FAMILIES)


@cache
def _import_families() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")

"""Numba, with the settings that every loop shares."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def compiled(*liberties: str, inline: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compiles on the first call, with these of LLVM's fast-math flags, and caches on disk.

    A loop is vectorised only if all that it calls is `inline`.
    """
    settings = {"nogil": True, "error_model": "numpy", "forceinline": inline}

    def decorate(loop: Callable[P, R]) -> Callable[P, R]:
        build = partial(numba.njit, loop, fastmath=set(liberties), **settings)
        try:
            return cast(Callable[P, R], build(cache=True))
        except RuntimeError:  # No folder is writable, so each process compiles for itself.
            return cast(Callable[P, R], build())

    return decorate

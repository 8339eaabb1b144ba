"""Numba, with the settings that every loop shares."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def compiled(*liberties: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compiles on the first call, with these of LLVM's fast-math flags, and caches on disk."""

    def decorate(loop: Callable[P, R]) -> Callable[P, R]:
        build = partial(numba.njit, loop, nogil=True, fastmath=set(liberties), error_model="numpy")
        try:
            return cast(Callable[P, R], build(cache=True))
        except RuntimeError:  # No folder is writable, so each process compiles for itself.
            return cast(Callable[P, R], build())

    return decorate

"""Numba, with the settings that every loop shares."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def compiled(
    *liberties: str, inline: bool = False, signature: tuple[object, ...] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compiles on the first call, with these of LLVM's fast-math flags, and caches on disk.

    A loop is vectorised only if all that it calls is `inline`. With a `signature`, which is its
    arguments' types, it is compiled at once, and never again.
    """

    def decorate(loop: Callable[P, R]) -> Callable[P, R]:
        function: Any = numba.njit(
            loop, fastmath=set(liberties), nogil=True, error_model="numpy", forceinline=inline
        )
        with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
            function.enable_caching()
        if signature:
            function.compile(signature)
            function.disable_compile()
        return cast(Callable[P, R], function)

    return decorate


def subroutine(step: Callable[P, R]) -> Callable[P, R]:
    """Compiles a step into the compiled code that calls it. It may allocate no array.

    Numba would count references to each array that is passed on, which can be most of the time.
    """
    settings: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Callable[P, R], numba.njit(step, error_model="numpy", forceinline=True, **settings))

"""Numba, with the settings that every loop shares, and a cache that follows the whole package."""

import fcntl
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime.nrt import rtsys

P = ParamSpec("P")
R = TypeVar("R")

STALE_SECONDS = 24 * 3_600
"""Another version's loops are kept this long, as it may still be running from the same volume."""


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
            function._cache = _PackageCache(loop)
        if signature:
            # A server's processes start together. One compiles, and the rest then read its cache.
            with Path(__file__).open("rb") as lock:
                with suppress(OSError):  # NFS locks only a file that can be written.
                    fcntl.flock(lock, fcntl.LOCK_EX)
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


class _PackageCache(FunctionCache):
    """Numba's own cache notices a change to a loop's file, but not to what the loop calls."""

    def __init__(self, loop: Callable[..., object]) -> None:
        super().__init__(loop)  # type: ignore[no-untyped-call]
        name = f"{self._impl.filename_base}.{_package_digest()}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, _package_digest())

    def load_overload(self, signature: object, context: object) -> object:
        # Numba would first import all that it needs to compile, which takes longer than the rest.
        rtsys.initialize(context)
        return self._load_overload(signature, context)  # type: ignore[no-untyped-call]

    def save_overload(self, signature: object, result: object) -> None:
        # On a full disk the loop still runs, and the next process compiles it again.
        with suppress(OSError):
            super().save_overload(signature, result)  # type: ignore[no-untyped-call]
            for path in Path(self.cache_path).glob("*.nb[ic]"):
                is_stale = path.stat().st_mtime < time.time() - STALE_SECONDS
                if is_stale and _package_digest() not in path.name:
                    path.unlink()


@cache
def _package_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]

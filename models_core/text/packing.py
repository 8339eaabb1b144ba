"""Stores long lists inside a model's JSON, as base64 of their zlib-compressed bytes."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_TERM_BYTES = 1 << 26


def pack_array(array: NDArray[Any], dtype: str) -> str:
    """`dtype` names the byte order too, such as "<i4"."""
    return _pack(np.ascontiguousarray(array, dtype=dtype).tobytes())


def unpack_array(packed: str, dtype: str, count: int) -> NDArray[Any]:
    """Raises ValueError unless it holds exactly this many numbers."""
    size = count * np.dtype(dtype).itemsize
    content = _unpack(packed, size)
    if len(content) != size:
        raise ValueError("a packed array is too short")
    return np.frombuffer(content, dtype)


def pack_terms(terms: Sequence[str]) -> str:
    """No term holds a line break, so one ends each."""
    return _pack("".join(f"{term}\n" for term in terms).encode(errors="surrogatepass"))


def unpack_terms(packed: str, most: int) -> list[str]:
    content = _unpack(packed, MOST_TERM_BYTES)
    if content.count(b"\n") > most:
        raise ValueError(f"a vocabulary has more than {most:,} terms")
    return content.decode(errors="surrogatepass").split("\n")[:-1]


def _pack(content: bytes) -> str:
    # Weights have few repeated runs, so a harder search costs much and gains little.
    return base64.b64encode(zlib.compress(content, level=2)).decode()


def _unpack(packed: str, most: int) -> bytes:
    """Stops at `most` bytes, since an imported model could otherwise unpack to any size."""
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(base64.b64decode(packed, validate=True), most + 1)
    except zlib.error as error:
        raise ValueError(f"a packed list is damaged ({error})") from None
    if len(content) > most or not inflater.eof:
        raise ValueError("a packed list is too long, or cut short")
    return content

"""Measures the memory that an object keeps alive, whatever it is made of."""

import gc
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np

_SHARED_BY_ALL = (type, ModuleType, BuiltinFunctionType)


def deep_size(root: object) -> int:
    """Adds up the bytes of every object that `root` reaches, but for classes and modules."""
    seen, pending, total = {id(root)}, [root], 0
    while pending:
        item = pending.pop()
        total += sys.getsizeof(item)
        for part in _parts(item):
            if id(part) not in seen and not isinstance(part, _SHARED_BY_ALL):
                seen.add(id(part))
                pending.append(part)
    return total


def _parts(item: object) -> list[object]:
    if isinstance(item, FunctionType):
        # Its globals belong to its module, but what it captured is its own.
        return [item.__closure__, item.__defaults__]
    if isinstance(item, np.ndarray):
        # An array's size counts its cells only if it is not a view of another's.
        return [item.base, *item.flat] if item.dtype == object else [item.base]
    if isinstance(item, dict):
        # The collector leaves out keys that are text.
        return [*item.keys(), *item.values()]
    return gc.get_referents(item)

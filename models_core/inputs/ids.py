"""Whether a column's name says that it is an ID."""

import re
from functools import lru_cache

ID_WORDS = {"id", "uuid", "guid", "identifier"}
ID_NAMES = {"index", "idx", "row", "rowid", "rownum", "rownumber", "rownames", "unnamed0", "pk"}


@lru_cache(maxsize=10_000)
def is_named_like_id(name: str) -> bool:
    """Such as `id`, `customerID`, `Order Id` or `Unnamed: 0`, but not `paid` or `fluid`."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
    return bool(ID_WORDS & {*words[:1], *words[-1:]}) or "".join(words) in ID_NAMES

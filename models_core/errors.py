"""What the library says when data or options are at fault."""

import difflib
import re
from collections.abc import Iterable, Sequence
from itertools import islice

from pydantic import BaseModel, ConfigDict, Field

EXCERPT_LENGTH = 60
MOST_COMPARED = 5_000


class DataError(ValueError):
    """The data or the options cannot give an answer. Trying again will not help."""

    def __init__(self, code: str, detail: str) -> None:
        # Both go into `args`, so that the error survives the trip between processes.
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class Notice(BaseModel):
    """A warning: the work went ahead, but something deserves a look."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    code: str = Field(description="Stable, for programs.")
    message: str = Field(description="What happened, and the remedy.")
    columns: list[str] = []
    """The columns concerned."""
    rows: list[int] = Field([], description="The first rows concerned, counted from 1.")


def quote(value: object) -> str:
    """A short, printable excerpt of a user's value, for a message."""
    text = repr(value)
    return text if len(text) <= EXCERPT_LENGTH else text[: EXCERPT_LENGTH - 1] + "…"


def listing(values: Sequence[object], most: int = 8) -> str:
    """The first few values, quoted, for a message."""
    shown = ", ".join(quote(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most} more"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, after a space, that suggests the known name nearest to this one; or nothing."""
    by_letters = {_letters(other): other for other in islice(known, MOST_COMPARED)}
    close = difflib.get_close_matches(_letters(name), by_letters, n=1, cutoff=0.7)
    return f" Did you mean {quote(by_letters[close[0]])}?" if close else ""


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:EXCERPT_LENGTH].casefold())

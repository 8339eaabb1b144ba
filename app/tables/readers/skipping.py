"""The lines that `read.skip_rows` leaves out, and the advice to leave out more."""

from collections.abc import Iterable

from app.tables.options import ReadOptions

MOST_LINES_SHOWN = 200


class SkippedLines:
    """Holds line numbers, counted from 1, whichever form the option has."""

    def __init__(self, read: ReadOptions) -> None:
        given = read.skip_rows or 0
        self._lines = frozenset(given) if isinstance(given, list) else range(1, given + 1)
        self.last = max(given) if isinstance(given, list) else given

    def __contains__(self, line: int) -> bool:
        return line in self._lines

    def covers(self, lines: range) -> bool:
        return all(line in self._lines for line in lines)

    def advice(self, more: Iterable[int]) -> str:
        """Gives the option's whole new value, so that following it undoes no earlier advice."""
        if len(self._lines) > MOST_LINES_SHOWN:
            return f"list {sorted(more)} in `read.skip_rows`, with each line that it skips now"
        return f"set `read.skip_rows` to {sorted({*self._lines, *more})}"

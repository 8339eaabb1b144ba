"""Cuts, joins and reads ahead in the stretches of whole lines that a text table comes in."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, pairwise
from typing import TypeVar

import pyarrow as pa

from app.tables.readers.skipping import SkippedLines
from app.tables.readers.text import Lines, decode, encode
from models_core.inputs.numerals import PADDING

MOST_THREADS = 4
"""Beyond this, the one thread that types and stores the rows cannot keep up."""

Result = TypeVar("Result")


def read_ahead(
    stretches: Iterator[Lines], choose: Callable[[bool], Callable[[Lines], Result]]
) -> Iterator[tuple[Lines, Result]]:
    """Gives each stretch with what a reader made of it. After the first, threads work ahead.

    `choose` gives the reader for the next stretch, and is told whether that is the last one.
    """
    for first in islice(stretches, 1):
        yield first, choose(False)(first)
    threads = min(pa.cpu_count(), MOST_THREADS)
    waiting: deque[tuple[Lines, Future[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for lines, following in pairwise(chain(stretches, [None])):
            assert lines is not None
            waiting.append((lines, pool.submit(choose(following is None), lines)))
            while waiting and (len(waiting) > threads or following is None):
                done, result = waiting.popleft()
                yield done, result.result()


def joined(stretches: Iterator[Lines], count: int) -> Iterator[Lines]:
    while some := list(islice(stretches, count)):
        yield Lines(some[0].first, b"".join([lines.data for lines in some]))


def without_blank_end(stretches: Iterator[Lines], delimiter: str) -> Iterator[Lines]:
    """Leaves out the bare separators that a spreadsheet writes after the last row."""
    held: list[Lines] = []
    for lines in stretches:
        data, end = lines.data, _end_of_content(lines.data, PADDING + delimiter)
        if end:
            yield from held
            held.clear()
            yield Lines(lines.first, data[:end])
        if end < len(data):
            held.append(Lines(lines.first + data.count(b"\n", 0, end), data[end:]))


def _end_of_content(data: bytes, blanks: str) -> int:
    """Where the last line ends that has more than blanks. It is nearly always the last of all."""
    if decode(data[data.rfind(b"\n", 0, -1) + 1 :]).strip(blanks):
        return len(data)
    content = len(encode(decode(data).rstrip(blanks)))
    return data.index(b"\n", content) + 1 if content else 0


def from_line(lines: Lines, line: int) -> Lines:
    return Lines(line, lines.data.split(b"\n", line - lines.first)[-1])


def blanked(lines: Lines, skipped: SkippedLines) -> Lines:
    """Skipped lines are emptied, not removed, so that the others keep their numbers."""
    if lines.first > skipped.last:
        return lines
    numbered = enumerate(lines.data.split(b"\n"), lines.first)
    return Lines(lines.first, b"\n".join(b"" if n in skipped else data for n, data in numbered))

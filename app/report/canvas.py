"""How every plot and its axes look, and how it becomes SVG to put inline."""

import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from app.report import wording
from models_core.arrays import Floats
from models_core.columns.axis import DatePart
from models_core.table import Label

PALETTE = (
    *("#2a72b5", "#e0701a", "#1c9a72", "#c2418c", "#7a5fc7", "#b99a00", "#8c564b", "#2fb0c9"),
    *("#d63a3a", "#6f9a1f", "#1f3d73", "#6b7280"),
)
BLUE, ORANGE = PALETTE[:2]
INK, GREY, LIGHT = "#1c2430", "#667085", "#c9cfd8"
GRID, PAPER = "#edf0f4", "#fefefe"
THEME = {INK: "ink", GREY: "grey", LIGHT: "light", GRID: "grid", PAPER: "paper"}
"""These colours become the page's CSS variables, so that a plot follows dark mode."""
WIDTH = 4.6
"""In inches. Every plot has this width, at which its text is still legible on a phone."""
ROW_LABEL_LENGTH = 22
LABEL_LENGTH = 32

_STYLE: dict[Any, Any] = {
    # Text stays text: the browser draws it, in any script, and `$` starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "savefig.format": "svg",
    "svg.hashsalt": "linserve",
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": LIGHT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": LIGHT,
    "ytick.color": LIGHT,
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
    "grid.color": GRID,
    "axes.axisbelow": True,
}

CROWDED_SHARE, CROWDED_STRETCH = 0.9, 0.3
"""A number has a long tail if that share of its rows lies in that first stretch of its range."""
_SEASON_TICKS = [date(2000, month, 1) for month in range(1, 13, 2)]
_HOUR_TICKS = range(0, 25, 6)


@dataclass(frozen=True)
class Plot:
    """A finished plot, with the words that go around it."""

    title: str
    svg: Markup
    caption: str
    legend: Sequence[tuple[str, str]] = ()
    """Colours and their names. The page sets these out, so that a long name can wrap."""


@contextmanager
def style() -> Iterator[None]:
    """Every plot must be drawn within this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def new_axes(across: str, up: str, *, height: float = 3.4) -> Axes:
    """An empty plot with these labels."""
    axes = Figure(figsize=(WIDTH, height), dpi=72).add_subplot()
    axes.set_xlabel(short(across, 50))
    axes.set_ylabel(up and short(up, 40))
    axes.locator_params(nbins=6)
    return axes


def ranked_axes(across: str, names: Sequence[str], row_height: float = 0.26) -> Axes:
    """Axes with a named row at 0, 1, 2 and so on, from the top down."""
    axes = new_axes(across, "", height=max(0.8 + row_height * len(names), 1.6))
    axes.set_yticks(range(len(names)), distinct_labels(names, ROW_LABEL_LENGTH))
    axes.tick_params(axis="y", length=0, labelcolor=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="x")
    return axes


def finish(axes: Axes, title: str, caption: str, legend: Sequence[tuple[str, str]] = ()) -> Plot:
    """Lays the plot out, and turns it into SVG in the page's colours."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    # A figure that has its own layout engine is measured twice and drawn twice.
    TightLayoutEngine(pad=0.4).execute(figure)
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", metadata=no_metadata, transparent=True)
    drawing = buffer.getvalue().partition("<svg")[2]
    # HTML needs no namespaces, and each plot would repeat the same group IDs.
    drawing = re.sub(r' xmlns(:\w+)?="[^"]*"', "", drawing, count=2)
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)
    drawing = re.sub(r"<[^>]*>", _restyled, drawing)
    # Safe to trust: matplotlib has escaped every piece of text as XML.
    svg = Markup('<svg role="img" aria-label="{}"').format(title) + Markup(drawing)
    return Plot(title, svg, caption, legend)


def short(value: Label, length: int = LABEL_LENGTH) -> str:
    """One line that fits beside a plot. The tables have it in full."""
    name = "".join(" " if unicodedata.category(c) == "Cc" else c for c in wording.label(value))
    if sum(unicodedata.east_asian_width(c) in ("W", "F") for c in name) > len(name) / 2:
        length //= 2
    half = length // 2
    return name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}"


def distinct_labels(names: Sequence[str], length: int) -> list[str]:
    """Short labels. Names that would get the same one show the place where they part."""
    labels = [short(name, length) for name in names]
    for label, uses in Counter(labels).items():
        if uses == 1:
            continue
        alike = [at for at, other in enumerate(labels) if other == label]
        for at in alike:
            shared = max(_shared_start(names[at], names[other]) for other in alike if other != at)
            labels[at] = _around(names[at], shared, length)
    return labels


def colour(index: int) -> str:
    """The colour of the class or series at this place."""
    return PALETTE[index % len(PALETTE)]


def class_legend(classes: Sequence[Label]) -> list[tuple[str, str]]:
    """Empty where the colours repeat, and so would mislead."""
    if len(classes) > len(PALETTE):
        return []
    return [(colour(at), wording.label(label)) for at, label in enumerate(classes)]


def show_date_part(axes: Axes, part: DatePart) -> None:
    """Marks the x axis with dates, months or hours."""
    if part == "trend":
        # Matplotlib, too, counts days since 1970.
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif part == "season":
        days = [(day - _SEASON_TICKS[0]).days for day in _SEASON_TICKS]
        axes.set_xticks(days, [f"{day:%b}" for day in _SEASON_TICKS])
    elif part == "hour":
        axes.set_xticks(_HOUR_TICKS, map(wording.clock, _HOUR_TICKS))


def spread_long_tail(axes: Axes, positions: Floats, shares: Floats) -> bool:
    """Makes the x axis logarithmic if most rows would crowd at its left, and says if it did."""
    reached = np.cumsum(shares) / shares.sum()
    crowded = positions[np.searchsorted(reached, CROWDED_SHARE)]
    low, high = positions[0], positions[-1]
    if low < 0 or high < 20 * low or crowded - low >= CROWDED_STRETCH * (high - low):
        return False
    if low > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6)
        )
    else:
        # The axis is straight up to the first power of ten, so that it can show 0.
        first_power = np.ceil(np.log10(max(positions[1], high / 1e4)))
        axes.set_xscale("symlog", linthresh=10**first_power)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.brief(value)))
    axes.xaxis.set_minor_locator(NullLocator())
    return True


def _restyled(tag: re.Match[str]) -> str:
    """A tag with the page's colours and shorter numbers. Users' text is never inside a tag."""
    text = re.sub(r"(\.\d\d)\d+", r"\1", tag[0])
    for colour, name in THEME.items():
        text = text.replace(f": {colour}", f": var(--{name})")
    return text


def _shared_start(name: str, other: str) -> int:
    """How many characters the names share at their start."""
    differences = (at for at, (a, b) in enumerate(zip(name, other, strict=False)) if a != b)
    return next(differences, min(len(name), len(other)))


def _around(name: str, place: int, length: int) -> str:
    start = max(place - length // 3, 0)
    piece = short(name[start : start + length - 2], length)
    return f"{'…' if start else ''}{piece}{'…' if start + length - 2 < len(name) else ''}"

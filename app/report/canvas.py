"""How every plot looks, and how it becomes SVG to put inline."""

import io
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from app.report import words
from models_core.data.table import Label

PALETTE = (
    *("#2a72b5", "#e0701a", "#1c9a72", "#c2418c", "#7a5fc7", "#b99a00", "#8c564b", "#2fb0c9"),
    *("#d63a3a", "#6f9a1f", "#1f3d73", "#6b7280"),
)
BLUE, ORANGE = PALETTE[:2]
INK, GREY, LIGHT = "#1c2430", "#667085", "#c9cfd8"
HALF, FULL = 4.6, 9.6
"""Plot widths in inches, at which text is the same size in one column of the page or across two."""
LABEL_LENGTH = 32

_STYLE: dict[Any, Any] = {
    # Text stays text: the browser draws it, in any script, and `$` starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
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
    "grid.color": "#edf0f4",
    "axes.axisbelow": True,
}


@dataclass(frozen=True)
class Plot:
    title: str
    svg: Markup
    caption: str
    legend: Sequence[tuple[str, str]] = ()
    """Colours and their names. The page sets these out, so that a long name can wrap."""
    is_wide: bool = False


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def new_axes(across: str, up: str, *, width: float = HALF, height: float = 3.4) -> Axes:
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.set_xlabel(short(across, 100 if width > HALF else 50))
    axes.set_ylabel(up and short(up, 40))
    axes.locator_params(nbins=6)
    return axes


def finish(axes: Axes, title: str, caption: str, legend: Sequence[tuple[str, str]] = ()) -> Plot:
    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", metadata=no_metadata, transparent=True)
    drawing = buffer.getvalue().partition("<svg")[2]
    # HTML needs no namespaces, and each plot would repeat the same group IDs.
    drawing = re.sub(r' xmlns(:\w+)?="[^"]*"', "", drawing, count=2)
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)
    # Safe to trust: matplotlib has escaped every piece of text as XML.
    svg = Markup('<svg role="img" aria-label="{}"').format(title) + Markup(drawing)
    return Plot(title, svg, caption, legend, figure.get_figwidth() > HALF)


def short(value: Label, length: int = LABEL_LENGTH) -> str:
    """One line that fits beside a plot. The tables have it in full."""
    name = "".join(" " if unicodedata.category(c) == "Cc" else c for c in words.label(value))
    if sum(unicodedata.east_asian_width(c) in ("W", "F") for c in name) > len(name) / 2:
        length //= 2
    half = length // 2
    return name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}"


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def class_legend(classes: Sequence[Label]) -> list[tuple[str, str]]:
    """Empty where the colours repeat, and so would mislead."""
    if len(classes) > len(PALETTE):
        return []
    return [(colour(at), words.label(label)) for at, label in enumerate(classes)]

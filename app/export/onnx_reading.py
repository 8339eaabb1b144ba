"""An ONNX graph, and the nodes that read its numbers, levels and dates as the service would.

ONNX can match a pattern but cannot take out its groups. So patterns say how a date is spelled, and
the cell is split at every separator into words, whose numbers are picked by their places.
"""

import math
import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
from onnx import (
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from app.export.spellings import (
    MONTH_WORD,
    alphabet,
    date_shapes,
    moment_spellings,
    numeral_spellings,
    spellings,
)
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import (
    EPOCH_ORDINAL,
    MONTH_LENGTHS,
    MONTHS,
    OFFSET_STEPS,
    SECONDS_A_DAY,
)
from models_core.columns.number import NumericInput
from models_core.columns.parsing import MISSING_WORDS
from models_core.columns.time_of_day import FIRST_DAY, TimeInput

OPSETS = {"": 20, "ai.onnx.ml": 2}
IR_VERSION = 9
"""The oldest that has these operators, so that older runtimes load the file too."""
MOST_SPLITS = {
    "-": 3,
    "/": 2,
    ".": 3,
    ",": 2,
    ":": 3,
    "+": 1,
} | dict.fromkeys(["z", "am", "pm", "q", "w"], 1)
"""How often each separator can occur in a cell that is read."""
HOUR, MINUTE, SECOND = 3, 4, 5
"""The places of the time's words. A fraction and a zone may follow."""
WORDS = 9

_PLAIN_NUMERAL = r"[-+]?(\d{1,45}(\.\d{0,45})?|\.\d{1,45})([eE][-+]?\d\d?)?"
_ANY_NUMERAL = r"_*[-+−]?[.,_]*\p{Nd}[\p{Nd}.,_]*([eE]_*[-+−]?[\p{Nd}_]+)?"
_RARE_MOMENT = r"[-\d]*[T ]?\d\d:[:\d]*[-+.Z][-+:Z\d]*|(T|\d{4}-\d\d-\d\d)\d\d:[:\d]*"
"""A time with a fraction or a zone, or with an unusual joint."""
_BLANKS = "|".join(map(re.escape, sorted(MISSING_WORDS)))
_ZONE = r"\d\d(:?\d\d)?"
_TIME = rf"((t| |, )\d\d?:\d\d(:\d\d(\.\d+)?)? ?(am|pm|z|[-+]{_ZONE})?| \d\d:\d\d:\d\d (utc|gmt))?"


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        """`reserved` holds the names of the inputs and outputs, which no other value may have."""
        self._reserved = set(reserved)
        self._count = 0
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def input(self, name: str, element_type: int) -> str:
        if all(known.name != name for known in self._inputs):
            self._inputs.append(helper.make_tensor_value_info(name, element_type, ["rows", 1]))
        return name

    def output(self, name: str, value: str, element_type: int, *widths: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *widths]))

    def apply(self, operator: str, *operands: object, results: int = 1, **attributes: Any) -> str:
        """Adds a node and names its first result. An operand is a name or a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in operands]
        outputs = [self._new_name() for _ in range(results)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def serialise(self, properties: dict[str, str]) -> bytes:
        graph = helper.make_graph(
            self._nodes, "linserve", self._inputs, self._outputs, self._constants
        )
        model = helper.make_model(
            graph,
            producer_name="linserve",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        )
        helper.set_model_props(model, properties)
        content: bytes = model.SerializeToString()
        return content

    def constant(self, value: object) -> str:
        name = self._new_name()
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _new_name(self) -> str:
        self._count += 1
        name = f"value{self._count}"
        return self._new_name() if name in self._reserved else name


def read_number(graph: Graph, name: str, column: NumericInput, blank: float) -> tuple[str, str]:
    """The numbers, with `blank` for NaN and each code for a blank; and which are infinite."""
    value = graph.apply("Squeeze", graph.input(name, TensorProto.DOUBLE), [1])
    is_blank = graph.apply("IsNaN", value)
    for code in sorted(column.rules.blank_codes):
        is_blank = graph.apply("Or", is_blank, graph.apply("Equal", value, code))
    return graph.apply("Where", is_blank, blank, value), graph.apply("IsInf", value)


def read_level(graph: Graph, name: str, column: CategoryInput) -> tuple[str, str]:
    """The levels' indices; and which cells match none here, but might in the service."""
    apply, known = graph.apply, spellings(column)
    cells = graph.input(name, TensorProto.STRING)
    # One extra cell, because the text operators fail on no rows, or on nothing but blanks.
    padded = apply("Concat", apply("Squeeze", cells, [1]), ["extra"], axis=0)
    # There is no Trim, but a split that may not split trims.
    trimmed = apply("Reshape", apply("StringSplit", padded, results=2, maxsplit=0), [-1])
    # The default locale, en_US, is absent from slim containers.
    lowered = apply("StringNormalizer", trimmed, case_change_action="LOWER", locale="C")
    moments = moment_spellings(column)
    listed = numeral_spellings(column, known.numerals) | moments | known.lowered
    levels = _look_up(graph, lowered, listed)
    if known.exact:
        exact = _look_up(graph, trimmed, known.exact)
        levels = apply("Where", apply("Equal", exact, UNSEEN), levels, exact)

    stable, folded = ("".join(f"\\x{{{ord(c):x}}}" for c in own) for own in alphabet(known))
    doubts = [f"[A-Z{stable}{folded}]*[{folded}][A-Z{stable}{folded}]*"]
    doubts += [_RARE_MOMENT] if moments else []
    is_doubtful = apply("RegexFullMatch", trimmed, pattern="|".join(doubts))
    if known.numerals:
        is_doubtful = apply("Or", is_doubtful, _may_equal(graph, trimmed, known.numerals))
    is_unread = apply("And", is_doubtful, apply("Equal", levels, UNSEEN))
    return apply("Slice", levels, [0], [-1]), apply("Slice", is_unread, [0], [-1])


def _may_equal(graph: Graph, cells: str, numerals: Iterable[str]) -> str:
    """Whether each cell may be one of these numbers, in whatever spelling."""
    apply = graph.apply
    is_plain = apply("RegexFullMatch", cells, pattern=_PLAIN_NUMERAL)
    values = apply("Cast", apply("Where", is_plain, cells, ["0"]), to=TensorProto.DOUBLE)
    # Only integers can be looked up exactly, so a number is known by its thousandths.
    keys = apply("Mod", apply("Floor", apply("Mul", values, 1e3)), 1e15, fmod=1)
    listed = sorted({int(math.fmod(math.floor(float(n) * 1e3), 1e15)) for n in numerals})
    found = apply(
        "LabelEncoder",
        apply("Cast", keys, to=TensorProto.INT64),
        domain="ai.onnx.ml",
        keys_int64s=listed,
        values_int64s=[1] * len(listed),
        default_int64=0,
    )
    is_odd = apply("RegexFullMatch", cells, pattern=_ANY_NUMERAL)
    is_listed = apply("And", is_plain, apply("Equal", found, 1))
    return apply("Or", is_listed, apply("And", is_odd, apply("Not", is_plain)))


def _look_up(graph: Graph, cells: str, levels: dict[str, int]) -> str:
    return graph.apply(
        "LabelEncoder",
        cells,
        domain="ai.onnx.ml",
        keys_strings=list(levels),
        values_int64s=list(levels.values()),
        default_int64=UNSEEN,
    )


def read_date(graph: Graph, name: str, column: DateCells | TimeInput) -> tuple[str, str]:
    """The days since 1970, NaN for a blank or unread cell; and whether each cell is unread."""
    apply = graph.apply
    text = graph.input(name, TensorProto.STRING)
    if isinstance(column, DateCells):
        seconds, is_read, is_blank = _read_moment(graph, text, column)
    else:
        seconds, is_read, is_blank = _read_time_of_day(graph, text)
    # A row of divisors, since onnxruntime may fuse a scalar one in single precision.
    days = apply("Div", seconds, apply("Expand", float(SECONDS_A_DAY), apply("Shape", seconds)))
    results = apply("Where", is_read, days, np.nan), apply("Not", apply("Or", is_read, is_blank))
    days, is_unread = (apply("Slice", result, [0], [-1]) for result in results)
    return days, is_unread


def _read_moment(graph: Graph, text: str, column: DateCells) -> tuple[str, str, str]:
    """The seconds since 1970, whether each cell could be read, and whether it is blank."""
    apply, cells = graph.apply, _SplitCells(graph, text)
    day, is_day = _days_since_1970(graph, *_date_fields(cells, column))
    if column.period_shapes:
        start, is_period = _read_period(cells, column.period_shapes)
        day, is_day = apply("Where", is_period, start, day), apply("Or", is_day, is_period)
    clock, offset, is_time = _seconds(cells)
    clock = apply("Add", apply("Mul", day, SECONDS_A_DAY), clock)
    seconds = apply("Cast", apply("Sub", clock, apply("Mul", offset, 60)), to=TensorProto.DOUBLE)
    if column.clock == "written":
        offset = apply("Cast", offset, to=TensorProto.DOUBLE)
        seconds = apply("Add", seconds, apply("Mul", offset, 1 / OFFSET_STEPS))
    return seconds, apply("And", is_day, is_time), cells.match(_BLANKS)


def _read_time_of_day(graph: Graph, text: str) -> tuple[str, str, str]:
    """As `_read_moment`, for the clock alone."""
    apply, day = graph.apply, FIRST_DAY.strip()
    cells = _SplitCells(graph, apply("StringConcat", [FIRST_DAY], text))
    clock, _, exists = _seconds(cells)
    is_blank = cells.match(rf"{day}\s*({_BLANKS})")
    is_read = apply("And", apply("And", cells.match(day + _TIME), exists), apply("Not", is_blank))
    return apply("Cast", clock, to=TensorProto.DOUBLE), is_read, is_blank


class _SplitCells:
    """An input's trimmed, lower-case text and the numbers of its words.

    An extra last cell holds every separator as often as it may occur. It makes each split as wide
    as expected, and keeps the text operators from failing on no rows.
    """

    def __init__(self, graph: Graph, cells: str) -> None:
        self.graph = graph
        apply = graph.apply
        extra = "0t0" + "".join(f"{mark}0" * count for mark, count in MOST_SPLITS.items())
        padded = apply("Concat", apply("Squeeze", cells, [1]), [extra], axis=0)
        trimmed = apply("Reshape", apply("StringSplit", padded, results=2, maxsplit=0), [-1])
        # Lowering other letters can fail in the C locale, and no date that is read has any.
        is_ascii = apply("RegexFullMatch", trimmed, pattern="[ -~]*")
        plain = apply("Where", is_ascii, trimmed, ["!"])
        self._text = apply("StringNormalizer", plain, case_change_action="LOWER", locale="C")
        # A "t" is a separator only between digits, as some months' names have one.
        without_t = self._with_spaces(self._text, "t", 1)
        spaced = apply("Where", self.match(r"[^t]*\dt\d.*"), without_t, self._text)
        for mark, count in MOST_SPLITS.items():
            spaced = self._with_spaces(spaced, mark, count)
        self._numbers = self._to_numbers(spaced)

    def match(self, pattern: str) -> str:
        return self.graph.apply("RegexFullMatch", self._text, pattern=pattern)

    def number(self, place: int) -> str:
        """The number of the word at this place, or 0."""
        return self.graph.apply("Gather", self._numbers, place, axis=1)

    def _with_spaces(self, text: str, mark: str, count: int) -> str:
        """There is no Replace, so the text is split at the mark and joined again."""
        apply = self.graph.apply
        pieces = apply("StringSplit", text, results=2, delimiter=mark, maxsplit=count)
        joined = apply("Gather", pieces, 0, axis=1)
        for at in range(1, count + 1):
            spaced = apply("StringConcat", joined, [" "])
            joined = apply("StringConcat", spaced, apply("Gather", pieces, at, axis=1))
        return joined

    def _to_numbers(self, spaced: str) -> str:
        apply = self.graph.apply
        words = apply("StringSplit", spaced, results=2, maxsplit=WORDS)
        digits = apply("Where", apply("RegexFullMatch", words, pattern=r"\d{1,8}"), words, ["0"])
        months = apply(
            "LabelEncoder",
            words,
            domain="ai.onnx.ml",
            keys_strings=list(MONTHS),
            values_int64s=list(MONTHS.values()),
            default_int64=0,
        )
        return apply("Add", apply("Cast", digits, to=TensorProto.INT64), months)


def _date_fields(cells: _SplitCells, column: DateCells) -> tuple[str, str, str]:
    """Year, month and day. The month is 0 where no spelling fits."""
    apply = cells.graph.apply
    year = month = day = apply("Mul", cells.number(0), 0)
    for roles, shapes in date_shapes(column, "ONNX").items():
        time = "" if roles.day is None else _TIME
        short = [shape for shape in shapes if "0000" not in shape]
        fits = cells.match(_pattern_of(shapes) + time)
        # Such a cell was not split at the "t" before its time.
        fits = apply("And", fits, apply("Not", cells.match(r".*t.*\dt\d.*")))
        own_year = cells.number(roles.year)
        if short:
            first_year = column.reader.first_year
            in_century = apply("Mod", apply("Sub", own_year, first_year), 100)
            full_year = apply("Add", in_century, first_year)
            own_year = apply("Where", cells.match(_pattern_of(short) + time), full_year, own_year)
        year = apply("Where", fits, own_year, year)
        month = apply("Where", fits, cells.number(roles.month), month)
        day = apply("Where", fits, 1 if roles.day is None else cells.number(roles.day), day)
    if column.reader.order:
        is_compact, number = cells.match(r"\d{8}"), cells.number(0)
        year = apply("Where", is_compact, apply("Div", number, 10_000), year)
        month = apply("Where", is_compact, apply("Mod", apply("Div", number, 100), 100), month)
        day = apply("Where", is_compact, apply("Mod", number, 100), day)
    return year, month, day


def _read_period(cells: _SplitCells, shapes: tuple[str, ...]) -> tuple[str, str]:
    """The first day of a month, quarter or ISO week that is spelled by its number; and if it is."""
    graph, apply = cells.graph, cells.graph.apply
    fits = cells.match(re.sub("[YN]", r"\\d", "|".join(shapes)))
    is_year_first, words = cells.match(r"\d{4}.*"), (cells.number(0), cells.number(1))
    year, count = apply("Where", is_year_first, *words), apply("Where", is_year_first, *words[::-1])
    if shapes == ("YYYYNN",):
        year, count = apply("Div", year, 100), apply("Mod", year, 100)
    year = apply("Where", fits, year, 0)

    def day_of(month: object, day: int) -> tuple[str, str]:
        months, days = (apply("Expand", own, apply("Shape", year)) for own in (month, day))
        return _days_since_1970(graph, year, apply("Max", months, 0), days)

    if "w" not in shapes[0]:
        return day_of(apply("Sub", apply("Mul", count, 3), 2) if "q" in shapes[0] else count, 1)
    # A week is of the year that has its Thursday, as 1 January 1970 was.
    (first, exists), (last, _) = day_of(1, 1), day_of(12, 31)
    later = apply(
        "Add", apply("Mod", apply("Neg", first), 7), apply("Mul", apply("Sub", count, 1), 7)
    )
    thursday = apply("Add", first, later)
    is_in_year = apply("And", apply("Greater", count, 0), apply("LessOrEqual", thursday, last))
    return apply("Sub", thursday, 3), apply("And", exists, is_in_year)


def _pattern_of(shapes: list[str]) -> str:
    escaped = "|".join(shapes).replace(".", r"\.").replace("0", r"\d")
    return "(" + escaped.replace(MONTH_WORD, f"({'|'.join(MONTHS)})") + ")"


def _days_since_1970(graph: Graph, year: str, month: str, day: str) -> tuple[str, str]:
    """In the Gregorian calendar; and whether the day exists."""
    apply = graph.apply
    # Months 0 and 13 stand for all that do not exist, and have no days.
    month = apply("Min", month, 13)
    common = [0, *MONTH_LENGTHS, 0]
    leap = [length + 1 if at == 2 else length for at, length in enumerate(common)]
    earlier_years = _days_in_years(graph, apply("Sub", year, 1))
    is_leap = apply("Equal", apply("Sub", _days_in_years(graph, year), earlier_years), 366)

    def by_month(in_leap_year: list[int], otherwise: list[int]) -> str:
        choices = apply("Gather", in_leap_year, month), apply("Gather", otherwise, month)
        return apply("Where", is_leap, *choices)

    earlier_months = by_month([0, *accumulate(leap)], [0, *accumulate(common)])
    ordinal = apply("Add", apply("Add", earlier_years, earlier_months), day)
    is_positive = apply("Greater", apply("Min", year, day), 0)
    exists = apply("And", is_positive, apply("LessOrEqual", day, by_month(leap, common)))
    return apply("Sub", ordinal, EPOCH_ORDINAL), exists


def _days_in_years(graph: Graph, years: str) -> str:
    """The days in so many years, from the year 1."""
    apply = graph.apply
    leap_days = apply("Sub", apply("Div", years, 4), apply("Div", years, 100))
    leap_days = apply("Add", leap_days, apply("Div", years, 400))
    return apply("Add", apply("Mul", years, 365), leap_days)


def _seconds(cells: _SplitCells) -> tuple[str, str, str]:
    """The clock's seconds, the offset's minutes, and whether the time exists. None gives 0."""
    apply = cells.graph.apply
    hour, minute = cells.number(HOUR), cells.number(MINUTE)
    has_seconds = cells.match(r".*[t ]\d\d?:\d\d:\d\d.*")
    has_fraction = cells.match(r".*:\d\d\.\d.*")
    second = apply("Where", has_seconds, cells.number(SECOND), 0)

    def after_clock(step: int) -> str:
        place = SECOND + step
        word = apply("Where", has_seconds, cells.number(place + 1), cells.number(place))
        return apply("Where", has_fraction, cells.number(place + 2), word)

    is_joined, zone = cells.match(r".*:.*[-+]\d{4}"), after_clock(0)
    zone_hour = apply("Where", is_joined, apply("Div", zone, 100), zone)
    zone_minute = apply("Where", is_joined, apply("Mod", zone, 100), after_clock(1))
    offset = apply("Add", apply("Mul", zone_hour, 60), zone_minute)
    offset = apply("Where", cells.match(rf".*:.*-{_ZONE}"), apply("Neg", offset), offset)

    is_twelve_hour = cells.match(".*[ap]m")
    exists = apply("LessOrEqual", hour, apply("Where", is_twelve_hour, 12, 23))
    exists = apply("And", exists, apply("LessOrEqual", zone_hour, 23))
    exists = apply("And", exists, apply("Less", apply("Max", minute, second, zone_minute), 60))
    half_day_start = apply("Where", cells.match(".*pm"), 12, 0)
    hour = apply(
        "Where", is_twelve_hour, apply("Add", apply("Mod", hour, 12), half_day_start), hour
    )
    minutes = apply("Add", apply("Mul", hour, 60), minute)
    return apply("Add", apply("Mul", minutes, 60), second), offset, exists

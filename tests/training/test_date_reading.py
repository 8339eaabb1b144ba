"""Dates are read as Python's own `datetime` reads them, one at a time or by the block."""

import datetime

import numpy as np
import pandas as pd
import pytest

from models_core import DataError, Table, train
from models_core.columns import date_parsing, kinds
from models_core.columns.date_detection import looks_like_dates
from models_core.columns.date_parsing import DAY_FIRST, ISO, MONTH_FIRST
from models_core.columns.parsing import UnreadableCell
from models_core.features.encoding import Encoder
from models_core.scoring.input_checker import InputChecker
from tests.training.support import coefficients, fitted, in_blocks, refusal, spec_of
from tests.training.toys.elapsed import ElapsedInput

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
INFERRED = [
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S%z"),
    *("%Y/%m/%d %H:%M", "%Y%m%d", "%Y%m%dT%H%M%S%z", "%Y-%m", "%m/%Y", "%d/%m/%Y", "%d.%m.%y"),
    *("%d-%m-%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%m/%d/%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y"),
    *("%A, %B %d, %Y %I:%M %p", "%a, %d %b %Y %H:%M:%S %z", "%d%b%Y:%H:%M:%S", "%B %Y", "%b-%y"),
]
STATED = ["%y-%m-%d", "%d%m%Y", "%Y-%d-%m", "%Y.%j", "%a %b %d %H:%M:%S %Y", "%Y", "%Y%m%d%H"]


@pytest.fixture(autouse=True)
def toy_kind():
    kinds.register_kind(ElapsedInput)
    yield
    del kinds.KINDS["elapsed"]


def moments(count, seed=0):
    random = np.random.default_rng(seed)
    zones = [datetime.timezone(datetime.timedelta(minutes=m)) for m in (0, 330, -480, -30)]
    seconds = random.uniform(8e8, 1.2e9, count)
    return [datetime.datetime.fromtimestamp(s, zones[at % 4]) for at, s in enumerate(seconds)]


def days_by_strptime(cell, pattern):
    moment = datetime.datetime.strptime(cell, pattern).replace(microsecond=0)
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - EPOCH).total_seconds() / 86400


def with_target(cells):
    return {"when": cells, "y": np.arange(len(cells), dtype=float)}


def as_date(**options):
    return {"columns": {"when": {"kind": "elapsed", **options}}}


def column_of(pattern):
    return ElapsedInput(name="when", format=pattern, minimum=0, maximum=30_000, mean=1)


def read(column, cells):
    return column.values(Table.from_columns({"when": cells})).tolist()


@pytest.mark.parametrize("pattern", INFERRED + STATED)
def test_each_spelling_is_read_as_by_strptime(pattern):
    cells = [moment.strftime(pattern) for moment in moments(200)]
    expected = [days_by_strptime(cell, pattern) for cell in cells]
    options = {"format": pattern} if pattern in STATED else {}
    model = fitted({"when": cells, "y": expected}, "linear", **as_date(**options))
    (column,) = model.predictor.inputs
    assert coefficients(model)["when"] == pytest.approx(1)
    assert read(column, cells) == expected
    assert [column.read(cell) for cell in cells] == expected
    assert read(column, column.cells_of(np.array(expected))) == expected
    assert np.isfinite(column.read(column.example()))


@pytest.mark.parametrize(
    ("cell", "iso"),
    [
        ("3/1/2024 9:05 pm", "2024-01-03T21:05"),
        ("3.1.24 12:00\u202fAM", "2024-01-03"),
        (" 31st Sept. 2024", None),
        ("1st of Sept 2024 at 9am", "2024-09-01T09:00"),
        ("2024-01-03T00:30Z", "2024-01-03T00:30"),
        ("2024-01-03 00:30:00+01", "2024-01-02T23:30"),
        ("2024-01-03 00:30:00 UTC", "2024-01-03T00:30"),
        ("29/02/2024", "2024-02-29"),
        ("1/1/69", "1969-01-01"),
        (20240131, "2024-01-31"),
        *((cell, None) for cell in ("29/02/2023", "01/13/2024", "2024-01-03 25:00", "soon", 45000)),
        *((cell, None) for cell in ("2024-01-03 13:00 PM", "2024-01-03 10:00 EST", "1/2-2024")),
        *((cell, None) for cell in ("0000-01-01", "2024-01-03" + " " * 70 + "x", "٢٠٢٤-٠١-٠٣")),
    ],
)
def test_a_cell_is_read_alike_alone_and_among_others(cell, iso):
    column = ElapsedInput(name="when", format=DAY_FIRST, minimum=0, maximum=30_000, mean=1)
    others = [moment.strftime("%d/%m/%Y") for moment in moments(50)]
    for cells in ([cell], [*others, cell]):
        if iso is None:
            with pytest.raises(DataError, match=f"Row {len(cells)}, column 'when'"):
                read(column, cells)
        else:
            moment = datetime.datetime.fromisoformat(iso).replace(tzinfo=datetime.UTC)
            assert read(column, cells)[-1] == (moment - EPOCH).total_seconds() / 86400
    if iso:
        assert column.read(cell) == read(column, [cell])[0]
    else:
        with pytest.raises(UnreadableCell):
            column.read(cell)


@pytest.mark.parametrize("pattern", [MONTH_FIRST, "%d%m%Y", "%Y.%j"])
def test_iso_is_read_whatever_the_format(pattern):
    assert read(column_of(pattern), ["1970-01-02", "1970-01-02T12:00:00Z"]) == [1, 1.5]


def test_a_lost_leading_zero_does_not_move_the_day():
    assert read(column_of("%d%m%Y"), [1021970]) == [31]


def test_a_model_of_iso_dates_does_not_guess_an_order():
    with pytest.raises(DataError, match="Write it as 2024-01-31"):
        read(column_of(ISO), ["01/02/2024"])


@pytest.mark.parametrize(
    ("cells", "pattern", "first"),
    [
        ([f"{day:02}/03/1970" for day in range(1, 13)], DAY_FIRST, 59),
        ([f"24-01-{day:02}" for day in range(1, 29)], "%y-%m-%d", 19723),
    ],
)
def test_a_column_in_doubt_is_refused_and_the_remedy_works(cells, pattern, first):
    error = refusal(with_target(cells), "linear", **as_date())
    assert error.code == "ambiguous_date"
    assert "`columns.when.format`" in error.detail
    model = fitted(with_target(cells), "linear", **as_date(format=pattern))
    assert model.predictor.inputs[0].minimum == first


@pytest.mark.parametrize("size", [3, 7, 100])
def test_one_row_settles_the_format_of_every_block_and_part(size):
    cells = [f"01/{day:02}/1970" for day in range(1, 14)] + ["", "NA"]
    model = train(in_blocks(with_target(cells), size), spec_of("linear", **as_date()))
    (column,) = model.predictor.inputs
    assert (column.format, column.minimum, column.maximum, column.mean) == (MONTH_FIRST, 0, 12, 6)


@pytest.mark.parametrize("algorithm", ["linear", "lda"])
def test_the_format_of_a_time_column_orders_the_rows_and_adds_no_feature(algorithm):
    cells = [f"{day:02}/{month:02}/2024" for day in range(1, 11) for month in range(1, 6)]
    x = np.random.default_rng(0).normal(size=50)
    is_may = np.arange(50) % 5 == 4
    columns = {"when": cells, "x": x, "y": np.where((x > 0) != is_may, 1, 0)}
    asked = {"validation": {"time": "when"}}
    assert refusal(columns, algorithm, **asked).code == "ambiguous_date"
    model = fitted(columns, algorithm, columns={"when": {"format": DAY_FIRST}}, **asked)
    assert (model.predictor.features, model.metrics.test.rows) == (["x"], 10)
    # Only May goes against the rule of the other months.
    assert model.metrics.test.r2 < 0 if algorithm == "linear" else model.metrics.test.auc == 0


def test_a_cell_that_is_no_date_is_named_by_its_row_in_the_table():
    columns = with_target([f"{day}/01/2024" for day in range(1, 30)] + ["01/30/2024"])
    columns["y"][:5] = np.nan
    with pytest.raises(DataError, match="Row 30, column 'when' holds '01/30/2024'"):
        train(in_blocks(columns, 8), spec_of("linear", **as_date()))


@pytest.mark.parametrize("pattern", ["dd/mm/yyyy", "%d/%m", "%Y %Y", "%Q%Y"])
def test_a_format_that_cannot_give_a_date_is_refused(pattern):
    columns = with_target([f"2024-01-{day:02}" for day in range(1, 20)])
    assert refusal(columns, "linear", **as_date(format=pattern)).code == "invalid_format"


def test_training_parses_each_block_once(monkeypatch):
    calls = []
    read_cells = date_parsing.read_cells
    monkeypatch.setattr(date_parsing, "read_cells", lambda *a: calls.append(a) or read_cells(*a))
    columns = with_target([moment.isoformat() for moment in moments(300)])
    train(in_blocks(columns, 100), spec_of("linear", options={"l2": "auto"}, **as_date()))
    # The drift reference reads its sample, and in so small a table that has every row.
    assert [len(cells) for cells, *_ in calls] == [100, 100, 100, 300]


def test_only_blanks_and_far_dates_are_doubted():
    column = ElapsedInput(name="when", format=ISO, minimum=19723, maximum=19750, mean=19730)
    table = Table.from_columns({"when": ["2024-11-01", None, "2042-01-01"]})
    _, findings = InputChecker(Encoder([column])).examine(table)
    assert {code: each.first_rows for code, each in findings.items()} == {
        "missing_values": [2],
        "out_of_range": [3],
    }


def test_examples_show_whether_a_column_holds_dates():
    assert looks_like_dates(["01/02/2024", "13/02/2024", ""])
    assert looks_like_dates([20240131, 19991231])
    for labels in ([], ["May", "June"], ["13/02/2024", "02/13/2024"], [10120101], [2024], ["1.2"]):
        assert not looks_like_dates(labels)


@pytest.mark.parametrize(
    ("spell", "step", "stated"),
    [
        (lambda day: f"{day:%d %m %Y %H:%M}", "37h", None),
        (lambda day: f"{day:%Y%m}", "MS", None),
        (lambda day: f"{day.year} Q{day.quarter}", "QS", None),
        (lambda day: f"Q{day.quarter}-{day.year}", "QS", None),
        (lambda day: f"Q{day.quarter} {day:%y}", "QS", None),
        (lambda day: f"{day.quarter}Q{day.year}", "QS", None),
        (lambda day: day.ctime(), "37h", None),
        (lambda day: f"{day:%G-W%V}", "W-MON", None),
        (lambda day: f"{day:%G-W%V-%u}", "3D", None),
        (lambda day: f"{day:%Y-W%W}", "W-MON", "%Y-W%W"),
        (lambda day: f"{day:%U/%Y}", "W-SUN", "%U/%Y"),
    ],
)
def test_a_period_is_read_as_its_first_day(spell, step, stated):
    starts = pd.date_range("1991-01-01", periods=110, freq=step, tz="UTC")
    cells, expected = list(map(spell, starts)), [day.timestamp() / 86400 for day in starts]
    options = {"format": stated} if stated else {}
    model = fitted({"when": cells, "y": expected}, "linear", **as_date(**options))
    (column,) = model.predictor.inputs
    assert read(column, cells) == [column.read(cell) for cell in cells] == expected
    assert stated or looks_like_dates(cells)


@pytest.mark.parametrize("pattern", ["%Y-%M-%d", "%Y-%m %H", "%Y-%m-%d %M"])
def test_a_format_that_skips_a_field_is_refused(pattern):
    cells = [moment.strftime(pattern) for moment in moments(20)]
    with pytest.raises(DataError, match="has smaller fields but no"):
        fitted({"when": cells, "y": list(range(20))}, "linear", **as_date(format=pattern))


def test_a_stored_model_keeps_its_reading_of_such_formats():
    assert column_of("%Y-W%W").read("1970-W06") == 0
    assert column_of("%Y-%M-%d").read("1970-00-02") == 1

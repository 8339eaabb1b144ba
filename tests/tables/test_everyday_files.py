"""Files as people publish them. Each is read alike in training and in scoring."""

import datetime
import json

import pandas as pd
import pytest

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers.text_table import small_table
from models_core.columns.parsing import ReadingRules, UnreadableCell
from tests.tables.helpers import (
    FORMATS,
    advised,
    columns_of,
    csv_of,
    predictor_of,
    refused,
    score_file,
)


def slope(model):
    return model.predictor.coefficients[0][0]


def one_column(cells, form="csv"):
    return FORMATS[form]([["x", "y"], *([cell, at] for at, cell in enumerate(cells))])


def scored(content, predictor):
    return columns_of(score_file(content, predictor).table)


class TestShortRows:
    @pytest.mark.parametrize(
        "content",
        [
            "x;y;note\n1;2;\n2;4\n3;6\n5;10\n",
            "x;y;note\n1;2\n2;4\n3;6\n5;10\n",
            "x,y,why,who\n1,2\n2,4,late\n3,6\n5,10,,Al\n",
            "x,y,why\n1,2,late\n2,4\n3,6\n5,10,early\n",
        ],
    )
    def test_rows_may_stop_before_empty_last_columns(self, store, content):
        model = store(content).train(target="y", features=["x"])
        assert slope(model) == pytest.approx(2)
        assert scored(content, model.predictor) == {"x": [1, 2, 3, 5]}

    @pytest.mark.parametrize(
        ("content", "line"),
        [
            ("x,z,y\n1,2,3\n2,4\n3,6,9\n", 3),
            ("x,y,note\n1,2,\n4,\n3,6,\n", 3),
            ("x,z,y\n1,2\n2,4\n3,6\n", 2),
        ],
    )
    def test_a_row_that_may_lack_another_field_is_refused(self, store, content, line):
        with refused("ragged_rows", f"(line {line})", "any of its fields"):
            store(content)
        with refused("ragged_rows", f"(line {line})"):
            score_file(content, predictor_of("x"))


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_one_refusal_lists_every_ragged_line(store, form):
    rows = [["x", "y"], *([n, 2 * n] for n in range(900))]
    lines = [7, 8, 300, 650, 901]
    for line in lines:
        rows[line - 1].append("stray")
    with refused("ragged_rows", "row 6 (line 7)", "5 rows in all", str(lines)) as caught:
        store(FORMATS[form](rows))
    assert store(FORMATS[form](rows), **advised(caught.value.detail)).profile.rows == 895


def test_scoring_refuses_a_point_that_its_column_uses_between_thousands(store):
    predictor, content = store("x,y\n0.5,1\n2.5,2\n").train().predictor, "x;y\n1.234,5;1\n1.850;2\n"
    with refused("ambiguous_number", "'1.850' in row 2", "`read.decimal`"):
        score_file(content, predictor)
    table = score_file(content, predictor, read={"decimal": ","}).table
    assert columns_of(table) == {"x": [1234.5, 1850]}


class TestThousandsAndMillions:
    def test_a_slope_is_for_each_one(self, store):
        model = store("vol,y\n1.5K,3\n2K,4\n3.5K,7\n5K,10\n").train()
        assert slope(model) == pytest.approx(0.002)

    @pytest.mark.parametrize("form", ["csv", "json", "parquet", "xlsx"])
    @pytest.mark.parametrize(
        "values",
        [
            {"950": 950, "1.1k": 1100, "-2.3M": -2.3e6, "4B": 4e9, "1.2bn": 1.2e9},
            {"$1.5M": 1.5e6, "$800K": 8e5, "$2m": 2e6, "($3k)": -3e3, "$12": 12},
            {"1,5 k€": 1500, "2 M€": 2e6, "7 €": 7},
            {"1.2B": 1.2e9, "3B": 3e9},
            {"850 K": 8.5e5, "1.2 M": 1.2e6},
        ],
    )
    def test_they_are_read_at_their_full_value(self, store, form, values):
        content = one_column(values, form)
        stored, expected = store(content), list(values.values())
        predictor = stored.train().predictor
        assert stored.columns()["x"] == scored(content, predictor)["x"] == expected
        assert list(map(predictor.inputs[0].rules.number, values)) == expected

    @pytest.mark.parametrize(
        "cells",
        [
            ["1B", "2B", "3B"] * 4,
            ["4K", "8K"] * 4,
            ["720p", "1080p", "4K", "8K"] * 4,
            ["1M", "3M", "6M", "1Y", "2Y"] * 4,
            [f"{row}{seat}" for row in range(1, 31) for seat in "ABCHJK"],
            ["70s", "80s", "90s"] * 4,
        ],
    )
    def test_codes_that_end_in_a_letter_stay_levels(self, store, cells):
        assert store(one_column(cells)).columns()["x"] == cells

    @pytest.mark.parametrize(
        "cells", [["12", "14", "12B"], ["290.5 K", "300 K"], ["5m", "7.5m"], ["5", "7", "2h"]]
    )
    def test_a_letter_that_may_mean_something_else_is_refused(self, store, cells):
        with refused("not_a_number", repr(cells[-1])):
            store(one_column(cells)).columns()
        with pytest.raises(UnreadableCell):
            ReadingRules().number(cells[-1])


class TestDurations:
    @pytest.mark.parametrize("form", ["csv", "jsonl"])
    def test_they_are_seconds(self, store, form):
        texts = ["2h 50m", "19h", "5m", "1d 2h", "1h30m15s", "45 min", "2 hours, 5 mins", "1.5h"]
        texts += ["PT2H50M", "0 days 02:50:00", "-1 days +23:00:00", "-1h 30m", "30s"]
        expected = [pd.Timedelta(t.replace("mins", "min")).total_seconds() for t in texts]
        content = one_column(texts, form)
        stored = store(content)
        predictor = stored.train().predictor
        assert stored.columns()["x"] == scored(content, predictor)["x"] == expected
        assert list(map(predictor.inputs[0].rules.number, texts)) == expected
        assert stored.warnings() == ["duration_values"]

    def test_many_are_read_as_a_workbook_holds_them(self, store):
        minutes = range(1, 1500)
        text = one_column(f"{n // 60}h {n % 60}m" for n in minutes)
        sheet = one_column((datetime.timedelta(minutes=n) for n in minutes), "xlsx")
        assert store(text).columns() == store(sheet).columns()

    @pytest.mark.parametrize("form", ["csv", "jsonl"])
    @pytest.mark.parametrize("step", [9_973, 61])
    def test_a_stopwatch_is_read_where_no_clock_could_show_it(self, store, form, step):
        seconds = list(range(0, 100_000, step))
        texts = [f"{n // 3600}:{n // 60 % 60:02}:{n % 60:02}" for n in seconds]
        texts += ["-0:30:00", "00:00:01.25", "1 day, 2:00:00"]
        seconds += [-1_800, 1.25, 93_600]
        stored = store(content := one_column(texts, form))
        predictor = stored.train().predictor
        assert stored.columns()["x"] == scored(content, predictor)["x"] == seconds
        assert list(map(predictor.inputs[0].rules.number, texts)) == seconds
        assert stored.warnings() == ["duration_values"]

    @pytest.mark.parametrize("step", [3_600, 60])
    def test_times_of_day_are_not_durations(self, store, step):
        texts = [f"{n // 3600:02}:{n // 60 % 60:02}:00" for n in range(0, 86_401, step)]
        stored = store(one_column(texts), missing_values=[0])
        predictor = stored.train(columns={"x": {"kind": "time"}}).predictor
        assert scored(one_column(texts), predictor)["x"] == texts
        assert not predictor.inputs[0].rules.is_code("00:00:00")
        assert stored.warnings() == []
        with refused("not_a_number", "may be a time of day"):
            stored.train(columns={"x": {"kind": "number"}})
        with refused("not_a_number", "durations written like 1h 30m"):
            stored.train(target="x")

    @pytest.mark.parametrize("form", ["xlsx", "parquet"])
    def test_a_model_of_typed_durations_reads_them_as_text_too(self, store, form):
        content = one_column((datetime.timedelta(minutes=n) for n in range(1, 9)), form)
        predictor = store(content).train().predictor
        assert scored(content, predictor)["x"] == [60 * n for n in range(1, 9)]
        assert scored(one_column(["2h 50m", "90"]), predictor)["x"] == [10_200, 90]
        assert scored(one_column(["1:30:00", "0:00:09"]), predictor)["x"] == [5_400, 9]

    def test_a_bare_number_among_them_is_refused(self, store):
        with refused("not_a_number", "'45' in row 3"):
            store(one_column(["2h 50m", "1h 5m", "45", "0", "3h"])).columns()


class TestSurveys:
    ANSWERS = [[n, "Yes" if n % 2 else "No", "Yes" if n % 3 else "No"] for n in range(1, 13)]

    @pytest.mark.parametrize("form", ["csv", "xlsx"])
    @pytest.mark.parametrize(
        "below",
        [
            [[None, "Response", "Response"]],
            [
                ["ID", "Do you smoke?", "Ill?"],
                [json.dumps({"ImportId": f"Q{n}"}) for n in range(3)],
            ],
        ],
    )
    def test_a_second_header_is_not_data(self, store, form, below):
        content = FORMATS[form]([["id", "smoker", "y"], *below, *self.ANSWERS])
        predictor = store(content).train(algorithm="logistic", features=["smoker"]).predictor
        assert predictor.classes == ["No", "Yes"]
        assert scored(content, predictor)["smoker"] == [row[1] for row in self.ANSWERS]

    def test_another_second_header_is_refused_and_the_advice_reads_it(self, store):
        content = csv_of([["id", "q1", "q2"], [None, "Do you smoke?", "Ill?"], *self.ANSWERS])
        with refused("units_row", "second header", "'Do you smoke?'") as caught:
            store(content)
        assert store(content, **advised(caught.value.detail)).profile.rows == 12
        assert store(content, skip_rows=[]).profile.rows == 13

    def test_each_box_of_a_question_is_a_column(self, store):
        content = "id,Ill?,Pets,\n,Response,Cat,Dog\n1,No,Cat,\n2,Yes,Cat,Dog\n3,No,,Dog\n"
        assert list(store(content).types) == ["id", "Ill?", "Pets.Cat", "Pets.Dog"]

    def test_a_patient_may_have_a_response(self, store):
        assert store("id,first,second\n7,Response,Response\n8,None,None\n").profile.rows == 2


class TestCodes:
    @pytest.mark.parametrize("form", ["csv", "json", "parquet", "xlsx"])
    def test_whole_numbers_with_a_leading_zero_are_levels(self, store, form):
        codes = [f"{n:05}" for n in range(9000, 10_100)]
        stored = store(one_column(codes, form))
        assert (stored.columns()["x"], stored.warnings()) == (codes, [])
        assert stored.columns(columns={"x": {"kind": "number"}})["x"][0] == 9000
        assert stored.columns(target="x")["x"][0] == 9000

    @pytest.mark.parametrize("cells", [["007.50", "1"], ["0", "5"], ["0.5", "07"], ["-3", "07"]])
    def test_other_zeros_are_numbers(self, store, cells):
        assert store(one_column(cells)).columns()["x"] == list(map(float, cells))

    def test_long_ids_stay_apart(self, store):
        ids = [2**53, 2**53 + 1]
        assert (
            store(csv_of([["user_id", "y"], *zip(ids, [1, 2], strict=True)])).columns()["user_id"]
            == ids
        )


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("\ufeffx; y\r\n1,5; a \r\n;\r\n2;b", [["1,5", "a"], ["", ""], ["2", "b"]]),
        ('x,y,\n1,"a\nb",\n,,\n', [["1", "a\nb"]]),
        ("x,y\n", None),
        ("x,y\n1,2\nx,y\n3,4\n", None),
        ("x\n1\n\n2\n", None),
        ("x,y\n1,2,3\n", None),
        ('x,y\n1,"2\n', None),
        ('[{"x": 1, "y": 2}]', None),
    ],
)
def test_a_small_body_is_read_without_arrow_unless_there_is_more_to_say(content, rows):
    table = small_table(content.encode(), ReadOptions(), Settings())
    assert (table and table.rows) == rows

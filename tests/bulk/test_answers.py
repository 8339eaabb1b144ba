"""A job's result is what the scoring route gives for the same file."""

import csv
import gzip
import io
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.tables.csv_output import write_csv
from tests.bulk.helpers import customers, in_one_request, post, result, score, store
from tests.support.server import body, problem, warning_codes

HEADER = "id,plan,months,support_calls\n"


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode(), newline="")))


def test_a_long_file_keeps_its_order_and_sums_its_warnings(server, churn):
    lines = customers(150_000).splitlines(keepends=True)
    lines[7], lines[149_000] = "a,gold,3,1\n", "b,gold,,1\n"
    content = "".join(lines)
    scoring = score(server, churn, store(server, content), keep=["id"])
    expected, warnings = in_one_request(server, churn, content, keep="id")
    assert result(server, scoring) == expected
    assert scoring["warnings"] == warnings
    assert [warning["rows"] for warning in warnings] == [[149_000], [7, 149_000]]
    table = result(server, scoring, "parquet")
    assert table["id"].to_pylist() == [line.partition(",")[0] for line in lines[1:]]
    assert (scoring["rows"], scoring["columns"]) == (150_000, table.column_names)
    assert table["probability_yes"][-1].as_py() == float(expected.rpartition(b",")[2])


def test_kept_cells_are_as_they_were_uploaded(server, churn):
    columns = {
        "zip": [f"{at:05}" for at in range(2_000)],
        "key": [str(2**64 - 1 - at) for at in range(2_000)],
        "months": ["NA", "-999", "1e1", "+2", "", *(f"{at / 100:.2f}" for at in range(1_995))],
        "plan": ["pro"] * 2_000,
        "support_calls": ["1"] * 2_000,
    }
    content = "\n".join(map(",".join, [columns, *zip(*columns.values(), strict=True)]))
    kept = ["zip", "key", "months"]
    scoring = score(server, churn, store(server, content, missing_values=[-999]), keep=kept)
    rows, table = rows_of(result(server, scoring)), result(server, scoring, "parquet")
    for name in kept:
        assert [row[name] for row in rows] == table[name].to_pylist() == columns[name]
    assert scoring["warnings"][0]["rows"] == [1, 2, 5]


def test_a_parquet_upload_keeps_its_numbers_as_numbers(server, churn):
    ids = pa.array([2**64 - 1, None], pa.uint64())
    table = pa.table({"id": ids, "plan": ["pro"] * 2, "months": [1.5, 2], "support_calls": [0, 1]})
    pq.write_table(table, file := io.BytesIO())
    scoring = score(server, churn, store(server, file.getvalue()), keep=["id", "months"])
    assert result(server, scoring, "parquet").select([0, 1]) == table.select(["id", "months"])
    expected, _ = in_one_request(server, churn, file.getvalue(), keep=["id", "months"])
    assert result(server, scoring) == expected


def test_a_parquet_result_keeps_the_uploads_times_booleans_and_decimals(server, churn):
    count = np.arange(70_000)
    kept = {
        "seen": pa.array(count, pa.timestamp("ms", "Europe/Berlin"), mask=count % 7 == 3),
        "day": pa.array(count.astype("int32"), pa.date32()),
        "is.new": pa.array(count % 3 == 0),
        "amount": pa.repeat(Decimal("12345678901234567890.10"), len(count)),
    }
    inputs = {"plan": ["pro"] * len(count), "months": count % 9, "support_calls": count % 2}
    # The row groups end where no batch of the reader does.
    pq.write_table(pa.table(inputs | kept), file := io.BytesIO(), row_group_size=30_011)
    scoring = score(server, churn, store(server, file.getvalue()), keep=[*kept], explain=True)
    assert result(server, scoring, "parquet").select([*kept]) == pa.table(kept)


def test_a_formula_stays_text_in_csv_and_whole_in_parquet(server, churn):
    content = '=id,plan,months,support_calls\n"=HYPERLINK(""x"")",pro,3,1\n@a,pro,3,1\n-5,pro,3,1\n'
    scoring = score(server, churn, store(server, content), keep=["=id"])
    cells = ['=HYPERLINK("x")', "@a", "-5"]
    assert result(server, scoring, "parquet")["=id"].to_pylist() == cells
    written = [row["'=id"] for row in rows_of(result(server, scoring))]
    assert written == [f"'{cells[0]}", "'@a", "-5"]


@pytest.mark.parametrize(
    ("content", "read"),
    [
        (HEADER + "1,pro,3,1\n,,,\n2,basic,12%,1\n", {}),
        ("id;plan;months;support_calls\n1;pro;3,5;1\n2;pro;1.200;1\n", {"decimal": ","}),
        ("1,pro,3,1\n2,basic,4,1\n", {"names": ["id", "plan", "months", "support_calls"]}),
        ("Report\n" + HEADER + "é,pro,3,1\n" + HEADER + "2,pro,3,1\n", {"skip_rows": 1}),
        (gzip.compress((HEADER + "007,pro,3,1\n").encode()), {}),
        (json.dumps([{"id": 2**70, "plan": "pro", "months": 3, "support_calls": None}]), {}),
    ],
)
def test_a_file_is_read_as_the_route_reads_it(server, churn, content, read):
    scoring = score(server, churn, store(server, content, **read), keep=["id"])
    expected = in_one_request(server, churn, content, keep="id", **read)
    assert (result(server, scoring), scoring["warnings"]) == expected


def test_the_models_decimal_mark_wins_over_the_datasets(server):
    model = server.upload("x,y\n" + "".join(f"{x}.5,{x}.5\n" for x in range(30)), "linear", "y")
    content = "x;other\n1.200;1\n2,5;2\n"
    scoring = score(server, model["id"], store(server, content))
    predictions = result(server, scoring, "parquet")["prediction"].to_pylist()
    assert predictions == pytest.approx([1.2, 2.5])
    assert scoring["warnings"] == in_one_request(server, model["id"], content, "predict")[1]
    assert warning_codes(scoring) == ["mixed_decimal_marks"]


def every_kind_of_column(rows=240):
    random = np.random.default_rng(1)
    lines = ["size,code,opened,notes,years,count,kind,flag"]
    for at in range(rows):
        size, word = random.uniform(0, 9), ["slow", "broken", "fine"][at % 3]
        cells = [f"{size:.2f}", f"0{at % 4}", f"2024-{at % 12 + 1:02}-11", f"it was {word} today"]
        cells += [1 + at % 5, random.poisson(1 + size), at % 3, at % 3 == 0 or size > 7]
        lines.append(",".join(map(str, cells)))
    return "\n".join(lines)


KINDS = {"size": "curve", "code": "category", "opened": "date", "notes": "text"}
ALL_KINDS = {"features": [*KINDS], "columns": {n: {"kind": kind} for n, kind in KINDS.items()}}


@pytest.mark.parametrize(
    ("algorithm", "target", "spec", "route", "options"),
    [
        pytest.param(
            "logistic", "flag", ALL_KINDS, "probability", {"threshold": 0.9}, marks=pytest.mark.slow
        ),
        ("lda", "kind", {"features": ["size", "code"]}, "probability", {}),
        ("perceptron", "kind", {"features": ["size"]}, "predict", {}),
        (
            "poisson",
            "count",
            {"features": ["size"], "exposure": "years"},
            "predict",
            {"quantiles": [0.5, 0.9]},
        ),
    ],
)
def test_every_option_gives_the_routes_columns(server, algorithm, target, spec, route, options):
    content = every_kind_of_column()
    model = server.upload(content, algorithm, target, **spec)["id"]
    options = options | {"explain": True, "interval": 0.8, "keep": ["code"]}
    scoring = score(server, model, store(server, content), **options)
    expected, warnings = in_one_request(server, model, content, route, **options)
    assert (result(server, scoring), scoring["warnings"]) == (expected, warnings)
    assert result(server, scoring, "parquet").column_names == [*rows_of(expected)[0]]


def test_a_bad_row_or_a_strict_warning_fails_the_job_by_its_row(server, churn):
    content = customers(70_000) + "x,gold,3,1\n"
    failed = score(server, churn, store(server, content), strict=True)
    assert (failed["status"], failed["error"]["code"]) == ("failed", "unseen_category")
    assert "row 70001" in failed["error"]["detail"]
    failed = score(server, churn, store(server, HEADER + "1,pro,3,1\n2,pro,many,1\n"))
    assert "'many' in row 2" in failed["error"]["detail"]
    refusal = problem(server.client.get(f"/scorings/{failed['id']}/result"), 409)
    assert refusal["code"] == "scoring_failed"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"keep": ["nobody"]}, "unknown_column"),
        ({"threshold": 0.5}, "option_not_applicable"),
        ({"probability": True}, "no_probabilities"),
        ({"explian": True}, "invalid_request"),
    ],
)
def test_what_needs_no_row_is_refused_at_once(server, options, code):
    content = "x,y\n1,2\n2,4\n3,7\n4,8\n"
    model = server.upload(content, "linear", "y")["id"]
    assert problem(post(server, model, store(server, content), **options))["code"] == code


def test_a_missing_column_is_refused_at_once(server, churn):
    assert problem(post(server, churn, store(server, "a,b\n1,2\n")))["code"] == "missing_feature"


ODD_TEXT = st.text(st.sampled_from('=+-@＝ \t\r\n\0",1.e\xa0é\u2028a'), max_size=5)
FLOATS = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-1e10, 1e10)
ROW = st.tuples(ODD_TEXT | st.text(), FLOATS | st.none(), st.booleans(), st.integers(-9, 9))


@given(st.lists(ROW, min_size=1))
def test_a_csv_reader_finds_each_cell_that_was_written(rows):
    texts, floats, flags, counts = zip(*rows, strict=True)
    numbers = np.array([number or 0.0 for number in floats])
    content = write_csv("abcde", [texts, floats, flags, counts, numbers]).decode()
    header, *found = csv.reader(io.StringIO(content, newline=""))
    assert header == list("abcde")
    for (text, number, flag, count), cells in zip(rows, found, strict=True):
        assert cells[0] in (text, f"'{text}")
        assert not cells[0].lstrip().startswith(("=", "@", "＝"))
        assert (float(cells[1]) if cells[1] else None) == number
        assert cells[2:4] == [str(flag).lower(), str(count)]
        assert float(cells[4]) == (number or 0)


@pytest.mark.parametrize(("read", "x"), [({}, 1722), ({"decimal": ","}, 1.722)])
def test_an_evaluation_reads_a_stored_dataset_as_a_scoring_job_does(server, read, x):
    model = server.upload("x,y\n0.5,1\n1.5,3\n2.5,5\n4000.5,8001\n", "linear", "y")["id"]
    dataset = store(server, "x;y\n1,722;0\n2,5;5\n", **read)
    scoring = score(server, model, dataset)
    predictions = result(server, scoring, "parquet")["prediction"].to_pylist()
    assert predictions == pytest.approx([2 * x, 5])
    found = body(server.client.post(f"/models/{model}/evaluate", json={"dataset_id": dataset}))
    assert found["metrics"]["mae"] == pytest.approx(x)
    assert found["warnings"] == scoring["warnings"]

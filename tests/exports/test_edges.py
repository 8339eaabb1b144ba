"""Predictors built by hand, to reach the corners where the engines differ from each other."""

import sqlite3
from itertools import combinations

import duckdb
import numpy as np
import psycopg
import pytest

from app.export.onnx_model import to_onnx
from app.export.sql import to_sql
from models_core.errors import DataError
from models_core.predictor import Calibration, KernelMap
from tests.exports.engines import assert_agree, onnx_session, score_onnx
from tests.exports.predictors import SLOPED, category, number, predictor, records, served
from tests.training.support import fitted

HOSTILE = "a\"b'; DROP TABLE data; -- \\ %s ? $1 日本"


def kernel(kind):
    landmarks = np.random.default_rng(1).normal(size=(7, 3)).tolist()
    return KernelMap(
        type=kind, gamma=0.3, degree=3, center=[0.1] * 3, scale=[1.7] * 3, landmarks=landmarks
    )


def wide(inputs):
    names = [f"x{n}" for n in range(inputs)]
    values = np.random.default_rng(2).normal(size=(inputs, 3)).round().astype(int).tolist()
    return [number(name) for name in names], records(**dict(zip(names, values, strict=True)))


EXTREMES = records(x=[0.0, 1e-9, 0.5, -3, 40, -40, 600, -600, 800, -800, 1e6, -1e6, 1e30, None])
MIXED = records(x=[1.5, None, -2, 0, 900], c=["a", "b", "new", None, "C"])
THREE = ["u", "v", "w"]
WIDE_INPUTS, WIDE_ROWS = wide(46)
WIDE_PAIRS = [list(pair) for pair in combinations(range(46), 2)]
MANY_LEVELS = [f"level {n}" for n in range(1_200)]

CASES = {
    "integers do not overflow or divide as integers": (
        predictor(number(), products=[[0, 0], [0, 0, 0, 0]]),
        records(x=[2_000_000_000, 3, -7, None]),
    ),
    "letter case and spaces": (
        predictor(category("", "New York", "pro", "École", "Москва", "Straße")),
        records(c=[" new york ", "PRO", "", " ", None, "ÉCOLE", "école", "москва", "STRASSE", "x"]),
    ),
    "levels that differ in case alone": (
        predictor(category("A", "a", "b", "É", "é")),
        records(c=["A", "a", " A", "B", "É", "é", None]),
    ),
    "pooled levels": (
        predictor(category("a", "b", "(other)", pooled=["Rare", "7"])),
        records(c=["a", "rare", "7", "7.0", "(other)", "new"]),
    ),
    "levels stored as integers": (
        predictor(category("-2", "0", "007", "10", "100")),
        records(c=[-2, 0, 7, 10, 100, 1, 1000, None]),
    ),
    "levels stored as floats": (
        predictor(category("-0.5", "0", "1", "1.50", "10")),
        records(c=[-0.5, 0.0, 1.0, 1.5, 10.0, 100.0, 0.1, None]),
    ),
    "levels that only look like numbers": (
        predictor(category("0", "1-2", "3", "v1")),
        records(c=["1-2", "3-4", "e", ".", "-", "3", "v1.0", ""]),
    ),
    "levels stored as booleans": (
        predictor(category("false", "true")),
        records(c=[True, False, None]),
    ),
    "levels of every sort, whose reading SQLite's small parser must hold": (
        predictor(category("1.1", "1.10", "31/01/2024", "2024-01-31", "NA", "yes", "é%\\", "9:00")),
        records(c=["1.10", "31/01/2024", "NA", "yes", "é%\\", "new"]),
    ),
    "a single level": (predictor(category("a"), number(), products=[[0, 0]]), MIXED),
    "hostile names": (
        predictor(category("a", HOSTILE, name=HOSTILE), number("x1"), number("value1"),
                  classes=[HOSTILE, "b"], link="logistic"),
        records(**{HOSTILE: [HOSTILE, "a", "z"]}, x1=[9, -9, None], value1=[1, 2, 3]),
    ),
    "products with levels": (
        predictor(number(), category("a", "b", "c"), products=[[0, 0], [0, 1], [0, 0, 2]]),
        MIXED,
    ),
    "extreme scores, two classes": (
        predictor(number(), classes=[0, 1], link="logistic", **SLOPED), EXTREMES,
    ),
    "extreme scores, softmax": (predictor(number(), classes=THREE, link="softmax"), EXTREMES),
    "every class unlikely, or every one sure": (
        predictor(number(), classes=THREE, link="logistic", coefficients=[[1], [1.5], [2]]),
        EXTREMES,
    ),
    **{
        f"threshold {cut}": (
            predictor(number(), classes=[False, True], link="logistic", threshold=cut, **SLOPED),
            EXTREMES,
        )
        for cut in (0, 0.7, 1)
    },
    "a score of exactly zero": (
        predictor(number(), classes=[0.5, 2], link="sign", **SLOPED), EXTREMES[2:3] + EXTREMES[:1],
    ),
    "tied scores": (
        predictor(number(), classes=THREE, link="sign", intercepts=[0, 0, 0],
                  coefficients=[[1], [2], [2]]),
        EXTREMES,
    ),
    "calibration": (
        predictor(number(), classes=THREE, link="logistic",
                  calibration=Calibration(slopes=[2, -0.5, 1], offsets=[-1, 0, 3])),
        EXTREMES,
    ),
    "labels that differ in case alone": (
        predictor(number(), classes=["A", "a", "b"], link="softmax"), EXTREMES,
    ),
    "long labels": (
        predictor(number(), classes=["x" * 70 + "1", "x" * 70 + "2"], link="logistic"), EXTREMES,
    ),
    "rbf kernel": (predictor(number(), category("a", "b", "c"), kernel=kernel("rbf")), MIXED),
    "polynomial kernel": (
        predictor(number(), category("a", "b", "c"), kernel=kernel("polynomial")), MIXED,
    ),
    "more terms than an expression may be deep": (
        predictor(*WIDE_INPUTS, products=WIDE_PAIRS), WIDE_ROWS,
    ),
    "many levels": (predictor(category(*MANY_LEVELS)), records(c=["level 1199", "LEVEL 5", "z"])),
    "many classes": (predictor(number(), classes=list(range(100)), link="softmax"), EXTREMES),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_sql_agrees_with_the_scorer(database, case):
    model, rows = CASES[case]
    assert_agree(database.score(to_sql(model, "data"), rows), served(model, rows), 1e-11)


@pytest.mark.parametrize("case", CASES)
def test_onnx_agrees_with_the_scorer(case):
    model, rows = CASES[case]
    assert_agree(score_onnx(to_onnx(model), rows), served(model, rows), 1e-11)


def test_sql_reads_decimal_columns(database):
    model = predictor(number(), category("1", "2.5", "30"), products=[[0, 0], [0, 1]])
    rows = records(x=[1.25, 12345.5, None, 0], c=[1, 2.5, 30, 3])
    types = {"x": "DECIMAL(12, 2)", "c": "DECIMAL(6, 2)"}
    assert_agree(
        database.score(to_sql(model, "data"), rows, types=types), served(model, rows), 1e-11
    )


def test_sql_reads_numbers_in_a_text_column_and_gives_null_for_other_text(database):
    cells = ["1.5", " 2 ", "1e2", "", " ", "NA", "NaN", "?", "about 5", "1,200"]
    predictions, _ = database.score(to_sql(predictor(number(), **SLOPED), "data"), records(x=cells))
    assert predictions == [1.5, 2, 100, *[0.25] * 5, None, None]


@pytest.mark.parametrize(
    ("classes", "link"),
    [([0, 1], "logistic"), ([0, 1], "sign"), (THREE, "softmax"), (THREE, "sign")],
)
def test_sql_gives_no_class_to_a_row_that_it_cannot_read(database, classes, link):
    sql = to_sql(predictor(number(), classes=classes, link=link), "data")
    assert set(map(tuple, database.select(sql, records(x=["five"])).values())) == {(None,)}


def test_sql_fails_on_a_table_without_the_column(database):
    with pytest.raises((sqlite3.Error, psycopg.Error, duckdb.Error), match="c"):
        database.select(to_sql(predictor(category("a", "b")), "data"), records(other=["a"]))


def test_sql_keeps_columns_of_an_oddly_named_table(database):
    model = predictor(number("score1"), classes=["no", "yes"], link="logistic", **SLOPED)
    sql = to_sql(model, HOSTILE, keep=["x1", "score1"])
    columns = database.select(sql, records(x1=["p", "q"], score1=[-1, 1]), table=HOSTILE)
    assert list(columns) == ["x1", "score1", "prediction", "probability_no", "probability_yes"]
    assert list(columns.values())[:3] == [["p", "q"], [-1, 1], ["no", "yes"]]


def test_sql_reads_a_table_in_a_schema_and_nests_in_another_query(database):
    table = "public.data" if database.kind == "postgresql" else "main.data"
    sql = f"SELECT SUM(prediction) AS total FROM ({to_sql(predictor(number(), **SLOPED), table)}) s"
    assert database.select(sql, records(x=[1, 2])) == {"total": [3]}


def test_sql_of_a_model_without_features_gives_its_intercept(database):
    sql = to_sql(predictor(intercepts=[4]), "data")
    assert database.select(sql, records(other=[1, 2])) == {"prediction": [4, 4]}


@pytest.mark.parametrize(
    ("export", "words"),
    [
        (lambda: to_sql(predictor(category("a", "b\0")), "t"), "SQL cannot express the NUL"),
        (lambda: to_sql(predictor(number()), "schema."), "an empty name"),
        (lambda: to_sql(predictor(*wide(1_601)[0]), "t"), "1,600 columns"),
        (
            lambda: to_sql(predictor(*wide(600)[0], classes=[*range(90)], link="sign"), "t"),
            "50,000 coefficients",
        ),
        (lambda: to_sql(predictor(number()), "t", ["Prediction"]), "also a column of the result"),
        (lambda: to_sql(predictor(number(), classes=[1, "a"], link="sign"), "t"), "mixed types"),
        (lambda: to_onnx(predictor(number(), classes=[1, 2**63], link="sign")), "beyond 64 bits"),
        (lambda: to_onnx(predictor()), "ONNX cannot express a model without features"),
    ],
)
def test_what_a_format_cannot_express_is_refused_by_name(export, words):
    with pytest.raises(DataError, match=words):
        export()


@pytest.mark.parametrize("rows", [0, 2])
def test_onnx_scores_no_rows_and_rows_of_nothing_but_blanks(rows):
    session = onnx_session(to_onnx(predictor(category("", "b"), intercepts=[3])))
    assert session.run(None, {"c": np.full((rows, 1), "", dtype=object)})[0].tolist() == [3] * rows


@pytest.fixture(scope="module")
def date():
    columns = {"d": [f"2024-01-{day:02}" for day in range(1, 29)], "y": range(28)}
    return fitted(columns, "linear", columns={"d": {"kind": "date"}}).predictor.inputs[0]


UNREADABLE = records(x=[0, 0, np.inf], c=["a", "ａ", "a"], d=["soon", "2024-01-31", "2024-01-31"])


@pytest.mark.parametrize("link", ["logistic", "sign"])
@pytest.mark.parametrize("classes", [["no", "yes"], THREE, [0.5, 1.5], [0, 1], [False, True]])
def test_onnx_gives_no_class_to_a_row_that_it_cannot_read(date, classes, link):
    content = to_onnx(predictor(number(), category("a", "b"), date, classes=classes, link=link))
    for row in UNREADABLE:
        rows = [UNREADABLE[1] | {"c": "a"}, row]
        if isinstance(classes[0], int):
            with pytest.raises(Exception, match="a cell is unreadable"):
                score_onnx(content, rows)
            continue
        predictions, probabilities = score_onnx(content, rows)
        assert [label in classes for label in predictions] == [True, False]
        assert link == "sign" or np.isnan(probabilities[1]).all()


def test_onnx_renames_a_feature_that_has_an_outputs_name():
    session = onnx_session(to_onnx(predictor(number("prediction"), number("prediction_"))))
    assert [tensor.name for tensor in session.get_inputs()] == ["prediction__", "prediction_"]

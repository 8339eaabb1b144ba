"""Labels that a float would confuse, and numbers that stand for a missing value."""

import numpy as np
import pytest

from app.settings import Settings
from app.tables.readers import json_rows
from app.tables.store.dataset import column_profiles, training_notices, with_sentinels
from models_core.columns.levels import class_finder
from models_core.errors import DataError
from models_core.spec_checks import check_spec
from tests.tables.helpers import FORMATS, advised, csv_of, parquet_of, refused, score_file

LONG = [2234567890123456789, 2234567890123456700]


def table(cells):
    return [["x", "y"], *([cell, at % 2] for at, cell in enumerate(cells))]


@pytest.mark.parametrize(
    ("form", "cells", "labels"),
    [
        ("csv", ["1.1", "1.10"], ["1.1", "1.10"]),
        ("json", ["1.1", "1.10"], ["1.1", "1.10"]),
        ("xlsx", [1.1, "1.10"], ["1.1", "1.10"]),
        ("csv", LONG, LONG),
        ("parquet", LONG, LONG),
        ("json", [*LONG, 0.5], [*map(str, LONG), "0.5"]),
        ("json", [10**30, 10**30 + 1], [10**30, 10**30 + 1]),
    ],
)
def test_labels_are_never_compared_through_a_float(store, form, cells, labels):
    stored = store(FORMATS[form](table(cells * 4)), f"data.{form}")
    spec = stored.spec(algorithm="logistic", target="x")
    profiles = column_profiles(stored.profile, spec)
    check_spec(spec, profiles, Settings().limits, rows=stored.profile.rows)
    assert profiles[0].distinct == len(labels)
    assert stored.columns(algorithm="logistic", target="x")["x"] == labels * 4
    assert stored.columns(categorical=["x"])["x"] == labels * 4


def test_a_typed_label_and_its_text_stay_apart_across_batches(store, monkeypatch):
    monkeypatch.setattr(json_rows, "batch_rows", lambda columns: 2)
    stored = store(FORMATS["json"](table([1.1, 1.1, "1.10", "1.10"])))
    assert stored.columns(algorithm="logistic", target="x")["x"] == ["1.1", "1.1", "1.10", "1.10"]


def test_a_target_spelled_in_two_ways_gets_a_warning_that_names_them(store):
    stored = store(csv_of(table(["0", "1"] * 4 + ["0.0", "1.0"] * 4)))
    (notice,) = training_notices(stored.profile, stored.spec(algorithm="logistic", target="x"))
    assert (notice.code, notice.columns) == ("similar_levels", ["x"])
    assert "'0' and '0.0'; '1' and '1.0'" in notice.message
    assert stored.warnings(target="x") == stored.warnings(algorithm="logistic") == []


@pytest.mark.parametrize(
    ("form", "mixed", "clean"),
    [
        ("csv", ["true", "0", "1", "false", ""], ["true", "false", "true", "false", ""]),
        ("csv", ["1", "0.0", "True", "0"], ["True", "False", "True", "False"]),
        ("csv", ["FALSE", "1"], ["FALSE", "TRUE"]),
        ("json", [1, 0, True, False, None], [True, False, True, False, None]),
        ("xlsx", [True, 0, 1, False], [True, False, True, False]),
    ],
)
def test_ones_and_zeros_among_true_and_false_give_the_clean_file(store, form, mixed, clean):
    ours, wanted = (store(FORMATS[form](table(cells * 4))) for cells in (mixed, clean))
    assert ours.profile == wanted.profile
    for fields in ({"algorithm": "logistic", "target": "x"}, {}):
        assert ours.columns(**fields) == wanted.columns(**fields)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("step", [1, -1])
def test_a_file_that_changes_its_flags_halfway_trains_and_scores_two_classes(store, step):
    content = csv_of(table((["1", "0", "0"] * 400 + ["true", "false", "false"] * 400)[::step]))
    stored = store(content)
    model = stored.train(algorithm="logistic", target="x")
    assert model.predictor.classes == ["false", "true"]
    labels = score_file(content, model.predictor, spec=model.spec).table.coded["x"]
    found = class_finder(model.predictor.classes).recode(labels)
    assert np.bincount(found).tolist() == [1600, 800]


def test_other_numbers_among_true_and_false_are_left_alone(store):
    assert store(csv_of(table(["true", "false", "1", "2"] * 9))).types["x"] == "text"
    assert store(csv_of(table(["true", "false", "100%", "0"] * 9))).types["x"] == "text"


@pytest.mark.parametrize("others", [["1", "0"], ["TRUE", "FALSE"], ["Y", "N"]])
def test_a_target_with_yes_and_no_in_two_spellings_is_refused(store, others):
    stored = store(csv_of(table(["yes", "no", *others] * 9)))
    with refused("similar_levels", "'yes' and 'no' and also", "`columns.x.kind`"):
        stored.columns(algorithm="logistic", target="x")
    stated = stored.columns(algorithm="logistic", target="x", columns={"x": {"kind": "category"}})
    assert len(set(stated["x"])) == 4


def with_code(values, code, every=10):
    return [code if at % every == 3 else value for at, value in enumerate(values)]


READINGS = np.random.default_rng(0).uniform(1, 900, 200).round(1).tolist()


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("values", "code", "every"),
    [
        (READINGS, -200, 10),
        (READINGS, -999, 200),
        (READINGS, 9999, 10),
        (READINGS, -1, 10),
        (READINGS, -999.25, 10),
        ([value / 20 - 5 for value in READINGS], -200, 10),
        ([value / 20 - 5 for value in READINGS], 999.9, 50),
        ([1, 2, 3, 4, 5, 6, 7] * 20, 99, 10),
    ],
)
def test_a_code_for_a_blank_is_trained_and_scored_as_a_blank(store, form, values, code, every):
    content = FORMATS[form](table(with_code(values, code, every)))
    stored = store(content)
    (notice,) = stored.profile.warnings
    assert (notice.code, notice.columns) == ("sentinel_value", ["x"])
    assert advised(notice.message) == {"missing_values": [code]}
    sentinels = with_sentinels(stored.profile, stored.spec()).sentinels
    assert sentinels == {"x": [code]}
    assert stored.columns(sentinels=sentinels)["x"] == with_code(values, None, every)
    assert stored.train(sentinels=sentinels).predictor.inputs[0].rules.is_code(code)
    assert stored.columns(sentinels={"x": []})["x"] == with_code(values, code, every)
    assert stored.warnings(sentinels={"x": []}) == []
    assert stored.warnings(categorical=["x"]) == []
    mended = store(content, missing_values=[code])
    assert (mended.columns()["x"], mended.warnings()) == (with_code(values, None, every), [])


@pytest.mark.parametrize(
    "values",
    [
        list(range(100)) * 3,
        list(range(-3, 8)) * 9,
        [-1, 0, 1] * 30,
        [-1, 1] * 30,
        [9, 19, 99] * 30,
        list(range(-200, 300, 100)) * 9,
        [*READINGS, -2],
        [*READINGS, 999],
        [*READINGS, -100],
        [*READINGS, *[-1] * 800],
        [*[0] * 900, *range(1_000, 41_000, 1_000), 99_999, 99_999],
        [value - 450 for value in with_code(READINGS, 250)],
    ],
)
def test_ordinary_extremes_get_no_warning(store, values):
    assert store(csv_of(table(values))).warnings() == []


@pytest.mark.parametrize(
    ("name", "values", "code"),
    [
        ("price", [9, 19, 29, 49, 59] * 20, 999),
        ("x", list(range(50)) * 2, -1),
        ("x", range(18, 70), 99),
        ("x", READINGS[:10], -200),
    ],
)
def test_a_number_that_may_be_real_is_refused_until_the_request_says(store, name, values, code):
    stored = store(csv_of([[name, "y"], *table(with_code(values, code))[1:]]))
    with pytest.raises(DataError, match=rf"`sentinels`.*\[{code}\].*\[\]"):
        with_sentinels(stored.profile, stored.spec())
    for listed in ([], [code]):
        spec = with_sentinels(stored.profile, stored.spec(sentinels={name.upper(): listed}))
        assert spec.sentinels == {name: listed}
        assert training_notices(stored.profile, spec) == []


@pytest.mark.usefixtures("small_pieces")
def test_codes_are_judged_over_the_whole_file(store):
    early = with_code(READINGS * 3, 9999)
    assert store(csv_of(table(early))).warnings() == ["sentinel_value"]
    assert store(csv_of(table([*early, 12_000]))).warnings() == []


@pytest.mark.parametrize("read", [{}, {"decimal": ","}])
def test_a_declared_code_is_matched_under_the_columns_decimal_mark(store, read):
    content = csv_of(table(["9,999", "9.999", "1,5", "9999,0"]), delimiter=";")
    assert store(content, missing_values=[9999], **read).columns()["x"] == [9.999, None, 1.5, None]


def test_a_declared_code_is_matched_exactly_in_typed_columns(store):
    content = parquet_of({"id": LONG, "y": [float("inf"), 2]})
    columns = store(content, missing_values=[str(LONG[0]), "inf"]).columns(categorical=["id"])
    assert columns == {"id": [None, LONG[1]], "y": [None, 2]}

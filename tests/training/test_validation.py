"""The test rows and folds: at random, by time, by group, or from a separate dataset."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression

from models_core import DataError, Table, train
from models_core.blocks import LocalBlocks, MemoryBudget
from models_core.splits import EVERY_ROW, TEST, TRAIN, RandomSplit
from models_core.table import ColumnProfile
from models_core.training import train as train_module
from models_core.training import validation
from tests.training.support import (
    assert_same_model,
    customers,
    fitted,
    in_blocks,
    refusal,
    spec_of,
    warned,
)

BY_TIME, BY_GROUP = {"time": "t"}, {"group": "g"}


def drifting(rows, distinct, seed=0):
    """Rows in no order, whose target bends away from a line as time goes on."""
    random = np.random.default_rng(seed)
    t, x = random.integers(0, distinct, rows).astype(float), random.normal(size=rows)
    return {"t": t, "x": x, "y": x + 5 * (t / distinct) ** 2 + random.normal(0, 0.1, rows)}


def as_dates(days, pattern="%d/%m/%Y"):
    return [day.strftime(pattern) for day in (days + 19_000).astype("datetime64[D]").tolist()]


@pytest.fixture
def parts(monkeypatch):
    """Gives the plan of a training, and the positions of the rows of every part that it has."""

    def observe(columns, algorithm, **fields):
        seen = {}

        def assemble(data, *args):
            split, parts = data.split, [EVERY_ROW, TRAIN, TEST]
            for whole in (EVERY_ROW, TRAIN):
                folds = split.without_each_fold(whole, "selection")
                parts += [*folds, *(fold.complement() for fold in folds)]
                parts += split.earlier_and_later(whole) or []
            for part in parts:
                seen[part] = np.concatenate(list(data.rows(part, []).map(lambda r: r.positions)))
                assert len(seen[part]) == split.count(part)
            seen["split"] = split
            return original(data, *args)

        monkeypatch.setattr(train_module, "assemble", assemble)
        train(in_blocks(columns, 700), spec_of(algorithm, **fields))
        return seen.pop("split"), seen

    original = train_module.assemble
    return observe


@pytest.mark.parametrize("distinct", [12, 400, 10**9])
@pytest.mark.parametrize("sampled", [10**6, 1500])
def test_held_rows_are_later_than_all_their_training_rows(parts, monkeypatch, distinct, sampled):
    monkeypatch.setattr(validation, "SAMPLED_ORDERS", sampled)
    columns = drifting(3000, distinct)
    split, rows = parts(columns, "linear", validation=BY_TIME)
    pairs = [(TRAIN, TEST)]
    for whole in (EVERY_ROW, TRAIN):
        folds = split.without_each_fold(whole, "selection")
        assert len(folds) >= 4
        assert set(rows[folds[-1]]) | set(rows[folds[-1].complement()]) == set(rows[whole])
        pairs += [(fold, fold.complement()) for fold in folds] + [split.earlier_and_later(whole)]
    for earlier, later in pairs:
        assert columns["t"][rows[earlier]].max() < columns["t"][rows[later]].min()
    assert len(rows[TRAIN]) + len(rows[TEST]) == 3000
    is_exact = distinct > 3000 and sampled > 3000
    assert len(rows[TEST]) == pytest.approx(600, abs=0 if is_exact else 50 + 1500 / distinct)


@pytest.mark.parametrize("groups", [10, 150, 5000])
def test_no_group_is_on_both_sides_and_each_class_gets_its_share(parts, groups):
    random = np.random.default_rng(groups)
    group = random.integers(0, groups, 3000)
    labels = np.where(group % 5 < 2, "ill", "well")
    columns = {"g": [f"p{at}" for at in group], "x": random.normal(size=3000), "y": labels.tolist()}
    split, rows = parts(columns, "logistic", validation=BY_GROUP)
    pairs = [(TRAIN, TEST)]
    for whole in (EVERY_ROW, TRAIN):
        folds = split.without_each_fold(whole, "selection")
        held = np.concatenate([rows[fold.complement()] for fold in folds])
        assert (len(folds), sorted(held)) == (5, sorted(rows[whole]))
        pairs += [(fold, fold.complement()) for fold in folds]
    for fitting, held in pairs:
        assert not set(group[rows[fitting]]) & set(group[rows[held]])
    for label in ("ill", "well"):
        share = (labels[rows[TEST]] == label).sum() / (labels == label).sum()
        assert share == pytest.approx(0.2, abs=0.01 + 1 / groups)


@pytest.mark.parametrize("groups_last", [False, True])
def test_with_time_and_group_held_rows_are_both_later_and_of_other_groups(parts, groups_last):
    columns, random = drifting(3000, 400), np.random.default_rng(1)
    times = columns["t"]
    group = random.integers(0, 12, 3000) if groups_last else times + random.integers(0, 9, 3000)
    split, rows = parts(columns | {"g": group}, "linear", validation=BY_TIME | BY_GROUP)
    pairs = [(TRAIN, TEST)]
    for whole in (EVERY_ROW, TRAIN):
        pairs += [(fold, fold.complement()) for fold in split.without_each_fold(whole, "")]
        pairs.append(split.earlier_and_later(whole))
    for earlier, later in pairs:
        assert times[rows[earlier]].max() < times[rows[later]].min()
        assert not set(group[rows[earlier]]) & set(group[rows[later]])
    sizes = [len(rows[part]) for part in (EVERY_ROW, TRAIN, TEST)]
    assert sizes == pytest.approx([3000, 1600, 200] if groups_last else [3000, 2370, 600], abs=50)


def test_test_metrics_and_intervals_are_those_of_a_fit_on_the_earlier_rows():
    columns = drifting(500, 10**9)
    model = fitted(columns, "linear", validation=BY_TIME)
    matrix, y = np.column_stack([columns["t"] / 1e9, columns["x"]]), columns["y"]
    earlier, later = np.split(np.argsort(columns["t"]), [400])
    errors = y[later] - LinearRegression().fit(matrix[earlier], y[earlier]).predict(matrix[later])
    assert model.predictor.features == ["t", "x"]
    assert model.metrics.test.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    # The later rows all lie to one side of the fit, and the next ones may lie to the other.
    row = Table.from_columns({"t": [columns["t"].max() + 0.2 * np.ptp(columns["t"])], "x": [0.0]})
    reach = model.scorer().intervals(row, 0.8)[0] - model.scorer().predict(row)
    assert np.abs(reach) == pytest.approx([np.quantile(np.abs(errors), 0.8)] * 2, rel=0.3)


def train_with_dates(columns, **fields):
    types = {name: "date" if name == "t" else "number" for name in columns}
    profiles = [ColumnProfile(name=name, type=kind, missing=0) for name, kind in types.items()]
    return train(in_blocks(columns, 70), spec_of("linear", **fields), profiles=profiles)


def test_dates_split_like_their_days():
    columns = drifting(300, 400)
    by_days = fitted(columns, "linear", validation=BY_TIME, exclude=["t"])
    dated = columns | {"t": as_dates(columns["t"])}
    model = train_with_dates(dated, validation=BY_TIME)
    assert model.predictor.features == ["x"]
    assert model.metrics.test.rmse == pytest.approx(by_days.metrics.test.rmse)


def test_a_separate_dataset_is_read_in_the_format_that_training_settled():
    columns = drifting(300, 400)
    dated = Table.from_columns(columns | {"t": as_dates(columns["t"])})
    other = {"t": [f"{day:02}/06/2022" for day in range(1, 11)], "x": [0] * 10, "y": [1] * 10}
    spec = spec_of("linear", columns={"t": {"kind": "date"}}, validation=BY_TIME)
    model = train(dated, spec, test_data=Table.from_columns(other))
    in_iso = other | {"t": [f"2022-06-{day:02}" for day in range(1, 11)]}
    errors = 1 - np.array(model.scorer().predict(Table.from_columns(in_iso)))
    assert model.metrics.test.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_a_time_that_is_no_date_is_named_by_row():
    columns = drifting(30, 400)
    columns["t"] = [*as_dates(columns["t"])[:-1], "soon"]
    assert "Row 30, column 't'" in refusal(columns, "linear", validation=BY_TIME).detail


def test_years_that_are_categories_still_give_the_order():
    columns = drifting(200, 5)
    model = fitted(columns, "linear", validation=BY_TIME, categorical=["t"])
    assert model.metrics.test.rows == (columns["t"] == 4).sum()


def test_rows_with_no_time_train_the_model_but_not_its_test():
    columns = drifting(200, 10**9)
    whole = fitted(columns, "linear", validation=BY_TIME, features=["x"])
    more = {"t": [np.nan] * 20, "x": [0] * 20, "y": [1e3] * 20}
    columns = {name: np.append(values, more[name]) for name, values in columns.items()}
    model = fitted(columns, "linear", validation=BY_TIME, features=["x"])
    assert model.metrics.test.rmse == pytest.approx(whole.metrics.test.rmse)
    assert (model.metrics.train.rows, warned(model)["missing_time"]) == (220, ["t"])


def test_a_class_that_comes_late_is_named_and_the_remedy_works():
    y = ["a", "b"] * 45 + ["a", "b", "new", "a", "new"] * 2
    columns = {"t": range(100), "x": np.random.default_rng(0).normal(size=100), "y": y}
    model = fitted(columns, "logistic", validation=BY_TIME)
    assert model.metrics.test is None
    assert "'new'" in next(n.message for n in model.warnings if n.code == "not_tested")
    lowered = BY_TIME | {"test_fraction": 0.05}
    assert fitted(columns, "logistic", validation=lowered).metrics.test.rows == 5


def test_a_group_is_a_feature_only_on_request_and_cannot_leak():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 10)
    y = random.normal(size=40)[group] + random.normal(0, 0.1, 400)
    columns = {"g": [f"p{at}" for at in group], "x": random.normal(size=400), "y": y}
    assert fitted(columns, "linear").metrics.test.r2 > 0.9
    assert fitted(columns, "linear", validation=BY_GROUP).predictor.features == ["x"]
    model = fitted(columns, "linear", validation=BY_GROUP, features=["g", "x"])
    assert (model.predictor.features, model.metrics.test.rows) == (["g", "x"], 80)
    assert model.metrics.test.r2 < 0.1


def test_two_groups_give_a_test_but_no_folds_within_it():
    columns = {"g": [1, 2] * 20, "x": range(40), "y": np.sin(np.arange(40))}
    assert fitted(columns, "linear", validation=BY_GROUP).metrics.test.rows == 20
    assert "not_tested" in warned(
        fitted(columns, "linear", validation=BY_GROUP, options={"l2": "auto"})
    )
    by_class = columns | {"y": ["a", "b"] * 20}
    assert warned(fitted(by_class, "logistic", validation=BY_GROUP))["not_tested"] == ["g"]


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"time": "same"}, "cannot_split"),
        ({"group": "same"}, "cannot_split"),
        ({"time": "t", "random": True}, "option_not_applicable"),
        ({"time": "y"}, "column_used_twice"),
        ({"group": "nowhere"}, "unknown_column"),
        ({"dataset_id": "other"}, "option_not_applicable"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(asked, code):
    columns = drifting(50, 50) | {"same": [1] * 50}
    assert refusal(columns, "linear", validation=asked).code == code


@pytest.mark.parametrize("asked", [{"time": "age"}, BY_GROUP])
@pytest.mark.slow
def test_neither_block_size_nor_reloading_changes_the_model(asked):
    columns = customers(400, classes=3) | {
        "g": [f"g{at % 37}" if at % 9 else "" for at in range(400)]
    }
    spec = spec_of("logistic", weight="w", validation=asked, options={"l2": "auto"})
    reloaded = LocalBlocks(in_blocks(columns, 150).in_one_place(list), MemoryBudget(0))
    assert_same_model(train(reloaded, spec), train(in_blocks(columns, 400), spec), 1e-5)


def test_a_separate_dataset_tests_the_model_itself():
    columns, other = customers(300), customers(120, seed=1)
    other["age"][0] = np.nan
    shuffled = {name.upper(): other[name] for name in ("y", "spend", "plan", "age")}
    spec = spec_of("linear", weight="w", options={"l2": "auto"})
    model = train(Table.from_columns(columns), spec, test_data=in_blocks(shuffled, 50))
    errors = other["y"] - model.scorer().predict(Table.from_columns(other))
    assert model.metrics.test.rows == 120
    assert model.metrics.test.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    scorer, tested = model.scorer(), Table.from_columns(other)
    (low, high), actual = scorer.intervals(tested, 0.8).T, other["y"]
    assert np.mean((low <= actual) & (actual <= high)) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"age": None}, "no column 'age'"),
        ({"y": ["c0", "c1", "c9"]}, "Row 3 has the class 'c9'"),
        ({"age": [1, "old", 3]}, "Row 2, column 'age'"),
        ({"y": ["", "", ""]}, "No row has a value"),
    ],
)
def test_a_fault_in_the_separate_dataset_is_blamed_on_it(change, words):
    other = {
        name: cells
        for name, cells in (customers(3, classes=2) | change).items()
        if cells is not None
    }
    table = Table.from_columns(customers(100, classes=2))
    with pytest.raises(DataError, match=f"In the test dataset: .*{words}"):
        train(table, spec_of("logistic"), test_data=Table.from_columns(other))


def mask(split, part, classes):
    return split.mask(part, classes, split.places(classes, 0 * split.sizes))


@settings(max_examples=40)
@given(st.lists(st.integers(1, 90), min_size=1, max_size=5), st.integers(2, 7), st.integers(0, 99))
def test_parts_are_apart_complete_and_stratified(sizes, folds, seed):
    sizes = np.array([40, *sizes])
    classes = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    split = RandomSplit.plan(sizes, 0.25, folds, seed)
    test, train = mask(split, TEST, classes), mask(split, TRAIN, classes)
    assert (test ^ train).all()
    assert (np.abs(np.bincount(classes, test) - sizes / 4) < 1).all()

    trained = np.bincount(classes, train)
    times_held = np.zeros(len(classes))
    for part in split.without_each_fold(TRAIN, "selection"):
        fitting, held = mask(split, part, classes), mask(split, part.complement(), classes)
        assert (fitting.astype(int) + held == train).all()
        assert (fitting.sum(), held.sum()) == (split.count(part), split.count(part.complement()))
        assert np.bincount(classes, fitting).all()
        assert (np.abs(np.bincount(classes, held) - trained / folds) < 1).all()
        times_held += held
    assert (times_held == train & (trained[classes] > 1)).all()


def test_every_row_and_pair_of_rows_is_as_likely_to_be_tested():
    sizes, classes = np.array([100]), np.zeros(100, dtype=np.intp)
    masks = np.array(
        [mask(RandomSplit.plan(sizes, 0.2, 5, seed), TEST, classes) for seed in range(1000)]
    )
    assert stats.chisquare(masks.sum(axis=0)).pvalue > 0.01
    correlations = np.corrcoef(masks.T)[np.triu_indices(100, 1)]
    assert np.abs(correlations).max() < 0.16


def test_too_few_rows_give_no_test_and_a_lone_row_is_named():
    model = fitted({"x": [1, 2, 3, 5, 4, 6, 7, 8, 9], "y": list("aaaabbbbc")}, "logistic")
    assert model.metrics.test is None
    assert len(model.predictor.intercepts) == 3
    assert "'c'" in next(n.message for n in model.warnings if n.code == "class_not_tested")


def test_a_lone_row_stays_in_every_fit():
    x = np.random.default_rng(0).normal(size=61)
    columns = {"x": x, "y": ["a", "b"] * 30 + ["c"]}
    model = fitted(columns, "logistic", options={"l2": "auto"})
    assert np.sum(model.metrics.test.confusion_matrix, axis=1).tolist() == [6, 6, 0]
    assert "class_not_tested" in warned(model)


def test_cross_validation_on_too_few_rows_names_the_option():
    error = refusal({"x": [1, 2, 3], "y": [1, 2, 4]}, "linear", options={"l2": "auto"})
    assert (error.code, "options.l2" in error.detail) == ("too_few_rows", True)


def test_a_test_fit_that_fails_costs_only_the_test_metrics():
    columns = {"x": range(10), "y": [1, 3, 2, 5, 4, 7, 6, 9, 8, 11]}
    model = fitted(columns, "linear", options={"l2": "auto"}, validation={"test_fraction": 0.8})
    assert model.metrics.test is None
    assert "not_tested" in warned(model)

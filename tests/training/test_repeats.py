"""Rows that repeat beyond chance count once. Those that repeat by nature all count."""

import numpy as np
import pytest

from models_core import DataError, Table, train
from models_core.blocks import LocalBlocks, MemoryBudget
from models_core.features.rows import as_blocks
from models_core.options import Limits
from models_core.splits import EVERY_ROW, TEST, TRAIN
from models_core.training import repeats
from models_core.training.train import training_data
from tests.training.support import assert_same_model, fitted, in_blocks, named, spec_of, warned

WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice([*"abcdefgh"], (900, 6))]


def taken(columns, rows):
    return {name: np.asarray(column)[rows].tolist() for name, column in columns.items()}


def copied(columns, times, seed=0):
    """`times` is one number, or one for each row. Also gives each row's original."""
    origins = np.random.default_rng(seed).permutation(np.arange(len(columns["y"])).repeat(times))
    return taken(columns, origins), origins


def noise(kind, rows=150, seed=1):
    random = np.random.default_rng(seed)
    number, label = random.normal(size=rows), random.choice(["a", "b"], rows)
    return {
        "numbers": named(random.normal(size=(rows, 6)), y=number),
        "one number": named(random.normal(size=(rows, 1)), y=number),
        "rounded": named(random.normal(size=(rows, 3)).round(1), y=label),
        "levels": named(random.choice([*"pqrstu"], (rows, 5)), y=label),
        "flags": named(random.integers(0, 2, (rows, 3)), y=number),
        "rare class": named(random.normal(size=(rows, 4)), y=np.arange(rows) < 12),
        "blanks": named(np.where(random.random((rows, 5)) < 0.2, np.nan, random.random((rows, 5))))
        | {"y": number},
        "texts": {"x": [" ".join(random.choice(WORDS, 9)) for _ in range(rows)], "y": label},
    }[kind]


def spec_for(columns, **fields):
    algorithm = "linear" if np.asarray(columns["y"]).dtype.kind == "f" else "logistic"
    return spec_of(algorithm, transform={"auto": True}, **fields)


def sides(columns, **fields):
    """The positions on each side of the test and of every fold; and each row's copies."""
    source = as_blocks(Table.from_columns(columns))
    with training_data(source, None, spec_for(columns, **fields), [], Limits()) as opened:
        data = opened.dataset

        def positions(part):
            return np.concatenate(list(data.rows(part, []).map(lambda rows: rows.positions)))

        folds = [f for p in (EVERY_ROW, TRAIN) for f in data.split.without_each_fold(p, "")]
        parts = [(TRAIN, TEST), *((fold, fold.complement()) for fold in folds)]
        copies = next(data.rows(EVERY_ROW, []).map(lambda rows: rows.copies))
        return [(positions(one), positions(other)) for one, other in parts], copies


KINDS = ["numbers", "one number", "rounded", "levels", "flags", "rare class", "blanks", "texts"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("times", [2, 5, np.tile([1, 1, 3], 50)], ids=["2", "5", "some"])
def test_copies_stay_on_one_side_of_the_test_and_of_every_fold(kind, times):
    columns, origins = copied(noise(kind), times)
    parts, copies = sides(columns)
    for one, other in parts:
        assert len(other)
        assert not set(origins[one]) & set(origins[other])
    assert len(parts[0][1]) == pytest.approx(0.2 * len(origins), rel=0.1)
    assert (1 / copies).sum() == pytest.approx(150, abs=4)


@pytest.mark.parametrize("values", [2, 5, 20])
def test_a_table_of_few_values_that_is_there_four_times_over_counts_once(values):
    random = np.random.default_rng(values)
    cells = random.integers(values, size=(150, round(np.log(250) / np.log(values))))
    columns, origins = copied(named(cells, y=random.choice(["a", "b"], 150)), 4)
    parts, copies = sides(columns)
    assert not any(set(origins[one]) & set(origins[other]) for one, other in parts)
    assert copies == pytest.approx(4)


def test_a_balanced_design_has_no_copies():
    assert sides({"item": [f"i{n}" for n in range(80)] * 5, "y": ["a", "b"] * 200})[1] is None


def natural(kind, rows, seed=2):
    random = np.random.default_rng(seed)
    flags, item = random.integers(0, 2, (rows, 12)), random.integers(0, rows // 25, rows)
    price, chance = random.lognormal(3, 1, rows)[item], random.beta(0.5, 0.5, rows)[item]
    items = {"item": [f"item{at}" for at in item], "price": price}
    return {
        "two flags": named(flags[:, :2], y=random.random(rows) < 0.2 + 0.3 * flags[:, 0]),
        "a rule": named(flags[:, :3], y=flags[:, 0] > flags[:, 1]),
        "a rule of many flags": named(flags, y=flags.sum(axis=1) > 6),
        "counts": named(flags[:, :4], y=random.poisson(1 + 3 * flags[:, 0]).astype(float)),
        "rounded": items | {"y": (100 * price + random.normal(size=rows)).round()},
        "items": items | {"y": random.random(rows) < chance},
        "items and a rare class": items | {"y": random.random(rows) < 0.02},
        "a price list": items | {"y": price.round(2)},
        "mostly zeros": named(random.exponential(size=(rows, 3)) * (flags[:, :1] > 0))
        | {"y": random.exponential(size=rows) * flags[:, 0]},
        "stock replies": {"x": random.choice(["ok", "thanks", "no"], rows), "y": flags[:, 0] > 0},
    }[kind]


@pytest.mark.parametrize("rows", [500, 10_000])
@pytest.mark.parametrize(
    "kind",
    [
        *("two flags", "a rule", "a rule of many flags", "counts", "rounded", "items"),
        *("items and a rare class", "a price list", "mostly zeros", "stock replies"),
    ],
)
def test_rows_that_repeat_by_nature_all_count(kind, rows):
    parts, copies = sides(natural(kind, rows))
    assert copies is None
    assert len(parts[0][1]) == rows // 5


@pytest.mark.parametrize("kind", ["numbers", pytest.param("texts", marks=pytest.mark.slow)])
def test_copies_of_noise_show_no_skill(kind):
    columns, _ = copied(noise(kind, 200), 5)
    model = train(Table.from_columns(columns), spec_for(columns))
    fresh = noise(kind, 1_000, seed=9)
    if kind == "texts":
        assert model.uncertainty["accuracy"][0] < 0.5
        probabilities = model.scorer().probabilities(
            model.scorer().scores(Table.from_columns(fresh))
        )
        assert probabilities[:, 1].std() < 0.1
    else:
        assert model.metrics.test.r2 < 0.1
        errors = model.scorer().predict(Table.from_columns(fresh)) - fresh["y"]
        assert errors.var() < 1.1 * fresh["y"].var()


def test_a_plain_fit_takes_the_rows_as_given_and_its_test_counts_copies_once():
    columns, _ = copied(noise("numbers"), np.tile([1, 9], 75))
    model = fitted(columns, "linear")
    design = np.array([np.ones(750), *(columns[f"x{n}"] for n in range(1, 7))]).T
    expected = np.linalg.lstsq(design, columns["y"])[0]
    assert model.predictor.coefficients[0] == pytest.approx(expected[1:])
    low, high = model.uncertainty["rmse"]
    assert high / low > 1.5
    assert warned(model).keys() == {"repeated_rows", "no_gain_over_baseline"}


@pytest.mark.parametrize("ids", [np.arange(150) + 7_000, [f"c{at}" for at in range(150)]])
def test_an_id_is_still_left_out_when_its_rows_are_copied(ids):
    model = fitted(copied(noise("numbers") | {"customer_id": ids}, 12)[0], "linear")
    assert warned(model)["id_column"] == ["customer_id"]


def test_copies_that_differ_only_in_a_column_that_is_left_out_are_copies():
    columns, origins = copied(noise("numbers"), 3)
    [(one, other), *_], _ = sides(columns | {"id": np.arange(450)})
    assert not set(origins[one]) & set(origins[other])


def test_a_text_that_recurs_with_its_label_is_a_copy_whatever_its_other_columns_hold():
    texts, origins = copied(noise("texts"), 5)
    texts["size"] = np.random.default_rng(0).random(750)
    parts, _ = sides(texts, features=["x", "size"])
    assert not any(set(origins[one]) & set(origins[other]) for one, other in parts)


def test_copies_are_found_across_blocks_and_out_of_core():
    columns, _ = copied(noise("levels") | noise("blanks"), 3)
    whole = train(Table.from_columns(columns), spec_of("linear"))
    blocks = in_blocks(columns, 37)
    assert_same_model(train(blocks, spec_of("linear")), whole)
    out_of_core = LocalBlocks(blocks.in_one_place(list), MemoryBudget(0))
    assert_same_model(train(out_of_core, spec_of("linear")), whole)


def test_a_large_table_is_judged_by_a_sample(monkeypatch):
    monkeypatch.setattr(repeats, "MOST_ROWS", 400)
    columns, origins = copied(noise("numbers", 1_000), 4)
    parts, copies = sides(columns)
    assert not any(set(origins[one]) & set(origins[other]) for one, other in parts)
    assert copies == pytest.approx(4, rel=0.02)
    assert sides(natural("counts", 4_000))[1] is None


def test_a_probe_of_some_rows_finds_a_few_copies(monkeypatch):
    monkeypatch.setattr(repeats, "PROBED_ROWS", 400)
    monkeypatch.setattr(repeats, "PROBED_PAIRS", 400)
    columns, origins = copied(noise("numbers", 4_000), 1 + (np.arange(4_000) < 100))
    parts, _ = sides(columns)
    assert not any(set(origins[one]) & set(origins[other]) for one, other in parts)


def test_the_classes_of_a_tally_stay_together():
    random = np.random.default_rng(3)
    x = random.normal(size=60)
    hits = random.binomial(200, 1 / (1 + np.exp(-x)))
    columns = {"x": np.tile(x, 2), "y": [1] * 60 + [0] * 60, "n": np.append(hits, 200 - hits)}
    parts, copies = sides(columns, weight="n")
    assert copies is None
    assert not any(set(one % 60) & set(other % 60) for one, other in parts)


def model_tested_on(columns, test):
    return train(Table.from_columns(columns), spec_for(columns), test_data=Table.from_columns(test))


@pytest.mark.parametrize("columns", [noise("numbers"), noise("texts"), natural("two flags", 500)])
def test_a_test_dataset_of_the_training_rows_in_another_order_is_refused(columns):
    with pytest.raises(DataError) as caught:
        model_tested_on(columns, copied(columns, 1)[0])
    assert caught.value.code == "training_data"


def test_training_rows_are_left_out_of_a_test_dataset_that_has_a_few():
    columns = noise("numbers", 300)
    model = model_tested_on(taken(columns, np.arange(200)), taken(columns, np.arange(170, 300)))
    assert model.metrics.test.rows == 100
    assert "training_data" in warned(model)


def test_a_test_dataset_may_repeat_the_training_rows_by_nature():
    model = model_tested_on(natural("counts", 500), natural("counts", 500, seed=5))
    assert model.metrics.test.rows == 500
    assert "training_data" not in warned(model)

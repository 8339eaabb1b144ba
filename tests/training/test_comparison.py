"""How often a comparison names a false winner, and whether it knows a model's training rows."""

from functools import partial

import numpy as np
import pytest
from pytest import approx

from models_core import Model, Spec, Table, train
from models_core.columns.axis import Axis
from models_core.columns.category import CategoryInput
from models_core.columns.date import DateInput
from models_core.columns.date_parsing import ISO
from models_core.columns.number import NumberInput
from models_core.fingerprints import Fingerprints, RowCounts, row_hashes
from models_core.metrics.comparison import PairedLosses
from models_core.training.compare import compare_models

TRIALS = 200


def draw(random, kind, rows):
    """The target depends on `a` and `b` alike."""
    a, b = random.normal(size=(2, rows))
    targets = {
        "logistic": lambda: a + b + random.logistic(size=rows) > 0,
        "perceptron": lambda: a + b + random.logistic(size=rows) > 0,
        "linear": lambda: a + b + random.standard_t(2, rows),
        "poisson": lambda: random.poisson(np.exp((a + b) / 2)),
    }
    weight = random.lognormal(size=rows)
    return Table.from_columns({"a": a, "b": b, "w": weight, "y": targets[kind]()})


def twins(kind, weight=None):
    """A model of `a`, and the same model of `b`. Their expected losses are exactly equal."""
    spec = Spec(algorithm=kind, target="y", features=["a"], weight=weight)
    model = train(draw(np.random.default_rng(0), kind, 300), spec)
    return model, Model.from_json(model.to_json().replace('"a"', '"b"'))


def compare(models, *tables):
    loaders = [partial(lambda table: table, table) for table in tables]
    return compare_models(models, [loaders, loaders])


def is_decided(interval):
    return interval is not None and not interval[0] <= 0 <= interval[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "weight", "rows"),
    [
        ("logistic", None, 8),
        ("logistic", None, 500),
        ("perceptron", None, 100),
        ("linear", None, 200),
        ("poisson", "w", 200),
    ],
)
def test_equal_models_are_seldom_told_apart(kind, weight, rows):
    models, random = twins(kind, weight), np.random.default_rng(1)
    found = [compare(models, draw(random, kind, rows)) for _ in range(TRIALS)]
    wrong = sum(is_decided(each.interval) for each in found)
    print(f"{kind}, {rows} rows: {wrong} of {TRIALS}")
    # A true rate of 5% gives more than 15 in only one run of twenty.
    assert wrong <= 15
    assert not any(any(each.saw_the_rows) for each in found)


def test_a_better_model_is_usually_found():
    weak, random = twins("logistic")[0], np.random.default_rng(2)
    spec = Spec(algorithm="logistic", target="y", features=["a", "b"])
    models = weak, train(draw(random, "logistic", 300), spec)
    found = [compare(models, draw(random, "logistic", 300)) for _ in range(50)]
    assert sum(each.interval[1] < 0 for each in found) >= 40


def test_the_interval_holds_under_a_long_tail():
    """Student's own interval misses in about 10% of these."""
    random, missed = np.random.default_rng(3), 0
    for _ in range(400):
        losses = np.full(50, np.exp(0.5)), random.lognormal(size=50)
        missed += is_decided(PairedLosses.of(*losses, np.ones(50), np.arange(50)).interval())
    assert missed <= 28


LONG_TAILS = {
    "log-normal": lambda random, rows: random.lognormal(0, 2, rows) / np.exp(2),
    "pareto": lambda random, rows: random.pareto(1.5, rows) / 2,
    "squared errors": lambda random, rows: random.standard_t(3, rows) ** 2 / 3,
}


@pytest.mark.parametrize("rows", [100, 1_000])
@pytest.mark.parametrize("tail", LONG_TAILS)
def test_a_model_whose_errors_are_rare_and_huge_seldom_wins_by_luck(tail, rows):
    """Each has a mean loss of 1. Student's interval names a winner in about a quarter of these."""
    random, ones, wrong = np.random.default_rng(5), np.ones(rows), 0
    for _ in range(TRIALS):
        losses = PairedLosses.of(ones, LONG_TAILS[tail](random, rows), ones, np.arange(rows))
        wrong += is_decided(losses.interval())
    assert wrong <= 15


def test_copies_of_rows_add_no_certainty():
    models, table = twins("linear"), draw(np.random.default_rng(6), "linear", 60)
    often = table.take(np.tile(np.arange(60), 9))
    assert compare(models, often).interval == approx(compare(models, table).interval)


def table_of(kind, start, stop):
    """The same rows for the same numbers."""
    random, at = np.random.default_rng(7), np.arange(start, stop)
    noise, x = random.normal(size=(2, 50_000))[:, at]
    day = (np.datetime64("2020-01-01") + at // (20 if kind == "dated classes" else 1)).astype(str)
    columns = {
        "numbers": {"x": x, "y": x + noise},
        "rounded": {"x": x.round(2), "y": (x + noise).round(1)},
        "dates": {"day": day.tolist(), "y": (10 + noise).round()},
        "dated classes": {"day": day.tolist(), "y": noise > 0},
        "text": {
            "note": [
                f"order {n} was {'late' if own > 0 else 'fine'}"
                for n, own in zip(at, x, strict=True)
            ],
            "y": x + noise > 0,
        },
        "flags": {"a": x > 0, "y": x + noise > 0},
    }
    return Table.from_columns(columns[kind])


def trained_on(kind, table):
    algorithm = "linear" if kind in ("numbers", "rounded", "dates") else "logistic"
    kinds = {"day": {"kind": "date"}, "note": {"kind": "text"}}
    columns = {name: own for name, own in kinds.items() if name in table.names}
    spec = Spec(algorithm=algorithm, target="y", columns=columns, validation={"test_fraction": 0})
    return train(table, spec)


def saw(model, table):
    return compare([model, model], table).saw_the_rows[0]


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("numbers", 400),
        ("numbers", 45_000),
        ("rounded", 1_000),
        ("dates", 400),
        ("dated classes", 800),
        ("text", 200),
    ],
)
def test_an_export_knows_some_of_its_rows_among_new_ones(kind, rows):
    model = Model.from_json(trained_on(kind, table_of(kind, 0, rows)).to_json())
    assert saw(model, table_of(kind, 20, 80))
    assert saw(model, table_of(kind, rows - 100, rows + 200))
    assert not saw(model, table_of(kind, rows, rows + 1_000))


def test_rows_that_repeat_by_nature_are_known_only_all_together():
    table = table_of("flags", 0, 2_000)
    model = trained_on("flags", table)
    assert compare_models(
        [model] * 2, [[lambda: table.take(np.arange(2_000)[::-1])]] * 2, "error_rate"
    ).saw_the_rows[0]
    assert not saw(model, table_of("flags", 2_000, 4_000))


def test_rows_that_were_trained_on_many_times_are_known():
    model = trained_on("numbers", table_of("numbers", 0, 150).take(np.tile(np.arange(150), 4)))
    assert saw(model, table_of("numbers", 100, 200))
    assert not saw(model, table_of("numbers", 150, 400))


@pytest.mark.parametrize("dropped", [["fingerprints"], ["fingerprints", "diagnostics"]])
def test_an_older_model_knows_its_rows_by_its_sample_or_its_dates(dropped):
    model = trained_on("dates", table_of("dates", 0, 400)).model_copy(update=dict.fromkeys(dropped))
    assert saw(model, table_of("dates", 300, 500))
    assert not saw(model, table_of("dates", 400, 600))


@pytest.mark.parametrize(("kinds", "rows", "others"), [(30, 100, 3_000), (3_000, 1_000, 300)])
def test_rows_that_are_alike_by_chance_are_not_taken_for_training_rows(kinds, rows, others):
    random = np.random.default_rng(8)

    def counted(size):
        return RowCounts.of(row_hashes([], None, random.integers(kinds, size=size) / 7))

    assert (
        sum(Fingerprints.of([], counted(rows)).has_seen(counted(others)) for _ in range(300)) <= 1
    )


def test_the_hash_of_a_row_is_a_stored_format():
    table = Table.from_columns(
        {"day": ["2024-01-31", "2024-02-01"], "k": ["a", "b"], "x": [1.5, None]}
    )
    inputs = [
        DateInput(
            name="day",
            format=ISO,
            minimum=0,
            maximum=1,
            mean=0,
            axes=[Axis(part="trend", knots=[0], shares=[1])],
        ),
        CategoryInput(name="k", levels=["a", "b"], shares=[0.5, 0.5]),
        NumberInput(name="x", mean=1, minimum=0, maximum=2),
    ]
    assert row_hashes(inputs, table, np.array([0.0, 1.0])).tolist() == [
        4188523932255544,
        3756564761544832,
    ]


@pytest.mark.parametrize("wins", range(2, 9))
def test_a_clean_sweep_of_few_rows_agrees_with_the_sign_test(wins):
    losses = PairedLosses.of(np.ones(wins), np.zeros(wins), np.ones(wins), np.arange(wins))
    assert is_decided(losses.interval(least_extreme=1)) == (2 * 0.5**wins < 0.05)


def test_rounding_decides_nothing():
    first = np.linspace(1, 2, 100)
    losses = PairedLosses.of(first, np.nextafter(first, 3), np.ones(100), np.arange(100))
    assert losses.interval() == (0, 0)


def test_blocks_do_not_change_the_result():
    models, table = twins("poisson", "w"), draw(np.random.default_rng(4), "poisson", 70_000)
    blocks = [table.take(slice(start, start + 9_000)) for start in range(0, 70_000, 9_000)]
    assert compare(models, *blocks).interval == approx(compare(models, table).interval)

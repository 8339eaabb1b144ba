"""Fits with text, against scikit-learn on the same terms, and on awkward tables."""

import json
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

from app.jobs.cluster import cluster_blocks
from models_core.blocks import LocalBlocks, MemoryBudget
from models_core.errors import DataError
from models_core.fit.text import design, solver
from models_core.model import Model
from models_core.options import Limits
from models_core.table import Table
from models_core.training import text as learn
from models_core.training import text as tuning
from models_core.training.train import train
from tests.cluster.dask_cluster import Cluster
from tests.text.data import (
    AS_TEXT,
    CHINESE_FILLER,
    CHINESE_TOPICS,
    TOPICS,
    accuracy,
    fit,
    spec_of,
    tickets,
)

NOISY = tickets(240, noise=0.3)
CLEAN = tickets(90, seed=1)
TIGHT = {"l2": 2.0, "tolerance": 1e-9, "intercept": False}


def scaled_terms(model, texts, groups, weights):
    """Rows × terms, scaled so that a plain ridge on them is the documented penalty."""
    vocabulary = model.predictor.inputs[0].terms
    terms = np.zeros((len(texts), len(vocabulary)))
    for row, text in zip(terms, texts, strict=True):
        present, values = vocabulary.vector(text)
        row[present] = values
    members = np.equal.outer(groups, np.unique(groups)) * (weights / weights.mean())[:, None]
    counts = (terms > 0).T @ members
    shares = counts.sum(axis=0) / counts.sum()
    ratios = np.log(counts / shares + len(shares))
    relevance = np.sqrt((ratios - (ratios @ shares)[:, None]) ** 2 @ shares) + 0.02
    return terms * np.sqrt(relevance / np.average(relevance, weights=(terms**2).sum(axis=0)))


@pytest.mark.parametrize("kind", ["binary", "multinomial", "ovr"])
def test_logistic_regression_reaches_the_minimum_that_scikit_learn_does(kind):
    topics = np.array(NOISY["topic"])
    if kind == "binary":
        topics = np.where(topics == "login", "login", "other")
    weights = np.random.default_rng(0).uniform(1, 5, 240) if kind != "ovr" else np.ones(240)
    table = {"text": NOISY["text"], "topic": topics.tolist(), "w": weights}
    model = fit(table, weight="w", options=TIGHT | ({"multiclass": kind} if kind == "ovr" else {}))
    terms = scaled_terms(model, NOISY["text"], topics, weights)
    peer = LogisticRegression(C=1 / TIGHT["l2"], fit_intercept=False, tol=1e-8, max_iter=1_000)
    if kind == "ovr":
        peer = OneVsRestClassifier(peer).fit(terms, topics)
    else:
        peer.fit(terms, topics, weights)
    ours = model.scorer().probability(Table.from_columns(table))
    # With several scores, the weights are rounded to a byte each.
    assert ours == approx(peer.predict_proba(terms), abs=1e-4 if kind == "binary" else 5e-3)
    assert model.penalty.l2 == approx(TIGHT["l2"])


@pytest.mark.parametrize("unit", [1e-60, 1, 1e100])
def test_linear_regression_is_ridge_regression_in_any_unit(unit):
    target = np.array([len(topic) - 6.0 for topic in NOISY["topic"]])
    table = {"text": NOISY["text"], "topic": target * unit}
    model = fit(table, "linear", options=TIGHT)
    terms = scaled_terms(model, NOISY["text"], target > 0, np.ones(240))
    expected = Ridge(alpha=TIGHT["l2"], fit_intercept=False).fit(terms, target).predict(terms)
    ours = np.array(model.scorer().predict(Table.from_columns(table)))
    assert ours / unit == approx(expected, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"calibrate": True}])
def test_the_perceptron_routes_tickets(options):
    model = fit(tickets(150), "perceptron", options=options)
    assert accuracy(model, CLEAN) > 0.95
    assert model.predictor.has_probabilities == bool(options)


def test_auto_finds_chinese_text_and_its_words():
    chinese = partial(tickets, topics=CHINESE_TOPICS, filler=CHINESE_FILLER, space="")
    model = fit(chinese(120), columns={}, transform={"auto": True})
    assert accuracy(model, chinese(60, seed=1)) == 1
    (text,) = model.predictor.inputs
    ((word, _), *_) = text.word_effects("你好请问退款谢谢", 0)
    assert word == "退款"
    (strongest,) = text.strongest_words(9)
    assert {"退款", "快递"} <= {word for word, _ in strongest}


def test_a_plain_request_leaves_text_out_and_says_how_to_use_it():
    with pytest.raises(DataError, match=r"kind `text`.*transform\.auto") as refusal:
        fit(NOISY, columns={})
    assert refusal.value.code == "no_features"


def test_numbers_and_categories_keep_their_effects_beside_text():
    random, columns = np.random.default_rng(0), tickets(600)
    hours, is_pro = 1e6 + random.normal(0, 50, 600), random.random(600) < 0.3
    is_login = np.array(columns["topic"]) == "login"
    target = 0.1 * hours + np.where(is_pro, 4, 0) + np.where(is_login, 6, 0)
    target += random.normal(0, 0.5, 600)
    table = {"plan": np.where(is_pro, "pro", "free").tolist(), "text": columns["text"]}
    model = fit(table | {"hours": hours, "topic": target}, "linear", validation={})
    (parameters,) = model.predictor.parameters()
    assert parameters.coefficients == approx({"plan=pro": 4, "hours": 0.1}, rel=0.05)
    assert model.metrics.test.rmse < 1
    assert model.convergence.converged


@pytest.mark.parametrize("validation", [{"time": "opened"}, {"group": "customer"}])
def test_auto_fits_a_curve_and_a_date_beside_text(validation):
    random, columns = np.random.default_rng(0), tickets(700)
    load, days = random.uniform(-2, 2, 700), np.datetime64("2024-01-01") + np.arange(700) // 2
    target = np.where(np.array(columns["topic"]) == "login", 4, 0) + load**2
    target += np.where(np.is_busday(days), 0, 3) + random.normal(0, 0.3, 700)
    table = {"text": columns["text"], "load": load, "opened": days.astype(str).tolist()}
    if "group" in validation:
        table["customer"] = [f"c{row // 7}" for row in range(700)]
    model = fit(
        table | {"topic": target},
        "linear",
        columns={"opened": {"kind": "date"}},
        transform={"auto": True},
        validation=validation,
    )
    assert [column.kind for column in model.predictor.inputs] == ["text", "curve", "date"]
    # Without any one of the three, R² is at most 0.8.
    assert model.metrics.test.r2 > 0.9


@pytest.mark.parametrize(("monotone", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_curve_stays_so_beside_text(monotone, sign):
    random, columns = np.random.default_rng(0), tickets(500)
    x = random.uniform(-2, 2, 500)
    target = np.where(np.array(columns["topic"]) == "login", 4, 0) + x**2
    x[::25] = np.nan
    table = {"plan": ["a", "b"] * 250, "x": x, "text": columns["text"], "topic": target}
    model = fit(table, "linear", columns=AS_TEXT | {"x": {"monotone": monotone}})
    grid = {"plan": ["a"] * 41, "x": np.linspace(-2, 2, 41), "text": columns["text"][:1] * 41}
    curve = sign * np.array(model.scorer().predict(Table.from_columns(grid)))
    assert (np.diff(curve) >= -1e-12).all()
    # Isotonic regression of x² is flat at 1 for three quarters of the way, and then reaches 4.
    assert curve[-1] - curve[0] == approx(3, abs=0.6)
    assert model.convergence.converged


def test_text_that_is_noise_does_not_spoil_a_number():
    random = np.random.default_rng(0)
    x = random.normal(size=800)
    table = {"x": x, "topic": (x + random.logistic(size=800) / 3 > 0).tolist()}
    alone = fit(table, columns={}, validation={})
    beside = fit(table | {"text": tickets(800)["text"]}, validation={})
    assert beside.metrics.test.log_loss < 1.05 * alone.metrics.test.log_loss


def test_pure_noise_gives_the_baseline_and_a_warning():
    model = fit(tickets(450, noise=1), validation={})
    assert model.metrics.test.log_loss < 1.02 * np.log(3)
    assert [notice.code for notice in model.warnings] == ["no_gain_over_baseline"]


def test_probabilities_are_calibrated_and_sets_cover():
    scorer = fit(tickets(900, noise=0.3), validation={}).scorer()
    new = tickets(1_500, seed=2, noise=0.3)
    scores = scorer.scores(Table.from_columns(new))
    actual = [list(TOPICS).index(topic) for topic in new["topic"]]
    probabilities = scorer.probabilities(scores)
    # The words tell the topic of 70% of the rows, and of a third of the rest.
    assert probabilities.max(axis=1).mean() == approx(0.8, abs=0.04)
    assert scorer.class_sets(scores, 0.9)[np.arange(1_500), actual].mean() == approx(0.9, abs=0.05)


def test_test_rows_lend_no_word_to_the_fit_that_they_test():
    # Each text is one word of its own, so only a leak could beat chance.
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 9)) for _ in range(300)]
    model = fit({"text": texts, "topic": ["a", "b"] * 150}, validation={}, options={"l2": 0.1})
    assert model.metrics.train.accuracy == 1
    assert model.metrics.test.accuracy < 0.7


@pytest.mark.parametrize("algorithm", ["logistic", "perceptron"])
def test_blocks_change_nothing_even_out_of_core(algorithm, monkeypatch):
    monkeypatch.setattr(design, "SHARD_CELLS", 12_000)
    order = np.argsort(NOISY["topic"], kind="stable")
    table = Table.from_columns({name: [cells[at] for at in order] for name, cells in NOISY.items()})
    loaders = [partial(table.take, slice(at, at + 50)) for at in range(0, 240, 50)]
    whole = train(table, spec_of(algorithm))
    in_blocks = train(LocalBlocks(loaders, MemoryBudget(0)), spec_of(algorithm))
    assert in_blocks.predictor == whole.predictor
    assert accuracy(whole, CLEAN) > 0.75


def test_shards_on_disk_reach_the_same_minimum(monkeypatch):
    table = Table.from_columns(CLEAN)
    in_memory = fit(NOISY, options=TIGHT).scorer().probability(table)
    monkeypatch.setattr(design, "SHARD_CELLS", 12_000)
    assert fit(NOISY, options=TIGHT).scorer().probability(table) == approx(in_memory, abs=2e-3)


@pytest.mark.parametrize("shard_cells", [design.SHARD_CELLS, 40_000])
def test_returning_to_stiff_rows_reaches_the_same_minimum_in_fewer_passes(shard_cells, monkeypatch):
    monkeypatch.setattr(design, "SHARD_CELLS", shard_cells)
    monkeypatch.setattr(solver, "SHARD_CELLS", shard_cells)
    rows = tickets(900, topics={"a": TOPICS["login"], "b": TOPICS["billing"]}, noise=0.02)
    options = {"l2": 0.01, "tolerance": 1e-6, "intercept": False, "max_iterations": 2_000}
    model = fit(rows, options=options)
    terms = scaled_terms(model, rows["text"], np.array(rows["topic"]), np.ones(900))
    peer = LogisticRegression(C=100, fit_intercept=False, tol=1e-10, max_iter=5_000)
    expected = peer.fit(terms, rows["topic"]).predict_proba(terms)
    assert model.scorer().probability(Table.from_columns(rows)) == approx(expected, abs=2e-3)
    monkeypatch.setattr(solver, "LEAST_STIFFNESS", np.inf)
    assert model.convergence.iterations < fit(rows, options=options).convergence.iterations / 2


def test_where_every_row_is_stiff_the_passes_still_bound_the_work(monkeypatch):
    visits, ascend = [], solver.loops.ascend

    def counted(*arguments):
        visits.append(len(arguments[5]))
        return ascend(*arguments)

    monkeypatch.setattr(solver.loops, "ascend", counted)
    model = fit(tickets(900, noise=0.5), options={"l2": 1e-6, "max_iterations": 10})
    assert model.convergence.iterations == 10
    assert 10 * 900 < sum(visits) <= 3 * 10 * 900


def test_a_penalty_tuned_on_a_sample_is_still_calibrated(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_TUNING_ROWS", 200)
    model, later = fit(tickets(2_400, noise=0.3)), tickets(1_500, seed=1, noise=0.3)
    sureness = model.scorer().probability(Table.from_columns(later)).max(axis=1).mean()
    # Three in ten topics are drawn at random, and a third of those are right all the same.
    assert accuracy(model, later) == approx(0.8, abs=0.03)
    assert sureness == approx(0.8, abs=0.03)


@pytest.mark.parametrize("classes", [2, 3])
def test_one_row_at_a_time_gets_the_digits_of_a_batch(classes):
    topics = dict(list(TOPICS.items())[:classes])
    scorer = fit(tickets(240, topics=topics, noise=0.3)).scorer()
    assert scorer.predictor.calibration
    texts = [*CLEAN["text"], "", "refund жжж", "refund " * 500]
    alone = [scorer.probability(Table.from_columns({"text": [text]}))[0].tolist() for text in texts]
    assert alone == scorer.probability(Table.from_columns({"text": texts})).tolist()


@pytest.mark.slow
def test_hundreds_of_classes_train_and_the_vocabulary_makes_room(monkeypatch):
    monkeypatch.setattr(learn, "MOST_WEIGHTS", 250 * 2_000)
    topics = {f"t{n}": [f"{7_919 * n:x}q"] for n in range(250)}
    model = fit(tickets(750, topics=topics))
    assert model.predictor.inputs[0].term_count == 2_000
    assert accuracy(model, tickets(250, seed=1, topics=topics)) > 0.9


def test_the_higher_limit_on_classes_is_for_text_alone():
    table = {"x": np.arange(450.0), "topic": [f"t{n % 150}" for n in range(450)]}
    with pytest.raises(DataError, match="without a text column the limit is 100"):
        fit(table, columns={}, transform={"auto": True})
    with pytest.raises(DataError, match="more than 2 classes"):
        train(Table.from_columns(NOISY), spec_of(), limits=Limits(classes=2))


@pytest.mark.parametrize("algorithm", ["logistic", "perceptron"])
def test_four_rows_and_two_text_columns(algorithm):
    table = {
        "text": ["great film", "awful film", "great fun", None],
        "title": [None, "bad", "good", "bad " * 30_000],
        "topic": ["up", "down", "up", "down"],
    }
    model = fit(table, algorithm, columns=AS_TEXT | {"title": {"kind": "text"}})
    assert accuracy(model, table) == 1


def test_a_column_whose_only_text_is_held_out():
    table = {"text": ["rare words"] + [None] * 39, "x": np.arange(40.0), "topic": np.arange(40.0)}
    for seed in range(6):
        model = fit(table, "linear", validation={"test_fraction": 0.5}, seed=seed)
        assert model.metrics.test.r2 > 0.99


def test_class_weights_move_predictions_towards_their_class():
    new = Table.from_columns(tickets(300, seed=3))
    plain, weighted = (
        fit(NOISY, options=options).scorer().probability(new)[:, 2].mean()
        for options in ({}, {"class_weight": {"login": 6}})
    )
    assert weighted > plain + 0.15


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"algorithm": "lda"}, "algorithm"),
        ({"options": {"l1": 1}}, "options.l1"),
        ({"options": {"l2": 0}}, "options.l2"),
        ({"options": {"solver": "newton"}}, "options.solver"),
        ({"transform": {"pca": 2}}, "transform.pca"),
        ({"transform": {"interactions": [["text", "x"]]}}, "transform.interactions"),
        ({"selection": {"method": "leave_one_out"}}, "selection"),
    ],
)
def test_what_text_cannot_do_is_refused(fields, named):
    with pytest.raises(DataError, match=f"`{named}`") as refusal:
        fit(NOISY | {"x": np.arange(240.0)}, **fields)
    assert refusal.value.code == "option_not_applicable"


@pytest.fixture(scope="module")
def model():
    return fit(NOISY)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.update(version=2),
        lambda text: text.update(weights=None),
        lambda text: text["weights"].update(scores=1, levels=text["weights"]["steps"]),
        lambda text: text["weights"].update(scores=10**7),
        lambda text: text["weights"].update(levels=text["weights"]["levels"][:-8]),
        lambda text: text["weights"].update(steps=text["vocabulary"]["phrases"]),
        lambda text: text["vocabulary"].update(grams="not base64 é"),
        lambda text: text["vocabulary"].update(phrases="AAAA"),
        lambda text: text["vocabulary"].update(texts=1),
    ],
)
def test_a_damaged_export_is_refused(model, damage):
    document = json.loads(model.to_json())
    damage(document["predictor"]["inputs"][0])
    with pytest.raises(DataError) as refusal:
        Model.from_json(json.dumps(document))
    assert refusal.value.code == "invalid_model"


def test_only_the_packed_form_travels_between_processes(model):
    table = Table.from_columns(CLEAN)
    expected = model.scorer().scores(table)
    sent = pickle.dumps(model.scorer())
    assert len(sent) < 1.5 * len(model.predictor.model_dump_json())
    assert (pickle.loads(sent).scores(table) == expected).all()


@pytest.mark.slow
def test_scoring_text_does_not_load_pyarrow(model):
    program = (
        "import sys; from models_core.model import Model; from models_core.table import Table;"
        "scorer = Model.from_json(sys.stdin.read()).scorer();"
        "print(*scorer.predict(Table.from_columns({'text': ['refund my invoice']})));"
        "assert 'pyarrow' not in sys.modules"
    )
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, input=model.to_json(), text=True) == "billing\n"


def test_text_is_tried_beside_a_number_where_one_fold_holds_enough_rows(monkeypatch):
    monkeypatch.setattr("models_core.training.text.ENOUGH_ROWS", 1)
    columns, load = tickets(300), np.random.default_rng(0).normal(size=300)
    target = np.where(np.array(columns["topic"]) == "login", 4, 0) + load
    table = {"text": columns["text"], "load": load, "topic": target}
    model = fit(table, "linear", columns={}, transform={"auto": True})
    assert model.metrics.train.r2 > 0.8


@pytest.mark.slow
def test_both_workers_help_to_make_the_same_model(tmp_path):
    table, spec = Table.from_columns(tickets(400, noise=0.2)), spec_of(validation={})
    loaders = [partial(table.take, slice(at, at + 100)) for at in range(0, 400, 100)]
    with Cluster(tmp_path) as cluster:
        with cluster_blocks(cluster.address, loaders, patience=60, one_worker=False) as blocks:
            on_cluster = train(blocks, spec)
        assert min(cluster.tasks_done()) > 1
    alone = train(table, spec)
    assert on_cluster.predictor == alone.predictor
    assert on_cluster.metrics.test.accuracy == alone.metrics.test.accuracy > 0.7

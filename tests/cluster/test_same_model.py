"""The same request gives the same model on a cluster as on one machine."""

import numpy as np
import pytest

from tests.additive.data import AUTO
from tests.additive.test_levels import orders
from tests.cluster.data import assert_same_model, columns, request, upload
from tests.support.server import Server, body

ROWS = 140_000

REQUESTS = {
    "logistic": request(),
    "linear": request("linear", "amount"),
    "lda": request("lda", "tier"),
    "multinomial": request(target="tier", options={"class_weight": "balanced", "l2": 2.0}),
}
TWO_FOLDS = {"folds": 2}
SPLITS = {
    "time": request("linear", "amount", validation={"time": "opened", **TWO_FOLDS}),
    "group": request(validation={"group": "shop", **TWO_FOLDS}, options={"cluster": "shop"}),
    "exposure": request(
        "poisson",
        "claims",
        exposure="years",
        features=["age", "noise"],
        selection={"method": "leave_one_out"},
        validation={"time": "opened", **TWO_FOLDS},
    ),
}


@pytest.fixture(scope="module")
def clustered(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("clustered")
    with Server(folder, dask_scheduler=cluster.address, cluster_wait_seconds=60) as server:
        yield server


@pytest.fixture(scope="module")
def train_both(server, clustered):
    table = columns(ROWS)
    datasets = {each: upload(each, table) for each in (clustered, server)}
    return lambda fields: [each.train(dataset_id=id, **fields) for each, id in datasets.items()]


def tasks_during(cluster, work):
    before = cluster.tasks_done()
    work()
    return sorted(now - then for now, then in zip(cluster.tasks_done(), before, strict=True))


@pytest.mark.parametrize("name", REQUESTS)
def test_both_workers_help_to_make_the_same_model(cluster, train_both, name):
    tasks = tasks_during(cluster, lambda: assert_same_model(*train_both(REQUESTS[name])))
    # One task only checks the version.
    assert min(tasks) > 1


def test_the_perceptron_gives_the_same_model(cluster, train_both):
    fields = request("perceptron", options={"max_iterations": 3})
    assert max(tasks_during(cluster, lambda: assert_same_model(*train_both(fields)))) > 1


@pytest.mark.parametrize("test_rows", [2_000, 110_000], ids=["on the trainer", "on the cluster"])
def test_a_second_dataset_gives_the_same_test_figures(server, clustered, test_rows):
    tables = columns(ROWS), columns(test_rows)
    models = []
    for each in (clustered, server):
        training_id, test_id = (upload(each, table) for table in tables)
        fields = request(dataset_id=training_id, validation={"dataset_id": test_id})
        models.append(each.train(**fields))
    assert_same_model(*models)
    assert models[0]["metrics"]["test"]["rows"] == models[1]["metrics"]["test"]["rows"] <= test_rows


def test_a_small_job_stays_on_the_trainer(cluster, clustered):
    dataset = upload(clustered, columns(2_000))
    assert tasks_during(cluster, lambda: clustered.train(dataset_id=dataset, **request())) == [0, 0]


def test_bad_data_found_by_a_worker_is_explained(clustered):
    table = columns(ROWS)
    table["spend"][-1], table["importance"][-1] = 1e200, 1
    fields = request(dataset_id=upload(clustered, table), transform={"degree": 2})
    model = clustered.wait(body(clustered.client.post("/models", json=fields), 202)["id"])
    assert model["status"] == "failed"
    assert model["error"]["code"] not in ("job_crashed", "cluster_unavailable")


def test_a_list_of_datasets_gives_the_model_of_one_table(server, cluster, clustered):
    table = columns(ROWS)
    table["churn"] = table["churn"] == "yes"
    first, second = (
        {name: values[rows] for name, values in table.items()}
        for rows in (slice(50_000), slice(50_000, None))
    )
    second["churn"] = second["churn"].astype(int)
    before = cluster.tasks_done()
    ids = [upload(clustered, first), upload(clustered, second)]
    model = clustered.train(dataset_id=ids, **request())
    assert all(now > then + 1 for now, then in zip(cluster.tasks_done(), before, strict=True))
    assert_same_model(model, server.train(dataset_id=upload(server, table), **request()))


@pytest.fixture
def on_each(server, cluster, clustered):
    """Trains on the cluster and then on one machine, and gives each server with its model."""

    def train(table, **fields):
        before = sum(cluster.tasks_done())
        pairs = [(s, s.train(dataset_id=upload(s, table), **fields)) for s in (clustered, server)]
        assert sum(cluster.tasks_done()) > before + 2
        return pairs

    return train


@pytest.mark.parametrize("name", SPLITS)
def test_splits_by_time_and_group_are_the_same(on_each, name):
    random, table = np.random.default_rng(0), columns(ROWS)
    table["opened"] = random.integers(1.6e9, 1.7e9, ROWS).astype("datetime64[s]")
    table["shop"] = np.char.add("shop ", random.integers(0, 3_000, ROWS).astype(str))
    table["years"] = random.uniform(0.1, 2, ROWS)
    table["claims"] = random.poisson(table["years"] * np.exp(np.nan_to_num(table["age"]) / 40))
    models = [model for _, model in on_each(table, **SPLITS[name])]
    assert models[0]["metrics"]["test"] is not None
    assert_same_model(*models)


def test_copies_and_codes_are_found_though_they_lie_in_other_blocks(on_each):
    random = np.random.default_rng(0)
    x, level = random.normal(size=35_000), random.integers(30, size=35_000)
    y = x + random.normal(size=30)[level] + random.normal(size=35_000)
    table = {"x": x, "area": random.integers(10_000, 99_999, 30)[level], "y": y}
    table = {name: np.tile(cells, 4) for name, cells in table.items()}
    models = [model for _, model in on_each(table, algorithm="linear", target="y")]
    assert_same_model(*models)
    assert len(models[0]["parameters"][0]["coefficients"]) == 30
    assert "105,000 of the 140,000 rows" in models[0]["warnings"][0]["message"]


def test_a_forecast_explains_the_same_spike_away_and_carries_the_same_trend_on(on_each):
    random, days = np.random.default_rng(0), 200
    day = random.integers(0, days, ROWS)
    truth = 100 + 0.1 * day + 500 * (day == 150)
    table = {"date": np.datetime64("2021-01-01") + day, "amount": random.normal(truth, 5)}
    forecasts = []
    for each, model in on_each(table, algorithm="linear", target="amount", **AUTO):
        assert (
            "2021-05-31" in body(each.client.get(f"/models/{model['id']}/effects"))["choices"][-1]
        )
        forecasts += each.predict(model, [{"date": "2021-08-09"}])["predictions"]
    assert forecasts[0] == pytest.approx(forecasts[1], rel=1e-6)
    assert forecasts[0] == pytest.approx(100 + 0.1 * 220 + 500 / days, abs=1)


def test_the_joint_term_is_the_same(on_each):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (ROWS, 3)).round(2)
    truth = 4 * x.prod(axis=1)
    table = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": truth + random.normal(size=len(x))}
    rows = [dict(zip("abc", row, strict=True)) for row in x[:500].tolist()]
    trained = on_each(table, target="y", validation={"test_fraction": 0})
    answers = [each.predict(model, rows)["predictions"] for each, model in trained]
    assert np.std(answers[0] - truth[:500]) < 0.15 * truth.std()
    np.testing.assert_allclose(*answers, atol=1e-3)


def test_many_levels_have_the_same_effects_though_they_span_the_blocks(on_each):
    table, _ = orders(ROWS, "two", levels=20_000)
    rows = [{"merchant": f"m{at}", "x": 0.0} for at in range(500)]
    fields = {"algorithm": "logistic", "target": "y", "validation": {"test_fraction": 0}}
    trained = on_each(table, **fields, **AUTO)
    answers = [each.probability(model, rows)["probabilities"] for each, model in trained]
    assert np.std(answers[0]) > 0.1
    np.testing.assert_allclose(*answers, atol=1e-6)

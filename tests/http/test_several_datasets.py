"""A list in `dataset_id`. The oracle is a training on one clean file of all the rows."""

import json
from uuid import uuid4

import numpy as np
import pytest
from pytest import approx

from tests.http.helpers import add_dataset, queue
from tests.support.server import body, problem, warning_codes

LINEAR = {"algorithm": "linear", "target": "y"}


def stored(server, *contents):
    """A content is text, or text and its `read` options."""
    pairs = [(each, {}) if isinstance(each, str) else each for each in contents]
    return [add_dataset(server, text, data={"read": json.dumps(r)})["id"] for text, r in pairs]


def refusal(server, *contents, **request):
    request = LINEAR | {"dataset_id": stored(server, *contents)} | request
    return problem(server.client.post("/models", json=request))


def lines(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [header.split(), *rows])


def assert_same(model, expected):
    assert (model["features"], model["classes"]) == (expected["features"], expected["classes"])
    for ours, theirs in zip(model["parameters"], expected["parameters"], strict=True):
        assert ours["coefficients"] == approx(theirs["coefficients"], abs=1e-6)
    for part in ("train", "test"):
        figures = expected["metrics"][part] or {}
        for name in figures.keys() & {"rows", "rmse", "log_loss"}:
            assert model["metrics"][part][name] == approx(figures[name], abs=1e-6)


def customers(count):
    random = np.random.default_rng(0)
    return [
        (
            round(random.uniform(1, 99), 2),
            str(random.choice(["007", "012", "300"])),
            str(random.choice(["yes", "no"])),
            str(random.choice(["basic", "pro"])),
            int(random.integers(2)),
        )
        for _ in range(count)
    ]


def test_a_spreadsheet_and_a_log_in_json_are_one_table(server):
    rows = customers(120)
    clean = server.upload(lines("spend shop paid plan y", rows), "logistic", "y")
    with_commas = [(str(spend).replace(".", ","), *rest) for spend, *rest in rows[:70]]
    logged = [
        {"Y": y, "order": at, "Plan": plan.upper(), "paid": paid == "yes", "shop": int(shop)}
        | {"spend": spend}
        for at, (spend, shop, paid, plan, y) in enumerate(rows[70:])
    ]
    ids = stored(server, lines("spend shop paid plan y", with_commas, ";"), json.dumps(logged))
    model = server.train(algorithm="logistic", target="y", dataset_id=ids)
    assert_same(model, clean)
    assert warning_codes(model) == ["column_not_shared", "merged_levels", *warning_codes(clean)]
    assert model["warnings"][0]["columns"] == ["order"]


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        (["0.0", "1.0"], [0, 1], ["0.0", "1.0"]),
        ([0], [1], [0, 1]),
        ([1, 2], [2, "3+"], ["1", "2", "3+"]),
    ],
)
def test_classes_are_matched_however_they_are_written(server, first, second, classes):
    tables = [lines("x y", enumerate(labels * 10)) for labels in (first, second)]
    request = {"target": "y", "transform": {"auto": False}}
    model = server.train(dataset_id=stored(server, *tables), **request)
    assert [str(label).lower() for label in model["classes"]] == list(map(str, classes))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([0, 1], ["false", "true"]),
        ([0, 1], ["0.0", "1.0"]),
        (["No", "Yes"], [0, 1]),
        (["false", "true"], ["N", "Y"]),
        (["no", "yes"], ["FALSE"]),
    ],
)
def test_a_target_of_flags_keeps_the_first_datasets_labels(server, first, second):
    def rows(labels):
        return [(x, labels[(x % 3 == 0) % len(labels)]) for x in range(20)]

    ids = stored(server, lines("x y", rows(first)), lines("x y", rows(second)[1:]))
    model = server.train(dataset_id=ids, target="y", transform={"auto": False})
    clean = lines("x y", rows(first) + rows(first[: len(second)])[1:])
    assert_same(model, server.upload(clean, "logistic", "y"))
    assert "datasets_differ" not in warning_codes(model)


def test_the_algorithm_is_chosen_from_all_the_targets(server):
    tables = [lines("x y", enumerate(labels * 5)) for labels in ([0, 1], [1, 2])]
    assert refusal(server, *tables, algorithm=None)["code"] == "ambiguous_target"


def test_each_datasets_blanks_and_units_are_read_as_they_were(server):
    line = [(x, 2 * x) for x in range(1, 61)]
    ids = stored(
        server,
        (lines("x y", [*line[:30], (5, "gone"), (6, -1)]), {"missing_values": ["gone", -1]}),
        lines("x y", [*((f"${x}", y) for x, y in line[30:]), ("$7", "gone")]),
        "x,y\n1,\n2,\n",
    )
    model = server.train(dataset_id=ids, **LINEAR)
    assert model["parameters"][0]["coefficients"] == approx({"x": 2})
    assert model["metrics"]["train"]["rows"] == 60
    assert server.predict(model, [{"x": "$4"}])["predictions"] == approx([8])


def test_columns_that_cannot_be_one_are_named(server):
    numbers = lines("x z y", [(x / 2, x % 3, x) for x in range(40)])
    words = lines("x z y", [("low", 1, 1), ("high", 2, 2)] * 3)
    detail = refusal(server, numbers, words)["detail"]
    assert "'x' holds numbers in dataset 1 of `dataset_id`, but 'low' in dataset 2" in detail
    without = server.train(dataset_id=stored(server, numbers, words), exclude=["x"], **LINEAR)
    assert without["features"] == ["z"]

    assert "different units" in refusal(server, "x,y\n$1,1\n$2,2\n", "x,y\n€3,3\n€4,4\n")["detail"]
    assert "In dataset 2" in refusal(server, "x,z,y\n1,1,1\n", numbers + "oops,1,1\n")["detail"]
    assert "'y', which dataset 2" in refusal(server, numbers, "x,w\n1,2\n")["detail"]
    assert "no column in common" in refusal(server, numbers, "a,b\n1,2\n")["detail"]
    assert "twice" in refusal(server, numbers, numbers)["detail"]
    assert "from 1 to 100" in refusal(server)["detail"]


def test_renamed_levels_and_percentages_are_warned_of(server):
    first = lines("sex rate y", [("M", f"{n}%", n) for n in range(9)] + [("F", "5%", 3)] * 9)
    second = lines("sex rate y", [("male", n, n) for n in range(9)] + [("female", 5, 3)] * 9)
    model = server.train(dataset_id=stored(server, first, second), **LINEAR)
    found = [each["columns"] for each in model["warnings"] if each["code"] == "datasets_differ"]
    assert found == [["sex"], ["rate"]]


def test_a_column_that_is_named_but_not_shared_is_left_out(server):
    ids = stored(server, "x,z,w,y\n1,a,1,2\n2,b,5,4\n", "x,y\n3,6\n4,8\n")
    named = {"features": ["x", "Z"], "categorical": ["z"], "exclude": ["w"]}
    model = server.train(dataset_id=ids, **named, **LINEAR)
    assert (model["features"], model["warnings"][0]["columns"]) == (["x"], ["z"])


@pytest.fixture
def months(server):
    rows = customers(150)
    return stored(server, *(lines("a b c d y", rows[at : at + 50]) for at in (0, 50, 100)))


def test_no_listed_dataset_can_test_the_model(server, months):
    request = LINEAR | {"dataset_id": months[:2]}
    own = server.client.post("/models", json=request | {"validation": {"dataset_id": months[1]}})
    assert problem(own)["code"] == "training_data"
    (copy,) = stored(server, lines("a b c d y", customers(100)[:49:-1]))
    failed = server.wait(queue(server, request | {"validation": {"dataset_id": copy}})["id"])
    assert failed["error"]["code"] == "training_data"
    model = server.train(**request, validation={"dataset_id": months[2]})
    assert [model["metrics"][part]["rows"] for part in ("train", "test")] == [100, 50]


def test_a_retry_is_the_same_list_in_the_same_order(server, months):
    headers = {"Idempotency-Key": uuid4().hex}
    first, again = (queue(server, LINEAR | {"dataset_id": months}, headers=headers) for _ in "12")
    assert first["id"] == again["id"]
    other = LINEAR | {"dataset_id": months[::-1]}
    reply = server.client.post("/models", json=other, headers=headers)
    assert problem(reply)["code"] == "idempotency_key_reused"


def test_a_waiting_job_holds_every_dataset(idle_server):
    ids = stored(idle_server, "x,y\n1,2\n2,4\n", "x,y\n3,6\n4,8\n")
    job = queue(idle_server, LINEAR | {"dataset_id": ids})
    for dataset_id in ids:
        reply = idle_server.client.delete(f"/datasets/{dataset_id}")
        assert problem(reply, 409)["code"] == "dataset_in_use"
    body(idle_server.client.post(f"/models/{job['id']}/cancel"))
    assert idle_server.client.delete(f"/datasets/{ids[1]}").status_code == 204


def test_a_model_records_its_datasets_and_its_parent(each_server):
    server = each_server
    ids = stored(server, "x,y\n1,2\n2,4\n", "x,y\n3,6\n4,8\n")
    first = server.train(dataset_id=ids[0], **LINEAR)
    alias = f"/aliases/parent-{uuid4().hex[:8]}"
    body(server.client.put(alias, json={"model_id": first["id"]}))
    second = server.train(like=alias.removeprefix("/aliases/"), dataset_id=ids)
    assert (first["parent_id"], first["dataset_ids"]) == (None, ids[:1])
    assert (second["parent_id"], second["dataset_ids"]) == (first["id"], ids)
    for query in ({"dataset_id": ids[1]}, {"parent_id": first["id"]}):
        listed = body(server.client.get("/models", params=query))["items"]
        assert [(each["id"], each["dataset_ids"]) for each in listed] == [(second["id"], ids)]

    server.client.delete(alias)
    assert server.client.delete(f"/models/{first['id']}").status_code == 204
    assert server.wait(second["id"]) == second


def test_deleting_any_one_erases_the_rows_that_the_model_kept(server):
    ids = stored(
        server, *(lines("x y", [(n + 0.137, 2 * n) for n in range(at, 30, 2)]) for at in (0, 1))
    )
    model = server.train(dataset_id=ids, **LINEAR)

    def report():
        return server.client.get(f"/models/{model['id']}/report").text

    assert "Predicted against actual" in report()
    answer = server.predict(model, [[5]])
    assert server.client.delete(f"/datasets/{ids[1]}").status_code == 204
    assert "Predicted against actual" not in report()
    assert server.predict(model, [[5]]) == answer

"""`require`, the warnings of a switch, and an alias's history."""

from datetime import date, timedelta
from uuid import uuid4

import numpy as np
import pytest

from tests.http.helpers import add_dataset, at_once, export, imported
from tests.support.server import body, problem, warning_codes


def point(server, name, model_id, **guard):
    return server.client.put(f"/aliases/{name}", json={"model_id": model_id, **guard})


def new_alias(server, model_id):
    return body(point(server, f"a-{uuid4().hex}", model_id))


def variant(server, columns=("a", "b"), classes=None, link=None, target="price", **reading):
    """An imported model with these numeric columns."""
    document = export()
    number = document["predictor"]["inputs"][0] | {"reading": reading}
    document["spec"] = {"algorithm": "logistic" if classes else "linear", "target": target}
    link = link or ("logistic" if classes else "identity")
    document["prior"] = [1 / len(classes)] * len(classes) if classes else [1]
    document["predictor"] |= {
        "inputs": [number | {"name": name} for name in columns],
        "array_columns": list(columns),
        "terms": [[at] for at in range(len(columns))],
        "coefficients": [[1] * len(columns)],
        "classes": classes,
        "link": link,
        "threshold": 0.5 if link == "logistic" else None,
    }
    return body(server.client.post("/models/import", json=document), 201)["id"]


YES_NO = {"classes": ["no", "yes"]}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ({}, {"columns": "abc"}, "new_required_column"),
        ({}, {"columns": "ba"}, "array_order_changed"),
        ({"columns": ["x1", "x2"]}, {"columns": ["x1"]}, "array_order_changed"),
        ({}, {"target": "rent"}, "target_changed"),
        (YES_NO, {}, "task_changed"),
        (YES_NO, {"classes": ["yes", "no"]}, "classes_changed"),
        ({"classes": [0, 1]}, {"classes": [False, True]}, "classes_changed"),
        (YES_NO, YES_NO | {"link": "sign"}, "answers_withdrawn"),
        ({"decimal": ","}, {"decimal": "."}, "reading_changed"),
        ({"missing_values": ["-999"]}, {}, "reading_changed"),
        ({"unit": "€"}, {"unit": "$"}, "reading_changed"),
    ],
)
def test_a_break_is_refused_if_guarded_and_else_warned_of(server, old, new, code):
    alias, model_id = new_alias(server, variant(server, **old)), variant(server, **new)
    name = alias["name"]
    refusal = problem(point(server, name, model_id, require="compatible"), 409)
    assert refusal["code"] == "alias_incompatible"
    assert body(server.client.get(f"/aliases/{name}")) == alias

    switched = body(point(server, name, model_id))
    assert (switched["model_id"], warning_codes(switched)) == (model_id, [code])
    assert switched["warnings"][0]["message"] in refusal["detail"]


def test_fewer_named_columns_are_compatible_but_going_back_is_not(server):
    name = new_alias(server, variant(server))["name"]
    same = body(point(server, name, variant(server, "AB", decimal="."), require="compatible"))
    assert same["warnings"] == []
    fewer = body(point(server, name, variant(server, "a"), require="compatible"))
    assert warning_codes(fewer) == ["array_order_changed"]
    (warning,) = body(server.client.post(f"/aliases/{name}/rollback"))["warnings"]
    assert (warning["code"], warning["columns"]) == ("new_required_column", ["B"])


def prices(server):
    """Rows for which 5 is the best intercept."""
    lines = (f"{1 + at % 3},{15 + 10 * (at % 3) + (-1) ** at}\n" for at in range(60))
    return {
        "require": "better",
        "dataset_id": add_dataset(server, "rooms,price\n" + "".join(lines))["id"],
    }


def test_only_a_better_model_passes(server):
    guard, name = prices(server), f"a-{uuid4().hex}"
    present, better = imported(server, 8), imported(server, 5)
    first = body(point(server, name, present, **guard))
    (made,) = first["history"]
    assert (made["require"], made["dataset_id"], made["comparison"]) == ([], None, None)
    assert warning_codes(first) == ["nothing_compared"]
    for other in (imported(server, 9), imported(server, 2), variant(server, **YES_NO)):
        assert problem(point(server, name, other, **guard), 409)["code"] == "alias_not_better"
    assert body(server.client.get(f"/aliases/{name}")) == first

    guard["require"] = ["compatible", "better"]
    switched = body(point(server, name, better, **guard))
    assert switched["history"][0]["comparison"]["losses"] == [10, 1]
    assert body(point(server, name, better, **guard)) == switched


def sales(start, stop, rate="{:.1%}", plans=("basic", "plus", "pro"), weight=1.0, sold=1.0):
    """A file with the same rows for the same numbers, however they are written."""
    random, lines = np.random.default_rng(0), ["day,plan,rate,weight,y"]
    for at in range(stop):
        plan, share, kilos = random.integers(3), random.uniform(0.2, 0.8), random.normal(75, 8)
        y = (100 + at / 10 + 9 * plan + 40 * share + kilos + random.normal()) * sold
        cells = date(2020, 1, 1) + timedelta(at), plans[plan], rate.format(share)
        lines.append(",".join(map(str, [*cells, round(kilos * weight, 1), round(y, 2)])))
    return "\n".join([lines[0], *lines[1 + start :]])


def trained(server, text, **fields):
    dataset = add_dataset(server, text)["id"]
    return server.train(algorithm="linear", target="y", dataset_id=dataset, **fields)["id"]


@pytest.fixture(scope="module")
def present(server):
    return trained(server, sales(0, 300))


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (sales(300, 600, plans=("B", "P", "X")), "levels_changed", "100%"),
        (sales(300, 600).replace("%", ""), "reading_changed", "'rate' on another scale"),
        (sales(300, 600, weight=2.2), "reading_changed", "'weight' on another scale"),
        (sales(300, 600, sold=100), "target_changed", "'y' on another scale"),
    ],
    ids=["levels", "per cent", "pounds", "cents"],
)
def test_other_levels_or_units_are_neither_compatible_nor_better(
    server, present, text, code, words
):
    name, model_id = new_alias(server, present)["name"], trained(server, text)
    assert words in problem(point(server, name, model_id, require="compatible"), 409)["detail"]
    guard = {"require": "better", "dataset_id": add_dataset(server, sales(600, 700))["id"]}
    assert "cannot be compared" in problem(point(server, name, model_id, **guard), 409)["detail"]
    assert warning_codes(body(point(server, name, model_id))) == [code]


def test_one_level_renamed_breaks_callers_but_another_spelling_does_not(server, present):
    name = new_alias(server, present)["name"]
    renamed = trained(server, sales(300, 600, plans=("basic", "plus", "max")))
    assert "'pro'" in problem(point(server, name, renamed, require="compatible"), 409)["detail"]
    alike = trained(server, sales(300, 340, rate="{:.3f}", plans=("Basic", "PLUS", "pro")))
    assert body(point(server, name, alike, require="compatible"))["warnings"] == []


@pytest.mark.slow
@pytest.mark.parametrize("features", [["day"], ["day", "plan", "rate", "weight"]])
def test_better_refuses_rows_that_either_model_was_trained_on(server, features):
    fields = {"features": features, "columns": {"day": {"kind": "date"}}}
    old = trained(server, sales(0, 100), features=["plan"])
    name, new = new_alias(server, old)["name"], trained(server, sales(200, 600), **fields)
    server.client.delete(f"/datasets/{body(server.client.get(f'/models/{new}'))['dataset_id']}")

    def promote(start, stop):
        dataset = add_dataset(server, sales(start, stop))["id"]
        return point(server, name, new, require="better", dataset_id=dataset)

    for rows, ordinal in [((200, 600), "second"), ((560, 700), "second"), ((50, 150), "first")]:
        refusal = problem(promote(*rows), 409)
        assert refusal["code"] == "alias_not_better"
        assert f"The {ordinal} model" in refusal["detail"]
    assert body(promote(600, 700))["model_id"] == new


@pytest.mark.parametrize(
    "guard", [{"require": "better"}, {"dataset_id": "x"}, {"require": "best"}, {"metric": "mae"}]
)
def test_half_a_guard_is_refused(server, model, guard):
    assert problem(point(server, "half", model["id"], **guard))["code"] == "invalid_request"


@pytest.mark.slow
def test_a_guard_is_judged_against_the_model_that_it_replaces(each_server):
    server, guard = each_server, prices(each_server)
    poor, fair, best = (imported(server, intercept) for intercept in (20, 10, 5))
    for _ in range(5):
        name = new_alias(server, poor)["name"]
        guarded, _ = at_once(
            lambda name=name: point(server, name, fair, **guard),
            lambda name=name: body(point(server, name, best)),
        )
        history = body(server.client.get(f"/aliases/{name}"))["history"]
        order = [switch["model_id"] for switch in history]
        assert (guarded.status_code, order) in [(409, [best, poor]), (200, [best, fair, poor])]


@pytest.mark.slow
def test_the_history_is_bounded_and_outlives_its_models(idle_server):
    client, old, new = idle_server.client, imported(idle_server), imported(idle_server)
    point(idle_server, "price", old)
    point(idle_server, "price", new)
    history = body(client.post("/aliases/price/rollback"))["history"]
    assert [(s["action"], s["model_id"], s["previous_model_id"]) for s in history] == [
        ("rollback", old, new),
        ("set", new, old),
        ("set", old, None),
    ]
    for _ in range(100):
        alias = body(client.post("/aliases/price/rollback"))
    client.delete(f"/models/{new}")
    page = body(client.get("/aliases/price/history?limit=10"))
    assert (page["total"], page["items"]) == (100, alias["history"])

    client.delete("/aliases/price")
    problem(client.get("/aliases/price/history"), 404)
    assert len(body(point(idle_server, "price", old))["history"]) == 1

"""What a log keeps, on every protocol, and the settings of its alias."""

import json
from contextlib import suppress
from urllib.parse import quote

import pytest

from app.serving.log import id_text
from tests.http.helpers import add_dataset, imported
from tests.log.support import Alias, orders, trained, without
from tests.support.server import body, problem, warning_codes

ROW = {"order_id": 1, "price": 41.5, "discount": 0.25, "shop": "web", "note": "gift"}
CSV = {"content-type": "text/csv"}


@pytest.fixture(scope="module")
def alias(server, returns):
    return Alias(server, returns)


def as_csv(rows):
    lines = [rows[0], *(row.values() for row in rows)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def tensors(row):
    types = {int: "INT64", float: "FP64", str: "BYTES"}
    return [
        {"name": name, "shape": [1], "datatype": types[type(cell)], "data": [cell]}
        for name, cell in row.items()
    ]


PROTOCOLS = {
    "native": ("/models/{}/predict", lambda row: {"rows": [row]}),
    "records": ("/models/{}/invocations", lambda row: {"dataframe_records": [row]}),
    "columns": ("/endpoints/{}/invocations", lambda row: {"inputs": row}),
    "split": (
        "/models/{}/invocations",
        lambda row: {"dataframe_split": {"columns": [*row], "data": [[*row.values()]]}},
    ),
    "tensors": ("/v2/models/{}/infer", lambda row: {"inputs": tensors(row)}),
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_protocol_logs_the_row_as_sent_or_refuses_it(alias, returns, protocol):
    (path, request), row = PROTOCOLS[protocol], ROW | {"order_id": protocol}
    body(alias.client.post(path.format(alias.name), json=request(row)))
    refused = alias.client.post(path.format(alias.name), json=request(*without("order_id", [row])))
    assert (refused.status_code in (400, 422), "order_id" in refused.text) == (True, True)

    (logged,), direct = alias.find(protocol), alias.server.probability(returns, [row])
    assert (logged["row"], logged["model_id"], logged["outcome"]) == (row, returns, None)
    assert [logged["prediction"]] == direct["predictions"]
    assert [logged["probabilities"]] == direct["probabilities"]


def test_a_short_column_is_refused_though_the_model_does_not_use_it(alias):
    columns = {name: [cell, cell] for name, cell in ROW.items()} | {"order_id": ["short"]}
    reply = alias.client.post(f"/models/{alias.name}/invocations", json={"inputs": columns})
    assert (reply.status_code, "another has 1" in reply.text) == (422, True)
    assert alias.find("short") == []


def test_an_id_in_a_path_is_that_id_and_no_other(alias):
    ids = ["p", "p/", "p//", "/", "p/\nq", "p%2F"]
    body(alias.ask([ROW | {"order_id": own} for own in ids]))
    assert alias.client.delete(f"{alias.path}/predictions/p%2F").status_code == 204
    found = [own["row"]["order_id"] for each in ids for own in alias.find(quote(each, safe=""))]
    assert found == [own for own in ids if own != "p/"]


@pytest.mark.parametrize("count", [3, 2_500])
def test_a_file_or_a_batch_is_logged_whole_or_not_at_all(alias, count):
    rows, path = without("returned", orders(count, count * 10)), f"/models/{alias.name}/predict"
    spoiled = [*rows[:-1], rows[-1] | {"order_id": ""}]
    for request in {"content": as_csv(spoiled), "headers": CSV}, {"json": {"rows": spoiled}}:
        refusal = problem(alias.client.post(path, **request))
        assert (refusal["code"], f"Row {count} " in refusal["detail"]) == ("missing_id", True)
    assert alias.find(rows[0]["order_id"]) == []

    answers = body(alias.client.post(path, content=as_csv(rows), headers=CSV))["predictions"]
    body(alias.ask(rows))
    of_json, of_file = alias.find(rows[-1]["order_id"])
    assert of_json["row"] == rows[-1]
    assert of_file["row"] == {name: str(cell) for name, cell in rows[-1].items()}
    assert of_file["prediction"] == answers[-1]


@pytest.mark.parametrize(
    ("spellings", "text"),
    [
        ([7, 7.0, "7", "7.0", " 7 "], "7"),
        (["007"], "007"),
        (["1.10"], "1.10"),
        ([10**25, str(10**25)], str(10**25)),
        ([None, "", " ", float("nan")], None),
    ],
)
def test_an_id_has_one_spelling(spellings, text):
    assert set(map(id_text, spellings)) == {text}


@pytest.mark.parametrize("order_id", [True, [1], 1e17, "x" * 201])
def test_what_cannot_be_an_id_is_refused(alias, order_id):
    assert problem(alias.ask([ROW | {"order_id": order_id}]))["code"] == "invalid_id"


def test_outcomes_join_in_any_order_and_spelling(each_server):
    alias = Alias(each_server, trained(each_server, orders(60)))
    odd = [7, "007", 10**25 + 1, "a/b ü?\0"]
    early = {"order_id": "7.0", "RETURNED": " Yes"}
    assert body(alias.tell([early])) == {"matched": 0, "unmatched": 1, "blank": 0}
    body(alias.ask([ROW | {"order_id": own} for own in odd]))
    assert [own["outcome"] for own in alias.find(7)] == ["yes"]

    file = f"returned;order_id\nyes;007\nno;007\nno;{10**25 + 1}\n;7\nno;8\n"
    for request in {"files": {"file": ("o.csv", file)}}, {"content": file, "headers": CSV}:
        counts = body(alias.client.post(f"{alias.path}/outcomes", **request))
        assert counts == {"matched": 3, "unmatched": 1, "blank": 1}
    found = [alias.find(quote(str(own), safe="")) for own in odd]
    assert [(own["row"]["order_id"], own["outcome"]) for (own,) in found] == list(
        zip(odd, ["yes", "no", "no", None], strict=True)
    )

    faulty = [{"order_id": 7, "returned": "no"}, {"order_id": 8, "returned": "maybe"}]
    assert problem(alias.tell(faulty))["code"] == "unknown_class"
    assert alias.find(7)[0]["outcome"] == "yes"


def test_erasing_leaves_no_trace(alias):
    row = ROW | {"order_id": "secret-id", "note": "secret-note", "returned": "no"}
    alias.serve([row])
    body(alias.ask([row]))
    assert alias.client.delete(f"{alias.path}/predictions/secret-id").status_code == 204
    for path in alias.server.folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            assert b"secret-" not in path.read_bytes(), path
    assert alias.find("secret-id") == []
    body(alias.ask([row]))
    assert [own["outcome"] for own in alias.find("secret-id")] == [None]


def test_settings_change_one_at_a_time_and_outlive_a_switch(server):
    old, new, third = (imported(server, intercept) for intercept in (5, 6, 7))
    alias = Alias(server, old, days=7)

    def settings(reply):
        return [body(reply)[name] for name in ("log", "challenger", "strict")]

    log, trial = {"id_column": "order_id", "days": 9}, {"model_id": third, "share": 0.5}
    body(alias.patch(challenger={"model_id": third}, strict=True))
    assert settings(alias.patch(log={"days": 9}, challenger={"share": 0.5})) == [log, trial, True]
    assert settings(alias.point(new)) == [log, trial, True]
    assert problem(alias.client.delete(f"/models/{third}"), 409)["code"] == "model_in_use"
    assert settings(alias.point(third)) == [log, None, True]

    wild = {"rows": [{"rooms": 10**6, "order_id": 1}]}
    path = f"/models/{alias.name}/predict"
    assert problem(alias.client.post(path, json=wild))["code"] == "out_of_range"
    assert settings(alias.patch(log=None)) == [None, None, True]
    assert problem(alias.client.post(path, json=wild))["code"] == "out_of_range"
    assert settings(alias.patch(strict=None)) == [None, None, False]
    body(alias.client.post(path, json=wild))
    assert alias.find(1) == []
    for faulty in {"challenger": {"model_id": old}}, {"log": {"days": 0}}, {"logs": None}:
        assert problem(alias.patch(**faulty))["code"] == "invalid_request"


@pytest.mark.slow
def test_a_challenger_answers_its_share_and_always_the_same_ids(server, returns):
    alias, other = Alias(server, returns), trained(server, orders(100), features=["price"])
    unlike = problem(alias.patch(challenger={"model_id": imported(server)}), 409)
    assert unlike["code"] == "alias_incompatible"

    def answered(share, spell=int):
        body(alias.patch(challenger={"model_id": other, "share": share}))
        replies = (alias.ask([ROW | {"order_id": spell(at)}, ROW]) for at in range(2, 102))
        return {at for at, reply in enumerate(replies, 2) if body(reply)["model_id"] == other}

    few, more = answered(0.3), answered(0.7, str)
    assert few < more
    assert 10 < len(few) < 50 < len(more) < 90
    assert not answered(0)
    assert [own["model_id"] for own in alias.find(min(few))] == [returns, other, other]


def test_a_challenger_that_breaks_callers_can_be_stopped_and_a_switch_stops_it(server, returns):
    alias = Alias(server, trained(server, orders(100), features=["price"]))
    body(alias.ask([ROW]))
    body(alias.patch(challenger={"model_id": returns, "share": 1e-9}))
    body(alias.ask([{"order_id": 2, "price": 40}]))
    assert problem(alias.patch(challenger={"share": 0.5}), 409)["code"] == "alias_incompatible"
    assert body(alias.patch(challenger={"share": 1e-10}))["challenger"]["share"] == 1e-10

    moved = body(alias.point(imported(server)))
    assert moved["challenger"] == {"model_id": returns, "share": 0}
    assert "nothing_compared" in warning_codes(moved)


def test_decisions_are_not_lost_by_accident(server):
    old, new = imported(server), imported(server, 6)
    alias, client = Alias(server, old), server.client
    server.predict(alias.name, [{"rooms": 2, "order_id": 1}])
    body(alias.point(new))
    for path in f"/models/{old}", alias.path:
        assert problem(client.delete(path), 409)["code"] == "has_decisions"
    job = {"model_id": alias.name, "dataset_id": add_dataset(server, "rooms\n2\n3\n")["id"]}
    assert problem(client.post("/scorings", json=job), 409)["code"] == "alias_logged"

    assert client.delete(f"{alias.path}?force=true").status_code == 204
    assert client.delete(f"/models/{old}").status_code == 204
    assert Alias(server, new, alias.name).find(1) == []


def test_a_rollback_from_a_model_is_safe_to_repeat(server):
    alias, old, new = Alias(server), imported(server), imported(server)
    alias.point(old), alias.point(new)
    first, again = (
        server.client.post(f"{alias.path}/rollback", content=json.dumps({"from": new}))
        for _ in "12"
    )
    assert (body(first)["model_id"], problem(again, 409)["code"]) == (old, "alias_moved")


def test_a_dataset_is_one_table_however_callers_wrote_their_rows(server):
    history = [
        {"day": f"2025-03-{day:02}", "rate": day % 5 + 0.5, "sold": day * 2 + day % 5}
        for day in range(1, 29)
    ]
    columns = {"day": {"kind": "date"}}
    model = server.train(algorithm="linear", target="sold", rows=history, columns=columns)
    alias, client = Alias(server, model["id"]), server.client
    assert problem(client.post(f"{alias.path}/dataset"))["code"] == "no_rows"
    retried = {"order_id": 1, "day": "2025-04-02", "rate": 1.25, "sold": "unknown"}
    server.predict(alias.name, [retried, retried, retried | {"order_id": 9}])
    file = "Order_ID;Day;RATE\n2;03/04/2025;1.200\n3;04/04/2025;none\n"
    read = {"decimal": ",", "date_format": "%d/%m/%Y", "missing_values": "none"}
    body(client.post(f"/models/{alias.name}/predict", content=file, headers=CSV, params=read))
    server.predict(alias.name, [{"order_id": 4, "day": "2025-04-05", "rate": "2,5"}])
    body(alias.tell([{"order_id": at, "sold": 10 * at} for at in (1, 2, 3, 4)]))

    dataset = body(client.post(f"{alias.path}/dataset"), 201)
    upload = server.data_dir / "datasets" / f"{dataset['id']}.upload"
    assert list(map(json.loads, upload.read_text().splitlines())) == [
        {"order_id": 1, "day": "2025-04-02", "rate": 1.25, "sold": 10},
        {"order_id": "2", "day": "2025-04-03", "rate": 1200, "sold": 20},
        {"order_id": "3", "day": "2025-04-04", "rate": None, "sold": 30},
        {"order_id": 4, "day": "2025-04-05", "rate": 2.5, "sold": 40},
    ]
    assert {own["name"]: own["type"] for own in dataset["columns"]}["rate"] == "number"


def test_no_row_that_was_answered_stops_a_dataset(server):
    alias = Alias(server, imported(server))
    extras = [
        dict.fromkeys(map(str, range(6_000)), 1),
        {"a\0b": 1, "n" * 3_000: 1},
        {"note ": "b", "note": "a"},
        {"box": {"size": 1}, "box.size": 1},
    ]
    rows = [{"order_id": at, "rooms": at, "price": at} | own for at, own in enumerate(extras)]
    server.predict(alias.name, rows)
    body(alias.tell(rows))
    dataset = body(alias.client.post(f"{alias.path}/dataset"), 201)
    missing = {own["name"]: own["missing"] for own in dataset["columns"]}
    assert missing == {"order_id": 0, "rooms": 0, "price": 0, "note": 3, "box.size": 3}
    assert warning_codes(dataset) == ["unnamed_column"]

"""The whole loop, on two replicas that share only their database and their datasets."""

import pytest

from tests.log.support import Alias, orders, trained
from tests.packaging.test_docs import code_blocks
from tests.support.processes import ROOT, wait_until
from tests.support.server import body, problem


def test_the_loop_closes(start_server, database_url, tmp_path):
    shared = {"database_url": database_url, "dataset_url": tmp_path / "datasets"}
    one = start_server(**shared, api_keys="full", predict_keys="scores")
    two = start_server(**shared, flags=["--trainers", 0, "--workers", 2])
    old = trained(one, orders(500, 10**6))
    here = Alias(one)
    there = here.on(two)
    body(here.point(old))
    # Once the reply has come, a replica that had cached the alias is logging too.
    body(there.ask(orders(1)))
    body(here.patch(log={"id_column": "order_id"}))

    def serve(rows):
        body(here.ask(rows[::2]))
        body(there.ask(rows[1::2]))
        assert body(there.tell(rows)) == {"matched": len(rows), "unmatched": 0, "blank": 0}

    serve(orders(300))
    before = here.performance()
    serve(orders(600, 1_000, shifted=True))
    after = there.performance()
    assert after["rows"] == 900
    assert after["uncertainty"]["accuracy"][1] < before["uncertainty"]["accuracy"][0]
    gauge = f'linserve_alias_quality{{alias="{here.name}",days="30",metric="accuracy"}} '
    wait_until(lambda: f"{gauge}{after['metrics']['accuracy']}" in one.client.get("/metrics").text)
    weak_key = {"Authorization": "Bearer scores"}
    problem(one.client.get(f"{here.path}/predictions/1", headers=weak_key), 403)

    dataset = body(two.client.post(f"{here.path}/dataset"), 201)
    new = one.train(dataset_id=dataset["id"], like=here.name)
    assert (dataset["rows"], new["parent_id"]) == (900, old)
    assert sorted(new["features"]) == ["discount", "price", "shop"]
    assert one.client.delete(f"/datasets/{dataset['id']}").status_code == 204
    body(there.patch(challenger={"model_id": new["id"], "share": 0}))
    assert here.performance()["comparison"] is None
    assert problem(here.point(new["id"], require="better"), 409)["code"] == "alias_not_better"

    fresh = orders(300, 2_000, shifted=True)
    serve(fresh)
    assert {here.find(row["order_id"])[0]["model_id"] for row in fresh[:4]} == {old}
    comparison = here.performance()["comparison"]
    direct = body(one.client.post("/compare", json={"models": [old, new["id"]], "rows": fresh}))
    assert (comparison["rows"], comparison["better"]) == (300, new["id"])
    assert comparison["losses"] == pytest.approx(direct["losses"])

    promoted = body(there.point(new["id"], require="better"))
    assert (promoted["challenger"], promoted["history"][0]["comparison"]["rows"]) == (None, 300)
    wait_until(lambda: body(here.ask(fresh[:1]))["model_id"] == new["id"])
    body(one.client.post(f"{here.path}/rollback", json={"from": new["id"]}))
    wait_until(lambda: body(there.ask(fresh[:1]))["model_id"] == old)
    assert problem(two.client.delete(f"/models/{new['id']}"), 409)["code"] == "has_decisions"


@pytest.mark.slow
def test_the_how_to_runs(server, monkeypatch):
    page = ROOT / "docs" / "how-to" / "close-the-loop.md"
    monkeypatch.chdir(ROOT)
    script = "".join(code_blocks(page, "python"))
    exec(script.replace("http://127.0.0.1:8000", server.url), {})
    history = body(server.client.get("/aliases/returns"))["history"]
    assert [(own["action"], own["require"]) for own in history[:2]] == [
        ("rollback", []),
        ("set", ["better"]),
    ]

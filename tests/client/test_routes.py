"""The Python client against a real server."""

import json
import re
import subprocess
import sys
from uuid import uuid4

import httpx
import pytest

import linserve.transport
from linserve import Client, ClientError
from tests.exports.data import CHURN, NEW_CUSTOMERS
from tests.support.processes import free_port
from tests.support.server import body

ROOMS = [{"rooms": rooms, "price": 5 + 10 * rooms} for rooms in range(1, 60)]
ROUTES_FOR_OTHERS = r"/v2|/endpoints/|.*/(invocations|ping|version)$|/(predict|probability)$|/ui"
"""Other projects' protocols, the browser's pages, and the twins of the routes under a model."""


def test_a_models_whole_life(client):
    model = client.wait(client.train("linear", target="price", rows=ROOMS, name="rooms").id)
    assert (model.name, model.features) == ("rooms", ["rooms"])
    assert model.parameters[0].coefficients["rooms"] == pytest.approx(10)

    answer = client.predict(model.id, [{"rooms": 2.5}, {"rooms": None}], interval=0.8)
    assert answer.predictions == pytest.approx([30, 305])
    assert answer.intervals[0] == pytest.approx((30, 30))
    assert [(notice.code, notice.rows) for notice in answer.warnings] == [("missing_values", [2])]

    assert b'FROM "houses"' in client.export(model.id, "sql", table="houses")
    assert "<h1>rooms</h1>" in client.report(model.id)
    client.delete(model.id)
    with pytest.raises(ClientError) as refusal:
        client.model(model.id)
    assert (refusal.value.status, refusal.value.code) == (404, "model_not_found")


def test_files_train_and_score(client, server):
    model = client.wait(client.upload(CHURN, "logistic", "churn", options={"l2": 1}).id)
    rows = [{"plan": "pro", "months": 4, "support_calls": 2}]
    answer = client.probability(model.id, rows)
    assert answer.probabilities == server.probability(model.id, rows)["probabilities"]
    scored = client.predict_file(model.id, NEW_CUSTOMERS, keep=["plan"])
    assert scored.csv.splitlines()[0] == "plan,prediction"


def test_a_failed_training_raises_its_cause(client):
    options = {"solver": "gd", "learning_rate": 1e6}
    queued = client.train("linear", target="price", rows=ROOMS, options=options)
    with pytest.raises(ClientError, match="learning"):
        client.wait(queued.id)


def test_a_models_name_cannot_reach_another_route(client):
    for name in ("../health/live", "a?limit=1", "", ".."):
        with pytest.raises(ClientError):
            client.model(name)


def test_an_error_holds_no_secret():
    url = f"http://me:hunter2@127.0.0.1:{free_port()}"
    with (
        Client(url, retries=0) as client,
        pytest.raises(ClientError, match="No answer") as unreachable,
    ):
        client.model("any")
    with pytest.raises(ClientError) as malformed:
        Client(key="hunter2\nx")
    assert "hunter2" not in str(unreachable.value) + str(malformed.value)


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
def test_a_proxy_that_cannot_be_used_is_named(monkeypatch, scheme):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("all_proxy", f"{scheme}://me:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(ClientError, match=r"ALL_PROXY.*httpx\[socks\]") as refusal:
        Client()
    assert "hunter2" not in str(refusal.value)


def test_the_commands_are_light_to_import():
    script = "import sys, app.cli.commands; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"httpx", "numpy", "pydantic"} & set(loaded)


def test_every_route_has_a_method(client, server, monkeypatch):
    sent, send = set(), httpx.Client.send

    def record(self, request, **options):
        sent.add(f"{request.method} {request.url.path}")
        return send(self, request, **options)

    paths = body(server.client.get("/openapi.json"))["paths"]
    monkeypatch.setattr(httpx.Client, "send", record)
    use_every_route(client)

    routes = [
        f"{method.upper()} {path}"
        for path, operations in paths.items()
        for method in operations
        if not re.match(ROUTES_FOR_OTHERS, path)
    ]
    patterns = {route: re.sub(r"{\w+}", "[^/]+", route) for route in routes}
    assert [r for r in routes if not any(re.fullmatch(patterns[r], each) for each in sent)] == []


def use_every_route(client):
    assert client.is_live()
    assert client.is_ready()
    assert "linserve_" in client.metrics()

    dataset = client.create_dataset(CHURN, delimiter=",")
    assert (dataset.name, dataset.rows) == ("churn.csv", 300)
    assert client.dataset(dataset.id).columns[0].name == "plan"
    assert client.datasets(limit=1)[0].id == dataset.id

    model = client.fit(dataset_id=dataset.id, target="churn", algorithm="logistic")
    assert [each.id for each in client.models(dataset_id=dataset.id)] == [model.id]
    assert client.summary(model).terms[-1].p_value < 0.001
    assert client.summary(model, limit=1, offset=1).terms == client.summary(model).terms[1:2]
    columns = [effect.columns for effect in client.effects(model).effects]
    assert sorted(columns) == [["months"], ["plan"], ["support_calls"]]
    assert "<html" in client.report(model)
    rows = client.schema(model)["examples"][0]["rows"]
    assert client.predict(model, rows).predictions == client.probability(model, rows).predictions
    stored, sent = client.evaluate(model, dataset_id=dataset.id), client.evaluate(model, CHURN)
    assert stored.metrics.auc == pytest.approx(sent.metrics.auc)

    copy = client.import_model(client.export(model), name="copy")
    assert (copy.name, copy.parameters) == ("copy", model.parameters)

    name = f"alias-{uuid4().hex}"
    client.set_alias(name, model)
    assert client.set_alias(name, copy.id).previous_model_id == model.id
    assert client.rollback_alias(name).model_id == client.alias(name).model_id == model.id
    assert name in [alias.name for alias in client.aliases()]
    assert [switch.action for switch in client.alias_history(name)] == ["rollback", "set", "set"]
    with pytest.raises(ClientError, match="better"):
        client.set_alias(name, copy, require="better", dataset_id=dataset.id)
    assert client.update_alias(name, log={"id_column": "id"}, challenger=copy).challenger.share == 0
    client.predict(name, [rows[0] | {"id": "..?7"}])
    assert client.send_outcomes(name, [{"id": "..?7", "churn": "no"}]).matched == 1
    assert [each.outcome for each in client.decisions(name, "..?7")] == ["no"]
    assert client.performance(name, days=1, by="plan").segments[0].level == rows[0]["plan"]
    assert client.dataset_from_log(name).rows == 1
    client.erase_decisions(name, "..?7")
    client.delete_alias(name)

    assert client.update(copy, tags={"team": name}).name == "copy"
    assert [each.id for each in client.models(tags={"team": name})] == [copy.id]
    assert client.compare(model, copy, dataset).difference == 0
    assert not client.drift(model, CHURN).drifted
    recorded = client.evaluate(model, dataset, threshold=0.9, record=True)
    assert [each.metrics for each in client.monitor(model, hours=1).history] == [recorded.metrics]
    assert client.fit(CHURN, like=model).features == client.fit(dataset, like=model).features

    scoring = client.create_scoring(model, dataset)
    assert len(client.scoring_table(scoring, "pyarrow")) == client.scoring(scoring).rows == 300
    assert [each.id for each in client.scorings(model_id=model.id)] == [scoring.id]
    client.cancel_scoring(scoring)
    client.delete_scoring(scoring)

    client.cancel(client.upload(CHURN, "lda", "churn"))
    client.delete(copy)
    client.delete_dataset(dataset.id)


def test_a_list_is_read_page_after_page(client, churn, monkeypatch):
    monkeypatch.setattr(linserve.transport, "PAGE_SIZE", 2)
    name, export = uuid4().hex, client.export(churn)
    newest_first = [client.import_model(export, name).id for _ in range(5)][::-1]
    assert [model.id for model in client.models(name=name)] == newest_first
    assert [model.id for model in client.models(name=name, limit=3)] == newest_first[:3]


def test_a_notebook_shows_the_figures_and_users_text_as_text(client):
    rows = [{"<b>rooms": row["rooms"], "<i>price": row["price"]} for row in ROOMS]
    model = client.fit(rows, "<i>price", "linear", name="<script>")
    page = model._repr_html_()
    assert "<td>&lt;b&gt;rooms</td><td>10</td>" in page
    assert "<td>r2</td><td>1</td>" in page
    assert not re.search("<script|<i>|<b>rooms", page)
    assert "coefficients" not in repr(model)


def test_a_reply_keeps_every_field_that_the_server_sent(client, server, churn):
    sent, parsed = server.wait(churn), json.loads(client.model(churn).model_dump_json())
    assert (parsed["parameters"], parsed["metrics"]) == (sent["parameters"], sent["metrics"])
    assert parsed.keys() >= sent.keys()

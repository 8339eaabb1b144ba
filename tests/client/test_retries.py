"""Lost replies, busy servers and servers of a later release."""

from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest

import linserve.transport
from linserve import Client, ClientError
from tests.client.relay import busy, first_replies, relay
from tests.exports.data import CHURN
from tests.support.processes import free_port

LOST = None
LINE = [{"x": x, "y": 2 * x} for x in range(5)]


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that the client would have slept."""
    asked = []
    monkeypatch.setattr(linserve.transport, "time", SimpleNamespace(sleep=asked.append))
    return asked


@pytest.mark.parametrize(
    "start",
    [
        lambda client, name: client.train("linear", rows=LINE, target="y", name=name),
        lambda client, name: client.fit(LINE, "y", "linear", name=name),
        lambda client, name: client.fit(CHURN, "churn", "lda", name=name),
    ],
    ids=["JSON", "table", "file"],
)
def test_a_training_whose_replies_are_lost_makes_one_model(server, client, start):
    name = uuid4().hex
    with relay(server, first_replies(LOST, busy(502))) as url, Client(url) as relayed:
        model = start(relayed, name)
    assert [each.id for each in client.models(name=name)] == [model.id]


def test_a_callers_own_key_holds_across_calls(client):
    key = uuid4().hex
    assert len({client.create_dataset(LINE, idempotency_key=key).id for _ in range(2)}) == 1


def test_a_rollback_whose_reply_is_lost_acts_once(server, client, churn):
    name = f"a{uuid4().hex}"
    client.set_alias(name, churn)
    client.set_alias(name, client.import_model(client.export(churn)))
    newer = client.alias(name).model_id
    with relay(server, first_replies(LOST)) as url, Client(url) as relayed:
        assert relayed.rollback_alias(name, from_model=newer).model_id == churn
    assert [switch.action for switch in client.alias(name).history].count("rollback") == 1


def test_a_deletion_whose_reply_is_lost_succeeds(server, client):
    dataset = client.create_dataset(LINE)
    with relay(server, first_replies(LOST)) as url, Client(url) as relayed:
        relayed.delete_dataset(dataset.id)
        with pytest.raises(ClientError, match="dataset"):
            relayed.delete_dataset(dataset.id)


def test_pauses_grow_and_honour_retry_after_and_end(server, churn, pauses):
    replies = first_replies(busy(429, **{"Retry-After": "7"}), busy(), busy(), busy())
    with relay(server, replies) as url, Client(url) as relayed:
        with pytest.raises(ClientError) as refusal:
            relayed.model(churn)
        with pytest.raises(ClientError, match="nobody"):
            relayed.model("nobody")
    assert (refusal.value.status, refusal.value.code) == (503, "busy")
    assert pauses == [7, pytest.approx(0.5, rel=0.5), pytest.approx(1, rel=0.5)]


def test_a_health_check_is_not_retried(pauses):
    with Client(f"http://127.0.0.1:{free_port()}") as client:
        assert not client.is_ready()
    assert pauses == []


def test_fields_of_a_later_release_are_no_error(server):
    def add_fields(value, key=None):
        if isinstance(value, list):
            return [add_fields(item) for item in value]
        if isinstance(value, dict) and key not in ("coefficients", "tags"):
            return {k: add_fields(v, k) for k, v in value.items()} | {"novel": {"a": [1]}}
        return value

    def change(reply):
        return httpx.Response(reply.status_code, json=add_fields(reply.json()))

    with relay(server, change) as url, Client(url) as client:
        model = client.fit(LINE, "y", "linear")
        answer = client.predict(model, [{"x": None}])
        assert model.metrics.train.r2 == pytest.approx(1)
        assert "r2" in model._repr_html_()
        assert [warning.code for warning in answer.warnings] == ["missing_values"]
        assert client.summary(model).terms[-1].estimate == pytest.approx(2)
        assert client.models(limit=1)[0].id == model.id

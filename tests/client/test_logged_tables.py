"""A table that is scored in pieces, through an alias with settings."""

from uuid import uuid4

import pytest

import linserve.tables
from linserve import ClientError
from tests.exports.data import CHURN

pytestmark = pytest.mark.slow

ROWS = [{"id": n, "plan": "pro", "months": n % 40 + 1, "support_calls": n % 4} for n in range(200)]


@pytest.fixture
def alias(client, churn, monkeypatch):
    monkeypatch.setattr(linserve.tables, "PIECE_CELLS", 40)
    name = client.set_alias(f"a{uuid4().hex}", churn).name
    yield name
    client.delete_alias(name, force=True)


def test_every_piece_is_logged_with_the_answer_that_the_caller_got(client, alias):
    rival = client.fit(CHURN, "churn", "lda")
    client.update_alias(
        alias, log={"id_column": "id"}, challenger={"model_id": rival, "share": 0.5}
    )
    answers = client.probability(alias, ROWS)
    assert client.performance(alias).answers == len(ROWS)
    assert "several_models" in [warning.code for warning in answers.warnings]
    for at in range(0, len(ROWS), 10):
        (decision,) = client.decisions(alias, at)
        assert decision.probabilities == pytest.approx(answers.probabilities[at])


def test_a_strict_alias_checks_the_last_piece_too(client, alias):
    client.update_alias(alias, strict=True)
    assert len(client.predict(alias, ROWS).predictions) == len(ROWS)
    with pytest.raises(ClientError, match="platinum"):
        client.predict(alias, [*ROWS, ROWS[0] | {"plan": "platinum"}])

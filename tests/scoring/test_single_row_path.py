"""A few clean rows are scored in plain Python. Only speed would show if they were not."""

import asyncio

import httpx
import pytest

from app.db.migration import migrate
from app.http.application import create_app
from app.settings import Settings
from models_core import Spec, Table, train
from models_core.scoring.scorer import Scorer

COLUMNS = {
    "months": [1, 2, 3, 4, 5, 6, 7, 8],
    "plan": ["a", "b", "b", "a", "a", "b", "a", "b"],
    "y": [0, 0, 1, 0, 1, 0, 1, 1],
}


@pytest.fixture
def post(tmp_path, monkeypatch):
    """Posts to the application in this process, where a test can watch the scorer."""
    monkeypatch.setenv("LINSERVE_DATA_DIR", str(tmp_path))
    migrate(Settings())
    transport = httpx.ASGITransport(create_app())
    client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
    with asyncio.Runner() as runner:
        yield lambda path, **request: runner.run(client.post(path, **request)).json()


@pytest.mark.parametrize(
    ("algorithm", "route"),
    [("linear", "predict"), ("logistic", "predict"), ("logistic", "probability")],
)
def test_clean_rows_skip_the_array_scorer(post, monkeypatch, algorithm, route):
    model = train(Table.from_columns(COLUMNS), Spec(algorithm=algorithm, target="y"))
    model_id = post("/models/import", content=model.to_json())["id"]

    def score(row):
        return post(f"/{route}", json={"model_id": model_id, "rows": [row]})["predictions"]

    # The first request loads the model into the cache.
    expected = score({"months": 3, "plan": " b "})
    calls, scores_of = [], Scorer.scores_of

    def counted(*arguments, **options):
        calls.append(arguments)
        return scores_of(*arguments, **options)

    monkeypatch.setattr(Scorer, "scores_of", counted)
    assert score({"months": 3, "plan": "b"}) == score([3, "b"]) == expected
    assert score([3, " b "]) == expected
    assert not calls
    score({"months": None, "plan": "b"})
    assert len(calls) == 1

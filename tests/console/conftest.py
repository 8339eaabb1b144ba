"""One server with keys, which every test of the console shares."""

import pytest

from tests.console.helpers import FULL, PREDICT, SPARE, visitor
from tests.exports.data import CHURN
from tests.support.server import Server


@pytest.fixture(scope="package")
def guarded(tmp_path_factory):
    keys = {"api_keys": f"{FULL},{SPARE}", "predict_keys": PREDICT}
    with Server(tmp_path_factory.mktemp("console"), **keys) as server:
        server.welcome = server.client.get("/ui").text  # Only a server with no model shows it.
        yield server


@pytest.fixture(scope="package")
def client(guarded):
    """Someone who has signed in, in a browser with no script."""
    with visitor(guarded) as client:
        client.post("/ui/sign-in", data={"key": FULL})
        yield client


@pytest.fixture(scope="package")
def churn(guarded):
    return guarded.upload(CHURN, "logistic", "churn")

import pytest

from linserve import Client
from tests.exports.data import CHURN


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def churn(server):
    return server.upload(CHURN, "logistic", "churn")["id"]

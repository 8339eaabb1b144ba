import pytest

from tests.exports.data import CHURN


@pytest.fixture(scope="session")
def churn(server):
    return server.upload(CHURN, "logistic", "churn")["id"]

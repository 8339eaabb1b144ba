import pytest

from tests.takeaway.data import CHURN


@pytest.fixture(scope="session")
def churn(server):
    return server.upload(CHURN, "logistic", "churn")["id"]

import pytest

from tests.log.support import orders, trained


@pytest.fixture(scope="session")
def returns(server):
    """The ID of a classifier on the shared server."""
    return trained(server, orders(400, 10**6))

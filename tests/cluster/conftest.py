import pytest

from tests.cluster.dask_cluster import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two workers, for tests that leave them running."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster

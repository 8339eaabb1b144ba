import pytest

from tests.packaging import image
from tests.support.peers import uv


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    image.copy_sources(source)
    uv("build", "--wheel", source)
    (built,) = (source / "dist").glob("linserve-*.whl")
    return built

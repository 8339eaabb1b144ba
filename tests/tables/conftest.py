import itertools

import pytest

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers import text
from app.tables.store.ingest import ingest_file
from tests.tables.helpers import Stored, as_bytes


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Ingests a file's text or bytes, with `read` options as keywords."""
    folder = tmp_path_factory.mktemp("datasets")
    counter = itertools.count()

    def store(content, filename="data.csv", settings=None, **read):
        source, destination = folder / "upload", folder / f"{next(counter)}.parquet"
        source.write_bytes(as_bytes(content))
        options = ReadOptions(**read)
        profile = ingest_file(source, filename, destination, options, settings or Settings())
        return Stored(str(destination), profile)

    return store


@pytest.fixture
def small_pieces(monkeypatch):
    """Text is read 2,000 characters at a time, so that a small file has many batches."""
    monkeypatch.setattr(text, "PIECE_LENGTH", 2000)

"""The dataset store, and what a sweep may and may not remove."""

import subprocess
import sys

import pytest
from sqlalchemy import insert, update

from app.db.files import DatasetFiles
from app.db.schema import datasets, identity, new_id
from app.db.sweeping import Sweeper
from app.errors import Refusal
from app.settings import Settings


@pytest.fixture
def files(settings):
    return DatasetFiles(settings)


@pytest.fixture
def sweep(database, files):
    sweeper = Sweeper(database, files)

    def sweep(times=2):
        for _ in range(times):
            sweeper.sweep_scratch()
            sweeper.sweep_store()

    sweep()
    return sweep


def put(files, folder):
    dataset_id = new_id()
    (folder / "table").write_bytes(b"rows")
    files.put(folder / "table", dataset_id)
    return dataset_id


def commit(database, dataset_id):
    with database.begin() as connection:
        connection.execute(insert(datasets).values(id=dataset_id, rows=1, profile="{}"))


@pytest.mark.parametrize("place", ["{}/store", "file://{}/store/", "memory://{}"])
def test_files_are_stored_read_and_deleted(place, tmp_path):
    files = DatasetFiles(Settings(data_dir=tmp_path, dataset_url=place.format(tmp_path)))
    assert files.stored() == set()
    with files.scratch() as folder:
        dataset_id = put(files, folder)
    assert not folder.exists()
    assert files.stored() == {dataset_id}
    assert files.system.cat_file(files.url(dataset_id)) == b"rows"
    files.delete(dataset_id)
    files.delete(dataset_id)
    assert files.stored() == set()


def test_a_broken_store_is_a_refusal_without_its_path(tmp_path):
    (tmp_path / "file").touch()
    files = DatasetFiles(Settings(data_dir=tmp_path, dataset_url=str(tmp_path / "file" / "store")))
    with pytest.raises(Refusal) as refusal, files.scratch() as folder:
        put(files, folder)
    assert (refusal.value.status, refusal.value.code) == (503, "storage_unavailable")
    assert str(tmp_path) not in refusal.value.detail


def test_a_file_is_spared_while_its_row_may_come_and_once_it_has(database, files, sweep):
    with files.scratch() as folder:
        dataset_id = put(files, folder)
        sweep()
        assert folder.exists()
        commit(database, dataset_id)
    sweep()
    assert files.stored() == {dataset_id}


def test_an_orphan_goes_at_the_second_sweep_unless_its_row_lands(database, files, sweep):
    with files.scratch() as folder:
        _, late = put(files, folder), put(files, folder)
    foreign = f"{files.root}/notes.parquet"
    files.system.touch(foreign)
    sweep(1)
    commit(database, late)
    sweep(1)
    assert files.stored() == {late}
    assert files.system.exists(foreign)


def test_the_files_of_another_database_are_spared(database, files, sweep):
    with files.scratch() as folder:
        dataset_id = put(files, folder)
    with database.begin() as connection:
        connection.execute(update(identity).values(id="another"))
    sweep()
    assert files.stored() == {dataset_id}


def test_scratch_is_swept_once_its_owner_is_killed(files, sweep):
    script = """
import pathlib, sys
from app.db.files import locked_folder
with locked_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "upload").touch()
    print(flush=True)
    input()
"""
    command = [sys.executable, "-c", script, files.scratch_root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        sweep()
        assert len(list(files.scratch_root.glob("*/upload"))) == 1
        owner.kill()
    sweep()
    assert list(files.scratch_root.iterdir()) == []

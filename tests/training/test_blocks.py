"""The model is the same however the rows are cut into blocks."""

import pickle

import numpy as np
import pytest

from models_core import Table, train
from models_core.blocks import LocalBlocks, MemoryBudget
from models_core.training import dataset
from tests.training.support import assert_same_model, customers, fitted, in_blocks, spec_of

CASES = [
    ("linear", 0, {}),
    ("linear", 0, {"transform": {"degree": 2}, "options": {"l1": "auto"}}),
    ("linear", 0, {"transform": {"kernel": {"type": "rbf", "components": 15}}}),
    ("logistic", 2, {"options": {"class_weight": "balanced", "l2": "auto"}}),
    ("logistic", 3, {"transform": {"pca": 3}}),
    ("lda", 3, {"selection": {"method": "leave_one_out"}}),
    ("perceptron", 2, {"options": {"calibrate": True, "shuffle": False, "max_iterations": 5}}),
]


@pytest.mark.parametrize(("algorithm", "classes", "fields"), CASES)
def test_block_size_changes_nothing(algorithm, classes, fields):
    columns = customers(330, classes=classes)
    # Sorted by class, and with a block that has no usable row.
    order = np.argsort(columns["y"], kind="stable")
    columns = {name: [column[at] for at in order] for name, column in columns.items()}
    columns["w"][70:140] = [0] * 70
    spec = spec_of(algorithm, weight="w", validation={"folds": 3}, **fields)
    whole = train(Table.from_columns(columns), spec)
    assert_same_model(train(in_blocks(columns, 70), spec), whole, 1e-6)


def test_a_wide_expansion_in_pieces_gives_the_same_model(monkeypatch):
    columns, fields = customers(300), {"transform": {"degree": 2}}
    whole = fitted(columns, "linear", **fields)
    monkeypatch.setattr(dataset, "PIECE_CELLS", 1_000)
    assert_same_model(fitted(columns, "linear", **fields), whole)


def test_blocks_that_cannot_be_kept_give_the_same_model():
    table, spec = Table.from_columns(customers(300, classes=2)), spec_of("logistic", weight="w")
    loaders = [lambda at=at: table.take(slice(at, at + 100)) for at in (0, 100, 200)]
    assert_same_model(train(LocalBlocks(loaders, MemoryBudget(0)), spec), train(table, spec))


def test_progress_never_falls():
    seen = []
    spec = spec_of("linear", options={"l2": "auto"}, selection={"method": "leave_one_out"})
    train(Table.from_columns(customers(100)), spec, on_progress=seen.append)
    fractions = [progress.fraction for progress in seen]
    assert fractions == sorted(fractions)
    assert 0.9 < fractions[-1] <= 1
    assert {"reading", "tuning", "selecting", "fitting", "testing"} <= {p.stage for p in seen}


def test_the_seed_alone_decides_the_split():
    columns = customers(200)
    first, again, other = (fitted(columns, "linear", seed=seed) for seed in (1, 1, 2))
    assert first == again == pickle.loads(pickle.dumps(first))
    assert first.metrics.train == other.metrics.train
    assert first.metrics.test != other.metrics.test

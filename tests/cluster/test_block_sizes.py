"""Neither the size of the blocks nor the place where they are worked on changes the model."""

from functools import partial

import pytest

from app.jobs.cluster import cluster_blocks
from models_core.spec import Spec
from models_core.table import Table
from models_core.training.train import train
from tests.cluster.data import assert_same_model, columns, request

ROWS = 1_500
TWO_FOLDS = {"folds": 2, "test_fraction": 0.0}

REQUESTS = {
    "logistic": request(),
    "linear": request("linear", "amount"),
    "lda": request("lda", "tier"),
    "tuned": request("linear", "amount", options={"l1": "auto"}, validation=TWO_FOLDS),
    "selected": request("lda", selection={"method": "leave_one_out"}, validation=TWO_FOLDS),
    "expanded": request("linear", "amount", transform={"degree": 2, "pca": 5}),
    "kernel": request("lda", transform={"kernel": {"type": "rbf", "components": 8}}),
    "firth": request(options={"firth": True}, validation=TWO_FOLDS),
}
CASES = [(name, 751) for name in REQUESTS] + [(name, 97) for name in ("logistic", "linear", "lda")]


def block(table, start, size):
    """With levels of its own, as a block of a stored dataset has."""
    cut = Table.from_columns({name: cells[start : start + size] for name, cells in table.items()})
    return Table(cut.names, cut.numbers, cut.coded, start)


def as_reply(model):
    predictor = model.predictor
    return model.model_dump(include={"metrics", "warnings"}) | {
        "features": predictor.features,
        "classes": predictor.classes,
        "parameters": [predictor.intercepts, predictor.coefficients],
    }


@pytest.mark.parametrize(("name", "size"), CASES)
def test_blocks_on_a_cluster_give_the_model_of_one_block(cluster, name, size):
    table, spec = columns(ROWS), Spec(**REQUESTS[name])
    pieces = [block(table, start, size) for start in range(0, ROWS, size)]
    loaders = [partial(piece.take, slice(None)) for piece in pieces]
    with cluster_blocks(cluster.address, loaders, patience=60, one_worker=False) as blocks:
        model = train(blocks, spec)
    assert_same_model(as_reply(model), as_reply(train(block(table, 0, ROWS), spec)))

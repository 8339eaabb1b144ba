"""Small made-up jobs that load and compile what real ones need, before anyone waits for it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from app.logs import log
from app.settings import Settings
from app.tables.store.ingest import ingest_rows
from app.trainer.messages import Task
from models_core.schema.spec import Spec

# The perceptron is last, as it alone loads the compiler.
_SPECS = [
    Spec(algorithm="logistic", target="label", features=["a", "b", "group"]),
    Spec(algorithm="linear", target="amount", features=["a", "b"]),
    Spec(algorithm="lda", target="grade", features=["a", "b"]),
    Spec(algorithm="perceptron", target="label", features=["a", "b"]),
    Spec(algorithm="perceptron", target="label", features=["a", "b", "group"]),
]


def warm_up_tasks(folder: Path) -> Iterator[Task]:
    rows = [
        {"a": a, "b": b, "group": "uv"[n % 2], "label": a > c, "grade": n % 3, "amount": a + c}
        for n, (a, b, c) in enumerate(np.random.default_rng(0).normal(size=(60, 3)).tolist())
    ]
    file = folder / "rehearsal.parquet"
    try:
        profile = ingest_rows(rows, file, Settings.model_construct()).model_dump_json()
    except Exception as error:  # Such as a full disk. The first jobs will merely be slower.
        log.error("warm_up_failed", error)
        return
    for spec in _SPECS:
        yield Task("warm-up", spec.model_dump_json(), profile, str(file), positional=False)
    file.unlink()

"""Small made-up fits that load and compile what real ones need, before anyone waits for it."""

from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from app.jobs.fit import fit
from app.jobs.messages import TaskDataset
from app.logs import log
from app.settings import Settings
from app.tables.store.ingest import ingest_rows
from models_core.fit.compiled.passes import warm_ups
from models_core.fit.joint import loops as joint_loops
from models_core.scoring.scorer import load_kernel
from models_core.spec import Spec, Transform

Steps = deque[Callable[[], object]]

_UNCOMPILED_FITS = [
    Spec(algorithm="logistic", target="label", features=["a", "b", "group"]),
    Spec(algorithm="linear", target="amount", features=["a", "b"]),
    Spec(algorithm="poisson", target="grade", features=["a", "b"]),
    Spec(algorithm="lda", target="grade", features=["a", "b"]),
]
_COMPILED_FITS = [
    Spec(algorithm="linear", target="amount", features=["a", "b"], transform=Transform(auto=True)),
    Spec(algorithm="perceptron", target="label", features=["a", "b"]),
    Spec(algorithm="perceptron", target="label", features=["a", "b", "group"]),
    Spec.model_validate(
        {
            "algorithm": "logistic",
            "target": "grade",
            "features": ["note"],
            "columns": {"note": {"kind": "text"}},
        }
    ),
]


class WarmUp:
    """The steps of a fitter's warm-up. `file` is where its made-up dataset goes."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._settings = Settings.model_construct()
        self.quick_steps: Steps = deque([load_kernel])
        """Every fit's metrics need the scoring kernel. The other steps take some milliseconds."""
        self.quick_steps += (partial(self._fit, spec) for spec in _UNCOMPILED_FITS)

    @cached_property
    def compiling_steps(self) -> Steps:
        """Each takes seconds after an install, and until the compiler's cache is written."""
        fits = (partial(self._fit, spec) for spec in _COMPILED_FITS)
        return deque([*fits, *warm_ups(), joint_loops.warm_up])

    def _fit(self, spec: Spec) -> None:
        try:
            fit(spec, [self._write_dataset()], self._settings)
        finally:
            self._file.unlink(missing_ok=True)

    def _write_dataset(self) -> TaskDataset:
        noise = np.random.default_rng(0).normal(size=(60, 3)).tolist()
        rows = [
            {"a": a, "b": b, "group": "uv"[n % 2], "label": a > c, "grade": n % 3, "amount": a + c}
            for n, (a, b, c) in enumerate(noise)
        ]
        for row in rows:
            row["note"] = f"grade {row['grade']} in group {row['group']}"
        profile = ingest_rows(rows, self._file, self._settings)
        return TaskDataset(str(self._file), profile.model_dump_json())


def take_step(steps: Steps) -> None:
    """Takes the next step. A failure is only logged."""
    try:
        steps.popleft()()
    except Exception as error:  # Such as a full disk. The first jobs will merely be slower.
        log.error("warm_up_failed", error)

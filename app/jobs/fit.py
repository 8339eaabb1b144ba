"""From a spec and a stored dataset to a model's document, in the fitter or on a Dask cluster."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from pydantic import ValidationError

from app.jobs.messages import ClusterUnavailable, TaskDataset
from app.processes.cores import kept_bytes
from app.services.combining import Combination
from app.services.datasets import parse_profile
from app.services.requests import TrainingJob, as_reread
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.scoring_input.datasets import validation_loaders
from app.tables.store.dataset import block_loaders, column_profiles, reading_rules, training_notices
from models_core.blocks import Blocks, LocalBlocks, MemoryBudget, core_count
from models_core.errors import DataError, Notice
from models_core.records import Progress
from models_core.spec import Spec
from models_core.table import Table
from models_core.training.train import train


class Engine:
    """Opens the datasets of one job. Those that stay in this process share one memory budget."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._budget = MemoryBudget(kept_bytes(settings, core_count()))

    def open(
        self, loaders: Sequence[Callable[[], Table]], rows: int, *, sequential: bool = False
    ) -> AbstractContextManager[Blocks[Table]]:
        """`sequential` work visits the blocks in turn, so a cluster gives them to one worker."""
        settings = self._settings
        if settings.dask_scheduler is None or rows < settings.cluster_min_rows:
            return nullcontext(LocalBlocks(loaders, self._budget))
        try:
            from app.jobs.cluster import cluster_blocks
        except ModuleNotFoundError as error:
            raise ClusterUnavailable(
                "LINSERVE_DASK_SCHEDULER is set, but the trainer lacks linserve's `cluster` extra."
            ) from error
        return cluster_blocks(
            settings.dask_scheduler,
            loaders,
            patience=settings.cluster_wait_seconds,
            one_worker=sequential,
        )


def read_job(stored: str) -> TrainingJob:
    """A training's stored spec, or the refusal `model_damaged`."""
    try:
        return TrainingJob.model_validate_json(stored)
    except ValidationError:
        detail = "The stored spec of this training is damaged. Send the request again."
        raise DataError("model_damaged", detail) from None


def fit(
    spec: Spec,
    data: Sequence[TaskDataset],
    settings: Settings,
    report: Callable[[Progress], None] | None = None,
    test_data: TaskDataset | None = None,
    reread: ReadOptions | None = None,
    notices: Sequence[Notice] = (),
) -> str:
    """Trains on stored datasets as one table, and gives the model as JSON."""
    combination = Combination.of([parse_profile(each.profile) for each in data])
    stored = combination.profile(spec.target)
    profile = as_reread(stored, reread, spec) if reread else stored
    notices = [*notices, *training_notices(profile, spec)]
    engine = Engine(settings)
    with ExitStack() as opened:
        if len(data) > 1:
            loaders = combination.loaders([each.url for each in data], profile, spec)
        elif reread:
            loaders = validation_loaders(data[0].url, stored, profile, spec)
        else:
            loaders = block_loaders(data[0].url, profile, spec)
        blocks = opened.enter_context(
            engine.open(loaders, profile.rows, sequential=spec.family.is_sequential)
        )
        test_blocks = None
        if test_data is not None:
            test_profile = parse_profile(test_data.profile)
            test_loaders = validation_loaders(test_data.url, test_profile, profile, spec)
            test_blocks = opened.enter_context(engine.open(test_loaders, test_profile.rows))
        model = train(
            blocks,
            spec,
            test_data=test_blocks,
            limits=settings.limits,
            profiles=column_profiles(profile, spec),
            notices=notices,
            readings=reading_rules(profile, spec),
            positional=data[0].positional,
            on_progress=report,
        )
    return model.model_dump_json()

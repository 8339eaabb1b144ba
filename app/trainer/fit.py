"""From a spec and a stored dataset to a model's document. This runs in the fitter."""

from collections.abc import Callable

from pydantic import ValidationError

from app.services.profiles import parse_profile
from app.settings import Settings
from app.tables.store.dataset import block_loaders, column_profiles, training_notices
from app.trainer.engine import open_blocks
from app.trainer.messages import TaskDataset
from models_core.errors import DataError
from models_core.pipeline.train import train
from models_core.records.results import Progress
from models_core.schema.spec import Spec


def read_spec(stored: str) -> Spec:
    try:
        return Spec.model_validate_json(stored)
    except ValidationError:
        detail = "The stored spec of this training is damaged. Send the request again."
        raise DataError("model_damaged", detail) from None


def fit(
    spec: Spec,
    data: TaskDataset,
    settings: Settings,
    report: Callable[[Progress], None] | None = None,
) -> str:
    profile = parse_profile(data.profile)
    loaders = block_loaders(data.url, profile, spec)
    sequential = spec.family.is_sequential
    with open_blocks(settings, loaders, profile.rows, sequential=sequential) as blocks:
        model = train(
            blocks,
            spec,
            limits=settings.limits,
            profiles=column_profiles(profile, spec),
            notices=training_notices(profile, spec),
            positional=data.positional,
            on_progress=report,
        )
    return model.model_dump_json()

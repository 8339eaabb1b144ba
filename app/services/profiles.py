"""Reads a dataset's profile back from the database."""

from pydantic import ValidationError

from app.tables.profile import DatasetProfile
from models_core.errors import DataError


def parse_profile(stored: str) -> DatasetProfile:
    try:
        return DatasetProfile.model_validate_json(stored)
    except ValidationError:
        detail = "The dataset's stored profile is damaged. Delete the dataset and upload it again."
        raise DataError("dataset_damaged", detail) from None

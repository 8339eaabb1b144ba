"""The name and the tags by which people know a model."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from app.errors import Refusal
from app.services.documents import validated
from models_core.errors import quote
from models_core.records.options import Strict

NAME_LENGTH = 200
MOST_TAGS = 50
TAG_NAME_LENGTH = 100


def _check_tag_names(tags: dict[str, str]) -> dict[str, str]:
    for name in tags:
        # A colon ends the name in `?tag=team:risk`.
        if not 0 < len(name) <= TAG_NAME_LENGTH or ":" in name:
            raise ValueError(
                f"{quote(name)} cannot name a tag. Use 1 to {TAG_NAME_LENGTH} characters, "
                "and no colon"
            )
    return tags


LabelText = Annotated[str, Field(max_length=NAME_LENGTH)]
Tags = Annotated[
    dict[str, LabelText],
    Field(max_length=MOST_TAGS, fail_fast=True),
    AfterValidator(_check_tag_names),
]


class Labels(Strict):
    name: LabelText | None = None
    """A label for people. It need not be unique. `""` removes it."""
    tags: Tags | None = None
    """Text by name, such as `{"team": "risk"}`. These replace all that the model has."""


def split_tag(text: str) -> tuple[str, str | None]:
    """Reads `team:risk`. With no colon there is no value."""
    name, colon, value = text.partition(":")
    return name, value if colon else None


def labels_of_query(name: str | None, tags: Sequence[str]) -> Labels:
    pairs = [split_tag(text) for text in tags]
    if bare := [tag for tag, value in pairs if value is None]:
        detail = f"`tag` is {quote(bare[0])}. Give a name and a value, as in `tag=team:risk`."
        raise Refusal(422, "invalid_request", detail)
    return validated(Labels, {"name": name, "tags": dict(pairs)})

"""What the protocols' requests have in common."""

from functools import cached_property

from pydantic import BaseModel, ConfigDict, Field

from app.serving.pipeline import ScoringOptions
from models_core.options import Strict


class Tolerant(BaseModel):
    """Clients add keys of their own, so unknown ones are ignored."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, use_attribute_docstrings=True)


class TolerantOptions(Strict):
    """Also takes null as "not given" and 1.0 as 1, which is too slow a step for every tensor."""

    model_config = ConfigDict(extra="ignore")


class ProtocolOptions(TolerantOptions):
    """The scoring options that leave the shape of a reply as it is."""

    threshold: float | None = Field(None, ge=0, le=1)
    """For two classes: predict the later one from this probability up."""
    strict: bool = False
    """Refuse the request where it would otherwise get a warning."""

    @cached_property
    def native(self) -> ScoringOptions:
        return ScoringOptions(threshold=self.threshold, strict=self.strict)

"""What the protocols' requests have in common."""

from pydantic import ConfigDict, Field

from app.services.scoring import ScoringOptions
from models_core.records.options import Strict


class Tolerant(Strict):
    """Clients add keys of their own, so unknown ones are ignored."""

    model_config = ConfigDict(extra="ignore")


class ProtocolOptions(Tolerant):
    """The scoring options that leave the shape of a reply as it is."""

    threshold: float | None = Field(None, ge=0, le=1)
    """For two classes: predict the later one from this probability up."""
    strict: bool = False
    """Refuse the request where it would otherwise get a warning."""

    def native(self) -> ScoringOptions:
        return ScoringOptions(threshold=self.threshold, strict=self.strict)

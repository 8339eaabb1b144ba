"""What the protocols' requests have in common."""

from pydantic import BaseModel, ConfigDict, Field

from app.services.scoring import ScoringOptions


class Tolerant(BaseModel):
    """Clients add keys of their own, so unknown ones are ignored."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, use_attribute_docstrings=True)


class ProtocolOptions(Tolerant):
    """The scoring options that leave the shape of a reply as it is."""

    threshold: float | None = Field(None, ge=0, le=1)
    strict: bool = False

    def native(self) -> ScoringOptions:
        return ScoringOptions(threshold=self.threshold, strict=self.strict)

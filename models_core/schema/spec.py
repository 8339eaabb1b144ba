"""What to train."""

from typing import Literal

from pydantic import Field

from models_core.records.options import Options, Selection, Strict, Transform, Validation

Algorithm = Literal["perceptron", "linear", "logistic", "lda"]


class Spec(Strict):
    algorithm: Algorithm
    target: str
    seed: int = Field(0, ge=0, lt=2**63)
    features: list[str] | None = None
    categorical: list[str] = []
    weight: str | None = None
    transform: Transform = Transform()
    options: Options = Options()
    selection: Selection | None = None
    validation: Validation = Validation()

    @property
    def is_classifier(self) -> bool:
        return self.algorithm != "linear"

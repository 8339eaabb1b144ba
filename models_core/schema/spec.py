"""What to train."""

from typing import Annotated, Literal

from pydantic import Field

from models_core.records.options import Options, Strict

Algorithm = Literal["perceptron", "linear", "logistic", "lda"]


class Kernel(Strict):
    type: Literal["rbf", "polynomial"]
    components: int = Field(100, ge=1)
    """How many training rows serve as landmarks."""
    gamma: float | None = Field(None, gt=0)
    degree: int | None = Field(None, ge=1, le=10)
    """For the polynomial kernel; 3 by default."""


class Transform(Strict):
    standardize: bool = True
    degree: int = Field(1, ge=1, le=20)
    interactions_only: bool = False
    pca: Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, le=1)] | None = None
    """A count of components, or the share of variance to keep."""
    kernel: Kernel | None = None


class Selection(Strict):
    method: Literal["leave_one_out"]


class Validation(Strict):
    test_fraction: float = Field(0.2, ge=0, lt=1)
    folds: int = Field(5, ge=2, le=20)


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

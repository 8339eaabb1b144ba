"""The reply types of `linserve.replies`, under the names that release 1.0.0 gave them."""

from linserve.replies import Failure, ModelInfo, Predictions, ScoredFile

__all__ = ["Failure", "ModelInfo", "Predictions", "ScoredFile"]

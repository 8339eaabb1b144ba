"""The loss of a generalised linear model: half its family's unit deviance."""

import numpy as np

from models_core.arrays import Floats
from models_core.matrix.chunks import Chunk, Sums
from models_core.matrix.moments import Moments
from models_core.records.options import Options
from models_core.solvers.glm_family import GlmFamily
from models_core.solvers.losses import RowLoss, compiled_pass


class Deviance(RowLoss):
    """The logarithm of a row's exposure is an offset, which is added to its score."""

    def __init__(self, family: GlmFamily, options: Options, totals: Moments) -> None:
        self.family = family
        self.options = options
        self.is_compiled = family.has_poisson_loss
        if options.intercept:
            self.start_score = family.score(totals.target_mean / totals.mean_exposure)
        mean = np.array([totals.target_mean])
        at_mean = family.derivatives(mean, np.array([family.score(mean[0])]), options)
        self.start_curvature = self.curvature_unit = float(at_mean.weight[0])
        if family.link == "identity":
            self.score_unit = totals.target_variance**0.5 or abs(totals.target_mean) or 1.0

    def with_offsets(self, scores: Floats, chunk: Chunk) -> Floats:
        """Each row's whole score, from 1 × rows."""
        exposure = chunk.block.exposure
        return np.asarray(scores[0] if exposure is None else scores[0] + np.log(exposure))

    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        if self.is_compiled and chunk.is_compiled:
            offsets = 0.0 if chunk.block.exposure is None else np.log(chunk.block.exposure)
            return compiled_pass(None, coefficients, chunk, offsets)
        scores = self.with_offsets(chunk.scores(coefficients), chunk)
        gradient = self.family.derivatives(chunk.target, scores, self.options).gradient
        means, sums = self.family.mean(scores), chunk.sums(chunk.weighted(gradient[None]))
        deviances = self.family.row_loss(chunk.target, means, self.options)
        return chunk.weighted(deviances).sum() / 2, sums

    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        scores = self.with_offsets(scores, chunk)
        return self.family.derivatives(chunk.target, scores, self.options).gradient[None]

    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        scores = self.with_offsets(scores, chunk)
        return self.family.curvature(chunk.target, scores, self.options)[None]

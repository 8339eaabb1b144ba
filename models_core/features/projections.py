"""Principal components, and Nyström's approximation of a kernel."""

import numpy as np

from models_core.arrays import Floats
from models_core.errors import DataError
from models_core.features.builder import Projection
from models_core.features.expansion import Similarities
from models_core.records.results import PcaReport
from models_core.schema.predictor import KernelMap
from models_core.schema.spec import Kernel

NULL_VARIANCE = 1e-14
"""A direction with less, relative to the first, is rounding noise."""
NULL_SIMILARITY = 1e-10
"""The same floor for the kernel among the landmarks, whose inverse root would magnify noise."""
DEFAULT_KERNEL_DEGREE = 3


def principal_components(
    covariance: Floats, center: Floats, scales: Floats, wanted: int | float
) -> tuple[Projection, PcaReport]:
    """The leading eigenvectors of the scaled terms' covariance, which is terms × terms.

    `wanted` is a count of components if it is an integer, and otherwise a share of the variance.
    """
    variances, directions = _leading(covariance / np.outer(scales, scales), NULL_VARIANCE)
    shares = variances / variances.sum()
    if isinstance(wanted, int):
        count = min(wanted, len(shares))
    else:
        count = min(int(np.searchsorted(np.cumsum(shares), wanted)) + 1, len(shares))
    report = PcaReport(components=count, variance_shares=shares[:count].tolist())
    return Projection(center, directions[:, :count] / scales[:, None]), report


def nystrom(
    kernel: Kernel, rows: Floats, center: Floats, scales: Floats, total_variance: float
) -> Projection:
    """Features whose dot products approximate the kernel, with these rows as landmarks.

    They are K(x, landmarks) K(landmarks, landmarks)^−½, so an L2 penalty on their coefficients is
    the kernel's own norm.
    """
    points = (rows - center) / scales
    first_seen = np.sort(np.unique(points, axis=0, return_index=True)[1])
    kernel_map = KernelMap(
        type=kernel.type,
        gamma=kernel.gamma or 1 / (total_variance or 1.0),
        degree=kernel.degree or DEFAULT_KERNEL_DEGREE,
        center=center.tolist(),
        scale=scales.tolist(),
        landmarks=points[first_seen].tolist(),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        among_landmarks = Similarities(kernel_map)(rows[first_seen])
    if not np.isfinite(among_landmarks).all():
        raise DataError(
            "not_finite",
            "The kernel's values are too large for a number. Lower its `gamma` or `degree`, or "
            "leave `transform.standardize` on.",
        )
    values, directions = _leading(among_landmarks, NULL_SIMILARITY)
    return Projection(np.zeros(len(first_seen)), directions / np.sqrt(values), kernel_map)


def _leading(matrix: Floats, floor: float) -> tuple[Floats, Floats]:
    """The eigenvalues that are not negligible, largest first, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > floor * values.max(initial=0.0))[::-1]
    return values[kept], vectors[:, kept]

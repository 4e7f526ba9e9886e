"""Gross outliers: the few samples that would dominate a mean or a covariance."""

import numpy as np

from kta._utils.arrays import (
    CHUNK_ENTRIES,
    SampleMatrix,
    compute_feature_means,
    compute_squared_norms,
    find_centering_offset,
    iter_chunks,
    subtract_offset,
)

RADIUS_QUANTILE = 0.9  # so up to a tenth of the samples can be outliers
OUTLIER_RADII = 10  # nearer than this, one sample in 100 holds less than half of the variance
# Outliers inflate the radius about the mean, but a fifth of the samples stay 4 such radii away.
SUSPECT_RADII = 3
ROUNDING_EPSILONS = 64  # a smaller radius, relative to the center's norm, is rounding error


def find_inliers(X: SampleMatrix) -> np.ndarray:
    """A mask of the samples within 10 radii of a robust center. The radius holds 90% of them."""
    sample_count = X.shape[0]
    rank = int(RADIUS_QUANTILE * (sample_count - 1))
    mean = compute_feature_means(X, np.full(sample_count, 1 / sample_count))
    distances = compute_squared_deviations(X, mean)
    squared_radius = np.partition(distances, rank)[rank]
    if distances.max() <= SUSPECT_RADII**2 * squared_radius:
        return np.ones(sample_count, bool)
    is_central = distances <= squared_radius
    center = compute_feature_means(X, is_central / is_central.sum())
    distances = compute_squared_deviations(X, center)
    squared_radius = np.partition(distances, rank)[rank]
    if squared_radius <= (ROUNDING_EPSILONS * np.finfo(X.dtype).eps) ** 2 * (center @ center):
        return np.ones(sample_count, bool)  # most samples are identical, and give no scale
    return distances <= OUTLIER_RADII**2 * squared_radius


def compute_squared_deviations(X: SampleMatrix, center: np.ndarray) -> np.ndarray:
    """The squared distance of each sample from `center`. Sparse samples stay sparse."""
    if isinstance(X, np.ndarray):
        if X.size <= CHUNK_ENTRIES:
            return compute_squared_norms(X - center)
        return np.concatenate(
            [compute_squared_norms(chunk - center) for _, chunk in iter_chunks(X)]
        )
    offset = find_centering_offset(X)
    X = subtract_offset(X, offset).astype(np.float64, copy=False)
    center = center if offset is None else center - offset
    return np.maximum(compute_squared_norms(X) - 2 * (X @ center) + center @ center, 0)

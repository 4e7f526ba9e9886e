"""Robust scaling of the encoded features, fitted on subsamples of both domains."""

from functools import partial
from typing import TypedDict

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from kta._utils.arrays import (
    LazySamples,
    SampleMatrix,
    Samples,
    compute_squared_norms,
    find_centering_offset,
    is_distributed,
    stack_samples,
    subtract_offset,
    to_dense,
    transform_rows,
)
from kta.stats.winsorizing import TAIL_FRACTION

MAX_CLIPPED_FEATURES = 1000  # wider input is not clipped, so it stays sparse
MAX_DENSE_FEATURES = 2000  # the linear model and the trees see no more
CLIPPING_MARGIN = 4  # values this many central ranges outside the central range are outliers
MIN_RELATIVE_DEVIATION = 1e-12  # of a feature's magnitude; less is rounding error
# An offset between the domains counts in a feature's variance up to this multiple of the variance
# within them: a feature that moved weighs less in distances, but is never erased.
MAX_BETWEEN_VARIANCE = 8
MAX_FLOAT32_NORM_RATIO = 1e3  # of a squared norm to the median; beyond it distances cancel
MAX_FLOAT32_VALUE = 1e15  # its square is finite


class Scaling(TypedDict):
    """The map ``(clip(X, *bounds) - center) * scale``. None omits a step."""

    bounds: np.ndarray | None  # (2, n_features)
    center: np.ndarray | None
    scale: np.ndarray | None
    dense_columns: np.ndarray | None  # the features of the dense view; None means all
    use_float32: bool


def apply_scaling(X: SampleMatrix, scaling: Scaling) -> SampleMatrix:
    if scaling["bounds"] is not None:
        X = np.clip(to_dense(X), *scaling["bounds"].astype(X.dtype))
    if scaling["center"] is not None:
        X = subtract_offset(X, scaling["center"].astype(X.dtype))
    if scaling["scale"] is not None:
        scale = scaling["scale"].astype(X.dtype)
        if isinstance(X, np.ndarray):
            X = X * scale
        else:
            X = sparse.csr_array((X.data * scale[X.indices], X.indices, X.indptr), X.shape)
    if not scaling["use_float32"]:
        return X
    values = X if isinstance(X, np.ndarray) else X.data
    values.clip(-MAX_FLOAT32_VALUE, MAX_FLOAT32_VALUE, out=values)  # `scale` has made a copy
    return X.astype(np.float32, copy=False)


def select_dense_features(features: SampleMatrix, scaling: Scaling) -> np.ndarray:
    """The columns of scaled samples that the linear model and the trees read."""
    columns = scaling["dense_columns"]
    return to_dense(features if columns is None else features[:, columns])


def translate_scaling(scaling: Scaling, offset: np.ndarray) -> Scaling:
    """The scaling that also subtracts `offset` from the scaled features."""
    scale, center = scaling["scale"], scaling["center"]
    assert scale is not None
    offset = np.divide(offset, scale, out=np.zeros(len(scale)), where=scale > 0)
    return scaling | {"center": offset if center is None else center + offset}


class LazyScaledSamples(LazySamples):
    """``apply_scaling(X[indices], scaling)``, without the copy."""

    def __init__(self, X: Samples, indices: np.ndarray, scaling: Scaling) -> None:
        self.X, self.indices, self.scaling = X, indices, scaling
        self.shape, self.dtype = (len(indices), X.shape[1]), X.dtype
        if scaling["use_float32"]:
            self.dtype = np.dtype(np.float32)
        width = X.size / X.shape[0] if scaling["bounds"] is None else X.shape[1]
        self.size = int(len(indices) * width)

    def __getitem__(self, index: slice | np.ndarray) -> SampleMatrix:
        return apply_scaling(self.X[self.indices[index]], self.scaling)


def scale_lazily(X: Samples, indices: np.ndarray, scaling: Scaling) -> Samples:
    """``apply_scaling(X[indices], scaling)`` for ascending `indices`, with no row gathered."""
    if is_distributed(X):
        return transform_rows(partial(apply_scaling, scaling=scaling), X.select_rows(indices))
    return LazyScaledSamples(X, indices, scaling)


def propose_scalings(
    X_source: SampleMatrix, X_target: SampleMatrix, is_indicator: np.ndarray
) -> list[Scaling]:
    """One scaling that keeps the features' relative units, and one that standardizes them."""
    domains, bounds = [X_source, X_target], None
    if X_source.shape[1] <= MAX_CLIPPED_FEATURES:
        domains = [to_dense(X) for X in domains]
        ranges = np.array([_find_central_range(X) for X in domains])
        low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
        width = np.diff(ranges, axis=1).max(axis=0)[0]
        margin = np.where(width > 0, CLIPPING_MARGIN * width, np.inf)
        bounds = np.array([low - margin, high + margin])
        domains = [
            np.clip(X, *np.where(central_range[1] > central_range[0], central_range, bounds))
            for X, central_range in zip(domains, ranges, strict=True)
        ]
    means, variances = np.array([_compute_moments(X) for X in domains]).swapaxes(0, 1)
    sizes = [X.shape[0] for X in domains]
    within = np.average(variances, axis=0, weights=sizes)
    between = np.prod(sizes) / sum(sizes) ** 2 * (means[1] - means[0]) ** 2
    deviation = np.sqrt(within + np.minimum(between, MAX_BETWEEN_VARIANCE * within))
    if not np.isfinite(deviation.sum()):
        raise ValueError(f"The variance of X overflows {X_source.dtype}. Scale the features.")
    varies = deviation > MIN_RELATIVE_DEVIATION * np.abs(means).max(axis=0)
    if not (varies & (variances[0] > 0)).any():
        raise ValueError(
            f"All source samples are identical (n_samples={sizes[0]}), so no model can be fitted."
        )
    # Standardizing a binary feature would make its rare value an outlier.
    is_binary = is_indicator | np.isclose(variances, means * (1 - means), 1e-9, 0).all(axis=0)
    dense_columns = None
    if len(varies) > MAX_DENSE_FEATURES:
        nonzero_counts = (X_source != 0).sum(axis=0)
        ranking = np.lexsort([variances[0].astype(np.float32), nonzero_counts * varies])
        dense_columns = np.sort(ranking[-MAX_DENSE_FEATURES:])
    center = means[0] if bounds is not None else find_centering_offset(stack_samples(*domains))
    scalings = []
    for divisor in (deviation.max(), np.where(is_binary | ~varies, 1, deviation)):
        scaling = Scaling(
            bounds=bounds,
            center=center,
            scale=varies / divisor,
            dense_columns=dense_columns,
            use_float32=False,
        )
        norms = [compute_squared_norms(apply_scaling(X, scaling)) for X in (X_source, X_target)]
        limit = MAX_FLOAT32_NORM_RATIO * np.median(norms[0])
        scalings.append(scaling | {"use_float32": bool(max(map(np.max, norms)) <= limit)})
    return scalings


def _find_central_range(X: np.ndarray) -> np.ndarray:
    """For each feature, a range that holds the median and all but the extreme distinct values.

    A repeated sentinel such as 9999 is one distinct value, and so is the 0 of a sparse feature.
    """
    values = np.ascontiguousarray(X.T, np.float64).copy()
    values.sort(axis=1)
    ranks = np.zeros(values.shape, np.int32)
    np.cumsum(values[:, 1:] > values[:, :-1], axis=1, out=ranks[:, 1:])
    tail_counts = np.ceil(TAIL_FRACTION * (ranks[:, -1:] + 1)).astype(np.int32)
    middle, features = len(X) // 2, np.arange(len(values))
    low = np.minimum((ranks < tail_counts).sum(axis=1), middle)
    high = np.maximum((ranks <= ranks[:, -1:] - tail_counts).sum(axis=1) - 1, middle)
    return np.array([values[features, low], values[features, high]])


def _compute_moments(X: SampleMatrix) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(X, np.ndarray):
        return X.mean(axis=0, dtype=np.float64), X.var(axis=0, dtype=np.float64)
    return mean_variance_axis(X.astype(np.float64), axis=0)

"""Single passes over a sample matrix. Dense ones use all threads, and make no float64 copy."""

import numpy as np

from kta._core import dense_passes
from kta._utils.arrays import SampleMatrix, compute_squared_norms


def is_finite(X: np.ndarray) -> bool:
    """Whether a float32 or float64 array has no NaN and no infinity."""
    return dense_passes.is_finite(X.ravel("K"))


def copy_rows(X: SampleMatrix, indices: np.ndarray) -> SampleMatrix:
    """``X[indices]``, for a solver's own non-negative indices, which are not checked."""
    if isinstance(X, np.ndarray) and X.flags.c_contiguous and X.size:
        return dense_passes.copy_rows(X, np.ascontiguousarray(indices, np.intp))
    return X[indices]


def sum_rows(X: SampleMatrix) -> np.ndarray:
    """``X.sum(axis=0)``, in float64."""
    if isinstance(X, np.ndarray):
        return dense_passes.sum_rows(np.ascontiguousarray(X))
    return X.sum(axis=0, dtype=np.float64)


def project_rows(X: SampleMatrix, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``X @ directions`` for a few float64 columns, and the squared norms of X, in float64."""
    if isinstance(X, np.ndarray):
        return dense_passes.project_rows(np.ascontiguousarray(X), directions.T.copy())
    return X @ directions, compute_squared_norms(X)

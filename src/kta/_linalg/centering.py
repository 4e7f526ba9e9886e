"""Centered samples as an operator, and the removal of empty sparse features."""

import numpy as np
from scipy import sparse

from kta._linalg.eigen import MAX_DIRECT_SIZE, SymmetricOperator
from kta._linalg.products import compute_column_products, compute_weighted_gram
from kta._utils.arrays import SampleMatrix, iter_chunks, to_dense
from kta._utils.threads import restore_blas_threads
from kta._utils.validation import check_memory


class CenteredMatrix:
    """``X - mean``, with no full copy of X. Sparse samples stay sparse."""

    def __init__(self, X: SampleMatrix, mean: np.ndarray) -> None:
        self.X, self.mean = X, mean

    def matmul(self, coef: np.ndarray, dtype: np.typing.DTypeLike = np.float64) -> np.ndarray:
        """``(X - mean) @ coef``, for `coef` of shape (n_features, k)."""
        shape = (self.X.shape[0], coef.shape[1])
        check_embedding_size(*shape)
        result = np.empty(shape, dtype)
        for rows, chunk in iter_chunks(self.X, shape[1]):
            if isinstance(chunk, np.ndarray):
                with restore_blas_threads(shape[0] * coef.size):
                    np.matmul(chunk - self.mean, coef, out=result[rows])
            else:
                result[rows] = chunk @ coef - self.mean @ coef
        return result

    def rmatmul(self, weights: np.ndarray) -> np.ndarray:
        """``(X - mean).T @ weights``, for `weights` of shape (n_samples, k)."""
        total = np.zeros((self.X.shape[1], weights.shape[1]))
        for rows, chunk in iter_chunks(self.X):
            if isinstance(chunk, np.ndarray):
                with restore_blas_threads(len(weights) * total.size):
                    total += (chunk - self.mean).T @ weights[rows]
            else:
                total += chunk.T @ weights[rows] - np.outer(self.mean, weights[rows].sum(axis=0))
        return total

    def compute_scatter(self, weight: np.ndarray) -> np.ndarray:
        """``(X - mean).T @ diag(weight) @ (X - mean)``, for a non-negative `weight`."""
        feature_count = self.X.shape[1]
        total = np.zeros((feature_count, feature_count))
        for rows, chunk in iter_chunks(self.X, feature_count):
            total += compute_weighted_gram(to_dense(chunk) - self.mean, weight[rows])
        return total

    def make_scatter_operator(self, weight: np.ndarray) -> SymmetricOperator:
        """The matrix of `compute_scatter` if it is small, and otherwise its product function."""
        if self.X.shape[1] <= MAX_DIRECT_SIZE:
            return self.compute_scatter(weight)
        return lambda block: self.rmatmul(weight[:, None] * self.matmul(block))

    def compute_gram(self) -> np.ndarray:
        """``(X - mean) @ (X - mean).T``."""
        if isinstance(self.X, np.ndarray):
            return compute_column_products((self.X - self.mean).T)
        X = self.X.astype(np.float64)
        correction = X @ self.mean - self.mean @ self.mean / 2
        return to_dense(X @ X.T) - correction - correction[:, None]


def check_embedding_size(sample_count: int, component_count: int) -> None:
    """Raise ValueError if a float64 array of this shape exceeds the memory limit."""
    check_memory(
        8 * sample_count * component_count,
        f"A dense embedding of {sample_count:,} samples and {component_count:,} components",
        "Use fewer components, or SVMMMD, which forms no embedding.",
    )


def find_nonempty_features(*matrices: SampleMatrix) -> np.ndarray | None:
    """The sorted features with a stored entry in any matrix, or None if there is none to drop."""
    is_stored = np.zeros(matrices[0].shape[1], bool)
    for X in matrices:
        if isinstance(X, np.ndarray):
            return None
        is_stored[X.indices] = True
    return np.flatnonzero(is_stored) if is_stored.any() and not is_stored.all() else None


def select_features(X: SampleMatrix, features: np.ndarray | None) -> SampleMatrix:
    """``X[:, features]`` in the format of X. None selects every feature."""
    if features is None:
        return X
    return (
        X.take(features, axis=1) if isinstance(X, np.ndarray) else sparse.csr_array(X[:, features])
    )


def expand_features(values: np.ndarray, features: np.ndarray | None, count: int) -> np.ndarray:
    """The inverse of `select_features` along axis 0: `count` rows, zero outside `features`."""
    if features is None:
        return values
    result = np.zeros((count, *values.shape[1:]))
    result[features] = values
    return result

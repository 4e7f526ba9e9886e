"""The explicit feature matrix F of a low-rank kernel, stored or streamed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from kta._linalg.cache import should_cache
from kta._linalg.products import compute_column_products
from kta._utils.arrays import CHUNK_ENTRIES, SampleMatrix, Samples, is_distributed, take_rows_lazily
from kta._utils.chunks import concatenate_chunks, map_chunks, sum_chunks
from kta._utils.progress import ProgressCallback, ignore_progress

# A smaller eigenvalue is rounding error, which its square root would amplify.
EIGENVALUE_TOLERANCE = 1e-12
TASKS_PER_CHUNK = 8  # small tasks balance the threads, and reuse memory instead of mapping more
READ_COST = 16  # of one stored entry, in multiply-adds
SPARSE_WEIGHT_FRACTION = 0.25  # under it, copying the weighted rows costs less than reading all

type RowFunction = Callable[[np.ndarray, np.ndarray], Any]


class FeatureMap(Protocol):
    """What a feature operator needs of a kernel."""

    @property
    def n_landmarks(self) -> int: ...
    def compute_features(self, X: Samples, dtype: Any = ...) -> np.ndarray: ...
    def project(self, X: Samples, coef: np.ndarray) -> np.ndarray: ...
    def sum_features(self, X: Samples, weights: np.ndarray) -> np.ndarray: ...
    def estimate_entry_cost(self, X: Samples) -> float: ...
    def compute_second_moment(
        self, X: Samples, weights: np.ndarray | None, progress: ProgressCallback
    ) -> np.ndarray: ...


class FeatureOperator(ABC):
    """A matrix F of shape (n_samples, rank). Results are float64."""

    shape: tuple[int, int]

    @abstractmethod
    def matmul(self, coef: np.ndarray) -> np.ndarray:
        """``F @ coef``, for `coef` of shape (rank,) or (rank, k)."""

    @abstractmethod
    def rmatmul(self, weights: np.ndarray) -> np.ndarray:
        """``F.T @ weights``, for `weights` of shape (n_samples,) or (n_samples, k)."""

    @abstractmethod
    def take_rows(self, indices: np.ndarray) -> np.ndarray:
        """``F[indices]``, as a new array."""

    @abstractmethod
    def sum_row_chunks(
        self, function: RowFunction, indices: np.ndarray, weights: np.ndarray, dtype: Any
    ) -> Any:
        """The sum of ``function(rows, weights)`` over chunks of ``F[indices]``, in `dtype`.

        `indices` are ascending, and `function` may overwrite the rows.
        """

    @abstractmethod
    def subset(self, indices: np.ndarray) -> FeatureOperator:
        """The operator of ``F[indices]``, for ascending `indices`."""

    @abstractmethod
    def compute_second_moment(
        self, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> np.ndarray:
        """``F.T @ diag(weights) @ F``, for non-negative `weights`."""


class DenseFeatures(FeatureOperator):
    """F is stored, in float64 or float32."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        coef, cost = coef.astype(self.matrix.dtype, copy=False), READ_COST * self.matrix.size
        product = concatenate_chunks(lambda rows: rows @ coef, self.matrix, operation_count=cost)
        return product.astype(np.float64, copy=False)

    def rmatmul(self, weights: np.ndarray) -> np.ndarray:
        matrix = self.matrix
        if weights.ndim == 1 and np.count_nonzero(weights) < SPARSE_WEIGHT_FRACTION * len(weights):
            indices = np.flatnonzero(weights)
            matrix, weights = matrix[indices], weights[indices]

        def sum_rows(rows: Any, row_weights: np.ndarray) -> np.ndarray:
            return (rows.T @ row_weights.astype(rows.dtype, copy=False)).astype(np.float64)

        return sum_chunks(sum_rows, matrix, weights, operation_count=READ_COST * matrix.size)

    def take_rows(self, indices: np.ndarray) -> np.ndarray:
        return self.matrix[indices]

    def sum_row_chunks(
        self, function: RowFunction, indices: np.ndarray, weights: np.ndarray, dtype: Any
    ) -> Any:
        def call_function(rows: Any, row_weights: np.ndarray) -> Any:
            return function(rows.astype(dtype, copy=False), row_weights)

        cost = len(indices) * self.shape[1] ** 2 / 2
        rows = take_rows_lazily(self.matrix, indices)
        return sum_chunks(
            call_function, rows, weights, width=get_task_width(self.shape[1]), operation_count=cost
        )

    def subset(self, indices: np.ndarray) -> FeatureOperator:
        return DenseFeatures(self.matrix[indices])

    def compute_second_moment(
        self, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> np.ndarray:
        def sum_outer_products(chunk: Any, chunk_weights: np.ndarray) -> np.ndarray:
            return compute_column_products(chunk * np.sqrt(chunk_weights[:, None]))

        return sum_chunks(sum_outer_products, self.matrix, weights, progress=progress)


class StreamedFeatures(FeatureOperator):
    """F is recomputed in chunks by each operation."""

    def __init__(self, feature_map: FeatureMap, X: Samples) -> None:
        self.feature_map, self.X = feature_map, X
        self.shape = X.shape[0], feature_map.n_landmarks

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        return self.feature_map.project(self.X, coef)

    def rmatmul(self, weights: np.ndarray) -> np.ndarray:
        if weights.ndim == 1 and not weights.all():  # solvers pass sparse updates
            indices = np.flatnonzero(weights)
            rows = take_rows_lazily(self.X, indices)
            return self.feature_map.sum_features(rows, weights[indices])
        return self.feature_map.sum_features(self.X, weights)

    def take_rows(self, indices: np.ndarray) -> np.ndarray:
        rows: SampleMatrix = self.X[indices]
        return self.feature_map.compute_features(rows)

    def sum_row_chunks(
        self, function: RowFunction, indices: np.ndarray, weights: np.ndarray, dtype: Any
    ) -> Any:
        feature_map, rank = self.feature_map, self.shape[1]

        def call_function(chunk: SampleMatrix, chunk_weights: np.ndarray) -> Any:
            return function(feature_map.compute_features(chunk, dtype), chunk_weights)

        X, cost = take_rows_lazily(self.X, indices), len(indices) * rank**2
        return sum_chunks(
            call_function, X, weights, width=get_task_width(rank), operation_count=cost
        )

    def subset(self, indices: np.ndarray) -> FeatureOperator:
        return StreamedFeatures(self.feature_map, take_rows_lazily(self.X, indices))

    def compute_second_moment(
        self, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> np.ndarray:
        return self.feature_map.compute_second_moment(self.X, weights, progress)


class DeflatedFeatures(FeatureOperator):
    """F R, where R is the symmetric square root of I - U U'.

    The `factor` U has shape (rank, k), and orthogonal columns of norm at most 1.
    """

    def __init__(self, features: FeatureOperator, factor: np.ndarray) -> None:
        self.features, self.factor, self.shape = features, factor, features.shape
        eigenvalues = 1 - np.sum(factor**2, axis=0)
        eigenvalues[eigenvalues < EIGENVALUE_TOLERANCE] = 0
        self.scaled_factor = factor / (1 + np.sqrt(eigenvalues))

    def deflate(self, values: np.ndarray) -> np.ndarray:
        """``R @ values``."""
        if not self.factor.size:
            return values
        return values - self.scaled_factor @ (self.factor.T @ values)

    def matmul(self, coef: np.ndarray) -> np.ndarray:
        return self.features.matmul(self.deflate(coef))

    def rmatmul(self, weights: np.ndarray) -> np.ndarray:
        return self.deflate(self.features.rmatmul(weights))

    def take_rows(self, indices: np.ndarray) -> np.ndarray:
        return self.deflate(self.features.take_rows(indices).T).T

    def sum_row_chunks(
        self, function: RowFunction, indices: np.ndarray, weights: np.ndarray, dtype: Any
    ) -> Any:
        factor, scaled_factor = self.factor.astype(dtype), self.scaled_factor.astype(dtype)

        def call_function(rows: np.ndarray, row_weights: np.ndarray) -> Any:
            if factor.size:
                rows -= (rows @ factor) @ scaled_factor.T
            return function(rows, row_weights)

        return self.features.sum_row_chunks(call_function, indices, weights, dtype)

    def subset(self, indices: np.ndarray) -> DeflatedFeatures:
        return DeflatedFeatures(self.features.subset(indices), self.factor)

    def compute_second_moment(
        self, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> np.ndarray:
        return self.deflate(self.deflate(self.features.compute_second_moment(weights, progress)).T)


def get_task_width(rank: int) -> int:
    """The `width` for a fraction of a chunk, with enough rows to amortize a (rank, rank) matrix."""
    return max(rank, min(TASKS_PER_CHUNK * rank, CHUNK_ENTRIES // rank))


def store_features(feature_map: FeatureMap, X: Samples, dtype: Any = np.float64) -> np.ndarray:
    """F(X) for X in memory, computed in chunks on threads."""
    rank = feature_map.n_landmarks
    matrix = np.empty((X.shape[0], rank), dtype)

    def fill_rows(chunk: SampleMatrix, output: np.ndarray) -> None:
        output[:] = feature_map.compute_features(chunk, dtype)

    cost = matrix.size * feature_map.estimate_entry_cost(X)
    map_chunks(fill_rows, X, matrix, width=get_task_width(rank), operation_count=cost)
    return matrix


def make_features(feature_map: FeatureMap, X: Samples, pass_count: float = 1) -> FeatureOperator:
    """The feature operator of X, for a caller that will read it `pass_count` times."""
    byte_count = 8 * X.shape[0] * feature_map.n_landmarks
    entry_cost = feature_map.estimate_entry_cost(X)
    if should_cache(byte_count, entry_cost, pass_count) and not is_distributed(X):
        return DenseFeatures(store_features(feature_map, X))
    return StreamedFeatures(feature_map, X)

"""The distances, RBF kernel values and linear ridge scores that the prior estimate reads."""

from abc import ABC, abstractmethod

import numpy as np

from kta._solvers.kernel_ridge import LeaveOneOutRidge
from kta._utils.arrays import SampleMatrix, compute_squared_norms
from kta.kernels import Kernel, compute_median_distance

RIDGE_PENALTY = 3.0  # relative to the mean squared norm of the centered source samples
MAX_STREAMED_FEATURES = 100  # above it, stored distances are cheaper than recomputed ones


class PooledGeometry(ABC):
    """Of source samples followed by target samples. The unit of length is arbitrary."""

    mean_distances: np.ndarray  # each sample's mean squared distance from each group

    @abstractmethod
    def multiply_gram(self, rows: slice, weights: np.ndarray) -> np.ndarray:
        """``K[rows, rows] @ weights``, for an RBF kernel at the median distance within a domain."""

    @abstractmethod
    def compute_ridge_scores(self, targets: np.ndarray) -> np.ndarray:
        """Each sample's linear prediction of the source's `targets`, held out for the source."""


def make_pooled_geometry(
    X: SampleMatrix, source_count: int, mean_weights: np.ndarray
) -> PooledGeometry:
    """`mean_weights` has a column for each group of samples."""
    is_narrow = isinstance(X, np.ndarray) and X.shape[1] <= min(MAX_STREAMED_FEATURES, source_count)
    return (_FeatureGeometry if is_narrow else _DistanceGeometry)(X, source_count, mean_weights)


class _FeatureGeometry(PooledGeometry):
    """For few dense features: it stores no pooled matrix, and solves the ridge in the primal."""

    def __init__(self, X: np.ndarray, source_count: int, mean_weights: np.ndarray) -> None:
        X = np.subtract(X, X[0], dtype=np.float64)
        X /= np.abs(X).max() or 1
        self.X, self.source_count, metric = X, source_count, Kernel("sqeuclidean")
        deviations = metric.compute_block(X, mean_weights.T @ X)
        self.mean_distances = deviations + np.vecdot(mean_weights, deviations, axis=0)
        blocks = metric.compute_block(X[:source_count]), metric.compute_block(X[source_count:])
        median = compute_median_distance(*blocks) or self.mean_distances.max() or 1
        self.kernel = Kernel("rbf", 1 / median)

    def multiply_gram(self, rows: slice, weights: np.ndarray) -> np.ndarray:
        return self.kernel.matmul(self.X[rows], self.X[rows], weights)

    def compute_ridge_scores(self, targets: np.ndarray) -> np.ndarray:
        source = slice(self.source_count)
        features = np.ones((len(self.X), self.X.shape[1] + 1))  # the last one is the intercept
        centered = self.X - self.X[source].mean(axis=0)
        mean_squared_norm = compute_squared_norms(centered[source]).mean()
        features[:, :-1] = centered / np.sqrt(mean_squared_norm or 1)
        moments = features[source].T @ features[source]
        inverse = np.linalg.inv(moments + RIDGE_PENALTY * np.eye(len(moments)))
        scores = features @ (inverse @ (features[source].T @ targets))
        leverages = np.vecdot(features[source] @ inverse, features[source])
        scores[source] = targets - (targets - scores[source]) / (1 - leverages[:, None])
        return scores


class _DistanceGeometry(PooledGeometry):
    """For wide or sparse samples: it reads them once, and solves the ridge in the dual."""

    def __init__(self, X: SampleMatrix, source_count: int, mean_weights: np.ndarray) -> None:
        distances = Kernel("sqeuclidean").compute_block(X).astype(np.float64, copy=False)
        self.source, target = slice(source_count), slice(source_count, None)
        if not distances.max() < np.inf:
            distances[:] = 0  # an overflow leaves no usable distance
        self.mean_distances = distances @ mean_weights
        source_columns = distances[:, self.source]
        self.products = source_columns.mean(axis=1, keepdims=True) - source_columns
        median = compute_median_distance(source_columns[self.source], distances[target, target])
        distances /= -(median or self.mean_distances.max() or 1)
        self.gram = np.exp(distances, out=distances)

    def multiply_gram(self, rows: slice, weights: np.ndarray) -> np.ndarray:
        return self.gram[rows, rows] @ weights

    def compute_ridge_scores(self, targets: np.ndarray) -> np.ndarray:
        products = self.products - self.products[self.source].mean(axis=0)
        products *= len(targets) / (products[self.source].trace() or 1)
        products += 1  # the intercept
        ridge = LeaveOneOutRidge(products[self.source], targets, np.array(RIDGE_PENALTY))
        return np.vstack([ridge.held_out, products[len(targets) :] @ ridge.dual_coef])

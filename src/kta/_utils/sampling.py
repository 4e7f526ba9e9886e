"""Systematic sampling that is independent of the input order, and random generators."""

from typing import Any

import numpy as np

from kta._utils.arrays import (
    LazySamples,
    SampleMatrix,
    Samples,
    find_centering_offset,
    subtract_offset,
)
from kta._utils.chunks import concatenate_chunks, sum_chunks
from kta._utils.passes import project_rows, sum_rows

ENTRY_COST = 16  # reading an entry from memory, in multiply-adds
DISTANCE_LEVELS = 2**24  # for the mean squared distance; closer distances are ties


def compute_canonical_order(X: Samples) -> np.ndarray:
    """Sort the samples by distance from their mean: invariant to order, scale and translation."""
    if not isinstance(X, LazySamples):
        return _sort_by_distance(X)
    if X.canonical_order is None:
        X.canonical_order = _sort_by_distance(X)
    return X.canonical_order


def _sort_by_distance(X: Samples) -> np.ndarray:
    sample_count, feature_count = X.shape
    offset, cost = find_centering_offset(X), ENTRY_COST * X.size

    def sum_centered_rows(chunk: SampleMatrix) -> np.ndarray:
        return sum_rows(subtract_offset(chunk, offset))

    total = sum_chunks(sum_centered_rows, X, operation_count=cost)
    # A projection on an arbitrary direction breaks ties, which are common in discrete data.
    tie_direction = np.sqrt(np.arange(2, feature_count + 2)) * 1e3 % 1 - 0.5
    directions = np.stack([total / sample_count, tie_direction], axis=1)

    def measure_rows(chunk: SampleMatrix) -> np.ndarray:
        products, squared_norms = project_rows(subtract_offset(chunk, offset), directions)
        products[:, 0] = squared_norms - 2 * products[:, 0]
        return products

    distances, projections = concatenate_chunks(measure_rows, X, operation_count=cost).T.copy()
    distances += directions[:, 0] @ directions[:, 0]
    if not distances.max() > 0:
        return np.arange(sample_count)
    projections -= projections.min()
    levels = np.rint(distances * (DISTANCE_LEVELS / distances.mean()))
    return np.argsort(levels + projections / (2 * projections.max() or 1))


def select_sample_indices(X: Samples, size: int) -> np.ndarray:
    """The indices of at most `size` samples, evenly spaced in the canonical order."""
    return subsample_evenly(compute_canonical_order(X), size)


def subsample_evenly(order: np.ndarray, size: int) -> np.ndarray:
    """At most `size` evenly spaced entries of `order`."""
    count = len(order)
    return order if count <= size else order[(2 * np.arange(size) + 1) * count // (2 * size)]


def subsample_by_group(
    order: np.ndarray, groups: np.ndarray, sizes: np.ndarray | int
) -> np.ndarray:
    """At most `sizes` evenly spaced entries of `order` for each group. `groups` is per sample."""
    boundaries = np.cumsum(np.bincount(groups))[:-1]
    parts = np.split(order[np.argsort(groups[order], kind="stable")], boundaries)
    part_sizes = np.broadcast_to(sizes, len(parts))
    return np.concatenate(list(map(subsample_evenly, parts, part_sizes, strict=True)))


def make_generator(random_state: Any) -> np.random.Generator:
    """A generator from any seed that scikit-learn or NumPy accepts."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)

"""Which domain a sample's nearest neighbors belong to."""

import numpy as np

from kta.kernels import select_nearest_neighbors


def compute_neighbor_fractions(
    distances: np.ndarray, n_neighbors: int, source_count: int, first_index: int = 0
) -> np.ndarray:
    """For each row, the fraction of its nearest neighbors, ties included, that are in the target.

    The columns are the source's samples, then the target's. Row i is sample ``first_index + i``,
    which is not its own neighbor.
    """
    last = select_nearest_neighbors(distances, n_neighbors, first_index)[:, -1:]
    is_near = distances <= np.take_along_axis(distances, last, axis=1)
    np.fill_diagonal(is_near[:, first_index:], False)
    target_counts = is_near[:, source_count:].sum(axis=1, dtype=np.int32)
    return target_counts / (target_counts + is_near[:, :source_count].sum(axis=1, dtype=np.int32))

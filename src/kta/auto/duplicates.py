"""Merging duplicate source samples, so that no held-out sample has a copy in the training set."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kta._utils.arrays import SampleMatrix
from kta._utils.threads import map_in_threads
from kta.kernels import Kernel, select_nearest_neighbors

BLOCK_SIZE = 2000  # consecutive samples that are compared; the canonical order keeps copies close
N_NEIGHBORS = 20
# Of the typical squared distance to the last neighbor: closer samples are duplicates.
MAX_RELATIVE_DISTANCE = 0.05
MAX_RELATIVE_ROUNDING = 1e-6  # of the typical squared distance
MAX_TARGET_DIFFERENCE = 0.1  # between copies, in standard deviations or one-hot units
NEGLIGIBLE_FRACTION = 0.05  # of samples with a copy, which hardly moves a held-out score
PROBE_COUNT = 200  # target samples that are searched for in the source


def find_duplicate_groups(
    X: SampleMatrix, targets: np.ndarray, X_target: SampleMatrix
) -> np.ndarray:
    """For each source sample, the index of the first of its near-duplicates with equal targets.

    In discrete or dense data, target samples duplicate source samples too. Held-out scores that
    benefit from duplicates are then accurate, and every sample is its own group.
    """
    metric, indices = Kernel("sqeuclidean"), np.arange(X.shape[0])
    probes = X_target[:: 1 + X_target.shape[0] // PROBE_COUNT]

    def search_block(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        samples = X[block]
        distances = metric.compute_block(samples)
        neighbors = select_nearest_neighbors(distances, min(N_NEIGHBORS, 1 + len(block) // 10))
        nearest = np.take_along_axis(distances, neighbors, axis=1)
        threshold = MAX_RELATIVE_DISTANCE * np.median(nearest[:, -1])
        threshold += MAX_RELATIVE_ROUNDING * np.median(distances[len(block) // 2])
        rows, ranks = np.nonzero(nearest <= threshold)
        edges = sparse.coo_array(
            (np.ones(len(rows)), (rows, neighbors[rows, ranks])), distances.shape
        )
        components = connected_components(edges, directed=False)[1]
        return (
            block[np.unique(components, return_index=True)[1]][components],
            metric.compute_block(probes, samples).min(axis=1) <= threshold,
        )

    blocks = np.array_split(indices, -(-len(indices) // BLOCK_SIZE))
    block_groups, probe_matches = zip(*map_in_threads(search_block, blocks), strict=True)
    groups, probe_has_copy = np.concatenate(block_groups), np.any(probe_matches, axis=0)
    has_copy = np.bincount(groups)[groups] > 1
    if has_copy.mean() <= max(NEGLIGIBLE_FRACTION, 2 * probe_has_copy.mean()):
        return indices
    differences: np.ndarray = targets - targets[groups]
    largest: np.ndarray = np.abs(differences).max(axis=1)
    differs = largest > MAX_TARGET_DIFFERENCE
    return np.where(np.bincount(groups, differs)[groups] > 0, indices, groups)

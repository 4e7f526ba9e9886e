"""The matching between source and target samples, and the target's neighbor graph."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from kta._solvers.l1_hinge_lp import transpose_matrix
from kta._utils.sampling import subsample_evenly
from kta.kernels import Kernel, find_nearest_neighbors
from kta.similarity.one_vs_rest import OneVsRestProblem
from kta.similarity.space import SimilaritySpace

MAX_PAIRS = 500  # the assignment problem takes cubic time
MAX_DISTANCE_FEATURES = 500  # similarities are redundant, so a subset preserves the distances
MAX_GRAPH_SAMPLES = 1000
NEIGHBOR_COUNT = 10


class WeightedPairs(NamedTuple):
    """Pairs of sample indices, with weights that sum to 1."""

    first: np.ndarray
    second: np.ndarray
    weight: np.ndarray

    def compute_disagreement(self, first_labels: np.ndarray, second_labels: np.ndarray) -> float:
        return float(self.weight @ (first_labels[self.first] != second_labels[self.second]))


def match_domains(space: SimilaritySpace) -> WeightedPairs:
    """Pair source samples with target samples, at the minimum total squared distance."""
    source_indices = _resample_source(space)
    target_indices = subsample_evenly(np.arange(space.target.sample_count), MAX_PAIRS)
    source_points = _get_points(space.source, source_indices)
    target_points = _get_points(space.target, target_indices)
    if len(source_points) == len(target_points):
        # A perfect matching is invariant to this, and the assignment solver is much faster.
        source_points, target_points = (
            _standardize_points(source_points),
            _standardize_points(target_points),
        )
    distances = Kernel("sqeuclidean").compute_block(source_points, target_points)
    rows, columns = linear_sum_assignment(distances)
    return _make_pairs(source_indices[rows], target_indices[columns], space.source, space.target)


def compute_pair_differences(space: SimilaritySpace, pairs: WeightedPairs) -> np.ndarray:
    """For each landmark j, the mean over `pairs` of |phi_j(x_source) - phi_j(x_target)|."""
    differences = space.source.features.take(pairs.first, axis=1)
    differences -= space.target.features.take(pairs.second, axis=1)
    return np.abs(differences, out=differences) @ pairs.weight


def find_neighbor_pairs(problem: OneVsRestProblem) -> WeightedPairs:
    """Pair each sample with its nearest neighbors. A single sample pairs with itself."""
    indices = subsample_evenly(np.arange(problem.sample_count), MAX_GRAPH_SAMPLES)
    neighbors = np.zeros((1, 1), np.intp)
    if len(indices) > 1:
        neighbors = find_nearest_neighbors(_get_points(problem, indices), NEIGHBOR_COUNT)
    first, second = indices.repeat(neighbors.shape[1]), indices[neighbors.ravel()]
    return _make_pairs(first, second, problem, problem)


def _resample_source(space: SimilaritySpace) -> np.ndarray:
    """The indices of the source samples to pair, with the target's class priors. Some repeat."""
    source, count = space.source, min(space.source.sample_count, MAX_PAIRS)
    if space.matched_source is source:
        return subsample_evenly(np.arange(source.sample_count), count)
    order = np.argsort(source.encoded_labels, kind="stable")
    cumulative = (space.matched_source.normalized_weight / source.normalized_weight)[order].cumsum()
    return order[np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])]


def _get_points(problem: OneVsRestProblem, indices: np.ndarray) -> np.ndarray:
    """The similarities of the samples at `indices` to some of the landmarks."""
    landmarks = subsample_evenly(np.arange(len(problem.features)), MAX_DISTANCE_FEATURES)
    return transpose_matrix(problem.features[np.ix_(landmarks, indices)])


def _standardize_points(points: np.ndarray) -> np.ndarray:
    points = points - points.mean(axis=0)
    return points / (points.std() or 1)


def _make_pairs(
    first: np.ndarray,
    second: np.ndarray,
    first_problem: OneVsRestProblem,
    second_problem: OneVsRestProblem,
) -> WeightedPairs:
    weight = first_problem.normalized_weight[first] * second_problem.normalized_weight[second]
    return WeightedPairs(first, second, weight / weight.sum())

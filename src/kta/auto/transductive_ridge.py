"""Kernel ridge on subsamples of both domains: the model that self-training starts from."""

from functools import cached_property, partial

import numpy as np

from kta._solvers.calibration import fit_calibration
from kta._solvers.kernel_ridge import LeaveOneOutRidge, compute_rbf, solve_kernel_ridge
from kta._utils.arrays import stack_samples
from kta.auto.neighbors import compute_neighbor_fractions
from kta.auto.preparation import PreparedData, normalize_weight
from kta.auto.tasks import run_tasks
from kta.kernels import Kernel, compute_median_distance
from kta.stats import estimate_class_priors, make_group_mean_weights

# Self-training needs a smooth model, so the penalties are fixed and not tuned on the source.
RIDGE_PENALTY = 0.15
COSINE_PENALTY = 0.3
COSINE_GAMMA_FACTOR = 2  # of the median heuristic
N_NEIGHBORS = 10
MEDIAN_SAMPLE_COUNT = 400
# A low gamma transfers better, so a higher one must make clearly fewer held-out errors.
GAMMA_FACTORS = (4, 16)
MIN_ERROR_REDUCTION = 0.03
MIN_ERROR_Z_SCORE = 3
BANDWIDTH_SAMPLE_COUNT = 1000
OUTLIER_DISTANCE_RATIO = 100  # to the median squared distance
MIN_COSINE_DISTANCE = 1e-3
MIN_RELATIVE_NORM = 1e-5  # a sample at the mean has no direction, and rounding must not give one


class TransductiveProblem:
    """The squared distances among both subsamples, and kernel ridge fitted to the source's.

    `source` and `target` are the slices of each domain in `X` and `distances`. Scores are class
    probabilities less 1 / n_classes, so a sample far from all others scores 0.
    """

    def __init__(self, data: PreparedData) -> None:
        self.source_indices = indices = data.subsample_source(data.adaptation_sample_count)
        supervision = data.supervision.subset(indices)
        self.labels, self.source_priors = supervision.labels, data.supervision.mean
        self.targets = supervision.targets - 1 / len(self.source_priors)
        self.source_weight, self.target_weight = (
            normalize_weight(supervision.weight),
            data.target_weight,
        )
        self.X = stack_samples(data.source.features[indices], data.target.features)
        self.source, self.target = source, target = (
            slice(0, len(indices)),
            slice(len(indices), None),
        )
        self.distances = distances = Kernel("sqeuclidean").compute_block(self.X)
        # Within the domains: a distant target would flatten a kernel of the pooled median.
        median = _compute_median(distances[source, source], distances[target, target]) or 1.0
        self.gamma = self._select_gamma(1 / median)
        self.source_ridge = self._fit_source_ridge(self.gamma, source)
        self.cross_gram = compute_rbf(distances[target, source], self.gamma)
        self.direct_scores = self.cross_gram @ self.source_ridge.dual_coef

    @cached_property
    def target_gram(self) -> np.ndarray:
        return compute_rbf(self.distances[self.target, self.target], self.gamma)

    @cached_property
    def novelty(self) -> np.ndarray:
        """For each target sample, the fraction of its neighbors, with ties, in the target."""
        start = self.target.start
        return compute_neighbor_fractions(self.distances[start:], N_NEIGHBORS, start, start)

    @cached_property
    def inverse_temperature(self) -> float:
        held_out = self.source_ridge.held_out
        return fit_calibration(held_out, self.labels, self.source_weight).inverse_temperature

    def estimate_priors(self) -> np.ndarray:
        """The mixture of source classes whose kernel mean is nearest the target's."""
        mean_weights = self._make_mean_weights().astype(np.float32)
        by_class, target = mean_weights[self.source, :-1], mean_weights[self.target, -1:]
        source_gram = compute_rbf(self.distances[self.source, self.source], self.gamma)
        cross = target.T @ self.cross_gram @ by_class
        products = [
            [by_class.T @ source_gram @ by_class, cross.T],
            [cross, target.T @ self.target_gram @ target],
        ]
        return estimate_class_priors(np.block(products).astype(np.float64))

    def compute_aligned_scores(self, assumed_priors: list[np.ndarray]) -> list[np.ndarray]:
        """Target scores that are invariant to an offset and a gain, for each assumed prior.

        The target's mean is translated to the mean that the source would have under those priors.
        Samples are then compared by their direction from the source's mean. All of it follows from
        the distances, so sparse samples are never centered.
        """
        distances, source, target = self.distances, self.source, self.target
        inlier_weight = np.concatenate([_weigh_inliers(distances[d, d]) for d in (source, target)])
        mean_weights = self._make_mean_weights(inlier_weight).astype(distances.dtype)
        center_weight = mean_weights[source, :-1] @ self.source_priors.astype(distances.dtype)
        mean_distances = distances[:, source] @ center_weight
        norms = mean_distances - center_weight @ mean_distances[source] / 2  # squared, centered

        def compute_cosine_distances(
            rows: slice, projections: np.ndarray | float, row_norms: np.ndarray
        ) -> np.ndarray:
            values = distances[rows, source] - norms[rows, None]
            values -= norms[source] - 2 * projections
            values *= _compute_inverse_root(norms[source]) / 2
            values *= _compute_inverse_root(row_norms)[:, None]
            return np.add(values, 1, out=values).clip(0, np.inf, out=values)

        within_source = compute_cosine_distances(source, 0, norms[source])
        gamma = COSINE_GAMMA_FACTOR / max(_compute_median(within_source), MIN_COSINE_DISTANCE)
        dual_coef = solve_kernel_ridge(
            compute_rbf(within_source, gamma), self.targets, COSINE_PENALTY / self.source_weight
        )

        def compute_scores(priors: np.ndarray) -> np.ndarray:
            offset_weight = mean_weights @ np.append(-priors, 1).astype(distances.dtype)
            # The inner product of each centered sample with the offset, `offset_weight @ X`.
            projections = (offset_weight @ norms - distances @ offset_weight) / 2
            target_norms = norms[target] - 2 * projections[target] + offset_weight @ projections
            cosine_distances = compute_cosine_distances(target, projections[source], target_norms)
            return compute_rbf(cosine_distances, gamma) @ dual_coef

        return run_tasks(len(distances), *(partial(compute_scores, p) for p in assumed_priors))

    def _make_mean_weights(self, factors: np.ndarray | float = 1) -> np.ndarray:
        class_count = len(self.source_priors)
        groups = np.append(self.labels, np.full(len(self.target_weight), class_count))
        weight = factors * np.append(self.source_weight, self.target_weight)
        return make_group_mean_weights(groups, class_count + 1, weight)

    def _fit_source_ridge(self, gamma: float, rows: slice) -> LeaveOneOutRidge:
        gram = compute_rbf(self.distances[rows, rows], gamma)
        return LeaveOneOutRidge(gram, self.targets[rows], RIDGE_PENALTY / self.source_weight[rows])

    def _select_gamma(self, median_gamma: float) -> float:
        rows = slice(0, len(self.labels), -(-len(self.labels) // BANDWIDTH_SAMPLE_COUNT))

        def compute_errors(gamma: float) -> np.ndarray:
            predicted = self._fit_source_ridge(gamma, rows).held_out.argmax(axis=1)
            return self.source_weight[rows] * (predicted != self.labels[rows])

        gamma, errors = median_gamma, compute_errors(median_gamma)
        for factor in GAMMA_FACTORS:
            if errors.mean() <= MIN_ERROR_REDUCTION:
                break
            reduction = errors - compute_errors(factor * median_gamma)
            is_significant = reduction.sum() > MIN_ERROR_Z_SCORE * np.linalg.norm(reduction)
            if reduction.mean() <= MIN_ERROR_REDUCTION or not is_significant:
                break
            gamma, errors = factor * median_gamma, errors - reduction
        return gamma


def compute_total_variance(scores: np.ndarray) -> float:
    return float(scores.var(axis=0).sum()) + 1e-18


def _compute_median(*distances: np.ndarray) -> float:
    step = 1 + sum(map(len, distances)) // MEDIAN_SAMPLE_COUNT
    median = compute_median_distance(*(matrix[::step, ::step] for matrix in distances))
    return median or compute_median_distance(*distances)


def _weigh_inliers(distances: np.ndarray) -> np.ndarray:
    """1 for most samples and less for distant ones, so that an outlier cannot move a mean."""
    typical = np.median(distances[:, :: 1 + len(distances) // 16], axis=1)
    limit = OUTLIER_DISTANCE_RATIO * _compute_median(distances)
    return limit / np.maximum(typical, limit) if limit else np.ones(len(distances))


def _compute_inverse_root(squared_norms: np.ndarray) -> np.ndarray:
    floor = MIN_RELATIVE_NORM * np.median(np.abs(squared_norms)) or np.inf
    return np.maximum(squared_norms, floor) ** -0.5

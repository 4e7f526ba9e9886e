"""The choice between an exact kernel and landmarks, by the estimated cost of each fit.

Costs are in float64 multiply-adds. They depend on the sample set and the parameters alone, and not
on the sample order or the machine. `bench/switches.py` compares them with measured times.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kta._solvers.newton import get_hessian_sample_count
from kta._solvers.smo import SMO_PASS_COUNT, solve_svm_dual
from kta._utils.arrays import Samples
from kta._utils.sampling import compute_canonical_order, subsample_evenly
from kta._utils.threads import map_in_threads
from kta._utils.validation import MEMORY_LIMIT
from kta.kernels import AnyKernel, Kernel
from kta.kernels.nystroem import make_nystroem_kernel
from kta.svm.dual_problem import estimate_dual_bytes
from kta.svm.one_vs_one import list_class_pairs

LANDMARK_COUNT_FACTORS = 1.25, 1.5, 2, 2.5  # 5,000 landmarks take 1 GB
# Of the reference size in the class count. It is over 1, since the errors of the pairs add up.
CLASS_EXPONENT = 1.5

LINK_COST = 12  # of a kernel value's exponential and reduction
COLUMN_PASS_COUNT = 2.5  # how often SMO computes a support vector's column, at C = 1
COLUMN_PASS_EXPONENT = 0.2  # of C; it is the excess over the growth of Newton's iterations
COLUMN_COST = 1e5  # SMO's steps and working sets, for each such column
FEATURE_PASS_COUNT = 7  # of Newton's method, over a pair's kernel values against the landmarks
HESSIAN_COUNT = 4
SAMPLE_COST = 1e4  # Newton's vector operations on one sample of a pair
PAIR_COST = 2.5e8  # Newton's Python overhead on one pair, which threads do not share
# Times the cubed landmark count: an exact fit below it is too cheap to compute the landmarks' rank.
RANK_COST = 2

PILOT_PAIR_COUNT = 12
PILOT_SIZE_DIVISOR = 16  # of the pair's size, so that the pilot costs about 1% of an exact fit
MIN_PILOT_SIZE, MAX_PILOT_SIZE = 1000, 8000
PILOT_GROWTH = 4  # the ratio of the two pilot sizes
PILOT_TOLERANCE = 1e-4
PILOT_ITERATIONS_PER_SAMPLE = 50
MARGIN_SLACK = 1e-2  # far over PILOT_TOLERANCE, so that rounding does not change a support count


@dataclass(frozen=True)
class CostModel:
    """The costs of a one-vs-one SVM on X."""

    kernel: Kernel
    X: Samples
    encoded_labels: np.ndarray
    sample_C: np.ndarray
    pooled_X: Samples  # X, followed by any target samples, whose mean the fit needs

    def select_kernel(self, landmark_count: int, min_pooled_count: int) -> AnyKernel:
        """The cheaper of the exact kernel and one on at least `landmark_count` landmarks.

        The caller fits up to `min_pooled_count` samples exactly.
        """
        pooled_X, fraction = self.pooled_X, self.estimate_support_fraction()
        max_scale = MEMORY_LIMIT / self._estimate_exact_bytes()
        # The count grows while landmarks stay the cheaper fit at a reference size. That limits the
        # loss of accuracy with many features or classes, and the drop in time at the switch.
        reference_count = min_pooled_count * (len(self._class_sizes) / 2) ** CLASS_EXPONENT
        scale = min(reference_count / pooled_X.shape[0], max_scale)
        budget = self.estimate_exact_cost(fraction, scale)
        counts = [round(factor * landmark_count) for factor in LANDMARK_COUNT_FACTORS]
        count = max(
            (c for c in counts if self.estimate_landmark_cost(c, fraction, scale) <= budget),
            default=landmark_count,
        )
        exact_cost = self.estimate_exact_cost(fraction) if max_scale >= 1 else np.inf
        if exact_cost <= self.estimate_landmark_cost(0, fraction) + RANK_COST * count**3:
            return self.kernel
        # Smooth kernels on few features have a rank far below the landmark count.
        kernel = make_nystroem_kernel(self.kernel, pooled_X, count)
        is_exact = exact_cost <= self.estimate_landmark_cost(kernel.n_landmarks, fraction)
        return self.kernel if is_exact else kernel

    def estimate_exact_cost(self, support_fraction: float, scale: float = 1) -> float:
        """SMO computes each support vector's column a few times. `scale` multiplies the sizes."""
        sizes, entry_cost = scale * self._pair_sizes, self._estimate_entry_cost()
        pass_count = COLUMN_PASS_COUNT * max(1.0, self.sample_C.mean()) ** COLUMN_PASS_EXPONENT
        cost = pass_count * support_fraction * (sizes @ (sizes * entry_cost + COLUMN_COST))
        sample_count, pooled_count = self.X.shape[0], self.pooled_X.shape[0]
        if pooled_count > sample_count and self.kernel.function != "linear":
            cost += scale**2 * (pooled_count**2 + sample_count**2) / 2 * entry_cost
        return float(cost)

    def estimate_landmark_cost(self, rank: int, support_fraction: float, scale: float = 1) -> float:
        """Each pair takes a warm start, passes over its features, and a few Hessians."""
        sizes, entry_cost = scale * self._pair_sizes, self._estimate_entry_cost()
        subsample_sizes = np.minimum(sizes, get_hessian_sample_count(rank))
        column_costs = subsample_sizes * entry_cost + COLUMN_COST
        warm_starts = support_fraction * subsample_sizes * column_costs
        passes = sizes * (FEATURE_PASS_COUNT * rank * entry_cost + SAMPLE_COST)
        hessian_rows = np.minimum(subsample_sizes, support_fraction * sizes)
        hessians = HESSIAN_COUNT * hessian_rows * rank * (rank + entry_cost)
        pooled_pass = scale * self.pooled_X.shape[0] * rank * entry_cost
        return float(np.sum(warm_starts + passes + hessians + PAIR_COST) + pooled_pass)

    def estimate_support_fraction(self) -> float:
        """The fraction of a pair's samples that are support vectors, weighted by pair cost."""
        order = compute_canonical_order(self.X)
        order = order[np.argsort(self.encoded_labels[order], kind="stable")]
        class_indices = np.split(order, np.cumsum(self._class_sizes)[:-1])
        # Systematic sampling, with probabilities proportional to the cost.
        total_costs = np.cumsum(self._pair_sizes**2)
        quantiles = (np.arange(PILOT_PAIR_COUNT) + 0.5) / PILOT_PAIR_COUNT
        selected, counts = np.unique(
            np.searchsorted(total_costs, quantiles * total_costs[-1]), return_counts=True
        )
        pairs = list_class_pairs(len(class_indices))[selected]
        fractions = map_in_threads(
            self._extrapolate_support_fraction,
            [(class_indices[i], class_indices[j]) for i, j in pairs],
        )
        return float(np.average(fractions, weights=counts))

    @cached_property
    def _class_sizes(self) -> np.ndarray:
        return np.bincount(self.encoded_labels)

    @cached_property
    def _pair_sizes(self) -> np.ndarray:
        pairs = list_class_pairs(len(self._class_sizes))
        return self._class_sizes[pairs].sum(axis=1, dtype=np.float64)

    def _estimate_exact_bytes(self) -> float:
        """The dual coefficients, a copy of the pooled samples, and one of a pair's samples."""
        sample_count, pooled_count = self.X.shape[0], self.pooled_X.shape[0]
        row_count = self._pair_sizes.max() + (pooled_count if pooled_count > sample_count else 0)
        sample_bytes = row_count * self.X.dtype.itemsize * self.X.size / sample_count
        return float(estimate_dual_bytes(len(self._class_sizes), sample_count) + sample_bytes)

    def _estimate_entry_cost(self) -> float:
        """The cost of one kernel value."""
        return (self.kernel.estimate_entry_cost(self.X) + LINK_COST) * self.X.dtype.itemsize / 8

    def _extrapolate_support_fraction(self, classes: tuple[np.ndarray, np.ndarray]) -> float:
        """The fraction falls about as a power of the sample count, which two pilot fits give."""
        pair_size = sum(map(len, classes))
        size = int(np.clip(pair_size // PILOT_SIZE_DIVISOR, MIN_PILOT_SIZE, MAX_PILOT_SIZE))
        size = min(size, pair_size)
        small, large = (
            self._fit_pilot(classes, s / pair_size) for s in (size / PILOT_GROWTH, size)
        )
        exponent = np.clip(np.log(large / small) / np.log(PILOT_GROWTH), -1, 0)
        return float(large * (pair_size / size) ** exponent)

    def _fit_pilot(self, classes: tuple[np.ndarray, np.ndarray], fraction: float) -> float:
        """The fraction of a stratified subsample that is on or inside its exact SVM's margin."""
        parts = [subsample_evenly(c, 1 + int(fraction * len(c))) for c in classes]
        indices, y = np.concatenate(parts), np.repeat([-1.0, 1.0], list(map(len, parts)))
        gram = self.kernel.make_gram(
            self.X[indices].astype(np.float64), SMO_PASS_COUNT, by_column=True, cache_bytes=0
        )
        result = solve_svm_dual(
            gram,
            y,
            self.sample_C[indices],
            tol=PILOT_TOLERANCE,
            max_iter=PILOT_ITERATIONS_PER_SAMPLE * len(y),
            remedy=None,
        )
        support_count = int(np.count_nonzero(y * result.scores < 1 + MARGIN_SLACK))
        return max(1, support_count) / len(y)

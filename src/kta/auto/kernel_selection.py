"""The bandwidth and penalty of RBF kernel ridge, by leave-one-out error on a subsample."""

from typing import NamedTuple

import numpy as np

from kta._solvers.cross_fitting import Supervision
from kta._solvers.kernel_ridge import select_ridge_penalty
from kta._utils.arrays import SampleMatrix
from kta._utils.threads import map_in_threads
from kta.kernels import Kernel, compute_median_distance

SELECTION_SAMPLE_COUNT = 400  # each bandwidth costs an eigendecomposition
GAMMA_FACTORS = (0.25, 1, 4)  # of the median heuristic
REGRESSION_PENALTIES = np.geomspace(1e-3, 100, 11)
# A classifier that interpolates the source more closely than this transfers worse.
CLASSIFICATION_PENALTIES = REGRESSION_PENALTIES[3:]


class KernelChoice(NamedTuple):
    error: float
    gamma: float
    penalty: float


def select_kernel(
    X: SampleMatrix, supervision: Supervision, gamma_factors: tuple[float, ...] = GAMMA_FACTORS
) -> KernelChoice:
    distances = Kernel("sqeuclidean").compute_block(X).astype(np.float64, copy=False)
    median = compute_median_distance(distances) or 1.0
    root_weight = np.sqrt(supervision.weight)[:, None]
    targets = root_weight * (supervision.targets - supervision.mean)
    penalties = CLASSIFICATION_PENALTIES if supervision.is_classification else REGRESSION_PENALTIES

    def evaluate_factor(factor: float) -> KernelChoice:
        gram = np.exp(-factor / median * distances) * root_weight * root_weight.T
        eigenvalues, eigenvectors = np.linalg.eigh(gram)  # SciPy's holds the GIL
        penalty, residuals = select_ridge_penalty(
            eigenvalues, eigenvectors, targets, penalties, eigenvectors.T @ targets
        )
        return KernelChoice(float((residuals**2).sum()), factor / median, penalty)

    return min(
        map_in_threads(evaluate_factor, gamma_factors, len(gamma_factors) * len(targets) ** 3)
    )

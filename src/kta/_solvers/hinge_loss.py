"""The SVM primal on explicit features F, by Newton's method on an augmented Lagrangian:

    min  |coef|^2 / 2 + sum_i C_i max(0, 1 - y_i (F_i coef + intercept)).

Only the samples near the margin have curvature, so only they enter the Hessian.
"""

import numpy as np

from kta._linalg.features import FeatureOperator
from kta._solvers.newton import Loss, SubsampledHessian, solve_newton
from kta._solvers.result import SolverResult
from kta._solvers.smo import SVM_REMEDY
from kta._utils.progress import ProgressCallback, ignore_progress

# The width of the interval around the margin in which the hinge is smoothed. It halves with each
# multiplier update; a narrower one than the minimum leaves too few samples for the Hessian.
INITIAL_SMOOTHING = 0.5
MIN_SMOOTHING = 0.05
# Each multiplier update tightens the next subproblem's tolerance by this factor, down to the
# minimum: updates from coarse solutions alone can oscillate.
TOLERANCE_DECAY, MIN_SUBPROBLEM_TOLERANCE = 0.7, 0.01
MAX_ITER = 200


def solve_svm_primal(
    features: FeatureOperator,
    y: np.ndarray,
    sample_C: np.ndarray,
    *,
    start: np.ndarray,
    max_squared_norm: float,
    tol: float = 1e-3,
    max_iter: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> SolverResult:
    """Iterate from `start`, (coef, intercept), until the relative duality gap is under `tol`.

    `max_squared_norm` estimates that of a row of the features, which sets the Hessian's precision.
    The objective is negated, so that it is comparable with that of `solve_svm_dual`.
    """
    result = solve_newton(
        SubsampledHessian(features, max_squared_norm),
        _AugmentedHingeLoss(y, sample_C),
        start,
        tol=tol,
        max_iter=max_iter or MAX_ITER,
        remedy=SVM_REMEDY,
        progress=progress,
    )
    return result._replace(objective=-result.objective)


class _AugmentedHingeLoss(Loss):
    """The derivatives are those of the smoothed hinge. Multipliers are dual variables over C."""

    def __init__(self, y: np.ndarray, sample_C: np.ndarray) -> None:
        self.y, self.sample_C, self.max_slopes = y, sample_C, -sample_C * y
        self.multipliers, self.smoothing = np.full(len(y), 0.5), INITIAL_SMOOTHING
        self.is_subproblem_solved, self.subproblem_tolerance = False, 1.0

    def compute_slopes(self, scores: np.ndarray) -> np.ndarray:
        return self.max_slopes * self._estimate_multipliers(scores)

    def compute_curvatures(self, scores: np.ndarray) -> np.ndarray:
        multipliers = self._estimate_multipliers(scores)
        return self.sample_C / self.smoothing * ((multipliers > 0) & (multipliers < 1))

    def compute_value(self, scores: np.ndarray) -> float:
        return self.sample_C @ np.maximum(1 - self.y * scores, 0)

    def estimate_gap(self, scores: np.ndarray, decrement: float, regularization: float) -> float:
        hinge_loss = self.compute_value(scores)
        dual_coef = self.sample_C * self._estimate_multipliers(scores)
        smoothing_error = hinge_loss - dual_coef @ (1 - self.y * scores)
        self.is_subproblem_solved = decrement < self.subproblem_tolerance * smoothing_error
        return (decrement + smoothing_error) / (regularization + hinge_loss)

    def update_multipliers(self, scores: np.ndarray) -> bool:
        if self.is_subproblem_solved:
            self.multipliers = self._estimate_multipliers(scores)
            self.smoothing = max(self.smoothing / 2, MIN_SMOOTHING)
            tolerance = TOLERANCE_DECAY * self.subproblem_tolerance
            self.subproblem_tolerance = max(tolerance, MIN_SUBPROBLEM_TOLERANCE)
        return self.is_subproblem_solved

    def _estimate_multipliers(self, scores: np.ndarray) -> np.ndarray:
        return np.clip(self.multipliers + (1 - self.y * scores) / self.smoothing, 0, 1)

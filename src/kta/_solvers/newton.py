"""Newton's method for a linear model on a feature operator F:

    min  sum_i loss_i(z_i) + penalty |coef|^2 / 2 - linear_term . (coef, intercept),

with the scores z = F coef + intercept. Parameter vectors store the intercept last.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq

from kta._core import triangular
from kta._linalg.features import FeatureOperator
from kta._linalg.products import compute_column_products
from kta._solvers.result import SolverResult, warn_not_converged
from kta._utils.progress import ProgressCallback, ignore_progress
from kta._utils.sampling import subsample_evenly

MAX_ITER = 500
PROGRESS_DECAY = 0.75  # each iteration leaves this fraction of the remaining progress bar
LINE_SEARCH_TOLERANCE = 1e-2  # relative, on the step length
BRACKET_GROWTH = 4
CURVATURE_TOLERANCE = 0.2  # a smaller relative change does not update the incremental Hessian
DAMPING = 1e-6  # times the penalty, since the intercept may have no curvature
# With this many samples, a subsampled Hessian needs few more iterations than the exact one.
HESSIAN_SAMPLES_PER_FEATURE = 4
MIN_HESSIAN_SAMPLES = 2000
CHOLESKY_JITTER = 1e-13  # times the largest diagonal entry
# Up to this trace, a float32 Hessian's rounding error is small next to its identity term.
# Woodbury's identity subtracts nearly equal terms, and so needs a smaller one.
MAX_FLOAT32_TRACE, MAX_FLOAT32_WOODBURY_TRACE = 2e6, 1e4


class Loss(ABC):
    """A convex function of the scores that is a sum over the samples."""

    @abstractmethod
    def compute_slopes(self, scores: np.ndarray) -> np.ndarray:
        """Each sample's first derivative."""

    @abstractmethod
    def compute_curvatures(self, scores: np.ndarray) -> np.ndarray:
        """Each sample's second derivative."""

    @abstractmethod
    def compute_value(self, scores: np.ndarray) -> float:
        """The total loss."""

    def estimate_gap(self, scores: np.ndarray, decrement: float, regularization: float) -> float:
        """The stopping criterion, given the decrease that the Newton step predicts."""
        return decrement

    def update_multipliers(self, scores: np.ndarray) -> bool:
        """Called after each step. An augmented Lagrangian may change, and then returns True."""
        return False


class IncrementalHessian:
    """The Hessian over all samples. An update reads only those whose curvature has changed."""

    max_step_length = 1.0

    def __init__(
        self, features: FeatureOperator, penalty: float, fit_intercept: bool = True
    ) -> None:
        sample_count, rank = features.shape
        self.features, self.penalty, self.free = features, penalty, slice(rank + fit_intercept)
        self.matrix = np.diag(np.append(np.full(rank, penalty), 0.0))
        self.curvatures = np.zeros(sample_count)

    def solve_with_last_factor(self, gradient: np.ndarray) -> np.ndarray | None:
        """None, since an update costs little near the solution."""
        return None

    def solve(self, curvatures: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Update `matrix` to `curvatures`, and return ``inv(matrix) @ gradient``."""
        change = curvatures - self.curvatures
        change[np.abs(change) <= CURVATURE_TOLERANCE * self.curvatures] = 0
        self.curvatures += change
        for sign in (1, -1):
            if len(indices := np.flatnonzero(sign * change > 0)):
                self.matrix += sign * self.features.sum_row_chunks(
                    _sum_outer_products, indices, sign * change[indices], np.float64
                )
        self.matrix[-1, -1] = self.curvatures.sum()
        damped = self.matrix + DAMPING * self.penalty * np.eye(len(gradient))
        solution = np.zeros(len(gradient))
        solution[self.free] = np.linalg.solve(damped[self.free, self.free], gradient[self.free])
        return solution


class SubsampledHessian:
    """I + A' A, where A is a subsample of the samples with curvature. The penalty is 1."""

    max_step_length = np.inf  # the estimate may overstate the curvature
    penalty = 1.0

    def __init__(self, features: FeatureOperator, max_squared_norm: float) -> None:
        self.features, self.max_squared_norm = features, max_squared_norm
        self.factor: np.ndarray | None = None
        self.wide_matrix: np.ndarray | None = None  # A, if it has fewer rows than columns

    def solve(self, curvatures: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """``inv(I + A.T @ A) @ gradient``."""
        self.factor = self.wide_matrix = None
        candidates = np.flatnonzero(curvatures)
        indices = subsample_evenly(candidates, get_hessian_sample_count(self.features.shape[1]))
        if len(indices):
            self._factorize(indices, curvatures[indices] * (len(candidates) / len(indices)))
        solution = self.solve_with_last_factor(gradient)
        return gradient if solution is None else solution

    def solve_with_last_factor(self, gradient: np.ndarray) -> np.ndarray | None:
        """`solve` at the previous curvatures, or None if no sample had any."""
        if self.factor is None:
            return None
        A, factor = self.wide_matrix, self.factor
        values = gradient if A is None else A @ gradient.astype(A.dtype)
        values = values.astype(factor.dtype)
        for transpose in "NT":
            values = solve_triangular(factor, values, transpose, lower=True, check_finite=False)
        return values.astype(np.float64) if A is None else gradient - values @ A

    def _factorize(self, indices: np.ndarray, weights: np.ndarray) -> None:
        trace = weights.sum() * (1 + self.max_squared_norm)
        is_wide = len(indices) <= self.features.shape[1]
        max_trace = MAX_FLOAT32_WOODBURY_TRACE if is_wide else MAX_FLOAT32_TRACE
        dtype = np.float32 if trace < max_trace else np.float64
        if is_wide:  # Woodbury's identity gives a smaller system
            parts = self.features.sum_row_chunks(_list_scaled_rows, indices, weights, dtype)
            self.wide_matrix = parts[0] if len(parts) == 1 else np.vstack(parts)
            system = compute_column_products(self.wide_matrix.T)
        else:
            system = self.features.sum_row_chunks(_sum_outer_products, indices, weights, dtype)
        system.flat[:: len(system) + 1] += 1 + CHOLESKY_JITTER * system.diagonal().max()
        self.factor = system.T
        if not triangular.factorize_cholesky(self.factor):
            raise np.linalg.LinAlgError(f"The Hessian is singular, at trace={trace:g}. Decrease C.")


def get_hessian_sample_count(rank: int) -> int:
    return max(HESSIAN_SAMPLES_PER_FEATURE * rank, MIN_HESSIAN_SAMPLES)


def _list_scaled_rows(features: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The rows of A: the features and a 1 for the intercept, times the root of each weight."""
    rows: Any = np.empty((len(features), features.shape[1] + 1), features.dtype)
    rows[:, -1] = np.sqrt(weights)
    np.multiply(features, rows[:, -1:].copy(), out=rows[:, :-1])
    return [rows]


def _sum_outer_products(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return compute_column_products(_list_scaled_rows(features, weights)[0])


def solve_newton(
    hessian: IncrementalHessian | SubsampledHessian,
    loss: Loss,
    start: np.ndarray,
    *,
    linear_term: np.ndarray | float = 0.0,
    tol: float,
    max_iter: int = MAX_ITER,
    remedy: str,
    progress: ProgressCallback = ignore_progress,
) -> SolverResult:
    """Iterate until `loss.estimate_gap` is under `tol`, or warn with `remedy`.

    `hessian` supplies the features and the penalty.
    """
    features, parameters = hessian.features, start
    ridge = np.append(np.full(len(start) - 1, hessian.penalty), 0)
    scores = features.matmul(start[:-1]) + start[-1]
    slopes, loss_gradient = np.zeros(len(scores)), np.zeros(len(start))
    for n_iter in range(max_iter + 1):
        # The gradient is updated, since a piecewise linear loss keeps most of its slopes.
        previous_slopes, slopes = slopes, loss.compute_slopes(scores)
        loss_gradient[:-1] += features.rmatmul(slopes - previous_slopes)
        loss_gradient[-1] = slopes.sum()
        penalty_gradient = ridge * parameters - linear_term
        gradient = loss_gradient + penalty_gradient
        regularization = parameters @ (ridge * parameters / 2 - linear_term)
        # The last iteration needs no new Hessian if the previous one shows convergence.
        if (solution := hessian.solve_with_last_factor(gradient)) is not None:
            gap = loss.estimate_gap(scores, abs(gradient @ solution) / 2, regularization)
            if gap < tol:
                break
        step = -hessian.solve(loss.compute_curvatures(scores), gradient)
        gap = loss.estimate_gap(scores, -gradient @ step / 2, regularization)
        if gap < tol:
            break
        if n_iter == max_iter:
            warn_not_converged("Newton's method", n_iter, gap, tol, remedy)
            break
        score_step = features.matmul(step[:-1]) + step[-1]
        line = loss, scores, score_step, penalty_gradient @ step, ridge @ step**2
        length = _search_line(line, hessian.max_step_length)
        parameters, scores = parameters + length * step, scores + length * score_step
        if not (loss.update_multipliers(scores) or length):  # the gradient is rounding error
            break
        progress((1 - PROGRESS_DECAY) * PROGRESS_DECAY**n_iter)
    objective = loss.compute_value(scores) + regularization
    return SolverResult(parameters[:-1], parameters[-1], objective, gap, n_iter, scores)


type _Line = tuple[Loss, np.ndarray, np.ndarray, float, float]


def _search_line(line: _Line, max_length: float) -> float:
    """The step length that minimizes the objective, up to `max_length`."""
    loss, scores, score_step, penalty_slope, penalty_curvature = line

    def compute_derivative(length: float) -> float:
        slopes = loss.compute_slopes(scores + length * score_step)
        return slopes @ score_step + penalty_slope + length * penalty_curvature

    if compute_derivative(0) >= 0:
        return 0.0
    length = 1.0
    while compute_derivative(length) < 0:
        if length >= max_length:
            return length
        length *= BRACKET_GROWTH
    return brentq(compute_derivative, 0, length, xtol=1e-15, rtol=LINE_SEARCH_TOLERANCE)

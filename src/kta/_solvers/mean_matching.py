"""The quadratic program of kernel mean matching, for source weights s and a density ratio b:

min  |sum_i s_i b_i phi(x_i) - sum(s) mean_target phi(x)|^2 / 2 + ridge s' (b - 1)^2 / 2
subject to  0 <= b <= max_ratio,  |s' b / sum(s) - 1| <= mean_tolerance.
"""

from functools import partial, singledispatch
from typing import NamedTuple

import numpy as np

from kta._linalg.features import make_features
from kta._solvers.newton import IncrementalHessian, Loss, solve_newton
from kta._solvers.result import SolverResult
from kta._solvers.smo import solve_box_qp
from kta._utils.arrays import SampleMatrix, Samples
from kta._utils.chunks import concatenate_chunks, sum_chunks
from kta._utils.progress import ProgressCallback
from kta._utils.sampling import compute_canonical_order
from kta.kernels import AnyKernel, NystroemKernel

SMO_ITERATIONS_PER_SAMPLE = 2000  # enough for ridge=0, whose Gram matrix is nearly singular
NEWTON_PASS_COUNT = 10
# The Newton decrement is quadratic in the error of b. At this factor both solvers are as accurate.
DECREMENT_SCALE = 1e-3
REMEDY = "Increase ridge or tol."


class MeanMatchingProblem(NamedTuple):
    source_X: Samples
    source_weight: np.ndarray
    target_X: Samples
    target_weight: np.ndarray  # sums to 1
    max_ratio: float
    mean_tolerance: float
    ridge: float  # in units of the mean k(x, x), as `tol` is
    tol: float


@singledispatch
def solve_mean_matching(
    kernel: AnyKernel, problem: MeanMatchingProblem, progress: ProgressCallback
) -> tuple[SampleMatrix, SolverResult]:
    """A basis, and a result whose `scores` are b on the source samples.

    For an exact kernel, the basis is the source samples, and `coef` is their b. For a Nystroem
    kernel, b(x) is ``k(x, basis) @ coef + intercept``, clipped to its bounds.
    """
    # The canonical order makes the solver's error independent of the input order.
    order = compute_canonical_order(problem.source_X)
    basis, weight, n = problem.source_X[order], problem.source_weight[order], len(order)
    X = basis.astype(np.float64, copy=False)
    kernel_scale = _compute_kernel_scale(kernel, problem)

    # The variables are s (b - 1).
    matrix = kernel.compute_block(X)
    target_weight = weight.sum() * problem.target_weight
    linear_term = sum_chunks(partial(kernel.matmul, X), problem.target_X, target_weight)
    linear_term -= matrix @ weight
    matrix.flat[:: n + 1] += problem.ridge * kernel_scale / weight
    lower, upper = -weight, (problem.max_ratio - 1) * weight
    if problem.mean_tolerance:
        slack = problem.mean_tolerance * weight.sum()  # the bound of one more, slack, variable
        matrix, linear_term = np.pad(matrix, (0, 1)), np.append(linear_term, 0)
        lower, upper = np.append(lower, -slack), np.append(upper, slack)
    result = solve_box_qp(
        matrix,
        linear_term,
        lower,
        upper,
        tol=problem.tol * kernel_scale * weight.mean(),
        max_iter=SMO_ITERATIONS_PER_SAMPLE * n,
        remedy=REMEDY,
    )
    ratio = np.clip(1 + result.coef[:n] / weight, 0, problem.max_ratio)
    return basis, result._replace(coef=ratio, intercept=0.0, scores=ratio[np.argsort(order)])


@solve_mean_matching.register
def _solve_low_rank_dual(
    kernel: NystroemKernel, problem: MeanMatchingProblem, progress: ProgressCallback
) -> tuple[SampleMatrix, SolverResult]:
    """Newton's method on the dual, in which b is a clipped linear function of the features."""
    if not problem.ridge:
        raise ValueError(
            "Landmarks need ridge > 0, but ridge=0. Increase ridge, or use n_landmarks=None."
        )
    features = make_features(kernel, problem.source_X, NEWTON_PASS_COUNT)
    penalty = problem.ridge * _compute_kernel_scale(kernel, problem)
    target_mean = kernel.sum_features(problem.target_X, problem.target_weight)
    loss = _DualLoss(problem.source_weight, problem.max_ratio)
    total_weight, tolerance = problem.source_weight.sum(), problem.mean_tolerance

    def solve_dual(mean_ratio: float | None) -> SolverResult:
        """None leaves the mean of b unconstrained, which fixes the intercept at 1."""
        result = solve_newton(
            IncrementalHessian(features, penalty, fit_intercept=mean_ratio is not None),
            loss,
            np.append(np.zeros(len(target_mean)), 1),
            linear_term=total_weight * np.append(target_mean, mean_ratio or 0),
            tol=DECREMENT_SCALE * problem.tol**2 * total_weight,
            remedy=REMEDY,
            progress=progress,
        )
        assert result.scores is not None
        return result._replace(scores=np.clip(result.scores, 0, problem.max_ratio))

    result = solve_dual(None if tolerance else 1)
    assert result.scores is not None
    mean_ratio = problem.source_weight @ result.scores / total_weight
    if tolerance and abs(mean_ratio - 1) > tolerance:
        result = solve_dual(np.clip(mean_ratio, 1 - tolerance, 1 + tolerance))
    return kernel.landmarks, result._replace(coef=kernel.whitening @ result.coef)


def _compute_kernel_scale(kernel: AnyKernel, problem: MeanMatchingProblem) -> float:
    diagonal = concatenate_chunks(kernel.exact.compute_diagonal, problem.source_X)
    return abs(np.average(diagonal, weights=problem.source_weight)) or 1.0


class _DualLoss(Loss):
    """The convex conjugate of s b^2 / 2 on the interval [0, max_ratio]."""

    def __init__(self, weight: np.ndarray, max_ratio: float) -> None:
        self.weight, self.max_ratio = weight, max_ratio

    def compute_slopes(self, scores: np.ndarray) -> np.ndarray:
        return self.weight * np.clip(scores, 0, self.max_ratio)

    def compute_curvatures(self, scores: np.ndarray) -> np.ndarray:
        return self.weight * ((scores >= 0) & (scores <= self.max_ratio))

    def compute_value(self, scores: np.ndarray) -> float:
        ratio = np.clip(scores, 0, self.max_ratio)
        return self.weight @ (ratio * (scores - ratio / 2))

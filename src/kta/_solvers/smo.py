"""Sequential minimal optimization (SMO) of a box-constrained quadratic program:

    min  a' K a / 2 - linear_term' a    subject to    lower <= a <= upper,  sum(a) = 0.

The compiled core solves one working set at a time, so kernel values are computed in blocks.
Variables that are inactive at a bound are shrunk away, and checked again afterwards. `residual`
is the negative gradient, linear_term - K a.
"""

import numpy as np

from kta._core import smo
from kta._linalg.gram import GramOperator
from kta._solvers.result import SolverResult, warn_not_converged
from kta._utils.progress import ProgressCallback, ignore_progress

SMO_PASS_COUNT = 2  # how often a solve reads a kernel value, for the cache policy
MAX_BLOCK_SIZE = 1280  # a problem up to this size is a single working set
WORKING_SET_SIZE = 512  # its float64 block takes 2 MiB, about one L2 cache
# A working set is solved to this fraction of the whole problem's KKT violation.
WORKING_SET_TOLERANCE = 0.1
MAX_ACTIVE_FRACTION = 0.6  # above it, shrinking saves less than copying the samples costs
INITIAL_VIOLATION = 2  # of the SVM dual at a = 0; it scales the progress bar
# libsvm's iteration limit.
MIN_ITERATION_LIMIT = 10_000_000
ITERATIONS_PER_SAMPLE = 100
SVM_REMEDY = "Scale the features, decrease C, or increase max_iter."


def solve_svm_dual(
    gram: GramOperator,
    y: np.ndarray,
    sample_C: np.ndarray,
    *,
    start: np.ndarray | None = None,
    start_product: np.ndarray | None = None,
    tol: float = 1e-3,
    max_iter: int | None = None,
    remedy: str | None = SVM_REMEDY,
    progress: ProgressCallback = ignore_progress,
) -> SolverResult:
    """The SVM dual in the signed coefficients a = y * alpha, for labels y of -1.0 and +1.0.

    It iterates until the largest KKT violation is under `tol`, or warns with `remedy` unless that
    is None. `start` may be infeasible, unless the caller passes ``K @ start`` as `start_product`.
    """
    lower, upper = _compute_bounds(y, sample_C)
    coef, residual = np.zeros(gram.size), y.astype(np.float64)
    if start is not None:
        coef[:] = start
        if start_product is None:
            smo.restore_feasibility(coef, lower, upper)
            support = np.flatnonzero(coef)
            start_product = gram.combine_columns(support, coef[support])
        residual -= start_product
    solver = _DecompositionSolver(tol, resolve_max_iter(max_iter, len(y)), progress)
    solver.minimize(gram, coef, residual, lower, upper)
    return _make_result(y, (coef, residual, lower, upper), solver.n_iter, tol, remedy)


def make_feasible(coef: np.ndarray, y: np.ndarray, sample_C: np.ndarray) -> np.ndarray:
    """A copy of `coef` that satisfies the constraints of the SVM dual."""
    smo.restore_feasibility(coef := coef.copy(), *_compute_bounds(y, sample_C))
    return coef


def _compute_bounds(y: np.ndarray, sample_C: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.minimum(y * sample_C, 0), np.maximum(y * sample_C, 0)


def resolve_max_iter(max_iter: int | None, sample_count: int) -> int:
    return max_iter or max(MIN_ITERATION_LIMIT, ITERATIONS_PER_SAMPLE * sample_count)


def solve_box_qp(
    matrix: np.ndarray,
    linear_term: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    *,
    tol: float,
    max_iter: int,
    remedy: str,
) -> SolverResult:
    """Solve from a = 0 as one working set, which is faster where few variables reach a bound."""
    state = np.zeros(len(matrix)), linear_term.copy(), lower, upper
    n_iter = smo.minimize(matrix, *state, tol, max_iter)
    return _make_result(linear_term, state, n_iter, tol, remedy)


def _make_result(
    linear_term: np.ndarray,
    state: tuple[np.ndarray, ...],
    n_iter: int,
    tol: float,
    remedy: str | None,
) -> SolverResult:
    """The intercept is the equality constraint's multiplier, and the scores are K a + intercept."""
    coef, residual, lower, upper = state
    linear_term = np.ascontiguousarray(linear_term, np.float64)
    intercept, objective, violation = smo.summarize_solution(
        linear_term, coef, residual, lower, upper
    )
    if remedy is not None and not violation < tol:
        warn_not_converged("SMO", n_iter, violation, tol, remedy)
    scores = linear_term - residual + intercept
    return SolverResult(coef, intercept, objective, violation, n_iter, scores)


class _DecompositionSolver:
    """Counts iterations and progress across the recursion levels of shrinking."""

    def __init__(self, tol: float, max_iter: int, progress: ProgressCallback) -> None:
        self.tol, self.max_iter, self.progress = tol, max_iter, progress
        self.n_iter, self.reported_progress = 0, 0.0

    def minimize(
        self,
        gram: GramOperator,
        coef: np.ndarray,
        residual: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
    ) -> None:
        """Update `coef` and `residual` in place, until convergence or until no variable changes."""
        if gram.size <= MAX_BLOCK_SIZE:
            block = gram.compute_block(np.arange(gram.size))
            self._minimize_block(block, self.tol, coef, residual, lower, upper)
            return
        violators = np.empty(0, np.intp)
        while self.n_iter < self.max_iter:
            previous = violators
            violation, is_active, violators = smo.find_violators(
                coef, residual, lower, upper, WORKING_SET_SIZE // 4
            )
            if not violation >= self.tol:
                return
            self._report_progress(violation)
            is_shrinking = np.count_nonzero(is_active) < MAX_ACTIVE_FRACTION * gram.size
            if not is_shrinking:
                # Keeping the previous violators in the working set damps oscillation.
                is_active[:] = False
                is_active[violators] = is_active[previous] = True
            indices = np.flatnonzero(is_active)

            subset_coef, subset_residual = coef[indices], residual[indices]
            subproblem = subset_coef, subset_residual, lower[indices], upper[indices]
            if is_shrinking:
                self.minimize(gram.shrink(indices), *subproblem)
            else:
                tol = max(self.tol, WORKING_SET_TOLERANCE * violation)
                self._minimize_block(gram.compute_block(indices), tol, *subproblem)
            (changed,) = np.nonzero(subset_coef != coef[indices])
            if not len(changed):
                return
            columns = indices[changed]
            change = subset_coef[changed] - coef[columns]
            coef[indices] = subset_coef
            if is_shrinking:
                inactive = np.flatnonzero(~is_active)
                residual[indices] = subset_residual
                residual[inactive] -= gram.combine_columns(columns, change, inactive)
            else:
                residual -= gram.combine_columns(columns, change)

    def _minimize_block(self, block: np.ndarray, tol: float, *subproblem: np.ndarray) -> None:
        coef, residual, lower, upper = subproblem
        max_iter = self.max_iter - self.n_iter
        self.n_iter += smo.minimize(block, coef, residual, lower, upper, tol, max_iter)

    def _report_progress(self, violation: float) -> None:
        if violation < INITIAL_VIOLATION:
            fraction = np.log(INITIAL_VIOLATION / violation) / np.log(INITIAL_VIOLATION / self.tol)
            if fraction > self.reported_progress:
                self.progress(fraction - self.reported_progress)
                self.reported_progress = fraction

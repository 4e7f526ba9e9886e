"""Low-rank models with sparse errors: the Huber loss that results, and its minimization."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from kta._core.sliced_matmul import matmul
from kta._linalg.eigen import compute_top_eigenpairs
from kta._solvers.result import SolverResult, warn_not_converged
from kta._utils.threads import map_in_threads

# Each iteration corrects an entry by at most the threshold, so the threshold starts at the scale
# of the residuals and decreases by this factor.
CONTINUATION_RATE = 0.8
MAX_REGRESSION_ITERATIONS = 200
BLOCK_ENTRIES = 2**16  # of one task, so that its temporaries stay in the cache
MIN_BLOCK_ROWS = 64
MIN_EIGENVALUE_RATIO = 1.5  # to the largest that independent residuals would give


class WeightedMatrix(NamedTuple):
    X: np.ndarray  # centered
    weight: np.ndarray
    max_rank: int  # of its own term


def solve_huber_regression(
    X: np.ndarray, basis: np.ndarray, threshold: float, tol: float
) -> np.ndarray:
    """The Z that minimizes ``|Z basis' + E - X|^2 / 2 + threshold |E|_1`` over Z and E.

    `basis` has orthonormal columns. Each row stops, independently of the others, at a step of
    norm ``tol * threshold``.
    """
    solve = partial(_solve_huber_block, basis=basis, threshold=threshold, tol=tol)
    blocks = [X[rows] for rows in _split_rows(X)]
    return np.concatenate(map_in_threads(solve, blocks, X.size * basis.shape[1]))


def _split_rows(X: np.ndarray) -> list[slice]:
    step = max(MIN_BLOCK_ROWS, BLOCK_ENTRIES // X.shape[1])
    return [slice(start, start + step) for start in range(0, max(len(X), 1), step)]


def _solve_huber_block(
    X: np.ndarray, basis: np.ndarray, threshold: float, tol: float
) -> np.ndarray:
    Z, active = X @ basis, np.arange(len(X))
    residuals = X - Z @ basis.T
    limits = np.sqrt(np.einsum("ij,ij->i", residuals, residuals) / X.shape[1])[:, None]
    for _ in range(MAX_REGRESSION_ITERATIONS):
        limits = np.maximum(limits * CONTINUATION_RATE, threshold)
        steps = np.clip(residuals, -limits, limits) @ basis
        Z[active] += steps
        is_moving = np.linalg.norm(steps, axis=1) > tol * threshold
        mask = is_moving | (limits[:, 0] > threshold)
        if not mask.any():
            break
        active, limits = active[mask], limits[mask]
        residuals = residuals[mask] - steps[mask] @ basis.T
    return Z


def solve_joint_robust_pca(
    matrices: Sequence[WeightedMatrix],
    common: np.ndarray,
    threshold: float,
    max_iter: int,
    tol: float,
) -> tuple[SolverResult, list[np.ndarray]]:
    """Fit each matrix with common components, its own components and sparse errors.

    It alternates between the errors, by soft thresholding, and the components, by one subspace
    iteration each, starting from `common`. It returns the common components as the columns of
    `coef`, and those of each matrix, which are orthogonal to them.
    """
    operation_count = sum(matrix.X.size for matrix in matrices) * common.shape[1]
    run_tasks = partial(map_in_threads, operation_count=operation_count)
    fits = run_tasks(
        lambda matrix: _MatrixFit.from_common(matrix, common, threshold, tol), matrices
    )
    limit = max(threshold, 2 * max(run_tasks(_MatrixFit.compute_median_residual, fits)))
    run_tasks(partial(_MatrixFit.initialize_specific, common=common, limit=limit), fits)
    objective = change = np.inf
    for n_iter in range(1, max_iter + 1):  # noqa: B007
        updates = run_tasks(partial(_MatrixFit.update_errors, common=common, limit=limit), fits)
        common = np.linalg.qr(np.sum(updates, axis=0))[0]
        losses = run_tasks(partial(_MatrixFit.refit, common=common, threshold=threshold), fits)
        previous, objective = objective, sum(losses)
        # The floor ends a fit whose residuals are at rounding level.
        change = abs(previous - objective) / max(objective, threshold**2)
        if limit <= threshold and change <= tol:
            break
        limit = max(threshold, limit * CONTINUATION_RATE)
    else:
        warn_not_converged("RTPCA", max_iter, change, tol, f"Increase max_iter={max_iter}.")
    return SolverResult(common, 0.0, objective, change, n_iter), [fit.specific for fit in fits]


@dataclass
class _MatrixFit:
    """The state of one matrix, which a task can update independently of the others."""

    matrix: WeightedMatrix
    values: np.ndarray  # the low-rank fit, or X - E after `update_errors`
    specific: np.ndarray

    @classmethod
    def from_common(
        cls, matrix: WeightedMatrix, common: np.ndarray, threshold: float, tol: float
    ) -> Self:
        Z = solve_huber_regression(matrix.X, common, threshold, tol)
        return cls(matrix, matmul(Z, common.T), common[:, :0])

    def compute_median_residual(self) -> float:
        residuals = self.matrix.X - self.values
        return float(np.median(np.abs(residuals, out=residuals), overwrite_input=True))

    def initialize_specific(self, common: np.ndarray, limit: float) -> None:
        residuals = self.matrix.X - self.values
        residuals.clip(-limit, limit, out=residuals)
        self.specific = _initialize_components(residuals, self.matrix, common)

    def update_errors(self, common: np.ndarray, limit: float) -> np.ndarray:
        """Soft-threshold the errors, and return this matrix's term of the next `common`."""
        for rows in _split_rows(self.values):
            self.values[rows] += (self.matrix.X[rows] - self.values[rows]).clip(-limit, limit)
        product = self._multiply_scatter(common)
        return product - self.specific @ (self.specific.T @ product)

    def refit(self, common: np.ndarray, threshold: float) -> float:
        """Update `specific` and the low-rank fit, and return the weighted loss."""
        product = self._multiply_scatter(self.specific - common @ (common.T @ self.specific))
        basis = np.linalg.qr(np.hstack([common, product]))[0]
        self.specific = basis[:, common.shape[1] :]
        self.values = matmul(matmul(self.values, basis), basis.T)
        X, weight, _ = self.matrix
        return sum(
            weight[rows] @ _compute_huber_loss(X[rows] - self.values[rows], threshold)
            for rows in _split_rows(X)
        )

    def _multiply_scatter(self, block: np.ndarray) -> np.ndarray:
        return matmul(self.values.T, self.matrix.weight[:, None] * matmul(self.values, block))


def _initialize_components(
    residuals: np.ndarray, matrix: WeightedMatrix, common: np.ndarray
) -> np.ndarray:
    """The leading components of the residuals that exceed the Marchenko-Pastur noise level.

    A component below it would fit the errors of a few features, and so hide them.
    """
    if not matrix.max_rank:
        return common[:, :0]
    weight = matrix.weight / matrix.weight.sum()
    values, vectors = compute_top_eigenpairs(
        lambda block: matmul(residuals.T, weight[:, None] * matmul(residuals, block)),
        len(common),
        matrix.max_rank,
    )
    variance = weight @ np.einsum("ij,ij->i", residuals, residuals) / len(common)
    noise_level = variance * (1 + np.sqrt(len(common) / matrix.weight.size)) ** 2
    vectors = vectors[:, values > MIN_EIGENVALUE_RATIO * noise_level]
    return np.linalg.qr(np.hstack([common, vectors]))[0][:, common.shape[1] :]


def _compute_huber_loss(residuals: np.ndarray, threshold: float) -> np.ndarray:
    """For each row, the minimum over e of ``|residual - e|^2 / 2 + threshold |e|_1``."""
    clipped = residuals.clip(-threshold, threshold)
    return np.einsum("ij,ij->i", clipped, residuals) - np.einsum("ij,ij->i", clipped, clipped) / 2

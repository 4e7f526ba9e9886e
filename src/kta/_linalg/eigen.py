"""Leading eigenpairs of a symmetric operator."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from sklearn.exceptions import ConvergenceWarning

from kta._core.partial_eigh import compute_largest_eigenpairs
from kta._core.sliced_matmul import matmul
from kta._utils.threads import limit_blas_threads, restore_blas_threads

# A symmetric matrix, or a function that multiplies a block of columns by one.
type SymmetricOperator = np.ndarray | Callable[[np.ndarray], np.ndarray]

MAX_DIRECT_SIZE = 1200  # up to here LAPACK is as fast as iteration
MIN_SUBSET_RATIO = 8  # of size to k, from which LAPACK's partial solver beats its full one
MIN_OVERSAMPLING = 6  # extra block vectors, which separate the k-th eigenvalue from the rest
BASIS_BLOCKS = 10  # the capacity of the Krylov basis
RESTART_BLOCKS = 3  # the Ritz vectors that a restart retains
RECYCLED_BLOCKS = 2  # the Ritz vectors that the next solve starts from
INDEPENDENCE_TOLERANCE = 1e-10  # the minimum eigenvalue of a block's correlation matrix
DEFLATION_RATIO = 0.25  # to the tolerance; smaller residual directions do not extend the basis
DEFAULT_TOLERANCE = 1e-6


class Eigenpairs(NamedTuple):
    values: np.ndarray  # descending
    vectors: np.ndarray  # columns that are orthonormal in the metric of the problem
    residual: float  # the maximum of |A v - value v|, relative to the largest value
    n_iter: int


class LowRankMetric(NamedTuple):
    """The matrix ``B = I + directions diag(norms^2) directions'``."""

    directions: np.ndarray  # orthonormal columns
    norms: np.ndarray

    def whiten(self, block: np.ndarray) -> np.ndarray:
        """``B^(-1/2) @ block``."""
        if not self.norms.size:
            return block
        factors = 1 / np.hypot(1, self.norms) - 1
        return block + (self.directions * factors) @ (self.directions.T @ block)

    def solve_eigenproblem(self, matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k leading solutions of ``matrix v = value B v``."""
        whitened = self.whiten(self.whiten(matrix).T)
        values, vectors = compute_top_eigenpairs(whitened, len(matrix), k)
        return values, self.whiten(vectors)


def compute_top_eigenpairs(
    operator: SymmetricOperator, size: int, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """At most k of the largest eigenvalues, in descending order, and their eigenvectors."""
    if callable(operator):
        return solve_block_krylov(operator, size, k, tol=DEFAULT_TOLERANCE)[:2]
    is_partial = 0 < MIN_SUBSET_RATIO * k <= size
    with restore_blas_threads(size**3):
        if is_partial:
            values, vectors = compute_largest_eigenpairs(operator, k)
        if not is_partial or len(values) < k:  # LAPACK can omit values of a tight cluster
            values, vectors = np.linalg.eigh(operator)  # SciPy's starts a second BLAS thread pool
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def solve_block_krylov(
    operator: Callable[[np.ndarray], np.ndarray],
    n: int,
    k: int,
    *,
    start: np.ndarray | None = None,
    tol: float = 1e-7,
    max_iter: int = 200,
) -> Eigenpairs:
    """The k largest eigenpairs of an n x n operator. `start` holds initial vectors as columns."""
    return BlockKrylovSolver(operator, n, k, start).solve(tol=tol, max_iter=max_iter)


class BlockKrylovSolver:
    """The k leading solutions of ``A v = value B v``, by restarted block Krylov iteration.

    A pass over kernel tiles costs little more for a block of vectors than for one, so this
    needs far fewer passes than Lanczos does. The basis and its products with A outlive a solve.
    Under another `LowRankMetric` B the residuals have low rank, so that solve multiplies A by only
    a few vectors.
    """

    def __init__(
        self,
        operator: Callable[[np.ndarray], np.ndarray],
        n: int,
        k: int,
        start: np.ndarray | None = None,
    ) -> None:
        self.operator, self.n, self.k, self.start = operator, n, k, start
        self.width = min(n, k + max(MIN_OVERSAMPLING, k // 4))
        # Vectors are rows, so that the basis grows in place. The first `size` rows are in use.
        self.size, self.basis, self.products = 0, np.empty((0, n)), np.empty((0, n))
        self.projected, self.ritz_coef = np.empty((2, 0, 0))

    def solve(
        self,
        metric: LowRankMetric | None = None,
        *,
        tol: float = DEFAULT_TOLERANCE,
        max_iter: int = 200,
    ) -> Eigenpairs:
        """Iterate to a relative residual of `tol`. With no `metric`, B is the identity."""
        directions, norms = metric or (np.empty((self.n, 0)), np.empty(0))
        with limit_blas_threads():
            return self._iterate(directions, norms, tol, max_iter)

    def _iterate(
        self, directions: np.ndarray, norms: np.ndarray, tol: float, max_iter: int
    ) -> Eigenpairs:
        n, k, width = self.n, self.k, self.width
        capacity = min(n, BASIS_BLOCKS * width + 2 * len(norms))
        self._restart(self.ritz_coef[:, : RECYCLED_BLOCKS * width], capacity)
        is_cold = not self.size
        # With the directions in the basis, B maps the basis into itself.
        self._extend_basis(_select_dominant_rows(self._project_out(directions.T), 1e-12))
        if is_cold:
            self._extend_basis(self._make_start_block())
        for n_iter in range(1, max_iter + 1):
            size = self.size
            basis, projected = self.basis[:size], self.projected[:size, :size]
            projected_metric = LowRankMetric(matmul(basis, directions), norms)
            values, self.ritz_coef = projected_metric.solve_eigenproblem(projected, size)
            coef = np.ascontiguousarray(self.ritz_coef[:, :width].T)
            residuals = matmul(coef, self.products[:size])
            residuals -= matmul(coef @ projected, basis)
            scale = np.abs(values).max() or 1
            residual = float(np.linalg.norm(residuals[:k], axis=1).max() / scale)
            if residual <= tol or size == n:
                break
            if n_iter == max_iter:
                warnings.warn(
                    f"The eigensolver stopped after {max_iter} iterations with a residual of "
                    f"{residual:.2g}, over tol={tol:g}.",
                    ConvergenceWarning,
                    stacklevel=4,
                )
                break
            block = _select_dominant_rows(residuals / scale, DEFLATION_RATIO * tol)
            if size + len(block) > capacity and capacity < n:
                retained = self.ritz_coef[:, : RESTART_BLOCKS * width]
                self._restart(np.hstack([projected_metric.directions, retained]), capacity)
            self._extend_basis(block)
        return Eigenpairs(values[:k], matmul(coef[:k], basis).T, residual, n_iter)

    def _make_start_block(self) -> np.ndarray:
        start = np.empty((self.n, 0)) if self.start is None else self.start[:, : self.width]
        random = np.random.default_rng(0).standard_normal((self.n, self.width - start.shape[1]))
        return np.vstack([start.T, random.T])

    def _project_out(self, rows: np.ndarray) -> np.ndarray:
        basis = self.basis[: self.size]
        return rows - matmul(matmul(rows, basis.T), basis)

    def _extend_basis(self, rows: np.ndarray) -> None:
        rows = rows[: self.n - self.size]
        if not len(rows):
            return
        # A second projection restores the orthogonality that rounding loses.
        rows = self._project_out(_orthonormalize_rows(self._project_out(rows)))
        if np.linalg.eigvalsh(matmul(rows, rows.T))[0] < INDEPENDENCE_TOLERANCE:
            # QR completed dependent rows with a direction that the basis already spans.
            stacked = np.vstack([self.basis[: self.size], rows])
            rows = qr(stacked.T, mode="economic", check_finite=False)[0].T[self.size :]
        rows = _orthonormalize_rows(rows)
        size = self.size + len(rows)
        new, self.size = slice(self.size, size), size
        self.basis[new], self.products[new] = rows, self.operator(np.ascontiguousarray(rows.T)).T
        self.projected[new, :size] = matmul(self.products[new], self.basis[:size].T)
        self.projected[:size, new] = self.projected[new, :size].T

    def _restart(self, coef: np.ndarray, capacity: int) -> None:
        """Reduce the basis to the span of the combinations in the columns of `coef`."""
        rotation, old = np.linalg.qr(coef)[0].T, slice(self.size)
        basis, products = matmul(rotation, self.basis[old]), matmul(rotation, self.products[old])
        projected = rotation @ self.projected[old, old] @ rotation.T
        if capacity > len(self.basis):
            self.basis, self.products = np.empty((2, capacity, self.n))
            self.projected = np.empty((capacity, capacity))
        size = self.size = len(rotation)
        self.basis[:size], self.products[:size] = basis, products
        self.projected[:size, :size] = projected


def _select_dominant_rows(rows: np.ndarray, threshold: float) -> np.ndarray:
    """Rows that span the singular directions of `rows` above `threshold`."""
    rotated = matmul(np.linalg.eigh(matmul(rows, rows.T))[1].T[::-1], rows)
    return rotated[np.linalg.norm(rotated, axis=1) > threshold]


def _orthonormalize_rows(rows: np.ndarray) -> np.ndarray:
    """Rows with the same span: by a small eigenproblem if they are independent, else by QR."""
    gram = matmul(rows, rows.T)
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-200))
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    if values[0] > INDEPENDENCE_TOLERANCE:
        return matmul((vectors / np.sqrt(values)).T / norms, rows)
    return qr(rows.T, mode="economic", check_finite=False)[0].T

"""The generalized eigenproblem of TCA and JDA.

A matrix F describes the samples of both domains: the Gram matrix, the samples themselves, or a
low-rank factor with the geometry of the Gram matrix. With the MMD matrix M = E E' and the centering
matrix H, the components are the leading solutions of

    F' H F w = value (mu I + F' M F) w,    |w| = 1.

The matrix on the right is the identity plus a low-rank term. Only that term changes between JDA's
iterations, so they share one Krylov basis.
A sample of weight 2 counts as two samples throughout.
"""

from abc import ABC, abstractmethod
from functools import partial, singledispatch

import numpy as np
from scipy.linalg import lapack

from kta._linalg.cache import STORAGE_COST
from kta._linalg.centering import CenteredMatrix
from kta._linalg.eigen import (
    MAX_DIRECT_SIZE,
    MIN_OVERSAMPLING,
    BlockKrylovSolver,
    LowRankMetric,
    SymmetricOperator,
)
from kta._linalg.features import DenseFeatures, make_features
from kta._linalg.gram import GramOperator
from kta._linalg.pca import compute_signs
from kta._utils.arrays import SampleMatrix, Samples, compute_feature_means, materialize_samples
from kta._utils.progress import ProgressCallback
from kta._utils.sampling import subsample_evenly
from kta._utils.threads import restore_blas_threads
from kta._utils.validation import check_memory
from kta.kernels import Kernel, NystroemKernel

MAX_SQUARED_GRAM_SIZE = 800  # up to here, forming K H K and LAPACK are faster than iteration
# Set so that K is stored from about ten features, where that was measured to be faster.
GRAM_PASSES_PER_SOLVE = 32
KRYLOV_VECTORS_PER_COMPONENT = 12


class TransferProblem(ABC):
    """The matrix F. A sample x has the embedding ``k(x, basis) @ coef``, or ``x @ coef``."""

    size: int  # the column count of F
    scatter: SymmetricOperator  # F' H F
    basis: SampleMatrix | None = None
    _solver: BlockKrylovSolver | None = None

    @abstractmethod
    def rmatmul(self, contrasts: np.ndarray) -> np.ndarray:
        """``F.T @ contrasts``, for columns that sum to 0."""

    @abstractmethod
    def compute_coef(self, components: np.ndarray) -> np.ndarray:
        """The coefficients for which the embedding of the samples is ``F @ components``."""

    def embed_stored_samples(self, components: np.ndarray) -> np.ndarray | None:
        """``F @ components``, or None if that costs no less than embedding new samples."""
        return None

    def make_initial_vectors(self, count: int) -> np.ndarray | None:
        """A start for the iterative eigensolver. None is random."""
        return None

    def solve(self, contrasts: np.ndarray, mu: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The `count` leading values and components, for E = `contrasts`.

        Every call must have the same `count`.
        """
        directions, norms, _ = np.linalg.svd(self.rmatmul(contrasts), full_matrices=False)
        metric = LowRankMetric(directions, norms / np.sqrt(mu))
        if callable(self.scatter):
            self._solver = self._solver or BlockKrylovSolver(
                self.scatter, self.size, count, self.make_initial_vectors(count)
            )
            values, components, _, _ = self._solver.solve(metric)
        else:
            values, components = metric.solve_eigenproblem(self.scatter, count)
        components /= np.linalg.norm(components, axis=0)
        return np.maximum(values, 0) / mu, components * compute_signs(components)


class PrimalProblem(TransferProblem):
    """F holds the samples."""

    def __init__(self, X: Samples, weight: np.ndarray) -> None:
        self.centered = CenteredMatrix(X, compute_feature_means(X, weight / weight.sum()))
        self.size, self.scatter = X.shape[1], self.centered.make_scatter_operator(weight)

    def rmatmul(self, contrasts: np.ndarray) -> np.ndarray:
        return self.centered.rmatmul(contrasts)

    def compute_coef(self, components: np.ndarray) -> np.ndarray:
        return components


class DualProblem(TransferProblem):
    """F is the Gram matrix."""

    basis: SampleMatrix

    def __init__(self, kernel: Kernel, X: Samples, weight: np.ndarray, solve_count: int) -> None:
        self.kernel, self.basis, self.weight = kernel, materialize_samples(X), weight
        self.size, self.root_weight = len(weight), np.sqrt(weight[:, None])
        self.gram = kernel.make_gram(self.basis, GRAM_PASSES_PER_SOLVE * solve_count)
        # A bound method would keep the Gram matrix in a reference cycle.
        self.scatter = partial(_multiply_dual_scatter, self.gram, weight)
        if self.size <= MAX_SQUARED_GRAM_SIZE:
            matrix = self.gram.compute_block(np.arange(self.size))
            centered = CenteredMatrix(matrix, weight @ matrix / weight.sum())
            scatter = centered.compute_scatter(weight)
            self.scatter = self.root_weight * scatter * self.root_weight.T

    def rmatmul(self, contrasts: np.ndarray) -> np.ndarray:
        return self.root_weight * self.gram.matmul(contrasts)

    def compute_coef(self, components: np.ndarray) -> np.ndarray:
        return self.root_weight * components

    def embed_stored_samples(self, components: np.ndarray) -> np.ndarray:
        return self.gram.matmul(self.compute_coef(components))

    def make_initial_vectors(self, count: int) -> np.ndarray:
        """Columns of the Gram matrix, which save one product over random vectors."""
        indices = subsample_evenly(np.arange(self.size), 2 * count + MIN_OVERSAMPLING)
        columns = self.kernel.compute_block(self.basis, self.basis[indices])
        return columns - columns.mean(axis=0)


def _multiply_dual_scatter(gram: GramOperator, weight: np.ndarray, block: np.ndarray) -> np.ndarray:
    root_weight = np.sqrt(weight[:, None])
    embedding = gram.matmul(root_weight * block)
    embedding -= weight @ embedding / weight.sum()
    return root_weight * gram.matmul(weight[:, None] * embedding)


class LowRankProblem(TransferProblem):
    """The Gram matrix is P P' for a few features P. With P' P = R R', F = P R is equivalent."""

    def _factorize(self, scatter: np.ndarray, mean: np.ndarray, total_weight: float) -> np.ndarray:
        """Set `root` to R, and return F' H F."""
        factor, pivots, rank, _ = lapack.dpstrf(scatter + total_weight * np.outer(mean, mean))
        factor[rank:] = 0
        self.size, self.root = len(mean), np.triu(factor).T[np.argsort(pivots)]
        with restore_blas_threads(2 * self.size**3):
            return self.root.T @ scatter @ self.root


class LinearKernelProblem(LowRankProblem):
    """P holds the samples."""

    def __init__(self, X: Samples, weight: np.ndarray) -> None:
        self.centered = CenteredMatrix(X, compute_feature_means(X, weight / weight.sum()))
        scatter = self.centered.compute_scatter(weight)
        self.scatter = self._factorize(scatter, self.centered.mean, weight.sum())

    def rmatmul(self, contrasts: np.ndarray) -> np.ndarray:
        return self.root.T @ self.centered.rmatmul(contrasts)

    def compute_coef(self, components: np.ndarray) -> np.ndarray:
        return self.root @ components


class NystroemProblem(LowRankProblem):
    """P holds the Nystroem features."""

    def __init__(
        self,
        kernel: NystroemKernel,
        X: Samples,
        weight: np.ndarray,
        solve_count: int,
        progress: ProgressCallback,
    ) -> None:
        self.basis, self.whitening = kernel.landmarks, kernel.whitening
        # Products skip the whitening, so storage pays only if the kernel values are expensive.
        is_expensive = kernel.exact.estimate_entry_cost(X) >= STORAGE_COST / 2
        self.features = make_features(kernel, X, solve_count if is_expensive else 1)
        mean = self.features.rmatmul(weight / weight.sum())
        second_moment = self.features.compute_second_moment(weight, progress)
        scatter = second_moment - weight.sum() * np.outer(mean, mean)
        scatter = self._factorize(scatter, mean, weight.sum())
        self.scatter = scatter if self.size <= MAX_SQUARED_GRAM_SIZE else scatter.dot

    def rmatmul(self, contrasts: np.ndarray) -> np.ndarray:
        return self.root.T @ self.features.rmatmul(contrasts)

    def compute_coef(self, components: np.ndarray) -> np.ndarray:
        return self.whitening @ (self.root @ components)

    def embed_stored_samples(self, components: np.ndarray) -> np.ndarray | None:
        if not isinstance(self.features, DenseFeatures):
            return None
        with restore_blas_threads(self.features.shape[0] * components.size):
            return self.features.matmul(self.root @ components)


@singledispatch
def make_transfer_problem(
    kernel: Kernel | NystroemKernel | None,
    X: Samples,
    weight: np.ndarray,
    *,
    component_count: int,
    solve_count: int,
    progress: ProgressCallback,
) -> TransferProblem:
    """The cheapest form for `solve_count` calls of `solve`. No kernel gives the primal form."""
    assert not isinstance(kernel, NystroemKernel)
    sample_count, feature_count = X.shape
    has_few_features = feature_count <= min(sample_count, MAX_DIRECT_SIZE)
    if kernel and kernel.function == "linear" and has_few_features:
        return LinearKernelProblem(X, weight)
    size = sample_count if kernel else feature_count
    check_memory(
        40 * size * min(size, KRYLOV_VECTORS_PER_COMPONENT * component_count),
        f"Computing {component_count:,} components in {size:,} dimensions",
        'Decrease n_components, or use a kernel with n_landmarks="auto".',
    )
    return DualProblem(kernel, X, weight, solve_count) if kernel else PrimalProblem(X, weight)


@make_transfer_problem.register
def _make_nystroem_problem(
    kernel: NystroemKernel,
    X: Samples,
    weight: np.ndarray,
    *,
    component_count: int,
    solve_count: int,
    progress: ProgressCallback,
) -> TransferProblem:
    return NystroemProblem(kernel, X, weight, solve_count, progress)

"""The Nystroem approximation of a kernel on landmarks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from kta._core import triangular
from kta._linalg.cache import CACHE_BYTES
from kta._linalg.features import make_features
from kta._linalg.gram import GramOperator, LowRankGram
from kta._linalg.products import compute_weighted_gram
from kta._utils.arrays import SampleMatrix, Samples, compute_squared_norms, is_distributed
from kta._utils.chunks import concatenate_chunks, sum_chunks
from kta._utils.progress import ProgressCallback, ignore_progress
from kta._utils.sampling import select_sample_indices
from kta._utils.threads import restore_blas_threads
from kta._utils.validation import check_memory, check_number
from kta.kernels.kernel import Kernel

type Landmarks = int | str | None

DEFAULT_LANDMARK_COUNT = 1000
# Whitening amplifies rounding by its column norms: under this one, to 1e-5 in float32.
MAX_FLOAT32_AMPLIFICATION = 200
# A second moment that is whitened after the sum has an error of at most this over its sample count,
# relative to the kernel's scale. For unit weights that is a tenth of the lowest ridge penalty.
MAX_MOMENT_ERROR, MIN_MOMENT_SAMPLES = 1e-4, 100_000
MIN_SAMPLES_PER_LANDMARK = 2  # with fewer, whitening the samples is cheaper than whitening the sum
MAX_EXACT_DASK_BYTES = 256 * 2**20


class NystroemKernel:
    """k(x, z) ~ F(x) . F(z), with the features ``F(x) = k(x, landmarks) @ whitening``.

    It has the methods of `Kernel`. They stream over chunks of the samples, so only
    `compute_features` and `compute_block` need memory for samples times landmarks.
    """

    def __init__(self, exact: Kernel, candidates: SampleMatrix) -> None:
        if exact.function == "sigmoid":
            raise ValueError(
                "Landmarks need a positive definite kernel, and kernel='sigmoid' is not one. "
                "Use another kernel, or n_landmarks=None."
            )
        gram = exact.compute_block(candidates).astype(np.float64, copy=False)
        # Pivoting drops each candidate that is in the span of the others, up to rounding.
        scale = gram.diagonal().max()
        tol = (64 * np.finfo(candidates.dtype).eps + 1e-10) * scale
        with restore_blas_threads(len(gram) ** 3 / 6):
            factor, pivots, rank, _ = lapack.dpstrf(gram.T, tol=tol, overwrite_a=True)
        if not rank:
            raise ValueError(f"kernel={exact.function!r} is zero on all {len(gram)} landmarks.")
        self.exact, self.gamma, self.n_landmarks = exact, exact.gamma, int(rank)
        self.landmarks = candidates[pivots[:rank] - 1]
        inverse = np.tril(factor[:rank, :rank].T).copy("F")
        triangular.invert_triangular(inverse)
        self.whitening = inverse.T
        self.kernel_scale = float(scale)

    def make_gram(
        self,
        X: Samples,
        pass_count: float = 1,
        *,
        by_column: bool = False,
        full_precision: bool = False,
        cache_bytes: float = CACHE_BYTES,
    ) -> GramOperator:
        return LowRankGram(make_features(self, X, pass_count))

    def estimate_entry_cost(self, X: Samples) -> float:
        """The multiply-adds for one entry of F(X): the kernel value, then the whitening."""
        return self.exact.estimate_entry_cost(X) + self.n_landmarks / 2

    def compute_features(self, X: Samples, dtype: Any = np.float64) -> np.ndarray:
        """F(X), of shape (n_samples, n_landmarks)."""
        product_dtype = dtype
        if dtype == np.float32:
            amplification = compute_squared_norms(self.whitening.T).max() * self.kernel_scale
            product_dtype = dtype if amplification < MAX_FLOAT32_AMPLIFICATION**2 else np.float64
        values = self.exact.compute_block(X, self.landmarks).astype(product_dtype, copy=False)
        return self._whiten_rows(values).astype(dtype, copy=False)

    def _whiten_rows(self, values: np.ndarray) -> np.ndarray:
        """``values @ whitening``, in place."""
        triangular.multiply_triangular(np.asfortranarray(self.whitening.T, values.dtype), values.T)
        return values

    def sum_features(
        self, X: Samples, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> np.ndarray:
        """``F(X).T @ weights``."""
        exact, landmarks = self.exact, self.landmarks  # the whitening is not sent to Dask
        sum_rows = partial(exact.matmul, landmarks)
        return self.whitening.T @ sum_chunks(sum_rows, X, weights, progress=progress)

    def project(self, X: Samples, coef: np.ndarray) -> np.ndarray:
        """``F(X) @ coef``."""
        project_rows = partial(self.exact.matmul, Y=self.landmarks, weights=self.whitening @ coef)
        return concatenate_chunks(project_rows, X)

    def compute_second_moment(
        self,
        X: Samples,
        weights: np.ndarray | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> np.ndarray:
        """``F(X).T @ diag(weights) @ F(X)``, for non-negative `weights`."""
        count = X.shape[0]
        weights = np.ones(count) if weights is None else weights
        # Whitening the sum halves the cost, but squares the condition number.
        condition = np.vdot(self.whitening, self.whitening) * self.kernel_scale
        error = np.finfo(float).eps * condition * max(count, MIN_MOMENT_SAMPLES)
        is_deferred = (
            error < MAX_MOMENT_ERROR and count > MIN_SAMPLES_PER_LANDMARK * self.n_landmarks
        )
        compute_rows = partial(self.exact.compute_block, Y=self.landmarks)
        sum_rows = partial(
            _sum_outer_products, compute_rows if is_deferred else self.compute_features
        )
        moment = sum_chunks(sum_rows, X, weights, width=self.n_landmarks, progress=progress)
        return self._whiten_rows(self._whiten_rows(moment).T.copy()) if is_deferred else moment

    def compute_block(self, X: Samples, Y: Samples | None = None) -> np.ndarray:
        features = self.compute_features(X)
        return features @ (features if Y is None else self.compute_features(Y)).T

    def matmul(
        self,
        X: Samples,
        Y: Samples,
        weights: np.ndarray,
        progress: ProgressCallback = ignore_progress,
    ) -> np.ndarray:
        return self.project(X, self.sum_features(Y, weights, progress))

    def compute_quadratic_form(
        self, X: Samples, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> Any:
        feature_sums = self.sum_features(X, weights, progress)
        return feature_sums.T @ feature_sums

    def compute_diagonal(self, X: Samples) -> np.ndarray:
        def compute_norms(chunk: SampleMatrix) -> np.ndarray:
            return compute_squared_norms(self.compute_features(chunk))

        cost = X.shape[0] * self.n_landmarks**2 / 2
        return concatenate_chunks(compute_norms, X, width=self.n_landmarks, operation_count=cost)

    def compress_expansion(self, Y: Samples, coef: np.ndarray) -> tuple[SampleMatrix, np.ndarray]:
        return self.landmarks, self.whitening @ self.sum_features(Y, coef)


def _sum_outer_products(
    compute_rows: Callable[[SampleMatrix], np.ndarray], X: SampleMatrix, weights: np.ndarray
) -> np.ndarray:
    return compute_weighted_gram(compute_rows(X).astype(np.float64, copy=False), weights)


type AnyKernel = Kernel | NystroemKernel


def approximate_kernel(
    kernel: Kernel,
    X: Samples,
    n_landmarks: Landmarks,
    *,
    max_exact_samples: int,
    default: int = DEFAULT_LANDMARK_COUNT,
) -> AnyKernel:
    """Resolve `n_landmarks`. "auto" is exact up to `max_exact_samples`, and `default` above."""
    if n_landmarks == "auto":
        is_exact = X.shape[0] <= max_exact_samples and not needs_landmarks(X)
        n_landmarks = None if is_exact else default
    return kernel if n_landmarks is None else make_nystroem_kernel(kernel, X, n_landmarks)


def needs_landmarks(X: Samples) -> bool:
    """Whether X is a Dask array that ``n_landmarks="auto"`` must not gather for an exact fit."""
    return is_distributed(X) and X.size * X.dtype.itemsize > MAX_EXACT_DASK_BYTES


def make_nystroem_kernel(kernel: Kernel, X: Samples, n_landmarks: Any) -> NystroemKernel:
    """Approximate `kernel` on at most `n_landmarks` samples of X."""
    count = check_landmark_count(n_landmarks, X.shape[0])
    return NystroemKernel(kernel, X[select_sample_indices(X, count)])


def check_landmark_count(n_landmarks: Any, sample_count: int) -> int:
    """A valid `n_landmarks`, limited to `sample_count`."""
    check_number(n_landmarks, 'n_landmarks (if not "auto" or None)', integer=True)
    count = min(int(n_landmarks), sample_count)
    check_memory(40 * count**2, f"n_landmarks={count:,}", "Use at most 10,000 landmarks.")
    return count

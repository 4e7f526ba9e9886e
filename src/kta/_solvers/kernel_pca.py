"""Kernel PCA for an exact or low-rank kernel, and along a path of bandwidths."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from kta._core import symmetric_matmul
from kta._linalg.features import DenseFeatures, make_features
from kta._linalg.pca import CenteredGram, compute_feature_pca
from kta._utils.arrays import SampleMatrix
from kta._utils.progress import ProgressCallback, ignore_progress
from kta._utils.sampling import subsample_evenly
from kta._utils.validation import check_memory
from kta.kernels import AnyKernel, Kernel, NystroemKernel
from kta.kernels.nystroem import DEFAULT_LANDMARK_COUNT

# A dense eigensolver is faster than iteration up to BASE + PER_COMPONENT * n_components samples.
DIRECT_SIZE_BASE, DIRECT_SIZE_PER_COMPONENT = 200, 16
KRYLOV_PASS_COUNT = 10  # typical, for the cache policy
PROGRESS_STEP = 0.2  # of the remaining work, for each pass of an unknown number
WARM_START_LANDMARKS = 64  # plus two for each component
WARM_START_NOISE = 0.02  # lets the iteration find a component that the landmarks omit
DIAGONAL_SAMPLE_COUNT = 64  # enough for the order of magnitude of k(x, x)
PATH_OVERSAMPLING = 5  # extra vectors, which track components that change order along the path
PATH_ROW_ALIGNMENT = 64  # the core needs matrix rows whose length is a multiple of this

# The multiply-adds of an exact fit for each entry of the Gram matrix: a constant, and the terms for
# each feature and each component. They are 0.75 of the measured costs, to favor the exact method.
EXACT_BASE_COST, EXACT_FEATURE_COST, EXACT_COMPONENT_COST = 40, 0.4, 6
MIN_LANDMARK_SAMPLES = 3000  # with fewer, decomposing the landmarks' covariance dominates
MAX_LANDMARK_COMPONENTS = 128  # the default landmarks resolve later components poorly
FIXED_EXACT_SAMPLES = 10_000  # the limit where landmarks are no substitute for the exact method


class KernelComponents(NamedTuple):
    """Components for which ``k(X, basis) @ dual_coef`` is `embedding`, which is not centered."""

    variances: np.ndarray  # descending, and above rounding level
    basis: SampleMatrix
    dual_coef: np.ndarray
    embedding: np.ndarray


def are_landmarks_accurate(kernel: Kernel, n_components: int) -> bool:
    """Whether the default landmarks give about the exact components, so that cost can decide."""
    is_definite = kernel.function in ("rbf", "laplacian", "poly")
    return is_definite and n_components <= MAX_LANDMARK_COMPONENTS


def estimate_max_exact_samples(kernel: Kernel, X: SampleMatrix, n_components: int) -> int:
    """The sample count at which an exact fit costs as much as one on the default landmarks."""
    if not are_landmarks_accurate(kernel, n_components):
        return FIXED_EXACT_SAMPLES
    entry_cost = kernel.estimate_entry_cost(X)
    exact_entry_cost = (
        EXACT_BASE_COST + EXACT_FEATURE_COST * entry_cost + EXACT_COMPONENT_COST * n_components
    )
    landmark_sample_cost = DEFAULT_LANDMARK_COUNT * (DEFAULT_LANDMARK_COUNT + entry_cost)
    return max(MIN_LANDMARK_SAMPLES, int(landmark_sample_cost / exact_entry_cost))


@singledispatch
def solve_kernel_pca(
    kernel: AnyKernel,
    X: SampleMatrix,
    normalized_weight: np.ndarray,
    n_components: int,
    progress: ProgressCallback = ignore_progress,
) -> KernelComponents:
    """At most `n_components` principal components in the kernel's feature space."""
    kernel, size = kernel.exact, len(normalized_weight)
    is_direct = size <= DIRECT_SIZE_BASE + DIRECT_SIZE_PER_COMPONENT * n_components
    check_memory(
        40 * size * (size if is_direct else 12 * n_components),
        f"Computing {n_components:,} exact components of {size:,} samples",
        "Decrease n_components, or set n_landmarks.",
    )
    if is_direct:
        matrix = kernel.compute_block(X).astype(np.float64, copy=False)
        variances, coef = CenteredGram(matrix, normalized_weight).compute_pca(n_components)
    else:
        # The last product is the embedding, which must equal what `transform` computes.
        gram, remaining = kernel.make_gram(X, KRYLOV_PASS_COUNT, full_precision=True), 1.0

        def multiply(weights: np.ndarray) -> np.ndarray:
            nonlocal remaining
            progress(remaining * PROGRESS_STEP)
            remaining *= 1 - PROGRESS_STEP
            return gram.matmul(weights)

        start, tol = _compute_warm_start(kernel, X, normalized_weight, n_components)
        centered = CenteredGram(multiply, normalized_weight)
        variances, coef = centered.compute_pca(n_components, start, tol)
    variances, coef = _drop_null_components(variances, coef, kernel, X)
    basis, coef = kernel.compress_expansion(X, coef / np.sqrt(variances))
    return KernelComponents(variances, basis, coef, matrix @ coef if is_direct else multiply(coef))


@solve_kernel_pca.register
def _solve_low_rank_pca(
    kernel: NystroemKernel,
    X: SampleMatrix,
    normalized_weight: np.ndarray,
    n_components: int,
    progress: ProgressCallback = ignore_progress,
) -> KernelComponents:
    features = make_features(kernel, X)
    pca = compute_feature_pca(features, normalized_weight, n_components, progress)
    variances, components = _drop_null_components(pca.variances, pca.components, kernel.exact, X)
    return KernelComponents(
        variances, kernel.landmarks, kernel.whitening @ components, features.matmul(components)
    )


def solve_bandwidth_path(
    kernel: str,
    X: SampleMatrix,
    normalized_weight: np.ndarray,
    gammas: np.ndarray,
    n_components: int,
) -> np.ndarray:
    """The embedding at each of the ascending `gammas`: (n_samples, n_gammas * n_components).

    `kernel` is "rbf" or "laplacian". Distances are computed once. The components change little
    between consecutive gammas, so each solve is one Rayleigh-Ritz step, in the span of the
    previous eigenvectors and their products.
    """
    size = len(normalized_weight)
    distances = Kernel("sqeuclidean" if kernel == "rbf" else "cityblock").compute_block(X)
    exponents = np.zeros((size, size + -size % PATH_ROW_ALIGNMENT), np.float32)
    exponents[:, :size] = np.minimum(distances * gammas[0], 1e30)  # finite in float32

    def make_centered_gram(gamma: float) -> CenteredGram:
        return CenteredGram(
            lambda weights: symmetric_matmul.compute_exponential_product(
                exponents, gamma / gammas[0], np.ascontiguousarray(weights)
            )[:size],
            normalized_weight,
        )

    width = min(size, n_components + PATH_OVERSAMPLING)
    root_weight = np.sqrt(normalized_weight)[:, None]
    first = solve_kernel_pca(Kernel(kernel, gammas[0]), X, normalized_weight, width).embedding
    start = np.hstack([root_weight * (first - normalized_weight @ first), np.eye(size, width)])
    start = start[:, :width]
    path = np.zeros((size, len(gammas), n_components))
    for index, gamma in enumerate(gammas):
        basis = qr(start, mode="economic", check_finite=False)[0]
        products = make_centered_gram(gamma).matmul(basis)
        variances, rotation = np.linalg.eigh(basis.T @ products)
        variances, rotation = variances[::-1][:n_components], rotation[:, ::-1][:, :width]
        vectors, products = basis @ rotation, products @ rotation
        # The products are one step of power iteration ahead of the Ritz vectors.
        norms = np.sqrt(np.maximum(variances, 1e-12))
        path[:, index, :width] = products[:, :n_components] / (norms * root_weight)
        start = np.hstack([products, vectors])
    return path.reshape(size, -1)


def _compute_warm_start(
    kernel: Kernel, X: SampleMatrix, normalized_weight: np.ndarray, n_components: int
) -> tuple[np.ndarray | None, float]:
    """Approximate eigenvectors from a few landmarks, and a tolerance that resolves the last."""
    rounding_level, size = _get_rounding_level(X), len(normalized_weight)
    if kernel.function not in ("rbf", "laplacian"):
        return None, max(1e-9, rounding_level)
    landmarks = X[subsample_evenly(np.arange(size), WARM_START_LANDMARKS + 2 * n_components)]
    features = NystroemKernel(kernel, landmarks).compute_features(X)
    features -= normalized_weight @ features
    _, variances, components, _ = compute_feature_pca(
        DenseFeatures(features), normalized_weight, 2 * n_components + 6
    )
    if variances[0] <= rounding_level:
        return None, 1e-3
    start = features @ (components / np.sqrt(np.maximum(variances, rounding_level)))
    start *= np.sqrt(normalized_weight)[:, None]
    start += np.random.default_rng(0).normal(0, WARM_START_NOISE / np.sqrt(size), start.shape)
    min_variance = variances[n_components - 1] if n_components <= len(variances) else 0
    tol = min(3e-6 * min_variance / variances[0], 1e-6)
    return start, max(tol, rounding_level / variances[0] / 10)


def _drop_null_components(
    variances: np.ndarray, vectors: np.ndarray, kernel: Kernel, X: SampleMatrix
) -> tuple[np.ndarray, np.ndarray]:
    """The variances above rounding level, and their columns of `vectors`."""
    subsample = X[subsample_evenly(np.arange(X.shape[0]), DIAGONAL_SAMPLE_COUNT)]
    scale = max(np.abs(kernel.compute_diagonal(subsample)).mean(), variances[0])
    mask = variances > scale * _get_rounding_level(X)
    if not mask.any():
        raise ValueError(
            f"All samples are identical under this kernel (n_samples={X.shape[0]}, "
            f"gamma={kernel.gamma:g}), so they have no components. If they differ, increase gamma."
        )
    return variances[mask], np.ascontiguousarray(vectors[:, mask])


def _get_rounding_level(X: SampleMatrix) -> float:
    """The variance that rounding errors can produce, for kernel values of about 1."""
    return 4 * float(np.finfo(X.dtype).eps) + 1e-13

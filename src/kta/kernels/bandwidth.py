"""The median heuristic, and kernels built from a user's keyword arguments."""

from functools import partial
from numbers import Real

import numpy as np

from kta._core import partial_sort
from kta._utils.arrays import Samples
from kta._utils.chunks import concatenate_chunks
from kta._utils.constraints import KERNEL_NAMES
from kta._utils.sampling import select_sample_indices
from kta._utils.validation import check_choice, check_number
from kta.kernels.kernel import Gamma, Kernel, KernelName

MEDIAN_SAMPLE_COUNT = 512


def make_kernel(kernel: KernelName, gamma: Gamma, degree: int, coef0: float, X: Samples) -> Kernel:
    """Validate the kernel arguments, and resolve ``gamma="median"`` on X."""
    if callable(kernel):
        return Kernel(kernel)
    check_choice(kernel, "kernel (if not a callable)", KERNEL_NAMES)
    check_number(degree, "degree", integer=True)
    if not (isinstance(coef0, Real) and np.isfinite(float(coef0))):
        raise ValueError(f"coef0 must be a finite number, not {coef0!r}.")
    if gamma == "median":
        gamma = 1.0 if kernel == "linear" else compute_median_gamma(X, kernel)
    check_number(gamma, 'gamma (if not "median")')
    return Kernel(kernel, float(gamma), degree, coef0)


def compute_median_gamma(X: Samples, kernel: str = "rbf") -> float:
    """1 / the median non-zero squared distance (L1 for "laplacian") in a subsample of X."""
    metric = Kernel("cityblock" if kernel == "laplacian" else "sqeuclidean")
    is_small = X.shape[0] <= MEDIAN_SAMPLE_COUNT
    subsample = X if is_small else X[select_sample_indices(X, MEDIAN_SAMPLE_COUNT)]
    median = compute_median_distance(metric.compute_block(subsample))
    if not median:
        # Nearly all samples are identical, and the subsample may have missed the others.
        distances = concatenate_chunks(partial(metric.compute_block, Y=X[:1]), X).ravel()
        median = _compute_median(distances[distances > 0])
    if not median:
        raise ValueError(
            f"All samples are identical (n_samples={X.shape[0]}), so gamma='median' is undefined."
        )
    if not np.isfinite(median):
        raise ValueError(f"Distances between samples overflow {X.dtype}. Scale the features.")
    return 1 / median


def compute_median_distance(*distance_matrices: np.ndarray) -> float:
    """The median positive entry of symmetric distance matrices, or 0 if there is none."""
    parts = [partial_sort.extract_positive_upper_triangle(matrix) for matrix in distance_matrices]
    return _compute_median(parts[0] if len(parts) == 1 else np.concatenate(parts))


def _compute_median(values: np.ndarray) -> float:
    """Reorders `values`. One partition is several times faster than `np.median`."""
    if not len(values):
        return 0.0
    middle = len(values) // 2
    values.partition(middle)
    lower = values[middle] if len(values) % 2 else values[:middle].max()
    return float((values[middle] + lower) / 2)

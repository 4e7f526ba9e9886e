"""Maximum mean discrepancy (Gretton et al., 2012) and its permutation test."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kta._persistence import reduce_tuple
from kta._utils.arrays import (
    Samples,
    find_centering_offset,
    is_distributed,
    stack_lazily,
    subtract_offset,
    take_rows,
    transform_rows,
)
from kta._utils.chunks import concatenate_chunks
from kta._utils.dask_arrays import check_not_dask_frame, is_dask_array
from kta._utils.progress import ProgressCallback, ignore_progress, show_progress
from kta._utils.random_subsets import SubsetSampler
from kta._utils.sampling import make_generator
from kta._utils.threads import limit_blas_threads
from kta._utils.validation import check_distributed_pair, check_memory, check_number, gather_samples
from kta.kernels import AnyKernel, Gamma, KernelName, Landmarks, approximate_kernel, make_kernel
from kta.kernels.nystroem import DEFAULT_LANDMARK_COUNT
from kta.stats.dependence import PermutationUnits, check_dependence_arguments, make_units
from kta.stats.kernel_sums import MaskSource, compute_centered_forms, sum_kernel_blocks

MAX_EXACT_SAMPLES = 20_000  # in all; an exact test of more takes seconds
# Where the landmarks can span the features, they lose little power, so the cost decides.
MAX_EXACT_TEST_SAMPLES = 7000
BYTES_PER_PERMUTED_SAMPLE = 10  # a float64 sum, a boolean mask and the core's copy of the mask
TIE_EPSILONS = 1e3  # the rounding error of a sum of kernel values, in machine epsilons


class MMDTest(NamedTuple):
    """The result of `mmd_test`.

    Examples
    --------
    >>> import kta
    >>> result = kta.mmd_test([0, 1, 2], [0, 1, 2], n_permutations=99)
    >>> result.pvalue, result.null_distribution.shape
    (1.0, (99,))
    """

    statistic: float
    """The biased MMD^2."""
    pvalue: float
    """The fraction of permutations, the observed one included, whose statistic is as large."""
    null_distribution: np.ndarray
    """The statistic of each random permutation, of shape (n_permutations,)."""
    n_landmarks: int | None
    """The number of landmarks used, or None if the kernel was exact."""

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_tuple(self)


def mmd2(
    X: Any,
    Y: Any,
    *,
    unbiased: bool = True,
    kernel: KernelName = "rbf",
    gamma: Gamma = "median",
    degree: int = 3,
    coef0: float = 1.0,
    n_landmarks: Landmarks = None,
    verbose: bool = False,
) -> float:
    """Compute the squared distance between the kernel means of two samples, with no Gram matrix.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples_X, n_features) or (n_samples_X,)
        The first sample. A vector holds samples of one feature. A Dask array is read by blocks.
    Y : {array-like, sparse matrix} of shape (n_samples_Y, n_features) or (n_samples_Y,)
        The second sample.
    unbiased : bool, default=True
        The biased form is ``gram(X).mean() + gram(Y).mean() - 2 * gram(X, Y).mean()``. The
        unbiased form omits the diagonals from the first two means, and can be negative.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid"} or callable, default="rbf"
        A callable takes two sample matrices and returns their kernel matrix.
    gamma : "median" or float, default="median"
        The kernel coefficient. "median" is 1 / the median squared distance (L1 distance for
        "laplacian") between the pooled samples.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" and "sigmoid" kernels.
    n_landmarks : None, int or "auto", default=None
        None is exact. Landmarks make the cost linear in the samples, and underestimate the
        differences that they cannot represent. "auto" is exact up to 20,000 samples in all,
        except for Dask arrays of over 256 MiB.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    mmd2 : float
        The squared maximum mean discrepancy.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test. JMLR 13.

    Examples
    --------
    Under the linear kernel, the biased form is the squared distance between the means.

    >>> import kta
    >>> kta.mmd2([0, 2], [3, 5], kernel="linear", unbiased=False)
    9.0
    """
    X, Y = _check_two_samples(X, Y)
    n, m = X.shape[0], Y.shape[0]
    if unbiased and min(n, m) < 2:
        raise ValueError(f"unbiased=True needs two samples a side, but X has {n} and Y has {m}.")
    function, X, Y = _build_kernel(
        X, Y, kernel, gamma, degree, coef0, n_landmarks, MAX_EXACT_SAMPLES
    )
    with limit_blas_threads(), show_progress(verbose, "mmd2") as progress:
        xx, yy, xy = sum_kernel_blocks(function, X, Y, progress)
        if unbiased:
            xx, yy = xx - _compute_trace(function, X), yy - _compute_trace(function, Y)
    if not unbiased:
        return float(xx / n**2 + yy / m**2 - 2 * xy / (n * m))
    return float(xx / (n * (n - 1)) + yy / (m * (m - 1)) - 2 * xy / (n * m))


def mmd_test(
    X: Any,
    Y: Any,
    *,
    groups: Any = None,
    block_size: int | str | None = None,
    n_permutations: int = 999,
    random_state: Any = 0,
    kernel: KernelName = "rbf",
    gamma: Gamma = "median",
    degree: int = 3,
    coef0: float = 1.0,
    n_landmarks: Landmarks = "auto",
    verbose: bool = False,
) -> MMDTest:
    """Test whether X and Y come from one distribution, by permuting their samples.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples_X, n_features) or (n_samples_X,)
        The first sample. A vector holds samples of one feature. With landmarks, a Dask array
        is read by blocks.
    Y : {array-like, sparse matrix} of shape (n_samples_Y, n_features) or (n_samples_Y,)
        The second sample.
    groups : pair of array-like of shapes (n_samples_X,) and (n_samples_Y,), default=None
        The group of each sample, if the samples of a group are dependent. Whole groups are then
        permuted. A label that both sides use counts as two groups, which is conservative.
    block_size : int, "auto" or None, default=None
        Permute runs of so many consecutive samples, for samples in time order. "auto" chooses the
        size from the autocorrelation, if it finds any, and leaves a gap after each block; the
        statistic is then that of the samples inside the blocks.
    n_permutations : int, default=999
        The smallest p-value is 1 / (n_permutations + 1).
    random_state : int, Generator, RandomState or None, default=0
        Seeds the permutations.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid"} or callable, default="rbf"
        A callable takes two sample matrices and returns their kernel matrix.
    gamma : "median" or float, default="median"
        The kernel coefficient. "median" is 1 / the median squared distance (L1 distance for
        "laplacian") between the pooled samples.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" and "sigmoid" kernels.
    n_landmarks : "auto", int or None, default="auto"
        "auto" is exact up to 7,000 samples in all, or 20,000 with over 1,000 features. It uses
        1,000 landmarks above, and for Dask arrays of over 256 MiB. The landmarks are chosen from
        the pooled samples, so the test keeps its level.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    result : MMDTest
        With `statistic`, `pvalue`, `null_distribution` and `n_landmarks`.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test. JMLR 13.

    Examples
    --------
    >>> import kta
    >>> X_source, _, X_target, _ = kta.datasets.make_shifted_blobs()
    >>> kta.mmd_test(X_source, X_target).pvalue
    0.001
    """
    X, Y = _check_two_samples(X, Y)
    check_number(n_permutations, "n_permutations", integer=True)
    groups = check_dependence_arguments(groups, block_size, [X.shape[0], Y.shape[0]])
    units = None
    if groups is not None or block_size is not None:
        units = make_units([X, Y], groups, block_size)
        if not (mask := units.indices >= 0).all():
            first, second = map(np.flatnonzero, np.split(mask, [X.shape[0]]))
            X, Y = take_rows(X, first), take_rows(Y, second)
            units = units._replace(indices=units.indices[mask])
    limit = MAX_EXACT_TEST_SAMPLES if X.shape[1] <= DEFAULT_LANDMARK_COUNT else MAX_EXACT_SAMPLES
    function, X, Y = _build_kernel(X, Y, kernel, gamma, degree, coef0, n_landmarks, limit)
    pooled = stack_lazily(X, Y)
    if function.n_landmarks is None:
        pooled = gather_samples(pooled, "X and Y")
    with show_progress(verbose, "mmd_test") as progress:
        return run_permutation_test(
            function, pooled, X.shape[0], n_permutations, random_state, progress, units
        )


def run_permutation_test(
    kernel: AnyKernel,
    X: Samples,
    first_count: int,
    n_permutations: int,
    random_state: Any,
    progress: ProgressCallback = ignore_progress,
    units: PermutationUnits | None = None,
) -> MMDTest:
    """`mmd_test` of the first `first_count` samples of X against the others, in one pass."""
    sample_count, subset_count = X.shape[0], n_permutations + 1
    check_memory(
        BYTES_PER_PERMUTED_SAMPLE * subset_count * (kernel.n_landmarks or sample_count),
        f"A test of {sample_count:,} samples with n_permutations={n_permutations:,}",
        "Lower n_permutations, or set n_landmarks.",
    )
    generator = make_generator(random_state)
    if units is None or units.unit_count == sample_count:
        draw_masks, sizes = _permute_samples(sample_count, first_count, subset_count, generator)
    else:
        draw_masks, sizes = _permute_units(units, n_permutations, generator)
    with limit_blas_threads():
        statistics = compute_centered_forms(kernel, X, draw_masks, sizes / sample_count, progress)
    statistics *= (1 / sizes + 1 / (sample_count - sizes)) ** 2
    pvalue = compute_empirical_pvalue(statistics, X.dtype)
    return MMDTest(float(statistics[0]), pvalue, statistics[1:], kernel.n_landmarks)


def compute_empirical_pvalue(statistics: np.ndarray, dtype: np.dtype) -> float:
    """The fraction of `statistics` that are at least the first, up to rounding in `dtype`."""
    tolerance = TIE_EPSILONS * np.finfo(dtype).eps * np.abs(statistics).max() + 1e-15
    return float(np.count_nonzero(statistics >= statistics[0] - tolerance) / len(statistics))


def _permute_samples(
    sample_count: int, first_count: int, subset_count: int, generator: np.random.Generator
) -> tuple[MaskSource, np.ndarray]:
    """The members of the first sample, as observed and in each permutation, and their counts."""
    sampler = SubsetSampler(sample_count, first_count, subset_count + 1, generator)

    def draw_masks(rows: slice) -> np.ndarray:
        masks = sampler.draw_rows(rows.stop - rows.start)
        masks[:, 0], masks[:, -1] = np.arange(rows.start, rows.stop) < first_count, True
        return masks

    return draw_masks, np.full(subset_count, first_count)


def _permute_units(
    units: PermutationUnits, n_permutations: int, generator: np.random.Generator
) -> tuple[MaskSource, np.ndarray]:
    """`_permute_samples` that keeps the samples of each unit together."""
    check_memory(
        BYTES_PER_PERMUTED_SAMPLE * n_permutations * units.unit_count,
        f"A test of {units.unit_count:,} groups or blocks with n_permutations={n_permutations:,}",
        "Lower n_permutations.",
    )
    masks = units.draw_masks(n_permutations, generator)
    unit_masks = np.ascontiguousarray(np.vstack([masks, np.ones(units.unit_count, bool)]).T)
    return lambda rows: unit_masks[units.indices[rows]], masks @ np.bincount(units.indices)


def _compute_trace(kernel: AnyKernel, X: Samples) -> float:
    if is_distributed(X):
        return concatenate_chunks(kernel.compute_diagonal, X).sum()
    return kernel.compute_diagonal(X).sum()


def _check_two_samples(X: Any, Y: Any) -> tuple[Samples, Samples]:
    """Validate both samples. Two vectors hold samples of one feature."""
    return check_distributed_pair(_reshape_vector(X, "X"), _reshape_vector(Y, "Y"), ("X", "Y"))


def _reshape_vector(X: Any, name: str) -> Any:
    check_not_dask_frame(X, name)
    if len(X.shape if hasattr(X, "shape") else np.shape(X)) != 1:
        return X
    if is_dask_array(X):
        return X[:, None]
    return (X if sparse.issparse(X) else np.asarray(X)).reshape(-1, 1)


def _build_kernel(
    X: Samples,
    Y: Samples,
    kernel: KernelName,
    gamma: Gamma,
    degree: int,
    coef0: float,
    n_landmarks: Landmarks,
    max_exact_samples: int,
) -> tuple[AnyKernel, Samples, Samples]:
    """The kernel of the pooled samples, and the samples to evaluate it on."""
    if kernel == "linear":
        # This MMD is translation invariant, but its three terms would cancel far from the origin.
        center_rows = partial(subtract_offset, offset=find_centering_offset(X))
        X, Y = transform_rows(center_rows, X), transform_rows(center_rows, Y)
    pooled = stack_lazily(X, Y)
    exact = make_kernel(kernel, gamma, degree, coef0, pooled)
    return approximate_kernel(exact, pooled, n_landmarks, max_exact_samples=max_exact_samples), X, Y

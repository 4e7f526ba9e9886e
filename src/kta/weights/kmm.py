"""Kernel mean matching."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np

from kta._solvers.mean_matching import MeanMatchingProblem, solve_mean_matching
from kta._utils.arrays import SampleMatrix, compute_squared_norms, iter_chunks, stack_lazily
from kta._utils.constraints import (
    KERNEL_CONSTRAINTS,
    N_LANDMARKS,
    NON_NEGATIVE_REAL,
    POSITIVE_REAL,
    Constraints,
    Interval,
)
from kta._utils.progress import show_progress
from kta._utils.threads import limit_blas_threads
from kta._utils.validation import check_memory, gather_samples
from kta.base import Domain
from kta.kernels import (
    Gamma,
    Kernel,
    KernelName,
    Landmarks,
    approximate_kernel,
    find_nearest_neighbors,
    make_kernel,
)
from kta.weights.base import DensityRatioAdapter

MAX_EXACT_SAMPLES = 8000  # above it, landmarks are faster
DEFAULT_LANDMARK_COUNT = 300  # the ridge damps the kernel's remaining components
INTERPOLATION_NEIGHBORS = 10


class KMM(DensityRatioAdapter):
    """Weight the n source samples so that their mean in feature space matches the target's.

    It solves the problem of Huang et al. (2006), with a ridge ::

        min  |sum_i b_i phi(x_i) - n mean_target phi(x)|^2 / 2 + ridge |b - 1|^2 / 2
        subject to  0 <= b_i <= B,  |mean(b) - 1| <= eps

    Labeled target samples join the estimator's training set with a ratio of 1. Sources are pooled.
    Integer weights equal repeated samples, except in the choice of landmarks and the estimates of
    `gamma` and `shrinkage`, which use subsamples. With landmarks, Dask arrays are read by blocks;
    the source is gathered only for an `estimator` that needs it in memory.

    Parameters
    ----------
    estimator : estimator or None, default=None
        A classifier or regressor whose `fit` takes `sample_weight`. None is `SVM`.
    B : float, default=1000.0
        The upper bound of the weights, at least 1.
    eps : float, default=0.0
        The tolerance on the mean weight, under 1. The paper suggests 1 - 1 / sqrt(n). A mean of 1
        preserves the strength of the estimator's regularization.
    ridge : float, default=1.0
        In units of the mean k(x, x). 0 is the paper's problem, whose weights are sparse and far
        from the density ratio.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid"} or callable, default="rbf"
        The kernel function, as in `gram`.
    gamma : "median" or float, default="median"
        The kernel coefficient. "median" is the median heuristic on both domains.
    degree : int, default=3
        The degree of "poly".
    coef0 : float, default=1.0
        The constant term of "poly" and "sigmoid".
    tol : float, default=1e-3
        The solver's stopping tolerance.
    n_landmarks : "auto", int or None, default="auto"
        None is exact, and stores the source's Gram matrix. "auto" is exact up to 8,000 pooled
        samples, and uses 300 landmarks above, or for a Dask array of over 256 MiB.
    shrinkage : "auto" or float, default="auto"
        The weights are ``shrinkage + (1 - shrinkage) * ratio``, so 0 is the method's own estimate.
        "auto" is the fraction of the squared MMD between the domains that the estimate leaves, or
        that is sampling noise.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    weights_ : ndarray of shape (n_source_samples,)
        The estimated density ratio at each source sample, after shrinkage.
    effective_sample_size_ : float
        sum(weights)^2 / sum(weights^2).
    shrinkage_ : float
        The shrinkage that was used.
    estimator_ : estimator
        The estimator, fitted on the weighted source. Only if there were labels.
    gamma_ : float
        The kernel coefficient that was used.
    n_landmarks_ : int or None
        The number of landmarks, or None if the fit was exact.
    n_iter_ : int
        The solver's iteration count.

    Notes
    -----
    The exact problem defines weights only at the source samples, so `predict_weights` gives any
    other sample the mean weight of its 10 nearest. With landmarks the solution is a function of x.

    References
    ----------
    Huang, Smola, Gretton, Borgwardt and Schoelkopf, "Correcting sample selection bias by
    unlabeled data", 2006.

    Examples
    --------
    >>> import kta
    >>> import numpy as np
    >>> source, target = np.random.default_rng(0).normal(size=(2, 500, 1))
    >>> model = kta.KMM().adapt(source, None, 0.5 + 0.7 * target)
    >>> print(0.4 < np.average(source[:, 0], weights=model.weights_) < 0.6)  # the target's mean
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **DensityRatioAdapter._parameter_constraints,
        **KERNEL_CONSTRAINTS,
        "B": [Interval(Real, 1, None, closed="left")],
        "eps": [Interval(Real, 0, 1, closed="left")],
        "ridge": [NON_NEGATIVE_REAL],
        "tol": [POSITIVE_REAL],
        "n_landmarks": N_LANDMARKS,
    }
    _fits_dask_blocks = True

    def __init__(
        self,
        estimator: Any = None,
        *,
        B: float = 1000.0,
        eps: float = 0.0,
        ridge: float = 1.0,
        kernel: KernelName = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        tol: float = 1e-3,
        n_landmarks: Landmarks = "auto",
        shrinkage: float | str = "auto",
        verbose: bool = False,
    ) -> None:
        self.B = B
        self.eps = eps
        self.ridge = ridge
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.n_landmarks = n_landmarks
        self.estimator = estimator
        self.shrinkage = shrinkage
        self.verbose = verbose

    def _check_sample_counts(self, source_count: int, target_count: int) -> None:
        if self.n_landmarks is None:
            check_memory(
                8 * (2 if self.eps else 1) * source_count**2,
                f"KMM on {source_count:,} source samples with n_landmarks=None",
                'Use n_landmarks="auto".',
            )

    def _fit_raw_ratio(self, source: Domain, target: Domain) -> np.ndarray:
        self._check_sample_counts(len(source), len(target))
        X = stack_lazily(source.X, target.X)
        kernel = approximate_kernel(
            make_kernel(self.kernel, self.gamma, self.degree, self.coef0, X),
            X,
            self.n_landmarks,
            max_exact_samples=MAX_EXACT_SAMPLES,
            default=DEFAULT_LANDMARK_COUNT,
        )
        problem = MeanMatchingProblem(
            source.X if kernel.n_landmarks else gather_samples(source.X, "X_source"),
            source.weight,
            target.X,
            target.normalized_weight,
            max_ratio=self.B,
            mean_tolerance=self.eps,
            ridge=self.ridge,
            tol=self.tol,
        )
        with limit_blas_threads(), show_progress(self.verbose, "KMM") as progress:
            self.basis_, result = solve_mean_matching(kernel, problem, progress)
        self.gamma_, self.n_landmarks_ = kernel.gamma, kernel.n_landmarks
        self.coef_, self.intercept_, self.n_iter_ = result.coef, result.intercept, result.n_iter
        assert result.scores is not None
        return result.scores

    def _predict_raw_ratio(self, X: SampleMatrix) -> np.ndarray:
        if self.n_landmarks_ is None:
            return np.concatenate([self._interpolate_ratio(chunk) for _, chunk in iter_chunks(X)])
        kernel = Kernel(self.kernel, self.gamma_, self.degree, self.coef0)
        return np.clip(kernel.matmul(X, self.basis_, self.coef_) + self.intercept_, 0, self.B)

    def _interpolate_ratio(self, X: SampleMatrix) -> np.ndarray:
        """The mean ratio of the identical source samples, or else of the nearest ones."""
        neighbors = find_nearest_neighbors(X, INTERPOLATION_NEIGHBORS, self.basis_)
        is_identical = np.column_stack(
            [compute_squared_norms(X - self.basis_[indices]) == 0 for indices in neighbors.T]
        )
        mask = is_identical | ~is_identical.any(axis=1, keepdims=True)
        return np.mean(self.coef_[neighbors], axis=1, where=mask)

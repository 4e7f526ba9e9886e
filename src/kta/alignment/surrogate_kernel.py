"""Alignment of the source's Gram matrix with the target's surrogate kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_regressor

from kta._linalg.centering import check_embedding_size
from kta._linalg.eigen import compute_top_eigenpairs
from kta._utils.arrays import SampleMatrix, compute_squared_norms, iter_chunks, stack_lazily
from kta._utils.constraints import (
    ESTIMATOR,
    KERNEL_CONSTRAINTS,
    NON_NEGATIVE_REAL,
    POSITIVE_INTEGER,
    SHRINKAGE,
    Constraints,
    StrOptions,
)
from kta._utils.threads import (
    call_in_threads,
    limit_blas_threads,
    restore_blas_threads,
)
from kta.alignment.preparation import SourceCenteringAdapter
from kta.base import Domain
from kta.base.class_priors import CLASS_SHARES, resolve_class_priors, reweight_source
from kta.kernels import Gamma, Kernel, KernelName, NystroemKernel, make_kernel
from kta.kernels.nystroem import make_nystroem_kernel
from kta.stats import compute_shrinkage
from kta.svm import SVM

RANK_TOLERANCE = 1e-9  # relative to the largest eigenvalue; the map divides by the smallest
# Of samples to landmarks. Above it the target's task outlasts the eigenproblem, and needs BLAS's
# threads.
MAX_CONCURRENT_RATIO = 8


class SurrogateKernel(SourceCenteringAdapter):
    """Transform the source in feature space so that its Gram matrix has the target's structure.

    The surrogate of the target's Gram matrix on the source samples is ``M = Kst Ktt^-1 Kts``.
    The method minimizes ::

        |T' Kss T - M|^2 + alpha |T|^2

    over the maps ``T = Kss^(-1/2) S^(1/2)``, which gives S as the positive semidefinite part of
    ``M - alpha / 2 Kss^-1``. The embeddings have the inner products ``T' Kss T`` within the source
    and ``T' Kst`` across the domains, so a linear `estimator` is a kernel machine on those.

    Labeled target samples inform the class priors and join the training set. Several dense sources
    are translated onto one another and then pooled.

    Parameters
    ----------
    estimator : estimator, default=None
        Trained on the source embedding. None is ``SVM(kernel="linear")``.
    alpha : float, default=0.01
        The penalty, which removes the eigenvalues of Kss below about ``sqrt(alpha / 2)``.
    shrinkage : "auto" or float in [0, 1], default="auto"
        Replaces S by ``(1 - shrinkage) S + shrinkage Kss``: 0 is the published method, and 1 does
        not adapt. "auto" is the residual of a held-out target sample outside the span of the
        others, as a fraction of a source sample's. It is 1 if the target is merely too small.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, which weight the source's residuals in ``shrinkage="auto"``.
    kernel : {"rbf", "laplacian", "linear", "poly"} or callable, default="rbf"
    gamma : "median" or float, default="median"
        The kernel coefficient. The median is taken over both domains.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" kernel.
    n_landmarks : int, default=1000
        The number of samples that span each domain. The result is exact for domains up to this
        size. The embedding, of up to `n_landmarks` features, is limited to 4 GiB.

    Attributes
    ----------
    estimator_ : estimator
    classes_ : ndarray of shape (n_classes,)
    basis_ : {ndarray, sparse array} of shape (n_landmarks_, n_features)
    dual_coef_ : ndarray of shape (n_landmarks_, n_features_out_)
        A target sample's embedding is ``k(x, basis_) @ dual_coef_``.
    source_map_ : ndarray of shape (n_features_out_, n_features_out_)
        A source sample's embedding is multiplied by this matrix as well.
    gamma_, shrinkage_ : float
    n_landmarks_ : int
    class_shares_ : ndarray of shape (n_source_classes,) or None
    source_offsets_ : dict
        The vector subtracted from each source, by code. Empty if the sources were only pooled.

    References
    ----------
    Zhang, Zheng, Wang, Kwok, Yang and Marsic (2013). Covariate shift in Hilbert space: a solution
    via surrogate kernels. As described by Chen (2018), PhD thesis, section 5.2.3.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(10)
    >>> kta.SurrogateKernel().adapt(Xs, ys, Xt).score(Xt, yt) > 0.9
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "estimator": ESTIMATOR,
        "alpha": [NON_NEGATIVE_REAL],
        "shrinkage": SHRINKAGE,
        "class_shares": CLASS_SHARES,
        **KERNEL_CONSTRAINTS,
        "kernel": [StrOptions({"rbf", "laplacian", "linear", "poly"}), callable],
        "n_landmarks": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        alpha: float = 0.01,
        shrinkage: float | str = "auto",
        class_shares: Any = "auto",
        kernel: KernelName = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int = 1000,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.shrinkage = shrinkage
        self.class_shares = class_shares
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks

    def _get_estimator(self) -> Any:
        return SVM(kernel="linear") if self.estimator is None else self.estimator

    def _fit_representation(self, source: Domain, target: Domain) -> np.ndarray:
        check_embedding_size(len(source), min(len(source), self.n_landmarks))
        pooled = stack_lazily(source.X, target.X)
        kernel = make_kernel(self.kernel, self.gamma, self.degree, self.coef0, pooled)
        with limit_blas_threads():
            source_span = make_nystroem_kernel(kernel, source.X, self.n_landmarks)
            moment = source_span.compute_second_moment(source.X, source.weight)
            # LAPACK's threads gain little on an eigenproblem, so the target is handled meanwhile.
            tasks: list[Callable[[], Any]] = [
                partial(compute_top_eigenpairs, moment, len(moment), len(moment)),
                partial(self._fit_shrinkage, kernel, source, target),
            ]
            is_concurrent = len(source) <= MAX_CONCURRENT_RATIO * len(moment)
            (values, vectors), target_span = call_in_threads(
                tasks, is_concurrent * moment.size * len(moment)
            )
            # The map is in the eigenbasis of Kss, which the second moment of the features shares.
            rank = int(np.count_nonzero(values > RANK_TOLERANCE * values[0]))
            values, vectors = values[:rank], vectors[:, :rank]
            self.source_map_ = np.eye(rank)
            with restore_blas_threads(moment.size * rank):
                if self.shrinkage_ < 1:
                    cross_moment = _compute_cross_moment(source, source_span, target_span)
                    factor = (vectors / np.sqrt(values)).T @ cross_moment
                    self.source_map_ = self._compute_source_map(values, factor)
                self.dual_coef_ = source_span.whitening @ vectors
        self.basis_, self.n_landmarks_ = source_span.landmarks, source_span.n_landmarks
        self.gamma_ = kernel.gamma
        return self._transform_domain(source.X, source=True)

    def _fit_shrinkage(self, kernel: Kernel, source: Domain, target: Domain) -> NystroemKernel:
        """Set `class_shares_` and `shrinkage_`, and return the kernel of the target's span."""
        span = make_nystroem_kernel(kernel, target.X, self.n_landmarks)
        self.class_shares_ = resolve_class_priors(
            self.class_shares, source, target, is_regression=is_regressor(self)
        )
        if isinstance(self.shrinkage, str):
            residuals = kernel.compute_diagonal(source.X) - span.compute_diagonal(source.X)
            residual = reweight_source(source, self.class_shares_).normalized_weight @ residuals
            # The inverse Gram matrix's diagonal holds the reciprocal leave-one-out residuals.
            noise = np.sum(1 / compute_squared_norms(span.whitening))
            noise /= min(len(target), self.n_landmarks)
            self.shrinkage_ = 1 - compute_shrinkage(residual, noise)
        else:
            self.shrinkage_ = float(self.shrinkage)
        return span

    def _compute_source_map(self, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """T, for ``Kss = diag(values)`` and ``M = factor factor'``."""
        aligned = _compute_psd_power(factor @ factor.T - np.diag(self.alpha / 2 / values), 1)
        aligned += self.shrinkage_ * (np.diag(values) - aligned)
        return _compute_psd_power(aligned, 0.5) / np.sqrt(values)[:, None]

    def _transform_domain(self, X: SampleMatrix, *, source: bool) -> np.ndarray:
        check_embedding_size(X.shape[0], len(self.source_map_))
        kernel = Kernel(self.kernel, self.gamma_, self.degree, self.coef0)
        is_mapped = source and self.shrinkage_ < 1
        coef = self.dual_coef_ @ self.source_map_ if is_mapped else self.dual_coef_
        Z = np.empty((X.shape[0], coef.shape[1]), X.dtype)
        for rows, chunk in iter_chunks(X, len(coef)):
            np.matmul(kernel.compute_block(chunk, self.basis_), coef, out=Z[rows])
        return Z


def _compute_cross_moment(
    source: Domain, source_span: NystroemKernel, target_span: NystroemKernel
) -> np.ndarray:
    """``F' W G``, for the source's features F and G in the two spans, and its weights W."""
    total = np.zeros((source_span.n_landmarks, target_span.n_landmarks))
    for rows, chunk in iter_chunks(source.X, sum(total.shape)):
        weighted = source_span.compute_features(chunk) * source.weight[rows, None]
        total += weighted.T @ target_span.exact.compute_block(chunk, target_span.landmarks)
    return total @ target_span.whitening


def _compute_psd_power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """A power of the positive semidefinite part of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    factor = vectors[:, values > 0] * values[values > 0] ** (exponent / 2)
    return factor @ factor.T

"""Kernel principal component analysis."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kta._linalg.centering import find_nonempty_features, select_features
from kta._linalg.pca import compute_signs
from kta._solvers.kernel_pca import estimate_max_exact_samples, solve_kernel_pca
from kta._utils.arrays import (
    SampleMatrix,
    find_centering_offset,
    iter_chunks,
    subtract_offset,
    to_dense,
)
from kta._utils.constraints import KERNEL_CONSTRAINTS, N_LANDMARKS, POSITIVE_INTEGER, Constraints
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.progress import show_progress
from kta._utils.threads import limit_blas_threads
from kta._utils.validation import check_memory, check_samples
from kta.base import Domain, Model
from kta.kernels import Gamma, Kernel, KernelName, Landmarks, approximate_kernel, make_kernel

SIGN_TOLERANCE = 1e-6  # the eigensolver's error must not set the sign of a symmetric component


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """Principal component analysis in a kernel's feature space.

    The embedding is scikit-learn's up to sign: centered on the training samples, and not whitened.
    Each component's sign makes its training coordinate of largest magnitude positive.

    Parameters
    ----------
    n_components : int or None, default=2
        The maximum number of components; None keeps all. Components whose variance is at rounding
        level are dropped.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid"} or callable, default="rbf"
        A callable takes two sample matrices and returns their kernel matrix.
    gamma : "median" or float, default="median"
        The kernel coefficient. "median" is 1 over the median squared distance between samples.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" and "sigmoid" kernels.
    n_landmarks : "auto", int or None, default="auto"
        None is exact. "auto" uses 1,000 landmarks where that is estimated to be faster: from
        3,000 samples with many components, and from 19,000 with two components and few features.
        With over 128 components, or a linear, sigmoid or callable kernel, the limit is 10,000.
        Landmarks only span the components: every sample still enters the covariance.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_components_ : int
    eigenvalues_ : ndarray of shape (n_components_,)
        Of the centered Gram matrix, descending: each component's sum of squared coordinates.
    basis_ : {ndarray, sparse array} of shape (n_basis, n_features)
    dual_coef_ : ndarray of shape (n_basis, n_components_)
    intercept_ : ndarray of shape (n_components_,)
        `transform` is ``k(X, basis_) @ dual_coef_ + intercept_``.
    preimage_coef_ : {ndarray, sparse array} of shape (n_components_, n_features)
        Sparse if most features of a sparse X are empty.
    mean_ : ndarray of shape (n_features,)
        `inverse_transform` is ``Z @ preimage_coef_ + mean_``.
    gamma_ : float
    n_landmarks_ : int or None
        The number of landmarks used, or None if the fit was exact.

    References
    ----------
    Schoelkopf, Smola and Mueller (1998). Nonlinear component analysis as a kernel eigenvalue
    problem.

    Examples
    --------
    >>> import kta
    >>> from sklearn.datasets import load_iris
    >>> model = kta.KernelPCA(2)
    >>> Z = model.fit_transform(load_iris().data)
    >>> Z.shape, model.inverse_transform(Z).shape
    ((150, 2), (150, 4))
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "n_components": [POSITIVE_INTEGER, None],
        **KERNEL_CONSTRAINTS,
        "n_landmarks": N_LANDMARKS,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int | None = 2,
        *,
        kernel: KernelName = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: Landmarks = "auto",
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the components.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Samples of zero weight are dropped.

        Returns
        -------
        self
        """
        self._validate_and_fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Compute the components, and return the embedding of X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Samples of zero weight are dropped.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
        """
        Z, X = self._validate_and_fit(X, sample_weight)
        return (Z if len(Z) == X.shape[0] else self._project(X)).astype(X.dtype, copy=False)

    @map_dask_blocks
    def transform(self, X: Any) -> np.ndarray:
        """Compute the embedding of X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
        """
        X = self._validate_samples(X)
        return self._project(X).astype(X.dtype, copy=False)

    @map_dask_blocks
    def inverse_transform(self, X: Any) -> np.ndarray:
        """Pre-images of an embedding, by the linear rule of Chen (2018, section 1.4.6).

        A point ``sum_i a_i phi(x_i)`` of feature space maps to ``sum_i a_i x_i``, which is the
        least-squares fit of the training samples to their embedding.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        Z = to_dense(check_samples(X, "X"))
        if Z.shape[1] != self.n_components_:
            raise ValueError(f"X has {Z.shape[1]} columns, but n_components_={self.n_components_}.")
        return (Z @ self.preimage_coef_ + self.mean_).astype(Z.dtype, copy=False)

    def _validate_and_fit(self, X: Any, sample_weight: Any) -> tuple[np.ndarray, SampleMatrix]:
        with self._atomic_fit() as model:
            samples = check_samples(X, "X")
            model._record_features(X)
            Z = model._fit(Domain.from_weights(samples, None, sample_weight, "X"))
        return Z, samples

    def _fit(self, domain: Domain) -> np.ndarray:
        """Fit to validated samples, and return their embedding in float64."""
        self.n_features_in_ = domain.X.shape[1]
        # Linear PCA is translation invariant, but centering a Gram matrix of large norms cancels.
        self.origin_ = find_centering_offset(domain.X) if self.kernel == "linear" else None
        X, weight = subtract_offset(domain.X, self.origin_), domain.normalized_weight
        exact = make_kernel(self.kernel, self.gamma, self.degree, self.coef0, X)
        count = min(self.n_components or len(domain), len(domain))
        with limit_blas_threads(), show_progress(self.verbose, "KernelPCA") as advance:
            limit = estimate_max_exact_samples(exact, X, count)
            kernel = approximate_kernel(exact, X, self.n_landmarks, max_exact_samples=limit)
            self.gamma_, self.n_landmarks_ = exact.gamma, kernel.n_landmarks
            check_memory(
                8 * len(domain) * min(count, self.n_landmarks_ or count),
                f"An embedding of {len(domain):,} samples with n_components={count:,}",
                "Decrease n_components.",
            )
            variances, self.basis_, coef, Z = solve_kernel_pca(kernel, X, weight, count, advance)
        intercept = -(weight @ Z)
        Z += intercept
        signs = compute_signs(Z, SIGN_TOLERANCE)
        Z *= signs
        self.dual_coef_, self.intercept_ = coef * signs, intercept * signs
        self.eigenvalues_, self.n_components_ = variances * domain.weight.sum(), len(variances)
        self.mean_ = domain.mean
        self.preimage_coef_ = _compute_preimage_coef(X, Z, weight, variances)
        return Z

    def _project(self, X: SampleMatrix) -> np.ndarray:
        """The embedding of validated samples, in float64."""
        kernel = Kernel(self.kernel, self.gamma_, self.degree, self.coef0)
        Z = np.empty((X.shape[0], self.n_components_))
        for rows, chunk in iter_chunks(X, self.n_components_):
            centered = subtract_offset(chunk, self.origin_)
            Z[rows] = kernel.matmul(centered, self.basis_, self.dual_coef_)
        Z += self.intercept_
        return Z

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _compute_preimage_coef(
    X: SampleMatrix, Z: np.ndarray, weight: np.ndarray, variances: np.ndarray
) -> SampleMatrix:
    """The least-squares coefficients of X on its centered, orthogonal embedding Z."""
    features, shape = find_nonempty_features(X), (Z.shape[1], X.shape[1])
    if features is not None and 2 * len(features) > X.shape[1]:
        features = None
    chunks = iter_chunks(select_features(X, features), Z.shape[1])
    covariances = sum(chunk.T @ (Z[rows] * weight[rows, None]) for rows, chunk in chunks)
    coef = np.transpose(covariances / variances)
    if features is None:
        return coef
    indptr = len(features) * np.arange(len(coef) + 1)
    return sparse.csr_array((coef.ravel(), np.tile(features, len(coef)), indptr), shape)

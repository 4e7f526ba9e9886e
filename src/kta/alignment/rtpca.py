"""Robust transfer principal component analysis."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from kta._linalg.centering import (
    check_embedding_size,
    expand_features,
    find_nonempty_features,
    select_features,
)
from kta._linalg.pca import compute_pca, compute_signs
from kta._solvers.robust_pca import WeightedMatrix, solve_huber_regression, solve_joint_robust_pca
from kta._utils.arrays import SampleMatrix, iter_chunks, to_dense
from kta._utils.constraints import (
    ESTIMATOR,
    NON_NEGATIVE_REAL,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    Constraints,
    Interval,
    StrOptions,
)
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.threads import limit_blas_threads
from kta._utils.validation import check_memory
from kta.base import Domain
from kta.base.class_priors import drop_outliers
from kta.stats.outliers import compute_squared_deviations
from kta.wrapping import RepresentationAdapter

AUTO_VARIANCE_FRACTION = 0.99
MAX_AUTO_COMPONENTS = 100
MIN_SAMPLES_PER_COMPONENT = 4  # with fewer, a component can fit the errors of single samples
THRESHOLD_QUANTILE = 0.999  # of the source's absolute residuals, which are taken to be clean
MIN_RELATIVE_THRESHOLD = 0.01  # of the source's standard deviation per feature
WORKSPACE_COPIES = 5  # of the dense samples


class RTPCA(RepresentationAdapter):
    """Joint robust PCA of a clean source and a target with sparse, large errors.

    Each domain, centered on the source's mean, is the sum of a term Mc in a common subspace, a
    term Ms or Mt in a subspace of its own, and sparse errors Es or Et. It finds a local solution
    of ::

        min  |[Ms + Es; Mt + Et] + Mc - [Xs; Xt]|^2 / 2 + threshold (|Es|_1 + |Et|_1)

    under constraints on the ranks of Mc, Ms and Mt, starting from the source's PCA. `transform`
    gives the coordinates in the common subspace, on which `estimator` is trained, and `denoise`
    gives Mc + Mt. Errors can be found only if the ranks are well below the number of features.

    The method matches no moments, so it needs no label-shift correction. Labeled target samples
    join the training set, and several sources are pooled. Integer weights equal repetition only
    for a given `n_components` and `threshold`, since the rules for both count each sample once.

    Parameters
    ----------
    estimator : estimator, default=None
        Trained on the source's common coordinates. None is `SVM`.
    n_components : "auto" or int, default="auto"
        The rank of Mc, at most that of the source. "auto" retains 99% of the source's variance,
        with at most 100 components, and at most one for every four source samples.
    n_source_components, n_target_components : int, default=5
        Upper bounds on the ranks of Ms and Mt. These take at most half of the remaining dimensions,
        one component for every four samples, and no component at the residuals' noise level.
    threshold : "auto" or float, default="auto"
        The absolute residual above which an entry has an error, in the units of the features.
        "auto" is the 99.9th percentile of the residuals of the source's PCA.
    max_iter : int, default=1000
    tol : float, default=5e-3
        The relative change of the objective at which the solver stops, and the last step of a
        sample's coordinates relative to `threshold`.

    Attributes
    ----------
    estimator_ : estimator
    classes_ : ndarray of shape (n_classes,)
    features_ : ndarray of shape (n_used,) or None
        The features of sparse samples that are not empty, or None for all. Five dense copies of
        these are limited to 4 GiB.
    mean_ : ndarray of shape (n_used,)
    components_ : ndarray of shape (n_components_, n_used)
        An orthonormal basis of the common subspace.
    source_components_, target_components_ : ndarray of shape (rank, n_used)
        Each domain's own basis, orthogonal to `components_`.
    n_components_, n_iter_ : int
    threshold_, objective_ : float

    References
    ----------
    Guo (2013). Robust transfer principal component analysis with rank constraints.

    Examples
    --------
    >>> import numpy as np, kta
    >>> rng = np.random.default_rng(0)
    >>> Xs, clean = rng.normal(size=(2, 200, 3)) @ rng.normal(size=(3, 60))
    >>> Xt = clean + 50 * (rng.random(clean.shape) < 0.05)
    >>> model = kta.RTPCA().adapt(Xs, None, Xt)
    >>> bool(np.abs(model.denoise(Xt) - clean).mean() < 0.05)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "estimator": ESTIMATOR,
        "n_components": [StrOptions({"auto"}), POSITIVE_INTEGER],
        "n_source_components": [Interval(Integral, 0, None, closed="left")],
        "n_target_components": [Interval(Integral, 0, None, closed="left")],
        "threshold": [StrOptions({"auto"}), POSITIVE_REAL],
        "max_iter": [POSITIVE_INTEGER],
        "tol": [NON_NEGATIVE_REAL],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_components: int | str = "auto",
        n_source_components: int = 5,
        n_target_components: int = 5,
        threshold: float | str = "auto",
        max_iter: int = 1000,
        tol: float = 5e-3,
    ) -> None:
        self.estimator = estimator
        self.n_components = n_components
        self.n_source_components = n_source_components
        self.n_target_components = n_target_components
        self.threshold = threshold
        self.max_iter = max_iter
        self.tol = tol

    @map_dask_blocks
    def denoise(self, X: Any) -> np.ndarray:
        """Reconstruct target samples without their sparse errors.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        X = self._validate_samples(X)
        check_embedding_size(*X.shape)
        basis = np.vstack([self.components_, self.target_components_])
        denoised = self._compute_coordinates(X, basis) @ basis + self.mean_
        return expand_features(denoised.T, self.features_, X.shape[1]).T.astype(X.dtype, copy=False)

    def _fit_representation(self, source: Domain, target: Domain) -> np.ndarray:
        self.features_ = find_nonempty_features(source.X, target.X)
        Xs, Xt = (select_features(domain.X, self.features_) for domain in (source, target))
        sample_count, feature_count = len(source) + len(target), Xs.shape[1]
        check_memory(
            8 * WORKSPACE_COPIES * sample_count * feature_count,
            f"RTPCA of {sample_count:,} samples and {feature_count:,} features",
            "Fit it to a subsample: transform and denoise take any number of samples.",
        )
        with limit_blas_threads():
            inliers = drop_outliers(Domain(Xs, source.weight, source.y))
            common = self._initialize_from_source(inliers)
        k = self.n_components_ = common.shape[1]
        matrices = [
            WeightedMatrix(
                to_dense(X) - self.mean_,
                weight,
                min(count, (feature_count - k) // 2, len(weight) // MIN_SAMPLES_PER_COMPONENT),
            )
            for X, weight, count in [
                (Xs, source.weight, self.n_source_components),
                (Xt, target.weight, self.n_target_components),
            ]
        ]
        result, specifics = solve_joint_robust_pca(
            matrices, common, self.threshold_, self.max_iter, self.tol
        )
        self.components_, self.source_components_, self.target_components_ = (
            (basis * compute_signs(basis)).T for basis in (result.coef, *specifics)
        )
        self.objective_, self.n_iter_ = result.objective, result.n_iter
        return self._transform_domain(source.X, source=True)

    def _initialize_from_source(self, source: Domain) -> np.ndarray:
        """Set `mean_` and `threshold_`, and return the initial common components as columns."""
        if isinstance(self.n_components, str):
            count = min(MAX_AUTO_COMPONENTS, max(1, len(source) // MIN_SAMPLES_PER_COMPONENT))
        else:
            count = self.n_components
        self.mean_, variances, components, _ = compute_pca(
            source.X, source.normalized_weight, count
        )
        if not len(variances):
            raise ValueError(
                f"All source samples are identical (n_samples={len(source)}), so RTPCA has no "
                "components to fit."
            )
        total = source.normalized_weight @ compute_squared_deviations(source.X, self.mean_)
        if isinstance(self.n_components, str):
            count = 1 + int(np.sum(variances.cumsum() < AUTO_VARIANCE_FRACTION * total))
            components = components[:, :count]
        if isinstance(self.threshold, str):
            residuals = to_dense(source.X) - self.mean_
            residuals -= residuals @ components @ components.T
            min_threshold = MIN_RELATIVE_THRESHOLD * np.sqrt(total / len(self.mean_))
            quantile = np.quantile(np.abs(residuals), THRESHOLD_QUANTILE, overwrite_input=True)
            self.threshold_ = float(max(quantile, min_threshold))
        else:
            self.threshold_ = float(self.threshold)
        return components

    def _transform_domain(self, X: SampleMatrix, *, source: bool) -> np.ndarray:
        specific = self.source_components_ if source else self.target_components_
        Z = self._compute_coordinates(X, np.vstack([self.components_, specific]))
        return np.ascontiguousarray(Z[:, : self.n_components_], X.dtype)

    def _compute_coordinates(self, X: SampleMatrix, basis: np.ndarray) -> np.ndarray:
        Z = np.empty((X.shape[0], len(basis)))
        for rows, chunk in iter_chunks(X, len(self.mean_)):
            centered = to_dense(select_features(chunk, self.features_)) - self.mean_
            Z[rows] = solve_huber_regression(centered, basis.T, self.threshold_, self.tol)
        return Z

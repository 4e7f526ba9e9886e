"""Transfer component analysis."""

from typing import Any, ClassVar

import numpy as np

from kta._linalg.centering import check_embedding_size
from kta._linalg.eigen import MAX_DIRECT_SIZE
from kta._solvers.kernel_pca import are_landmarks_accurate
from kta._solvers.transfer_components import TransferProblem, make_transfer_problem
from kta._utils.arrays import SampleMatrix, iter_chunks, stack_lazily
from kta._utils.constraints import (
    KERNEL_CONSTRAINTS,
    N_LANDMARKS,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    Constraints,
)
from kta._utils.progress import ProgressCallback, show_progress
from kta.base import Domain
from kta.base.moment_matching import DomainPair
from kta.kernels import Gamma, Kernel, KernelName, Landmarks, approximate_kernel, make_kernel
from kta.subspace.base import SubspaceAdapter

MAX_EXACT_SAMPLES = 4500  # above it, 1,000 landmarks are faster
MAX_REPEATED_EXACT_SAMPLES = 3200  # likewise, for a problem that is solved several times
FIXED_EXACT_SAMPLES = 6000  # the limit where landmarks are no substitute for the exact method
DEFAULT_COMPONENT_COUNT = 50  # fewer lose accuracy when nothing has shifted


class TCA(SubspaceAdapter):
    """Transfer component analysis: components of maximum variance and minimum MMD.

    With the Gram matrix K of both domains, the centering matrix H, and M = e e' / (e' e) for the
    vector e that takes the source's mean minus the target's, the components W maximize ::

        trace((W' (K M K + mu I) W)^-1 W' K H K W)

    Each component has unit norm, and a sample's embedding is k(x, samples) W.

    Each of several sources adds its own term to M. Labeled target samples join the training set.
    Integer weights equal repetition only with ``class_shares="source"`` and ``shrinkage=0``, since
    the estimates of sampling noise count each sample once.

    Parameters
    ----------
    estimator : estimator, default=None
        Fitted to the source's embedding. None is `SVM`.
    n_components : int, default=None
        None is 50, or the rank if that is smaller.
    mu : float, default=1.0
        The regularization. The smaller it is, the more the MMD counts; a large value gives the
        components of kernel PCA.
    unit_rows : bool, default=False
        Normalize each sample's embedding to unit norm.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid"}, callable or None, default="rbf"
        None is the primal form, with the samples in place of K.
    gamma : float or "median", default="median"
        The kernel coefficient. "median" is the median heuristic on both domains.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" and "sigmoid" kernels.
    n_landmarks : "auto", int or None, default="auto"
        None is exact. "auto" is exact up to 4,500 samples in all, and uses 1,000 landmarks above.
        With over 128 components, or a linear, sigmoid or callable kernel, the limit is 6,000.
        The primal form is always exact, as is "auto" with a linear kernel up to 1,200 features.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, to which the source is reweighted before its moments are
        taken. "source" assumes no label shift, as the paper does.
    shrinkage : float in [0, 1] or "auto", default="auto"
        The interpolation toward no adaptation; 0 is the published method. "auto" shrinks by the
        fraction of each moment's difference that is sampling noise, and ignores gross outliers.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    basis_ : {ndarray, sparse matrix} of shape (n_basis, n_features), or None
        The samples of both domains, or the landmarks; None if the map is linear.
    axes_ : ndarray of shape (n_basis, n_components) or (n_features, n_components)
        The embedding is ``k(X, basis_) @ axes_``, or ``X @ axes_`` with no basis.
    eigenvalues_ : ndarray of shape (n_components,)
        Each component's term of the trace.
    gamma_ : float
    n_landmarks_ : int or None
    class_shares_ : ndarray of shape (n_classes,) or None
        The target's class priors in use. None without class labels.
    nonempty_features_ : ndarray or None
        If 10,000 or more sparse features are empty, the others, which the arrays above cover.
    estimator_ : estimator

    References
    ----------
    Pan, Tsang, Kwok and Yang (2011). Domain adaptation via transfer component analysis.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("digits")
    >>> kta.TCA(n_components=10).adapt(Xs, ys, Xt).transform(Xt[:3]).shape
    (3, 10)
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **SubspaceAdapter._parameter_constraints,
        **KERNEL_CONSTRAINTS,
        "kernel": [*KERNEL_CONSTRAINTS["kernel"], None],
        "n_components": [POSITIVE_INTEGER, None],
        "mu": [POSITIVE_REAL],
        "unit_rows": ["boolean"],
        "n_landmarks": N_LANDMARKS,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_components: int | None = None,
        mu: float = 1.0,
        unit_rows: bool = False,
        kernel: KernelName | None = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: Landmarks = "auto",
        class_shares: Any = "auto",
        shrinkage: float | str = "auto",
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.mu = mu
        self.unit_rows = unit_rows
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.class_shares = class_shares
        self.shrinkage = shrinkage
        self.estimator = estimator
        self.verbose = verbose

    def _fit_maps(self, pooled: DomainPair, by_source: dict[int, DomainPair]) -> None:
        with show_progress(self.verbose, "TCA") as progress:
            problem = self._make_problem(pooled.source, pooled.target, 1, progress)
            self._fit_components(problem, pooled, *self._make_marginal_contrasts(pooled, by_source))

    def _is_linear(self) -> bool:
        return self.kernel in (None, "linear")

    def _make_marginal_contrasts(
        self, pooled: DomainPair, by_source: dict[int, DomainPair]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A column e for each source, scaled by its size, and the shrinkage factor of each."""
        matched, target = pooled.matched, pooled.target
        source_weights, pairs = matched.normalized_weight[:, None], [pooled]
        if by_source and matched.domain_codes is not None:
            masks = matched.domain_codes[:, None] == list(by_source)
            source_weights, pairs = source_weights * masks, list(by_source.values())
        fractions = source_weights.sum(axis=0)
        contrasts = np.vstack([source_weights, -np.outer(target.normalized_weight, fractions)])
        factors = [pair.estimate_mean_factor(self._build_kernel()) for pair in pairs]
        return contrasts / np.sqrt(np.where(fractions > 0, fractions, 1)), np.array(factors)

    def _build_kernel(self) -> Kernel | None:
        if self.kernel is None:
            return None
        return Kernel(self.kernel, self.gamma_, self.degree, self.coef0)

    def _make_problem(
        self, source: Domain, target: Domain, solve_count: int, progress: ProgressCallback
    ) -> TransferProblem:
        X = stack_lazily(source.X, target.X)
        self.n_features_out_ = self._resolve_component_count(*X.shape)
        check_embedding_size(len(source), self.n_features_out_)
        kernel, self.gamma_, self.n_landmarks_ = None, 1.0, None
        if self.kernel is not None:
            exact = make_kernel(self.kernel, self.gamma, self.degree, self.coef0, X)
            is_accurate = are_landmarks_accurate(exact, self.n_features_out_)
            limit = MAX_EXACT_SAMPLES if solve_count == 1 else MAX_REPEATED_EXACT_SAMPLES
            limit = limit if is_accurate else FIXED_EXACT_SAMPLES
            if self.kernel == "linear" and X.shape[1] <= MAX_DIRECT_SIZE:
                limit = X.shape[0]
            kernel = approximate_kernel(exact, X, self.n_landmarks, max_exact_samples=limit)
            self.gamma_, self.n_landmarks_ = kernel.gamma, kernel.n_landmarks
        problem = make_transfer_problem(
            kernel,
            X,
            np.concatenate([source.weight, target.weight]),
            component_count=self.n_features_out_,
            solve_count=solve_count,
            progress=progress,
        )
        self.basis_ = problem.basis
        return problem

    def _resolve_component_count(self, sample_count: int, feature_count: int) -> int:
        max_count = feature_count if self.kernel is None else sample_count
        if self.kernel == "linear":
            max_count = min(max_count, feature_count)
        if self.kernel is not None and not isinstance(self.n_landmarks, str | None):
            max_count = min(max_count, self.n_landmarks)
        if (self.n_components or 0) > max_count:
            raise ValueError(
                f"n_components={self.n_components} exceeds the maximum of {max_count} for "
                f"n_samples={sample_count}, n_features={feature_count}, kernel={self.kernel!r} "
                f"and n_landmarks={self.n_landmarks!r}."
            )
        return min(self.n_components or DEFAULT_COMPONENT_COUNT, max_count)

    def _fit_components(
        self,
        problem: TransferProblem,
        pair: DomainPair,
        contrasts: np.ndarray,
        factors: np.ndarray,
    ) -> np.ndarray:
        """Solve for M = contrasts contrasts', scaled to unit norm, and return the components.

        After that scaling, each contrast is shrunk by its entry of `factors`.
        """
        weight = np.concatenate([pair.source.weight, pair.target.weight])
        norm = np.linalg.norm(contrasts.T @ (contrasts / weight[:, None]))
        count = min(self.n_features_out_, problem.size)
        contrasts = contrasts * (factors / np.sqrt(norm))
        values, components = problem.solve(contrasts, self.mu, count)
        # There is no variance beyond the rank of the landmarks, so those components are zero.
        padding = 0, self.n_features_out_ - count
        self.eigenvalues_ = np.pad(values, padding)
        self.axes_ = np.pad(problem.compute_coef(components), ((0, 0), padding))
        return np.pad(components, ((0, 0), padding))

    def _embed_samples(
        self, X: SampleMatrix, *, source: bool, code: int | None = None
    ) -> np.ndarray:
        embedding = np.empty((X.shape[0], self.axes_.shape[1]), X.dtype)
        kernel = self._build_kernel()
        for rows, chunk in iter_chunks(X, embedding.shape[1]):
            if kernel is None or self.basis_ is None:
                values = chunk @ self.axes_
            else:
                values = kernel.matmul(chunk, self.basis_, self.axes_)
            embedding[rows] = self._normalize_rows(values)
        return embedding

    def _normalize_rows(self, embedding: np.ndarray) -> np.ndarray:
        """Apply `unit_rows`, in place."""
        if self.unit_rows:
            norms = np.linalg.norm(embedding, axis=1, keepdims=True)
            embedding /= np.maximum(norms, np.finfo(float).tiny)
        return embedding

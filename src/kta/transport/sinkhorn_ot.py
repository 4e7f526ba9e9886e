"""Entropic optimal transport of the source onto the target."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from kta._linalg.centering import check_embedding_size
from kta._solvers.result import SolverResult
from kta._solvers.sinkhorn import solve_sinkhorn, solve_symmetric_sinkhorn
from kta._utils.arrays import SampleMatrix, iter_chunks, to_dense
from kta._utils.constraints import POSITIVE_INTEGER, POSITIVE_REAL, Constraints, StrOptions
from kta._utils.sampling import select_sample_indices
from kta.base import Domain
from kta.base.moment_matching import DomainPair, FeatureMapMixin
from kta.kernels import Kernel, compute_median_distance
from kta.kernels.gibbs import GibbsOperator
from kta.wrapping import RepresentationAdapter

# Of the median squared distance. Far below it, each high-dimensional sample is coupled mostly
# with itself in the source's self-transport, and debiasing stops working.
EPSILON_FRACTION = 0.5
MEDIAN_SAMPLE_COUNT = 256  # of each domain
EXPECTED_PASS_COUNT = 10  # over the distances, at the default epsilon
MAX_PAIR_COUNT = 10**10  # one iteration then takes several seconds


class SinkhornOT(FeatureMapMixin, RepresentationAdapter):
    """Entropic optimal transport: a nonlinear map of the source onto the target.

    Sinkhorn's algorithm finds the coupling P, with the domains' weights a and b as its marginals,
    that minimizes ::

        sum_ij P_ij |x_i - z_j|^2 + epsilon KL(P | a b')

    Its target potential g gives the entropic map, which is defined for any source sample ::

        T(x) = sum_j softmax_j(log b_j + (g_j - |x - z_j|^2) / epsilon) z_j

    T averages, so it contracts. The debiased map ``x + T(x) - S(x)``, where S is the entropic map
    of the source onto itself, is the identity if the domains are equal. Target samples are
    unchanged. P is never stored.

    Each of several sources gets its own map. Labeled target samples join the training set. Integer
    weights equal repetition only with ``class_shares="source"``, ``shrinkage=0`` and a numeric
    `epsilon`, since the median and the estimates of sampling noise count each sample once.

    Parameters
    ----------
    estimator : estimator, default=None
        Fitted to the transformed source. None is `SVM`.
    epsilon : float or "auto", default="auto"
        The regularization, in units of squared distance, like `reg` in POT. "auto" is half of the
        median squared distance within the domains.
    debias : bool, default=True
        Whether to use the debiased map. Without it, `epsilon` should be far below "auto".
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, to which the source is reweighted before it is coupled. "source"
        assumes no label shift, as the papers do.
    shrinkage : float in [0, 1] or "auto", default="auto"
        The interpolation toward no adaptation; 0 is the published map. "auto" shrinks by the
        fraction of the squared MMD that is sampling noise, and ignores gross outliers.
    max_samples : int or None, default=5000
        The coupling uses a subsample of at most this size of each domain, and the map extends it
        to the others. None uses all samples, up to 1e10 pairs.
    tol : float, default=1e-4
        The L1 error of P's marginals at which to stop.
    max_iter : int, default=1000
        The maximum iteration count. An iteration is two passes over the pairs of samples.

    Attributes
    ----------
    epsilon_ : float
    n_iter_ : int
    marginal_error_ : float
        The iteration count and the final error of the pooled source's coupling.
    class_shares_ : ndarray of shape (n_classes,) or None
        The target's class priors that were used.
    estimator_ : estimator

    References
    ----------
    Pooladian, Cuturi and Niles-Weed (2022). Debiaser beware: pitfalls of centering regularized
    transport maps. arXiv:2202.08919.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(40)
    >>> kta.SVM().fit(Xs, ys).score(Xt, yt) < 0.75
    True
    >>> kta.SinkhornOT().adapt(Xs, ys, Xt).score(Xt, yt) > 0.9
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **FeatureMapMixin._parameter_constraints,
        "epsilon": [StrOptions({"auto"}), POSITIVE_REAL],
        "debias": ["boolean"],
        "max_samples": [POSITIVE_INTEGER, None],
        "tol": [POSITIVE_REAL],
        "max_iter": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        epsilon: float | str = "auto",
        debias: bool = True,
        class_shares: Any = "auto",
        shrinkage: float | str = "auto",
        max_samples: int | None = 5000,
        tol: float = 1e-4,
        max_iter: int = 1000,
    ) -> None:
        self.estimator = estimator
        self.epsilon = epsilon
        self.debias = debias
        self.class_shares = class_shares
        self.shrinkage = shrinkage
        self.max_samples = max_samples
        self.tol = tol
        self.max_iter = max_iter

    def _fit_maps(self, pooled: DomainPair, by_source: dict[int, DomainPair]) -> None:
        counts = len(pooled.source), len(pooled.target)
        check_embedding_size(max(counts), pooled.source.X.shape[1])
        self._check_sample_counts(*counts)
        median = _compute_median_within(pooled.source, pooled.target)
        self.epsilon_ = EPSILON_FRACTION * median if self.epsilon == "auto" else float(self.epsilon)
        target, self.target_mean_ = self._make_support(pooled.target)
        self.target_support_ = target.X
        self.maps_: dict[int | None, dict[str, Any]] = {}
        for code, pair in [(None, pooled), *by_source.items()]:
            source, source_mean = self._make_support(pair.matched)
            result = self._solve_coupling(source, target)
            if code is None:
                self.n_iter_, self.marginal_error_ = result.n_iter, float(result.residual)
            self.maps_[code] = {
                "factor": pair.estimate_mean_factor(Kernel("rbf", 1 / median)),
                "source_mean": source_mean,
                "target_log_scaling": result.coef,
            }
            if self.debias:
                self.maps_[code] |= {
                    "source_support": source.X,
                    "self_log_scaling": self._solve_coupling(source, source).coef,
                }

    def _embed_samples(
        self, X: SampleMatrix, *, source: bool, code: int | None = None
    ) -> np.ndarray:
        check_embedding_size(*X.shape)
        embedding = np.array(to_dense(X))
        state = self.maps_.get(code, self.maps_[None])
        if not source or not state["factor"]:
            return embedding
        for rows, chunk in iter_chunks(embedding):
            origin = (chunk - state["source_mean"]).astype(X.dtype)
            mapped = self._map_onto(self.target_support_, state["target_log_scaling"], origin)
            mapped += self.target_mean_ - state["source_mean"]
            if "source_support" in state:
                origin = self._map_onto(state["source_support"], state["self_log_scaling"], origin)
            embedding[rows] += state["factor"] * (mapped - origin)
        return embedding

    def _check_sample_counts(self, source_count: int, target_count: int) -> None:
        n, m = (min(count, self.max_samples or count) for count in (source_count, target_count))
        if n * (max(n, m) if self.debias else m) > MAX_PAIR_COUNT:
            raise ValueError(
                f"SinkhornOT on {n:,} source and {m:,} target samples is over the limit of "
                f"{MAX_PAIR_COUNT:.0e} pairs at max_samples={self.max_samples}. "
                "Decrease max_samples."
            )

    def _make_support(self, domain: Domain) -> tuple[Domain, np.ndarray]:
        """The samples to couple, dense and centered, and their mean.

        A translation does not change the coupling, but it slows the iterations and loses digits.
        """
        if self.max_samples is not None and len(domain) > self.max_samples:
            domain = domain.subset(select_sample_indices(domain.X, self.max_samples))
        mean = domain.mean
        return replace(domain, X=(to_dense(domain.X) - mean).astype(domain.X.dtype)), mean

    def _solve_coupling(self, source: Domain, target: Domain) -> SolverResult:
        operator = GibbsOperator.for_iteration(
            source.X, target.X, self.epsilon_, self.tol, EXPECTED_PASS_COUNT
        )
        a, b = source.normalized_weight, target.normalized_weight
        if target is source:
            return solve_symmetric_sinkhorn(operator, a, self.tol, self.max_iter)
        return solve_sinkhorn(operator, a, b, self.tol, self.max_iter)

    def _map_onto(self, support: np.ndarray, log_scaling: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The entropic map of X onto `support`."""
        return GibbsOperator(X, support, self.epsilon_).compute_weighted_means(log_scaling, support)


def _compute_median_within(*domains: Domain) -> float:
    """The median non-zero squared distance between samples of one domain, or 1 if there is none."""
    subsamples = (d.X[select_sample_indices(d.X, MEDIAN_SAMPLE_COUNT)] for d in domains)
    return compute_median_distance(*map(Kernel("sqeuclidean").compute_block, subsamples)) or 1.0

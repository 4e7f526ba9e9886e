"""Transfer by selecting the bandwidth of the target's kernel PCA."""

from typing import Any, ClassVar

import numpy as np

from kta._solvers.component_search import solve_branch_and_bound
from kta._solvers.kernel_pca import solve_bandwidth_path
from kta._solvers.mmd_bounds import Arrangements
from kta._utils.constraints import POSITIVE_INTEGER, Constraints, StrOptions
from kta.alignment.base import KPCAAdapter
from kta.alignment.kpca import KernelPCA
from kta.alignment.matching import (
    RANKING_TOLERANCE,
    TIE_SOURCE_COMPONENTS,
    EmbeddedSamples,
    subsample_domain,
)
from kta.base import Domain
from kta.kernels import Gamma, Landmarks

MAX_PATH_SAMPLES = 1000  # each bandwidth reads their whole distance matrix


class KPCAlin(KPCAAdapter):
    """Kernel PCA of each domain, with the target's bandwidth selected by MMD.

    Rescaling the target is equivalent to changing its bandwidth, so it solves ::

        min over sigma_t and signs of  MMD^2(Zs, Zt(sigma_t) * signs)

    on a grid from a tenth to ten times the target's own bandwidth, and trains `estimator` on Zs.
    The grid search compares three leading components, on at most 1,000 samples of each domain.
    The target has as many components as the source. Target labels, several sources and weights
    (which differ from repetition) are treated as in `KPCATL`.

    Parameters
    ----------
    estimator : estimator, default=None
        Trained on the source embedding. None is `SVM`.
    n_components : {"auto", "gap"} or int, default="auto"
        The number of components. `KPCATL` describes the two rules.
    n_bandwidths : int, default=100
        The size of the logarithmic grid.
    matching : {"auto", "mmd"}, default="auto"
        "mmd" always takes the minimum MMD, as published. "auto" adds the safeguards of `KPCATL`.
    permute : bool, default=True
        Try the target's components in every order.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, by which the source is reweighted before it is compared with the
        target. "source" is the published method. "auto" estimates them where the target is
        projected on the source's components, and is otherwise "source". Given priors and
        "estimate" also weight the source's PCA.
    kernel : {"rbf", "laplacian"}, default="rbf"
    gamma : {"median", "gap"} or float, default="median"
        The source's kernel coefficient. A float is also the center of the target's grid, which is
        otherwise centered on the target's own bandwidth.
    mmd_gamma : "median" or float, default="median"
        Of the RBF kernel in the MMD. The median is that of the source embedding.
    n_landmarks : "auto", int or None, default="auto"
        None is exact. "auto" chooses for each domain, as in `KernelPCA`.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the tests of ``matching="auto"``.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    target_gamma_ : float
        The selected gamma, or the source's if the target is projected on the source's components.
        The other attributes are those of `KPCATL`.

    References
    ----------
    Chen (2018), PhD thesis, section 5.4.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, _, _ = kta.datasets.load_class_swap("iris2")
    >>> model = kta.KPCAlin(gamma=0.4, matching="mmd").adapt(Xs, ys, 2 * Xs)
    >>> round(model.target_gamma_, 1)
    0.1
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KPCAAdapter._parameter_constraints,
        "n_bandwidths": [POSITIVE_INTEGER],
        "kernel": [StrOptions({"rbf", "laplacian"})],
    }

    degree, coef0 = 3, 1.0  # unused by both kernels

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_components: int | str = "auto",
        n_bandwidths: int = 100,
        matching: str = "auto",
        permute: bool = True,
        class_shares: Any = "auto",
        kernel: str = "rbf",
        gamma: Gamma = "median",
        mmd_gamma: Gamma = "median",
        n_landmarks: Landmarks = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_components = n_components
        self.n_bandwidths = n_bandwidths
        self.matching = matching
        self.permute = permute
        self.class_shares = class_shares
        self.kernel = kernel
        self.gamma = gamma
        self.mmd_gamma = mmd_gamma
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.verbose = verbose

    def _make_target_pca(self, source: EmbeddedSamples, target: Domain, gamma: float) -> KernelPCA:
        if self.n_bandwidths > 1:
            gamma = self._select_target_gamma(source, target, gamma)
        return self._make_pca(source.Z.shape[1], gamma)

    def _select_target_gamma(self, source: EmbeddedSamples, target: Domain, gamma: float) -> float:
        decades = 2 if self.kernel == "rbf" else 1  # gamma is sigma^-2, or sigma^-1
        gammas = gamma * np.logspace(-decades, decades, self.n_bandwidths)
        k = min(source.Z.shape[1], TIE_SOURCE_COMPONENTS)
        source = source.subsample(MAX_PATH_SAMPLES).truncate(k)
        target = subsample_domain(target, MAX_PATH_SAMPLES)
        path = solve_bandwidth_path(str(self.kernel), target.X, target.normalized_weight, gammas, k)
        mmd_gamma = source.resolve_gamma(self.mmd_gamma)
        columns, _, _ = solve_branch_and_bound(
            source.to_coordinates(mmd_gamma),
            EmbeddedSamples(target, path).to_coordinates(mmd_gamma),
            Arrangements.from_subsets(np.arange(path.shape[1]).reshape(-1, k), self.permute),
            count=1,
            tol=RANKING_TOLERANCE,
        )
        return float(gammas[columns[0, 0] // k])

    @property
    def target_gamma_(self) -> float:
        return (self.target_pca_ or self.source_pca_).gamma_

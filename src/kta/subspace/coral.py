"""Correlation alignment."""

from typing import Any, ClassVar

import numpy as np

from kta._linalg.pca import PrincipalComponents
from kta._utils.constraints import NON_NEGATIVE_REAL, Constraints
from kta._utils.threads import restore_blas_threads
from kta._utils.validation import check_memory
from kta.base import Domain
from kta.base.gaussian_map import GaussianMapMixin, compute_noise_ridge, scale_ridge
from kta.subspace.base import SubspaceAdapter
from kta.subspace.paired_pca import compute_domain_pcas

FACTOR_COPY_COUNT = 4  # the components, their scaled copies, and both factors


class CORAL(GaussianMapMixin, SubspaceAdapter):
    """Correlation alignment: map the source to the target's mean and covariance.

    Target samples are unchanged, and with covariances Cs and Ct a source sample becomes ::

        (x - mean_source) (Cs + r I)^(-1/2) (Ct + r I)^(1/2) + mean_target

    Each of several sources gets its own map. Labeled target samples join the training set. Integer
    weights equal repetition only with ``class_shares="source"`` and ``shrinkage=0``, since the
    estimates of sampling noise count each sample once.

    Parameters
    ----------
    estimator : estimator, default=None
        Fitted to the transformed source. None is `SVM`.
    ridge : float, default=1.0
        r, in units of the mean variance of the non-constant features. On standardized features
        the default is the paper's. A large value only translates; 0 matches covariances exactly.
        With ``shrinkage="auto"`` it is at least n_features / n_samples, the sampling error.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, to which the source is reweighted before its moments are
        taken. "source" assumes no label shift, as the paper does.
    shrinkage : float in [0, 1] or "auto", default="auto"
        The interpolation toward no adaptation; 0 is the published method. "auto" shrinks by the
        fraction of each moment's difference that is sampling noise, and ignores gross outliers.

    Attributes
    ----------
    source_mean_, target_mean_ : ndarray of shape (n_features,)
        The pooled source's mean, and its value under the map.
    factors_ : list of ndarray
        The linear map is the identity plus their product, so wide data need no square matrix.
    source_maps_ : dict
        With several sources, ``(source_mean, factors, target_mean)`` for each code.
    class_shares_ : ndarray of shape (n_classes,) or None
        The target's class priors in use. None without class labels.
    nonempty_features_ : ndarray or None
        If 10,000 or more sparse features are empty, the others, which the arrays above cover.
        `transform` then returns a sparse array.
    estimator_ : estimator

    References
    ----------
    Sun, Feng and Saenko (2016). Return of frustratingly easy domain adaptation.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(0)
    >>> kta.CORAL().adapt(Xs, ys, 2 * Xt + 5).score(2 * Xt + 5, yt) > 0.8
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **SubspaceAdapter._parameter_constraints,
        "ridge": [NON_NEGATIVE_REAL],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        ridge: float = 1.0,
        class_shares: Any = "auto",
        shrinkage: float | str = "auto",
    ) -> None:
        self.ridge = ridge
        self.class_shares = class_shares
        self.shrinkage = shrinkage
        self.estimator = estimator

    def _compute_factors(self, source: Domain, target: Domain) -> list[np.ndarray]:
        feature_count = source.X.shape[1]
        max_rank = sum(min(len(domain), feature_count) for domain in (source, target))
        check_memory(
            8 * FACTOR_COPY_COUNT * max_rank * feature_count,
            f"CORAL on {len(source):,} + {len(target):,} samples and {feature_count:,} features",
            "Reduce the features first, or use SubspaceAlignment.",
        )
        source_pca, target_pca = pcas = compute_domain_pcas([source, target])
        variances = np.mean([pca.components**2 @ pca.variances for pca in pcas], axis=0)
        min_ridge = (
            compute_noise_ridge(variances, source, target) if self.shrinkage == "auto" else 0
        )
        ridge = scale_ridge(max(self.ridge, min_ridge), variances)

        # The powers of the ridge cancel, which leaves (I + A Ps') (I + B Pt').
        whitening = _compute_power_factor(source_pca, ridge, -0.5)
        coloring = _compute_power_factor(target_pca, ridge, 0.5)
        right = np.vstack([source_pca.components.T, target_pca.components.T])
        with restore_blas_threads(len(right) * right.size):
            cross_term = whitening @ (source_pca.components.T @ coloring)
            left = np.hstack([whitening, coloring + cross_term])
            return [left @ right] if feature_count <= 2 * len(right) else [left, right]


def _compute_power_factor(pca: PrincipalComponents, ridge: float, exponent: float) -> np.ndarray:
    """The A for which (I + C / ridge)^exponent = I + A components'."""
    return pca.components * ((1 + pca.variances / ridge) ** exponent - 1)

"""Maximum likelihood under relaxed covariate shift."""

from dataclasses import replace
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_regressor

from kta._linalg.centering import CenteredMatrix
from kta._linalg.pca import compute_pca
from kta._solvers.result import SolverResult, warn_not_converged
from kta._utils.arrays import SampleMatrix, iter_chunks, to_dense
from kta._utils.constraints import (
    ESTIMATOR,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    RANDOM_STATE,
    Constraints,
    StrOptions,
)
from kta._utils.progress import show_progress
from kta._utils.sampling import select_sample_indices
from kta._utils.threads import limit_blas_threads, map_in_threads
from kta._utils.validation import check_memory
from kta.alignment.alignment_selection import (
    LOCAL_GAMMA_FACTOR,
    MAX_SELECTION_SAMPLES,
    MAX_TEST_SAMPLES,
    SIGNIFICANCE_LEVEL,
    passes_two_sample_test,
    reduces_neighbor_agreement,
)
from kta.alignment.label_evidence import MIN_LOG_ODDS, LabelEvidence
from kta.alignment.likelihood import Likelihood
from kta.alignment.location_scale import (
    LocationScaleTransform,
    compute_median_radius,
    shrink_translation,
)
from kta.alignment.matching import EmbeddedSamples
from kta.alignment.preparation import SourceCenteringAdapter, drop_novel_classes, resample_classes
from kta.base import Domain
from kta.base.class_priors import (
    CLASS_SHARES,
    compute_class_priors,
    drop_outliers,
    resolve_class_priors,
    reweight_source,
)
from kta.kernels import Gamma, compute_median_gamma
from kta.stats import run_label_shift_test
from kta.stats.shrinkage import compute_effective_size

MAX_SAMPLES = 50_000  # the geometric mean of the domain sizes; each iteration is quadratic
MAX_MULTISTART_SAMPLES = 500
START_ANGLES = (30, -30, 60, -60)  # in degrees; a basin of attraction is about 30 wide
ROTATED_COMPONENT_COUNT = 3
MAX_BANDWIDTH_HALVINGS = 2
LIKELIHOOD_TIE_TOLERANCE = 0.1  # of the mean log-likelihood
COARSE_TOLERANCE, FINAL_TOLERANCE = 1e-4, 1e-5
MIN_SAMPLES_PER_COMPONENT = 10  # of the target, for each row of the map
MIN_ROTATION_GAIN = 0.3  # of the mean log-likelihood, to reject the estimated class priors
MIN_PRIOR_CHANGE = 0.1  # in total variation; the label-shift test also passes small rotations
MIN_SOURCE_VARIANCE_RATIO, MIN_TARGET_VARIANCE_RATIO = 1e-10, 1e-4  # relative to the largest


class MLRCV(SourceCenteringAdapter):
    """The affine map that maximizes the target's likelihood under the source's density.

    With p the source's Gaussian kernel density estimate, it solves ::

        max over A and b of  mean_target log p(x A + b) + log |det A|

    and trains `estimator` on the unchanged source. The thesis omits the determinant, without which
    A = 0 is optimal. The problem is not convex: the solver starts from the identity and from
    rotations of 30 and 60 degrees, and resolves near-ties in favor of the identity.
    If tests find no shift, or only label shift, the map is the identity. If it gives neighboring
    target samples the same class less often than a translation does, it is that translation.
    Gross outliers are ignored, and the translation is shrunk by its sampling noise.

    Labeled target samples inform the class priors, overrule a map that swaps the classes, and join
    the training set. Several dense sources are translated onto one another and then pooled. Integer
    weights differ from repetition, since the tests and bandwidth rules count each sample once.

    Parameters
    ----------
    estimator : estimator, default=None
        Trained on the source. None is `SVM`.
    n_components : int, default=10
        A acts on at most this many principal components of the source, and on at most one for
        every ten target samples. Along the others, and along any in which a domain is constant,
        the target is only translated.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, which weight the classes in p. "source" is the published method.
        "auto" estimates them, unless a map under the source's priors is much more likely.
    gamma : {"auto", "scott", "median"} or float, default="auto"
        Of the density's kernel ``exp(-gamma |x - z|^2)``. The rules use only the source. "auto"
        starts from Scott's, and halves the bandwidth, at most twice, while that increases the
        source's leave-one-out likelihood.
    max_iter : int, default=500
        The maximum number of L-BFGS iterations from each start.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the tests.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
    classes_ : ndarray of shape (n_classes,)
    class_shares_ : ndarray of shape (n_source_classes,) or None
        The target class priors that were used, or None if the source has no classes.
    source_offsets_ : dict
        The vector subtracted from each source, by code. Empty if the sources were only pooled.
    A_ : ndarray of shape (n_features, n_features)
    b_ : ndarray of shape (n_features,)
        A target sample maps to ``x @ A_ + b_``.
    components_ : ndarray of shape (k, n_features)
    map_ : ndarray of shape (k, k)
        A in the coordinates of `components_`, from which `A_` is computed on access.
    gamma_, log_likelihood_ : float
        The kernel coefficient and the objective reached, or NaN if the tests chose the identity.
        The objective is also NaN if the fitted map was replaced.
    n_iter_ : int
        The iterations of the last optimization, or 1 if the tests chose the identity.

    References
    ----------
    Chen (2018), PhD thesis, section 3.4.2.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(60)
    >>> kta.MLRCV().adapt(Xs, ys, Xt).score(Xt, yt)
    1.0
    """

    _preserves_features = True
    _parameter_constraints: ClassVar[Constraints] = {
        "estimator": ESTIMATOR,
        "n_components": [POSITIVE_INTEGER],
        "gamma": [StrOptions({"auto", "scott", "median"}), POSITIVE_REAL],
        "class_shares": CLASS_SHARES,
        "max_iter": [POSITIVE_INTEGER],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_components: int = 10,
        class_shares: Any = "auto",
        gamma: Gamma = "auto",
        max_iter: int = 500,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_components = n_components
        self.class_shares = class_shares
        self.gamma = gamma
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _check_sample_counts(self, source_count: int, target_count: int) -> None:
        if source_count * target_count > MAX_SAMPLES**2:
            raise ValueError(
                f"MLRCV sums over all pairs of samples in each iteration, and {source_count:,} x "
                f"{target_count:,} is over its limit of {MAX_SAMPLES:,} x {MAX_SAMPLES:,}. "
                "Use KPCATL or SVMMMD, which scale to millions of samples, or pass a subsample."
            )

    def _fit_representation(self, source: Domain, target: Domain) -> np.ndarray:
        self._check_sample_counts(len(source), len(target))
        _check_output_size(source, target)
        X_source, source, target = source.X, drop_outliers(source), drop_outliers(target)
        with limit_blas_threads():
            self.class_shares_ = resolve_class_priors(
                self.class_shares, source, target, is_regression=is_regressor(self)
            )
            if self.class_shares_ is not None:
                target = drop_novel_classes(source, target)
            count = min(self.n_components, max(1, len(target) // MIN_SAMPLES_PER_COMPONENT))
            components = _compute_shared_components(source, target, count)
            self.components_, self.map_ = components.T, np.eye(components.shape[1])
            self.target_mean_ = self.mapped_mean_ = target.mean
            self.gamma_, self.log_likelihood_, self.n_iter_ = np.nan, np.nan, 1
            if not self._has_no_covariate_shift(source, target):
                offset = np.zeros(len(self.map_))
                if len(target) >= MIN_SAMPLES_PER_COMPONENT:
                    self.map_, offset = self._fit_affine_map(
                        _project_domain(source, components), _project_domain(target, components)
                    )
                matched = reweight_source(source, self.class_shares_)
                translation = shrink_translation(matched, target, matched.mean - self.target_mean_)
                self.mapped_mean_ = self.target_mean_ + translation + components @ offset
                if self.class_shares_ is not None and self._splits_clusters(
                    source, target, translation
                ):
                    self.map_, self.log_likelihood_ = np.eye(len(self.map_)), np.nan
                    self.mapped_mean_ = self.target_mean_ + translation
            if target.labeled is not None and self.class_shares_ is not None:
                self._revise_with_labels(source, target.labeled)
        return self._transform_domain(X_source, source=True)

    def _splits_clusters(self, source: Domain, target: Domain, translation: np.ndarray) -> bool:
        """Whether neighbors share a class less often under the map than under `translation`."""
        source = source.subset(select_sample_indices(source.X, MAX_TEST_SAMPLES))
        X = target.X[select_sample_indices(target.X, MAX_SELECTION_SAMPLES)]
        return reduces_neighbor_agreement(
            EmbeddedSamples(source, to_dense(source.X)),
            X,
            to_dense(X) + translation,
            self._transform_domain(X, source=False),
        )

    def _revise_with_labels(self, source: Domain, labeled: Domain) -> None:
        """Reflect a leading component, or use the identity, if the labels clearly favor that."""
        components, identity = self.components_.T, np.eye(len(self.map_))
        reflections = 1 - 2 * identity[:ROTATED_COMPONENT_COUNT]
        maps = [(self.map_, self.mapped_mean_), (identity, self.target_mean_)]
        maps += [(self.map_ * signs, self.mapped_mean_) for signs in reflections]
        source = source.subset(select_sample_indices(source.X, MAX_TEST_SAMPLES))
        Zt = CenteredMatrix(labeled.X, self.target_mean_).matmul(components)
        current, *embeddings = (Zt @ A + (mean - source.mean) @ components for A, mean in maps)
        evidence = LabelEvidence(source, _project_domain(source, components).X, labeled, current)
        log_odds = evidence.compute_log_odds(embeddings)
        if log_odds.max() > MIN_LOG_ODDS:
            self.map_, self.mapped_mean_ = maps[1 + log_odds.argmax()]
            self.log_likelihood_ = np.nan

    def _fit_affine_map(self, source: Domain, target: Domain) -> tuple[np.ndarray, np.ndarray]:
        """A and b, for centered samples in the source's principal coordinates."""
        k, variances = source.X.shape[1], source.normalized_weight @ source.X**2
        scale = np.sqrt(2 * self._compute_initial_gamma(source, variances.mean()))

        def make_likelihood(source: Domain) -> Likelihood:
            Zs, Zt = (source.X - source.mean) * scale, target.X * scale
            return Likelihood(Zs, source.normalized_weight, Zt, target.normalized_weight)

        with show_progress(self.verbose, "MLRCV", 2 + MAX_BANDWIDTH_HALVINGS) as advance:
            matched = reweight_source(source, self.class_shares_)
            likelihood = make_likelihood(matched)
            # Estimated priors assume shared coordinates, so rotations get the source's priors.
            is_estimated = matched is not source and isinstance(self.class_shares, str)
            result = _run_multistart(likelihood, self.max_iter, rotate=not is_estimated)
            if is_estimated and self.class_shares == "auto":
                alternative = _run_multistart(make_likelihood(source), self.max_iter, rotate=True)
                if alternative.objective > result.objective + MIN_ROTATION_GAIN:
                    self.class_shares_ = compute_class_priors(source)
                    likelihood, result = make_likelihood(source), alternative
            affine = result.coef
            advance(1)
            # Continuation: a large bandwidth finds the right basin, and a small one its optimum.
            for _ in range(MAX_BANDWIDTH_HALVINGS if self.gamma == "auto" else 0):
                halved = likelihood.divide_bandwidth(2)
                halved_score = halved.compute_loo_likelihood() + k * np.log(2)
                if halved_score <= likelihood.compute_loo_likelihood():
                    break
                affine = likelihood.maximize_likelihood(
                    affine, self.max_iter, COARSE_TOLERANCE
                ).coef
                likelihood, scale, affine[-1] = halved, 2 * scale, 2 * affine[-1]
                advance(1)
            result = likelihood.maximize_likelihood(affine, self.max_iter, FINAL_TOLERANCE)
        if result.n_iter >= self.max_iter:
            remedy = f"Increase max_iter={self.max_iter}."
            warn_not_converged("MLRCV", result.n_iter, result.residual, FINAL_TOLERANCE, remedy)
        self.gamma_, self.n_iter_ = float(scale**2 / 2), result.n_iter
        self.log_likelihood_ = float(result.objective + k * np.log(scale))
        result.coef[-1] /= scale
        # The kernel adds its own variance to the density, and the target was scaled to match it.
        affine = result.coef / np.sqrt(1 + 1 / (likelihood.source_weight @ likelihood.source**2))
        return affine[:-1], affine[-1]

    def _has_no_covariate_shift(self, source: Domain, target: Domain) -> bool:
        """Whether tests find no shift, or only label shift."""
        indices = select_sample_indices(source.X, MAX_TEST_SAMPLES)
        source, matched = (
            source.subset(indices),
            reweight_source(source, self.class_shares_).subset(indices),
        )
        if self.class_shares_ is not None:
            matched = resample_classes(matched)
        target = target.subset(select_sample_indices(target.X, MAX_TEST_SAMPLES))
        identity = LocationScaleTransform.make_identity(source.X.shape[1])
        factors = 1, LOCAL_GAMMA_FACTOR, LOCAL_GAMMA_FACTOR**2
        if passes_two_sample_test(matched, target, identity, factors, self.random_state):
            return True
        if self.class_shares_ is None:
            return False
        test = run_label_shift_test(
            source, target, max_samples=None, random_state=self.random_state
        )
        source_priors = compute_class_priors(source)
        prior_change = np.abs(test.class_priors - source_priors).sum() / 2
        return prior_change > MIN_PRIOR_CHANGE and test.pvalue > SIGNIFICANCE_LEVEL

    def _compute_initial_gamma(self, source: Domain, variance: float) -> float:
        if self.gamma in ("auto", "scott"):
            effective_size = compute_effective_size(source.weight)
            return float(effective_size ** (2 / (source.X.shape[1] + 4)) / (2 * variance))
        return compute_median_gamma(source.X) if isinstance(self.gamma, str) else self.gamma

    def _transform_domain(self, X: SampleMatrix, *, source: bool) -> np.ndarray:
        if source:
            return np.array(to_dense(X))
        update = (self.map_ - np.eye(len(self.map_))) @ self.components_
        result = np.empty(X.shape, X.dtype)
        for rows, chunk in iter_chunks(X, X.shape[1]):
            centered = to_dense(chunk) - self.target_mean_
            result[rows] = centered + centered @ self.components_.T @ update + self.mapped_mean_
        return result

    @property
    def A_(self) -> np.ndarray:
        update = (self.map_ - np.eye(len(self.map_))) @ self.components_
        return np.eye(update.shape[1]) + self.components_.T @ update

    @property
    def b_(self) -> np.ndarray:
        return self._transform_domain(np.zeros((1, len(self.target_mean_))), source=False)[0]


def _check_output_size(source: Domain, target: Domain) -> None:
    sample_count, feature_count = len(source) + len(target), source.X.shape[1]
    copy_count = 2 if isinstance(source.X, np.ndarray) else 3  # densifying takes one more
    check_memory(
        8 * copy_count * sample_count * feature_count,
        f"The dense output of MLRCV for {sample_count:,} samples and {feature_count:,} features",
        "Use KPCATL or SVMMMD, which keep sparse samples sparse.",
    )


def _project_domain(domain: Domain, components: np.ndarray) -> Domain:
    return replace(domain, X=CenteredMatrix(domain.X, domain.mean).matmul(components))


def _run_multistart(likelihood: Likelihood, max_iter: int, *, rotate: bool) -> SolverResult:
    """Among the near-optimal local maxima, the one nearest to a multiple of the identity."""
    likelihood = likelihood.subsample(MAX_MULTISTART_SAMPLES)
    k = likelihood.source.shape[1]
    source_radius = compute_median_radius(likelihood.source, np.zeros(k))
    scale = source_radius / compute_median_radius(likelihood.target, np.zeros(k))
    starts = _make_starts(k) if rotate else [np.eye(k + 1, k)]
    results = map_in_threads(
        lambda start: likelihood.maximize_likelihood(scale * start, max_iter, COARSE_TOLERANCE),
        starts,
        len(starts) * len(likelihood.source) * likelihood.target.size,
    )
    threshold = max(result.objective for result in results) - LIKELIHOOD_TIE_TOLERANCE
    ties = [result for result in results if result.objective >= threshold]
    return min(ties, key=lambda tie: float(np.linalg.norm(tie.coef[:-1] / scale - np.eye(k))))


def _make_starts(k: int) -> list[np.ndarray]:
    """The identity, and rotations in each plane of the leading components."""
    starts = [np.eye(k + 1, k)]
    for plane in combinations(range(min(k, ROTATED_COMPONENT_COUNT)), 2):
        for angle in np.radians(START_ANGLES):
            cos, sin = np.cos(angle), np.sin(angle)
            starts.append(np.eye(k + 1, k))
            starts[-1][np.ix_(plane, plane)] = [[cos, sin], [-sin, cos]]
    return starts


def _compute_shared_components(source: Domain, target: Domain, count: int) -> np.ndarray:
    """Principal components of the source, as columns, in the subspace where both domains vary.

    Along a direction of zero variance the determinant, and so the likelihood, is unbounded.
    """
    _, variances, components, _ = compute_pca(source.X, source.normalized_weight, count)
    target_range = target.X.max(axis=0) - target.X.min(axis=0)
    if not (len(variances) and target_range.max()):
        raise ValueError(
            f"All samples of a domain are identical (n_samples={len(source)} and {len(target)}), "
            "so MLRCV has no map to fit."
        )
    mask = variances > MIN_SOURCE_VARIANCE_RATIO * variances[0]
    variances, components = variances[mask], components[:, mask]
    whitened = _project_domain(target, components / np.sqrt(variances)).X
    ratios, directions = np.linalg.eigh(whitened.T * target.normalized_weight @ whitened)
    is_varying = ratios > MIN_TARGET_VARIANCE_RATIO * ratios[-1]
    if not is_varying.any():
        raise ValueError("The target does not vary along any principal component of the source.")
    if is_varying.all():
        return components
    # The target's span within these components, rotated to the source's principal directions.
    basis = np.linalg.qr(np.sqrt(variances)[:, None] * directions[:, is_varying])[0]
    return components @ basis @ np.linalg.eigh(basis.T * variances @ basis)[1][:, ::-1]

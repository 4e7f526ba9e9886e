"""Domain adaptation with similarity functions (Morvant, Habrard and Ayache, 2011)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from kta._utils.arrays import stack_lazily
from kta._utils.constraints import NON_NEGATIVE_REAL, POSITIVE_INTEGER, Constraints
from kta._utils.progress import show_progress
from kta._utils.threads import limit_blas_threads
from kta._utils.validation import check_number
from kta.base import Domain
from kta.base.class_priors import (
    CLASS_SHARES,
    compute_class_priors,
    resolve_class_priors,
    reweight_source,
)
from kta.kernels import Gamma, Kernel, KernelName, Landmarks
from kta.similarity.base import LandmarkClassifier
from kta.similarity.search import ParameterSearch, Trial
from kta.similarity.space import TrainingSet

# Multiples of the median gamma: a few landmarks need a higher gamma than an SVM does.
GAMMA_FACTORS = (1, 2, 4, 8, 16)
# In total variation. A feature shift alone moves the estimated priors by about this much, and
# pairing at wrong priors costs more than pairing under a mild label shift does.
MIN_PRIOR_CHANGE = 0.25


class DASF(LandmarkClassifier):
    """A sparse linear classifier over landmarks whose similarities agree between the domains.

    Source samples are paired with target samples, and each landmark is penalized for separating
    the two samples of a pair. With phi_j(x) = K(x, landmark_j), it solves ::

        min  mean_i max(0, 1 - y_i a' phi(x_i))
             + sum_j (alpha + beta mean_pairs |phi_j(x_source) - phi_j(x_target)|) |a_j|

    and iterates with phi_j <- a_j phi_j, which removes more landmarks. The parameters and the
    last iteration minimize a reverse validation risk, which needs no target label. Above 2,000
    source samples, the parameters are selected on a subsample.

    Labeled target samples join the source, and several sources are pooled. Integer weights do not
    equal repetition, since a sample is a member of at most one pair.

    Parameters
    ----------
    similarity : {"rbf", "laplacian", "linear", "poly", "sigmoid", "precomputed"} or callable, \
default="rbf"
        As in `SFClassifier`.
    alpha : float or "auto", default="auto"
        The L1 penalty. "auto" starts at 0.003 times the largest similarity, and halves `alpha`
        and `beta` together while the penalized training error can improve. It skips the halvings
        before about 2 / n_classes of those values.
    beta : float or sequence of float, default=(0.1, 0.3, 1.0)
        The coefficients of the pair term to try. 0 gives the problem of `SFClassifier`.
    normalize : bool, default=False
        Standardize each landmark's similarities over both domains, and clip them to [-1, 1].
    gamma : float or "median", default="median"
        The kernel coefficient. For "rbf" and "laplacian", "median" tries 1, 2, 4, 8 and 16 times
        the median heuristic on both domains, until the penalized training error increases.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" and "sigmoid" kernels.
    max_iter : int, default=5
        The maximum number of iterations. 1 does no reweighting.
    n_landmarks : "auto", int or None, default="auto"
        The number of candidate landmarks, as in `SFClassifier`.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, to which the source is resampled before it is paired. "source"
        assumes no label shift, as the paper does, and so does "auto" unless the estimated priors
        differ from the source's by a total variation of at least 0.25.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    landmarks_, landmark_indices_, coef_, penalties_, objective_, dual_gap_, scaling_
        As in `SFClassifier`, for the last iteration. `coef_` multiplies the original similarities.
    alpha_, beta_, gamma_, risk_ : float
        The selected parameters, and their risk.
    pair_gaps_ : ndarray of shape (n_landmarks,)
        Each landmark's mean absolute difference over the pairs, which `beta` multiplies.
    history_ : list of dict
        For each iteration with the selected parameters: its "landmarks", "coef", "scaling",
        "objective" and "risk", and the terms of the risk, each a fraction of samples:
        "source_error"; the reverse classifier's "reverse_source_error" and
        "reverse_target_error"; "pair_disagreement" and "neighbour_disagreement" between the
        labels of paired or neighboring samples; and "size_price", for the landmarks.
    trials_ : dict of ndarray
        The "gamma", "alpha", "beta", "n_landmarks" and "risk" of each setting tried.
    n_candidates_, n_iter_ : int
        The numbers of candidate landmarks and of iterations.
    classes_, class_shares_ : ndarray of shape (n_classes,)
        The classes, and the target's class priors in use.

    References
    ----------
    Morvant, Habrard and Ayache (2011). On the usefulness of similarity based projection spaces for
    transfer learning.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(30)
    >>> model = kta.DASF().adapt(Xs, ys, Xt)
    >>> model.score(Xt, yt) > 0.95, len(model.landmarks_) < 20
    (True, True)
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **LandmarkClassifier._parameter_constraints,
        "beta": [NON_NEGATIVE_REAL, "array-like"],
        "max_iter": [POSITIVE_INTEGER],
        "class_shares": CLASS_SHARES,
    }

    def __init__(
        self,
        similarity: KernelName = "rbf",
        *,
        alpha: float | str = "auto",
        beta: float | Sequence[float] = (0.1, 0.3, 1.0),
        normalize: bool = False,
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        max_iter: int = 5,
        n_landmarks: Landmarks = "auto",
        class_shares: Any = "auto",
        verbose: bool = False,
    ) -> None:
        self.similarity = similarity
        self.alpha = alpha
        self.beta = beta
        self.normalize = normalize
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.max_iter = max_iter
        self.n_landmarks = n_landmarks
        self.class_shares = class_shares
        self.verbose = verbose

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Compute the decision function of each iteration in `history_`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Yields
        ------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        X = self._validate_samples(X)
        for stage in self.history_:
            yield self._compute_scores(X, stage["landmarks"], stage["coef"], stage["scaling"])

    def _fit(self, source: Domain, target: Domain) -> None:
        betas = self._validate_betas()
        priors = self.class_shares_ = self._resolve_priors(source, target)
        has_label_shift = reweight_source(source, priors) is not source
        training_set = self._make_training_set(source, target, priors if has_label_shift else None)
        kernels = self._list_kernels(source, target)
        search = ParameterSearch(self.alpha, betas, self.normalize, self.max_iter)
        with (
            limit_blas_threads(),
            show_progress(self.verbose, "DASF", len(kernels) * len(betas) + 1) as progress,
        ):
            subsample = training_set.subsample_for_search()
            trials = search.run_trials(subsample, kernels, progress)
            best = min(trials, key=lambda trial: trial.risk)
            if subsample is not training_set:
                best = search.refit_trial(best, training_set)
        model = best.iterates[-1].model
        self._store_model(model, training_set, best.kernel, best.scaling)
        self.alpha_, self.beta_, self.risk_ = best.alpha, best.beta, best.risk
        self.pair_gaps_, self.n_iter_ = best.pair_differences[model.support], len(best.iterates)
        self.history_ = _tabulate_iterates(best, training_set)
        self.trials_ = _tabulate_trials(trials)

    def _resolve_priors(self, source: Domain, target: Domain) -> np.ndarray | None:
        priors = resolve_class_priors(self.class_shares, source, target)
        if priors is None or not (
            isinstance(self.class_shares, str) and self.class_shares == "auto"
        ):
            return priors
        source_priors = compute_class_priors(source)
        is_small_change = np.abs(priors - source_priors).sum() / 2 < MIN_PRIOR_CHANGE
        return source_priors if is_small_change else priors

    def _validate_betas(self) -> list[float]:
        betas: list[Any] = list(np.ravel(np.asarray(self.beta, object)))
        for beta in betas or [self.beta]:
            check_number(beta, "beta (or each entry of it)", zero=True)
        return [float(beta) for beta in betas]

    def _list_kernels(self, source: Domain, target: Domain) -> list[Kernel | None]:
        kernel = self._build_kernel(self.gamma, stack_lazily(source.X, target.X))
        if kernel and self.gamma == "median" and self.similarity in ("rbf", "laplacian"):
            return [replace(kernel, gamma=factor * kernel.gamma) for factor in GAMMA_FACTORS]
        return [kernel]


def _tabulate_iterates(trial: Trial, training_set: TrainingSet) -> list[dict[str, Any]]:
    return [
        {
            "landmarks": training_set.landmarks[iterate.model.support],
            "coef": iterate.model.coef,
            "scaling": None if trial.scaling is None else trial.scaling[iterate.model.support],
            "objective": iterate.model.objective,
            "risk": iterate.risk,
            **iterate.terms._asdict(),
        }
        for iterate in trial.iterates
    ]


def _tabulate_trials(trials: list[Trial]) -> dict[str, np.ndarray]:
    return {
        "gamma": np.array([trial.kernel.gamma if trial.kernel else np.nan for trial in trials]),
        "alpha": np.array([trial.alpha for trial in trials]),
        "beta": np.array([trial.beta for trial in trials]),
        "n_landmarks": np.array([len(trial.iterates[-1].model.support) for trial in trials]),
        "risk": np.array([trial.risk for trial in trials]),
    }

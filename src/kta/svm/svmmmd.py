"""The SVM under the constraint that the projected MMD is zero."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from kta._utils.constraints import RANDOM_STATE, Constraints
from kta._utils.progress import ignore_progress
from kta._utils.sampling import select_sample_indices
from kta.base import Domain
from kta.kernels import (
    Gamma,
    KernelName,
    Landmarks,
    compute_neighbor_agreement,
    find_nearest_neighbors,
)
from kta.svm.mean_matching import MeanMatchingClassifier
from kta.svm.one_vs_one import OneVsOneModel
from kta.svm.problem import Problem

AGREEMENT_SAMPLES = 500  # the neighbor search is quadratic
AGREEMENT_NEIGHBORS = 10
AGREEMENT_TOLERANCE = 0.1  # in Cohen's kappa; equally accurate models differ by less


class SVMMMD(MeanMatchingClassifier):
    """An SVM whose mean decision value is the same on both domains.

    It solves the problem of `SVM` subject to (Chen, 2018, section 4.3.3) ::

        <w, sum_c prior_c mean_{source class c} phi(x) - mean_target phi(x)> = 0

    Labeled target samples are added to the source, and sources are pooled. Integer weights equal
    repeated samples, except in the estimates of `gamma` and the priors, which use subsamples.

    Parameters
    ----------
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target class priors. "source" is the published method, which assumes no label shift.
        "estimate" attributes as much of the shift as it can to the priors. "auto" departs from
        that estimate where the target shows that the features moved instead, and keeps the
        source's priors if the estimate increases the objective by over 1%. It does not adapt if
        the remaining mean difference is within sampling noise, or if the constraint makes the
        predictions of neighboring target samples disagree. An array follows the order of
        `classes_`.
    C : float, default=1.0
        The weight of the hinge loss, relative to the regularization.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid"} or callable, default="rbf"
        The kernel function, as in `gram`.
    gamma : "median" or float, default="median"
        The kernel coefficient. "median" is the median heuristic on both domains.
    degree : int, default=3
        The degree of "poly".
    coef0 : float, default=1.0
        The constant term of "poly" and "sigmoid".
    class_weight : dict, "balanced" or None, default=None
        A factor on C for each class.
    probability : bool, default=False
        Enable `predict_proba`, at the cost of five more fits.
    tol : float, default=1e-3
        The solver's stopping tolerance, as in `SVM`.
    max_iter : int or None, default=None
        The solver's iteration limit, as in `SVM`.
    cache_size : float, default=256
        The size of the kernel cache, in MiB.
    n_landmarks : "auto", int or None, default="auto"
        None is exact. "auto" is exact up to 100,000 pooled samples, and above that chooses by
        estimated cost, as in `SVM`. A Dask array of over 256 MiB always uses landmarks.
    random_state : int, Generator, RandomState or None, default=0
        Has no effect: the fit is deterministic.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    class_shares_ : ndarray of shape (n_classes,)
        The target class priors that were used.
    classes_, gamma_, support_, dual_coef_, intercept_, objective_, n_iter_, n_landmarks_
        These and the other fitted attributes are as in `SVM`.

    References
    ----------
    Chen, doctoral thesis, 2018.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("iris2")
    >>> model = kta.SVMMMD().adapt(Xs, ys, Xt)
    >>> model.score(Xt, yt) > 0.9 > kta.SVM().fit(Xs, ys).score(Xt, yt)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **MeanMatchingClassifier._parameter_constraints,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        *,
        class_shares: Any = "auto",
        C: float = 1.0,
        kernel: KernelName = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        tol: float = 1e-3,
        max_iter: int | None = None,
        cache_size: float = 256,
        n_landmarks: Landmarks = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.class_shares = class_shares
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.probability = probability
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.verbose = verbose

    def _train(
        self, problem: Problem, source: Domain, target: Domain
    ) -> tuple[Problem, OneVsOneModel]:
        constrained, model = self._match_means(problem, source, target, strength=np.inf)
        if not self._is_auto() or constrained is problem or len(target) == 1:
            return constrained, model
        X = target.X[select_sample_indices(target.X, AGREEMENT_SAMPLES)]
        neighbors = find_nearest_neighbors(X, AGREEMENT_NEIGHBORS)

        def compute_agreement(model: OneVsOneModel) -> float:
            labels = model.predict_class_indices(self._get_kernel(), X)
            return compute_neighbor_agreement(labels, neighbors)

        # Kappa is at most 1, so above this no unadapted SVM could be preferred.
        if (required_agreement := compute_agreement(model) + AGREEMENT_TOLERANCE) < 1:
            unadapted = replace(problem, progress=ignore_progress).solve(start=model)
            if compute_agreement(unadapted) > required_agreement:
                return problem, unadapted
        return constrained, model

"""The large-margin transductive SVM, which penalizes the projected MMD."""

from typing import Any, ClassVar

from kta._utils.constraints import NON_NEGATIVE_REAL, Constraints
from kta.base import Domain
from kta.kernels import Gamma, KernelName, Landmarks
from kta.svm.mean_matching import MeanMatchingClassifier
from kta.svm.one_vs_one import OneVsOneModel
from kta.svm.problem import Problem


class LMSVM(MeanMatchingClassifier):
    """An SVM with a penalty on the difference between the domains' mean decision values.

    It adds to the objective of `SVM` (Quanz and Huan, 2009; Chen, 2018, equation 4.2) ::

        mmd_penalty * <w, sum_c prior_c mean_{source class c} phi(x) - mean_target phi(x)>^2

    Labeled target samples are added to the source, and sources are pooled. Integer weights equal
    repeated samples, except in the estimates of `gamma` and the priors, which use subsamples.

    Parameters
    ----------
    mmd_penalty : float, default=1.0
        The papers' lambda. 0 gives `SVM`, and a large value `SVMMMD`.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target class priors. "source" is the published method, which assumes no label shift.
        "estimate" attributes as much of the shift as it can to the priors. "auto" departs from
        that estimate where the target shows that the features moved instead, and keeps the
        source's priors if the estimate increases the objective by over 1%. It does not adapt if
        the remaining mean difference is within sampling noise. An array follows the order of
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
    Quanz and Huan, "Large margin transductive transfer learning", 2009.

    Chen, doctoral thesis, 2018.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("iris2")
    >>> model = kta.LMSVM(mmd_penalty=100).adapt(Xs, ys, Xt)
    >>> model.score(Xt, yt) > 0.9 > kta.SVM().fit(Xs, ys).score(Xt, yt)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **MeanMatchingClassifier._parameter_constraints,
        "mmd_penalty": [NON_NEGATIVE_REAL],
    }

    def __init__(
        self,
        *,
        mmd_penalty: float = 1.0,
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
        verbose: bool = False,
    ) -> None:
        self.mmd_penalty = mmd_penalty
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
        self.verbose = verbose

    def _train(
        self, problem: Problem, source: Domain, target: Domain
    ) -> tuple[Problem, OneVsOneModel]:
        return self._match_means(problem, source, target, self.mmd_penalty)

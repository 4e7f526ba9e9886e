"""The transductive SVM."""

from typing import Any, ClassVar

import numpy as np

from kta._solvers.self_training import PairSVM, anneal_target_labels
from kta._utils.constraints import POSITIVE_REAL, Constraints, StrOptions
from kta.kernels import Gamma, KernelName
from kta.svm.transductive import ClassPair, TransductiveClassifier


class TSVM(TransductiveClassifier):
    """An SVM that also optimizes the target's labels, so its boundary avoids the target's clusters.

    With the number of target samples in each class fixed, it seeks ::

        min  |w|^2 / 2 + C sum_source hinge(y_i f(x_i)) + C target_cost sum_target hinge(y_j f(x_j))

    The target's C doubles seven times up to its final value. At each value, pairs of opposite
    labels are swapped, many at once, while that decreases the objective. It takes at most
    100,000 samples.

    Labeled target samples are added to the source, and sources are pooled. Integer weights scale
    C but differ from repetition, since the class counts and the swaps treat each sample as one.

    Parameters
    ----------
    target_cost : float, default=1.0
        The factor on C for the target samples.
    class_shares : {"predicted", "source"}, default="predicted"
        The target class priors: those that the source's SVM predicts, or those of the source.
        "source" is the published method, which assumes no label shift.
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
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        Indices into the source samples of non-zero weight, followed by the target samples. Target
        samples are grouped by the class that the source's SVM predicted.
    classes_, gamma_, dual_coef_, intercept_, objective_, n_iter_
        These and the other fitted attributes are as in `SVM`.

    References
    ----------
    Joachims, "Transductive inference for text classification using support vector
    machines", 1999.

    Sindhwani and Keerthi, "Large scale semi-supervised linear SVMs", 2006.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(30, random_state=0)
    >>> model = kta.TSVM(gamma=2).adapt(Xs, ys, Xt)
    >>> model.score(Xt, yt) > kta.SVM(gamma=2).fit(Xs, ys).score(Xt, yt)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **TransductiveClassifier._parameter_constraints,
        "target_cost": [POSITIVE_REAL],
        "class_shares": [StrOptions({"predicted", "source"})],
    }

    def __init__(
        self,
        *,
        target_cost: float = 1.0,
        class_shares: str = "predicted",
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
        verbose: bool = False,
    ) -> None:
        self.target_cost = target_cost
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
        self.verbose = verbose

    def _self_train(self, svm: PairSVM, pair: ClassPair) -> None:
        y, target = np.asarray(svm.y), np.flatnonzero(pair.y == 0)
        scores = svm.fit(pair.sample_C)[target]
        is_positive = scores > 0 if self.class_shares == "predicted" else y[y != 0] > 0
        y[target] = -1
        y[target[np.argsort(-scores)[: round(is_positive.mean() * len(target))]]] = 1
        anneal_target_labels(svm, pair.sample_C, self.target_cost, self.tol)

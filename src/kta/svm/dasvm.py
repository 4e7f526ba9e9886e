"""The domain adaptation SVM."""

import warnings
from math import ceil
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kta._solvers.self_training import PairSVM, SourceReplacement
from kta._utils.constraints import POSITIVE_INTEGER, POSITIVE_REAL, Constraints
from kta.base import Domain
from kta.base.class_priors import CLASS_SHARES, resolve_class_priors
from kta.kernels import Gamma, KernelName
from kta.svm.one_vs_one import OneVsOneModel
from kta.svm.problem import Problem
from kta.svm.transductive import ClassPair, TransductiveClassifier

DEFAULT_BATCH_COUNT = 40  # bounds the number of refits, whatever the sample count
SCORE_RESOLUTION = 10  # times tol, which bounds the solver's error in a decision value


class DASVM(TransductiveClassifier):
    """An SVM that replaces its source samples with pseudo-labeled target samples, in batches.

    Each iteration trains an SVM, and then, on each side of its boundary,

    - labels the `batch_size` target samples that are inside the margin and nearest its edge;
    - removes as many source samples, those farthest from the boundary;
    - unlabels the target samples whose predicted class has changed.

    It stops when no more source samples can be removed and few target labels change. It takes at
    most 100,000 samples.

    Labeled target samples are added to the source, and sources are pooled. Integer weights scale
    C but differ from repetition, since a batch counts each sample once.

    Parameters
    ----------
    batch_size : int or None, default=None
        The paper's rho. None is 1/40 of the target samples, or of the source samples when no
        unlabeled target sample is inside the margin.
    first_cost : float, default=0.5
        The initial factor on C for a pseudo-labeled sample, and the final one for a source sample.
    last_cost : float, default=1.0
        The final factor on C for a pseudo-labeled sample.
    n_steps : int, default=20
        The paper's gamma: the iterations over which the factors change, quadratically.
    stop_share : float, default=0.03
        The paper's beta: the fraction of target labels that may change in the last iteration.
    replace_dropped : bool, default=True
        Remove a source sample only if a target sample on its side is labeled in its place, outside
        the margin if none is left inside. The paper does not, so it can end with very few samples.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target class priors, as in `SVMMMD`. The batches are divided between the two sides by
        the mean of these priors and the predicted class frequencies. "source" is the published
        method, whose equal batches move the boundary into the larger class.
    C : float, default=3.0
        The weight of the hinge loss. It is higher than in `SVM`, since strong regularization biases
        a small training set toward its larger class, and the iterations amplify the bias.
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
    class_shares_ : ndarray of shape (n_classes,)
        The target class priors.
    support_ : ndarray of shape (n_SV,)
        Indices into the source samples of non-zero weight, followed by the target samples. Target
        samples are grouped by the class that the source's SVM predicted.
    classes_, gamma_, dual_coef_, intercept_, objective_, n_iter_
        These and the other fitted attributes are as in `SVM`.

    References
    ----------
    Bruzzone and Marconcini, "Domain adaptation problems: a DASVM classification technique
    and a circular validation strategy", 2010.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(30, random_state=0)
    >>> model = kta.DASVM(gamma=2).adapt(Xs, ys, Xt)
    >>> model.score(Xt, yt) > kta.SVM(gamma=2).fit(Xs, ys).score(Xt, yt)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **TransductiveClassifier._parameter_constraints,
        "batch_size": [POSITIVE_INTEGER, None],
        "first_cost": [POSITIVE_REAL],
        "last_cost": [POSITIVE_REAL],
        "n_steps": [POSITIVE_INTEGER],
        "stop_share": [POSITIVE_REAL],
        "replace_dropped": ["boolean"],
        "class_shares": CLASS_SHARES,
    }
    probability = False  # source labels cannot calibrate a model of the target alone

    def __init__(
        self,
        *,
        batch_size: int | None = None,
        first_cost: float = 0.5,
        last_cost: float = 1.0,
        n_steps: int = 20,
        stop_share: float = 0.03,
        replace_dropped: bool = True,
        class_shares: Any = "auto",
        C: float = 3.0,
        kernel: KernelName = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-3,
        max_iter: int | None = None,
        cache_size: float = 256,
        verbose: bool = False,
    ) -> None:
        self.batch_size = batch_size
        self.first_cost = first_cost
        self.last_cost = last_cost
        self.n_steps = n_steps
        self.stop_share = stop_share
        self.replace_dropped = replace_dropped
        self.class_shares = class_shares
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.verbose = verbose

    def _train(
        self, problem: Problem, source: Domain, target: Domain
    ) -> tuple[Problem, OneVsOneModel]:
        self.class_shares_ = resolve_class_priors(self.class_shares, source, target)
        return super()._train(problem, source, target)

    def _self_train(self, svm: PairSVM, pair: ClassPair) -> None:
        scores = svm.fit(pair.sample_C)[pair.y == 0]
        batch_sizes = self._compute_batch_sizes(pair.classes, scores)
        source_count = len(pair.y) - len(scores)
        schedule = {
            "first_cost": self.first_cost,
            "last_cost": self.last_cost,
            "n_steps": self.n_steps,
            "stop_share": self.stop_share,
            "replace_dropped": self.replace_dropped,
            "negative_batch_size": batch_sizes[-1],
            "positive_batch_size": batch_sizes[1],
            "source_batch_size": self.batch_size or ceil(source_count / DEFAULT_BATCH_COUNT),
            "resolution": 1 / ceil(1 / SCORE_RESOLUTION / self.tol),
        }
        if not SourceReplacement(svm, schedule).run(pair.sample_C):
            warnings.warn(
                f"DASVM's pseudo-labels did not converge at stop_share={self.stop_share}. "
                "Increase stop_share.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _compute_batch_sizes(self, classes: np.ndarray, scores: np.ndarray) -> dict[int, int]:
        """The number of target samples to label on each side, given their initial `scores`."""
        size, fraction = self.batch_size or len(scores) / DEFAULT_BATCH_COUNT, 0.5
        if not (isinstance(self.class_shares, str) and self.class_shares == "source"):
            # The priors describe the whole target, and a pair has only its predicted samples.
            assert self.class_shares_ is not None
            priors, fraction = self.class_shares_[classes], float(np.mean(scores > 0))
            if priors.any():
                fraction = (fraction + priors[1] / priors.sum()) / 2
        return {1: ceil(2 * size * fraction) or 1, -1: ceil(2 * size * (1 - fraction)) or 1}

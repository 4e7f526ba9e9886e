"""The adaptation-regularized SVM."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from kta._utils.arrays import Samples, stack_lazily
from kta._utils.constraints import NON_NEGATIVE_REAL, POSITIVE_INTEGER, RANDOM_STATE, Constraints
from kta._utils.progress import ignore_progress
from kta._utils.validation import check_memory
from kta.base import Domain
from kta.base.class_priors import CLASS_SHARES, compute_training_weight, resolve_class_priors
from kta.base.domains import make_class_difference_weights
from kta.kernels import AnyKernel, Gamma, KernelName, Landmarks, make_kernel
from kta.svm.base import (
    DEFAULT_LANDMARK_COUNT,
    MAX_EXACT_SAMPLES,
    MarginClassifier,
    make_svm_problem,
)
from kta.svm.cost_model import CostModel
from kta.svm.laplacian_penalty import (
    MAX_EXACT_GRAPH_SAMPLES,
    add_laplacian_penalty,
)
from kta.svm.mean_matching import make_difference_weights
from kta.svm.one_vs_one import OneVsOneModel
from kta.svm.problem import Problem, is_positive_definite

# Up to here "auto" solves the dual at any cost. It is lower than in SVM, since the rounds repeat
# the quadratic passes.
MIN_LANDMARK_SAMPLES = 50_000


class ARSVM(MarginClassifier):
    """An SVM that matches the class-conditional means, and is smooth along a neighbor graph.

    It adds to the objective of `SVM` (Long et al., 2014; Chen, 2018, section 4.3) ::

        mmd_penalty * (<w, d>^2 + sum_c <w, d_c>^2) + graph_penalty * f' L f

    where d is the difference of the domains' means in feature space, d_c that of the means of
    class c, f the decision values of the pooled samples, and L the Laplacian of their neighbor
    graph over its mean degree. The target's pseudo-labels come from the constraint <w, d> = 0 at
    first, and then from the previous iteration.

    Labeled target samples are added to the source, and sources are pooled. With a graph penalty,
    integer weights differ from repetition, since copies of a sample are each other's neighbors.

    Parameters
    ----------
    mmd_penalty : float, default=100.0
        The paper's lambda, over twice its sigma.
    graph_penalty : float, default=0.3
        The paper's gamma, over twice its sigma.
    n_neighbors : int, default=10
        The neighbors of each sample in the graph. Unless ``n_landmarks=None``, it has at most
        10,000 nodes.
    n_rounds : int, default=5
        The maximum number of iterations. They stop once the pseudo-labels no longer change.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target class priors in d, as in `SVMMMD`. The class weights in the hinge loss also move
        a quarter of the way toward them. "source" is the published method.
    C : float, default=3.0
        The weight of the hinge loss. It is higher than in `SVM`, since the penalties regularize.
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
        None is exact. Above 50,000 pooled samples, "auto" uses landmarks once their estimated cost
        is lower. Above 700 samples, it applies the graph penalty to the projection of w on 500
        landmarks, if they span 90% of the kernel's trace. Otherwise the penalty is exact up to
        5,000 samples, and has up to 2,000 landmarks above. For a kernel that may be indefinite,
        the whole fit uses 2,000 landmarks above 5,000 samples (100,000 with ``graph_penalty=0``).
    random_state : int, Generator, RandomState or None, default=0
        Has no effect: the fit is deterministic.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_rounds_ : int
        The number of iterations that were run.
    class_shares_ : ndarray of shape (n_classes,)
        The target class priors that were used.
    classes_, gamma_, support_, dual_coef_, intercept_, objective_, n_iter_, n_landmarks_
        These and the other fitted attributes are as in `SVM`.

    References
    ----------
    Long, Wang, Ding, Pan and Yu, "Adaptation regularization: a general framework for
    transfer learning", 2014.

    Chen, doctoral thesis, 2018.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("digits")
    >>> model = kta.ARSVM().adapt(Xs, ys, Xt)
    >>> model.score(Xt, yt) > 0.9 > kta.SVM().fit(Xs, ys).score(Xt, yt)
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **MarginClassifier._parameter_constraints,
        "mmd_penalty": [NON_NEGATIVE_REAL],
        "graph_penalty": [NON_NEGATIVE_REAL],
        "n_neighbors": [POSITIVE_INTEGER],
        "n_rounds": [POSITIVE_INTEGER],
        "class_shares": CLASS_SHARES,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        *,
        mmd_penalty: float = 100.0,
        graph_penalty: float = 0.3,
        n_neighbors: int = 10,
        n_rounds: int = 5,
        class_shares: Any = "auto",
        C: float = 3.0,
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
        self.mmd_penalty = mmd_penalty
        self.graph_penalty = graph_penalty
        self.n_neighbors = n_neighbors
        self.n_rounds = n_rounds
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

    def _build_problem(self, source: Domain, target: Domain, fields: dict[str, Any]) -> Problem:
        is_large = len(source) + len(target) > MIN_LANDMARK_SAMPLES
        if not (is_large and self.n_landmarks == "auto") or self._has_exact_penalty():
            return super()._build_problem(source, target, fields)
        X = stack_lazily(source.X, target.X)
        exact = make_kernel(self.kernel, self.gamma, self.degree, self.coef0, X)
        costs = CostModel(exact, source.X, source.encoded_labels, fields["sample_C"], X)
        kernel = costs.select_kernel(DEFAULT_LANDMARK_COUNT, MIN_LANDMARK_SAMPLES)
        return make_svm_problem(kernel, X, self._gram_pass_count, self.cache_size * 2**20, fields)

    def _build_kernel(self, X: Samples, max_exact_samples: int = MAX_EXACT_SAMPLES) -> AnyKernel:
        if not (self.graph_penalty and self._has_exact_penalty()):
            return super()._build_kernel(X, max_exact_samples)
        if self.n_landmarks is None:
            check_memory(
                16 * X.shape[0] ** 2,
                f"The graph penalty on {X.shape[0]:,} samples with n_landmarks=None",
                'Use n_landmarks="auto", or graph_penalty=0.',
            )
        return super()._build_kernel(X, MAX_EXACT_GRAPH_SAMPLES)

    def _has_exact_penalty(self) -> bool:
        return self.n_landmarks is None or not is_positive_definite(self.kernel, self.coef0)

    def _train(
        self, problem: Problem, source: Domain, target: Domain
    ) -> tuple[Problem, OneVsOneModel]:
        priors: Any = resolve_class_priors(self.class_shares, source, target)
        self.class_shares_, progress = priors, problem.progress
        sample_C = problem.sample_C * (compute_training_weight(source, priors) / source.weight)
        base_problem = replace(problem, sample_C=sample_C, progress=ignore_progress)
        if self.graph_penalty:
            base_problem = add_laplacian_penalty(
                base_problem,
                self.n_neighbors,
                self.graph_penalty,
                is_exact=self._has_exact_penalty(),
            )
        marginal_weights = make_difference_weights(source, target, priors)
        mean_differences = base_problem.compute_directions(marginal_weights)
        model = base_problem.add_direction_penalty(mean_differences, np.inf).solve()

        pseudo_labels, self.n_rounds_ = np.empty(0), 0
        while self.n_rounds_ < self.n_rounds:
            progress(1 / (self.n_rounds + 1))
            previous_labels = pseudo_labels
            pseudo_labels = model.predict_class_indices(self._get_kernel(), target.X)
            if np.array_equal(previous_labels, pseudo_labels):
                break
            conditional_weights = make_class_difference_weights(source, target, pseudo_labels)
            weights = np.hstack([marginal_weights, conditional_weights])
            mean_differences = base_problem.compute_directions(weights)
            problem = base_problem.add_direction_penalty(mean_differences, self.mmd_penalty)
            model = problem.solve(start=model)
            self.n_rounds_ += 1
        return problem, model

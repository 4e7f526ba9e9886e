"""Joint distribution adaptation."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import Tags

from kta._solvers.transfer_components import TransferProblem
from kta._utils.constraints import POSITIVE_INTEGER, Constraints
from kta._utils.progress import show_progress
from kta._utils.sampling import compute_canonical_order, subsample_by_group
from kta.base import Domain
from kta.base.domains import make_class_difference_weights
from kta.base.moment_matching import DomainPair
from kta.base.sample_weight import fit_with_weights
from kta.kernels import Gamma, KernelName, Landmarks
from kta.subspace.tca import TCA

FREQUENCY_TOLERANCE = 0.1  # about the error of estimated class priors under a natural shift
MAX_CLASS_PRIOR = 0.85  # above it, errors dominate the pseudo-labels of the other classes
LABEL_CHANGE_TOLERANCE = 1e-3  # a smaller fraction of the target barely moves the class means
# Pseudo-labels only estimate class means, and the default SVM's cost is quadratic in its samples.
MAX_TRAINING_SAMPLES = 10_000
MIN_CLASS_SAMPLES = 100


class JDA(TCA):
    """Joint distribution adaptation: `TCA` that also matches the means of each class.

    The first iteration is TCA. In each later one the estimator pseudo-labels the target, and M
    becomes ::

        n_classes e e' + sum_c e_c e_c'

    scaled to unit Frobenius norm, where e_c takes class c's source mean minus its target mean.
    A class with no pseudo-labeled target sample has no term. Known target labels replace
    their pseudo-labels.

    Under label shift, wrong pseudo-labels reinforce themselves until one class absorbs the others.
    So unless ``class_shares="source"``, an iteration is discarded, and the fit ends, if a class
    grows beyond both its target prior and its frequency in the first iteration. A target that is
    nearly all one class gets only the first iteration.

    Each of several sources adds its own marginal term to M. Labeled target samples join the
    training set. Integer weights equal repetition only with ``class_shares="source"`` and
    ``shrinkage=0``, since the estimates of sampling noise count each sample once.

    Parameters
    ----------
    estimator : classifier, default=None
        Pseudo-labels the target in each iteration, and predicts. None is `SVM`; the paper uses
        ``KNeighborsClassifier(1)``. With None, the SVM that pseudo-labels trains on a stratified
        subsample of about 10,000 source samples, and the one that predicts on all of them.
    n_iter : int, default=10
        The maximum number of iterations. They stop once under 0.1% of the pseudo-labels change.
    n_components, mu, unit_rows, kernel, gamma, degree, coef0, n_landmarks, class_shares, shrinkage
        As in `TCA`, with the same defaults, but ``n_iter > 1`` lowers the 4,500 to 3,200.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_iter_ : int
        The number of iterations run. The other attributes are those of `TCA`.

    References
    ----------
    Long, Wang, Ding, Sun and Yu (2013). Transfer feature learning with joint distribution
    adaptation.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.make_rotated_moons(10)
    >>> kta.JDA().adapt(Xs, ys, Xt).score(Xt, yt) > 0.9
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **TCA._parameter_constraints,
        "n_iter": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_components: int | None = None,
        mu: float = 1.0,
        n_iter: int = 10,
        unit_rows: bool = False,
        kernel: KernelName | None = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: Landmarks = "auto",
        class_shares: Any = "auto",
        shrinkage: float | str = "auto",
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.mu = mu
        self.n_iter = n_iter
        self.unit_rows = unit_rows
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.class_shares = class_shares
        self.shrinkage = shrinkage
        self.estimator = estimator
        self.verbose = verbose

    def _fit_maps(self, pooled: DomainPair, by_source: dict[int, DomainPair]) -> None:
        if not (is_classifier(self) and is_classifier(self._get_estimator())):
            raise ValueError(
                f"JDA matches classes, so estimator must be a classifier, not {self.estimator!r}. "
                "Use TCA."
            )
        source, target = pooled.source, pooled.target
        with show_progress(self.verbose, "JDA", self.n_iter) as progress:
            problem = self._make_problem(source, target, self.n_iter, progress)
            marginal, marginal_factors = self._make_marginal_contrasts(pooled, by_source)
            components = self._fit_components(problem, pooled, marginal, marginal_factors)
            self.n_iter_ = 1
            priors = self.class_shares_ if self._corrects_label_shift() else None
            if self.n_iter == 1 or (priors is not None and priors.max() > MAX_CLASS_PRIOR):
                return
            predict_labels = partial(
                self._predict_pseudo_labels, problem, *self._subsample_source(source), target
            )
            labels = predict_labels(components)
            count_classes = partial(
                np.bincount, weights=target.normalized_weight, minlength=len(source.classes)
            )
            limits = np.inf if priors is None else np.maximum(count_classes(labels), priors)
            while self.n_iter_ < self.n_iter:
                previous_solution, previous_labels = (self.eigenvalues_, self.axes_), labels
                conditional = make_class_difference_weights(source, target, labels)
                contrasts = np.hstack([np.sqrt(len(source.classes)) * marginal, conditional])
                factors = np.append(marginal_factors, np.ones(conditional.shape[1]))
                components = self._fit_components(problem, pooled, contrasts, factors)
                labels = predict_labels(components)
                if (count_classes(labels) > limits + FREQUENCY_TOLERANCE).any():
                    self.eigenvalues_, self.axes_ = previous_solution
                    break
                self.n_iter_ += 1
                progress(1)
                if target.normalized_weight @ (labels != previous_labels) < LABEL_CHANGE_TOLERANCE:
                    break

    def _subsample_source(self, source: Domain) -> tuple[Domain, np.ndarray]:
        """The training set for pseudo-labels, with the source's class priors, and its indices."""
        if self.estimator is not None or len(source) <= MAX_TRAINING_SAMPLES:
            return source, np.arange(len(source))
        labels, fraction = source.encoded_labels, MAX_TRAINING_SAMPLES / len(source)
        counts = np.bincount(labels)
        sizes = np.minimum(np.maximum((fraction * counts).astype(int), MIN_CLASS_SAMPLES), counts)
        indices = np.sort(subsample_by_group(compute_canonical_order(source.X), labels, sizes))
        weight = source.weight[indices] * (fraction * counts / sizes)[labels[indices]]
        return replace(source.subset(indices), weight=weight), indices

    def _predict_pseudo_labels(
        self,
        problem: TransferProblem,
        source: Domain,
        indices: np.ndarray,
        target: Domain,
        components: np.ndarray,
    ) -> np.ndarray:
        """The encoded labels of the target under the current components, or its known labels."""
        assert source.y is not None
        if (embedding := problem.embed_stored_samples(components)) is not None:
            embedding = self._normalize_rows(embedding).astype(source.X.dtype, copy=False)
            Zs, Zt = embedding[indices], embedding[-len(target) :]
        else:
            Zs = self._embed_samples(source.X, source=True)
            Zt = self._embed_samples(target.X, source=False)
        estimator = clone(self._get_estimator())
        predicted = fit_with_weights(estimator, Zs, source.y, source.weight, "JDA").predict(Zt)
        labels = np.searchsorted(source.classes, predicted)
        if target.labeled_mask is not None and target.known_labels is not None:
            is_shared = np.isin(target.known_labels, source.classes)
            indices = np.flatnonzero(target.labeled_mask)[is_shared]
            labels[indices] = np.searchsorted(source.classes, target.known_labels[is_shared])
        return labels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

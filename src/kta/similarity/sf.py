"""The sparse linear classifier over similarities (Balcan, Blum and Srebro, 2008)."""

from dataclasses import fields

import numpy as np
from sklearn.utils import Tags

from kta._utils.progress import ProgressCallback, show_progress
from kta._utils.threads import limit_blas_threads
from kta.base import Domain
from kta.kernels import Gamma, KernelName, Landmarks
from kta.similarity.base import LandmarkClassifier
from kta.similarity.one_vs_rest import (
    MAX_AUTO_ALPHA,
    MAX_HALVINGS,
    OneVsRestProblem,
    SparseLinearModel,
)


class SFClassifier(LandmarkClassifier):
    """A sparse linear classifier over the similarities to landmarks, for any similarity K.

    With phi_j(x) = K(x, landmark_j), and the source samples as candidate landmarks, it solves ::

        min  mean_i max(0, 1 - y_i a' phi(x_i)) + alpha |a|_1

    More than two classes are solved one-vs-rest. ``fit(X, y)`` works as in scikit-learn; `adapt`
    uses the unlabeled target samples only for ``normalize=True``. Labeled target samples join
    the source, and several sources are pooled. With a numeric `alpha` and `gamma`, integer weights
    equal repetition; the automatic values count each sample once.

    Parameters
    ----------
    similarity : {"rbf", "laplacian", "linear", "poly", "sigmoid", "precomputed"} or callable, \
default="rbf"
        It need be neither symmetric nor positive definite. A callable takes samples and
        landmarks, in that order, and returns their similarity matrix. With "precomputed", X has
        a column for each candidate landmark.
    alpha : float or "auto", default="auto"
        The L1 penalty. "auto" halves it from about 0.006 / n_classes times the largest similarity,
        and selects the model with the fewest training errors, counting one more for each sample on
        the margin of its class. Above 2,000 samples it selects on a subsample.
    normalize : bool, default=False
        Standardize each landmark's similarities over both domains, and clip them to [-1, 1].
    gamma : float or "median", default="median"
        The kernel coefficient. "median" is the median heuristic on the source samples.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" and "sigmoid" kernels.
    n_landmarks : "auto", int or None, default="auto"
        The number of candidate landmarks. None is all. "auto" is all up to 5,000 samples, then
        25 million / n_samples, and at least 500.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    landmarks_ : {ndarray, sparse matrix} of shape (n_landmarks, n_features)
        The source samples with a non-zero coefficient; for "precomputed", their column indices.
    landmark_indices_ : ndarray of shape (n_landmarks,)
        Their indices among the source samples, or among the columns.
    coef_, penalties_ : ndarray of shape (1, n_landmarks) or (n_classes, n_landmarks)
        The coefficients, and the L1 penalty of each.
    objective_, dual_gap_ : float
        The objective value and the duality gap, summed over the classes.
    scaling_ : ndarray of shape (n_landmarks, 2) or None
        The mean and standard deviation that `normalize` applies.
    alpha_, gamma_ : float
        The values in use.
    n_candidates_ : int
        The number of candidate landmarks.
    classes_ : ndarray of shape (n_classes,)

    References
    ----------
    Balcan, Blum and Srebro (2008). Improved guarantees for learning via similarity functions.

    Examples
    --------
    >>> import kta
    >>> X, y, _, _ = kta.datasets.make_rotated_moons(0)
    >>> model = kta.SFClassifier().fit(X, y)
    >>> model.score(X, y) > 0.95, len(model.landmarks_) < 20
    (True, True)
    """

    _needs_target = False

    def __init__(
        self,
        similarity: KernelName = "rbf",
        *,
        alpha: float | str = "auto",
        normalize: bool = False,
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: Landmarks = "auto",
        verbose: bool = False,
    ) -> None:
        self.similarity = similarity
        self.alpha = alpha
        self.normalize = normalize
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.verbose = verbose

    def _fit(self, source: Domain, target: Domain) -> None:
        if not self.normalize:
            target = target.subset(np.arange(0))
        training_set = self._make_training_set(source, target)
        kernel = self._build_kernel(self.gamma, source.X)
        with limit_blas_threads(), show_progress(self.verbose, "SFClassifier", 2) as progress:
            space = training_set.make_space(kernel, normalize=self.normalize)
            problem = space.source
            if self.alpha != "auto":
                self.alpha_, model = float(self.alpha), None
            elif (subsample := training_set.subsample_for_search()) is training_set:
                self.alpha_, model = _select_alpha(problem, progress)
            else:
                subproblem = subsample.make_space(kernel, normalize=self.normalize).source
                self.alpha_, model = _select_alpha(subproblem, progress)[0], None
            model = model or problem.fit_with_continuation(np.array(self.alpha_), progress)
        self._store_model(model, training_set, kernel, space.scaling)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.similarity == "precomputed"
        return tags


class _MarginCountProblem(OneVsRestProblem):
    def compute_complexity_penalty(self, model: SparseLinearModel) -> float:
        """Leaving a sample out lowers its own class's score only if it is on that margin."""
        if self.class_count == 2:
            return super().compute_complexity_penalty(model)
        count = sum(
            int(np.count_nonzero(self.encoded_labels[samples] == label))
            for label, (samples, _) in enumerate(model.bases)
        )
        return count / self.sample_count


def _select_alpha(
    problem: OneVsRestProblem, progress: ProgressCallback
) -> tuple[float, SparseLinearModel]:
    problem = _MarginCountProblem(*(getattr(problem, field.name) for field in fields(problem)))
    max_alpha, path = MAX_AUTO_ALPHA * problem.feature_scale, []
    for factor, model in problem.iter_regularization_path(np.array(max_alpha)):
        path.append((factor * max_alpha, model))
        progress(1 / (MAX_HALVINGS + 1))
    return min(path, key=lambda step: problem.compute_penalized_error(step[1]))

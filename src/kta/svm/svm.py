"""The support vector machine without adaptation."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from kta._linalg.gram import DenseGram
from kta._utils.arrays import SampleMatrix, to_dense
from kta._utils.constraints import KERNEL_NAMES, Constraints, StrOptions
from kta._utils.progress import ProgressCallback, ignore_progress
from kta.base import Domain
from kta.kernels import Kernel
from kta.svm.base import MarginClassifier
from kta.svm.dual_problem import DualProblem
from kta.svm.one_vs_one import OneVsOneModel
from kta.svm.problem import Problem


class SVM(MarginClassifier):
    """A support vector classifier without adaptation: the baseline, and the default estimator.

    For each pair of classes it solves ::

        min  |w|^2 / 2 + C sum_i weight_i max(0, 1 - y_i (<w, phi(x_i)> + b))

    ``fit(X, y)`` works as in scikit-learn. `adapt` validates the unlabeled target samples and
    ignores them. Labeled target samples are added to the source, and sources are pooled.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the hinge loss, relative to the regularization.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid", "precomputed"} or callable, \
default="rbf"
        A callable takes two sample matrices and returns their kernel matrix; several threads may
        call it at once. With "precomputed", X holds each sample's kernel values against the
        training samples.
    gamma : "median" or float, default="median"
        The kernel coefficient. "median" is 1 / the median squared distance between source
        samples (the median L1 distance for "laplacian").
    degree : int, default=3
        The degree of "poly".
    coef0 : float, default=1.0
        The constant term of "poly" and "sigmoid".
    class_weight : dict, "balanced" or None, default=None
        A factor on C for each class.
    probability : bool, default=False
        Enable `predict_proba`, at the cost of five more fits.
    tol : float, default=1e-3
        The largest KKT violation, as in libsvm. With landmarks, the relative duality gap.
    max_iter : int or None, default=None
        The iteration limit for each pair of classes. None is 10 million SMO iterations, or 100
        for each sample if that is more; with landmarks, 200 Newton iterations.
    cache_size : float, default=256
        The size of the kernel cache, in MiB.
    n_landmarks : "auto", int or None, default="auto"
        None is exact. "auto" is exact up to 100,000 samples. Above, it uses 2,000 to 5,000
        landmarks once their estimated cost is below that of the exact fit, or that fit would need
        over 4 GiB. A kernel that may be indefinite uses 2,000 at any cost, as does a Dask array of
        over 256 MiB at any sample count.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    gamma_ : float
        The kernel coefficient that was used.
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors, grouped by class. A fit on landmarks has none.
    support_vectors_ : {ndarray, sparse matrix} of shape (n_SV, n_features)
        The support vectors.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray of shape (n_classes - 1, n_SV)
        In the layout of scikit-learn's SVC. Each pair's decision value is positive for its
        second class.
    intercept_, objective_, n_iter_ : ndarray of shape (n_classes * (n_classes - 1) / 2,)
        The intercept, minimized dual objective and iteration count of each pair of classes.
    inverse_temperature_ : float
        The factor on the class scores in `predict_proba`. Only with ``probability=True``.
    n_landmarks_ : int or None
        The number of landmarks, or None if the fit was exact.

    References
    ----------
    Cortes and Vapnik, "Support-vector networks", 1995.

    Examples
    --------
    >>> import kta
    >>> model = kta.SVM().fit([[0, 0], [0, 1], [3, 0], [3, 1]], [0, 0, 1, 1])
    >>> model.predict([[0.5, 0.5], [2.5, 0.5]])
    array([0, 1])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **MarginClassifier._parameter_constraints,
        "kernel": [StrOptions({*KERNEL_NAMES, "precomputed"}), callable],
    }
    _needs_target = False

    @property
    def _fits_dask_blocks(self) -> bool:  # type: ignore[override]
        return self.kernel != "precomputed"

    def _train(
        self, problem: Problem, source: Domain, target: Domain
    ) -> tuple[Problem, OneVsOneModel]:
        return problem, problem.solve()

    def _build_problem(self, source: Domain, target: Domain, fields: dict[str, Any]) -> Problem:
        if self.kernel != "precomputed":
            return super()._build_problem(source, target, fields)
        mask = np.ones(len(source), bool) if source.mask is None else source.mask
        if source.X.shape[1] != len(mask):
            raise ValueError(
                "With kernel='precomputed', X must be square, with one column for each source "
                f"sample, but it has shape {(len(mask), source.X.shape[1])}."
            )
        matrix = to_dense(source.X if source.mask is None else source.X[:, mask])
        # Each training sample is represented by the index of its column.
        columns = np.flatnonzero(mask)[:, None]
        gram = DenseGram(np.ascontiguousarray(matrix))
        fields = {**fields, "X": columns}
        return DualProblem(kernel=Kernel(), pooled_X=columns, gram=gram, **fields)

    def _get_kernel(self) -> Kernel:
        return _PrecomputedKernel() if self.kernel == "precomputed" else super()._get_kernel()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


class _PrecomputedKernel(Kernel):
    """k(x, y) is ``x[y[0]]``."""

    def compute_block(
        self, X: SampleMatrix, Y: Any = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        return to_dense(X[:, Y[:, 0]])

    def matmul(
        self,
        X: SampleMatrix,
        Y: SampleMatrix,
        weights: np.ndarray,
        progress: ProgressCallback = ignore_progress,
    ) -> np.ndarray:
        return self.compute_block(X, Y) @ weights

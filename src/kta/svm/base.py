"""The parameters, fitted attributes and predictions that the margin methods share."""

from functools import partial, singledispatch
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if

from kta._linalg.cache import map_within_budget
from kta._solvers.calibration import fit_calibration
from kta._solvers.class_pairs import ENTRY_OPERATIONS
from kta._solvers.smo import SMO_PASS_COUNT
from kta._utils.arrays import (
    SampleMatrix,
    Samples,
    is_distributed,
    materialize_samples,
    stack_lazily,
    take_rows,
)
from kta._utils.chunks import concatenate_chunks
from kta._utils.constraints import (
    KERNEL_CONSTRAINTS,
    N_LANDMARKS,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    Constraints,
    StrOptions,
)
from kta._utils.dask_arrays import is_dask_array
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.progress import show_progress
from kta._utils.sampling import compute_canonical_order
from kta._utils.threads import limit_blas_threads
from kta._utils.validation import check_gather_size, check_memory, gather_samples
from kta.base import Classifier, Domain
from kta.base.adapter import FitInputs
from kta.kernels import (
    AnyKernel,
    Gamma,
    Kernel,
    KernelName,
    Landmarks,
    NystroemKernel,
    approximate_kernel,
    make_kernel,
)
from kta.kernels.nystroem import needs_landmarks
from kta.svm.cost_model import CostModel
from kta.svm.dual_problem import DualProblem, estimate_dual_bytes
from kta.svm.one_vs_one import OneVsOneModel
from kta.svm.primal_problem import PrimalProblem
from kta.svm.problem import Problem, is_positive_definite

MAX_EXACT_SAMPLES = 100_000  # up to here "auto" is exact at any cost
DEFAULT_LANDMARK_COUNT = 2000
CALIBRATION_FOLDS = 5  # as in libsvm


def _has_probability(model: Any) -> bool:
    if not model.probability:
        raise AttributeError("predict_proba needs probability=True, but probability=False.")
    return True


@singledispatch
def make_svm_problem(
    kernel: Any, X: Samples, pass_count: float, cache_bytes: float, fields: dict[str, Any]
) -> Problem:
    """The problem on the pooled samples X: dual for an exact kernel, and otherwise primal."""
    n_classes, sample_count = fields["n_classes"], len(fields["encoded_labels"])
    check_memory(
        estimate_dual_bytes(n_classes, sample_count),
        f"An exact SVM of {sample_count:,} samples in {n_classes:,} classes",
        "Set n_landmarks to an integer, or merge rare classes.",
    )
    X = materialize_samples(gather_samples(X, "X"))
    if is_distributed(fields["X"]):
        fields = fields | {"X": X[:sample_count]}
    gram = kernel.make_gram(X, pass_count, by_column=True, cache_bytes=cache_bytes)
    return DualProblem(kernel=kernel, pooled_X=X, gram=gram, **fields)


@make_svm_problem.register
def _make_primal_problem(
    kernel: NystroemKernel, X: Samples, _pass_count: float, _cache: float, fields: dict[str, Any]
) -> Problem:
    return PrimalProblem(kernel=kernel, pooled_X=X, **fields)


class MarginClassifier(Classifier):
    """The base class of the SVMs. A subclass implements `_train`."""

    _parameter_constraints: ClassVar[Constraints] = {
        **KERNEL_CONSTRAINTS,
        "C": [POSITIVE_REAL],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "probability": ["boolean"],
        "tol": [POSITIVE_REAL],
        "max_iter": [POSITIVE_INTEGER, None],
        "cache_size": [POSITIVE_REAL],
        "n_landmarks": N_LANDMARKS,
        "verbose": ["verbose"],
    }
    _gram_pass_count: ClassVar[int] = SMO_PASS_COUNT

    def __init__(
        self,
        *,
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
        """Given the unadapted SVM's problem, return the method's problem and its solution.

        The returned problem's samples begin with the source's. `probability` cross-validates it.
        """
        raise NotImplementedError

    def _check_dask_shapes(self, inputs: FitInputs) -> FitInputs:
        inputs = super()._check_dask_shapes(inputs)
        if self.n_landmarks is None:  # the exact fit gathers its samples
            if is_dask_array(inputs.X_source):
                check_gather_size(inputs.X_source, inputs.source_name)
            if self._needs_target and is_dask_array(inputs.X_target):
                check_gather_size(inputs.X_target, inputs.target_name)
        return inputs

    def _fit(self, source: Domain, target: Domain) -> None:
        class_weight = self._compute_class_weights(source)[source.encoded_labels]
        with limit_blas_threads(), show_progress(self.verbose, type(self).__name__) as progress:
            fields = {
                "X": source.X,
                "encoded_labels": source.encoded_labels,
                "n_classes": len(source.classes),
                "sample_C": self.C * source.weight * class_weight,
                "tol": self.tol,
                "max_iter": self.max_iter,
                "cache_bytes": self.cache_size * 2**20,
                "progress": progress,
            }
            problem = self._build_problem(source, target, fields)
            self.gamma_, self.n_landmarks_ = problem.kernel.gamma, problem.kernel.n_landmarks
            problem, model = self._train(problem, source, target)
            if self.probability:
                self.inverse_temperature_ = self._fit_inverse_temperature(problem, model, source)
        self._set_model(model)
        if source.mask is not None and len(problem.encoded_labels) == len(source):
            self.support_ = np.flatnonzero(source.mask)[model.support]

    def _build_problem(self, source: Domain, target: Domain, fields: dict[str, Any]) -> Problem:
        """The unadapted SVM's problem. `fields` are those that do not depend on the kernel."""
        X = stack_lazily(source.X, target.X) if self._needs_target else source.X
        if self._selects_kernel_by_cost(X):
            exact = make_kernel(self.kernel, self.gamma, self.degree, self.coef0, X)
            costs = CostModel(exact, source.X, source.encoded_labels, fields["sample_C"], X)
            kernel = costs.select_kernel(DEFAULT_LANDMARK_COUNT, MAX_EXACT_SAMPLES)
        else:
            kernel = self._build_kernel(X)
        return make_svm_problem(kernel, X, self._gram_pass_count, self.cache_size * 2**20, fields)

    def _selects_kernel_by_cost(self, X: Samples) -> bool:
        is_large_auto = self.n_landmarks == "auto" and X.shape[0] > MAX_EXACT_SAMPLES
        return (
            is_large_auto
            and is_positive_definite(self.kernel, self.coef0)
            and not needs_landmarks(X)
        )

    def _build_kernel(self, X: Samples, max_exact_samples: int = MAX_EXACT_SAMPLES) -> AnyKernel:
        return approximate_kernel(
            make_kernel(self.kernel, self.gamma, self.degree, self.coef0, X),
            X,
            self.n_landmarks,
            max_exact_samples=max_exact_samples,
            default=DEFAULT_LANDMARK_COUNT,
        )

    def _compute_class_weights(self, source: Domain) -> np.ndarray:
        n_classes = len(source.classes)
        if self.class_weight is None:
            return np.ones(n_classes)
        if self.class_weight == "balanced":
            return 1 / (n_classes * np.bincount(source.encoded_labels, source.normalized_weight))
        weights = compute_class_weight(self.class_weight, classes=source.classes, y=source.y)
        if not ((weights > 0) & np.isfinite(weights)).all():
            raise ValueError(
                f"class_weight must be positive and finite, not {self.class_weight!r}. "
                "To drop a class, give its samples a sample_weight of 0."
            )
        return weights

    def _fit_inverse_temperature(
        self, problem: Problem, model: OneVsOneModel, source: Domain
    ) -> float:
        """The inverse temperature that fits the out-of-fold scores of the source samples."""
        order = compute_canonical_order(source.X)
        order = order[np.argsort(source.encoded_labels[order], kind="stable")]
        folds = np.full(len(problem.encoded_labels), -1)
        folds[order] = np.arange(len(order)) % CALIBRATION_FOLDS
        # A class's only sample is never held out, since its subproblems need it.
        folds[np.bincount(problem.encoded_labels)[problem.encoded_labels] == 1] = -1
        logits = np.zeros((len(source), problem.n_classes))

        def score_fold(fold: int) -> None:
            indices = np.flatnonzero(folds == fold)
            fold_model = problem.solve(start=model, mask=folds != fold)
            compute_logits = partial(fold_model.compute_logits, self._get_kernel())
            logits[indices] = concatenate_chunks(compute_logits, take_rows(source.X, indices))

        fold_indices = np.unique(folds[folds >= 0])
        byte_counts = [problem.estimate_cache_bytes()] * len(fold_indices)
        operation_count = ENTRY_OPERATIONS * len(source) ** 2
        map_within_budget(
            score_fold, fold_indices, byte_counts, problem.cache_bytes, operation_count
        )
        return fit_calibration(logits, source.encoded_labels, source.weight).inverse_temperature

    def _set_model(self, model: OneVsOneModel) -> None:
        self.support_ = model.support
        self.support_vectors_ = model.support_vectors
        self.n_support_ = model.n_support
        self.dual_coef_ = model.dual_coef
        self.intercept_ = model.intercept
        self.basis_ = model.basis
        self.basis_coef_ = model.basis_coef
        self.basis_mixing_ = model.basis_mixing
        self.objective_ = model.objective
        self.n_iter_ = model.n_iter

    def _get_model(self) -> OneVsOneModel:
        return OneVsOneModel(
            self.support_,
            self.support_vectors_,
            self.n_support_,
            self.dual_coef_,
            self.intercept_,
            self.basis_,
            self.basis_coef_,
            self.basis_mixing_,
            self.objective_,
            self.n_iter_,
        )

    def _get_kernel(self) -> Kernel:
        return Kernel(self.kernel, self.gamma_, self.degree, self.coef0)

    def _compute_decision(self, X: SampleMatrix) -> np.ndarray:
        return self._get_model().compute_class_scores(self._get_kernel(), X)

    @available_if(_has_probability)
    @map_dask_blocks
    def predict_proba(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = False
    ) -> np.ndarray:
        """Class probabilities, calibrated on the source. Their argmax equals `predict`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        sample_domain, allow_source : ignored
            The model is the same for both domains.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        X = self._validate_samples(X)
        if not hasattr(self, "inverse_temperature_"):
            raise ValueError("This model was fitted with probability=False. Fit it again.")
        logits = self._get_model().compute_logits(self._get_kernel(), X)
        return softmax(self.inverse_temperature_ * logits, axis=1)

"""Stage 2: the source model, a stack of cross-fitted members or the caller's own estimator."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from kta._solvers.calibration import fit_calibration
from kta._solvers.cross_fitting import PROBABILITY_FLOOR, Supervision
from kta._solvers.kernel_ridge import (
    LeaveOneOutRidge,
    WeightedSamples,
    compute_rbf,
    fit_nystroem_ridge,
)
from kta._solvers.linear_models import compute_moments, fit_logistic, fit_ridge
from kta._solvers.trees import fit_boosting, fit_forest
from kta._utils.arrays import SampleMatrix, Samples, is_distributed
from kta._utils.chunks import sum_chunks
from kta._utils.progress import ProgressCallback
from kta.auto.features import Scaling, scale_lazily, select_dense_features
from kta.auto.kernel_selection import SELECTION_SAMPLE_COUNT, select_kernel
from kta.auto.predictors import (
    Predictor,
    make_affine,
    make_kernel_expansion,
    make_log,
    make_mixture,
    make_softmax,
)
from kta.auto.preparation import PreparedData
from kta.auto.tasks import run_tasks
from kta.auto.user_estimator import cross_validate_estimator, fit_estimator
from kta.auto.worker_fit import MemberSolver, fit_on_worker
from kta.base import Domain
from kta.kernels import Kernel, Landmarks, NystroemKernel, approximate_kernel

MEMBER_NAMES = ("linear model", "kernel ridge", "extra trees", "gradient boosting")
MAX_BOOSTING_FEATURES = 250  # numeric ones; boosting is slow and weak on wide vectors
MAX_BOOSTING_CLASSES = 30
MAX_LOW_DIMENSION = 64  # wider samples need more landmarks to match the exact fit
# The most source samples of an exact fit, and the landmark count above that. The whole fit takes a
# similar time on either side, whatever the size of the target.
LOW_DIMENSION_SIZES, HIGH_DIMENSION_SIZES = (4000, 1000), (7000, 2000)
MANY_CLASS_SIZES = 9000, 3000
FOREST_FLOOR = 0.02  # the resolution of an out-of-bag vote
KERNEL_LOGIT_SCALE = 4.0  # the inverse slope of the logistic function at 0
INTERCEPT_STD = 3.0
# Calibration and stacking weights shrink to their defaults as if these had this many samples.
PRIOR_SAMPLE_COUNT = 10
# Under a feature shift the source's ranking of the members is unreliable.
UNIFORM_FRACTION_UNDER_SHIFT = 0.5
EM_ITERATIONS = 100


class SourceMembers(NamedTuple):
    """Predictors of probabilities or numbers, by name. The source batch holds them held out."""

    members: dict[str, Predictor]
    gamma: float | None = None
    n_landmarks: int | None = None
    estimator: Any = None


def fit_default_members(
    data: PreparedData,
    X_whole: Samples,
    whole_supervision: Supervision,
    n_landmarks: Landmarks,
    progress: ProgressCallback,
) -> SourceMembers:
    """A linear model, RBF kernel ridge, extra trees and gradient boosting."""
    X, supervision = data.source.dense_features, data.supervision
    classifies = supervision.is_classification
    max_exact_samples, landmark_count = _get_kernel_sizes(X.shape[1], supervision, X_whole)
    kernels, remaining = [], None
    if len(indices := data.remaining_indices):
        X_remaining = scale_lazily(X_whole, indices, data.source.scaling)
        remaining = (
            X_remaining,
            whole_supervision.targets[indices],
            whole_supervision.weight[indices],
        )

    def fit_kernel_member() -> Predictor:
        subsample = data.subsample_source(SELECTION_SAMPLE_COUNT)
        choice = select_kernel(data.source.features[subsample], supervision.subset(subsample))
        kernel = approximate_kernel(
            Kernel("rbf", choice.gamma),
            data.source.features,
            n_landmarks,
            max_exact_samples=max_exact_samples if remaining is None else 0,
            default=landmark_count,
        )
        kernels.append(kernel)
        ridge = _fit_kernel_ridge(kernel, data, remaining, choice.penalty, progress)
        ridge = make_affine(ridge, 1.0, supervision.mean)
        return make_affine(ridge, KERNEL_LOGIT_SCALE) if classifies else ridge

    def fit_dense_member(kind: str, solver: MemberSolver) -> Predictor:
        if data.worker_indices is None:
            return _register_predictor(data, kind, *solver(X, supervision))
        fitted = fit_on_worker(solver, data, X_whole, whole_supervision)
        return _register_predictor(data, kind, *fitted)

    def fit_linear_member() -> Predictor:
        if classifies:
            return fit_dense_member("linear", fit_logistic)
        moments = None
        if remaining is not None:
            sum_moments = partial(_compute_dense_moments, data.source.scaling)
            moments = sum_chunks(sum_moments, *remaining, width=X.shape[1])
        return _register_predictor(data, "linear", *fit_ridge(X, supervision, moments))

    def fit_forest_member() -> Predictor:
        forest = fit_dense_member("trees", fit_forest)
        if not classifies:
            return forest
        return make_log(make_affine(forest, 1.0, FOREST_FLOOR), FOREST_FLOOR)

    def finish_member(fit_member: Callable[[], Predictor]) -> Predictor:
        member = fit_member()
        return _calibrate_logits(data, member, INTERCEPT_STD) if classifies else member

    # The members that use many threads best start last, so they get those that the others free.
    tasks: dict[str, Callable[[], Predictor]] = {
        "gradient boosting": partial(fit_dense_member, "trees", fit_boosting),
        "linear model": fit_linear_member,
        "kernel ridge": fit_kernel_member,
        "extra trees": fit_forest_member,
    }
    has_many_features = np.count_nonzero(~data.is_indicator) > MAX_BOOSTING_FEATURES
    if has_many_features or supervision.targets.shape[1] > MAX_BOOSTING_CLASSES:
        del tasks["gradient boosting"]
    # One at a time for Dask, which bounds the memory of the client and of each worker.
    sample_count = 0 if is_distributed(X_whole) else len(X)
    results = run_tasks(sample_count, *(partial(finish_member, task) for task in tasks.values()))
    fitted = dict(zip(tasks, results, strict=True))
    members = {name: fitted[name] for name in MEMBER_NAMES if name in fitted}
    return SourceMembers(members, kernels[0].gamma, kernels[0].n_landmarks)


def fit_user_member(
    data: PreparedData, estimator: Any, table: Any, source: Domain, standardization: Any
) -> SourceMembers:
    """The caller's estimator. `standardization` is a numeric target's (mean, deviation)."""
    assert source.y is not None
    classes = source.classes if data.supervision.is_classification else None
    weight = source.weight if np.ptp(source.weight) else np.ones(len(source))
    fitted = fit_estimator(estimator, table, source.y, weight)
    member = {"kind": "estimator", "estimator": fitted, "classes": classes}
    # Each training sample counts once, so that unweighted input needs no `sample_weight`.
    fold_weights = (data.supervision.fold_weights > 0) * weight[data.source_indices]
    held_out = cross_validate_estimator(
        estimator, data.source.table, source.y[data.source_indices], fold_weights, classes
    )
    data.source.set_outputs(member, held_out)
    if classes is None:
        mean, deviation = standardization
        member = make_affine(member, 1 / deviation, -mean / deviation)
    else:  # an intercept would undo the estimator's own class weights
        member = _calibrate_logits(data, member, intercept_std=0.0)
    return SourceMembers({type(estimator).__name__: member}, estimator=fitted)


def stack_members(data: PreparedData, members: list[Predictor], is_shifted: bool) -> Predictor:
    """The convex combination of least held-out loss, shrunk toward the plain mean."""
    outputs = np.array([data.source.predict(member) for member in members])
    uniform = np.full(len(members), 1 / len(members))
    weights = fit_mixture_weights(outputs, data.supervision, uniform)
    fraction = UNIFORM_FRACTION_UNDER_SHIFT * is_shifted
    return make_mixture(members, (1 - fraction) * weights + fraction * uniform)


def fit_mixture_weights(
    outputs: np.ndarray, supervision: Supervision, prior: np.ndarray
) -> np.ndarray:
    """Weights for held-out `outputs`, of shape (n_members, n_samples, n_outputs), near `prior`."""
    weight = supervision.weight / supervision.weight.sum()
    fraction = PRIOR_SAMPLE_COUNT / (PRIOR_SAMPLE_COUNT + len(weight))
    if supervision.is_classification:  # EM under a Dirichlet prior
        likelihoods = outputs[:, np.arange(len(weight)), supervision.labels] + PROBABILITY_FLOOR
        weights = prior
        for _ in range(EM_ITERATIONS):
            responsibilities = weights * (likelihoods @ (weight / (weights @ likelihoods)))
            weights = (1 - fraction) * responsibilities + fraction * prior
        return weights
    errors = ((outputs - supervision.targets) * np.sqrt(weight)[:, None]).reshape(len(prior), -1)
    # The objective is homogeneous, so a soft sum-to-one row only rescales the optimum.
    system = np.vstack([errors.T, np.ones(len(prior))])
    weights = nnls(system, np.append(np.zeros(errors.shape[1]), 1))[0]
    return (1 - fraction) * weights / weights.sum() + fraction * prior


def _get_kernel_sizes(feature_count: int, supervision: Supervision, X: Samples) -> tuple[int, int]:
    if is_distributed(X):  # the folds' moments of more landmarks would take 200 MB of the client
        return LOW_DIMENSION_SIZES
    if supervision.is_classification and supervision.targets.shape[1] > MAX_BOOSTING_CLASSES:
        return MANY_CLASS_SIZES
    return HIGH_DIMENSION_SIZES if feature_count > MAX_LOW_DIMENSION else LOW_DIMENSION_SIZES


def _compute_dense_moments(
    scaling: Scaling, features: SampleMatrix, targets: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    return compute_moments(select_dense_features(features, scaling), targets, weight)


def _register_predictor(
    data: PreparedData, kind: str, model: Any, held_out: np.ndarray
) -> Predictor:
    predictor = {"kind": kind, **model._asdict()}
    data.source.set_outputs(predictor, held_out)
    return predictor


@singledispatch
def _fit_kernel_ridge(
    kernel: Any,
    data: PreparedData,
    remaining: WeightedSamples | None,
    penalty: float,
    progress: ProgressCallback,
) -> Predictor:
    """The exact fit to the training set, with its leave-one-out outputs."""
    X, supervision, gamma = data.source.features, data.supervision, kernel.gamma
    gram = compute_rbf(Kernel("sqeuclidean").compute_block(X), gamma)
    ridge = LeaveOneOutRidge(
        gram, supervision.targets - supervision.mean, penalty / supervision.weight
    )
    predictor = make_kernel_expansion(gamma, X, ridge.dual_coef)
    data.source.set_outputs(predictor, ridge.held_out)
    return predictor


@_fit_kernel_ridge.register
def _fit_nystroem_ridge(
    kernel: NystroemKernel,
    data: PreparedData,
    remaining: WeightedSamples | None,
    penalty: float,
    progress: ProgressCallback,
) -> Predictor:
    X, supervision = data.source.features, data.supervision
    folds = [np.flatnonzero(weights == 0) for weights in supervision.fold_weights]
    parts: list[WeightedSamples] = [
        (X[fold], supervision.targets[fold] - supervision.mean, supervision.weight[fold])
        for fold in folds
    ]
    if remaining is not None:
        X_remaining, targets, weight = remaining
        parts.append((X_remaining, targets - supervision.mean, weight))
    landmarks, dual_coef, fold_coefs = fit_nystroem_ridge(kernel, parts, penalty, progress)
    held_out = np.empty(supervision.targets.shape)
    for fold, coef in zip(folds, fold_coefs, strict=False):
        held_out[fold] = kernel.exact.matmul(X[fold], landmarks, coef)
    predictor = make_kernel_expansion(kernel.gamma, landmarks, dual_coef)
    data.source.set_outputs(predictor, held_out)
    return predictor


def _calibrate_logits(data: PreparedData, logits: Predictor, intercept_std: float) -> Predictor:
    """Probabilities from `logits`, with the temperature and intercepts that fit held out."""
    supervision, scores = data.supervision, data.source.predict(logits)
    class_sizes = np.bincount(supervision.labels)
    # Holding out the only sample of a class says nothing about calibration.
    mask = class_sizes[supervision.labels] > 1
    if not mask.any():
        return make_softmax(logits)
    calibration = fit_calibration(
        scores[mask],
        supervision.labels[mask],
        supervision.weight[mask],
        intercept_std=intercept_std,
    )
    fraction = mask.sum() / (mask.sum() + PRIOR_SAMPLE_COUNT)
    inverse_temperature = fraction * calibration.inverse_temperature + 1 - fraction
    return make_softmax(make_affine(logits, inverse_temperature, fraction * calibration.intercept))

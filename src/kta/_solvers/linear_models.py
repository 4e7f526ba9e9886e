"""Ridge and logistic regression, with the penalty chosen on held-out samples."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from kta._linalg.products import compute_column_products, compute_weighted_gram, multiply_dense
from kta._solvers.cross_fitting import Supervision
from kta._solvers.kernel_ridge import select_ridge_penalty
from kta._utils.threads import map_in_threads

# Penalties are relative to the mean squared norm of the centered samples.
RIDGE_PENALTIES = np.geomspace(1e-6, 1e3, 19)
LOGISTIC_PENALTIES = 3 / 5.0 ** np.arange(6)
MIN_RELATIVE_IMPROVEMENT = 0.01  # for which a lower logistic penalty is accepted
INTERCEPT_FEATURE = 0.3  # about the scale of a leading component, which conditions L-BFGS well
LBFGS_OPTIONS = {"maxiter": 30, "ftol": 1e-4, "maxcor": 5}  # each fit warm-starts the next
MIN_RELATIVE_EIGENVALUE = 1e-10
# The logistic loss is summed over blocks of samples, each with about this many multiply-adds.
BLOCK_OPERATIONS, MIN_BLOCK_SIZE = 2**24, 256
SOFTMAX_OPERATIONS = 200  # the cost of the loss and the gradient of one logit, in multiply-adds


class LinearModel(NamedTuple):
    """The function ``X @ coef + intercept``."""

    coef: np.ndarray  # (n_features, n_outputs)
    intercept: np.ndarray


def compute_moments(X: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weighted Gram matrix of the columns of ``[X, targets, 1]``, additive over samples."""
    rows = np.hstack([X, targets, np.ones((len(X), 1))], dtype=np.float64)
    return compute_weighted_gram(rows, weight)


def fit_ridge(
    X: np.ndarray, problem: Supervision, other_moments: np.ndarray | None = None
) -> tuple[LinearModel, np.ndarray]:
    """Ridge regression and its leave-one-out predictions on X.

    `other_moments` is the `compute_moments` of the training samples outside X.
    """
    weight, feature_count = problem.weight, X.shape[1]
    sums = np.concatenate([weight @ X, weight @ problem.targets, [weight.sum()]])
    if other_moments is not None:
        sums += other_moments[-1]
    total_weight, means = sums[-1], sums[:-1] / sums[-1]
    root_weight, (mean, target_mean) = np.sqrt(weight)[:, None], np.split(means, [feature_count])
    design, targets = root_weight * (X - mean), root_weight * (problem.targets - target_mean)

    is_tall = len(X) > feature_count or other_moments is not None
    gram, cross = compute_column_products(design if is_tall else design.T), design.T @ targets
    if other_moments is not None:
        mean_terms = np.outer(other_moments[-1, :-1] - other_moments[-1, -1] / 2 * means, means)
        centered = (other_moments[:-1, :-1] - mean_terms - mean_terms.T)[:feature_count]
        gram, cross = gram + centered[:, :feature_count], cross + centered[:, feature_count:]
    eigenvalues, vectors = np.linalg.eigh(gram)
    mask = eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    eigenvalues, vectors = eigenvalues[mask], vectors[:, mask]
    if is_tall:
        whitening = vectors / np.sqrt(eigenvalues)
        vectors, projections = multiply_dense(design, whitening), whitening.T @ cross
    else:
        projections = vectors.T @ targets
    # The intercept is one more direction, of infinite eigenvalue.
    penalty, residuals = select_ridge_penalty(
        np.append(eigenvalues, np.inf),
        np.hstack([vectors, root_weight / np.sqrt(total_weight)]),
        targets,
        RIDGE_PENALTIES * (eigenvalues.sum() / len(X) * weight.sum() / total_weight or 1),
        np.pad(projections, [(0, 1), (0, 0)]),
    )
    dual = projections / (eigenvalues + penalty)[:, None]
    coef = whitening @ (eigenvalues[:, None] * dual) if is_tall else design.T @ (vectors @ dual)
    return LinearModel(coef, target_mean - mean @ coef), problem.targets - residuals / root_weight


def fit_logistic(X: np.ndarray, problem: Supervision) -> tuple[LinearModel, np.ndarray]:
    """The mean of one multinomial logistic model per fold, and their held-out logits."""
    mean = X.mean(axis=0, dtype=np.float64)
    scale = float(np.sqrt(X.var(axis=0, dtype=np.float64).sum())) or 1.0
    design = np.full((len(X), X.shape[1] + 1), INTERCEPT_FEATURE, np.float32)
    design[:, :-1] = (X - mean) / scale
    targets, weights = (
        problem.targets.T.astype(np.float32, order="C"),
        problem.fold_weights[:, None],
    )
    sample_cost = len(weights) * len(targets) * (2 * design.shape[1] + SOFTMAX_OPERATIONS)
    block_size = max(MIN_BLOCK_SIZE, BLOCK_OPERATIONS // sample_cost)
    blocks = [slice(start, start + block_size) for start in range(0, len(X), block_size)]

    def compute_logits(coef: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Of shape (n_folds, n_classes, n_samples): all folds are one matrix product."""
        logits = coef.reshape(-1, design.shape[1]).astype(np.float32, copy=False) @ design[rows].T
        return logits.reshape(len(weights), len(targets), -1)

    def sum_block(coef: np.ndarray, rows: slice) -> tuple[float, np.ndarray]:
        logits, labels = compute_logits(coef, rows), problem.labels[rows]
        logits -= logits.max(axis=1, keepdims=True)
        true_logits = logits[:, labels, np.arange(len(labels))]
        errors = np.exp(logits, out=logits)
        partitions = errors.sum(axis=1, keepdims=True)
        losses = weights[:, 0, rows] * (np.log(partitions[:, 0]) - true_logits)
        errors /= partitions
        errors -= targets[:, rows]
        errors *= weights[..., rows]
        return losses.sum(dtype=np.float64), errors.reshape(-1, len(labels)) @ design[rows]

    def compute_loss_and_gradient(coef: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        sums = map_in_threads(partial(sum_block, coef.astype(np.float32)), blocks)
        loss, gradient = 0.0, np.zeros(sums[0][1].shape)
        for block_loss, block_gradient in sums:
            loss += block_loss
            gradient += block_gradient
        slopes = coef.reshape(gradient.shape)[:, :-1]
        gradient[:, :-1] += penalty * slopes
        return loss + penalty / 2 * (slopes**2).sum(), gradient.ravel()

    coef = np.zeros((len(weights), len(targets), design.shape[1]))
    coef[..., -1] = np.log(problem.mean) / INTERCEPT_FEATURE
    best_loss = np.inf
    for penalty in LOGISTIC_PENALTIES:
        candidate = minimize(
            compute_loss_and_gradient,
            coef.ravel(),
            args=(penalty,),
            jac=True,
            method="L-BFGS-B",
            options=LBFGS_OPTIONS,
        ).x.reshape(coef.shape)
        loss = problem.compute_loss(
            softmax(problem.select_out_of_fold(compute_logits(candidate)), 1)
        )
        if loss > best_loss * (1 - MIN_RELATIVE_IMPROVEMENT):
            break
        coef, best_loss = candidate, loss
    mean_coef = coef.mean(axis=0).T
    slopes = mean_coef[:-1] / scale
    model = LinearModel(slopes, INTERCEPT_FEATURE * mean_coef[-1] - mean @ slopes)
    return model, problem.select_out_of_fold(compute_logits(coef)).astype(np.float64)

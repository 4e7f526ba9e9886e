"""Kernel ridge regression with closed-form held-out predictions.

Exact Gram matrices are float32: the penalty keeps them well conditioned, and it halves the time.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import cho_solve

from kta._core import triangular
from kta._utils.arrays import SampleMatrix, Samples
from kta._utils.progress import ProgressCallback
from kta._utils.threads import map_in_threads
from kta.kernels import NystroemKernel

MIN_EXPONENT = -20  # keeps kernel values and their products clear of slow subnormal numbers
MIN_PENALTY = 1e4 * float(np.finfo(np.float32).eps)  # a huge sample weight must not be singular
RBF_BLOCK_ENTRIES = 2**17  # which stay in the CPU cache between passes
RBF_OPERATIONS = 20  # the cost of an entry, in multiply-adds

type WeightedSamples = tuple[Samples, np.ndarray, np.ndarray]  # X, targets and weight


def compute_rbf(squared_distances: np.ndarray, gamma: float) -> np.ndarray:
    """``exp(-gamma * squared_distances)``, in float32."""
    values = np.empty(squared_distances.shape, np.float32)
    step = max(1, RBF_BLOCK_ENTRIES // squared_distances.shape[1])

    def fill_rows(start: int) -> None:
        block = values[start : start + step]
        np.multiply(squared_distances[start : start + step], -gamma, out=block, casting="same_kind")
        np.exp(block.clip(MIN_EXPONENT, np.inf, out=block), out=block)

    map_in_threads(fill_rows, range(0, len(values), step), RBF_OPERATIONS * values.size)
    return values


def select_ridge_penalty(
    eigenvalues: np.ndarray,
    eigenvectors: np.ndarray,
    targets: np.ndarray,
    penalties: np.ndarray,
    projections: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The penalty of minimum leave-one-out error for a factored Gram matrix, and its residuals.

    `projections` is ``eigenvectors.T @ targets``, over all samples if these have only some rows.
    """
    shrinkage = 1 - penalties[:, None] / (np.maximum(eigenvalues, 0) + penalties[:, None])
    complements = np.maximum(1 - shrinkage @ (eigenvectors**2).T, 1e-12)  # 1 - the leverages

    def compute_residuals(index: int) -> np.ndarray:
        fitted = eigenvectors @ (shrinkage[index, :, None] * projections)
        return (targets - fitted) / complements[index, :, None]

    best = min(range(len(penalties)), key=lambda index: (compute_residuals(index) ** 2).sum())
    return float(penalties[best]), compute_residuals(best)


def factorize_gram(gram: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of ``gram + diag(penalties)``. It overwrites `gram`."""
    gram.flat[:: len(gram) + 1] += np.maximum(penalties, MIN_PENALTY)
    factor = np.asfortranarray(gram.T)
    if not triangular.factorize_cholesky(factor):
        raise ValueError(
            "The Gram matrix is not positive definite, since rounding error exceeds the distances "
            "between samples. Pass X as float64, and check it for extreme outliers."
        )
    return factor


def solve_kernel_ridge(gram: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The dual coefficients ``(gram + diag(penalties))^-1 targets``. It overwrites `gram`."""
    factor = factorize_gram(gram, penalties)
    return cho_solve((factor, True), targets.astype(gram.dtype), check_finite=False)


class LeaveOneOutRidge:
    """`solve_kernel_ridge`, and each sample's prediction from the others, in `gram`'s dtype."""

    def __init__(self, gram: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> None:
        self.inverse_factor = inverse = factorize_gram(gram, penalties)
        triangular.invert_triangular(inverse)
        self.dual_coef = inverse.T @ (inverse @ targets.astype(gram.dtype))
        inverse_diagonal = np.einsum("ij,ij->j", inverse, inverse)
        self.held_out = targets - self.dual_coef / inverse_diagonal[:, None]


class ExtendedRidge:
    """A fit to the samples of `base` and to more, for any targets of those, by block elimination.

    `cross_gram` is k(new samples, samples of `base`), and `gram` is k(new samples, new samples).
    """

    def __init__(
        self,
        base: LeaveOneOutRidge,
        cross_gram: np.ndarray,
        gram: np.ndarray,
        penalties: np.ndarray,
    ) -> None:
        self.base, self.base_predictions = base, cross_gram @ base.dual_coef
        self._whitened_cross = cross_gram.copy().T
        triangular.multiply_triangular(base.inverse_factor, self._whitened_cross)
        schur = triangular.compute_column_products(self._whitened_cross)
        factor = factorize_gram(np.subtract(gram, schur, out=schur), penalties)
        triangular.invert_triangular(factor)
        self._schur_inverse = triangular.compute_column_products(factor, is_lower=True)

    def predict_held_out(self, targets: np.ndarray) -> np.ndarray:
        """Each new sample's prediction from the base and from the other new samples' targets."""
        return targets - self._solve_new_block(targets) / self._schur_inverse.diagonal()[:, None]

    def compute_dual_coef(self, targets: np.ndarray) -> np.ndarray:
        """For the samples of `base`, then for the new samples."""
        new_coef = self._solve_new_block(targets)
        correction = self.base.inverse_factor.T @ (self._whitened_cross @ new_coef)
        return np.vstack([self.base.dual_coef - correction, new_coef])

    def _solve_new_block(self, targets: np.ndarray) -> np.ndarray:
        return self._schur_inverse @ (targets - self.base_predictions).astype(np.float32)


def fit_nystroem_ridge(
    kernel: NystroemKernel,
    parts: Iterable[WeightedSamples],
    penalty: float,
    progress: ProgressCallback,
) -> tuple[SampleMatrix, np.ndarray, list[np.ndarray]]:
    """Fit to all `parts`, reading each sample once.

    Returns the landmarks, their dual coefficients, and those of a fit without each part.
    `progress` advances by 1 for each sample.
    """

    def sum_part(part: WeightedSamples) -> tuple[np.ndarray, np.ndarray]:
        X, targets, weight = part
        moment = kernel.compute_second_moment(X, weight)
        progress(len(weight))
        return moment, kernel.sum_features(X, weight[:, None] * targets)

    moments, sums = zip(*map_in_threads(sum_part, parts), strict=True)
    total_moment, total_sum = sum(moments), np.sum(sums, axis=0)

    def solve_without(part: tuple[np.ndarray | float, np.ndarray | float]) -> np.ndarray:
        moment = np.subtract(total_moment, part[0], order="C")
        moment.flat[:: len(moment) + 1] += penalty
        if not triangular.factorize_cholesky(moment.T):
            raise ValueError(f"The landmark system is singular at penalty={penalty:g}.")
        return kernel.whitening @ cho_solve((moment.T, True), total_sum - part[1])

    dual_coef, *held_out_coefs = map_in_threads(
        solve_without, [(0.0, 0.0), *zip(moments, sums, strict=True)], kernel.n_landmarks**3
    )
    return kernel.landmarks, dual_coef, held_out_coefs

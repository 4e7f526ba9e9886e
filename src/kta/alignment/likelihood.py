"""The likelihood of an affine map of the target under the source's kernel density."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

from kta._solvers.result import SolverResult
from kta._utils.sampling import select_sample_indices
from kta.kernels import Kernel

UNIT_KERNEL = Kernel("rbf", 0.5)
BACKGROUND_WEIGHT = 1e-4  # the mixture weight of one wide Cauchy distribution
STEP_SCALE = 0.25  # in standard deviations; small enough that no step crosses det A = 0
TINY = 1e-300


@dataclass(frozen=True)
class Likelihood:
    """The objective, for centered samples in units of the kernel's standard deviation.

    An affine map is one array, with the matrix A stacked on the offset b.
    """

    source: np.ndarray
    source_weight: np.ndarray  # normalized, as is `target_weight`
    target: np.ndarray
    target_weight: np.ndarray

    def subsample(self, size: int) -> Likelihood:
        fields = []
        for X, weight in ((self.source, self.source_weight), (self.target, self.target_weight)):
            indices = select_sample_indices(X, size)
            fields += [X[indices], weight[indices] / weight[indices].sum()]
        return Likelihood(*fields)

    def divide_bandwidth(self, factor: float) -> Likelihood:
        return replace(self, source=self.source * factor, target=self.target * factor)

    def compute_loo_likelihood(self) -> float:
        """The mean leave-one-out log density of the source samples."""
        X, weight = self.source, self.source_weight
        kernel_sums = np.maximum(UNIT_KERNEL.matmul(X, X, weight) - weight, 0) / (1 - weight)
        return float(weight @ self._compute_log_density(X, kernel_sums)[0])

    def compute_value_and_gradient(self, affine: np.ndarray) -> tuple[float, np.ndarray]:
        A = affine[:-1]
        Y = self.target @ A + affine[-1]
        sums = UNIT_KERNEL.matmul(Y, self.source, self._moment_weights)
        log_density, responsibility, background_gradient = self._compute_log_density(Y, sums[:, 0])
        # One operator a statement: mypy takes minutes to resolve these overloads when nested.
        densities: np.ndarray = np.maximum(sums[:, :1], TINY)
        local_means: np.ndarray = sums[:, 1:] / densities
        kernel_gradient = local_means - Y
        sample_gradient = responsibility * kernel_gradient
        sample_gradient += (1 - responsibility) * background_gradient
        sample_gradient *= self.target_weight[:, None]
        value = self.target_weight @ log_density + np.linalg.slogdet(A)[1]
        matrix_gradient = self.target.T @ sample_gradient + np.linalg.inv(A).T
        return float(value), np.vstack([matrix_gradient, sample_gradient.sum(axis=0)])

    def maximize_likelihood(self, start: np.ndarray, max_iter: int, tol: float) -> SolverResult:
        """The local maximum that L-BFGS reaches from `start`, with the affine map as `coef`."""
        std = np.append(np.sqrt(self.target_weight @ self.target**2), 1)[:, None]
        step_scale = STEP_SCALE / np.where(std > 0, std, 1)
        initial_value, initial_gradient = self.compute_value_and_gradient(start)

        def compute_loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            if not step.any():
                return 0.0, -(step_scale * initial_gradient).ravel()
            affine = start + step_scale * step.reshape(start.shape)
            value, gradient = self.compute_value_and_gradient(affine)
            return initial_value - value, -(step_scale * gradient).ravel()

        options = {"maxiter": max_iter, "ftol": tol, "gtol": 1e-6}
        result = minimize(
            compute_loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        affine = start + step_scale * result.x.reshape(start.shape)
        residual = float(np.abs(result.jac).max())
        return SolverResult(affine, 0.0, initial_value - result.fun, residual, result.nit)

    @cached_property
    def _moment_weights(self) -> np.ndarray:
        """The columns whose kernel sums give the density and the local mean."""
        return np.column_stack([self.source_weight, self.source_weight[:, None] * self.source])

    @cached_property
    def _background_scales(self) -> np.ndarray:
        return 1 + self.source_weight @ self.source**2

    def _compute_log_density(
        self, Y: np.ndarray, kernel_sums: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per sample: the log density, the kernels' responsibility, and the background's gradient.

        The background's heavy tail bounds the influence of a sample far from every source sample.
        """
        dimension, scales = Y.shape[1], self._background_scales
        base: np.ndarray = 1 + Y**2 @ (1 / scales)
        exponent = (dimension + 1) / 2
        log_background = gammaln(exponent) - exponent * np.log(np.pi * base)
        log_background -= np.log(scales).sum() / 2
        log_kernels = np.log((1 - BACKGROUND_WEIGHT) * np.maximum(kernel_sums, TINY))
        log_kernels -= dimension * np.log(2 * np.pi) / 2
        log_density = np.logaddexp(log_kernels, np.log(BACKGROUND_WEIGHT) + log_background)
        responsibility = np.exp(log_kernels - log_density)[:, None]
        return log_density, responsibility, -2 * exponent * Y / (scales * base[:, None])

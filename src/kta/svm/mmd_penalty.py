"""A penalty on the components of the weight vector along directions in feature space.

Adding strength * sum_d <w, d>^2 to the SVM's objective gives an ordinary SVM on the kernel

    k'(x, z) = k(x, z) - v(x)' (S + I / (2 strength))^+ v(z),

where v(x) holds <phi(x), d> for each direction d, and S their inner products.
"""

from dataclasses import dataclass

import numpy as np

from kta._utils.arrays import SampleMatrix

# A squared norm under these relative errors, of kernel values and of their sums, is zero.
KERNEL_ERROR_ULPS = 8
SUMMATION_ERROR = 1e-13


@dataclass(frozen=True)
class Directions:
    """Direction j is ``sum_i weights[i, j] phi(basis[i])``."""

    basis: SampleMatrix
    weights: np.ndarray
    # v at the training samples, or at the unit vectors of explicit features.
    coordinates: np.ndarray
    products: np.ndarray  # S
    kernel_scale: float  # the mean of k(x, x)

    def combine(self, mixing: np.ndarray) -> Directions:
        """The linear combinations that the columns of `mixing` define."""
        return Directions(
            self.basis,
            self.weights @ mixing,
            self.coordinates @ mixing,
            mixing.T @ self.products @ mixing,
            self.kernel_scale,
        )

    def select(self, index: int) -> Directions:
        column = slice(index, index + 1)
        return Directions(
            self.basis,
            self.weights[:, column],
            self.coordinates[:, column],
            self.products[column, column],
            self.kernel_scale,
        )

    def orthogonalize(self, strength: float) -> Directions:
        """Orthogonal directions, scaled so that k' = k - v(x)' v(z). `strength` may be infinite."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.products)
        relative_error = KERNEL_ERROR_ULPS * np.finfo(self.basis.dtype).eps + SUMMATION_ERROR
        mask = (eigenvalues > self.kernel_scale * relative_error) & (strength > 0)
        ridge = 1 / (2 * strength) if strength else 0
        return self.combine(eigenvectors[:, mask] / np.sqrt(eigenvalues[mask] + ridge))

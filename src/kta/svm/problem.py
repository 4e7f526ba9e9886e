"""A multiclass SVM problem, independent of the solver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kta._linalg.cache import CACHE_BYTES
from kta._utils.arrays import SampleMatrix, Samples
from kta._utils.progress import ProgressCallback, ignore_progress
from kta.kernels import AnyKernel, KernelName
from kta.svm.mmd_penalty import Directions
from kta.svm.one_vs_one import OneVsOneModel

KERNEL_SCALE_SAMPLES = 256  # the scale only sets a rounding threshold


def is_positive_definite(kernel: KernelName, coef0: float) -> bool:
    """Whether the kernel of this name is known to have landmark features."""
    return kernel in ("rbf", "laplacian", "linear") or (kernel == "poly" and coef0 >= 0)


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """Labeled samples, each with its own C. Subclasses solve the dual or the primal."""

    kernel: AnyKernel
    X: SampleMatrix
    pooled_X: Samples  # X, followed by any unlabeled target samples
    encoded_labels: np.ndarray
    n_classes: int
    sample_C: np.ndarray
    tol: float = 1e-3
    max_iter: int | None = None
    cache_bytes: float = CACHE_BYTES
    directions: Directions | None = None  # orthogonalized
    progress: ProgressCallback = ignore_progress

    @abstractmethod
    def compute_directions(self, weights: np.ndarray) -> Directions:
        """A direction for each column of `weights`, which has a row for each pooled sample."""

    @abstractmethod
    def solve(
        self, *, start: OneVsOneModel | None = None, mask: np.ndarray | None = None
    ) -> OneVsOneModel:
        """Train on the samples in `mask`, or on all. `start` is a solution on the same samples."""

    def estimate_cache_bytes(self) -> float:
        """The part of `cache_bytes` that one `solve` can fill, which limits concurrent solves."""
        return self.cache_bytes

    def add_direction_penalty(self, directions: Directions, strength: float) -> Self:
        """The problem with strength * sum_d <w, d>^2 added to its objective."""
        return replace(self, directions=directions.orthogonalize(strength))

    def estimate_kernel_scale(self) -> float:
        """The mean of |k(x, x)| on a subsample."""
        subsample = self.X[:: 1 + self.X.shape[0] // KERNEL_SCALE_SAMPLES]
        return np.abs(self.kernel.exact.compute_diagonal(subsample)).mean()

    def _group_by_class(self, mask: np.ndarray | None) -> list[np.ndarray]:
        """The indices of each class's samples in `mask`."""
        labels = self.encoded_labels if mask is None else np.where(mask, self.encoded_labels, -1)
        return [np.flatnonzero(labels == c) for c in range(self.n_classes)]

    def _advance_pair_progress(self, increment: float) -> None:
        self.progress(2 * increment / (self.n_classes * (self.n_classes - 1)))

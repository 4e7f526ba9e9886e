"""One-vs-one decision functions: their layout, and their reduction to class scores.

The subproblems are the class pairs i < j, in `np.triu_indices` order. Each is positive for j.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from kta._linalg.class_margins import compute_min_margins
from kta._utils.arrays import CHUNK_ENTRIES, SampleMatrix, iter_chunks
from kta._utils.threads import map_in_threads
from kta.kernels import Kernel

# Above this class count the decision values of all samples leave the cache, and their reduction
# is a large serial part. So each thread takes a batch of samples through every step.
MAX_UNBATCHED_CLASSES = 16
BATCH_SAMPLES = 256


@cache
def list_class_pairs(n_classes: int) -> np.ndarray:
    """The class indices of each subproblem, of shape (n_pairs, 2)."""
    return np.transpose(np.triu_indices(n_classes, 1))


@cache
def list_pair_indices(n_classes: int) -> np.ndarray:
    """Row c has the subproblems of class c against each other class, in class order."""
    pairs = list_class_pairs(n_classes)
    return np.array([np.flatnonzero((pairs == c).any(axis=1)) for c in range(n_classes)])


class OneVsOneModel(NamedTuple):
    """Each subproblem's function: an expansion on support vectors, plus one on `basis`."""

    support: np.ndarray  # indices of training samples, grouped by class
    support_vectors: SampleMatrix
    n_support: np.ndarray  # (n_classes,)
    dual_coef: np.ndarray  # (n_classes - 1, len(support)), as in libsvm
    intercept: np.ndarray  # (n_pairs,)
    basis: SampleMatrix
    basis_coef: np.ndarray  # (len(basis), rank)
    basis_mixing: np.ndarray | None  # (rank, n_pairs); None is the identity
    objective: np.ndarray  # (n_pairs,)
    n_iter: np.ndarray  # (n_pairs,)

    def compute_decision_values(self, kernel: Kernel, X: SampleMatrix) -> np.ndarray:
        """The value of each subproblem's function, of shape (n_samples, n_pairs)."""
        n_classes = len(self.n_support)
        if n_classes == 2:
            values = kernel.matmul(X, self.support_vectors, self.dual_coef.T) + self.intercept
        else:
            values = np.repeat(self.intercept[:, None], X.shape[0], axis=1).T
            if self.dual_coef.size:
                targets = list_pair_indices(n_classes)
                kernel.add_grouped_matmul(
                    X, self.support_vectors, self.dual_coef.T, self.n_support, targets, values.T
                )
        if self.basis_coef.size:
            basis_values = kernel.matmul(X, self.basis, self.basis_coef)
            values += (
                basis_values if self.basis_mixing is None else basis_values @ self.basis_mixing
            )
        return values

    def compute_class_scores(self, kernel: Kernel, X: SampleMatrix) -> np.ndarray:
        """The decision value for two classes, and otherwise a score for each class."""
        return self._reduce_decision_values(_compute_scores, kernel, X)

    def compute_logits(self, kernel: Kernel, X: SampleMatrix) -> np.ndarray:
        """Class scores whose softmax is, for two classes, the sigmoid of the decision value."""
        scores = self.compute_class_scores(kernel, X)
        return (np.outer(scores, [-1, 1]) if scores.ndim == 1 else scores) / 2

    def predict_class_indices(self, kernel: Kernel, X: SampleMatrix) -> np.ndarray:
        return self._reduce_decision_values(_select_classes, kernel, X)

    def _reduce_decision_values(
        self, reduce: Callable[[np.ndarray, int], np.ndarray], kernel: Kernel, X: SampleMatrix
    ) -> np.ndarray:
        n_classes = len(self.n_support)
        if n_classes <= MAX_UNBATCHED_CLASSES or X.shape[0] <= BATCH_SAMPLES:
            chunks = iter_chunks(X, n_classes**2)
            parts = [reduce(self.compute_decision_values(kernel, x), n_classes) for _, x in chunks]
            return np.concatenate(parts)
        # In the layout that the core reads, so that no batch copies the coefficients.
        model = self._replace(dual_coef=np.asfortranarray(self.dual_coef))
        step = max(1, min(BATCH_SAMPLES, CHUNK_ENTRIES // len(self.intercept)))

        def reduce_batch(start: int) -> np.ndarray:
            return reduce(model.compute_decision_values(kernel, X[start : start + step]), n_classes)

        operation_count = X.shape[0] * (self.dual_coef.size + self.basis_coef.size)
        return np.concatenate(
            map_in_threads(reduce_batch, range(0, X.shape[0], step), operation_count)
        )


def _compute_scores(decision_values: np.ndarray, n_classes: int) -> np.ndarray:
    if n_classes == 2:
        return decision_values[:, 0]
    return compute_min_margins(decision_values, n_classes)


def _select_classes(decision_values: np.ndarray, n_classes: int) -> np.ndarray:
    scores = _compute_scores(decision_values, n_classes)
    return (scores > 0).astype(np.intp) if n_classes == 2 else scores.argmax(axis=1)

"""The SVM on an exact kernel: one dual problem for each pair of classes."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from kta._linalg.cache import map_within_budget
from kta._linalg.gram import DeflatedGram, GramOperator
from kta._solvers.class_pairs import GROUP_SIZE, SortedSamples, solve_small_pairs
from kta._solvers.result import SolverResult
from kta._solvers.smo import MAX_BLOCK_SIZE, solve_svm_dual
from kta._utils.arrays import materialize_samples
from kta.svm.mmd_penalty import Directions
from kta.svm.one_vs_one import OneVsOneModel, list_class_pairs, list_pair_indices
from kta.svm.problem import Problem


def estimate_dual_bytes(n_classes: int, sample_count: int) -> int:
    """The size of the dual coefficients of all pairs."""
    return 8 * (n_classes - 1) * sample_count


@dataclass(frozen=True, kw_only=True)
class DualProblem(Problem):
    """Solved by SMO. The solution is an expansion on support vectors."""

    gram: GramOperator  # of `pooled_X`
    batches_small_pairs: ClassVar[bool] = True  # False passes every pair to `_solve_pair`

    def compute_directions(self, weights: np.ndarray) -> Directions:
        coordinates, products = self.gram.compute_products(weights, len(self.encoded_labels))
        basis = materialize_samples(self.pooled_X)
        return Directions(basis, weights, coordinates, products, self.estimate_kernel_scale())

    def solve(
        self, *, start: OneVsOneModel | None = None, mask: np.ndarray | None = None
    ) -> OneVsOneModel:
        class_indices, pairs = self._group_by_class(mask), list_class_pairs(self.n_classes)
        samples = self._sort_samples(class_indices, start)
        sizes = np.diff(samples.offsets)[pairs].sum(axis=1)
        is_small = (sizes <= MAX_BLOCK_SIZE) & self.batches_small_pairs
        diagnostics = np.empty((3, len(pairs)))
        if is_small.any():
            diagnostics[:, is_small] = solve_small_pairs(
                self.gram,
                samples,
                pairs[is_small],
                tol=self.tol,
                max_iter=self.max_iter,
                cache_bytes=self.cache_bytes / 2,  # a stored `gram` takes the other half
                progress=self._advance_pair_progress,
            )
        if not is_small.all():
            diagnostics.T[~is_small] = map_within_budget(
                partial(self._update_pair, samples, start is not None),
                pairs[~is_small].tolist(),
                map(self.gram.estimate_subset_bytes, sizes[~is_small].tolist()),
                self.cache_bytes,
            )
        return self._build_model(samples, diagnostics)

    def estimate_cache_bytes(self) -> float:
        class_sizes = np.bincount(self.encoded_labels, minlength=self.n_classes)
        sizes = class_sizes[list_class_pairs(self.n_classes)].sum(axis=1)
        column_bytes = sum(map(self.gram.estimate_subset_bytes, sizes[sizes > MAX_BLOCK_SIZE]))
        small_sizes = class_sizes[class_sizes < MAX_BLOCK_SIZE]
        block_bytes = 8 * small_sizes @ np.maximum(small_sizes, GROUP_SIZE)
        # Twice the blocks, since they share half of the budget.
        return max(column_bytes, 2 * float(block_bytes))

    def _sort_samples(
        self, class_indices: list[np.ndarray], start: OneVsOneModel | None
    ) -> SortedSamples:
        indices, n = np.concatenate(class_indices), len(self.encoded_labels)
        factor = np.empty((n, 0)) if self.directions is None else self.directions.coordinates
        dual_coef = np.zeros((self.n_classes - 1, len(indices) if start is None else n))
        if start is not None:
            dual_coef[:, start.support] = start.dual_coef
            dual_coef = dual_coef.take(indices, axis=1)
        offsets = np.cumsum([0, *map(len, class_indices)], dtype=np.intp)
        factor = factor.take(indices, axis=0)
        return SortedSamples(indices, offsets, self.sample_C[indices], factor, dual_coef)

    def _update_pair(
        self, samples: SortedSamples, has_start: bool, pair: list[int]
    ) -> tuple[float, float, int]:
        """Solve into `samples.dual_coef`; return the intercept, objective and iteration count."""
        (i, j), offsets = pair, samples.offsets
        positions = np.concatenate([np.arange(offsets[c], offsets[c + 1]) for c in pair])
        is_positive = positions >= offsets[j]
        entries = np.where(is_positive, i, j - 1), positions  # libsvm's layout
        indices, factor = samples.indices[positions], samples.factor[positions]
        gram = self.gram.subset(indices)
        result = self._solve_pair(
            DeflatedGram(gram, factor) if factor.size else gram,
            indices,
            np.where(is_positive, 1.0, -1.0),
            samples.dual_coef[entries] if has_start else None,
        )
        samples.dual_coef[entries] = result.coef
        return result.intercept, result.objective, result.n_iter

    def _build_model(self, samples: SortedSamples, diagnostics: np.ndarray) -> OneVsOneModel:
        positions = np.flatnonzero(samples.dual_coef.any(axis=0))
        support = samples.indices[positions]
        basis, basis_coef = self.X[support[:0]], np.empty((0, 0))
        mixing = np.zeros((samples.factor.shape[1], diagnostics.shape[1]))
        if self.directions is not None and samples.factor.size:
            basis, basis_coef = self.directions.basis, self.directions.weights
            for c, pair_indices in enumerate(list_pair_indices(self.n_classes)):
                members = slice(samples.offsets[c], samples.offsets[c + 1])
                mixing.T[pair_indices] -= samples.dual_coef[:, members] @ samples.factor[members]
        return OneVsOneModel(
            support=support,
            support_vectors=self.X[support],
            n_support=np.diff(np.searchsorted(positions, samples.offsets)),
            dual_coef=_compact_columns(samples.dual_coef, positions),
            intercept=diagnostics[0],
            basis=basis,
            basis_coef=basis_coef,
            basis_mixing=mixing,
            objective=diagnostics[1],
            n_iter=diagnostics[2].astype(np.intp),
        )

    def _solve_pair(
        self, gram: GramOperator, indices: np.ndarray, y: np.ndarray, start: np.ndarray | None
    ) -> SolverResult:
        """`gram`, `y` and `start` cover only the pair's samples, which are `indices`."""
        return solve_svm_dual(
            gram,
            y,
            self.sample_C[indices],
            start=start,
            tol=self.tol,
            max_iter=self.max_iter,
            progress=self._advance_pair_progress,
        )


def _compact_columns(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """``matrix[:, columns]`` for ascending `columns`. A mostly kept matrix is overwritten."""
    if 2 * len(columns) < matrix.shape[1]:
        return matrix.take(columns, axis=1)
    result = matrix.reshape(-1)[: len(matrix) * len(columns)].reshape(len(matrix), -1)
    for row, result_row in zip(matrix, result, strict=True):
        result_row[:] = row[columns]
    return result

"""The SVM on a Nystroem kernel: one primal problem for each pair of classes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from kta._linalg.cache import CACHE_BYTES
from kta._linalg.features import (
    DeflatedFeatures,
    DenseFeatures,
    FeatureOperator,
    StreamedFeatures,
    store_features,
)
from kta._linalg.gram import DeflatedGram
from kta._solvers.hinge_loss import solve_svm_primal
from kta._solvers.newton import get_hessian_sample_count
from kta._solvers.result import SolverResult
from kta._solvers.smo import SMO_PASS_COUNT, solve_svm_dual
from kta._utils.arrays import (
    CHUNK_ENTRIES,
    Samples,
    is_distributed,
    stack_lazily,
    take_rows_lazily,
)
from kta._utils.dask_arrays import compute_group_pairs
from kta._utils.progress import ProgressCallback, ignore_progress
from kta._utils.sampling import subsample_evenly
from kta._utils.threads import limit_blas_threads, map_in_threads
from kta.kernels import NystroemKernel
from kta.svm.mmd_penalty import Directions
from kta.svm.one_vs_one import OneVsOneModel, list_class_pairs
from kta.svm.problem import Problem

# A coarse exact SVM on a subsample costs less than the Newton iterations that it saves. It takes
# as many samples as a Hessian does, but at most a chunk of wide ones.
MIN_WARM_START_SAMPLES, MAX_WARM_START_SAMPLES = 1000, 8000
WARM_START_TOLERANCE = 0.1
MAX_SHARED_FEATURE_BYTES = 2 * 2**30  # of all classes, in memory
MAX_PAIR_BYTES = CACHE_BYTES  # of one pair's stored features
MIN_FLOAT32_TOLERANCE = 1e-4  # a smaller duality gap needs features in float64
HESSIANS_PER_PAIR = 3  # typical, after the warm start


@dataclass(frozen=True, kw_only=True)
class PrimalProblem(Problem):
    """Solved by Newton's method. The solution is an expansion on the landmarks."""

    kernel: NystroemKernel

    def compute_directions(self, weights: np.ndarray) -> Directions:
        coordinates = self.kernel.sum_features(self.pooled_X, weights)
        return Directions(
            self.kernel.landmarks,
            self.kernel.whitening @ coordinates,
            coordinates,
            coordinates.T @ coordinates,
            self.estimate_kernel_scale(),
        )

    def solve(
        self, *, start: OneVsOneModel | None = None, mask: np.ndarray | None = None
    ) -> OneVsOneModel:
        kernel, rank = self.kernel, self.kernel.n_landmarks
        pairs = list_class_pairs(self.n_classes).tolist()
        factor = np.empty((rank, 0)) if self.directions is None else self.directions.coordinates
        starts: Any = [None] * len(pairs)
        if start is not None:
            start_coef = solve_triangular(kernel.whitening, start.basis_coef, check_finite=False)
            starts = np.vstack([start_coef, start.intercept]).T
        solver = _PairSolver(kernel, factor, self.tol, self.max_iter, self._advance_pair_progress)
        tasks = [(i, j, pair_start) for (i, j), pair_start in zip(pairs, starts, strict=True)]
        results = self._solve_pairs(solver, self._group_by_class(mask), tasks)
        coef = np.column_stack([result.coef for result in results])
        diagnostics = np.transpose([(r.intercept, r.objective, r.n_iter) for r in results]).copy()
        support = np.empty(0, np.intp)
        return OneVsOneModel(
            support=support,
            support_vectors=kernel.landmarks[support],
            n_support=np.zeros(self.n_classes, np.intp),
            dual_coef=np.empty((self.n_classes - 1, 0)),
            intercept=diagnostics[0],
            basis=kernel.landmarks,
            basis_coef=kernel.whitening @ coef,
            basis_mixing=None,
            objective=diagnostics[1],
            n_iter=diagnostics[2].astype(np.intp),
        )

    def _solve_pairs(
        self, solver: _PairSolver, class_indices: list[np.ndarray], tasks: list[Any]
    ) -> list[SolverResult]:
        """Share one feature pass among the pairs if that saves work and fits, or else stream."""
        X: Samples = self.X
        sizes, rank = sorted(map(len, class_indices)), self.kernel.n_landmarks
        row_bytes = rank * np.dtype(solver.dtype).itemsize
        hessian_rows = HESSIANS_PER_PAIR * len(tasks) * get_hessian_sample_count(rank)
        if is_distributed(X):  # a worker also holds the pair's samples
            row_bytes += X.dtype.itemsize * X.size // X.shape[0]
            is_shared = len(tasks) > 1
        else:
            is_shared = sum(sizes) <= min(hessian_rows, MAX_SHARED_FEATURE_BYTES / row_bytes)
        pair_bytes = row_bytes * sum(sizes[-2:])
        if is_shared and pair_bytes <= MAX_PAIR_BYTES:
            groups = [(take_rows_lazily(X, rows), self.sample_C[rows]) for rows in class_indices]
            if is_distributed(X):
                solver = replace(solver, progress=ignore_progress)
                return compute_group_pairs(solver.store_class, solver.solve_stored, groups, tasks)
            classes = [solver.store_class(*group) for group in groups]

            def solve_pair(task: Any) -> SolverResult:
                return solver.solve_stored(classes[task[0]], classes[task[1]], task[2])
        else:

            def solve_pair(task: Any) -> SolverResult:
                first, second = class_indices[task[0]], class_indices[task[1]]
                indices = np.sort(np.concatenate([first, second]))
                pair_X = X if len(indices) == X.shape[0] else take_rows_lazily(X, indices)
                y = np.where(self.encoded_labels[indices] == task[1], 1.0, -1.0)
                features = StreamedFeatures(self.kernel, pair_X)
                return solver.solve(pair_X, features, y, self.sample_C[indices], task[2])

        if is_distributed(X):  # each pass already uses every worker
            return list(map(solve_pair, tasks))
        return map_in_threads(solve_pair, tasks, len(tasks) * sum(sizes[-2:]) * rank**2)


class _StoredClass(NamedTuple):
    X: Samples
    features: np.ndarray
    sample_C: np.ndarray


@dataclass(frozen=True)
class _PairSolver:
    """What the pairs have in common. It holds no sample, so that it can be sent to a worker."""

    kernel: NystroemKernel
    factor: np.ndarray  # of the deflation
    tol: float
    max_iter: int | None
    progress: ProgressCallback

    @property
    def dtype(self) -> Any:
        return np.float32 if self.tol >= MIN_FLOAT32_TOLERANCE else np.float64

    def store_class(self, X: Samples, sample_C: np.ndarray) -> _StoredClass:
        return _StoredClass(X, store_features(self.kernel, X, self.dtype), sample_C)

    def solve_stored(
        self, first: _StoredClass, second: _StoredClass, start: np.ndarray | None
    ) -> SolverResult:
        features = DenseFeatures(np.vstack([first.features, second.features]))
        y = np.repeat([-1.0, 1.0], [len(first.sample_C), len(second.sample_C)])
        sample_C = np.concatenate([first.sample_C, second.sample_C])
        with limit_blas_threads():
            return self.solve(stack_lazily(first.X, second.X), features, y, sample_C, start)

    def solve(
        self,
        X: Samples,
        features: FeatureOperator,
        y: np.ndarray,
        sample_C: np.ndarray,
        start: np.ndarray | None,
    ) -> SolverResult:
        """One pair's coefficients on `features`, and its intercept. `start` has both."""
        if start is None:
            start = self._compute_warm_start(X, features, y, sample_C)
        deflated = DeflatedFeatures(features, self.factor)
        result = solve_svm_primal(
            deflated,
            y,
            sample_C,
            start=np.append(deflated.deflate(start[:-1]), start[-1]),
            max_squared_norm=self.kernel.kernel_scale,
            tol=self.tol,
            max_iter=self.max_iter,
            progress=self.progress,
        )
        return result._replace(coef=deflated.deflate(result.coef), scores=None)

    def _compute_warm_start(
        self, X: Samples, features: FeatureOperator, y: np.ndarray, sample_C: np.ndarray
    ) -> np.ndarray:
        """The exact SVM of a stratified subsample, projected on the features."""
        size = min(
            get_hessian_sample_count(features.shape[1]), CHUNK_ENTRIES * len(y) // (X.size or 1)
        )
        size = min(max(size, MIN_WARM_START_SAMPLES), MAX_WARM_START_SAMPLES)
        classes = (np.flatnonzero(y == sign) for sign in (-1, 1))
        parts = [subsample_evenly(c, 1 + size * len(c) // len(y)) for c in classes]
        subset = np.sort(np.concatenate(parts))
        rows = X[subset]
        if isinstance(features, StreamedFeatures):
            features = StreamedFeatures(self.kernel, rows)
        elif len(subset) < len(y):
            features = features.subset(subset)
        gram = self.kernel.exact.make_gram(
            rows, SMO_PASS_COUNT, by_column=True, cache_bytes=8 * CHUNK_ENTRIES
        )
        result = solve_svm_dual(
            DeflatedGram(gram, features.matmul(self.factor)) if self.factor.size else gram,
            y[subset],
            sample_C[subset] * np.sqrt(len(y) / len(subset)),
            tol=WARM_START_TOLERANCE,
        )
        return np.append(features.rmatmul(result.coef), result.intercept)

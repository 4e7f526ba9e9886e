"""Sample matrices, dense or sparse: stacking, chunking and centering."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse

# In memory: a C-contiguous float32 or float64 array, or a canonical CSR array.
type SampleMatrix = np.ndarray | sparse.csr_array
type Samples = SampleMatrix | LazySamples

CHUNK_ENTRIES = 2**22
# Fewer rows or entries of a Dask array are gathered: subsamples are of that size anyway.
MIN_DISTRIBUTED_ROWS, MIN_DISTRIBUTED_ENTRIES = 2001, 2**22
CENTERING_SAMPLE_COUNT = 9
CENTERING_RATIO = 8  # of the median squared norm to the median squared distance


class LazySamples:
    """A sample matrix whose rows are materialized only when they are indexed."""

    shape: tuple[int, int]
    dtype: np.dtype
    size: int  # the count of stored entries
    is_distributed = False  # whether some rows are in a Dask array; then the methods below work
    canonical_order: np.ndarray | None = None  # a cache

    def __getitem__(self, index: slice | np.ndarray) -> SampleMatrix:
        raise NotImplementedError

    def select_rows(self, indices: np.ndarray) -> Samples:
        """The rows at ascending `indices`, which stay where they are stored."""
        raise NotImplementedError

    def transform_rows(self, function: Callable[[SampleMatrix], SampleMatrix]) -> Samples:
        """The samples that a row-wise `function` gives."""
        raise NotImplementedError

    def reduce_blocks(
        self, function: Callable[..., Any], row_arrays: Sequence[np.ndarray], combine: Any
    ) -> Any:
        """``combine(*results)`` of ``function(block, *rows)``, run where each block is stored."""
        raise NotImplementedError


class LazyVStack(LazySamples):
    """``vstack([first, second])``, without the copy."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self.is_distributed = is_distributed(first) or is_distributed(second)
        self.first, self.second = first, second
        self.shape = (first.shape[0] + second.shape[0], first.shape[1])
        self.dtype, self.size = first.dtype, first.size + second.size

    def __getitem__(self, index: slice | np.ndarray) -> SampleMatrix:
        first_count = self.first.shape[0]
        if isinstance(index, slice):
            index = np.arange(*index.indices(self.shape[0]))
        in_second = index >= first_count
        result = stack_samples(
            self.first[index[~in_second]], self.second[index[in_second] - first_count]
        )
        if (in_second[:-1] <= in_second[1:]).all():
            return result
        return result[np.argsort(np.argsort(in_second, kind="stable"))]

    def select_rows(self, indices: np.ndarray) -> Samples:
        first_count = self.first.shape[0]
        split = np.searchsorted(indices, first_count)
        first = take_rows(self.first, indices[:split])
        return stack_lazily(first, take_rows(self.second, indices[split:] - first_count))

    def transform_rows(self, function: Callable[[SampleMatrix], SampleMatrix]) -> Samples:
        parts = (transform_rows(function, X) for X in (self.first, self.second))
        return LazyVStack(*parts)

    def reduce_blocks(
        self, function: Callable[..., Any], row_arrays: Sequence[np.ndarray], combine: Any
    ) -> Any:
        results, count = [], self.first.shape[0]
        for X, rows in (self.first, slice(count)), (self.second, slice(count, None)):
            arrays = [values[rows] for values in row_arrays]
            if is_distributed(X):
                results.append(X.reduce_blocks(function, arrays, combine))
            elif X.shape[0]:
                results.append(function(X, *arrays))
        return combine(*results)


class LazyRowSubset(LazySamples):
    """``X[indices]``, without the copy."""

    def __init__(self, X: Samples, indices: np.ndarray) -> None:
        self.X, self.indices, self.dtype = X, indices, X.dtype
        self.shape, self.size = (len(indices), X.shape[1]), X.size * len(indices) // X.shape[0]

    def __getitem__(self, index: slice | np.ndarray) -> SampleMatrix:
        return self.X[self.indices[index]]


def is_distributed(X: Any) -> TypeGuard[LazySamples]:
    """Whether X is validated samples of which some are in a Dask array."""
    return isinstance(X, LazySamples) and X.is_distributed


def should_distribute(row_count: int, entry_count: float) -> bool:
    return row_count >= MIN_DISTRIBUTED_ROWS and entry_count >= MIN_DISTRIBUTED_ENTRIES


def take_rows(X: Samples, indices: np.ndarray) -> Samples:
    """``X[indices]``. A large, ascending selection of distributed rows is not gathered."""
    is_large = should_distribute(len(indices), len(indices) * X.size / X.shape[0])
    if is_large and is_distributed(X) and (indices[:-1] <= indices[1:]).all():
        return X.select_rows(indices)
    return X[indices]


def take_rows_lazily(X: Samples, indices: np.ndarray) -> Samples:
    """``X[indices]`` for ascending `indices`, with no row copied or gathered."""
    if not len(indices):
        return X[:0]
    return X.select_rows(indices) if is_distributed(X) else LazyRowSubset(X, indices)


def transform_rows(function: Callable[[SampleMatrix], SampleMatrix], X: Samples) -> Samples:
    """``function(X)`` for a row-wise `function`. It is lazy if X is distributed."""
    return X.transform_rows(function) if is_distributed(X) else function(materialize_samples(X))


def materialize_samples(X: Samples) -> SampleMatrix:
    return X[:] if isinstance(X, LazySamples) else X


def stack_samples(*parts: SampleMatrix) -> SampleMatrix:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.vstack(parts)
    return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")


def stack_lazily(first: Samples, second: Samples) -> Samples:
    """Stack two matrices vertically. Large ones are not copied."""
    if isinstance(first, LazySamples) or isinstance(second, LazySamples):
        return LazyVStack(first, second)
    is_small = first.size + second.size <= 2 * CHUNK_ENTRIES
    return stack_samples(first, second) if is_small else LazyVStack(first, second)


def list_chunk_slices(X: Samples, width: int | None = None) -> list[slice]:
    """Slices of the rows of X, short enough to hold `width` values for each row."""
    row_count = X.shape[0]
    step = max(1, CHUNK_ENTRIES // max(width or 1, X.size // max(row_count, 1)))
    return [slice(start, min(row_count, start + step)) for start in range(0, row_count, step)]


def iter_chunks(X: Samples, width: int | None = None) -> Iterator[tuple[slice, SampleMatrix]]:
    """Yield each of `list_chunk_slices` with its rows, which are gathered if X is distributed."""
    slices = list_chunk_slices(X, width)
    for rows in slices:
        yield rows, materialize_samples(X) if len(slices) == 1 else X[rows]


def to_dense(X: SampleMatrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def promote_to_common_format(
    first: SampleMatrix, second: SampleMatrix
) -> tuple[SampleMatrix, SampleMatrix]:
    """Both in float64 unless both are float32, and both sparse if either is."""
    if first.dtype != second.dtype:
        first, second = first.astype(np.float64, copy=False), second.astype(np.float64, copy=False)
    if isinstance(first, np.ndarray) != isinstance(second, np.ndarray):
        first, second = sparse.csr_array(first), sparse.csr_array(second)
    return first, second


def compute_squared_norms(X: SampleMatrix) -> np.ndarray:
    if isinstance(X, np.ndarray):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    return X.multiply(X).sum(axis=1, dtype=np.float64)


def compute_feature_means(X: Samples, normalized_weight: np.ndarray) -> np.ndarray:
    """``normalized_weight @ X``, in float64."""
    return np.sum([normalized_weight[rows] @ chunk for rows, chunk in iter_chunks(X)], axis=0)


def find_centering_offset(X: Samples) -> np.ndarray | None:
    """A central point if the samples' norms far exceed their distances, and otherwise None."""
    subsample = X[:: max(1, X.shape[0] // CENTERING_SAMPLE_COUNT)]
    columns: Any = slice(None)
    if not isinstance(subsample, np.ndarray):
        columns, indices = np.unique(subsample.indices, return_inverse=True)
        shape = subsample.shape[0], len(columns)
        subsample = sparse.csr_array((subsample.data, indices, subsample.indptr), shape).toarray()
    middle = len(subsample) // 2
    norms = compute_squared_norms(subsample)
    distances = compute_squared_norms(subsample - subsample[np.arange(len(subsample)) - 1])
    if np.sort(norms)[middle] <= CENTERING_RATIO * np.sort(distances)[middle]:
        return None
    # The median is robust to outliers, and is 0 in mostly empty columns, which preserves sparsity.
    offset = np.zeros(X.shape[1], X.dtype)
    offset[columns] = np.sort(subsample, axis=0)[middle]
    return offset if offset.any() else None


def subtract_offset(X: SampleMatrix, offset: np.ndarray | None) -> SampleMatrix:
    """``X - offset``, in the format of X."""
    if offset is None:
        return X
    if isinstance(X, np.ndarray):
        return X - offset
    return X - sparse.csr_array(offset[None])[np.zeros(X.shape[0], np.intp)]

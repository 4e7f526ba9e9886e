"""The Gram matrix K = k(X, X) as an operator: dense, cached, streamed or low-rank.

Get one from `kernel.make_gram`, which applies the cache policy.
"""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from kta._core import float32_matmul, panel_matmul, stored_gram
from kta._linalg.cache import CACHE_BYTES, should_cache
from kta._linalg.features import FeatureOperator
from kta._linalg.products import multiply_rows
from kta._utils.arrays import SampleMatrix, Samples, materialize_samples
from kta._utils.passes import copy_rows
from kta._utils.threads import map_in_threads

# Up to this size, one call to the core is cheaper than any streaming.
SMALL_GRAM_SIZE = 1024
STRIP_WIDTH = 64  # the core's tile width
PANEL_WIDTH = 640  # a multiple of the core's tile height
SCALE_SAMPLE_COUNT = 32  # any typical entry serves as the offset of float32 storage

# A column cache with a smaller fraction of the columns evicts them before they are read again.
MIN_CACHED_FRACTION = 0.25
MAX_READS_PER_COLUMN = 2  # typical between two evictions


class ExactKernel(Protocol):
    """What a Gram operator needs of a kernel."""

    def compute_block(
        self, X: Samples, Y: Samples | None = None, out: np.ndarray | None = None
    ) -> np.ndarray: ...
    def matmul(self, X: Samples, Y: Samples, weights: np.ndarray) -> np.ndarray: ...
    def compute_quadratic_form(self, X: Samples, weights: np.ndarray) -> np.ndarray: ...
    def estimate_entry_cost(self, X: Samples) -> float: ...


class GramOperator(ABC):
    """A symmetric matrix K of shape (size, size). Results are float64."""

    size: int

    @abstractmethod
    def matmul(self, weights: np.ndarray) -> np.ndarray:
        """``K @ weights``, for `weights` of shape (size,) or (size, k)."""

    @abstractmethod
    def compute_block(self, indices: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        """``K[ix_(indices, indices)] - factor @ factor.T``, as a new array."""

    @abstractmethod
    def combine_columns(
        self, columns: np.ndarray, values: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """``K[ix_(rows, columns)] @ values``, for a vector `values`. None selects every row."""

    def compute_submatrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """``K[ix_(rows, columns)]``, in float32 if the operator computes in float32."""
        if rows is columns:
            return self.compute_block(rows)
        return self.compute_block(np.concatenate([rows, columns]))[: len(rows), len(rows) :].copy()

    def estimate_subset_bytes(self, size: int) -> float:
        """The size of the cache that a `subset` of `size` indices can fill."""
        return 0

    def compute_products(
        self, weights: np.ndarray, row_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """``K[:row_count] @ weights`` and ``weights.T @ K @ weights``, for a matrix `weights`."""
        product = self.matmul(weights)
        return product[:row_count], weights.T @ product

    def subset(self, indices: np.ndarray) -> GramOperator:
        """The operator of ``K[ix_(indices, indices)]``, for an independent subproblem."""
        return GramView(self, indices)

    def shrink(self, indices: np.ndarray) -> GramOperator:
        """As `subset`, for a solver that will return to this operator, and so shares its cache."""
        return self.subset(indices)


class DenseGram(GramOperator):
    """K is stored, in float32 or float64."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, self.size = matrix, len(matrix)

    def matmul(self, weights: np.ndarray) -> np.ndarray:
        return multiply_rows(self.matrix, weights.astype(np.float64, copy=False))

    def compute_block(self, indices: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        factor = np.empty((len(indices), 0)) if factor is None else factor
        return stored_gram.gather_corrected_block(self.matrix, indices, indices, factor)

    def compute_submatrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return stored_gram.gather_corrected_block(self.matrix, rows, columns, np.empty((0, 0)))

    def combine_columns(
        self, columns: np.ndarray, values: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        product = stored_gram.combine_rows(self.matrix, columns, values)
        return product if rows is None else product[rows]


class StreamedGram(GramOperator):
    """Each operation recomputes the entries that it needs."""

    def __init__(
        self, kernel: ExactKernel, X: SampleMatrix, pass_count: float = 1, cache_bytes: float = 0
    ) -> None:
        """`pass_count` and `cache_bytes` decide whether a subset gets a column cache."""
        self.kernel, self.X, self.size = kernel, X, X.shape[0]
        self.pass_count, self.cache_bytes = pass_count, cache_bytes

    def matmul(self, weights: np.ndarray) -> np.ndarray:
        return self.kernel.matmul(self.X, self.X, weights)

    def compute_block(self, indices: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        block = self.kernel.compute_block(copy_rows(self.X, indices))
        if block.dtype == np.float64 and (factor is None or not factor.size):
            return block
        return DenseGram(block).compute_block(np.arange(len(indices)), factor)

    def compute_submatrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.kernel.compute_block(self.X[rows], None if rows is columns else self.X[columns])

    def estimate_subset_bytes(self, size: int) -> float:
        is_cached = _should_cache_columns(
            self.kernel, self.X, size, self.pass_count, self.cache_bytes
        )
        return min(self.X.dtype.itemsize * size**2, self.cache_bytes) if is_cached else 0

    def combine_columns(
        self, columns: np.ndarray, values: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        X = self.X if rows is None else copy_rows(self.X, rows)
        return self.kernel.matmul(X, copy_rows(self.X, columns), values)

    def compute_products(
        self, weights: np.ndarray, row_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if row_count == self.size:
            return super().compute_products(weights, row_count)
        # By symmetry, the trailing rows need only a triangle of their diagonal block.
        leading, trailing = self.X[:row_count], self.X[row_count:]
        leading_weights, trailing_weights = weights[:row_count], weights[row_count:]
        cross_product = self.kernel.matmul(leading, trailing, trailing_weights)
        product = self.kernel.matmul(leading, leading, leading_weights) + cross_product
        form = leading_weights.T @ product + cross_product.T @ leading_weights
        return product, form + self.kernel.compute_quadratic_form(trailing, trailing_weights)

    def subset(self, indices: np.ndarray) -> GramOperator:
        return _make_partial_gram(
            self.kernel, copy_rows(self.X, indices), self.pass_count, self.cache_bytes
        )


class ColumnCachedGram(StreamedGram):
    """Recently used columns are stored in a ring buffer, where new ones replace the oldest."""

    def __init__(
        self, kernel: ExactKernel, X: SampleMatrix, pass_count: float, cache_bytes: float
    ) -> None:
        super().__init__(kernel, X, pass_count, cache_bytes)
        capacity = int(np.clip(cache_bytes // (self.size * X.dtype.itemsize), 1, self.size))
        self.buffer = np.empty((capacity, self.size), X.dtype)  # takes no memory until written
        self.cached_columns, self.head = np.full(capacity, -1), 0

    def combine_columns(
        self, columns: np.ndarray, values: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        capacity = len(self.buffer)
        column_slots = np.full(self.size + 1, -1, np.intp)  # empty slots write to the last entry
        column_slots[self.cached_columns] = np.arange(capacity)
        slots = column_slots[columns]
        is_hit = slots >= 0
        product = stored_gram.combine_rows(self.buffer, slots[is_hit], values[is_hit])
        columns, values = columns[~is_hit], values[~is_hit]
        while len(columns):
            count = min(len(columns), capacity - self.head)
            new_slots = slice(self.head, self.head + count)
            self.kernel.compute_block(self.X[columns[:count]], self.X, out=self.buffer[new_slots])
            self.cached_columns[new_slots], self.head = columns[:count], new_slots.stop % capacity
            product += stored_gram.combine_rows(
                self.buffer[new_slots], np.arange(count), values[:count]
            )
            columns, values = columns[count:], values[count:]
        return product if rows is None else product[rows]

    def shrink(self, indices: np.ndarray) -> GramOperator:
        return GramView(self, indices)


class Float32Gram(StreamedGram):
    """K is stored in column strips, as float32 differences from its median entry.

    Products are summed in float64, and have a relative error of about 1e-8.
    """

    def __init__(self, kernel: ExactKernel, X: SampleMatrix) -> None:
        super().__init__(kernel, X)
        subsample = kernel.compute_block(X[:: 1 + self.size // SCALE_SAMPLE_COUNT])
        self.offset, self.scale = float(np.median(subsample)), float(abs(subsample).max()) or 1.0
        starts = range(0, self.size, STRIP_WIDTH)
        self.strips = np.zeros((len(starts), self.size, STRIP_WIDTH), np.float32)

        def fill_strip(index: int) -> None:
            """The strip from its diagonal down, and the transposed entries of the later strips."""
            start = starts[index]
            lower = kernel.compute_block(X[start:], X[start : start + STRIP_WIDTH])
            lower -= self.offset
            strip = self.strips[index, start:, : lower.shape[1]]
            np.multiply(lower, 1 / self.scale, out=strip)
            for later_index, row in enumerate(starts[index + 1 :], index + 1):
                block = self.strips[index, row : row + STRIP_WIDTH]
                self.strips[later_index, start : start + STRIP_WIDTH, : len(block)] = block.T

        map_in_threads(fill_strip, range(len(starts)), self.size**2 * kernel.estimate_entry_cost(X))

    def matmul(self, weights: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(weights.reshape(self.size, -1), np.float64)
        sums = float32_matmul.compute_weighted_sums(self.strips, columns)
        product = sums.transpose(0, 2, 1).reshape(-1, columns.shape[1])[: self.size]
        return (self.scale * product + self.offset * columns.sum(axis=0)).reshape(weights.shape)


class PackedGram(StreamedGram):
    """The lower triangle of K is stored in float64 column panels.

    It takes the memory of `Float32Gram`, whose products are up to 3x faster but are rounded.
    """

    def __init__(self, kernel: ExactKernel, X: SampleMatrix) -> None:
        super().__init__(kernel, X)
        self.panels = {
            start: kernel.compute_block(X[start:], X[start : start + PANEL_WIDTH])
            for start in range(0, self.size, PANEL_WIDTH)
        }

    def matmul(self, weights: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(weights.reshape(self.size, -1), np.float64)
        product = np.zeros(columns.shape)
        for start, panel in self.panels.items():
            panel_matmul.add_panel_product(panel, columns[start:], product[start:])
        return product.reshape(weights.shape)


class LowRankGram(GramOperator):
    """K = F F', for explicit features F."""

    def __init__(self, features: FeatureOperator) -> None:
        self.features, self.size = features, features.shape[0]

    def matmul(self, weights: np.ndarray) -> np.ndarray:
        return self.features.matmul(self.features.rmatmul(weights))

    def compute_block(self, indices: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        rows = self.features.take_rows(indices)
        return DenseGram(rows @ rows.T).compute_block(np.arange(len(indices)), factor)

    def combine_columns(
        self, columns: np.ndarray, values: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        features = self.features if rows is None else self.features.subset(rows)
        return features.matmul(self.features.subset(columns).rmatmul(values))

    def subset(self, indices: np.ndarray) -> GramOperator:
        return LowRankGram(self.features.subset(indices))


class DeflatedGram(GramOperator):
    """K - U U', for an operator K and a `factor` U of shape (size, rank)."""

    def __init__(self, gram: GramOperator, factor: np.ndarray) -> None:
        self.gram, self.factor, self.size = gram, factor, gram.size

    def matmul(self, weights: np.ndarray) -> np.ndarray:
        return self.gram.matmul(weights) - self.factor @ (self.factor.T @ weights)

    def compute_block(self, indices: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        rows = self.factor[indices]
        return self.gram.compute_block(
            indices, rows if factor is None else np.hstack([rows, factor])
        )

    def compute_submatrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        left = self.factor[rows]
        right = left if rows is columns else self.factor[columns]
        return self.gram.compute_submatrix(rows, columns) - left @ right.T

    def estimate_subset_bytes(self, size: int) -> float:
        return self.gram.estimate_subset_bytes(size)

    def combine_columns(
        self, columns: np.ndarray, values: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        product = self.gram.combine_columns(columns, values, rows)
        if not self.factor.size:
            return product
        correction = multiply_rows(self.factor, values @ copy_rows(self.factor, columns))
        return product - (correction if rows is None else correction[rows])

    def subset(self, indices: np.ndarray) -> GramOperator:
        return type(self)(self.gram.subset(indices), copy_rows(self.factor, indices))

    def shrink(self, indices: np.ndarray) -> GramOperator:
        return type(self)(self.gram.shrink(indices), copy_rows(self.factor, indices))


class GramView(GramOperator):
    """A principal submatrix of an operator whose columns are cheap to read."""

    def __init__(self, gram: GramOperator, indices: np.ndarray) -> None:
        self.gram, self.indices, self.size = gram, indices, len(indices)

    def matmul(self, weights: np.ndarray) -> np.ndarray:
        padded = np.zeros((self.gram.size, *weights.shape[1:]))
        padded[self.indices] = weights
        return self.gram.matmul(padded)[self.indices]

    def compute_block(self, indices: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        return self.gram.compute_block(self.indices[indices], factor)

    def combine_columns(
        self, columns: np.ndarray, values: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        rows = self.indices if rows is None else self.indices[rows]
        return self.gram.combine_columns(self.indices[columns], values, rows)

    def subset(self, indices: np.ndarray) -> GramOperator:
        return GramView(self.gram, self.indices[indices])


def make_exact_gram(
    kernel: ExactKernel,
    X: Samples,
    pass_count: float = 1,
    *,
    by_column: bool = False,
    full_precision: bool = False,
    cache_bytes: float = CACHE_BYTES,
) -> GramOperator:
    """The Gram operator of X, for a caller that will read each entry about `pass_count` times.

    Set `by_column` for a solver that reads blocks and columns, and leave it for one that calls
    `matmul`. Set `full_precision` if float64 samples need products beyond float32's precision.
    """
    X, size = materialize_samples(X), X.shape[0]
    if size <= SMALL_GRAM_SIZE and pass_count > 1:
        return DenseGram(kernel.compute_block(X))
    entry_cost = kernel.estimate_entry_cost(X)
    if not by_column:
        is_cached = should_cache(4 * size**2, entry_cost, pass_count, cache_bytes)
        storage = PackedGram if full_precision and X.dtype == np.float64 else Float32Gram
        return storage(kernel, X) if is_cached else StreamedGram(kernel, X)
    # A block has explicit entries even for the linear kernel, whose products need none.
    block_cost = max(entry_cost, X.size / size)
    # The other half of the budget is for the solver's copies of blocks.
    if should_cache(X.dtype.itemsize * size**2, block_cost, pass_count, cache_bytes / 2):
        return DenseGram(kernel.compute_block(X))
    return _make_partial_gram(kernel, X, pass_count, cache_bytes)


def _make_partial_gram(
    kernel: ExactKernel, X: SampleMatrix, pass_count: float, cache_bytes: float
) -> GramOperator:
    is_cached = _should_cache_columns(kernel, X, X.shape[0], pass_count, cache_bytes)
    return (ColumnCachedGram if is_cached else StreamedGram)(kernel, X, pass_count, cache_bytes)


def _should_cache_columns(
    kernel: ExactKernel, X: SampleMatrix, size: int, pass_count: float, cache_bytes: float
) -> bool:
    """Whether `size` samples like those of X get a column cache."""
    byte_count = MIN_CACHED_FRACTION * X.dtype.itemsize * size**2
    read_count = min(pass_count, MAX_READS_PER_COLUMN)
    return should_cache(byte_count, kernel.estimate_entry_cost(X), read_count, cache_bytes)

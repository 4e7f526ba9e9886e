"""Map and reduce over the rows of samples: on threads in memory, and on the workers for Dask.

`function` takes a chunk of the samples, then the same rows of each of `row_arrays`. For Dask it is
pickled with everything that it refers to, and must have no side effect.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import batched
from typing import Any

import numpy as np

from kta._utils.arrays import Samples, is_distributed, list_chunk_slices, materialize_samples
from kta._utils.progress import ProgressCallback, ignore_progress
from kta._utils.threads import get_thread_count, map_in_threads

CHUNKS_PER_THREAD = 4  # in one batch, whose results are in memory together


def sum_chunks(
    function: Callable[..., Any],
    X: Samples,
    *row_arrays: np.ndarray,
    width: int | None = None,
    operation_count: float = 0,
    progress: ProgressCallback = ignore_progress,
) -> Any:
    """The sum, in row order, of ``function(chunk, *rows)``.

    Chunks are short enough to hold `width` values for each row. `operation_count`, the
    multiply-adds of all chunks, enables threads; leave it 0 if `function` uses the core's own.
    """
    if is_distributed(X):
        sum_block = partial(sum_chunks, function, width=width, operation_count=operation_count)
        total = X.reduce_blocks(sum_block, row_arrays, _add_results)
        progress(1.0)
        return total
    slices = list_chunk_slices(X, width)

    def call_function(rows: slice) -> Any:
        chunk = materialize_samples(X) if len(slices) == 1 else X[rows]
        return function(chunk, *(values[rows] for values in row_arrays))

    totals: list[Any] = []
    batch_size = CHUNKS_PER_THREAD * get_thread_count(operation_count) if operation_count else 1
    for batch in batched(slices, batch_size, strict=False):
        if operation_count and len(slices) > 1:
            results = map_in_threads(call_function, batch, operation_count)
        else:
            results = list(map(call_function, batch))
        totals = [_add_results(*totals, *results)]
        progress((batch[-1].stop - batch[0].start) / X.shape[0])
    return totals[0] if totals else function(X[:0], *row_arrays)


def map_chunks(
    function: Callable[..., Any], X: Samples, *row_arrays: np.ndarray, **options: Any
) -> list[Any]:
    """The list, in row order, of ``function(chunk, *rows)``. `options` are as in `sum_chunks`."""
    return sum_chunks(partial(_call_into_list, function), X, *row_arrays, **options)


def concatenate_chunks(
    function: Callable[..., np.ndarray], X: Samples, *row_arrays: np.ndarray, **options: Any
) -> np.ndarray:
    """`map_chunks` for a `function` that returns one row for each sample, as one array."""
    parts = map_chunks(function, X, *row_arrays, **options)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _add_results(*results: Any) -> Any:
    return reduce(operator.add, results)


def _call_into_list(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    return [function(*arguments)]

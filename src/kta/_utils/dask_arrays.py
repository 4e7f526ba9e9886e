"""Dask arrays as sample matrices. Dask is imported only after a caller has passed one.

Each operation is one graph on the caller's scheduler, and nothing is persisted, so the scheduler
can recompute whatever a lost worker held.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched, chain, pairwise
from typing import Any
from uuid import uuid4

import numpy as np
from scipy import sparse
lazy import dask.array as da
lazy from dask.delayed import Delayed
lazy from dask.highlevelgraph import HighLevelGraph
lazy from dask.task_spec import DataNode, Task, TaskRef

from kta._utils.arrays import LazySamples, LazyVStack, SampleMatrix, Samples, stack_samples

REDUCTION_FAN_IN = 4


def is_dask_array(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and isinstance(X, da.Array)


def is_dask_frame(X: Any) -> bool:
    """Whether X is a Dask DataFrame or Series."""
    return "dask.dataframe" in sys.modules and hasattr(type(X), "to_dask_array")


def check_not_dask_frame(X: Any, name: str) -> None:
    if is_dask_frame(X):
        raise TypeError(
            f"{name} is a Dask {type(X).__name__}, which is not supported. Pass "
            f"{name}.to_dask_array(lengths=True) if it is numeric, or {name}.compute()."
        )


def resolve_shape(array: Any) -> Any:
    """The array with known chunk sizes. Unknown ones cost a pass on the workers."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def merge_column_blocks(array: Any) -> Any:
    """The array, with blocks that are split along the first axis only."""
    if np.isnan(array.shape[1:]).any():
        array = resolve_shape(array)
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def map_row_blocks(
    function: Callable[..., Any],
    array: Any,
    arguments: dict[int, tuple[Any, ...]],
    row_counts: Sequence[float],
    example: Any,
) -> Any:
    """The Dask array of ``function(block, *arguments[index])`` for the blocks in `arguments`.

    The results have `row_counts` rows, and the type, dtype and other dimensions of `example`.
    """
    name, layer = _make_block_tasks(function, array, arguments, example.ndim)
    graph = HighLevelGraph.from_collections(name, layer, [array])
    chunks = (tuple(row_counts), *((size,) for size in example.shape[1:]))
    return da.Array(graph, name, chunks, meta=example[:0])


def split_by_block(array: Any, row_arrays: Sequence[np.ndarray]) -> dict[int, tuple[Any, ...]]:
    """For each non-empty block, its rows of each of `row_arrays`."""
    boundaries = pairwise(np.cumsum([0, *array.chunks[0]]).tolist())
    return {
        index: tuple(values[start:stop] for values in row_arrays)
        for index, (start, stop) in enumerate(boundaries)
        if stop > start
    }


def take_dask_rows(array: Any, indices: np.ndarray) -> Any:
    """``array[indices]``, lazily. Ascending indices move no row between blocks."""
    if not len(indices) or (indices[1:] < indices[:-1]).any():
        return array[indices]
    array = merge_column_blocks(array)
    starts = np.cumsum([0, *array.chunks[0]])
    parts = np.split(indices, np.searchsorted(indices, starts[1:-1]))
    arguments = {i: (part - starts[i],) for i, part in enumerate(parts) if len(part)}
    row_counts = [len(part) for part in parts if len(part)]
    example = np.empty((0, *array.shape[1:]), array.dtype)
    return map_row_blocks(_take_rows, array, arguments, row_counts, example)


def compute_blocks(
    function: Callable[..., Any],
    array: Any,
    row_arrays: Sequence[np.ndarray] = (),
    combine: Callable[..., Any] = lambda *results: list(chain(*results)),
) -> Any:
    """``function(block, *rows)`` of each non-empty block, reduced in order on the workers.

    By default the results are lists, which are concatenated.
    """
    arguments = split_by_block(array, row_arrays)
    name, layer = _make_block_tasks(function, array, arguments, 1)
    keys: list[Any] = [(name, index) for index in range(len(arguments))]
    while len(keys) > 1:
        groups, keys = batched(keys, REDUCTION_FAN_IN, strict=False), []
        for group in groups:
            keys.append((f"combine-{name}", len(layer)))
            layer[keys[-1]] = Task(keys[-1], combine, *map(TaskRef, group))
    return _compute_key(keys[0], name, layer, [array])


class DaskSamples(LazySamples):
    """Validated samples in a Dask array, whose blocks are non-empty sample matrices."""

    is_distributed = True

    def __init__(self, array: Any, size: int, is_sparse: bool) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.size, self.is_sparse = size, is_sparse

    def __getitem__(self, index: Any) -> SampleMatrix:
        """Gather rows into this process. Only the blocks that hold them are computed."""
        if isinstance(index, tuple):
            return self[index[0]][:, index[1]]
        indices = np.arange(self.shape[0])[index]
        if not len(indices):
            empty = np.empty((0, self.shape[1]), self.dtype)
            return sparse.csr_array(empty) if self.is_sparse else empty
        unique, inverse = np.unique(indices, return_inverse=True)
        rows = stack_samples(*compute_blocks(_pack_arguments, take_dask_rows(self.array, unique)))
        return rows if np.array_equal(unique, indices) else rows[inverse]

    def select_rows(self, indices: np.ndarray) -> Samples:
        size = self.size * len(indices) // self.shape[0]
        return DaskSamples(take_dask_rows(self.array, indices), size, self.is_sparse)

    def transform_rows(self, function: Callable[[SampleMatrix], SampleMatrix]) -> Samples:
        example = function(self[:1])
        arguments, is_sparse = split_by_block(self.array, ()), sparse.issparse(example)
        dense_example = np.empty((0, example.shape[1]), example.dtype)
        array = map_row_blocks(function, self.array, arguments, self.array.chunks[0], dense_example)
        return DaskSamples(array, self.size if is_sparse else array.size, is_sparse)

    def reduce_blocks(
        self, function: Callable[..., Any], row_arrays: Sequence[np.ndarray], combine: Any
    ) -> Any:
        return compute_blocks(function, self.array, row_arrays, combine)


def make_dask_samples(array: Any, check: Callable[[Any], SampleMatrix]) -> DaskSamples:
    """Run `check`, which validates and converts a block, on the workers: one pass."""
    array = merge_column_blocks(array)
    dtype = np.dtype(np.float32 if array.dtype == np.float32 else np.float64)
    summaries = compute_blocks(partial(_summarize_block, check), array)
    sizes, sparse_flags = zip(*summaries, strict=True)
    convert = partial(_convert_block, check, dtype, any(sparse_flags))
    row_counts = [count for count in array.chunks[0] if count]
    example = np.empty((0, array.shape[1]), dtype)
    array = map_row_blocks(convert, array, split_by_block(array, ()), row_counts, example)
    return DaskSamples(array, sum(sizes), any(sparse_flags))


def compute_on_worker(function: Callable[[SampleMatrix], Any], X: Samples) -> Any:
    """``function(X[:])``, on one worker, which gathers the samples."""
    name = f"kta-{uuid4().hex}"
    arrays: list[Any] = []
    task = Task(name, function, _make_gather_task(X, arrays))
    return _compute_key(name, name, {name: task}, arrays)


def compute_group_pairs(
    prepare: Callable[[SampleMatrix, Any], Any],
    function: Callable[..., Any],
    groups: Sequence[tuple[Samples, Any]],
    pairs: Sequence[tuple[int, int, Any]],
) -> list[Any]:
    """``function(prepared[i], prepared[j], argument)`` for each pair, in one graph.

    A worker gathers each group's samples, and runs ``prepare(samples, argument)`` once.
    """
    name = f"kta-{uuid4().hex}"
    arrays: list[Any] = []
    nodes: list[Any] = [DataNode(f"prepare-{name}", prepare), DataNode(f"solve-{name}", function)]
    for index, (X, argument) in enumerate(groups):
        arguments = nodes[0].ref(), _make_gather_task(X, arrays), argument
        nodes.append(Task((f"group-{name}", index), _call_function, *arguments))
    for index, (i, j, argument) in enumerate(pairs):
        references = (nodes[k].ref() for k in (1, 2 + i, 2 + j))
        nodes.append(Task((f"pair-{name}", index), _call_function, *references, argument))
    nodes.append(Task(name, _pack_arguments, *(node.ref() for node in nodes[2 + len(groups) :])))
    return _compute_key(name, name, {node.key: node for node in nodes}, arrays)


def _make_gather_task(X: Samples, arrays: list[Any]) -> Any:
    """The task that stacks the blocks of X. Its Dask arrays are appended to `arrays`."""

    def list_blocks(X: Samples) -> list[Any]:
        if isinstance(X, LazyVStack):
            return list_blocks(X.first) + list_blocks(X.second)
        if not isinstance(X, DaskSamples):
            return [X[:]]
        arrays.append(X.array)
        return [TaskRef((X.array.name, index, 0)) for index in range(X.array.numblocks[0])]

    return Task(None, stack_samples, *list_blocks(X))


def _compute_key(key: Any, name: str, layer: dict[Any, Any], arrays: list[Any]) -> Any:
    graph = HighLevelGraph.from_collections(name, layer, arrays)
    # Landmarks and per-sample vectors are sent in the graph, which, unlike scattered data,
    # survives the loss of a worker.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return Delayed(key, graph, layer=name).compute()


def _make_block_tasks(
    function: Callable[..., Any], array: Any, arguments: dict[int, tuple[Any, ...]], ndim: int
) -> tuple[str, dict[Any, Any]]:
    """A graph layer and its name. `function` is one node, so what it holds is sent once."""
    name = f"kta-{uuid4().hex}"
    function_key = f"function-{name}"
    layer: dict[Any, Any] = {function_key: DataNode(function_key, function)}
    for output_index, (index, values) in enumerate(arguments.items()):
        key = (name, output_index, *[0] * (ndim - 1))
        block = TaskRef((array.name, index, *[0] * (array.ndim - 1)))
        layer[key] = Task(key, _call_function, TaskRef(function_key), block, *values)
    return name, layer


def _call_function(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _take_rows(block: Any, indices: np.ndarray) -> Any:
    block = block.tocsr() if sparse.issparse(block) else block
    is_contiguous = (np.diff(indices) == 1).all()
    # A view of a few rows would keep its whole block in memory.
    if is_contiguous and 2 * len(indices) > block.shape[0]:
        return block[indices[0] : indices[-1] + 1]
    return block[indices]


def _pack_arguments(*arguments: Any) -> list[Any]:
    return list(arguments)


def _summarize_block(check: Callable[[Any], SampleMatrix], block: Any) -> list[tuple[int, bool]]:
    block = check(block)
    return [(block.size, sparse.issparse(block))]


def _convert_block(
    check: Callable[[Any], SampleMatrix], dtype: np.dtype, is_sparse: bool, block: Any
) -> SampleMatrix:
    if is_sparse:
        return sparse.csr_array(check(block), dtype=dtype)
    return np.ascontiguousarray(block, dtype)

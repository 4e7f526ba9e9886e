"""The one-vs-one SVM duals that each fit in one working set.

Consecutive classes form groups. A task computes the kernel block between two groups, and solves
their pairs in one call to the core. So each kernel value is computed once, although the values
within a class belong to all of its pairs.
"""

from typing import NamedTuple

import numpy as np

from kta._core.pair_smo import PairSolver
from kta._linalg.gram import GramOperator
from kta._solvers.result import warn_not_converged
from kta._solvers.smo import MAX_BLOCK_SIZE, SVM_REMEDY, resolve_max_iter
from kta._utils.progress import ProgressCallback
from kta._utils.threads import map_in_threads

GROUP_SIZE = 512  # in samples; a task of this size amortizes its Python overhead
ENTRY_OPERATIONS = 40  # a low estimate of the multiply-adds that a pair spends per kernel value


class SortedSamples(NamedTuple):
    """The training samples in class order."""

    indices: np.ndarray  # into the Gram operator
    offsets: np.ndarray  # class c is offsets[c]:offsets[c + 1]
    sample_C: np.ndarray
    factor: np.ndarray  # the kernel is K - factor @ factor.T
    dual_coef: np.ndarray  # (n_classes - 1, n_samples), as in libsvm


def solve_small_pairs(
    gram: GramOperator,
    samples: SortedSamples,
    pairs: np.ndarray,
    *,
    tol: float,
    max_iter: int | None,
    cache_bytes: float,
    progress: ProgressCallback,
) -> np.ndarray:
    """Solve `pairs` from `samples.dual_coef`, in place. `progress` counts pairs.

    The result's rows are the intercepts, the objectives and the iteration counts.
    """
    class_starts = _find_group_starts(samples.offsets)
    starts = np.unique(class_starts[pairs])
    stops = samples.offsets[np.searchsorted(class_starts, starts, side="right")]
    groups = [samples.indices[start:stop] for start, stop in zip(starts, stops, strict=True)]
    pair_groups = np.searchsorted(starts, class_starts[pairs])
    pair_sizes = np.diff(samples.offsets)[pairs].sum(axis=1)
    max_steps = resolve_max_iter(max_iter, MAX_BLOCK_SIZE)

    def compute_diagonal_block(group: int) -> np.ndarray:
        return gram.compute_submatrix(groups[group], groups[group])

    def get_diagonal_block(group: int) -> np.ndarray:
        return blocks[group] if group < len(blocks) else compute_diagonal_block(group)

    def solve_task(task: np.ndarray) -> None:
        first, second = pair_groups[task[0]]
        negative = positive = cross = get_diagonal_block(first)
        if first != second:
            positive = get_diagonal_block(second)
            cross = gram.compute_submatrix(groups[first], groups[second])
        solver = PairSolver(pair_sizes[task].max(), *samples[1:])
        results[:, task] = solver.solve(
            pairs[task], max_steps, tol, negative, positive, cross, starts[first], starts[second]
        )
        progress(len(task))

    block_entries = (stops - starts) ** 2
    cached_count = np.count_nonzero(8 * block_entries.cumsum() <= cache_bytes)
    blocks = map_in_threads(
        compute_diagonal_block, range(cached_count), ENTRY_OPERATIONS * block_entries.sum()
    )
    task_keys = pair_groups[:, 0] * len(groups) + pair_groups[:, 1]
    order = np.argsort(task_keys, kind="stable")
    tasks = np.split(order, np.flatnonzero(np.diff(task_keys[order])) + 1)
    results = np.empty((4, len(pairs)))
    map_in_threads(solve_task, tasks, ENTRY_OPERATIONS * np.sum(pair_sizes**2))
    n_iter, violation = results[2:, results[3].argmax()]
    if not violation < tol:
        warn_not_converged("SMO", int(n_iter), violation, tol, SVM_REMEDY)
    return results[:3]


def _find_group_starts(offsets: np.ndarray) -> np.ndarray:
    """For each class, the first sample of its group. A class over GROUP_SIZE is its own group."""
    starts, start = [], 0
    for class_start, class_stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        if class_stop - start > GROUP_SIZE:
            start = class_start
        starts.append(start)
    return np.array(starts)

"""The one policy that decides between storing kernel values and recomputing them."""

import math
from collections.abc import Callable, Iterable

from kta._utils.threads import map_in_threads

CACHE_BYTES = 512 * 2**20

# Writing an entry to memory and reading it back costs about this many multiply-adds.
STORAGE_COST = 320


def should_cache(
    byte_count: float, entry_cost: float, pass_count: float, cache_bytes: float = CACHE_BYTES
) -> bool:
    """Whether to store a matrix of `byte_count` bytes.

    Computing one entry takes `entry_cost` multiply-adds, and the caller expects to read each
    entry `pass_count` times.
    """
    return pass_count > 1 and pass_count * entry_cost >= STORAGE_COST and byte_count <= cache_bytes


def map_within_budget[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    byte_counts: Iterable[float],
    cache_bytes: float,
    operation_count: float = math.inf,
) -> list[Result]:
    """`map_in_threads`, where the `byte_counts` of concurrent tasks sum to at most `cache_bytes`.

    The budget limits the concurrency, and not each task's cache, whose size affects rounding.
    """
    batches: list[list[Item]] = [[]]
    total = 0.0
    for item, byte_count in zip(items, byte_counts, strict=True):
        total += byte_count
        if total > cache_bytes and batches[-1]:
            batches.append([])
            total = byte_count
        batches[-1].append(item)
    return [
        result for batch in batches for result in map_in_threads(function, batch, operation_count)
    ]

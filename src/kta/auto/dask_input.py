"""Dask arrays as input: which stay on the workers, and how much of them the client reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kta._utils.arrays import SampleMatrix, Samples, is_distributed, should_distribute
from kta._utils.dask_arrays import check_not_dask_frame, is_dask_array, resolve_shape
from kta._utils.validation import (
    check_distributed_samples,
    check_gather_size,
    gather_samples,
)

# Of a subsample in the client, which holds several copies of it at once.
MAX_GATHERED_ENTRIES = 2**21
MIN_GATHERED_ROWS, MAX_GATHERED_ROWS = 2000, 20_000


def check_dask_tables(
    tables: Sequence[Any], names: Sequence[str], must_gather: bool = False
) -> list[Any]:
    """A large numeric Dask array as distributed samples, and any other table in memory."""
    tables = [resolve_shape(X) if is_dask_array(X) else X for X in tables]
    for X, name in zip(tables, names, strict=True):  # before either is computed
        check_not_dask_frame(X, name)
        if is_dask_array(X) and (must_gather or not _is_large_matrix(X)):
            check_gather_size(X, name)

    def check_table(X: Any, name: str) -> Any:
        if not is_dask_array(X):
            return X
        if must_gather or not _is_large_matrix(X):
            return gather_samples(X, name)
        return check_distributed_samples(X, name, allow_nan=True)

    return list(map(check_table, tables, names, strict=True))


def compute_row_limit(width: int) -> int:
    """How many distributed samples of `width` entries a step may gather."""
    return min(MAX_GATHERED_ROWS, max(MIN_GATHERED_ROWS, MAX_GATHERED_ENTRIES // width))


def gather_subsample(X: Samples) -> SampleMatrix:
    """A fixed random subsample if X is distributed, and otherwise X."""
    if not is_distributed(X):
        return X
    size = min(X.shape[0], compute_row_limit(X.shape[1]))
    return X[np.sort(np.random.default_rng(0).choice(X.shape[0], size, replace=False))]


def _is_large_matrix(X: Any) -> bool:
    return X.ndim == 2 and X.dtype.kind in "biuf" and should_distribute(X.shape[0], X.size)

"""The verdict on two raw tables, which `diagnose` and the automatic adapters both report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kta._utils.arrays import SampleMatrix, is_distributed, list_chunk_slices, stack_samples
from kta._utils.sampling import make_generator
from kta._utils.threads import limit_blas_threads, map_in_threads
from kta._utils.validation import (
    check_distributed_samples,
    check_length,
    check_memory,
    check_number,
)
from kta.auto.dask_input import check_dask_tables, compute_row_limit
from kta.preprocessing import scaling
from kta.preprocessing.categories import OTHER_CODE
from kta.preprocessing.schema import IGNORED_KINDS
from kta.preprocessing.table_reading import (
    MIN_MISSING_FRACTION,
    TableContents,
    check_column_counts,
    find_empty_rows,
    read_tables,
)
from kta.stats.dependence import check_dependence_arguments
from kta.stats.shift_detection import (
    OPERATIONS_PER_ENTRY,
    PooledTable,
    ShiftDetection,
    detect_shift,
    map_numeric_blocks,
)
from kta.stats.winsorizing import compute_location_scale

MAX_CATEGORIES = 500
MAX_ONE_HOT_WIDTH = 32  # further categories share kernel features; their column's test is exact
MAX_DOMAIN_ROWS, MIN_DOMAIN_ROWS = 250_000, 2000
MAX_DOMAIN_ENTRIES = 2**25
# Beyond this many source rows per target row, or the reverse, more rows add no power.
MAX_SIZE_RATIO = 50
MAX_SPARSE_COLUMNS = 2000  # those with the most non-zero entries are tested one by one
MAX_SCALING_ROWS = 4000


class TableShift(NamedTuple):
    """The result of `detect_table_shift`."""

    detection: ShiftDetection
    contents: TableContents
    table: PooledTable
    column_indices: np.ndarray  # the input column of each of `table`'s, numeric ones first


def read_table_pair(X_source: Any, X_target: Any, names: Sequence[str]) -> TableContents:
    """Read two raw tables. Large Dask arrays stay on the workers."""
    tables = check_dask_tables([X_source, X_target], names)
    if not any(map(is_distributed, tables)):
        return read_tables(tables, names, max_categories=MAX_CATEGORIES)
    tables = [
        check_distributed_samples(X, name, allow_nan=True)
        for X, name in zip(tables, names, strict=True)
    ]
    check_column_counts(tables, names)
    return TableContents(tables, None, None, tables[0].shape[1], [], {})


def detect_table_shift(
    contents: TableContents,
    labels: np.ndarray | None,
    *,
    groups: Any = None,
    block_size: int | str | None = "auto",
    n_permutations: int = 199,
    random_state: Any = 0,
    **options: Any,
) -> TableShift:
    """Run `detect_shift` on a source and a target table, with `options`.

    `labels` are the source's encoded classes, with -1 where missing, or None without classes.
    """
    check_number(n_permutations, "n_permutations", integer=True)
    counts = contents.row_counts
    groups = check_dependence_arguments(groups, block_size, counts)
    if labels is not None:
        check_length(labels, "y_source", counts[0], "X_source")
    generator = make_generator(random_state)
    rows = _select_rows(contents, counts, labels, generator)
    if labels is not None:
        labels = labels[rows[0]]
        class_count = labels.max() + 1
        operation = f"Scoring {sum(map(len, rows)):,} rows for {class_count} classes"
        check_memory(16 * sum(map(len, rows)) * class_count, operation, "Use fewer rows.")
    if groups is not None:
        groups = [codes[indices] for codes, indices in zip(groups, rows, strict=True)]
    if not isinstance(block_size, str | None):
        block_size = -(-block_size * max(map(len, rows)) // counts[len(rows[1]) > len(rows[0])])
    pool = _pool_matrices if contents.schemas is None else _pool_columns
    table, column_indices = pool(contents, rows)
    with limit_blas_threads():
        detection = detect_shift(
            table,
            labels,
            groups=groups,
            block_size=block_size,
            n_permutations=n_permutations,
            random_state=generator,
            **options,
        )
    return TableShift(detection, contents, table, column_indices)


def describe_verdict(shift: str) -> str:
    """The sentence that states a `ShiftDetection.shift`."""
    return {
        "none": "No shift was found.",
        "shares": "Class priors explain the shift.",
        "features": "The features have shifted.",
    }[shift]


def _select_rows(
    contents: TableContents,
    counts: Sequence[int],
    labels: np.ndarray | None,
    generator: np.random.Generator,
) -> list[np.ndarray]:
    """The indices of the rows to test, in their order: all that are not empty, up to a limit."""
    rows = [np.arange(count) for count in counts]
    width = contents.column_count
    if contents.schemas is not None:
        for index, table in enumerate(contents.tables):
            is_empty = find_empty_rows(table, contents.schemas)
            rows[index] = rows[index] if is_empty.all() else np.flatnonzero(~is_empty)
        width = sum(min(s["output_count"], MAX_ONE_HOT_WIDTH) for s in contents.schemas)
    elif sparse.issparse(contents.tables[0]):
        width = min(width, MAX_SPARSE_COLUMNS)
    limit = min(MAX_DOMAIN_ROWS, MAX_DOMAIN_ENTRIES // width, MAX_SIZE_RATIO * min(map(len, rows)))
    if any(map(is_distributed, contents.tables)):
        limit = min(limit, compute_row_limit(width))
    limit = max(limit, MIN_DOMAIN_ROWS)
    rows = [
        part if len(part) <= limit else np.sort(generator.choice(part, limit, replace=False))
        for part in rows
    ]
    if labels is not None and len(rows[0]) < len(labels):  # every class keeps a row
        classes, first_rows = np.unique(labels, return_index=True)
        absent = first_rows[(classes >= 0) & ~np.isin(classes, labels[rows[0]])]
        rows[0] = np.sort(np.append(rows[0], absent))
    return rows


def _pool_matrices(
    contents: TableContents, rows: Sequence[np.ndarray]
) -> tuple[PooledTable, np.ndarray]:
    X = stack_samples(*(X[indices] for X, indices in zip(contents.tables, rows, strict=True)))
    indices = np.arange(X.shape[1])
    if not isinstance(X, np.ndarray) and X.shape[1] > MAX_SPARSE_COLUMNS:
        nonzero_counts = np.bincount(X.indices, minlength=X.shape[1])
        indices = np.sort(np.argsort(-nonzero_counts, kind="stable")[:MAX_SPARSE_COLUMNS])
        numeric = X[:, indices].T.toarray(order="C")
        zeros = np.zeros(X.shape[1])
        scale = scaling.compute_sparse_scales([X])
        features = scaling.standardize(scaling.impute_nan(X, zeros), zeros, scale).astype(
            np.float32
        )
    else:
        numeric = np.ascontiguousarray(X.T) if isinstance(X, np.ndarray) else X.T.toarray(order="C")
        features = _make_features(numeric, [])
    return PooledTable(len(rows[0]), numeric, [], features), indices


def _pool_columns(
    contents: TableContents, rows: Sequence[np.ndarray]
) -> tuple[PooledTable, np.ndarray]:
    assert contents.schemas is not None
    kinds = np.array([schema["kind"] for schema in contents.schemas])
    numeric_indices = np.flatnonzero(~np.isin(kinds, (*IGNORED_KINDS, "category")))
    categorical_indices = np.flatnonzero(kinds == "category")

    def pool_column(index: int) -> np.ndarray:
        parts = zip(contents.tables, rows, strict=True)
        return np.concatenate(
            [t[index] if len(r) == len(t[index]) else t[index][r] for t, r in parts]
        )

    numeric = np.empty((len(numeric_indices), sum(map(len, rows))))
    for row, index in zip(numeric, numeric_indices, strict=True):
        row[:] = pool_column(int(index))
    categorical = [pool_column(int(index)) for index in categorical_indices]
    for codes, index in zip(categorical, categorical_indices, strict=True):
        codes[codes == OTHER_CODE] = len(contents.schemas[index]["category_indices"])
    table = PooledTable(len(rows[0]), numeric, categorical, _make_features(numeric, categorical))
    return table, np.append(numeric_indices, categorical_indices)


def _make_features(numeric: np.ndarray, categorical: Sequence[np.ndarray]) -> SampleMatrix:
    """Standardized numbers, indicators of their missing values, and one-hot categories."""
    numeric_count, row_count = numeric.shape
    subsample = numeric[:, :: 1 + row_count // MAX_SCALING_ROWS]
    center, scale = np.hstack(
        [np.empty((2, 0)), *map_numeric_blocks(compute_location_scale, subsample)]
    )
    has_indicator = np.isnan(subsample).mean(axis=1) >= MIN_MISSING_FRACTION
    start = numeric_count + has_indicator.sum()
    widths = [min(int(codes.max()) + 2, MAX_ONE_HOT_WIDTH) for codes in categorical]
    features = np.zeros((row_count, start + sum(widths)), np.float32)

    def fill_rows(rows: slice) -> None:
        values = scaling.clip_deviations((numeric[:, rows].T - center) / scale)
        is_missing = np.isnan(values)
        values[is_missing] = 0
        features[rows, :numeric_count] = values
        features[rows, numeric_count:start] = is_missing[:, has_indicator]
        offsets = np.arange(rows.start, rows.stop) * features.shape[1] + start
        for codes, width in zip(categorical, widths, strict=True):
            features.reshape(-1)[offsets + (codes[rows] + 1) % width] = 1
            offsets += width

    slices = list_chunk_slices(features, 16 * features.shape[1])
    map_in_threads(fill_rows, slices, OPERATIONS_PER_ENTRY * features.size)
    return features

"""Reading whole tables: matching their columns and inferring a schema from all of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kta._utils.arrays import promote_to_common_format
from kta.preprocessing.categories import MISSING_CODE, fit_categories, read_categories
from kta.preprocessing.raw_columns import (
    RawColumn,
    check_table,
    get_column_names,
    is_numeric_matrix,
    match_columns,
    read_columns,
    suggest_read_options,
)
from kta.preprocessing.scaling import has_nan
from kta.preprocessing.schema import IGNORED_KINDS, ColumnSchema, format_names
from kta.preprocessing.special_values import check_data_rows
from kta.preprocessing.type_inference import infer_schema

# A wider array with NaN is imputed as a matrix, with no indicator per column.
MAX_ARRAY_COLUMNS = 1000
# Rarer missing values in the source teach a model nothing, and get no indicator.
MIN_MISSING_FRACTION = 0.01


class TableContents(NamedTuple):
    """The result of `read_tables`."""

    tables: list[Any]  # numeric matrices if `schemas` is None, else lists of column values
    schemas: list[ColumnSchema] | None
    column_names: list[Any] | None
    column_count: int
    ignored_columns: list[Any]
    capped_columns: dict[int, list[RawColumn]]  # in each table, those that reach `max_categories`

    @property
    def row_counts(self) -> list[int]:
        return [table.shape[0] if self.schemas is None else len(table[0]) for table in self.tables]


def read_tables(
    inputs: Sequence[Any],
    names: Sequence[str],
    *,
    max_categories: int,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> TableContents:
    """Read a source table, and optionally a target table, with the parameters of `TableEncoder`."""
    tables = [check_table(X, name) for X, name in zip(inputs, names, strict=True)]
    table_names = [get_column_names(table) for table in tables]
    column_names, column_count = table_names[0] or table_names[-1], tables[0].shape[1]
    indices: list[Sequence[int]] = [range(column_count)] * len(tables)
    ignored_columns = []
    if table_names[0] and table_names[-1]:
        indices[-1] = match_columns(table_names[0], table_names[-1], names[-1])
        unused = set(range(len(table_names[-1]))).difference(indices[-1])
        ignored_columns = [table_names[-1][index] for index in sorted(unused)]
    else:
        check_column_counts(tables, names)

    is_numeric = all(map(is_numeric_matrix, tables))
    if is_numeric and (
        column_count > MAX_ARRAY_COLUMNS
        or any(map(sparse.issparse, tables))
        or not any(map(has_nan, tables))
    ):
        matrices = promote_to_common_format(tables[0], tables[-1])[: len(tables)]
        return TableContents(list(matrices), None, None, column_count, [], {})

    labels = column_names or range(column_count)
    columns = [
        read_columns(table, index, labels, name)
        for table, index, name in zip(tables, indices, names, strict=True)
    ]
    # If every column looks like an identifier, none is one.
    for detect_special_values in (not is_numeric, False):
        results = [
            infer_schema(
                parts,
                label,
                max_categories=max_categories,
                decimal=decimal,
                day_first=day_first,
                detect_special_values=detect_special_values,
            )
            for label, parts in zip(labels, zip(*columns, strict=True), strict=True)
        ]
        schemas = [schema for schema, _, _ in results]
        if any(schema["kind"] not in IGNORED_KINDS for schema in schemas):
            break
    else:
        raise ValueError(
            f"{names[0]} has no usable column: each of {format_names(labels)} is empty, an "
            "identifier or free text. Free text needs a vectorizer, such as TfidfVectorizer."
            f"{suggest_read_options(labels)}"
        )
    values = [[parts[index] for _, parts, _ in results] for index in range(len(tables))]
    numeric = [result for result in results if result[0]["kind"] == "number"]
    for index, name in enumerate(() if is_numeric else names):
        check_data_rows([r[2][index] for r in numeric], [r[1][index] for r in numeric], name)
    _add_missing_indicators(schemas, values, names)
    capped_columns = {
        index: [table[index] for table in columns]
        for index, schema in enumerate(schemas)
        if schema["kind"] == "category" and schema["output_count"] == max_categories
    }
    return TableContents(
        values, schemas, column_names, column_count, ignored_columns, capped_columns
    )


def check_column_counts(tables: Sequence[Any], names: Sequence[str]) -> None:
    if tables[0].shape[1] != tables[-1].shape[1]:
        raise ValueError(
            f"{names[0]} has {tables[0].shape[1]} columns, but {names[-1]} has "
            f"{tables[-1].shape[1]}."
        )


def extend_categories(contents: TableContents, max_categories: int) -> TableContents:
    """The values and the vocabularies that `read_tables` gives with a higher `max_categories`."""
    if contents.schemas is None:
        return contents
    schemas, tables = list(contents.schemas), list(map(list, contents.tables))
    for index, columns in contents.capped_columns.items():
        schemas[index] = fit_categories(columns, max_categories)
        for table, column in zip(tables, columns, strict=True):
            table[index] = read_categories(column, schemas[index])
    return contents._replace(tables=tables, schemas=schemas)


def find_missing_values(values: np.ndarray) -> np.ndarray:
    """A mask of the missing rows of one column's values."""
    return np.isnan(values) if values.dtype.kind == "f" else values == MISSING_CODE


def find_empty_rows(table: Sequence[np.ndarray], schemas: Sequence[ColumnSchema]) -> np.ndarray:
    """A mask of the rows with no value in any of several columns, as blank lines of a file give."""
    columns = [v for v, schema in zip(table, schemas, strict=True) if schema["output_count"]]
    is_empty = np.full(len(table[0]), len(columns) > 1)
    for values in columns:
        if not is_empty.any():
            break
        is_empty &= find_missing_values(values)
    return is_empty


def _add_missing_indicators(
    schemas: Sequence[ColumnSchema], tables: Sequence[Sequence[np.ndarray]], names: Sequence[str]
) -> None:
    empty_counts = [np.count_nonzero(find_empty_rows(table, schemas)) for table in tables]
    row_counts = np.array([len(table[0]) for table in tables]) - empty_counts
    for schema, *parts in zip(schemas, *tables, strict=True):
        if schema["kind"] in IGNORED_KINDS:
            continue
        counts = np.array([np.count_nonzero(find_missing_values(p)) for p in parts]) - empty_counts
        min_count = max(1, MIN_MISSING_FRACTION * row_counts[0])
        schema["has_missing_indicator"] = bool(min_count <= counts[0] < row_counts[0])
        for name, count, row_count in zip(names, counts, row_counts, strict=True):
            if count == row_count:
                schema["notes"].append(f"no value in {name}")

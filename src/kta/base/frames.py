"""Mistakes with data frames that would otherwise give a wrong model without an error."""

from typing import Any

import numpy as np

from kta._utils.missing import find_null_values


def check_no_label_column(X: Any, y: Any, name: str) -> None:
    """Raise ValueError if y is a column of the frame X, since a model would only copy it."""
    column = getattr(y, "name", None)
    if not isinstance(column, str) or list(getattr(X, "columns", ())).count(column) != 1:
        return
    values, labels = np.asarray(X[column], object), np.asarray(y, object)
    if values.shape != labels.shape:
        return
    is_known = ~(find_null_values(values) | find_null_values(labels))
    if is_known.any() and (values[is_known] == labels[is_known]).all():
        raise ValueError(
            f"{name} contains the labels, as its column {column!r}. Remove that column from both "
            f"tables, for example with y = table.pop({column!r})."
        )


def check_target_index(X_target: Any, y_target: Any) -> None:
    """Raise ValueError if a pandas index shows that the labels are not in the order of the rows."""
    rows, labels = (getattr(value, "index", None) for value in (X_target, y_target))
    if rows is None or labels is None or not all(hasattr(i, "isin") for i in (rows, labels)):
        return
    if rows.is_unique and not rows.equals(labels) and labels.isin(rows).all():
        raise ValueError(
            f"y_target must have one entry for each row of X_target, in the same order, but its "
            f"index is a subset or a permutation of that of X_target ({len(labels):,} entries, "
            f"{len(rows):,} rows). Pass y_target.reindex(X_target.index), or y_target.to_numpy() "
            "to match by position."
        )

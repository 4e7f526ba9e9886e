"""The stacked form that scikit-learn and skada use: both domains in one X."""

from typing import Any

import numpy as np
from scipy import sparse
lazy import pandas as pd
lazy import polars as pl

from kta._utils.dask_arrays import check_not_dask_frame, is_dask_array, resolve_shape
from kta._utils.validation import (
    check_labels,
    check_length,
    check_same_columns,
    check_sample_weight,
    gather_samples,
)
from kta.base.domains import SOURCE_CODE, TARGET_CODE, take_samples
from kta.base.metadata import check_target_labels, encode_domains


def stack(
    X_source: Any, y_source: Any, X_target: Any, *, fill: Any = np.nan, source_domain: Any = None
) -> tuple[Any, np.ndarray | None, np.ndarray]:
    """Stack the source above the target, for ``fit(X, y, sample_domain=domain)``.

    Parameters
    ----------
    X_source : {array-like, sparse matrix} of shape (n_source, ...)
        A table, a list of documents, or an n-dimensional array.
    y_source : array-like of shape (n_source,) or (n_source, n_outputs), or None
    X_target : {array-like, sparse matrix} of shape (n_target, ...)
        With the columns of `X_source`.
    fill : scalar, default=np.nan
        The label of the target samples. NaN makes a supervised step or a scorer that reads them
        fail, where -1 would be learned as a class. skada's own estimators need -1.
    source_domain : array-like of shape (n_source,), default=None
        The name of each sample's source. Non-negative integers are kept as codes, and other
        names are coded 1, 2, ... in sorted order.

    Returns
    -------
    X : {ndarray, sparse matrix, frame} of shape (n_source + n_target, ...)
        Two frames give a frame, whose categorical columns stay categorical.
    y : ndarray of shape (n_source + n_target,) or (n_source + n_target, n_outputs), or None
    sample_domain : ndarray of shape (n_source + n_target,)
        1, or the source's code, for source samples, and -1 for target samples.

    Examples
    --------
    >>> import kta
    >>> X, y, domain = kta.stack([[0.0], [1.0]], ["a", "b"], [[2.0]])
    >>> y, domain
    (array(['a', 'b', nan], dtype=object), array([ 1,  1, -1]))
    """
    X_source, X_target = to_indexable(X_source, "X_source"), to_indexable(X_target, "X_target")
    y, metadata = stack_metadata(
        X_source.shape[0], y_source, X_target.shape[0], fill=fill, source_domain=source_domain
    )
    return stack_domains(X_source, X_target), y, metadata["sample_domain"]


def stack_metadata(
    source_count: int,
    y_source: Any,
    target_count: int,
    *,
    fill: Any = np.nan,
    sample_weight: Any = None,
    y_target: Any = None,
    source_domain: Any = None,
    classes: bool = False,
) -> tuple[np.ndarray | None, dict[str, Any]]:
    """From the arguments of `adapt`, the `y` and the keyword arguments of `fit`."""
    codes = np.repeat([SOURCE_CODE, TARGET_CODE], [source_count, target_count])
    metadata = {"sample_domain": codes}
    if source_domain is not None:
        codes[:source_count], _ = encode_domains(
            source_domain, "source_domain", source_count, "X_source"
        )
    if sample_weight is not None:
        weight = check_sample_weight(sample_weight, source_count, "X_source")
        metadata["sample_weight"] = np.append(weight, np.ones(target_count))
    if y_source is None:
        if y_target is not None:
            raise ValueError("y_target needs source labels, but y_source is None.")
        return None, metadata
    labels = check_labels(y_source, "y_source", classes=False, multi_output=True)
    check_length(labels, "y_source", source_count, "X_source")
    holds_fill = labels.dtype.kind == "f" or (labels.dtype.kind == "i" and isinstance(fill, int))
    y = np.full((len(codes), *labels.shape[1:]), fill, labels.dtype if holds_fill else object)
    y[:source_count] = labels
    if y_target is not None:
        mask, known_labels = check_target_labels(
            y_target, labels, target_count, "y_target", classes=classes
        )
        metadata["labeled_mask"] = np.append(np.zeros(source_count, bool), mask)
        y[metadata["labeled_mask"]] = known_labels
    return y, metadata


def to_indexable(X: Any, name: str) -> Any:
    """X with a `shape` and indexable rows. Its entries are left for an estimator to validate."""
    check_not_dask_frame(X, name)
    if is_dask_array(X):
        return resolve_shape(X)
    if sparse.issparse(X):
        return X.tocsr()
    if isinstance(X, list | tuple) and len(X) and isinstance(X[0], str | bytes):
        return np.array(X, object)  # a fixed-width dtype would pad each document to the longest
    X = X if hasattr(X, "shape") else np.asarray(X)
    if not len(X.shape):
        raise ValueError(f"{name} must be a collection of samples, not {X!r}.")
    return X


def gather_indexable(X: Any, name: str) -> Any:
    """`to_indexable` in memory: a Dask array is computed, unless it is too large."""
    return to_indexable(gather_samples(X, name), name)


def stack_domains(X_source: Any, X_target: Any) -> Any:
    """Concatenate two results of `to_indexable`, which must have the same features."""
    check_same_columns(X_source, X_target, ("X_source", "X_target"))
    if X_source.shape[1:] != X_target.shape[1:]:
        raise ValueError(
            "X_source and X_target must have the same columns, but have shapes "
            f"{X_source.shape} and {X_target.shape}."
        )
    return concatenate_rows([X_source, X_target])


def merge_rows(parts: list[Any], masks: list[np.ndarray]) -> Any:
    """The rows of `parts` in their original order; part i came from the rows under mask i."""
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([np.flatnonzero(mask) for mask in masks]))
    rows = concatenate_rows(parts)
    return rows if (order[:-1] < order[1:]).all() else take_samples(rows, order)


def concatenate_rows(parts: list[Any]) -> Any:
    libraries = {type(X).__module__.partition(".")[0] for X in parts}
    if libraries == {"pandas"}:
        return _concatenate_pandas(parts)
    if libraries == {"polars"}:
        return _concatenate_polars(parts)
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(X) for X in parts], "csr")
    return np.concatenate(parts)


def _concatenate_pandas(parts: list[Any]) -> Any:
    result = pd.concat(parts, ignore_index=True)
    if result.ndim == 1:
        return result
    # concat drops the dtype unless every part has the same categories.
    names = {name for X in parts for name, dtype in X.dtypes.items() if dtype == "category"}
    return result.astype(dict.fromkeys(names, "category"))


def _concatenate_polars(parts: list[Any]) -> Any:
    if len(parts[0].shape) == 1:
        return pl.concat(parts)
    names = {
        name
        for X in parts
        for name, dtype in X.schema.items()
        if dtype in (pl.Categorical, pl.Enum) and any(Y.schema[name] != dtype for Y in parts)
    }
    as_categorical = pl.col(names).cast(pl.String).cast(pl.Categorical)
    return pl.concat([X.with_columns(as_categorical) for X in parts], how="vertical_relaxed")

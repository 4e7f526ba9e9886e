"""Validation of arguments. Each error names the argument and the cause."""

from collections.abc import Collection
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from kta._utils.arrays import (
    SampleMatrix,
    Samples,
    is_distributed,
    promote_to_common_format,
    should_distribute,
    transform_rows,
)
from kta._utils.dask_arrays import (
    check_not_dask_frame,
    is_dask_array,
    make_dask_samples,
    resolve_shape,
)
from kta._utils.passes import is_finite

MEMORY_LIMIT = 4 * 2**30
MAX_GATHERED_BYTES = MEMORY_LIMIT // 2  # the blocks and their concatenation coexist


def check_samples(X: Any, name: str, *, allow_nan: bool = False) -> SampleMatrix:
    """X as a finite sample matrix, with no copy if it already is one."""
    # check_array costs more than predicting one sample does.
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype in (np.float64, np.float32)
    if is_matrix and X.size and is_finite(X):
        return np.ascontiguousarray(X)
    check_not_dask_frame(X, name)
    if is_dask_array(X) or is_distributed(X):
        X = gather_samples(X, name)
    try:
        X = check_array(
            X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            order="C",
            input_name=name,
            ensure_all_finite="allow-nan" if allow_nan else True,
        )
    except (TypeError, ValueError) as error:
        cause, remedy = str(error), "Start a pipeline with kta.TableEncoder, or use kta.AutoAdapter"
        if "could not convert" in cause:
            cause = f"it has a column of text ({cause}). {remedy}."
        elif "contains NaN" in cause:
            cause = f"it contains NaN. {remedy}."
        elif "not 'dict'" in cause:
            cause += ". If it is a dict of one row, pass pandas.DataFrame([row])."
        raise type(error)(f"Cannot use {name}: {cause}") from None
    if sparse.issparse(X):
        X = sparse.csr_array(X, copy=not X.has_canonical_format)
        X.sum_duplicates()
    return X


def check_distributed_samples(X: Any, name: str, *, allow_nan: bool = False) -> Samples:
    """`check_samples`, except that a large Dask array is validated on the workers, and stays."""
    if is_distributed(X):
        return X
    if is_dask_array(X):
        X = resolve_shape(X)
        if X.ndim and should_distribute(X.shape[0], X.size):
            if X.ndim != 2:
                raise ValueError(f"{name} must be a matrix, but has shape {X.shape}.")
            return make_dask_samples(X, partial(check_samples, name=name, allow_nan=allow_nan))
    return check_samples(X, name, allow_nan=allow_nan)


def gather_samples(X: Any, name: str) -> Any:
    """A Dask array or distributed samples in memory, and any other X as it is."""
    check_not_dask_frame(X, name)
    if not (is_dask_array(X) or is_distributed(X)):
        return X
    X = check_gather_size(X, name)
    return X[:] if is_distributed(X) else X.compute()


def check_gather_size(X: Any, name: str) -> Any:
    """Raise ValueError if a Dask array is too large to gather, and return it with its shape."""
    X = resolve_shape(X) if is_dask_array(X) else X
    check_memory(
        X.size * (4 if X.dtype == np.float32 else 8),
        f"Gathering {name}, a Dask array of shape {X.shape},",
        "mmd2, mmd_test, the Auto estimators, and SVM, SVMMMD and KMM on landmarks read it block "
        "by block. For another method, pass a subsample, or call compute() first.",
        MAX_GATHERED_BYTES,
    )
    return X


def check_same_columns(first: Any, second: Any, names: tuple[str, str]) -> None:
    """Raise ValueError if the columns of two frames differ in name or order."""
    if hasattr(first, "columns") and hasattr(second, "columns"):
        first_columns, second_columns = list(first.columns), list(second.columns)
        if first_columns != second_columns:
            unmatched = sorted(set(first_columns) ^ set(second_columns), key=str)[:10]
            cause = f"only one has {unmatched}" if unmatched else "they are in a different order"
            raise ValueError(f"{names[0]} and {names[1]} must have the same columns, but {cause}.")


def check_sample_pair(
    first: Any, second: Any, names: tuple[str, str]
) -> tuple[SampleMatrix, SampleMatrix]:
    """Two sample matrices with the same features, in one dtype and one format."""
    if is_dask_array(second):  # before the first is computed
        second = check_gather_size(second, names[1])
    check_same_columns(first, second, names)
    first, second = check_samples(first, names[0]), check_samples(second, names[1])
    _check_column_counts(first, second, names)
    return promote_to_common_format(first, second)


def check_distributed_pair(
    first: Any, second: Any, names: tuple[str, str]
) -> tuple[Samples, Samples]:
    """`check_sample_pair`, except that large Dask arrays stay on the workers."""
    check_same_columns(first, second, names)
    first = check_distributed_samples(first, names[0])
    second = check_distributed_samples(second, names[1])
    _check_column_counts(first, second, names)
    if not (is_distributed(first) or is_distributed(second)):
        return promote_to_common_format(first, second)
    return _promote_samples(first, second[:0]), _promote_samples(second, first[:0])


def _promote_samples(X: Samples, other: SampleMatrix) -> Samples:
    def promote_rows(rows: SampleMatrix) -> SampleMatrix:
        return promote_to_common_format(rows, other)[0]

    empty = X[:0]
    return X if promote_rows(empty) is empty else transform_rows(promote_rows, X)


def _check_column_counts(first: Samples, second: Samples, names: tuple[str, str]) -> None:
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"{names[0]} has {first.shape[1]} columns, but {names[1]} has {second.shape[1]}."
        )


def check_labels(y: Any, name: str, *, classes: bool, multi_output: bool = False) -> np.ndarray:
    """y as a vector with no missing value, and with no continuous value if `classes`.

    With `multi_output`, a matrix of several columns stays a matrix.
    """
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iubU":
        return y
    values = to_label_array(y)
    if values.ndim != 1 and not (multi_output and values.ndim == 2 and values.shape[1] > 1):
        values = column_or_1d(values, warn=True)
    is_mixed = False
    if values.dtype == object:
        if all(isinstance(item, str) for item in values.flat):
            return values
        values = np.array(values.tolist())
        is_mixed = values.dtype.kind not in "iubf"
    if is_mixed or (values.dtype.kind == "f" and not np.isfinite(values).all()):
        raise ValueError(
            f"{name} contains NaN, infinity, missing labels or labels of mixed types. "
            "Select the samples that have a label. In stacked data, the target samples have none."
        )
    if classes and values.dtype.kind not in "iubU":
        check_classification_targets(values)
    return values


def is_discrete_vector(y: np.ndarray | None) -> bool:
    """Whether y is a vector that can hold classes: any but floats with a fractional part."""
    return y is not None and y.ndim == 1 and (y.dtype.kind != "f" or bool((y == y.round()).all()))


def to_label_array(y: Any) -> np.ndarray:
    """``asarray(y)``, except that a NaN in a list of strings does not become "nan"."""
    values = np.asarray(y)
    if values.dtype.kind == "U" and not isinstance(y, np.ndarray):
        return np.asarray(y, dtype=object)
    return values


def check_length(values: Any, name: str, sample_count: int, samples_name: str) -> None:
    if getattr(values, "ndim", 1) == 0:
        raise ValueError(
            f"{name} must have one entry for each row of {samples_name}, not {values}."
        )
    if len(values) != sample_count:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {len(values)} entries, "
            f"but {samples_name} has {sample_count} rows."
        )


def check_sample_weight(sample_weight: Any, sample_count: int, samples_name: str) -> np.ndarray:
    """One finite, non-negative float64 weight for each sample."""
    weight = np.asarray(sample_weight, dtype=np.float64)
    if weight.ndim == 0:
        weight = np.full(sample_count, weight)
    if weight.ndim != 1:
        raise ValueError(f"sample_weight must be a vector, not of shape {weight.shape}.")
    check_length(weight, "sample_weight", sample_count, samples_name)
    is_valid = np.isfinite(weight) & (weight >= 0)
    if not is_valid.all():
        raise ValueError(
            f"sample_weight must be finite and non-negative, but contains {weight[~is_valid][0]}."
        )
    return weight


def check_number(value: Any, name: str, *, integer: bool = False, zero: bool = False) -> None:
    """Raise ValueError unless `value` is finite and positive, or is 0 and `zero` is set."""
    is_number = isinstance(value, Integral if integer else Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < np.inf or (zero and value == 0))):
        kind = f"{'non-negative' if zero else 'positive'} {'integer' if integer else 'number'}"
        raise ValueError(f"{name} must be a {kind}, not {value!r}.")


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_memory(
    byte_count: float, operation: str, remedy: str, limit: float = MEMORY_LIMIT
) -> None:
    """Raise ValueError before `operation` allocates more than `limit` bytes."""
    if byte_count > limit:
        raise ValueError(
            f"{operation} needs {byte_count / 2**30:,.1f} GiB, over the limit of "
            f"{limit / 2**30:g} GiB. {remedy}"
        )

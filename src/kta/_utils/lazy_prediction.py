"""Predictions on a Dask array, as a Dask array."""

import warnings
from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any

import numpy as np
from scipy import sparse

from kta._utils.dask_arrays import (
    check_not_dask_frame,
    is_dask_array,
    map_row_blocks,
    merge_column_blocks,
    resolve_shape,
    split_by_block,
)
from kta._utils.validation import check_length, to_label_array


def map_dask_blocks[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method that has one output row for each row of X lazy, if X is a Dask array."""

    @wraps(method)
    def call_method(self: Any, X: Any, *args: Any, **params: Any) -> Any:
        if type(X) is not np.ndarray:
            check_not_dask_frame(X, "X")
            if is_dask_array(X):
                # The copy keeps the result valid if the model is fitted again.
                return _predict_lazily(copy(self), method.__name__, X, args, params)
        return method(self, X, *args, **params)

    return call_method  # type: ignore[return-value]


def _predict_lazily(model: Any, name: str, X: Any, args: Any, params: dict[str, Any]) -> Any:
    X, sample_domain = merge_column_blocks(X), params.get("sample_domain")
    arguments: dict[int, tuple[Any, ...]] = dict.fromkeys(range(X.numblocks[0]), ())
    row_counts, first_domain = X.chunks[0], []
    if sample_domain is not None and np.ndim(sample_domain):
        X, domains = resolve_shape(X), to_label_array(params.pop("sample_domain"))
        check_length(domains, "sample_domain", X.shape[0], "X")
        arguments, first_domain = split_by_block(X, [domains]), [domains[:1]]
        row_counts = [count for count in X.chunks[0] if count]
    predict = partial(_call_method, model, name, args, params)
    # One synthetic row gives the output's shape and dtype, and raises argument errors now.
    with warnings.catch_warnings(action="ignore"):
        example = predict(np.ones((1, *X.shape[1:]), X.dtype), *first_domain)
    return map_row_blocks(
        partial(_predict_block, predict, example[:0]), X, arguments, row_counts, example
    )


def _call_method(
    model: Any, name: str, args: Any, params: dict[str, Any], X: Any, sample_domain: Any = None
) -> Any:
    if sample_domain is not None:
        params = params | {"sample_domain": sample_domain}
    output = getattr(model, name)(X, *args, **params)
    return output if sparse.issparse(output) else np.asarray(output)


def _predict_block(predict: Callable[..., Any], empty: Any, block: Any, *domains: Any) -> Any:
    return predict(block, *domains) if block.shape[0] else empty

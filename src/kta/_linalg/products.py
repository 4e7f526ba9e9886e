"""Matrix products in fixed parts on the core's threads. They return C-contiguous arrays.

Unlike BLAS's own threads, these do not spin afterwards, and their count changes no result.
"""

import numpy as np
from scipy import sparse

from kta._core import dense_passes, sliced_matmul
from kta._core.triangular import compute_column_products
from kta._utils.arrays import CHUNK_ENTRIES, SampleMatrix
from kta._utils.chunks import concatenate_chunks
from kta._utils.threads import limit_blas_threads, map_in_threads

__all__ = [
    "compute_column_products",
    "compute_weighted_gram",
    "multiply_dense",
    "multiply_rows",
    "multiply_sparse",
]

SPARSE_PANEL_SIZE = 64  # this many columns of a dense operand stay in cache
MAX_PASS_COLUMNS = 4  # up to here, a product is limited by reading its left operand
PROMOTED_CHUNK_ENTRIES = 2**18  # a float64 copy of this size stays in cache


def compute_weighted_gram(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``rows.T @ diag(weights) @ rows``, for non-negative `weights`. It may overwrite `rows`."""
    if len(weights) and weights.min() == weights.max():
        gram = compute_column_products(rows)
        return np.multiply(gram, weights[0], out=gram)
    rows *= np.sqrt(weights[:, None])
    return compute_column_products(rows)


def multiply_dense(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left @ right`` in float64, for two matrices."""
    with limit_blas_threads():
        return sliced_matmul.matmul(*(np.asarray(M, np.float64) for M in (left, right)))


def multiply_rows(X: SampleMatrix, coef: np.ndarray) -> np.ndarray:
    """``X @ coef`` for a float64 vector or matrix, with no float64 copy of a float32 X."""
    columns = coef[:, None] if coef.ndim == 1 else coef
    is_valid_dense = isinstance(X, np.ndarray) and X.size and X.shape[1] == len(coef)
    if is_valid_dense and 0 < columns.shape[1] <= MAX_PASS_COLUMNS:
        product = dense_passes.project_rows(np.ascontiguousarray(X), columns.T.copy())[0]
        return product.reshape(X.shape[0], *coef.shape[1:])
    width = CHUNK_ENTRIES // PROMOTED_CHUNK_ENTRIES * X.size // max(1, X.shape[0])
    cost = X.size * columns.shape[1]
    return concatenate_chunks(lambda rows: rows @ coef, X, width=width, operation_count=cost)


def multiply_sparse(left: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    """``left @ right``, for a dense `right`."""
    product = np.empty((left.shape[0], right.shape[1]))

    def multiply_panel(start: int) -> None:
        columns = slice(start, start + SPARSE_PANEL_SIZE)
        product[:, columns] = left @ right[:, columns]

    starts = range(0, right.shape[1], SPARSE_PANEL_SIZE)
    map_in_threads(multiply_panel, starts, left.nnz * right.shape[1])
    return product

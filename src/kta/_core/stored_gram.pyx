"""Reads of selected rows and columns of a stored Gram matrix."""

import numpy as np

from cython cimport floating
from cython.parallel cimport prange

from kta._core.cpu cimport choose_thread_count, get_primitives, kta_primitives, kta_tile_primitives

cdef enum:
    COLUMN_CHUNK = 1024  # the partial sums of a chunk stay in the L1 cache
    # The costs of memory-bound operations on one entry, in multiply-adds.
    STREAM_OPERATIONS = 4
    GATHER_OPERATIONS = 16


def combine_rows(
    const floating[:, ::1] matrix, const Py_ssize_t[::1] rows, const double[::1] factors
):
    """``factors @ matrix[rows]`` in float64, without copying the rows."""
    cdef const kta_tile_primitives* simd = (
        &get_primitives().f32 if floating is float else &get_primitives().f64
    )
    cdef Py_ssize_t n = matrix.shape[1], start, k
    cdef int thread_count = choose_thread_count(<double>STREAM_OPERATIONS * n * rows.shape[0])
    result = np.zeros(n)
    cdef double[::1] out = result
    for start in prange(0, n, COLUMN_CHUNK, nogil=True, schedule="dynamic",
                        num_threads=thread_count):
        for k in range(rows.shape[0]):
            simd.add_scaled(
                &matrix[rows[k], start], min(COLUMN_CHUNK, n - start), factors[k], &out[start]
            )
    return result


def gather_corrected_block(
    const floating[:, ::1] matrix, const Py_ssize_t[::1] rows, const Py_ssize_t[::1] columns,
    const double[:, :] factor,
):
    """``matrix[rows][:, columns] - factor @ factor.T``, in float64. `factor` may have rank 0."""
    cdef const kta_primitives* simd = get_primitives()
    cdef Py_ssize_t n = rows.shape[0], m = columns.shape[0], rank = factor.shape[1], i, j, r
    cdef int thread_count = choose_thread_count((GATHER_OPERATIONS + 2.0 * rank) * n * m)
    cdef const double[:, ::1] transposed = np.ascontiguousarray(np.asarray(factor).T)
    cdef const floating* matrix_row
    cdef double* out_row
    result = np.empty((n, m))
    cdef double[:, ::1] out = result
    for i in prange(n, nogil=True, num_threads=thread_count):
        matrix_row, out_row = &matrix[rows[i], 0], &out[i, 0]
        for j in range(m):
            out_row[j] = matrix_row[columns[j]]
        for r in range(rank):
            simd.f64.add_scaled(&transposed[r, 0], m, -transposed[r, i], out_row)
    return result

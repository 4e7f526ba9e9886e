"""Single passes over a dense sample matrix, on all threads. Sums are in float64."""

import numpy as np

from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy, memset

from kta._core.cpu cimport KTA_DOT, choose_thread_count, get_primitives, kta_tile_primitives

cdef enum:
    ENTRY_OPERATIONS = 8  # the cost of reading an entry from memory, in multiply-adds
    BLOCK_ENTRIES = 2048
    ROW_PARTITIONS = 16  # constant, so that no sum depends on the thread count
    CACHE_LINE_DOUBLES = 8


cdef inline const kta_tile_primitives* get_simd(const floating* _) noexcept nogil:
    return &get_primitives().f32 if floating is float else &get_primitives().f64


cdef inline int choose_pass_threads(double entry_count) noexcept nogil:
    return choose_thread_count(ENTRY_OPERATIONS * entry_count)


def is_finite(const floating[::1] values):
    cdef Py_ssize_t size = values.shape[0], start
    cdef int nonfinite_count = 0
    for start in prange(0, size, BLOCK_ENTRIES, nogil=True, schedule="static",
                        num_threads=choose_pass_threads(size)):
        nonfinite_count += has_nonfinite(&values[start], min(BLOCK_ENTRIES, size - start))
    return nonfinite_count == 0


cdef double[BLOCK_ENTRIES] ZEROS  # in either dtype


cdef inline bint has_nonfinite(const floating* values, Py_ssize_t count) noexcept nogil:
    cdef floating product  # 0 * x is NaN for an infinite or NaN x, and otherwise 0
    get_simd(values).reduce_unpacked(KTA_DOT, ZEROS, values, 1, count, &product)
    return product != 0


def subtract_row(const floating[:, ::1] X, const floating[::1] offset):
    """X - offset."""
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], i, k
    result = np.empty((n, d), np.float32 if floating is float else np.float64)
    cdef floating[:, ::1] out = result
    for i in prange(n, nogil=True, schedule="static", num_threads=choose_pass_threads(n * d)):
        for k in range(d):
            out[i, k] = X[i, k] - offset[k]
    return result


def copy_rows(const floating[:, ::1] X, const Py_ssize_t[::1] indices):
    """X[indices], for indices from 0 to below len(X)."""
    cdef Py_ssize_t n = indices.shape[0], d = X.shape[1], i
    result = np.empty((n, d), np.float32 if floating is float else np.float64)
    cdef floating[:, ::1] out = result
    for i in prange(n, nogil=True, schedule="static", num_threads=choose_pass_threads(n * d)):
        memcpy(&out[i, 0], &X[indices[i], 0], d * sizeof(floating))
    return result


def sum_rows(const floating[:, ::1] X):
    """X.sum(axis=0)."""
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], partition, i
    cdef double[:, ::1] sums = np.zeros((ROW_PARTITIONS, d + CACHE_LINE_DOUBLES))
    for partition in prange(ROW_PARTITIONS, nogil=True, num_threads=choose_pass_threads(n * d)):
        for i in range(partition * n // ROW_PARTITIONS, (partition + 1) * n // ROW_PARTITIONS):
            get_simd(&X[i, 0]).add_scaled(&X[i, 0], d, 1, &sums[partition, 0])
    return np.asarray(sums)[:, :d].sum(axis=0)


def project_rows(const floating[:, ::1] X, const double[:, ::1] directions):
    """X @ directions.T, and the squared norm of each row of X."""
    cdef const kta_tile_primitives* simd = &get_primitives().f64
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], k = directions.shape[0], i
    cdef int thread_count = choose_pass_threads(<double>n * d * k)
    products, norms = np.empty((n, k)), np.empty(n)
    cdef double[:, ::1] product_view = products
    cdef double[::1] norm_view = norms
    cdef double[:, ::1] buffers = np.empty((thread_count, d + CACHE_LINE_DOUBLES))
    cdef const double* row
    for i in prange(n, nogil=True, schedule="static", num_threads=thread_count):
        row = convert_row(&X[i, 0], d, &buffers[threadid(), 0])
        simd.reduce_unpacked(KTA_DOT, row, &directions[0, 0], k, d, &product_view[i, 0])
        simd.reduce_unpacked(KTA_DOT, row, row, 1, d, &norm_view[i])
    return products, norms


cdef inline const double* convert_row(
    const floating* row, Py_ssize_t d, double* buffer
) noexcept nogil:
    """The row in float64: itself, or a copy in `buffer`."""
    if floating is double:
        return row
    else:
        memset(buffer, 0, d * sizeof(double))
        get_primitives().f32.add_scaled(row, d, 1, buffer)
        return buffer

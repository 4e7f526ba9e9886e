"""Matrix products on the core's threads, for code that runs under `limit_blas_threads`.

A product of a few milliseconds between two kernel passes is too short for BLAS's own threads, which
would then spin. Here each fixed slice of the longest dimension is one single-threaded BLAS call.
"""

import numpy as np

from cython.parallel cimport prange
from scipy.linalg.cython_blas cimport blas_int, dgemm

from kta._core.cpu cimport choose_thread_count

cdef enum:
    MAX_SLICE_COUNT = 16
    MIN_SLICE_LENGTH = 256  # BLAS packs the other operand again for each slice
    MIN_OPERATIONS = 2_000_000


def matmul(left, right):
    """``left @ right``, for float64 matrices. Those in C or Fortran order are not copied."""
    cdef Py_ssize_t m = left.shape[0], k = left.shape[1], n = right.shape[1]
    cdef Py_ssize_t length = max(m, n, k)
    cdef Py_ssize_t count = min(length // MIN_SLICE_LENGTH, <Py_ssize_t>MAX_SLICE_COUNT)
    cdef double operation_count = <double>m * n * k
    cdef int axis = 0 if m == length else 1 if n == length else 2
    if axis == 2:  # the partial sums take at most as much memory as an operand
        count = min(count, k // max(1, min(m, n)))
    if count < 2 or operation_count < MIN_OPERATIONS or right.shape[0] != k:
        return left @ right
    cdef bint transposes_left = left.flags.f_contiguous, transposes_right = right.flags.f_contiguous
    cdef const double[:, ::1] A = np.ascontiguousarray(left.T if transposes_left else left)
    cdef const double[:, ::1] B = np.ascontiguousarray(right.T if transposes_right else right)
    result = np.empty((count if axis == 2 else 1, m, n))
    cdef double[:, :, ::1] out = result
    cdef Py_ssize_t index, start, size, row, column, inner
    for index in prange(
        count, nogil=True, schedule="dynamic", num_threads=choose_thread_count(operation_count)
    ):
        start = index * length // count
        size = (index + 1) * length // count - start
        row = start if axis == 0 else 0
        column = start if axis == 1 else 0
        inner = start if axis == 2 else 0
        multiply_slice(
            size if axis == 0 else m, size if axis == 1 else n, size if axis == 2 else k,
            &A[inner, row] if transposes_left else &A[row, inner], A.shape[1], transposes_left,
            &B[column, inner] if transposes_right else &B[inner, column], B.shape[1],
            transposes_right, &out[index if axis == 2 else 0, row, column], n,
        )
    return result.sum(axis=0) if axis == 2 else result[0]


cdef void multiply_slice(
    blas_int m, blas_int n, blas_int k, const double* A, blas_int a_stride, bint transposes_a,
    const double* B, blas_int b_stride, bint transposes_b, double* out, blas_int out_stride,
) noexcept nogil:
    """The m x n product of row-major operands, which is BLAS's product in the reverse order."""
    cdef double one = 1, zero = 0
    cdef char a_form = b"T" if transposes_a else b"N"
    cdef char b_form = b"T" if transposes_b else b"N"
    dgemm(
        &b_form, &a_form, &n, &m, &k, &one, <double*>B, &b_stride, <double*>A, &a_stride, &zero,
        out, &out_stride,
    )

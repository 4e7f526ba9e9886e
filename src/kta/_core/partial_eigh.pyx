"""LAPACK's partial symmetric eigensolver without the GIL, which SciPy's wrapper holds."""

import numpy as np

from scipy.linalg.cython_blas cimport blas_int
from scipy.linalg.cython_lapack cimport dsyevr

cdef enum:
    # For each row: LAPACK's minimum of 26, or its block size plus 6 for the blocked reduction.
    WORKSPACE_PER_ROW = 70
    INTEGER_WORKSPACE_PER_ROW = 10


def compute_largest_eigenpairs(matrix, blas_int count):
    """The `count` largest eigenvalues, ascending, and their eigenvectors as columns.

    It returns fewer if LAPACK omits values of a tight cluster, and none if LAPACK fails.
    """
    cdef double[:, ::1] copy = np.array(matrix, np.float64, order="C")
    cdef blas_int size = copy.shape[0], first = size - count + 1, result_count = 0, info = 0
    cdef blas_int work_size = WORKSPACE_PER_ROW * size
    cdef blas_int integer_work_size = INTEGER_WORKSPACE_PER_ROW * size
    cdef double zero = 0
    # LAPACK can write every value of a cluster before it discards the surplus.
    cdef double[::1] values = np.empty(size), work = np.empty(work_size)
    cdef double[:, ::1] vectors = np.empty((count, size))
    integer_dtype = np.dtype(f"i{sizeof(blas_int)}")
    cdef blas_int[::1] support = np.empty(2 * size, integer_dtype)
    cdef blas_int[::1] integer_work = np.empty(integer_work_size, integer_dtype)
    with nogil:
        dsyevr(
            "V", "I", "L", &size, &copy[0, 0], &size, &zero, &zero, &first, &size, &zero,
            &result_count, &values[0], &vectors[0, 0], &size, &support[0], &work[0], &work_size,
            &integer_work[0], &integer_work_size, &info,
        )
    if info:
        result_count = 0
    return np.asarray(values)[:result_count], np.asarray(vectors)[:result_count].T

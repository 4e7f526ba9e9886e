"""Cholesky factors and their products, by tiles, for matrices in Fortran order.

SciPy's wrappers of these routines hold the GIL, and their rounding depends on BLAS's thread count.
Here each tile is one single-threaded BLAS call, and the tiles are fixed.
"""

import numpy as np

from kta._core.blas_threads import limit_blas_threads

from cpython.exc cimport PyErr_CheckSignals
from cython cimport floating
from cython.parallel cimport prange
from scipy.linalg cimport cython_blas as blas, cython_lapack as lapack
from scipy.linalg.cython_blas cimport blas_int

from kta._core.cpu cimport choose_thread_count

cdef enum:
    TILE_SIZE = 256  # BLAS packs its operands for each call, which smaller tiles repeat too often
    MAX_SLICE_COUNT = 16
    MIN_SLICE_HEIGHT = 512


cdef inline Py_ssize_t count_tiles(Py_ssize_t size) noexcept nogil:
    return (size + TILE_SIZE - 1) // TILE_SIZE


cdef inline blas_int get_tile_size(Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    return min(<Py_ssize_t>TILE_SIZE, size - start)


cdef void multiply_tile(
    char* side, blas_int m, blas_int n, floating scale, const floating* lower,
    blas_int lower_stride, floating* tile, blas_int stride,
) noexcept nogil:
    """Multiply an m x n `tile` by `scale`, and by `lower` from `side`."""
    cdef floating* a = <floating*>lower
    if floating is float:
        blas.strmm(side, "L", "N", "N", &m, &n, &scale, a, &lower_stride, tile, &stride)
    else:
        blas.dtrmm(side, "L", "N", "N", &m, &n, &scale, a, &lower_stride, tile, &stride)


cdef void solve_tile(
    blas_int m, blas_int n, floating* lower, floating* tile, blas_int stride
) noexcept nogil:
    """Multiply an m x n `tile` by the inverse of ``lower.T`` from the right."""
    cdef floating one = 1
    if floating is float:
        blas.strsm("R", "L", "T", "N", &m, &n, &one, lower, &stride, tile, &stride)
    else:
        blas.dtrsm("R", "L", "T", "N", &m, &n, &one, lower, &stride, tile, &stride)


cdef void add_tile_product(
    bint transposes_left, blas_int m, blas_int n, blas_int k, floating scale, const floating* left,
    const floating* right, blas_int stride, floating* tile, blas_int tile_stride,
) noexcept nogil:
    """Add `scale` times ``left.T @ right`` or ``left @ right.T`` to an m x n `tile`.

    If the operands are the same, only the lower triangle is updated.
    """
    cdef floating one = 1
    cdef floating* a = <floating*>left
    cdef floating* b = <floating*>right
    cdef char a_form = b"T" if transposes_left else b"N"
    cdef char b_form = b"N" if transposes_left else b"T"
    if floating is float:
        if a == b:
            blas.ssyrk("L", &a_form, &n, &k, &scale, a, &stride, &one, tile, &tile_stride)
        else:
            blas.sgemm(&a_form, &b_form, &m, &n, &k, &scale, a, &stride, b, &stride, &one, tile,
                       &tile_stride)
    elif a == b:
        blas.dsyrk("L", &a_form, &n, &k, &scale, a, &stride, &one, tile, &tile_stride)
    else:
        blas.dgemm(&a_form, &b_form, &m, &n, &k, &scale, a, &stride, b, &stride, &one, tile,
                   &tile_stride)


cdef bint eliminate_columns(floating* matrix, Py_ssize_t size, Py_ssize_t start) noexcept nogil:
    """One step of a right-looking Cholesky factorization. Returns whether it succeeded."""
    cdef blas_int width = get_tile_size(start, size), stride = size, info = 0
    cdef Py_ssize_t stop = start + width, tile_count = count_tiles(size - stop), tile, row, column
    cdef floating* panel = matrix + start * size
    if floating is float:
        lapack.spotrf("L", &width, panel + start, &stride, &info)
    else:
        lapack.dpotrf("L", &width, panel + start, &stride, &info)
    if info:
        return False
    cdef int thread_count = choose_thread_count(<double>(size - stop) * (size - stop) * width / 2)
    for tile in prange(tile_count, num_threads=thread_count, schedule="dynamic"):
        row = stop + tile * TILE_SIZE
        solve_tile(get_tile_size(row, size), width, panel + start, panel + row, stride)
    for tile in prange(tile_count * tile_count, num_threads=thread_count, schedule="dynamic"):
        row, column = stop + tile % tile_count * TILE_SIZE, stop + tile // tile_count * TILE_SIZE
        if row >= column:
            add_tile_product(
                False, get_tile_size(row, size), get_tile_size(column, size), width, <floating>-1,
                panel + row, panel + column, stride, matrix + column * size + row, stride,
            )
    return True


def factorize_cholesky(floating[::1, :] matrix):
    """Overwrite `matrix` with its lower Cholesky factor. Returns whether it has one."""
    cdef Py_ssize_t size = matrix.shape[0], tile, row, column
    cdef bint is_definite
    with limit_blas_threads():
        for tile in range(count_tiles(size)):
            with nogil:
                is_definite = eliminate_columns(&matrix[0, 0], size, tile * TILE_SIZE)
            if not is_definite:
                return False
            PyErr_CheckSignals()
    with nogil:
        for column in range(size):
            for row in range(column):
                matrix[row, column] = 0
    return True


cdef void invert_block(floating* lower, blas_int size, blas_int stride) noexcept nogil:
    """The inverse of [[A, 0], [B, C]] is [[inv(A), 0], [-inv(C) B inv(A), inv(C)]]."""
    cdef blas_int info = 0
    if size <= TILE_SIZE:
        if floating is float:
            lapack.strtri("L", "N", &size, lower, &stride, &info)
        else:
            lapack.dtrtri("L", "N", &size, lower, &stride, &info)
        return
    cdef Py_ssize_t width = count_tiles(size) // 2 * TILE_SIZE, height = size - width, tile, start
    cdef floating* trailing = lower + width * stride + width
    invert_block(lower, width, stride)
    invert_block(trailing, height, stride)
    cdef int thread_count = choose_thread_count(<double>width * height * size / 2)
    for tile in prange(count_tiles(height), num_threads=thread_count, schedule="dynamic"):
        start = tile * TILE_SIZE
        multiply_tile("R", get_tile_size(start, height), width, <floating>1, lower, stride,
                      lower + width + start, stride)
    for tile in prange(count_tiles(width), num_threads=thread_count, schedule="dynamic"):
        multiply_tile("L", height, TILE_SIZE, <floating>-1, trailing, stride,
                      lower + tile * TILE_SIZE * stride + width, stride)


def invert_triangular(floating[::1, :] lower):
    """Overwrite a non-singular lower triangular matrix with its inverse."""
    with limit_blas_threads(), nogil:
        invert_block(&lower[0, 0], lower.shape[0], lower.shape[0])


def multiply_triangular(const floating[::1, :] lower, floating[::1, :] matrix):
    """Overwrite `matrix` with ``lower @ matrix``."""
    cdef Py_ssize_t size = matrix.shape[0], width = matrix.shape[1], tile
    cdef int thread_count = choose_thread_count(<double>size * size * width / 2)
    with limit_blas_threads(), nogil:
        for tile in prange(count_tiles(width), num_threads=thread_count, schedule="dynamic"):
            multiply_tile("L", size, get_tile_size(tile * TILE_SIZE, width), <floating>1,
                          &lower[0, 0], size, &matrix[0, tile * TILE_SIZE], size)


def compute_column_products(const floating[:, :] matrix, bint is_lower=False):
    """``matrix.T @ matrix``, in either order. `is_lower` skips an upper triangle of zeros."""
    cdef bint is_fortran = matrix.is_f_contig()
    if not (is_fortran or matrix.is_c_contig()):
        return compute_column_products(np.ascontiguousarray(matrix), is_lower)
    cdef Py_ssize_t height = matrix.shape[0], size = matrix.shape[1], tile_count = count_tiles(size)
    cdef Py_ssize_t square_count = tile_count * tile_count
    # A product of few tiles is also split along the rows, so that it has enough tasks.
    cdef Py_ssize_t slice_count = max(
        1, min(MAX_SLICE_COUNT // max(1, square_count), height // MIN_SLICE_HEIGHT)
    )
    cdef Py_ssize_t task, part, row, column, start, stop, i, j
    cdef int thread_count = choose_thread_count(<double>height * size * size / 2)
    parts = np.zeros((slice_count, size, size), np.float32 if floating is float else np.float64)
    cdef floating[:, :, ::1] out = parts
    with limit_blas_threads(), nogil:
        for task in prange(
            slice_count * square_count, num_threads=thread_count, schedule="dynamic"
        ):
            part, row = task // square_count, task % square_count // tile_count * TILE_SIZE
            column = task % tile_count * TILE_SIZE
            start = max(part * height // slice_count, row if is_lower else 0)
            stop = (part + 1) * height // slice_count
            if row < column or start >= stop:
                continue
            add_tile_product(
                is_fortran, get_tile_size(row, size), get_tile_size(column, size), stop - start,
                <floating>1, &matrix[start, row], &matrix[start, column],
                height if is_fortran else size, &out[part, column, row], size,
            )
            for i in range(row, row + get_tile_size(row, size)):
                for j in range(column, min(i, column + TILE_SIZE)):
                    out[part, i, j] = out[part, j, i]
    return parts.sum(axis=0) if slice_count > 1 else parts[0]

"""Log-sum-exp reductions of squared distances over tiles: the steps of Sinkhorn's algorithm."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport log
from libc.string cimport memset

from kta._core.cpu cimport KTA_IDENTITY, KTA_SQUARED
from kta._core.tiling cimport (
    SLICE_OPERATIONS,
    Block,
    Tiling,
    allocate_aligned,
    fill_tile,
    get_column_block,
    pack_columns,
    release_columns,
)

cdef double LN_2 = log(2)

cdef struct Terms:
    double scale  # of the distances, in base 2
    const double* offsets  # in base 2
    const double* values
    Py_ssize_t column_count


def reduce_log_sums(
    X, Y, double epsilon, log_weights, const double[:, ::1] values, centered=None, distances=None
):
    """Return (shifts, sums) such that, with C the squared distances from X to Y,

        exp(log_weights - C / epsilon) @ values = exp(shifts)[:, None] * sums.

    Each shift is the maximum exponent of its row, so no row overflows or underflows. `centered` is
    as in `tiles`. `distances` is C, if it is stored.
    """
    cdef Tiling tiling = Tiling(
        Y, X, (KTA_SQUARED, KTA_IDENTITY, 0, 1, 0), values.shape[1], centered and centered[::-1],
        None if distances is None else distances.T,
    )
    tiling.length_scale = epsilon
    cdef const double[::1] offsets = log_weights / LN_2
    cdef Terms terms = Terms(-1 / (epsilon * LN_2), &offsets[0], &values[0, 0], values.shape[1])
    shifts, sums = np.empty(X.shape[0]), np.empty((X.shape[0], values.shape[1]))
    with tiling.limit_blas():
        if X.dtype.itemsize == sizeof(float):
            reduce_slices[float](tiling, tiling.scratch, terms, shifts, sums)
        else:
            reduce_slices[double](tiling, tiling.scratch, terms, shifts, sums)
    return shifts, sums


cdef reduce_slices(
    Tiling tiling, floating[:, ::1] scratch, Terms terms, double[::1] shifts, double[:, ::1] out
):
    """Reduce all blocks of columns, in slices between which signals are handled."""
    cdef Py_ssize_t width = tiling.max_width, block_count = tiling.block_count
    cdef Py_ssize_t first_block, last_block, index
    cdef double block_operations = tiling.entry_operations * tiling.streamed.count * width
    cdef Py_ssize_t slice_blocks = tiling.thread_count * (
        1 + <Py_ssize_t>(SLICE_OPERATIONS / block_operations)
    )
    cdef floating[:, ::1] maxima = allocate_aligned(
        tiling.thread_count, width, tiling.scratch.dtype
    )
    cdef double[:, ::1] sums = allocate_aligned(
        tiling.thread_count, terms.column_count * width, np.float64
    )
    for first_block in range(0, block_count, slice_blocks):
        last_block = min(block_count, first_block + slice_blocks)
        for index in prange(first_block, last_block, nogil=True, schedule="dynamic",
                            num_threads=tiling.thread_count):
            reduce_block(
                tiling, &scratch[threadid(), 0], &maxima[threadid(), 0], &sums[threadid(), 0],
                get_column_block(tiling, index), terms, &shifts[0], &out[0, 0],
            )
        PyErr_CheckSignals()


cdef void reduce_block(
    Tiling tiling, floating* tile, floating* maxima, double* sums, Block block, Terms terms,
    double* shifts, double* out,
) noexcept nogil:
    """Reduce all rows of a block of columns."""
    cdef Py_ssize_t width = block.width, j = block.j, k = terms.column_count, index, column
    pack_columns(tiling, tile, block)
    memset(sums, 0, k * width * sizeof(double))
    if block.m < width:
        memset(tile, 0, tiling.tile_size * sizeof(floating))  # subnormal padding would be slow
    for index in range(width):
        maxima[index] = -FLT_MAX if floating is float else -DBL_MAX  # -inf - -inf would be NaN
    while block.i < tiling.streamed.count:
        block.n = min(tiling.height, tiling.streamed.count - block.i)
        fill_tile(tiling, tile, block, tile, width)
        tiling.simd.exponentiate_shifted(
            tile, block.n, width, terms.scale, terms.offsets + block.i, maxima, k, sums
        )
        tiling.simd.accumulate_weighted(tile, block.n, width, terms.values + block.i * k, k, sums)
        block.i += block.n
    for index in range(block.m):
        shifts[j + index] = maxima[index] * LN_2
        for column in range(k):
            out[(j + index) * k + column] = sums[column * width + index]
    release_columns(tiling, block)

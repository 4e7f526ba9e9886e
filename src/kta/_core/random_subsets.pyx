"""Uniformly random subsets, drawn in chunks by selection sampling, and sums over them."""

import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport uint8_t, uint64_t

from kta._core.cpu cimport choose_thread_count
from kta._core.splitmix cimport draw_uniform

cdef enum:
    BLOCK_COLUMNS = 64  # a cache line of each row
    DRAW_OPERATIONS = 60  # the cost of one draw, in multiply-adds


def draw_subsets(
    uint8_t[:, ::1] out, uint64_t[::1] states, Py_ssize_t[::1] remaining_sizes,
    Py_ssize_t remaining_rows,
):
    """Fill the next rows of a matrix whose columns are indicators of uniformly random subsets.

    Column c selects remaining_sizes[c] of the `remaining_rows` rows. `states` and
    `remaining_sizes` are updated in place, so a tall matrix can be drawn in chunks.
    """
    cdef Py_ssize_t row_count = out.shape[0], column_count = out.shape[1], start
    cdef int thread_count = choose_thread_count(<double>DRAW_OPERATIONS * row_count * column_count)
    for start in prange(0, column_count, BLOCK_COLUMNS, nogil=True, schedule="dynamic",
                        num_threads=thread_count):
        draw_columns(
            &out[0, start], row_count, column_count, min(BLOCK_COLUMNS, column_count - start),
            &states[start], &remaining_sizes[start], remaining_rows,
        )


cdef void draw_columns(
    uint8_t* out, Py_ssize_t row_count, Py_ssize_t stride, Py_ssize_t column_count,
    uint64_t* states, Py_ssize_t* remaining_sizes, Py_ssize_t remaining_rows,
) noexcept nogil:
    # Local copies, so that threads write to no common cache line but at the edges of `out`.
    cdef uint64_t[BLOCK_COLUMNS] local_states
    cdef Py_ssize_t[BLOCK_COLUMNS] sizes
    cdef Py_ssize_t i, c
    cdef bint is_selected
    for c in range(column_count):
        local_states[c], sizes[c] = states[c], remaining_sizes[c]
    for i in range(row_count):
        for c in range(column_count):
            is_selected = draw_uniform(&local_states[c]) * (remaining_rows - i) < sizes[c]
            sizes[c] -= is_selected
            out[i * stride + c] = is_selected
    for c in range(column_count):
        states[c], remaining_sizes[c] = local_states[c], sizes[c]


def sum_centered_products(
    const double[:, ::1] products, const uint8_t[:, ::1] masks, const double[::1] fractions
):
    """The sum over i of (masks[i, c] - f) * (products[i, c] - f * products[i, -1]), for each c.

    f is fractions[c], and `products` has one more column than there are fractions.
    """
    cdef Py_ssize_t k = fractions.shape[0], i, c
    cdef double total
    result = np.zeros(k)
    cdef double[::1] sums = result
    with nogil:
        for i in range(products.shape[0]):
            total = products[i, k]
            for c in range(k):
                sums[c] += (masks[i, c] - fractions[c]) * (products[i, c] - fractions[c] * total)
    return result

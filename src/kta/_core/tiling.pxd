cimport cython
from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from kta._core.cpu cimport kta_formula, kta_tile_primitives


cdef enum:
    SLICE_OPERATIONS = 2_000_000_000  # between signal checks: about 100 ms on one slow core

cdef enum Route:
    PANEL
    UNPACKED
    GEMM
    SPARSE
    PRECOMPUTED

# A sample matrix. `values` and `norms` have its dtype; `indices` and `indptr` are those of CSR.
cdef struct Operand:
    Py_ssize_t count
    const void* values
    const void* norms
    const int32_t* indices
    const int64_t* indptr

# Rows i to i + n and columns j to j + m of the matrix k(streamed, packed). `width` is m rounded
# up to whole pads: the row stride of the block's tile.
cdef struct Block:
    Py_ssize_t i, n, j, m, width


@cython.final
cdef class Tiling:
    cdef const kta_tile_primitives* simd
    cdef kta_formula formula
    cdef Route route
    cdef bint expands_norms
    cdef double length_scale  # distances need an error that is small relative to it, or to them
    cdef Operand streamed, packed  # centered, if the distances are expanded
    cdef Operand original_streamed, original_packed
    cdef const void* precomputed
    cdef bint is_transposed  # whether `precomputed` is column-major
    cdef Py_ssize_t feature_count, height, tile_size
    cdef Py_ssize_t pad, block_count, max_width  # the columns are in blocks of whole pads
    cdef double entry_operations
    cdef int thread_count
    cdef object scratch  # one row per thread: a tile of `tile_size` entries, and then a panel
    cdef int32_t[:, ::1] panel_rows  # per thread, the row of the sparse panel for each feature
    cdef list references

    cdef const void* get_address(self, array) except? NULL
    cdef set_operands(self, X, Y, centered)
    cdef Operand make_operand(self, X, bint has_norms) except *
    cdef Py_ssize_t count_rows_within(self, double operation_count, Py_ssize_t column_count)
    cdef limit_blas(self)


cdef inline Py_ssize_t divide_up(Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    return (n + step - 1) // step


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    return divide_up(n, step) * step


cdef allocate_aligned(Py_ssize_t row_count, Py_ssize_t column_count, dtype)
cdef Block get_column_block(Tiling tiling, Py_ssize_t index) noexcept nogil
cdef void pack_columns(Tiling tiling, floating* tile, Block block) noexcept nogil
cdef void release_columns(Tiling tiling, Block block) noexcept nogil
cdef void fill_tile(
    Tiling tiling, floating* tile, Block block, floating* out, Py_ssize_t out_stride
) noexcept nogil

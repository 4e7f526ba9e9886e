"""The partition of a kernel matrix into tiles, and the computation of one tile.

The rows of a tile are samples of the streamed operand, and its columns are samples of the packed
operand. Both operands are C-contiguous arrays, or both canonical CSR matrices, of one dtype.
"""

from contextlib import nullcontext

import numpy as np

from kta._core.blas_threads import limit_blas_threads

cimport cython
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport blas_int, dgemm, sgemm

from kta._core.cpu cimport (
    KTA_ABSOLUTE,
    KTA_DOT,
    KTA_EXP,
    KTA_PAD_BYTES,
    KTA_SQUARED,
    choose_thread_count,
    get_primitives,
)

cdef enum:
    MAX_DIRECT_FEATURES = 64  # up to here differences are about as fast as products
    MAX_UNPACKED_ROWS = 3  # up to here packing costs more than it saves
    LINK_OPERATIONS = 20  # the cost of the link function, in multiply-adds
    SPARSE_ENTRY_OPERATIONS = 4  # the cost of one stored entry, in multiply-adds
    PANEL_HEIGHT = 96  # with PANEL_PADS, a tile and its samples fit in the L2 cache
    PANEL_PADS = 5  # odd, so that the rows of a tile map to different cache sets
    SPARSE_HEIGHT = 256
    GEMM_SIZE = 1024  # large enough to amortize the packing that BLAS does
    # The block count is a multiple of this, which balances the load on 2, 4 or 8 threads. It is
    # constant, so that the tiles do not depend on the thread count.
    BLOCK_COUNT_STEP = 8
    NORM_OPERATIONS = 16  # the cost of reading an entry from memory, in multiply-adds
    CACHE_LINE_BYTES = 64


cdef Route choose_route(X, int reduction):
    if not isinstance(X, np.ndarray):
        return SPARSE
    if X.shape[0] <= MAX_UNPACKED_ROWS:
        return UNPACKED
    if reduction == KTA_ABSOLUTE or X.shape[1] <= get_primitives().max_panel_features:
        return PANEL
    return GEMM


def get_route(X, int reduction):
    """The name of the algorithm that computes the tiles if X is the streamed operand."""
    return ("panel", "unpacked", "gemm", "sparse")[<int>choose_route(X, reduction)]


def expands_norms(X, int reduction):
    """Whether distances are computed as |x|^2 + |y|^2 - 2 x.y, which needs centered samples."""
    cdef Route route = choose_route(X, reduction)
    if route == PANEL:
        return reduction == KTA_SQUARED and X.shape[1] > MAX_DIRECT_FEATURES
    return reduction != KTA_DOT and route != UNPACKED


cdef allocate_aligned(Py_ssize_t row_count, Py_ssize_t column_count, dtype):
    """An uninitialized matrix that starts on a cache line."""
    cdef Py_ssize_t byte_count = row_count * column_count * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    cdef const unsigned char[::1] view = buffer
    offset = -<size_t>&view[0] % CACHE_LINE_BYTES
    return np.ndarray((row_count, column_count), dtype, buffer, offset)


@cython.final
cdef class Tiling:
    """The tile shape, the thread count and the scratch buffers for k(streamed, packed)."""

    def __init__(
        self, streamed, packed, formula, Py_ssize_t extra_operations, centered=None,
        precomputed=None,
    ):
        """`extra_operations` is the count of multiply-adds that the caller spends per entry.

        `centered` is both operands minus one offset, for use in expanded distances. `precomputed`
        is the matrix of reductions, in C or Fortran order, to be read instead of computed.
        """
        self.references = []
        (self.formula.reduction, self.formula.link, self.formula.degree,
         self.formula.scale, self.formula.shift) = formula
        cdef Py_ssize_t itemsize = streamed.dtype.itemsize, pad = KTA_PAD_BYTES // itemsize
        self.feature_count = streamed.shape[1]
        self.simd = &get_primitives().f32 if itemsize == sizeof(float) else &get_primitives().f64
        self.length_scale = -1 / self.formula.scale if self.formula.link == KTA_EXP else 0
        if precomputed is None:
            self.route = choose_route(streamed, self.formula.reduction)
            self.expands_norms = expands_norms(streamed, self.formula.reduction)
            self.set_operands(streamed, packed, centered)
        else:
            self.route, self.feature_count = PRECOMPUTED, 0
            self.streamed.count, self.packed.count = precomputed.shape
            self.is_transposed = not precomputed.flags.c_contiguous
            self.precomputed = self.get_address(precomputed.ravel("A"))

        cdef Py_ssize_t panel_height = self.feature_count if self.route == PANEL else 0
        cdef double reduction_operations = self.feature_count
        cdef Py_ssize_t pad_count = max(1, divide_up(self.packed.count, pad)), max_pads
        if self.route == SPARSE:
            self.height, max_pads = SPARSE_HEIGHT, 1
            reduction_operations = SPARSE_ENTRY_OPERATIONS * streamed.nnz / streamed.shape[0]
            indptr = (packed if centered is None else centered[1]).indptr
            max_block_nnz = np.diff(indptr[::pad], append=indptr[len(indptr) - 1]).max()
            panel_height = 1 + min(self.feature_count, max_block_nnz)
        elif self.route == GEMM:
            self.height, max_pads = GEMM_SIZE, GEMM_SIZE // pad
        else:
            self.height, max_pads = PANEL_HEIGHT, PANEL_PADS
        self.block_count = min(
            pad_count, round_up(divide_up(pad_count, max_pads), BLOCK_COUNT_STEP)
        )
        self.pad, self.max_width = pad, divide_up(pad_count, self.block_count) * pad
        self.entry_operations = reduction_operations + LINK_OPERATIONS + extra_operations
        self.thread_count = choose_thread_count(
            self.entry_operations * self.streamed.count * self.packed.count
        )
        self.tile_size = min(self.height, self.streamed.count) * self.max_width
        self.scratch = allocate_aligned(
            self.thread_count, self.tile_size + panel_height * self.max_width, streamed.dtype
        )
        if self.route == SPARSE:
            self.panel_rows = np.zeros((self.thread_count, self.feature_count), np.int32)

    cdef const void* get_address(self, array) except? NULL:
        """The address of a C-contiguous array, valid for the lifetime of this object."""
        cdef const unsigned char[::1] view = array.reshape(-1).view(np.uint8)
        self.references.append(view)
        return &view[0]

    cdef set_operands(self, X, Y, centered):
        cdef bint is_symmetric = Y is X
        cdef bint has_norms = self.expands_norms and centered is None
        self.streamed = self.original_streamed = self.make_operand(X, has_norms)
        self.packed = self.streamed if is_symmetric else self.make_operand(Y, has_norms)
        self.original_packed = self.packed
        if centered is not None:
            self.streamed = self.make_operand(centered[0], True)
            self.packed = self.streamed if is_symmetric else self.make_operand(centered[1], True)

    cdef Operand make_operand(self, X, bint has_norms) except *:
        if self.route == SPARSE and not X.has_sorted_indices:
            X = X.sorted_indices()
        cdef Operand operand = Operand(X.shape[0], NULL, NULL, NULL, NULL)
        operand.values = self.get_address(X.data if self.route == SPARSE else X)
        if self.route == SPARSE:
            indices = X.indices.astype(np.int32, copy=False)
            operand.indices = <const int32_t*>self.get_address(indices)
            operand.indptr = <const int64_t*>self.get_address(X.indptr.astype(np.int64, copy=False))
        if has_norms:
            operand.norms = self.get_address(np.empty(operand.count, X.dtype))
            if X.dtype.itemsize == sizeof(float):
                compute_norms(self, operand, <float*>operand.norms)
            else:
                compute_norms(self, operand, <double*>operand.norms)
        return operand

    cdef Py_ssize_t count_rows_within(self, double operation_count, Py_ssize_t column_count):
        """The row count, in whole tiles, at which `column_count` columns cost `operation_count`."""
        cdef double row_operations = self.entry_operations * column_count
        return round_up(<Py_ssize_t>(operation_count / row_operations) + 1, self.height)

    cdef limit_blas(self):
        return limit_blas_threads() if self.route == GEMM else nullcontext()


cdef void compute_norms(Tiling tiling, Operand operand, floating* norms) noexcept nogil:
    """The squared L2 norm of each sample, or the L1 norm for KTA_ABSOLUTE."""
    cdef Py_ssize_t i
    cdef double entry_count = operand.count * tiling.feature_count
    if tiling.route == SPARSE:
        entry_count = operand.indptr[operand.count]
    for i in prange(operand.count, num_threads=choose_thread_count(NORM_OPERATIONS * entry_count)):
        compute_norm(tiling, operand, i, norms + i)


cdef inline void compute_norm(
    Tiling tiling, Operand operand, Py_ssize_t i, floating* out
) noexcept nogil:
    cdef Py_ssize_t k, count = tiling.feature_count, start = i * count
    cdef double total = 0
    if tiling.route == SPARSE:
        start, count = operand.indptr[i], operand.indptr[i + 1] - operand.indptr[i]
    cdef const floating* sample = <const floating*>operand.values + start
    if tiling.formula.reduction == KTA_SQUARED:
        tiling.simd.reduce_unpacked(KTA_DOT, sample, sample, 1, count, out)
    else:
        for k in range(count):
            total += fabs(sample[k])
        out[0] = <floating>total


cdef Block get_column_block(Tiling tiling, Py_ssize_t index) noexcept nogil:
    """A block with no rows yet. The widths of the blocks differ by at most one pad."""
    cdef Py_ssize_t pad_count = divide_up(tiling.packed.count, tiling.pad)
    cdef Py_ssize_t start = index * pad_count // tiling.block_count * tiling.pad
    cdef Py_ssize_t stop = (index + 1) * pad_count // tiling.block_count * tiling.pad
    return Block(0, 0, start, min(stop, tiling.packed.count) - start, stop - start)


cdef void pack_columns(Tiling tiling, floating* tile, Block block) noexcept nogil:
    """Transpose the samples of the block's columns into the panel that follows `tile`."""
    cdef Operand packed = tiling.packed
    cdef const floating* values = <const floating*>packed.values
    cdef floating* panel = tile + tiling.tile_size
    cdef Py_ssize_t lane, k, d = tiling.feature_count, width = block.width
    cdef int32_t row_count = 0
    cdef int32_t* panel_rows
    if tiling.route == PANEL:
        tiling.simd.pack_panel(values + block.j * d, block.m, d, panel, width)
    elif tiling.route == SPARSE:
        # Only the features that these samples store get a row. Row 0 is zero, for all the others.
        panel_rows = &tiling.panel_rows[threadid(), 0]
        memset(panel, 0, KTA_PAD_BYTES)
        for lane in range(block.m):
            for k in range(packed.indptr[block.j + lane], packed.indptr[block.j + lane + 1]):
                if not panel_rows[packed.indices[k]]:
                    row_count += 1
                    panel_rows[packed.indices[k]] = row_count
                    memset(panel + row_count * width, 0, KTA_PAD_BYTES)
                panel[panel_rows[packed.indices[k]] * width + lane] = values[k]


cdef void release_columns(Tiling tiling, Block block) noexcept nogil:
    """Reset the state that `pack_columns` set."""
    cdef Py_ssize_t k
    cdef int32_t* panel_rows
    if tiling.route == SPARSE:
        panel_rows = &tiling.panel_rows[threadid(), 0]
        for k in range(tiling.packed.indptr[block.j], tiling.packed.indptr[block.j + block.m]):
            panel_rows[tiling.packed.indices[k]] = 0


cdef void fill_tile(
    Tiling tiling, floating* tile, Block block, floating* out, Py_ssize_t out_stride
) noexcept nogil:
    """Write the kernel values of a block, whose columns are packed, to `out`, which may be `tile`.

    The link function is applied to each row while that row is in the L1 cache.
    """
    cdef const kta_tile_primitives* simd = tiling.simd
    cdef Operand streamed = tiling.streamed, packed = tiling.packed
    cdef const floating* X = <const floating*>streamed.values
    cdef const floating* Y = <const floating*>packed.values
    cdef const floating* panel = tile + tiling.tile_size
    cdef Py_ssize_t i, start, d = tiling.feature_count, j = block.j, m = block.m
    cdef int reduction = tiling.formula.reduction, thread = threadid()
    cdef floating* row = tile
    if tiling.route == PANEL:
        simd.reduce_panel(KTA_DOT if tiling.expands_norms else reduction, X + block.i * d, block.n,
                          d, panel, block.width, tile)
    elif tiling.route == GEMM:
        multiply_transposed(X + block.i * d, block.n, Y + j * d, m, d, tile, block.width)
    elif tiling.route == PRECOMPUTED:
        copy_precomputed(tiling, tile, block)
    for i in range(block.i, block.i + block.n):
        if tiling.route == UNPACKED:
            simd.reduce_unpacked(reduction, X + i * d, Y + j * d, m, d, row)
        elif tiling.route == SPARSE:
            start = streamed.indptr[i]
            simd.reduce_sparse(
                reduction, X + start, streamed.indices + start, streamed.indptr[i + 1] - start,
                &tiling.panel_rows[thread, 0], panel, row,
            )
        if tiling.expands_norms:
            if simd.expand_distances(row, m, <const floating*>streamed.norms + i,
                                     <const floating*>packed.norms + j, tiling.length_scale):
                recompute_distances(tiling, row, i, j, m)
            if X == Y and j <= i < j + m:
                row[i - j] = 0
        simd.apply_link(&tiling.formula, row, out, m)
        row += block.width
        out += out_stride


cdef void recompute_distances(
    Tiling tiling, floating* row, Py_ssize_t i, Py_ssize_t j, Py_ssize_t m
) noexcept nogil:
    """Replace the negative entries of a tile's row by sums of differences.

    These use the original samples, because centering also loses digits.
    """
    cdef Operand X = tiling.original_streamed, Y = tiling.original_packed
    cdef Py_ssize_t column, d = tiling.feature_count
    cdef int reduction = tiling.formula.reduction
    for column in range(m):
        if row[column] >= 0:
            continue
        if tiling.route == SPARSE:
            compute_sparse_distance(reduction, X, i, Y, j + column, row + column)
        else:
            tiling.simd.reduce_unpacked(
                reduction, <const floating*>X.values + i * d,
                <const floating*>Y.values + (j + column) * d, 1, d, row + column,
            )


cdef inline void compute_sparse_distance(
    int reduction, Operand X, Py_ssize_t i, Operand Y, Py_ssize_t j, floating* out
) noexcept nogil:
    """The distance between X[i] and Y[j], by merging their sorted indices."""
    cdef int64_t x = X.indptr[i], x_stop = X.indptr[i + 1]
    cdef int64_t y = Y.indptr[j], y_stop = Y.indptr[j + 1]
    cdef double difference, total = 0
    cdef bint uses_x, uses_y
    while x < x_stop or y < y_stop:
        uses_x = y == y_stop or (x < x_stop and X.indices[x] <= Y.indices[y])
        uses_y = x == x_stop or (y < y_stop and Y.indices[y] <= X.indices[x])
        difference = (<const floating*>X.values)[x] if uses_x else 0
        if uses_y:
            difference -= (<const floating*>Y.values)[y]
        total += difference * difference if reduction == KTA_SQUARED else fabs(difference)
        x += uses_x
        y += uses_y
    out[0] = <floating>total


cdef void copy_precomputed(Tiling tiling, floating* tile, Block block) noexcept nogil:
    cdef const floating* matrix = <const floating*>tiling.precomputed
    cdef const floating* source
    cdef Py_ssize_t row, column, width = block.width
    if tiling.is_transposed:
        for column in range(block.m):
            source = matrix + (block.j + column) * tiling.streamed.count + block.i
            for row in range(block.n):
                tile[row * width + column] = source[row]
    else:
        for row in range(block.n):
            source = matrix + (block.i + row) * tiling.packed.count + block.j
            memcpy(tile + row * width, source, block.m * sizeof(floating))


cdef void multiply_transposed(
    const floating* X, blas_int n, const floating* Y, blas_int m, blas_int d, floating* out,
    blas_int out_stride,
) noexcept nogil:
    """out = X @ Y.T, for X of shape (n, d) and Y of shape (m, d)."""
    cdef floating one = 1, zero = 0
    if floating is float:
        sgemm("T", "N", &m, &n, &d, &one, <float*>Y, &d, <float*>X, &d, &zero, out, &out_stride)
    else:
        dgemm("T", "N", &m, &n, &d, &one, <double*>Y, &d, <double*>X, &d, &zero, out, &out_stride)

"""Gram matrices and their products with weights, computed tile by tile.

Each output is summed by one thread in index order, so no result depends on the thread count.
A `formula` is the tuple (reduction, link, degree, scale, shift). `centered` is None, or the pair
(X - offset, Y - offset) where `tiling.expands_norms` holds.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint8_t
from libc.string cimport memset

from kta._core.cpu cimport (
    KTA_ABSOLUTE,
    KTA_DOT,
    KTA_EXP,
    KTA_IDENTITY,
    KTA_POWER,
    KTA_SQUARED,
    KTA_TANH,
    get_primitives,
)
from kta._core.tiling cimport (
    GEMM,
    SLICE_OPERATIONS,
    Block,
    Tiling,
    allocate_aligned,
    divide_up,
    fill_tile,
    get_column_block,
    pack_columns,
    release_columns,
    round_up,
)

DOT, SQUARED, ABSOLUTE = KTA_DOT, KTA_SQUARED, KTA_ABSOLUTE
IDENTITY, EXP, POWER, TANH = KTA_IDENTITY, KTA_EXP, KTA_POWER, KTA_TANH

cdef enum:
    MIRROR_OPERATIONS = 60  # the cost of copying an entry across the diagonal, in multiply-adds
    MIRROR_ROWS = 32  # transposed together, so that their cache lines stay in the L1 cache
    BAND_ROWS_PER_FEATURE = 8  # enough to amortize the packing of a panel
    MAX_BAND_ROWS = 960  # so that the output's pages stay in the TLB
    MIN_BANDS_PER_THREAD = 8  # from here whole bands balance the load
    MIN_BLOCKS_PER_THREAD = 4  # per slice, to balance the load
    PAGE_BYTES = 4096
    PAGES_PER_HUGE_PAGE = 512
    MASK_BITS = 4  # boolean weights per mask; it divides the height of every tile

cdef struct Weights:
    Py_ssize_t column_count
    const double* values
    const uint8_t* masks  # replaces `values` if the weights are boolean
    # If not NULL, rows boundaries[g] to boundaries[g + 1] add to the rows targets[g] of the output.
    const Py_ssize_t* boundaries
    const Py_ssize_t* targets
    Py_ssize_t group_count


def fill_gram(X, Y, formula, floating[:, ::1] out, centered=None):
    """Fill `out` with k(X, Y). If Y is X, the result is exactly symmetric."""
    cdef Tiling tiling = Tiling(X, Y, formula, 0, centered)
    cdef floating[:, ::1] scratch = tiling.scratch
    cdef bint mirrors = Y is X and (
        tiling.expands_norms or tiling.entry_operations > MIRROR_OPERATIONS
    )
    cdef Py_ssize_t row_count = out.shape[0], start
    cdef Py_ssize_t band_rows = tiling.height if tiling.route == GEMM else min(
        MAX_BAND_ROWS, round_up(BAND_ROWS_PER_FEATURE * tiling.feature_count, MIRROR_ROWS)
    )
    cdef Py_ssize_t slice_rows = round_up(
        tiling.count_rows_within(<double>SLICE_OPERATIONS * tiling.thread_count, out.shape[1]),
        band_rows * tiling.thread_count,
    )
    with tiling.limit_blas():
        for start in range(0, row_count, slice_rows):
            with nogil:
                store_slice(tiling, scratch, start, min(row_count, start + slice_rows), band_rows,
                            &out[0, 0], mirrors)
            PyErr_CheckSignals()


cdef void store_slice(
    Tiling tiling, floating[:, ::1] scratch, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t band_rows, floating* out, bint mirrors,
) noexcept nogil:
    """Store rows `start` to `stop`. A task is one band of rows by one block of columns."""
    cdef Py_ssize_t block_count = tiling.block_count, task, i
    cdef Py_ssize_t band_count = divide_up(stop - start, band_rows)
    # If a thread gets whole bands, no two threads fault on the same page of the output.
    cdef bint assigns_bands = band_count >= MIN_BANDS_PER_THREAD * tiling.thread_count
    if not assigns_bands and tiling.thread_count > 1:
        if not mirrors:
            fault_pages(tiling, out, start, stop)
        elif start == 0:  # the first slice writes to every row
            fault_pages(tiling, out, 0, tiling.streamed.count)
    # In a triangle the last blocks are the tallest, so they are scheduled first.
    for task in prange(band_count * block_count, num_threads=tiling.thread_count,
                       schedule="dynamic", chunksize=block_count if assigns_bands else 1):
        i = start + task // block_count * band_rows
        store_block(tiling, &scratch[threadid(), 0], i, min(stop, i + band_rows),
                    get_column_block(tiling, block_count - 1 - task % block_count), out, mirrors)


cdef void fault_pages(
    Tiling tiling, floating* out, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Write to each page of rows `start` to `stop`, each thread to a contiguous range.

    Threads that share rows would otherwise fault on the same huge pages, and each clear them.
    """
    cdef Py_ssize_t step = PAGE_BYTES // sizeof(floating), column_count = tiling.packed.count, page
    cdef Py_ssize_t page_count = (stop - start) * column_count // step
    if page_count >= PAGES_PER_HUGE_PAGE:
        for page in prange(page_count, num_threads=tiling.thread_count, schedule="static"):
            out[start * column_count + page * step] = 0


cdef void store_block(
    Tiling tiling, floating* tile, Py_ssize_t start, Py_ssize_t stop, Block block, floating* out,
    bint mirrors,
) noexcept nogil:
    """Store rows `start` to `stop` of a block of columns."""
    cdef Py_ssize_t column_count = tiling.packed.count
    # One task stores the whole square on the diagonal, so that no two tasks write one entry.
    cdef bint has_diagonal = mirrors and stop > block.j
    if has_diagonal:
        if start > block.j:
            return
        stop = block.j + block.m
    pack_columns(tiling, tile, block)
    block.i = start
    while block.i < stop:
        block.n = min(tiling.height, stop - block.i)
        fill_tile(tiling, tile, block, out + block.i * column_count + block.j, column_count)
        if mirrors and not has_diagonal:
            mirror_block(out, column_count, block)
        block.i += block.n
    if has_diagonal:
        block.i, block.n = start, stop - start
        mirror_block(out, column_count, block)
    release_columns(tiling, block)


cdef void mirror_block(floating* matrix, Py_ssize_t size, Block block) noexcept nogil:
    """Copy the entries of a block that are above the diagonal to their transposed indices."""
    cdef Py_ssize_t row, column, start = block.i, stop = block.i + block.n
    while start < stop:
        for column in range(block.j, block.j + block.m):
            for row in range(start, min(start + MIRROR_ROWS, stop, column)):
                matrix[column * size + row] = matrix[row * size + column]
        start += MIRROR_ROWS


def matmul(X, Y, formula, weights, bint triangular=False, progress=None, centered=None):
    """k(X, Y) @ weights in float64, with no Gram matrix. `weights` is a numeric or bool matrix.

    With `triangular`, Y is X, and the result is H @ weights for a block-triangular H with
    H + H' = 2 K, which gives a quadratic form at half the cost. `progress` is called with each
    completed fraction of the work.
    """
    cdef Weights columns = Weights(weights.shape[1], NULL, NULL, NULL, NULL, 0)
    cdef Tiling tiling = Tiling(Y, X, formula, columns.column_count, centered and centered[::-1])
    if weights.dtype == bool:
        columns.masks = <const uint8_t*>tiling.get_address(pack_masks(weights))
    else:
        columns.values = <const double*>tiling.get_address(np.ascontiguousarray(weights, float))
    result = np.zeros((X.shape[0], columns.column_count))
    reduce_tiles(tiling, columns, result, triangular, progress)
    return result


def add_grouped_matmul(X, Y, formula, weights, boundaries, targets, out, centered=None):
    """out[targets[g]] += (k(X, Y[rows]) @ weights[rows]).T for each group g of consecutive rows.

    The rows of group g are boundaries[g] to boundaries[g + 1]. X is packed once for all groups.
    """
    cdef Weights columns = Weights(weights.shape[1], NULL, NULL, NULL, NULL, len(targets))
    cdef Tiling tiling = Tiling(Y, X, formula, columns.column_count, centered and centered[::-1])
    columns.values = <const double*>tiling.get_address(np.ascontiguousarray(weights, float))
    columns.boundaries = <const Py_ssize_t*>tiling.get_address(np.array(boundaries, np.intp))
    columns.targets = <const Py_ssize_t*>tiling.get_address(np.ascontiguousarray(targets, np.intp))
    reduce_tiles(tiling, columns, out, False, None)


cdef reduce_tiles(Tiling tiling, Weights weights, out, bint triangular, progress):
    with tiling.limit_blas():
        if tiling.scratch.itemsize == sizeof(float):
            reduce_slices[float](tiling, tiling.scratch, weights, out, triangular, progress)
        else:
            reduce_slices[double](tiling, tiling.scratch, weights, out, triangular, progress)


cdef pack_masks(weights):
    """Bit b of masks[q, c] is weights[MASK_BITS * q + b, c]."""
    masks = np.zeros((round_up(len(weights), MASK_BITS) // MASK_BITS, weights.shape[1]), np.uint8)
    for bit in range(MASK_BITS):
        rows = weights[bit::MASK_BITS].view(np.uint8)
        masks[:len(rows)] += rows * np.uint8(1 << bit)
    return masks


cdef reduce_slices(
    Tiling tiling, floating[:, ::1] scratch, Weights weights, double[:, ::1] out, bint triangular,
    progress,
):
    """Reduce all tiles into `out`, in slices between which signals are handled."""
    cdef Py_ssize_t width = tiling.max_width, block_count = tiling.block_count
    cdef Py_ssize_t row_count = tiling.streamed.count
    cdef Py_ssize_t slice_rows = min(
        row_count, tiling.count_rows_within(SLICE_OPERATIONS // MIN_BLOCKS_PER_THREAD, width)
    )
    cdef Py_ssize_t slice_blocks = tiling.thread_count * max(
        MIN_BLOCKS_PER_THREAD,
        <Py_ssize_t>(SLICE_OPERATIONS / (tiling.entry_operations * slice_rows * width)),
    )
    cdef double[:, ::1] sums = allocate_aligned(
        tiling.thread_count, weights.column_count * width, np.float64
    )
    cdef Py_ssize_t first_block, last_block, start, task
    for first_block in range(0, block_count, slice_blocks):
        last_block = min(block_count, first_block + slice_blocks)
        for start in range(0, row_count, slice_rows):
            # In a triangle the last blocks are the tallest, so they are scheduled first.
            for task in prange(last_block - first_block, nogil=True, schedule="dynamic",
                               num_threads=tiling.thread_count):
                reduce_block(
                    tiling, &scratch[threadid(), 0], &sums[threadid(), 0], start,
                    min(row_count, start + slice_rows),
                    get_column_block(tiling, last_block - 1 - task), weights, &out[0, 0],
                    triangular,
                )
            PyErr_CheckSignals()
        if progress is not None:
            progress((<double>last_block / block_count) ** (1 + triangular)
                     - (<double>first_block / block_count) ** (1 + triangular))


cdef void reduce_block(
    Tiling tiling, floating* tile, double* sums, Py_ssize_t start, Py_ssize_t stop, Block block,
    Weights weights, double* out, bint triangular,
) noexcept nogil:
    """Add k(the block's columns, streamed[start:stop]) @ weights[start:stop] to `out`."""
    if triangular:
        stop = min(stop, block.j + block.m)
    if start >= stop:
        return
    pack_columns(tiling, tile, block)
    if block.m < block.width:
        memset(tile, 0, tiling.tile_size * sizeof(floating))  # subnormal padding would be slow
    block.i = start
    if weights.boundaries:
        add_group_products(tiling, tile, block, stop, weights, sums, out)
    else:
        add_products(tiling, tile, block, stop, weights, sums, out, triangular)
    release_columns(tiling, block)


cdef void add_products(
    Tiling tiling, floating* tile, Block block, Py_ssize_t stop, Weights weights, double* sums,
    double* out, bint triangular,
) noexcept nogil:
    cdef Py_ssize_t width = block.width, k = weights.column_count, index, column
    memset(sums, 0, k * width * sizeof(double))
    if triangular:
        # The rows above the diagonal block count twice.
        accumulate_rows(tiling, tile, block, min(stop, block.j), weights, sums)
        for index in range(k * width):
            sums[index] *= 2
        block.i = max(block.i, block.j)
    accumulate_rows(tiling, tile, block, stop, weights, sums)
    for index in range(block.m):
        for column in range(k):
            out[(block.j + index) * k + column] += sums[column * width + index]


cdef void add_group_products(
    Tiling tiling, floating* tile, Block block, Py_ssize_t stop, Weights weights, double* sums,
    double* out,
) noexcept nogil:
    cdef Py_ssize_t k = weights.column_count, start = block.i, group, group_stop, column
    for group in range(weights.group_count):
        block.i = max(start, weights.boundaries[group])
        group_stop = min(stop, weights.boundaries[group + 1])
        if block.i >= group_stop:
            continue
        memset(sums, 0, k * block.width * sizeof(double))
        accumulate_rows(tiling, tile, block, group_stop, weights, sums)
        for column in range(k):
            get_primitives().f64.add_scaled(
                sums + column * block.width, block.m, 1,
                out + weights.targets[group * k + column] * tiling.packed.count + block.j,
            )


cdef void accumulate_rows(
    Tiling tiling, floating* tile, Block block, Py_ssize_t stop, Weights weights, double* sums
) noexcept nogil:
    """Add the weighted rows `block.i` to `stop` of the block's columns to `sums`."""
    cdef Py_ssize_t width = block.width, k = weights.column_count
    while block.i < stop:
        block.n = min(tiling.height, stop - block.i)
        fill_tile(tiling, tile, block, tile, width)
        if weights.masks:
            tiling.simd.accumulate_subsets(
                tile, block.n, width, weights.masks + block.i // MASK_BITS * k, k, sums
            )
        else:
            tiling.simd.accumulate_weighted(
                tile, block.n, width, weights.values + block.i * k, k, sums
            )
        block.i += block.n

"""The long-step simplex method on a dense tableau, for sums of convex piecewise-linear terms.

The objective is ``sum_t max(s_t z_t, (s_t + 1) z_t)``, where ``s_t`` is the left slope: each term
has one breakpoint, at zero, where its slope increases by one. At a vertex the nonbasic terms are
at their breakpoints, and the basic terms are affine functions of them.

A pivot is a rank-one update. The updates are delayed and applied together by GEMM, so the current
tableau is ``entries + left_factors' right_factors``.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython cimport floating
from libc.math cimport fabs
from libc.string cimport memset
from scipy.linalg.cython_blas cimport blas_int, ddot, dgemm, dgemv, sdot, sgemm, sgemv

from kta._core.cpu cimport get_primitives

cdef enum:
    MAX_DELAYED_UPDATES = 16
    SEARCH_BLOCK = 256  # the line search keeps the nearest breakpoint of each block of terms
    COLUMN_READ_COST = 24  # of a strided entry, in entries of a GEMV
    ALIGNMENT = 64

# Slopes and pivots below these are rounding error.
cdef double FLOAT64_TOLERANCE = 1e-10
cdef double FLOAT32_TOLERANCE = 1e-5
cdef const double MIN_MAGNITUDE = 1e-18  # smaller factors become 0, so that no product is subnormal
cdef double MIN_DISTANCE = 1e-100  # to a breakpoint: among ties at 0, the largest pivot is first
cdef double SLICE_OPERATIONS = 2e8  # multiply-adds between signal checks: under 100 ms


cdef class Workspace:
    """Buffers that grow on demand, and signal checks, for a solver that runs without the GIL."""

    def __cinit__(self):
        self.arrays = [None] * MAX_BUFFERS

    cdef void* reserve_buffer(self, int index, Py_ssize_t byte_count) except NULL nogil:
        """Return buffer `index`, with at least `byte_count` bytes. Growth discards its contents."""
        cdef size_t address
        if byte_count >= self.sizes[index]:
            with gil:
                self.sizes[index] = byte_count + byte_count // 2 + 4096
                self.arrays[index] = np.empty(self.sizes[index] + ALIGNMENT, np.uint8)
                address = get_address(self.arrays[index])
                self.pointers[index] = <void*>(address + ALIGNMENT - address % ALIGNMENT)
        return self.pointers[index]

    cdef int check_signals(self, double operation_count) except -1 nogil:
        """Count `operation_count` multiply-adds, and handle signals once per slice."""
        self.operation_count += operation_count
        if self.operation_count > SLICE_OPERATIONS:
            self.operation_count = 0
            with gil:
                PyErr_CheckSignals()
        return 0


cdef size_t get_address(unsigned char[::1] array) noexcept:
    return <size_t>&array[0]


cdef struct PivotState:
    Tableau* tableau
    double tolerance
    Py_ssize_t update_count
    # For each row: its product with `slopes`, and its squared norm.
    double* gradients
    double* norms
    # For each column.
    double* signs  # +1 if the term is to the right of its breakpoint, else -1
    double* inverse_steps
    Py_ssize_t* crossed_columns
    Py_ssize_t crossed_count
    # For each block of SEARCH_BLOCK columns.
    double* block_maxima
    Py_ssize_t* block_argmaxima


cdef inline void multiply_vector(
    const char* transpose, floating* matrix, blas_int row_count, blas_int column_count,
    blas_int stride, floating* vector, blas_int increment, floating beta, floating* out,
) noexcept nogil:
    """out = beta out + matrix @ vector for "T", or vector @ matrix for "N"; row-major."""
    cdef floating alpha = 1
    cdef blas_int one = 1
    if floating is float:
        sgemv(<char*>transpose, &column_count, &row_count, &alpha, matrix, &stride, vector,
              &increment, &beta, out, &one)
    else:
        dgemv(<char*>transpose, &column_count, &row_count, &alpha, matrix, &stride, vector,
              &increment, &beta, out, &one)


cdef inline double compute_dot(floating* first, floating* second, blas_int n) noexcept nogil:
    cdef blas_int one = 1
    if floating is float:
        return sdot(&n, first, &one, second, &one)
    else:
        return ddot(&n, first, &one, second, &one)


cdef inline double flush_tiny(double value) noexcept nogil:
    return value if fabs(value) > MIN_MAGNITUDE else 0


cdef void apply_updates(
    PivotState* state, floating* entries, floating* left, floating* right, floating* slopes
) noexcept nogil:
    """Add the delayed updates to `entries`, and recompute the gradients and the norms."""
    cdef blas_int m = state.tableau.row_count, n = state.tableau.column_count
    cdef blas_int stride = state.tableau.stride, rank = state.update_count
    cdef floating one = 1
    cdef Py_ssize_t q
    if rank:
        if floating is float:
            sgemm("N", "T", &n, &m, &rank, &one, right, &stride, left, &m, &one, entries, &stride)
        else:
            dgemm("N", "T", &n, &m, &rank, &one, right, &stride, left, &m, &one, entries, &stride)
    state.update_count = 0
    for q in range(m):
        state.gradients[q] = compute_dot(entries + q * stride, slopes, n)
        state.norms[q] = compute_dot(entries + q * stride, entries + q * stride, n)


cdef void multiply_tableau(
    PivotState* state, floating* entries, floating* left, floating* right, floating* vector,
    floating* out,
) noexcept nogil:
    """out = the current tableau @ vector."""
    cdef Py_ssize_t m = state.tableau.row_count, n = state.tableau.column_count
    cdef Py_ssize_t stride = state.tableau.stride
    cdef floating coefficients[MAX_DELAYED_UPDATES]
    multiply_vector("T", entries, m, n, stride, vector, 1, 0, out)
    if state.update_count:
        multiply_vector("T", right, state.update_count, n, stride, vector, 1, 0, &coefficients[0])
        multiply_vector("N", left, state.update_count, m, m, &coefficients[0], 1, 1, out)


cdef void add_crossed_columns(
    PivotState* state, floating* entries, floating* left, floating* right, floating* slopes,
    floating* scratch,
) noexcept nogil:
    """Update the gradients for the terms whose slopes the line search changed."""
    cdef Py_ssize_t m = state.tableau.row_count, stride = state.tableau.stride, index, column, q
    cdef floating coefficients[MAX_DELAYED_UPDATES]
    cdef floating sign
    if COLUMN_READ_COST * state.crossed_count > state.tableau.column_count:
        multiply_tableau(state, entries, left, right, slopes, scratch)
        for q in range(m):
            state.gradients[q] = scratch[q]
    elif state.crossed_count:
        memset(coefficients, 0, sizeof(coefficients))
        memset(scratch, 0, m * sizeof(floating))
        for index in range(state.crossed_count):
            column = state.crossed_columns[index]
            sign = <floating>state.signs[column]
            for q in range(m):
                scratch[q] += sign * entries[q * stride + column]
            for q in range(state.update_count):
                coefficients[q] += sign * right[q * stride + column]
        multiply_vector("N", left, state.update_count, m, m, &coefficients[0], 1, 1, scratch)
        for q in range(m):
            state.gradients[q] += scratch[q]


cdef inline double compute_derivative(PivotState* state, Py_ssize_t row) noexcept nogil:
    """The mean of the two one-sided derivatives in a nonbasic term, which are 1 apart."""
    return state.gradients[row] + state.tableau.left_slopes[state.tableau.nonbasic[row]] + 0.5


cdef Py_ssize_t select_steepest_edge(PivotState* state) noexcept nogil:
    """The row of the steepest descent direction, or -1 if there is none."""
    cdef Py_ssize_t q, entering = -1
    cdef double rate, max_steepness = 0, steepness
    for q in range(state.tableau.row_count):
        rate = fabs(compute_derivative(state, q)) - 0.5 - state.tolerance
        steepness = rate * fabs(rate) / (1 + fabs(state.norms[q]))
        if steepness > max_steepness:
            max_steepness, entering = steepness, q
    return entering


cdef inline void update_block_maximum(PivotState* state, Py_ssize_t block) noexcept nogil:
    cdef Py_ssize_t start = block * SEARCH_BLOCK
    cdef Py_ssize_t size = min(<Py_ssize_t>SEARCH_BLOCK, state.tableau.column_count - start)
    cdef Py_ssize_t index = start + get_primitives().argmax(state.inverse_steps + start, size)
    state.block_argmaxima[block] = index
    state.block_maxima[block] = state.inverse_steps[index] if index >= start else 0


cdef Py_ssize_t search_edge(
    PivotState* state, floating* edge, floating* slopes, double direction, double descent_rate
) noexcept nogil:
    """Exact line search along an edge. Return the column of the term that leaves the basis.

    The value in that column becomes the signed step length. The result is -1 if the edge has no
    breakpoint in this direction.
    """
    cdef Py_ssize_t n = state.tableau.column_count, block_count = (n - 1) // SEARCH_BLOCK + 1
    cdef Py_ssize_t i, block, leaving = -1
    cdef double* values = state.tableau.values
    cdef double* signs = state.signs
    cdef double* inverse_steps = state.inverse_steps
    cdef double rate, distance, step = 0, tolerance = state.tolerance, min_distance = MIN_DISTANCE
    for i in range(n):
        rate, distance = -direction * signs[i] * edge[i], signs[i] * values[i]
        inverse_steps[i] = (rate if rate > tolerance else 0) / (
            distance if distance > min_distance else min_distance
        )
    for block in range(block_count):
        update_block_maximum(state, block)
    state.crossed_count = 0
    while True:
        block = get_primitives().argmax(state.block_maxima, block_count)
        if state.block_maxima[block] <= 0:
            break
        if leaving >= 0:
            signs[leaving] = -signs[leaving]
            slopes[leaving] += <floating>signs[leaving]
            state.crossed_columns[state.crossed_count] = leaving
            state.crossed_count += 1
        leaving, step = state.block_argmaxima[block], direction / state.block_maxima[block]
        descent_rate -= fabs(edge[leaving])
        if descent_rate <= tolerance:
            break
        inverse_steps[leaving] = 0
        update_block_maximum(state, block)
    if leaving >= 0:
        for i in range(n):
            values[i] += step * edge[i]
        values[leaving] = step
    return leaving


cdef Py_ssize_t iterate_pivots(
    PivotState* state, floating* entries, floating* buffer, Py_ssize_t max_pivots,
    Workspace workspace,
) except -1 nogil:
    cdef Tableau* tableau = state.tableau
    cdef Py_ssize_t m = tableau.row_count, n = tableau.column_count, stride = tableau.stride
    cdef Py_ssize_t i, q, entering, leaving, pivot_count = 0
    cdef floating* right = buffer
    cdef floating* slopes = right + MAX_DELAYED_UPDATES * stride
    cdef floating* left = slopes + stride
    cdef floating* products = left + MAX_DELAYED_UPDATES * m
    cdef floating* edge
    cdef floating* column
    cdef double derivative, direction, factor, norm, gradient

    for i in range(n):
        state.signs[i] = 1 if tableau.values[i] > 0 else -1
        slopes[i] = <floating>(tableau.left_slopes[tableau.basic[i]] + (tableau.values[i] > 0))
    apply_updates(state, entries, left, right, slopes)
    while pivot_count < max_pivots:
        entering = select_steepest_edge(state)
        if entering < 0:
            break
        if state.update_count == MAX_DELAYED_UPDATES:
            apply_updates(state, entries, left, right, slopes)
        edge, column = right + state.update_count * stride, left + state.update_count * m
        for i in range(n):
            edge[i] = entries[entering * stride + i]
        multiply_vector("N", right, state.update_count, n, stride, left + entering, m, 1, edge)
        state.gradients[entering] = compute_dot(edge, slopes, n)
        derivative = compute_derivative(state, entering)
        if not fabs(derivative) - 0.5 - state.tolerance > 0:  # the updated gradient had drifted
            continue
        direction = -1 if derivative > 0 else 1
        leaving = search_edge(state, edge, slopes, direction, fabs(derivative) - 0.5)
        if leaving < 0:
            break
        add_crossed_columns(state, entries, left, right, slopes, products)

        # Move the pivot's row and column out of the tableau, and into the next rank-one update.
        for q in range(m):
            column[q], entries[q * stride + leaving] = entries[q * stride + leaving], 0
        multiply_vector("N", left, state.update_count, m, m, right + leaving, stride, 1, column)
        memset(entries + entering * stride, 0, n * sizeof(floating))
        for q in range(state.update_count):
            left[q * m + entering] = right[q * stride + leaving] = 0
        factor, edge[leaving] = 1.0 / edge[leaving], 1
        for i in range(n):
            edge[i] = <floating>flush_tiny(factor * edge[i])

        multiply_tableau(state, entries, left, right, edge, products)
        tableau.nonbasic[entering], tableau.basic[leaving] = (
            tableau.basic[leaving], tableau.nonbasic[entering]
        )
        gradient = slopes[leaving]
        state.signs[leaving] = direction
        slopes[leaving] = <floating>(tableau.left_slopes[tableau.basic[leaving]] + (direction > 0))
        norm, derivative = compute_dot(edge, edge, n), compute_dot(edge, slopes, n)
        for q in range(m):
            factor = flush_tiny(-column[q])
            column[q] = <floating>factor
            state.gradients[q] += factor * (gradient + derivative)
            state.norms[q] += factor * (2 * products[q] + factor * (norm - 1))
        column[entering], state.gradients[entering], state.norms[entering] = 1, derivative, norm
        state.update_count += 1
        pivot_count += 1
        workspace.check_signals(2.0 * m * n)
    return pivot_count


cdef Py_ssize_t run_pivots(
    Tableau* tableau, Py_ssize_t max_pivots, bint use_float32, Workspace workspace
) except -1 nogil:
    """Pivot by the steepest-edge rule until no edge is a descent direction; return the pivot count.

    `nonbasic` and `basic` are updated in place; `entries` and `values` are overwritten. With
    `use_float32` a pivot takes half the time, and the caller must verify the final basis.
    """
    cdef Py_ssize_t m = tableau.row_count, n = tableau.column_count, stride = tableau.stride, q, i
    cdef PivotState state
    state.tableau, state.update_count = tableau, 0
    state.tolerance = FLOAT32_TOLERANCE if use_float32 else FLOAT64_TOLERANCE
    state.gradients = <double*>workspace.reserve_buffer(0, (2 * m + 5 * n) * sizeof(double))
    state.norms = state.gradients + m
    state.signs = state.norms + m
    state.inverse_steps = state.signs + n
    state.block_maxima = state.inverse_steps + n
    state.block_argmaxima = <Py_ssize_t*>(state.block_maxima + n)
    state.crossed_columns = state.block_argmaxima + n
    cdef Py_ssize_t byte_count = (MAX_DELAYED_UPDATES + 1) * (m + stride) * sizeof(double)
    cdef void* buffer = workspace.reserve_buffer(1, byte_count)
    if not use_float32:
        return iterate_pivots(&state, tableau.entries, <double*>buffer, max_pivots, workspace)
    cdef float* entries = <float*>workspace.reserve_buffer(2, m * stride * sizeof(float))
    cdef double* source = tableau.entries
    for q in range(m):
        for i in range(q * stride, q * stride + n):
            entries[i] = <float>flush_tiny(source[i])
    return iterate_pivots(&state, entries, <float*>buffer, max_pivots, workspace)

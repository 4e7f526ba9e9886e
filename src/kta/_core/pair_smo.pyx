"""The SVM duals of many class pairs in one call, without the GIL.

Samples are sorted by class. The pair (i, j) has the samples of class i, labeled -1, and then those
of class j, labeled +1. Its matrix is K - factor @ factor.T.
"""

import numpy as np

from cython cimport floating

from kta._core.cpu cimport get_primitives
from kta._core.smo cimport Solver, State, Summary, project_state, summarize_state

cdef struct Block:
    const char* data
    Py_ssize_t row_stride, column_stride  # in bytes


cdef class PairSolver(Solver):
    """Assembles a row of the pair's matrix from three stored blocks, when SMO first reads it."""

    cdef const Py_ssize_t[::1] offsets
    cdef const double[::1] sample_C
    cdef const double[:, ::1] factor
    cdef double[:, ::1] dual_coef, vectors, pair_factor
    cdef double[::1] rows, sort_buffer
    cdef Py_ssize_t[::1] row_slots
    cdef Py_ssize_t size, row_count
    cdef Py_ssize_t[2] class_sizes
    cdef Block[2][2] blocks  # by the class of the row and of the column
    cdef bint is_float32

    def __init__(self, Py_ssize_t capacity, offsets, sample_C, factor, dual_coef):
        """Class c has the samples from ``offsets[c]`` to ``offsets[c + 1]``.

        `dual_coef`, in libsvm's layout, holds the starting points and receives the solutions.
        """
        super().__init__(capacity)
        self.offsets, self.sample_C = offsets, sample_C
        self.factor, self.dual_coef = factor, dual_coef
        self.vectors = np.empty((5, capacity))
        self.pair_factor = np.empty((factor.shape[1], capacity))
        self.rows, self.sort_buffer = np.empty(capacity * capacity), np.empty(2 * capacity)
        self.row_slots = np.empty(capacity, np.intp)

    def solve(
        self, const Py_ssize_t[:, ::1] pairs, Py_ssize_t max_steps, double tol,
        const floating[:, ::1] negative, const floating[:, ::1] positive,
        const floating[:, ::1] cross, Py_ssize_t negative_start, Py_ssize_t positive_start,
    ):
        """Return each pair's intercept, objective, step count and KKT violation, as columns.

        `negative` is the diagonal block of K that starts at the sample `negative_start`, and covers
        the first class of each pair. `positive` covers the second. `cross` has the rows of
        `negative` and the columns of `positive`.
        """
        result = np.empty((4, pairs.shape[0]))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t pair, i, j, row, column, itemsize = sizeof(floating)
        cdef State state
        cdef Summary summary
        self.is_float32 = floating is float
        with nogil:
            for pair in range(pairs.shape[0]):
                i, j = pairs[pair, 0], pairs[pair, 1]
                row, column = self.offsets[i] - negative_start, self.offsets[j] - positive_start
                self.blocks[0][0] = Block(<char*>&negative[row, row], negative.strides[0], itemsize)
                self.blocks[0][1] = Block(<char*>&cross[row, column], cross.strides[0], itemsize)
                self.blocks[1][0] = Block(<char*>&cross[row, column], itemsize, cross.strides[0])
                self.blocks[1][1] = Block(
                    <char*>&positive[column, column], positive.strides[0], itemsize
                )
                state = self.load_pair(i, j)
                out[2, pair] = self.minimize(state, tol, max_steps)
                summary = summarize_state(state, &self.vectors[4, 0])
                out[0, pair], out[1, pair] = summary.intercept, summary.objective
                out[3, pair] = summary.violation
                self.store_pair(i, j, state.coef)
        return result

    cdef State load_pair(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        """Set the diagonal, and return the state at a feasible starting point."""
        cdef double* coef = &self.vectors[0, 0]
        cdef double* residual = &self.vectors[1, 0]
        cdef double* lower = &self.vectors[2, 0]
        cdef double* upper = &self.vectors[3, 0]
        cdef double* y = &self.vectors[4, 0]
        cdef Py_ssize_t side, start, sample, k = 0, r
        cdef Block block
        for side in range(2):
            start, block = self.offsets[j if side else i], self.blocks[side][side]
            self.class_sizes[side] = self.offsets[(j if side else i) + 1] - start
            self.copy_entries(block.data, block.row_stride + block.column_stride,
                              self.class_sizes[side], self.diagonal + k)
            for sample in range(start, start + self.class_sizes[side]):
                coef[k] = self.dual_coef[i if side else j - 1, sample]
                residual[k] = y[k] = 2 * side - 1
                lower[k] = 0 if side else -self.sample_C[sample]
                upper[k] = self.sample_C[sample] if side else 0
                self.row_slots[k] = -1
                for r in range(self.factor.shape[1]):
                    self.pair_factor[r, k] = self.factor[sample, r]
                    self.diagonal[k] -= self.factor[sample, r] * self.factor[sample, r]
                k += 1
        self.size, self.row_count = k, 0
        cdef State state = State(self.size, coef, residual, lower, upper)
        project_state(state, &self.sort_buffer[0])
        for k in range(self.size):
            if coef[k] != 0:
                get_primitives().f64.add_scaled(self.get_row(k), self.size, -coef[k], residual)
        return state

    cdef void store_pair(self, Py_ssize_t i, Py_ssize_t j, const double* coef) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.class_sizes[0]):
            self.dual_coef[j - 1, self.offsets[i] + k] = coef[k]
        for k in range(self.class_sizes[1]):
            self.dual_coef[i, self.offsets[j] + k] = coef[self.class_sizes[0] + k]

    cdef const double* get_row(self, Py_ssize_t i) noexcept nogil:
        if self.row_slots[i] >= 0:
            return &self.rows[self.row_slots[i] * self.size]
        cdef double* row = &self.rows[self.row_count * self.size]
        cdef Py_ssize_t row_side = i >= self.class_sizes[0], side, r
        cdef Py_ssize_t block_row = i - row_side * self.class_sizes[0]
        cdef Block block
        for side in range(2):
            block = self.blocks[row_side][side]
            self.copy_entries(block.data + block_row * block.row_stride, block.column_stride,
                              self.class_sizes[side], row + side * self.class_sizes[0])
        for r in range(self.factor.shape[1]):
            get_primitives().f64.add_scaled(
                &self.pair_factor[r, 0], self.size, -self.pair_factor[r, i], row
            )
        self.row_slots[i] = self.row_count
        self.row_count += 1
        return row

    cdef void copy_entries(
        self, const char* data, Py_ssize_t stride, Py_ssize_t count, double* out
    ) noexcept nogil:
        if self.is_float32:
            copy_strided(<const float*>data, stride // sizeof(float), count, out)
        else:
            copy_strided(<const double*>data, stride // sizeof(double), count, out)


cdef inline void copy_strided(
    const floating* values, Py_ssize_t step, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t k
    if step == 1:  # a separate loop, which the compiler vectorizes
        for k in range(count):
            out[k] = values[k]
    else:
        for k in range(count):
            out[k] = values[k * step]

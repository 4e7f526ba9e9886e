"""Sequential minimal optimization of

    min  a' K a / 2 - y' a    subject to    lower <= a <= upper,  sum(a) constant.

`coef` is a, and `residual` is y - K a. A variable can increase if it is below its upper bound, and
decrease if it is above its lower bound. The KKT violation is the maximum residual of the first
kind minus the minimum residual of the second kind. At the optimum it is not positive.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, copysign, fabs

from kta._core.cpu cimport KTA_MIN_CURVATURE, get_primitives, kta_primitives
from kta._core.ranking cimport RankedItem, sort_items

cdef enum:
    CONVERGENCE_CHECK_INTERVAL = 8  # in steps; a check costs about a third of a step
    SLICE_ENTRIES = 50_000_000  # residual updates between signal checks: about 100 ms
    STEP_OVERHEAD_ENTRIES = 100  # the fixed cost of a step, in residual updates

cdef double BOUND_TOLERANCE = 1e-10  # relative; a coefficient this near a bound is at the bound
cdef double SUM_TOLERANCE = 1e-12  # relative; a smaller sum is rounding error
cdef double[2] BARRIERS = [-INFINITY, 0]


cdef inline double get_barrier(bint is_feasible) noexcept nogil:
    return BARRIERS[is_feasible]  # a table lookup, since a branch would be unpredictable


cdef class Solver:
    """Solves problems of up to `capacity` variables. A subclass supplies the rows of K."""

    def __init__(self, Py_ssize_t capacity):
        self.scratch = np.empty((4, capacity))
        self.diagonal = &self.scratch[0, 0]

    cdef const double* get_row(self, Py_ssize_t i) noexcept nogil:
        """Row i of K, valid until the problem is solved."""
        return NULL

    cdef Py_ssize_t minimize(self, State state, double tol, Py_ssize_t max_steps) except -1 nogil:
        """Step until the KKT violation is below `tol`, and return the step count.

        Each step increases the variable with the maximum residual, and decreases the one with the
        maximum second-order gain (Fan, Chen and Lin, 2005). `diagonal` must be set.
        """
        cdef const kta_primitives* simd = get_primitives()
        cdef Py_ssize_t n = state.size, i, j, step_count = 0
        cdef double* coef = state.coef
        cdef double* residual = state.residual
        cdef const double* lower = state.lower
        cdef const double* upper = state.upper
        cdef const double* diagonal = self.diagonal
        cdef const double* row
        cdef double* increase_barrier = &self.scratch[1, 0]
        cdef double* decrease_barrier = &self.scratch[2, 0]
        cdef double* scores = &self.scratch[3, 0]
        cdef double step, max_increase, max_decrease, curvature
        for j in range(n):
            increase_barrier[j] = get_barrier(coef[j] < upper[j])
            decrease_barrier[j] = get_barrier(coef[j] > lower[j])
            scores[j] = residual[j] + increase_barrier[j]

        while step_count < max_steps:
            i = simd.argmax(scores, n)
            if i < 0:
                break
            if step_count % CONVERGENCE_CHECK_INTERVAL == 0:
                for j in range(n):
                    scores[j] = decrease_barrier[j] - residual[j]
                j = simd.argmax(scores, n)
                if j < 0 or residual[i] - residual[j] < tol:
                    break
            row = self.get_row(i)
            simd.compute_smo_gains(
                residual, decrease_barrier, row, diagonal, residual[i], diagonal[i], scores, n
            )
            j = simd.argmax(scores, n)
            if j < 0 or not scores[j] > 0:
                break
            max_increase, max_decrease = upper[i] - coef[i], coef[j] - lower[j]
            curvature = max(diagonal[i] + diagonal[j] - 2 * row[j], KTA_MIN_CURVATURE)
            step = min((residual[i] - residual[j]) / curvature, max_increase, max_decrease)
            coef[i] = upper[i] if step == max_increase else min(upper[i], coef[i] + step)
            coef[j] = lower[j] if step == max_decrease else max(lower[j], coef[j] - step)
            increase_barrier[i] = get_barrier(coef[i] < upper[i])
            decrease_barrier[i] = get_barrier(coef[i] > lower[i])
            increase_barrier[j] = get_barrier(coef[j] < upper[j])
            decrease_barrier[j] = get_barrier(coef[j] > lower[j])
            simd.update_smo_residual(
                residual, row, self.get_row(j), step, increase_barrier, scores, n
            )
            step_count += 1
            self.entry_count += n + STEP_OVERHEAD_ENTRIES
            if self.entry_count > SLICE_ENTRIES:
                self.entry_count = 0
                with gil:
                    PyErr_CheckSignals()
        return step_count


cdef class MatrixSolver(Solver):
    cdef const double[:, ::1] matrix

    def __init__(self, const double[:, ::1] matrix):
        super().__init__(matrix.shape[0])
        self.matrix = matrix
        cdef Py_ssize_t j
        for j in range(matrix.shape[0]):
            self.diagonal[j] = matrix[j, j]

    cdef const double* get_row(self, Py_ssize_t i) noexcept nogil:
        return &self.matrix[i, 0]


def minimize(K, coef, residual, lower, upper, double tol, Py_ssize_t max_steps):
    """Update `coef` and `residual` until the KKT violation is under `tol`; return the steps."""
    cdef State state = make_state(coef, residual, lower, upper)
    cdef Solver solver = MatrixSolver(K)
    cdef Py_ssize_t step_count
    with nogil:
        step_count = solver.minimize(state, tol, max_steps)
    return step_count


def summarize_solution(const double[::1] y, coef, residual, lower, upper):
    """The equality constraint's multiplier, the objective and the KKT violation."""
    cdef Summary summary = summarize_state(make_state(coef, residual, lower, upper), &y[0])
    return summary.intercept, summary.objective, summary.violation


def restore_feasibility(coef, lower, upper):
    """Clip `coef` to its bounds and make its sum zero, in place."""
    cdef double[::1] scratch = np.empty(2 * len(coef))
    project_state(make_state(coef, coef, lower, upper), &scratch[0])


def find_violators(coef, residual, lower, upper, Py_ssize_t count):
    """Return the KKT violation, a mask of the variables that are in a violating pair, and the
    indices of the `count` largest violators in each direction.
    """
    cdef State state = make_state(coef, residual, lower, upper)
    is_active = np.empty(state.size, bool)
    cdef unsigned char[::1] mask = is_active.view(np.uint8)
    heaps = np.zeros((2, count), [("key", np.float64), ("index", np.intp)])
    heaps["key"] = -INFINITY
    cdef unsigned char[::1] heap_bytes = heaps.reshape(-1).view(np.uint8)
    cdef RankedItem* increasing = <RankedItem*>&heap_bytes[0]
    cdef RankedItem* decreasing = increasing + count
    cdef double maximum = -INFINITY, minimum = INFINITY, increase_key, decrease_key
    cdef Py_ssize_t j
    with nogil:
        for j in range(state.size):
            increase_key, decrease_key = get_increase_key(state, j), get_decrease_key(state, j)
            maximum, minimum = max(maximum, increase_key), min(minimum, -decrease_key)
            if increase_key > increasing.key:
                replace_heap_minimum(increasing, count, RankedItem(increase_key, j))
            if decrease_key > decreasing.key:
                replace_heap_minimum(decreasing, count, RankedItem(decrease_key, j))
        for j in range(state.size):
            mask[j] = (
                (get_increase_key(state, j) >= minimum) | (-get_decrease_key(state, j) <= maximum)
            )
    return maximum - minimum, is_active, heaps["index"][heaps["key"] > -INFINITY]


cdef State make_state(
    double[::1] coef, double[::1] residual, const double[::1] lower, const double[::1] upper
) noexcept:
    return State(coef.shape[0], &coef[0], &residual[0], &lower[0], &upper[0])


cdef inline double get_increase_key(State state, Py_ssize_t j) noexcept nogil:
    return get_barrier(state.coef[j] < state.upper[j]) + state.residual[j]


cdef inline double get_decrease_key(State state, Py_ssize_t j) noexcept nogil:
    return get_barrier(state.coef[j] > state.lower[j]) - state.residual[j]


cdef void replace_heap_minimum(RankedItem* heap, Py_ssize_t size, RankedItem entry) noexcept nogil:
    cdef Py_ssize_t parent = 0, child = 1
    while child < size:
        if child + 1 < size:
            child += heap[child + 1].key < heap[child].key
        if not heap[child].key < entry.key:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = entry


cdef Summary summarize_state(State state, const double* y) noexcept nogil:
    """The intercept is the free variables' mean residual, or the feasible interval's midpoint."""
    cdef double max_coef = 0, objective = 0, increase_key = -INFINITY, decrease_key = -INFINITY
    cdef double free_sum = 0, minimum = INFINITY, maximum = -INFINITY, slack, below, above
    cdef Py_ssize_t j, free_count = 0
    for j in range(state.size):
        max_coef = max(max_coef, fabs(state.coef[j]))
        objective -= state.coef[j] * (y[j] + state.residual[j]) / 2
        increase_key = max(increase_key, get_increase_key(state, j))
        decrease_key = max(decrease_key, get_decrease_key(state, j))
    for j in range(state.size):
        slack = BOUND_TOLERANCE * min(state.upper[j] - state.lower[j], max_coef)
        below, above = state.coef[j] - state.lower[j], state.upper[j] - state.coef[j]
        if below > slack and above > slack:
            free_sum += state.residual[j]
            free_count += 1
        elif below < above:
            maximum = max(maximum, state.residual[j])
        elif below > 0:
            minimum = min(minimum, state.residual[j])
    cdef double intercept = free_sum / free_count if free_count else (maximum + minimum) / 2
    return Summary(intercept, objective, increase_key + decrease_key)


cdef void project_state(State state, double* scratch) noexcept nogil:
    """Clip `coef`, and subtract its sum from the smallest entries, so that the others stay at
    their bounds. `scratch` has two entries for each variable.
    """
    cdef RankedItem* entries = <RankedItem*>scratch
    cdef double excess = 0, norm = 0, remainder
    cdef Py_ssize_t j, count = 0
    for j in range(state.size):
        state.coef[j] = min(max(state.coef[j], state.lower[j]), state.upper[j])
        excess += state.coef[j]
        norm += fabs(state.coef[j])
    if not fabs(excess) > SUM_TOLERANCE * norm:
        return
    for j in range(state.size):
        if state.coef[j] * excess > 0:
            entries[count] = RankedItem(fabs(state.coef[j]), j)
            count += 1
    sort_items(entries, count)
    remainder = fabs(excess)
    for j in range(count):
        state.coef[entries[j].index] = copysign(max(entries[j].key - remainder, 0), excess)
        remainder -= entries[j].key
        if remainder <= 0:
            break

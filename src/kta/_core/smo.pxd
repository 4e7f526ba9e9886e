cdef struct State:
    Py_ssize_t size
    double* coef
    double* residual
    const double* lower
    const double* upper

cdef struct Summary:
    double intercept, objective, violation


cdef class Solver:
    cdef double[:, ::1] scratch
    cdef double* diagonal
    cdef Py_ssize_t entry_count  # residual updates since the last signal check

    cdef const double* get_row(self, Py_ssize_t i) noexcept nogil
    cdef Py_ssize_t minimize(self, State state, double tol, Py_ssize_t max_steps) except -1 nogil


cdef Summary summarize_state(State state, const double* y) noexcept nogil
cdef void project_state(State state, double* scratch) noexcept nogil

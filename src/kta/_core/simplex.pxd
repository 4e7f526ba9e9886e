cdef enum:
    MAX_BUFFERS = 32
    SIMPLEX_BUFFERS = 3  # `run_pivots` uses the buffer indices below this


cdef class Workspace:
    cdef list arrays
    cdef void* pointers[MAX_BUFFERS]
    cdef Py_ssize_t sizes[MAX_BUFFERS]
    cdef double operation_count

    cdef void* reserve_buffer(self, int index, Py_ssize_t byte_count) except NULL nogil
    cdef int check_signals(self, double operation_count) except -1 nogil


cdef struct Tableau:
    # entries[q * stride + i] is the derivative of term basic[i] with respect to term nonbasic[q].
    double* entries
    Py_ssize_t row_count, column_count, stride
    Py_ssize_t* nonbasic
    Py_ssize_t* basic
    double* values  # of the basic terms
    const double* left_slopes  # indexed by term; multiples of 1/2


cdef Py_ssize_t run_pivots(
    Tableau* tableau, Py_ssize_t max_pivots, bint use_float32, Workspace workspace
) except -1 nogil

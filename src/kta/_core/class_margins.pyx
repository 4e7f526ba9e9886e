"""The reduction of one-vs-one decision values to a margin and a vote count for each class."""

import numpy as np

from cython.parallel cimport prange
from libc.math cimport INFINITY

from kta._core.cpu cimport choose_thread_count

cdef enum:
    BLOCK_SAMPLES = 64
    VALUE_OPERATIONS = 24  # the cost of reducing one decision value, in multiply-adds


def reduce_margins(const double[:, ::1] values, Py_ssize_t class_count):
    """Each class's minimum margin, and count of positive margins: (class_count, sample_count).

    `values` has a row for each class pair i < j in row-major order: the margin of j, and minus the
    margin of i.
    """
    cdef Py_ssize_t sample_count = values.shape[1], start
    cdef int thread_count = choose_thread_count(
        <double>VALUE_OPERATIONS * values.shape[0] * sample_count
    )
    minima = np.full((class_count, sample_count), INFINITY)
    votes = np.zeros((class_count, sample_count))
    cdef double[:, ::1] minima_view = minima, votes_view = votes
    for start in prange(0, sample_count, BLOCK_SAMPLES, nogil=True, num_threads=thread_count):
        reduce_block(
            &values[0, start], class_count, min(BLOCK_SAMPLES, sample_count - start), sample_count,
            &minima_view[0, start], &votes_view[0, start],
        )
    return minima, votes


cdef void reduce_block(
    const double* values, Py_ssize_t class_count, Py_ssize_t sample_count, Py_ssize_t stride,
    double* minima, double* votes,
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(class_count):
        for j in range(i + 1, class_count):
            add_margins(values, -1, sample_count, minima + i * stride, votes + i * stride)
            add_margins(values, 1, sample_count, minima + j * stride, votes + j * stride)
            values += stride


cdef inline void add_margins(
    const double* values, double sign, Py_ssize_t sample_count, double* minima, double* votes
) noexcept nogil:
    cdef Py_ssize_t index
    cdef double margin
    for index in range(sample_count):
        margin = sign * values[index]
        minima[index] = minima[index] if minima[index] < margin else margin
        votes[index] += 1.0 if margin > 0 else 0.0

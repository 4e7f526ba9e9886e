"""The iterations of TSVM and DASVM on one pair of classes, without the GIL.

Labels `y` are -1 or +1 on the samples in the training set, and 0 on the others.
"""

import numpy as np

from libc.math cimport INFINITY, ceil, copysign, fabs, ldexp, rint

from kta._core.cpu cimport get_primitives
from kta._core.ranking cimport RankedItem, sort_items
from kta._core.smo cimport Solver, State, Summary, project_state, summarize_state

cdef enum:
    ANNEALING_STEPS = 7  # TSVM's target C starts under 1% of its final value, and doubles each step
    EXTRA_ITERATIONS = 200  # DASVM's, beyond one for each sample, for pseudo-labels that oscillate


cdef class PairSVM(Solver):
    """A binary SVM on fixed samples, refitted from its previous solution after `y` changes."""

    cdef readonly double[::1] y, coef, scores, sample_C
    cdef readonly double intercept, objective, violation
    cdef readonly Py_ssize_t n_iter
    cdef double[::1] next_C
    cdef unsigned char[::1] is_source
    cdef Py_ssize_t size

    def __init__(self, y):
        """`y` is 0 on the target samples."""
        self.size = len(y)
        super().__init__(self.size)
        self.y, self.is_source = np.array(y, np.float64), (y != 0).view(np.uint8)
        self.coef, self.scores, self.sample_C, self.next_C = np.zeros((4, self.size))

    def fit(self, const double[::1] sample_C):
        """Train on the labeled samples, and return the decision values of all."""
        self.next_C[:] = sample_C
        with nogil:
            self.refit()
        return np.array(self.scores)

    cdef int refit(self) except -1 nogil:
        """`fit`, with each sample's C in `next_C`."""
        cdef Py_ssize_t k
        cdef double C
        for k in range(self.size):
            C = self.next_C[k] if self.y[k] else 0
            # A coefficient that was at its bound is likely to be at the new bound.
            if not C or (self.coef[k] and fabs(self.coef[k]) == self.sample_C[k]):
                self.coef[k] = copysign(C, self.coef[k])
            self.sample_C[k] = C
        return self.solve()

    cdef int solve(self) except -1 nogil:
        """Optimize from `coef`, which may be infeasible, and set the other results."""
        return 0

    cdef int advance_progress(self, double increment) except -1 nogil:
        return 0


cdef class BlockSVM(PairSVM):
    """On a stored Gram matrix. `violation` is the maximum over the fits."""

    cdef const double[:, ::1] matrix
    cdef double[:, ::1] vectors
    cdef double tol
    cdef Py_ssize_t max_steps

    def __init__(self, y, const double[:, ::1] matrix, double tol, Py_ssize_t max_steps):
        super().__init__(y)
        self.matrix, self.tol, self.max_steps = matrix, tol, max_steps
        self.vectors = np.empty((5, self.size))
        cdef Py_ssize_t k
        for k in range(self.size):
            self.diagonal[k] = matrix[k, k]

    cdef const double* get_row(self, Py_ssize_t i) noexcept nogil:
        return &self.matrix[i, 0]

    cdef int solve(self) except -1 nogil:
        cdef double* residual = &self.vectors[0, 0]
        cdef double* lower = &self.vectors[1, 0]
        cdef double* upper = &self.vectors[2, 0]
        cdef State state = State(self.size, &self.coef[0], residual, lower, upper)
        cdef Py_ssize_t k
        for k in range(self.size):
            residual[k] = self.y[k]
            lower[k] = -self.sample_C[k] if self.y[k] < 0 else 0
            upper[k] = self.sample_C[k] if self.y[k] > 0 else 0
        project_state(state, &self.vectors[3, 0])
        for k in range(self.size):
            if self.coef[k]:
                get_primitives().f64.add_scaled(self.get_row(k), self.size, -self.coef[k], residual)
        self.n_iter += self.minimize(state, self.tol, self.max_steps)
        cdef Summary summary = summarize_state(state, &self.y[0])
        self.intercept, self.objective = summary.intercept, summary.objective
        self.violation = max(self.violation, summary.violation)
        for k in range(self.size):
            self.scores[k] = self.y[k] - residual[k] + summary.intercept
        return 0


cdef class CallbackSVM(PairSVM):
    """``callback(y, sample_C, start)`` returns a `SolverResult` over all samples."""

    cdef object callback, progress

    def __init__(self, y, callback, progress):
        super().__init__(y)
        self.callback, self.progress = callback, progress

    cdef int solve(self) except -1 nogil:
        with gil:
            result = self.callback(*map(np.asarray, (self.y, self.sample_C, self.coef)))
            np.copyto(np.asarray(self.coef), result.coef)
            np.copyto(np.asarray(self.scores), result.scores)
            self.intercept, self.objective = result.intercept, result.objective
            self.n_iter += result.n_iter
        return 0

    cdef int advance_progress(self, double increment) except -1 nogil:
        with gil:
            self.progress(increment)
        return 0


def anneal_target_labels(PairSVM svm, const double[::1] sample_C, double target_cost, double tol):
    """TSVM: increase the target's C to `target_cost` times `sample_C`, swapping its labels."""
    cdef double[::1] buffer = np.empty(4 * svm.size)
    cdef RankedItem* items = <RankedItem*>&buffer[0]
    cdef Py_ssize_t step, k
    cdef double objective, target_factor
    with nogil:
        for step in range(-ANNEALING_STEPS, 1):
            objective, target_factor = -INFINITY, ldexp(target_cost, step)
            for k in range(svm.size):
                svm.next_C[k] = sample_C[k] * (1 if svm.is_source[k] else target_factor)
            svm.refit()
            # The solver is inexact, so swaps that do not improve the objective end the search.
            while svm.objective > objective and swap_labels(svm, &sample_C[0], tol, items):
                objective = svm.objective
                svm.refit()
            svm.advance_progress(1.0 / (ANNEALING_STEPS + 1))


cdef bint swap_labels(
    PairSVM svm, const double* sample_C, double tol, RankedItem* items
) noexcept nogil:
    """Swap each pair of opposite target labels that decreases the loss; return whether any does."""
    cdef RankedItem* sides[2]
    cdef Py_ssize_t counts[2]
    cdef double best_gains[2]
    cdef Py_ssize_t k, side, count
    cdef double margin, gain
    for side in range(2):
        sides[side], counts[side], best_gains[side] = items + side * svm.size, 0, -INFINITY
    for k in range(svm.size):
        if not svm.is_source[k]:
            margin, side = svm.y[k] * svm.scores[k], svm.y[k] > 0
            gain = sample_C[k] * (max(1 - margin, 0) - max(1 + margin, 0) - tol)
            sides[side][counts[side]] = RankedItem(-gain, k)
            counts[side] += 1
            best_gains[side] = max(best_gains[side], gain)
    if not best_gains[0] + best_gains[1] > 0:
        return False
    for side in range(2):
        sort_items(sides[side], counts[side])
    for count in range(min(counts[0], counts[1])):
        if not sides[0][count].key + sides[1][count].key < 0:
            break
        svm.y[sides[0][count].index], svm.y[sides[1][count].index] = 1, -1
    return True


cdef struct Schedule:
    double first_cost, last_cost, stop_share, resolution
    Py_ssize_t n_steps, negative_batch_size, positive_batch_size, source_batch_size
    bint replace_dropped

# What an iteration of DASVM may do with a sample.
cdef enum:
    REMOVABLE = 1  # a source sample in the training set
    CANDIDATE = 2  # an unlabeled target sample inside the margin
    OUTSIDE = 4  # an unlabeled target sample outside the margin
    FLIPPED = 8  # a target sample whose label is not its predicted class


cdef class SourceReplacement:
    """DASVM: replaces the source samples of `svm` with pseudo-labeled target samples."""

    cdef PairSVM svm
    cdef Schedule schedule
    cdef double[::1] distances, labels, label_age, buffer
    cdef unsigned char[::1] roles
    cdef Py_ssize_t counts[2][FLIPPED + 1]  # by side of the boundary, and role

    def __init__(self, PairSVM svm, Schedule schedule):
        self.svm, self.schedule = svm, schedule
        self.distances, self.labels, self.label_age = np.zeros((3, svm.size))
        self.buffer, self.roles = np.empty(2 * svm.size), np.empty(svm.size, np.uint8)

    def run(self, const double[::1] sample_C):
        """Continue from a fit to the source, and return whether the labels converged."""
        cdef PairSVM svm = self.svm
        cdef Py_ssize_t source_count = np.count_nonzero(svm.is_source), iteration, k
        cdef Py_ssize_t change_count, removal_count
        cdef bint is_converged = True
        cdef double max_changes = ceil(self.schedule.stop_share * (svm.size - source_count))
        with nogil:
            for iteration in range(1, svm.size + EXTRA_ITERATIONS):
                self.assign_roles()
                change_count = max(self.count_role(CANDIDATE), self.count_role(FLIPPED))
                if change_count <= max_changes and not self.can_remove_source():
                    break
                self.select_labels()
                change_count = removal_count = 0
                for k in range(svm.size):
                    change_count += self.labels[k] != svm.y[k]
                    removal_count += (self.labels[k] != svm.y[k]) * svm.is_source[k]
                    svm.y[k] = self.labels[k]
                    self.label_age[k] = self.label_age[k] + 1 if svm.y[k] else 0
                    svm.next_C[k] = sample_C[k] * self.compute_C_factor(k, iteration)
                if not change_count:
                    break
                svm.advance_progress(<double>removal_count / source_count)
                svm.refit()
            else:
                is_converged = False
        return is_converged

    cdef void assign_roles(self) noexcept nogil:
        cdef double resolution = self.schedule.resolution, score, y
        cdef Py_ssize_t k, role
        for role in range(FLIPPED + 1):
            self.counts[0][role] = self.counts[1][role] = 0
        for k in range(self.svm.size):
            score, y = self.svm.scores[k], self.svm.y[k]
            # Samples on the margin tie, and the solver's error must not rank them.
            self.distances[k] = max(rint(fabs(score) / resolution), 0.5) * resolution
            if self.svm.is_source[k]:
                role = REMOVABLE if y else 0
            elif y:
                role = FLIPPED if y * score < 0 else 0
            else:
                role = CANDIDATE if self.distances[k] < 1 - resolution / 2 else OUTSIDE
            self.roles[k] = role
            self.counts[score > 0][role] += 1

    cdef Py_ssize_t count_role(self, int role) noexcept nogil:
        return self.counts[0][role] + self.counts[1][role]

    cdef bint can_remove_source(self) noexcept nogil:
        cdef Py_ssize_t side, unlabeled_count
        for side in range(2):
            unlabeled_count = self.counts[side][CANDIDATE] + self.counts[side][OUTSIDE]
            if self.counts[side][REMOVABLE]:
                if unlabeled_count or not self.schedule.replace_dropped:
                    return True
        return False

    cdef void select_labels(self) noexcept nogil:
        """Label a batch of candidates, remove source samples, and unlabel flipped samples."""
        cdef Py_ssize_t side, k, count
        cdef double label
        for k in range(self.svm.size):
            self.labels[k] = 0 if self.roles[k] == FLIPPED else self.svm.y[k]
        for side in range(2):
            label, count = 2 * side - 1, self.schedule.source_batch_size
            if self.count_role(CANDIDATE):
                count = (
                    self.schedule.positive_batch_size if side else self.schedule.negative_batch_size
                )
                count = self.relabel(side, CANDIDATE, count, label)
            elif self.schedule.replace_dropped:
                count = self.relabel(side, OUTSIDE, min(count, self.counts[side][REMOVABLE]), label)
            self.relabel(side, REMOVABLE, count, 0)
        for side in range(1, -1, -1):  # an SVM needs both classes
            label, count = 2 * side - 1, 0
            for k in range(self.svm.size):
                count += self.labels[k] == label
            for k in range(0 if count else self.svm.size):
                if self.svm.y[k] == label:
                    self.labels[k] = label

    cdef Py_ssize_t relabel(
        self, bint side, int role, Py_ssize_t max_count, double label
    ) noexcept nogil:
        """Set the labels of at most `max_count` samples on `side`, and return how many.

        They are the farthest from the boundary, or the nearest if `role` is OUTSIDE.
        """
        cdef RankedItem* items = <RankedItem*>&self.buffer[0]
        cdef Py_ssize_t k, count = 0
        cdef double sign = 1 if role == OUTSIDE else -1
        for k in range(self.svm.size if max_count else 0):
            if self.roles[k] == role and (self.svm.scores[k] > 0) == side:
                items[count] = RankedItem(sign * self.distances[k], k)
                count += 1
        sort_items(items, count)
        for k in range(min(count, max_count)):
            self.labels[items[k].index] = label
        return min(count, max_count)

    cdef double compute_C_factor(self, Py_ssize_t k, double iteration) noexcept nogil:
        cdef double first_cost = self.schedule.first_cost, fraction
        if self.svm.is_source[k]:
            fraction = min(1, iteration / self.schedule.n_steps)
            return 1 + (first_cost - 1) * fraction * fraction
        fraction = min(1, (self.label_age[k] - 1) / max(1, self.schedule.n_steps - 1))
        return first_cost + (self.schedule.last_cost - first_cost) * fraction * fraction

"""The working-set iterations of `kta._solvers.l1_hinge_lp`, which run without the GIL."""

import numpy as np

from cython cimport final
from cython.parallel cimport prange
from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport blas_int, daxpy, ddot, dgemm, idamax
from scipy.linalg.cython_lapack cimport dgetrf, dgetri, dgetrs

from kta._core.cpu cimport choose_thread_count
from kta._core.ranking cimport RankedItem, select_rank, select_spaced_ranks
from kta._core.simplex cimport SIMPLEX_BUFFERS, Tableau, Workspace, run_pivots

cdef enum:
    # Lower bounds on the working set, which amortize the cost of building a tableau.
    MIN_ENTERING_FEATURES = 32
    MIN_PIVOTS = 64  # before a tableau is rebuilt, which also clears its rounding error
    # Entering features are spaced over this many times as many: the top ones are near-duplicates.
    CANDIDATE_POOL_FACTOR = 12
    TRANSPOSE_BLOCK = 32

cdef enum:
    TABLEAU_BUFFER = SIMPLEX_BUFFERS
    SCRATCH_BUFFER = SIMPLEX_BUFFERS + 1
    VERTEX_BUFFERS = SIMPLEX_BUFFERS + 2  # and the next

cdef double OPTIMALITY_TOL = 1e-9
cdef double MIN_FLOAT32_VIOLATION = 1e-3  # smaller violations of optimality need float64 pivots


cdef struct Vertex:
    int buffer_index
    blas_int size  # the number of samples on the margin, and of active features
    Py_ssize_t* samples
    Py_ssize_t* active
    double* coef
    double* slack
    double* factors  # the LU factors of d(slack of `samples`) / d(coef)
    blas_int* row_swaps
    double objective


cdef inline double compute_dot(const double* a, const double* b, blas_int n) noexcept nogil:
    cdef blas_int one = 1
    return ddot(&n, <double*>a, &one, <double*>b, &one)


cdef inline void add_scaled(double factor, const double* a, double* out, blas_int n) noexcept nogil:
    cdef blas_int one = 1
    daxpy(&n, &factor, <double*>a, &one, out, &one)


cdef inline void add_product(
    blas_int m, blas_int n, blas_int k, double* a, blas_int a_stride, double* b, blas_int b_stride,
    double* out, blas_int out_stride,
) noexcept nogil:
    """out += a @ b, for row-major matrices of shapes (m, k) and (k, n)."""
    cdef double one = 1
    if m and n and k:
        dgemm("N", "N", &n, &m, &k, &one, b, &b_stride, a, &a_stride, &one, out, &out_stride)


cdef void solve_basis(Vertex* vertex, const char* transpose, double* vector) noexcept nogil:
    cdef blas_int k = vertex.size, one = 1, info
    if k:
        dgetrs(<char*>transpose, &k, &one, vertex.factors, &k, vertex.row_swaps, vector, &k, &info)


def transpose_matrix(const double[:, ::1] matrix):
    """A C-contiguous copy of ``matrix.T``."""
    cdef Py_ssize_t m = matrix.shape[0], n = matrix.shape[1], block, start, i, j
    cdef double[:, ::1] out = np.empty((n, m))
    cdef int thread_count = choose_thread_count(16.0 * m * n)
    for block in prange((n + TRANSPOSE_BLOCK - 1) // TRANSPOSE_BLOCK, nogil=True,
                        schedule="static", num_threads=thread_count):
        start = 0
        while start < m:
            for j in range(block * TRANSPOSE_BLOCK, min((block + 1) * TRANSPOSE_BLOCK, n)):
                for i in range(start, min(start + TRANSPOSE_BLOCK, m)):
                    out[j, i] = matrix[i, j]
            start = start + TRANSPOSE_BLOCK
    return np.asarray(out)


@final
cdef class LinearProgram:
    """The problem of `solve_l1_hinge`, with margins near 1, and the current vertex."""

    cdef const double[:, ::1] features, transposed
    cdef const double[::1] signs, weights, penalties, margins
    cdef Py_ssize_t n, feature_count
    cdef bint has_transposed
    cdef Workspace workspace
    cdef Vertex vertex, candidate
    cdef Py_ssize_t[::1] allowed, basic, nonbasic
    # `signed_dual` is each sample's Lagrange multiplier times its sign. `correlations` is the
    # product of the features with `priced_dual`, its value at the last pricing.
    cdef double[::1] signed_dual, priced_dual, correlations, left_slopes, values, scratch
    cdef unsigned char[::1] item_bytes, is_working

    def __init__(self, features, transposed, signs, weights, penalties, margins):
        self.features, self.signs, self.weights = features, signs, weights
        self.penalties, self.margins, self.workspace = penalties, margins, Workspace()
        self.feature_count, self.n = features.shape
        self.allowed = np.flatnonzero(penalties < INFINITY)
        self.has_transposed = transposed is not None and 2 * len(self.allowed) > len(features)
        if self.has_transposed:
            self.transposed = transposed
        term_count = self.n + self.feature_count + 1
        self.basic, self.nonbasic = np.empty((2, term_count), np.intp)
        self.signed_dual, self.priced_dual, self.correlations = np.zeros((3, term_count))
        self.left_slopes, self.values, self.scratch = np.full((3, term_count), -1.0)
        self.left_slopes[self.n:term_count - 1] = -0.5
        self.item_bytes = np.empty(term_count * sizeof(RankedItem), np.uint8)
        self.is_working = np.empty(self.n, np.uint8)
        self.vertex.buffer_index, self.candidate.buffer_index = VERTEX_BUFFERS, VERTEX_BUFFERS + 1

    cdef int allocate_vertex(self, Vertex* vertex, Py_ssize_t k) except -1 nogil:
        cdef Py_ssize_t byte_count = (self.n + k * (k + 4)) * sizeof(double)
        vertex.size = k
        vertex.slack = <double*>self.workspace.reserve_buffer(vertex.buffer_index, byte_count)
        vertex.factors = vertex.slack + self.n
        vertex.coef = vertex.factors + k * k
        vertex.samples = <Py_ssize_t*>(vertex.coef + k)
        vertex.active = vertex.samples + k
        vertex.row_swaps = <blas_int*>(vertex.active + k)
        return 0

    cdef double compute_objective(self, Vertex* vertex, const double* margins) noexcept nogil:
        """Set the slacks from the coefficients. Null `margins` are all 1."""
        cdef Py_ssize_t i, j
        cdef double objective = 0
        cdef double* slack = vertex.slack
        memset(slack, 0, self.n * sizeof(double))
        for j in range(vertex.size):
            add_scaled(vertex.coef[j], &self.features[vertex.active[j], 0], slack, self.n)
            objective += self.penalties[vertex.active[j]] * fabs(vertex.coef[j])
        for i in range(self.n):
            slack[i] = self.signs[i] * slack[i] - (margins[i] if margins else 1)
        if margins:
            for j in range(vertex.size):
                slack[vertex.samples[j]] = 0
        for i in range(self.n):
            objective += self.weights[i] * 0.5 * (fabs(slack[i]) - slack[i])
        return objective

    cdef void compute_vertex(self, Vertex* vertex) noexcept nogil:
        """Complete a vertex from its basis. The objective is infinite if that is singular."""
        cdef blas_int k = vertex.size, info = 0
        cdef Py_ssize_t i, j, sample
        for j in range(k):
            vertex.coef[j] = self.margins[vertex.samples[j]]
            for i in range(k):
                sample = vertex.samples[i]
                vertex.factors[j * k + i] = (
                    self.features[vertex.active[j], sample] * self.signs[sample]
                )
        if k:
            dgetrf(&k, &k, vertex.factors, &k, vertex.row_swaps, &info)
        vertex.objective = INFINITY
        if info == 0:
            solve_basis(vertex, "N", vertex.coef)
            vertex.objective = self.compute_objective(vertex, &self.margins[0])

    cdef double compute_dual(self) noexcept nogil:
        """Set `signed_dual`. Return how far a multiplier / weight is outside [0, 1]."""
        cdef Vertex* vertex = &self.vertex
        cdef Py_ssize_t i, j
        cdef double violation = 0
        for i in range(self.n):
            self.signed_dual[i] = self.weights[i] * self.signs[i] * (vertex.slack[i] < 0)
        for j in range(vertex.size):
            i = vertex.active[j]
            self.scratch[j] = self.penalties[i] * ((vertex.coef[j] > 0) - (vertex.coef[j] < 0))
            self.scratch[j] -= compute_dot(&self.features[i, 0], &self.signed_dual[0], self.n)
        solve_basis(vertex, "T", &self.scratch[0])
        for j in range(vertex.size):
            i = vertex.samples[j]
            self.signed_dual[i] = self.scratch[j] * self.signs[i]
            violation = max(violation, fabs(self.scratch[j] / self.weights[i] - 0.5) - 0.5)
        return violation

    cdef double price_features(self) noexcept nogil:
        """Set `correlations`. Return max |d loss / d coef| / penalty, which is 1 at the optimum."""
        cdef Py_ssize_t i, j
        cdef double change, max_ratio = 0
        cdef int thread_count
        if self.has_transposed:  # few multipliers change between vertices
            for i in range(self.n):
                change = self.signed_dual[i] - self.priced_dual[i]
                if change != 0:
                    self.priced_dual[i] = self.signed_dual[i]
                    add_scaled(
                        change, &self.transposed[i, 0], &self.correlations[0], self.feature_count
                    )
        else:
            thread_count = choose_thread_count(4.0 * self.n * self.allowed.shape[0])
            for i in prange(self.allowed.shape[0], schedule="static", num_threads=thread_count):
                self.correlations[self.allowed[i]] = compute_dot(
                    &self.features[self.allowed[i], 0], &self.signed_dual[0], self.n
                )
        for i in range(self.allowed.shape[0]):
            j = self.allowed[i]
            max_ratio = max(max_ratio, fabs(self.correlations[j]) / self.penalties[j])
        return max_ratio

    cdef Py_ssize_t select_entering_features(self) noexcept nogil:
        """Write their terms to `nonbasic`, after the basis samples. Return their count."""
        cdef RankedItem* items = <RankedItem*>&self.item_bytes[0]
        cdef Py_ssize_t k = self.vertex.size, size = 0, violation_count = 0, i, j
        memset(&self.scratch[0], 0, self.feature_count * sizeof(double))
        for j in range(k):
            self.scratch[self.vertex.active[j]] = 1
        for i in range(self.allowed.shape[0]):
            j = self.allowed[i]
            if self.scratch[j] == 0:
                items[size] = RankedItem(-fabs(self.correlations[j]) / self.penalties[j], j)
                violation_count += items[size].key < -1
                size += 1
        cdef Py_ssize_t count = min(MIN_ENTERING_FEATURES + k // 3, size)
        cdef Py_ssize_t pool_size = min(violation_count, CANDIDATE_POOL_FACTOR * count)
        cdef double spacing = <double>pool_size / count if pool_size > count else 1
        select_spaced_ranks(items, 0, size, 0, count, spacing)
        for i in range(count):
            self.nonbasic[k + i] = self.n + items[<Py_ssize_t>(i * spacing)].index
        return count

    cdef Py_ssize_t select_working_samples(self, Py_ssize_t base_count) noexcept nogil:
        """Write the samples nearest the margin to `basic`, after the active features.

        They are all those outside the basis if a subset saves little. Return their count.
        """
        cdef RankedItem* items = <RankedItem*>&self.item_bytes[0]
        cdef Py_ssize_t k = self.vertex.size, count = base_count + 2 * k, i, size = k
        for i in range(self.n):
            items[i] = RankedItem(fabs(self.vertex.slack[i]), i)
        for i in range(k):
            items[self.vertex.samples[i]].key = INFINITY
        if k == 0 or 1.5 * count >= self.n - k:
            count = self.n - k
        if count:
            select_rank(items, 0, self.n, count - 1)
        memset(&self.is_working[0], 0, self.n)
        for i in range(count):
            self.is_working[items[i].index] = True
        for i in range(self.n):  # in index order, for the locality of later reads
            self.basic[size] = i
            size += self.is_working[i]
        return count

    cdef int build_tableau(self, Tableau* tableau) except -1 nogil:
        """Fill `tableau`, whose shape is set, for the working set in `basic` and `nonbasic`.

        The other samples that violate the margin are aggregated into one, which bounds their loss
        from below. Terms are indexed samples first, then features, then the aggregate. Each is
        scaled so that its slope increases by 1 at its breakpoint.
        """
        cdef Vertex* vertex = &self.vertex
        cdef blas_int k = vertex.size, info, work_size = 64 * k
        cdef Py_ssize_t m = tableau.row_count, width = tableau.column_count - k, i, j, q, feature
        cdef Py_ssize_t stride = (tableau.column_count + 15) // 16 * 16 | 16  # no cache aliasing
        cdef double* entries = <double*>self.workspace.reserve_buffer(
            TABLEAU_BUFFER, m * stride * sizeof(double)
        )
        cdef double* inverse = <double*>self.workspace.reserve_buffer(
            SCRATCH_BUFFER, (k * (m + width) + width + work_size) * sizeof(double)
        )
        cdef double* entering_rates = inverse + k * k
        cdef double* losses = inverse + k * m
        cdef double* signed_weights = losses + k * width
        cdef double* aggregated = &self.scratch[0]
        cdef Py_ssize_t* working = &self.basic[k]
        cdef double* out
        cdef const double* row
        cdef double factor, value = 0

        for i in range(self.n):
            factor = self.weights[i] * (vertex.slack[i] < 0) * (1 - self.is_working[i])
            aggregated[i] = factor * self.signs[i]
            value += factor * vertex.slack[i]
        working[width - 1], self.values[k + width - 1] = self.n + self.feature_count, value
        for i in range(width - 1):
            signed_weights[i] = self.signs[working[i]] * self.weights[working[i]]
            self.values[k + i] = self.weights[working[i]] * vertex.slack[working[i]]
        for j in range(k):
            self.nonbasic[j], self.basic[j] = vertex.samples[j], self.n + vertex.active[j]
            self.values[j] = 2 * self.penalties[vertex.active[j]] * vertex.coef[j]

        memset(entries, 0, m * stride * sizeof(double))
        for q in range(m):
            feature = vertex.active[q] if q < k else self.nonbasic[q] - self.n
            row, factor = &self.features[feature, 0], 0.5 / self.penalties[feature]
            out = losses + q * width if q < k else entries + q * stride + k
            out[width - 1] = factor * compute_dot(row, aggregated, self.n)
            for i in range(width - 1):
                out[i] = factor * signed_weights[i] * row[working[i]]
            if q >= k:
                for i in range(k):
                    j = vertex.samples[i]
                    entering_rates[(q - k) * k + i] = -factor * self.signs[j] * row[j]

        if k:
            memcpy(inverse, vertex.factors, <size_t>k * k * sizeof(double))
            dgetri(&k, inverse, &k, vertex.row_swaps, signed_weights + width, &work_size, &info)
        for q in range(k):
            factor = 1 / self.weights[vertex.samples[q]]
            for j in range(k):
                inverse[q * k + j] *= 2 * self.penalties[vertex.active[j]]
                entries[q * stride + j] = factor * inverse[q * k + j]
        add_product(m - k, k, k, entering_rates, k, inverse, k, entries + k * stride, stride)
        add_product(m, width, k, entries, stride, losses, width, entries + k, stride)
        tableau.entries, tableau.stride, tableau.values = entries, stride, &self.values[0]
        tableau.basic, tableau.nonbasic = &self.basic[0], &self.nonbasic[0]
        tableau.left_slopes = &self.left_slopes[0]
        return self.workspace.check_signals(<double>m * (k * stride + 8 * self.n))

    cdef bint read_candidate(self, Tableau* tableau) except -1 nogil:
        """Set `candidate` from the tableau's basis. False if the aggregate is on the margin."""
        cdef Py_ssize_t i, k = 0, aggregate = self.n + self.feature_count
        self.candidate.objective = INFINITY
        for i in range(tableau.row_count):
            if self.nonbasic[i] == aggregate:
                return False
            self.nonbasic[k] = self.nonbasic[i]
            k += self.nonbasic[k] < self.n
        self.allocate_vertex(&self.candidate, k)
        memcpy(self.candidate.samples, &self.nonbasic[0], k * sizeof(Py_ssize_t))
        k = 0
        for i in range(tableau.column_count):
            if self.n <= self.basic[i] < aggregate:
                self.candidate.active[k] = self.basic[i] - self.n
                k += 1
        self.compute_vertex(&self.candidate)
        return True

    cdef Py_ssize_t count_crossings(self, bint is_outside_only) noexcept nogil:
        """The samples that change sides at `candidate`: all, or those outside the working set."""
        cdef Py_ssize_t i, count = 0
        if self.candidate.objective < INFINITY:
            for i in range(self.n):
                if (self.candidate.slack[i] < 0) != (self.vertex.slack[i] < 0):
                    count += not is_outside_only or (
                        not self.is_working[i] and self.vertex.slack[i] != 0
                    )
        return count

    cdef Py_ssize_t iterate(self, Py_ssize_t min_count, Py_ssize_t max_iter) except -1 nogil:
        cdef Py_ssize_t total_count = 0, base_count = min_count, k, _
        cdef Py_ssize_t sample_count, pivot_count, max_pivots
        cdef bint allows_float32 = True, use_float32, has_candidate, is_complete
        cdef double violation = self.compute_dual()
        cdef Tableau tableau
        violation = max(violation, self.price_features() - 1)
        for _ in range(max_iter):
            if not violation > OPTIMALITY_TOL:
                break
            k, sample_count = self.vertex.size, self.select_working_samples(base_count)
            tableau.row_count = k + self.select_entering_features()
            tableau.column_count = k + sample_count + 1
            self.build_tableau(&tableau)
            use_float32 = allows_float32 and violation > MIN_FLOAT32_VIOLATION
            max_pivots = max(tableau.row_count, <Py_ssize_t>MIN_PIVOTS)
            pivot_count = run_pivots(&tableau, max_pivots, use_float32, self.workspace)
            total_count += pivot_count
            has_candidate = self.read_candidate(&tableau)
            is_complete = k + sample_count == self.n
            if pivot_count and self.candidate.objective < self.vertex.objective:
                base_count = max(min_count, base_count // 2, 4 * self.count_crossings(False))
                self.vertex, self.candidate = self.candidate, self.vertex
                violation = self.compute_dual()
                violation = max(violation, self.price_features() - 1)
            elif use_float32 and (is_complete or has_candidate and not self.count_crossings(True)):
                allows_float32 = False  # the working set sufficed, so the precision did not
            elif pivot_count and not is_complete:  # the working set was too small
                base_count = 2 * sample_count
            else:  # only rounding error remains, but the later vertex has the better multipliers
                if self.candidate.objective < self.vertex.objective + OPTIMALITY_TOL:
                    self.vertex, self.candidate = self.candidate, self.vertex
                    self.compute_dual()
                break
        return total_count

    def solve(
        self, const Py_ssize_t[::1] samples, const Py_ssize_t[::1] active,
        Py_ssize_t min_working_samples, Py_ssize_t max_iter,
    ):
        """Start from a basis, or from zero if it is singular or has an excluded feature.

        Return the pivot count.
        """
        cdef Py_ssize_t j, pivot_count
        with nogil:
            self.allocate_vertex(&self.vertex, samples.shape[0])
            for j in range(samples.shape[0]):
                self.vertex.samples[j], self.vertex.active[j] = samples[j], active[j]
            self.compute_vertex(&self.vertex)
            if not self.vertex.objective < INFINITY:
                self.allocate_vertex(&self.vertex, 0)
                self.compute_vertex(&self.vertex)
            pivot_count = self.iterate(min_working_samples, max_iter)
        return pivot_count

    def get_basis(self):
        """The indices of the samples on the margin, and of the active features."""
        cdef Py_ssize_t[:, ::1] basis = np.empty((2, self.vertex.size), np.intp)
        for j in range(self.vertex.size):
            basis[0, j], basis[1, j] = self.vertex.samples[j], self.vertex.active[j]
        return tuple(np.asarray(basis))

    def compute_solution(self, double min_contribution):
        """Return the coefficients, their objective at margins of 1, and a bound on the optimum.

        A coefficient that adds at most `min_contribution` to every score becomes 0. This
        overwrites the vertex, so it is the last call.
        """
        cdef double[::1] coef = np.zeros(self.feature_count)
        cdef Vertex* vertex = &self.vertex
        cdef blas_int n = self.n, one = 1
        cdef Py_ssize_t i, j
        cdef double dual, objective, lower_bound = 0
        cdef double* row
        with nogil:
            for i in range(n):
                dual = min(max(self.signed_dual[i] * self.signs[i], 0), self.weights[i])
                self.signed_dual[i] = dual * self.signs[i]
                lower_bound += dual
            lower_bound /= max(self.price_features(), 1)
            for j in range(vertex.size):
                row = <double*>&self.features[vertex.active[j], 0]
                if fabs(vertex.coef[j] * row[idamax(&n, row, &one) - 1]) <= min_contribution:
                    vertex.coef[j] = 0
                coef[vertex.active[j]] = vertex.coef[j]
            objective = self.compute_objective(vertex, NULL)
        return np.asarray(coef), objective, lower_bound

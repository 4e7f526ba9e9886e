"""Randomized least-squares regression trees with vector leaves, for forests and for boosting.

A node's children are adjacent, at `child` and `child + 1`. A leaf is its own child and has an
infinite threshold, so a traversal needs no branch.
"""

import numpy as np

from kta._core.cpu import get_thread_limit

from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from kta._core.cpu cimport choose_thread_count
from kta._core.splitmix cimport draw_uniform


cdef extern from *:
    """
    /* Cython cannot mark a floating-point reduction as safe to reorder. */
    static inline float kta_sum_above(const float *x, float cut, const float *v, Py_ssize_t n) {
        float total = 0;
        #ifndef _MSC_VER  /* OpenMP 2.0 has no simd directive */
        #pragma omp simd reduction(+:total)
        #endif
        for (Py_ssize_t i = 0; i < n; i++) {
            float term = v[i];
            total += x[i] > cut ? term : 0.0f;
        }
        return total;
    }
    static inline void kta_find_range(const float *x, Py_ssize_t n, float *low, float *high) {
        float a = x[0], b = x[0];
        #ifndef _MSC_VER  /* OpenMP 2.0 has no simd directive */
        #pragma omp simd reduction(min:a) reduction(max:b)
        #endif
        for (Py_ssize_t i = 0; i < n; i++) { a = x[i] < a ? x[i] : a; b = x[i] > b ? x[i] : b; }
        *low = a; *high = b;
    }
    """
    float sum_above "kta_sum_above"(const float*, float, const float*, Py_ssize_t) noexcept nogil
    void find_range "kta_find_range"(const float*, Py_ssize_t, float*, float*) noexcept nogil

cdef enum:
    BLOCK_SIZE = 16  # samples that descend a tree together, to overlap their memory loads
    CHUNK_SIZE = 1024  # rows that visit one tree before the next, which keeps both in cache
    TREES_PER_THREAD = 8  # in one batch

NODE_DTYPE = np.dtype([("feature", np.int32), ("threshold", np.float32), ("child", np.int32)])

cdef packed struct Node:
    int32_t feature
    float threshold
    int32_t child

cdef struct Split:
    int32_t feature
    float threshold
    double gain

cdef struct Builder:
    # The problem.
    const float* columns  # (n_features, n_samples)
    const float* targets  # (n_outputs, n_samples)
    const float* weights  # (n_samples,)
    Py_ssize_t n_samples, n_features, n_outputs
    int max_depth, min_samples_leaf, max_features, n_refinements
    float l2
    uint64_t random_state
    # The tree.
    Node* nodes
    float* values
    int32_t node_count
    # Scratch buffers.
    int32_t* indices  # the samples, partitioned by node
    int32_t* features  # a permutation of the features
    float* feature_values  # one feature of the node's samples
    float* weighted_targets  # (n_outputs + 1, size): the last row holds the weights
    float* totals  # the sums of the rows of `weighted_targets`


cdef inline void gather_feature(
    Builder* builder, int32_t feature, const int32_t* indices, Py_ssize_t size
) noexcept nogil:
    cdef const float* column = builder.columns + feature * builder.n_samples
    cdef Py_ssize_t i
    for i in range(size):
        builder.feature_values[i] = column[indices[i]]


cdef void try_threshold(
    Builder* builder, int32_t feature, float threshold, Py_ssize_t size, Split* best
) noexcept nogil:
    """Replace `best` if splitting the gathered feature at `threshold` reduces the loss more."""
    cdef Py_ssize_t i, k
    cdef int32_t count = 0
    cdef double right, left, right_weight, left_weight, gain = 0
    for i in range(size):
        count += builder.feature_values[i] > threshold
    if min(count, size - count) < builder.min_samples_leaf:
        return
    cdef const float* weights = builder.weighted_targets + builder.n_outputs * size
    right_weight = sum_above(builder.feature_values, threshold, weights, size)
    left_weight = builder.totals[builder.n_outputs] - right_weight
    if left_weight <= 0:
        return
    for k in range(builder.n_outputs):
        right = sum_above(
            builder.feature_values, threshold, builder.weighted_targets + k * size, size
        )
        left = builder.totals[k] - right
        gain += (
            right * right / (right_weight + builder.l2) + left * left / (left_weight + builder.l2)
        )
    if gain > best.gain:
        best[0] = Split(feature, threshold, gain)


cdef inline float draw_threshold(
    Builder* builder, Py_ssize_t size, float low, float high
) noexcept nogil:
    """Uniform over the range or, if splits are refined, between two of the node's samples."""
    cdef float first, second
    if builder.n_refinements:
        first = builder.feature_values[<Py_ssize_t>(draw_uniform(&builder.random_state) * size)]
        second = builder.feature_values[<Py_ssize_t>(draw_uniform(&builder.random_state) * size)]
        if first != second:
            low, high = first, second
    return low + (high - low) * draw_uniform(&builder.random_state)


cdef Split find_split(Builder* builder, const int32_t* indices, Py_ssize_t size) noexcept nogil:
    """The best of one random threshold on each of `max_features` non-constant features."""
    cdef Split best = Split(0, INFINITY, 0)
    cdef Py_ssize_t i, j, remaining = builder.max_features
    cdef float low, high, threshold
    for i in range(builder.n_features):
        # In sparse data most features are constant in a small node, so the search is bounded.
        if best.gain > 0 and (remaining <= 0 or i >= 4 * builder.max_features):
            break
        j = i + <Py_ssize_t>(draw_uniform(&builder.random_state) * (builder.n_features - i))
        builder.features[i], builder.features[j] = builder.features[j], builder.features[i]
        gather_feature(builder, builder.features[i], indices, size)
        find_range(builder.feature_values, size, &low, &high)
        if low < high:
            remaining -= 1
            threshold = draw_threshold(builder, size, low, high)
            try_threshold(builder, builder.features[i], threshold, size, &best)
            if remaining <= -builder.max_features:  # every candidate violates min_samples_leaf
                break
    if best.gain > 0:
        gather_feature(builder, best.feature, indices, size)
        find_range(builder.feature_values, size, &low, &high)
        for _ in range(builder.n_refinements):
            threshold = draw_threshold(builder, size, low, high)
            try_threshold(builder, best.feature, threshold, size, &best)
    return best


cdef bint summarize_node(
    Builder* builder, float* value, const int32_t* indices, Py_ssize_t size
) noexcept nogil:
    """Fill `value`, `weighted_targets` and `totals`, and return whether the targets differ."""
    cdef float* weights = builder.weighted_targets + builder.n_outputs * size
    cdef float* weighted_targets
    cdef const float* targets
    cdef Py_ssize_t i, k
    cdef float first
    cdef bint has_variance = False
    for i in range(size):
        weights[i] = builder.weights[indices[i]]
    builder.totals[builder.n_outputs] = sum_above(weights, 0, weights, size)
    for k in range(builder.n_outputs):
        weighted_targets = builder.weighted_targets + k * size
        targets = builder.targets + k * builder.n_samples
        first = targets[indices[0]]
        for i in range(size):
            has_variance |= targets[indices[i]] != first
            weighted_targets[i] = weights[i] * targets[indices[i]]
        builder.totals[k] = sum_above(weights, 0, weighted_targets, size)
        value[k] = builder.totals[k] / (builder.totals[builder.n_outputs] + builder.l2)
    return has_variance


cdef void grow_node(
    Builder* builder, int32_t node, int32_t* indices, Py_ssize_t size, int depth
) noexcept nogil:
    cdef Py_ssize_t i, left_size = 0
    cdef int32_t index, child = builder.node_count
    cdef float* value = builder.values + node * builder.n_outputs
    cdef bint has_variance = summarize_node(builder, value, indices, size)
    builder.nodes[node] = Node(0, INFINITY, node)
    if not has_variance or depth == builder.max_depth or size < 2 * builder.min_samples_leaf:
        return
    cdef Split split = find_split(builder, indices, size)
    if split.gain == 0:
        return
    for i in range(size):
        index = indices[i]
        indices[i] = indices[left_size]
        indices[left_size] = index
        left_size += builder.feature_values[i] <= split.threshold
    builder.nodes[node] = Node(split.feature, split.threshold, child)
    builder.node_count += 2
    grow_node(builder, child, indices, left_size, depth + 1)
    grow_node(builder, child + 1, indices + left_size, size - left_size, depth + 1)


cdef inline void find_leaves(
    const Node* nodes, const float* X, Py_ssize_t row_stride, Py_ssize_t column_stride,
    Py_ssize_t size, int32_t* leaves,
) noexcept nogil:
    """The leaf of each of `size` samples."""
    cdef Py_ssize_t i, start = 0, stop
    cdef int32_t child, changed
    cdef Node node
    for i in range(size):
        leaves[i] = 0
    while start < size:
        stop, changed = min(start + BLOCK_SIZE, size), 0
        for i in range(start, stop):
            node = nodes[leaves[i]]
            child = node.child + (X[i * row_stride + node.feature * column_stride] > node.threshold)
            changed |= child ^ leaves[i]
            leaves[i] = child
        if not changed:
            start = stop


cdef int32_t grow_tree(
    Builder builder, const float* targets, const float* weights, uint64_t seed, Node* nodes,
    float* values, int32_t* leaves, int32_t* index_buffer, float* value_buffer,
) noexcept nogil:
    """Grow one tree on the samples of positive weight, and return its number of nodes."""
    cdef Py_ssize_t i, size = 0
    builder.targets, builder.weights, builder.random_state = targets, weights, seed
    builder.nodes, builder.values, builder.node_count = nodes, values, 1
    builder.indices, builder.features = index_buffer, index_buffer + builder.n_samples
    builder.feature_values, builder.totals = value_buffer, value_buffer + builder.n_samples
    builder.weighted_targets = builder.totals + builder.n_outputs + 1
    for i in range(builder.n_features):
        builder.features[i] = i
    for i in range(builder.n_samples):
        builder.indices[size] = i
        size += weights[i] > 0
    grow_node(&builder, 0, builder.indices, size, 0)
    find_leaves(nodes, builder.columns, 1, builder.n_samples, builder.n_samples, leaves)
    return builder.node_count


def grow_trees(
    const float[:, ::1] columns,
    const float[:, :, ::1] targets,
    const float[:, ::1] weights,
    const uint64_t[::1] seeds,
    *,
    int max_depth,
    int min_samples_leaf,
    int max_features,
    int n_refinements,
    float l2,
):
    """Grow one tree for each row of `weights`, which must have a positive entry.

    `columns` is (n_features, n_samples). `targets` is (n_trees or 1, n_outputs, n_samples).
    Returns the trees' nodes and values, concatenated; each tree's node count; and, for each tree
    and sample, the index of its leaf within that tree.
    """
    cdef Py_ssize_t n_trees = weights.shape[0], n_samples = weights.shape[1], tree
    cdef Py_ssize_t n_features = columns.shape[0], n_outputs = targets.shape[1]
    cdef Py_ssize_t capacity = min(2 * (n_samples // min_samples_leaf) + 1, 2 << min(max_depth, 28))
    cdef Builder builder
    builder.columns, builder.n_samples = &columns[0, 0], n_samples
    builder.n_features, builder.n_outputs = n_features, n_outputs
    builder.max_depth, builder.min_samples_leaf = max_depth, min_samples_leaf
    builder.max_features, builder.n_refinements, builder.l2 = max_features, n_refinements, l2
    cdef double operation_count = 500.0 * n_trees * n_samples * max_features
    cdef int n_threads, max_threads = get_thread_limit()
    cdef Py_ssize_t start = 0, stop
    node_array = np.empty((n_trees, capacity), NODE_DTYPE)
    value_array = np.empty((n_trees, capacity, n_outputs), np.float32)
    count_array, leaf_array = np.empty(n_trees, np.int32), np.empty((n_trees, n_samples), np.int32)
    cdef Node[:, ::1] nodes = node_array
    cdef float[:, :, ::1] values = value_array
    cdef int32_t[::1] counts = count_array
    cdef int32_t[:, ::1] leaves = leaf_array
    cdef int32_t[:, ::1] index_buffer = np.empty((max_threads, n_samples + n_features), np.int32)
    cdef float[:, ::1] value_buffer = np.empty(
        (max_threads, (n_samples + 1) * (n_outputs + 2)), np.float32
    )
    # Each batch chooses its thread count again, since concurrent tasks may have ended.
    with nogil:
        while start < n_trees:
            n_threads = choose_thread_count(operation_count)
            stop = min(n_trees, start + TREES_PER_THREAD * n_threads)
            for tree in prange(start, stop, num_threads=n_threads, schedule="dynamic"):
                counts[tree] = grow_tree(
                    builder, &targets[tree % targets.shape[0], 0, 0], &weights[tree, 0],
                    seeds[tree], &nodes[tree, 0], &values[tree, 0, 0], &leaves[tree, 0],
                    &index_buffer[threadid(), 0], &value_buffer[threadid(), 0],
                )
            start = stop
    is_used = np.arange(capacity) < count_array[:, None]
    return node_array[is_used], value_array[is_used], count_array, leaf_array


cdef void add_tree(
    const Node* nodes, const float* values, const float* X, Py_ssize_t n_features,
    Py_ssize_t n_outputs, Py_ssize_t size, double* out,
) noexcept nogil:
    cdef int32_t leaves[CHUNK_SIZE]
    cdef Py_ssize_t i, k
    find_leaves(nodes, X, n_features, 1, size, leaves)
    for i in range(size):
        for k in range(n_outputs):
            out[i * n_outputs + k] += values[leaves[i] * n_outputs + k]


def sum_trees(
    const float[:, ::1] X,
    const Node[::1] nodes,
    const float[:, ::1] values,
    const int32_t[::1] counts,
):
    """For each row of X, the sum over the trees of its leaf's value: (n_samples, n_outputs)."""
    cdef Py_ssize_t n_samples = X.shape[0], chunk, start, tree, root
    result = np.zeros((n_samples, values.shape[1]))
    cdef double[:, ::1] out = result
    cdef int n_threads = choose_thread_count(200.0 * n_samples * counts.shape[0])
    cdef Py_ssize_t chunk_count = (n_samples + CHUNK_SIZE - 1) // CHUNK_SIZE
    for chunk in prange(chunk_count, nogil=True, num_threads=n_threads):
        start, root = chunk * CHUNK_SIZE, 0
        for tree in range(counts.shape[0]):
            add_tree(
                &nodes[root], &values[root, 0], &X[start, 0], X.shape[1], values.shape[1],
                min(<Py_ssize_t>CHUNK_SIZE, n_samples - start), &out[start, 0],
            )
            root = root + counts[tree]
    return result

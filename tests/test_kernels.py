"""Kernel tiles, the median heuristic and the Nystroem approximation, against naive formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from threadpoolctl import threadpool_limits

import kta
from kta._core import tiles, tiling
from kta._linalg.eigen import solve_block_krylov
from kta._utils.arrays import LazyVStack
from kta._utils.sampling import select_sample_indices
from kta.kernels import Kernel, approximate_kernel, compute_median_gamma, find_nearest_neighbors

NAIVE_KERNELS = {
    "rbf": lambda X, Y, gamma: np.exp(-gamma * cdist(X, Y, "sqeuclidean")),
    "laplacian": lambda X, Y, gamma: np.exp(-gamma * cdist(X, Y, "cityblock")),
    "linear": lambda X, Y, gamma: X @ Y.T,
    "poly": lambda X, Y, gamma: (gamma * X @ Y.T + 1) ** 3,
    "sigmoid": lambda X, Y, gamma: np.tanh(gamma * X @ Y.T + 1),
}
# Differences, products in one block of features, and products in several. The baseline uses GEMM.
FEATURE_COUNTS = [3, 70, 1030]


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def sparsify(X):
    return np.where(np.abs(X) > 1, X, 0)


def test_feature_counts_reach_every_route(instruction_set):
    routes = [tiling.get_route(np.zeros((37, d)), tiles.SQUARED) for d in FEATURE_COUNTS]
    assert routes == ["panel"] + 2 * ["gemm" if instruction_set == "baseline" else "panel"]
    expands = [tiling.expands_norms(np.zeros((37, d)), tiles.SQUARED) for d in FEATURE_COUNTS]
    assert expands == [False, True, True]
    assert tiling.get_route(np.zeros((2, 1030)), tiles.SQUARED) == "unpacked"
    assert tiling.get_route(sparse.csr_array((37, 3)), tiles.SQUARED) == "sparse"


def test_very_wide_samples_use_gemm_on_every_instruction_set(instruction_set):
    X = draw_normal(9, 33_000)
    assert tiling.get_route(X, tiles.SQUARED) == "gemm"
    assert_allclose(kta.gram(X, X[:5], gamma=1e-5), NAIVE_KERNELS["rbf"](X, X[:5], 1e-5))


@pytest.mark.parametrize("name", NAIVE_KERNELS)
@pytest.mark.parametrize("d", FEATURE_COUNTS)
@pytest.mark.parametrize(
    ("convert", "tolerance"),
    [
        (np.asarray, 1e-12),
        (sparse.csr_array, 1e-12),
        (np.float32, 2e-5),
        (lambda X: sparse.csr_array(np.float32(X)), 2e-5),
    ],
    ids=["float64", "sparse", "float32", "sparse32"],
)
def test_operators_match_the_formulas(instruction_set, name, d, convert, tolerance):
    X, Y, V = (
        sparsify(draw_normal(37, d)),
        sparsify(draw_normal(205, d, seed=1)),
        draw_normal(205, 5) / 15,
    )
    kernel, x, y = Kernel(name, 1 / d), convert(X), convert(Y)
    K, KY = NAIVE_KERNELS[name](X, Y, 1 / d), NAIVE_KERNELS[name](Y, Y, 1 / d)
    if d == FEATURE_COUNTS[-1] and name != "laplacian" and not sparse.issparse(x):
        reduction = kernel._formula[0]
        expected_route = "gemm" if instruction_set == "baseline" else "panel"
        assert tiling.get_route(x, reduction) == tiling.get_route(y, reduction) == expected_route
    tolerances = {"rtol": 0, "atol": tolerance * np.abs(KY).max()}
    assert kernel.compute_block(x, y).dtype == x.dtype
    assert_allclose(kernel.compute_block(x, y), K, **tolerances)
    assert_allclose(kernel.compute_block(x[:2], y), K[:2], **tolerances)
    assert_allclose(kernel.compute_block(y), KY, **tolerances)
    assert_array_equal(kernel.compute_block(y), kernel.compute_block(y).T)
    assert_allclose(kernel.matmul(x, y, V), K @ V, **tolerances)
    assert_allclose(kernel.matmul(x, y[:2], V[:2, 0]), K[:, :2] @ V[:2, 0], **tolerances)
    assert_allclose(kernel.compute_quadratic_form(y, V), V.T @ KY @ V, **tolerances)
    assert_allclose(kernel.compute_diagonal(y), KY.diagonal(), **tolerances)


@given(
    st.integers(1, 700), st.integers(1, 700), st.sampled_from([1, 9, 65, 1025]), st.integers(1, 9)
)
def test_reductions_match_the_block_for_any_shape(n, m, d, k):
    X, Y, V = draw_normal(n, d), draw_normal(m, d, seed=1), draw_normal(m, k) / m
    kernel = Kernel("rbf", 1 / d)
    assert_allclose(kernel.matmul(X, Y, V), kernel.compute_block(X, Y) @ V, atol=1e-13)
    assert_allclose(
        kernel.compute_quadratic_form(Y, V), V.T @ kernel.compute_block(Y) @ V, atol=1e-13
    )
    assert_allclose(
        kernel.compute_block(X, Y)[-9:], NAIVE_KERNELS["rbf"](X[-9:], Y, 1 / d), atol=1e-13
    )


@pytest.mark.parametrize("name", [*NAIVE_KERNELS, "callable"])
@pytest.mark.parametrize(("n", "d"), [(2, 5), (300, 5), (70, 600)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_grouped_products_match_the_formula(instruction_set, name, n, d, convert):
    sizes, targets = np.array([130, 0, 1, 50]), np.array([[0, 2], [1, 2], [4, 0], [2, 3]])
    X, Y, V = draw_normal(n, d), draw_normal(181, d, seed=1), draw_normal(181, 2)
    dense_weights = np.zeros((181, 5))
    np.put_along_axis(dense_weights, np.repeat(targets, sizes, axis=0), V, axis=1)
    K = NAIVE_KERNELS["linear" if name == "callable" else name](X, Y, 1 / d)
    kernel = Kernel((lambda A, B: A @ B.T) if name == "callable" else name, 1 / d)
    out = np.ones((5, n))
    kernel.add_grouped_matmul(convert(X), convert(Y), V, sizes, targets, out)
    assert_allclose(out.T, 1 + K @ dense_weights, atol=1e-10)


@pytest.mark.parametrize(("n", "d"), [(1100, 40), (1301, 70), (700, 600)])
def test_gram_is_symmetric_across_bands(instruction_set, n, d):
    X = draw_normal(n, d)
    K = Kernel("rbf", 1 / d).compute_block(X)
    assert_array_equal(K, K.T)
    assert_allclose(K[::50], NAIVE_KERNELS["rbf"](X[::50], X, 1 / d), atol=1e-13)


@pytest.mark.parametrize("d", [384, 1537, 4096])
@pytest.mark.parametrize("offset", [0, 2, 5])
def test_unit_norm_float32_embeddings(instruction_set, d, offset):
    X = draw_normal(90, d) + offset
    X = np.float32(X / np.linalg.norm(X, axis=1, keepdims=True))
    distances = Kernel("sqeuclidean").compute_block(X, X.copy())
    assert_allclose(distances, cdist(X, X, "sqeuclidean"), rtol=3e-5)  # exactly 0 for duplicates


def test_products_span_several_slices():
    X, V = draw_normal(7000, 2), draw_normal(7000, 3)
    wide_weights = np.tile(V, 200)
    kernel = Kernel("rbf", 0.5)
    assert_allclose(
        kernel.matmul(X[:700], X, wide_weights)[:, :3],
        kernel.compute_block(X[:700], X) @ V,
        atol=1e-10,
    )
    triangular = kernel.triangular_matmul(X, wide_weights)
    assert_allclose(
        np.sum(wide_weights * triangular, 0)[:3], np.sum(V * kernel.matmul(X, X, V), 0), rtol=1e-10
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 3e-13), (np.float32, 3e-5)])
def test_exp_over_its_whole_range(instruction_set, dtype, tolerance):
    x = np.r_[0, np.geomspace(1e-9, 1e30, 3000)].astype(dtype)[:, None]
    values = kta.gram(x, 0 * x[:1], kernel="laplacian", gamma=1.0)
    underflow = 1e-290 if dtype is np.float64 else 1e-33
    assert values[0] == 1
    assert_allclose(values, np.exp(-np.float64(x)), rtol=tolerance, atol=underflow)


@pytest.mark.parametrize("d", FEATURE_COUNTS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_large_offset_changes_no_value(d, convert):
    X, Y = draw_normal(50, d), draw_normal(60, d, seed=1)
    x, y = convert(X + 1e8), convert(Y + 1e8)
    assert_allclose(kta.gram(x, y), kta.gram(X, Y), atol=1e-7, rtol=0)
    for kernel in ("rbf", "laplacian", "linear"):
        assert_allclose(kta.mmd2(x, y, kernel=kernel), kta.mmd2(X, Y, kernel=kernel), atol=1e-7)


@pytest.mark.parametrize("d", FEATURE_COUNTS)
def test_one_outlier_affects_no_other_entry(d):
    X = draw_normal(40, d) + 1e4
    X[0] = 1e12
    assert_allclose(kta.gram(X, gamma=1 / d), NAIVE_KERNELS["rbf"](X, X, 1 / d), atol=1e-12)


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
@pytest.mark.parametrize("d", FEATURE_COUNTS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "codes", "tolerance"),
    [
        (np.float32, [9999, 0, 0, 0, 0], 1e-4),
        (np.float32, [1e8, 1e8, 0, 1e8, 1e8], 1e-4),  # centering rounds away the other values
        (np.float32, [0, 30, 100, 300, 1000], 1e-4),  # on both sides of the recomputation threshold
        (np.float32, [1e30, 0, 0], 1e-4),  # the squared norms overflow
        (np.float64, [1e12, 0, 0, 1e4], 1e-9),
    ],
    ids=["minority", "majority", "moderate", "overflow", "float64"],
)
def test_large_codes_in_one_feature(instruction_set, name, d, convert, dtype, codes, tolerance):
    X = draw_normal(90, d).astype(dtype)
    row_codes = np.resize(codes, len(X))
    X[row_codes > 0, 0] = row_codes[row_codes > 0]
    kernel, x = Kernel(name, 0.5 / d), convert(X)
    K, V = NAIVE_KERNELS[name](np.float64(X), np.float64(X), 0.5 / d), draw_normal(90, 2) / 9
    tolerances = {"rtol": 0, "atol": tolerance}
    assert_allclose(kernel.compute_block(x), K, **tolerances)
    assert_allclose(kernel.compute_block(x[:40], x[40:]), K[:40, 40:], **tolerances)
    assert_allclose(kernel.compute_block(x[:3], x), K[:3], **tolerances)
    assert_allclose(kernel.matmul(x[:40], x, V), K[:40] @ V, **tolerances)
    assert_allclose(kernel.matmul(x, x, V > 0) / 9, K @ (V > 0) / 9, **tolerances)
    assert_allclose(kernel.compute_quadratic_form(x, V), V.T @ K @ V, **tolerances)


@pytest.mark.parametrize("d", FEATURE_COUNTS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_distances_are_relatively_accurate_despite_large_codes(d, convert):
    X = np.float32(draw_normal(90, d))
    X[::3, 1] = -9999
    for metric in ("sqeuclidean", "cityblock"):
        assert_allclose(Kernel(metric).compute_block(convert(X)), cdist(X, X, metric), rtol=3e-4)


@pytest.mark.parametrize("d", FEATURE_COUNTS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_results_are_bitwise_independent_of_the_thread_count(d, convert):
    X, Y = convert(sparsify(draw_normal(600, d))), convert(sparsify(draw_normal(700, d, seed=1)))
    results = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count, "openmp"):
            test = kta.mmd_test(X, Y, n_permutations=9)
            results.append(np.r_[kta.gram(X, Y).ravel(), kta.mmd2(X, Y), test.null_distribution])
    assert_array_equal(*results)


def test_high_dimensional_sparse_samples_with_duplicate_entries():
    columns = np.random.default_rng(0).choice([0, 7, 10**6, 5 * 10**6 - 1], 300)
    X = sparse.csr_array((draw_normal(300), columns, np.arange(0, 301, 3)), shape=(100, 5 * 10**6))
    dense = X[:, np.unique(columns)].toarray()
    assert_allclose(kta.gram(X, gamma=0.3), NAIVE_KERNELS["rbf"](dense, dense, 0.3), atol=1e-12)
    assert X.nnz == 300


@pytest.mark.parametrize(("name", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
@pytest.mark.parametrize("d", FEATURE_COUNTS)
def test_median_skips_zero_distances(name, metric, d):
    X = draw_normal(12, d)[np.r_[np.zeros(40, int), np.arange(12)]]
    distances = pdist(X, metric)
    assert_allclose(
        compute_median_gamma(X, name), 1 / np.median(distances[distances > 0]), rtol=1e-12
    )


@pytest.mark.parametrize(
    "X", [draw_normal(3000, 6), 1.0 * (draw_normal(3000, 12) > 0)], ids=["continuous", "binary"]
)
def test_sampling_is_invariant_to_order_scale_and_translation(X):
    expected = X[select_sample_indices(X, 100)]
    shuffled = np.random.default_rng(1).permutation(X)
    for transformed in (shuffled, shuffled * 1000 + 5e4, sparse.csr_array(shuffled)):
        assert_array_equal(shuffled[select_sample_indices(transformed, 100)], expected)
    assert_allclose(1 / compute_median_gamma(X), np.median(pdist(X, "sqeuclidean")), rtol=0.05)


def test_median_finds_the_only_distinct_sample():
    X = np.zeros((5000, 2))
    X[77] = 3, 4
    assert compute_median_gamma(X) == 1 / 25


def test_callable_kernels():
    X, Y = draw_normal(9, 2), draw_normal(7, 2, seed=1)
    assert_allclose(kta.gram(X, Y, kernel=cdist), cdist(X, Y))
    with pytest.raises(ValueError, match="return their kernel matrix"):
        kta.gram(X, Y, kernel=lambda x, y: 1.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": "scale"}, "gamma"),
        ({"gamma": np.nan}, "gamma"),
        ({"kernel": "cosine"}, "kernel"),
        ({"degree": 1.5}, "degree"),
        ({"kernel": "poly", "gamma": 1e200}, "infinity"),
        ({"Y": np.ones((3, 3))}, "X has 2 (columns|features)"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        kta.gram(draw_normal(5, 2), **arguments)


def test_nearest_neighbors_match_brute_force():
    X, Y = draw_normal(2500, 3), draw_normal(50, 3, seed=1)
    assert_array_equal(find_nearest_neighbors(X, 4)[-300:], np.argsort(cdist(X[-300:], X))[:, 1:5])
    assert_array_equal(find_nearest_neighbors(Y, 4, X), np.argsort(cdist(Y, X))[:, :4])


def test_lazy_vstack_indexes_like_vstack():
    X, Y = draw_normal(5, 2), draw_normal(4, 2, seed=1)
    for index in (slice(3, 8), slice(None, None, 2), np.array([8, 0, 5, 4, 8])):
        assert_array_equal(LazyVStack(X, Y)[index], np.vstack([X, Y])[index])


def test_nystroem_kernel_matches_the_formula():
    X, V, weights = draw_normal(300, 4), draw_normal(300, 2), np.arange(300.0)
    kernel = approximate_kernel(Kernel("rbf", 0.3), X, 40, max_exact_samples=0)
    C = NAIVE_KERNELS["rbf"](X, kernel.landmarks, 0.3)
    K = C @ np.linalg.solve(NAIVE_KERNELS["rbf"](kernel.landmarks, kernel.landmarks, 0.3), C.T)
    F = kernel.compute_features(X)
    assert_allclose(kernel.compute_block(X), K, atol=1e-9)
    assert_allclose(kernel.matmul(X, X, V), K @ V, atol=1e-8)
    assert_allclose(kernel.exact.matmul(X, *kernel.compress_expansion(X, V)), K @ V, atol=1e-8)
    assert_allclose(kernel.compute_quadratic_form(X, V), V.T @ K @ V, atol=1e-7)
    assert_allclose(kernel.compute_diagonal(X), K.diagonal(), atol=1e-9)
    assert_allclose(kernel.compute_second_moment(X, weights), F.T * weights @ F, atol=1e-7)


@pytest.mark.parametrize("feature_count", [1, 2, 3, 10])
@pytest.mark.parametrize("row_count", [50, 3000])
def test_second_moment_is_accurate_at_any_condition_number(feature_count, row_count):
    X, weights = draw_normal(3000, feature_count), np.full(row_count, 0.5)
    kernel = approximate_kernel(Kernel("rbf", 0.1), X, 200, max_exact_samples=0)
    F = NAIVE_KERNELS["rbf"](X[:row_count], kernel.landmarks, 0.1) @ kernel.whitening
    actual = kernel.compute_second_moment(X[:row_count], weights)
    assert_allclose(actual, F.T * weights @ F, rtol=0, atol=1e-9 * row_count)


def test_redundant_landmarks_are_dropped():
    X = np.repeat(draw_normal(5, 4), 20, axis=0)
    assert len(approximate_kernel(Kernel("rbf", 0.3), X, 50, max_exact_samples=0).landmarks) == 5


@pytest.mark.parametrize(("n", "k", "rank"), [(300, 6, 300), (300, 6, 3), (10, 9, 10), (25, 4, 25)])
def test_leading_eigenpairs(n, k, rank):
    factor = draw_normal(n, rank) * 0.9 ** np.arange(rank)
    A = factor @ factor.T
    result = solve_block_krylov(lambda V: A @ V, n, k)
    assert_allclose(result.values, np.linalg.eigvalsh(A)[::-1][:k], atol=1e-8)
    assert_allclose(result.vectors.T @ result.vectors, np.eye(k), atol=1e-10)
    assert_allclose(A @ result.vectors, result.vectors * result.values, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n", "d"), [(5, 3), (131, 3), (702, 70), (1101, 1100)])
def test_boolean_weights_match_numeric_weights(instruction_set, n, d, convert, dtype):
    rng = np.random.default_rng(n)
    X = convert((rng.normal(size=(n, d)) * (rng.random((n, d)) < 3 / d**0.7)).astype(dtype))
    mask, kernel = rng.random((n, 7)) < 0.5, Kernel("rbf", 0.1)
    expected = kernel.compute_block(X).astype(float) @ mask
    tolerance = 1e3 * np.finfo(dtype).eps
    assert_allclose(kernel.matmul(X, X, mask), expected, rtol=tolerance)
    assert_allclose(kernel.compute_quadratic_form(X, mask), mask.T @ expected, rtol=tolerance)

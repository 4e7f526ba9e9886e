"""KernelPCA against scikit-learn and plain PCA."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition
from sklearn.metrics.pairwise import laplacian_kernel, pairwise_kernels
from threadpoolctl import threadpool_limits

import kta


def make_samples(n, d, seed=0):
    return np.random.default_rng(seed).gamma(3, size=(n, d)) / np.arange(1, d + 1)


def assert_equal_up_to_sign(Z, expected, atol=1e-6):
    assert_allclose(Z * np.sign((Z * expected).sum(axis=0)), expected, atol=atol)


@pytest.mark.parametrize(
    ("n", "d"),
    [(80, 5), (700, 5), (1100, 5), (1100, 40)],
    ids=["direct", "dense", "streamed", "cached"],
)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear", "poly", "sigmoid"])
def test_agrees_with_scikit_learn(n, d, kernel):
    X, X_test = make_samples(n, d), make_samples(9, d, 1)
    actual = kta.KernelPCA(3, kernel=kernel, gamma=0.02)
    expected = decomposition.KernelPCA(3, kernel="precomputed", eigen_solver="dense")
    K = pairwise_kernels(np.vstack([X, X_test]), X, kernel, filter_params=True, gamma=0.02)
    Z = np.vstack([actual.fit_transform(X), actual.transform(X_test)])
    assert_equal_up_to_sign(Z, expected.fit(K[:n]).transform(K))
    assert_allclose(actual.eigenvalues_, expected.eigenvalues_, rtol=1e-8)
    assert_allclose(actual.transform(X), Z[:n], atol=1e-10)


@pytest.mark.parametrize("n", [60, 600])
def test_invariant_to_order_format_and_threads(n):
    X = make_samples(n, 40)
    Z = kta.KernelPCA(4, kernel="laplacian", gamma=0.1).fit_transform(X)
    model = kta.KernelPCA(4, kernel="laplacian", gamma=0.1)
    assert_allclose(model.fit(X[::-1]).transform(X), Z, atol=1e-6)
    assert_allclose(model.fit_transform(sparse.csr_array(X)), Z, atol=1e-6)
    assert_allclose(model.fit_transform(np.float32(X)), Z, atol=1e-4)
    with threadpool_limits(3):
        assert_array_equal(model.fit_transform(X), Z)
    model.set_params(kernel=lambda A, B: laplacian_kernel(A, B, gamma=0.1))
    assert_allclose(model.fit_transform(X), Z, atol=1e-6)


def test_finds_a_component_that_the_warm_start_omits():
    X = np.random.default_rng(0).normal(size=(900, 6)) * 3
    X[:6] = 50  # the warm start's landmarks are about every twelfth sample, from the seventh
    expected = decomposition.KernelPCA(1, kernel="rbf", gamma=2, eigen_solver="dense").fit(X)
    assert_allclose(kta.KernelPCA(1, gamma=2).fit(X).eigenvalues_, expected.eigenvalues_)


@pytest.mark.parametrize("n_landmarks", [None, 500])
@pytest.mark.parametrize("n", [50, 400])
def test_integer_weights_equal_repetition(n, n_landmarks):
    X, weight = make_samples(n, 3), np.arange(n) % 3
    model = kta.KernelPCA(3, gamma=0.1, n_landmarks=n_landmarks)
    Z = model.fit_transform(X, sample_weight=weight)
    assert_allclose(Z, model.fit(np.repeat(X, weight, axis=0)).transform(X), atol=1e-6)


@pytest.mark.parametrize("n", [30, 600])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_spurious_components(n, dtype):
    X = make_samples(n, 3).astype(dtype)
    for model, data, rank in [
        (kta.KernelPCA(10, kernel="linear"), X, 3),
        (kta.KernelPCA(None, kernel="linear"), X + 100, 3),
        (kta.KernelPCA(10), np.tile(X[:5], (n // 5, 1)), 4),
    ]:
        Z = model.fit_transform(data)
        assert (Z.shape, Z.dtype) == ((n, rank), dtype)
        assert_allclose(model.transform(data), Z, atol=1e-5)


def test_linear_preimage_is_the_pca_reconstruction():
    X = make_samples(100, 6)
    model, pca = kta.KernelPCA(2, kernel="linear").fit(X + 1e7), decomposition.PCA(2).fit(X)
    restored = model.inverse_transform(model.transform(X + 1e7)) - 1e7
    assert_allclose(restored, pca.inverse_transform(pca.transform(X)), atol=1e-6)


@pytest.mark.parametrize("n_landmarks", [None, 30])
def test_preimage_is_least_squares(n_landmarks):
    X, model = make_samples(100, 4), kta.KernelPCA(6, n_landmarks=n_landmarks)
    design = np.c_[model.fit_transform(X), np.ones(100)]
    expected = design @ np.linalg.lstsq(design, X)[0]
    assert_allclose(model.inverse_transform(design[:, :-1]), expected, atol=1e-8)
    with pytest.raises(ValueError, match="7 columns, but n_components_=6"):
        model.inverse_transform(design)


def test_empty_sparse_features_give_a_sparse_preimage_map():
    X = make_samples(50, 4)
    expected = kta.KernelPCA(3).fit(X)
    Z, padded = expected.transform(X), np.pad(X, [(0, 0), (9, 2)])
    actual = kta.KernelPCA(3).fit(sparse.csr_array(padded))
    assert actual.preimage_coef_.size == 3 * 4
    restored = np.pad(expected.inverse_transform(Z), [(0, 0), (9, 2)])
    assert_allclose(actual.inverse_transform(Z), restored, atol=1e-9)


def test_landmarks_approximate_the_exact_components():
    X = make_samples(1500, 4)
    model, exact = kta.KernelPCA(3, n_landmarks=200), kta.KernelPCA(3)
    assert_equal_up_to_sign(model.fit_transform(X), exact.fit_transform(X), atol=0.01)
    assert len(model.basis_) == model.n_landmarks_ <= 200
    assert exact.n_landmarks_ is None


@pytest.mark.parametrize(
    ("sample_count", "feature_count", "params", "is_exact"),
    [
        (3500, 2, {}, True),
        (20_000, 1, {}, False),
        (3500, 2, {"n_components": 60}, False),
        (3500, 2, {"n_components": 60, "kernel": "sigmoid"}, True),
    ],
)
def test_auto_chooses_landmarks_by_cost(sample_count, feature_count, params, is_exact):
    model = kta.KernelPCA(**params).fit(make_samples(sample_count, feature_count))
    assert (model.n_landmarks_ is None) == is_exact


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_components": 0}, make_samples(9, 2), "n_components"),
        ({"gamma": 1}, np.ones((9, 2)), "identical"),
        ({"kernel": "precomputed"}, np.eye(3), "kernel"),
        ({"n_components": None, "n_landmarks": None}, make_samples(15_000, 1), "set n_landmarks"),
    ],
)
def test_invalid_input_raises(options, X, message):
    with pytest.raises(ValueError, match=message):
        kta.KernelPCA(**options).fit(X)

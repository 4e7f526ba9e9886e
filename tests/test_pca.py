"""The shared PCA, against the SVD of explicitly centered and weighted samples."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_limits

from kta._core.sliced_matmul import matmul
from kta._linalg import pca
from kta._linalg.centering import CenteredMatrix
from kta._linalg.features import DenseFeatures


def make_samples(sample_count, feature_count):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (sample_count, feature_count)) * 0.9 ** np.arange(feature_count)
    X[rng.random(X.shape) < 0.3] = 0
    X[:, 2] = 0
    return X, rng.dirichlet(np.ones(sample_count))


def compute_expected_pca(X, weight, count):
    _, singular_values, components = np.linalg.svd(np.sqrt(weight[:, None]) * (X - weight @ X))
    return singular_values[:count] ** 2, components[:count].T


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(60, 10), (10, 60), (150, 140)])
def test_sample_pca_matches_svd(shape, convert, monkeypatch):
    monkeypatch.setattr(pca, "MAX_DIRECT_SIZE", 100)
    monkeypatch.setattr("kta._linalg.centering.MAX_DIRECT_SIZE", 100)
    X, weight = make_samples(*shape)
    variances, components = compute_expected_pca(X, weight, 3)
    actual = pca.compute_pca(convert(X), weight, 3)
    assert np.isnan(actual.total_variance) == (min(shape) > 100)
    assert_allclose(actual.mean, weight @ X)
    assert_allclose(actual.variances, variances)
    assert_allclose(actual.components, components * pca.compute_signs(components), atol=1e-4)


def test_feature_and_gram_pca_match_svd():
    X, weight = make_samples(60, 10)
    variances, components = compute_expected_pca(X, weight, 3)
    actual = pca.compute_feature_pca(DenseFeatures(X), weight, 3)
    assert_allclose(np.abs(actual.components.T @ components), np.eye(3), atol=1e-9)
    for gram in (X @ X.T, (X @ X.T).dot):
        actual_variances, dual_coef = pca.CenteredGram(gram, weight).compute_pca(3)
        assert_allclose(actual_variances, variances)
        assert_allclose(np.abs(dual_coef.T @ X @ components), np.diag(variances**0.5), atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_centered_matrix_matches_explicit_centering(convert):
    X, weight = make_samples(20, 6)
    centered, expected = CenteredMatrix(convert(X), weight @ X), X - weight @ X
    assert_allclose(centered.matmul(X[:6]), expected @ X[:6], atol=1e-12)
    assert_allclose(centered.rmatmul(X), expected.T @ X, atol=1e-12)
    assert_allclose(centered.compute_gram(), expected @ expected.T, atol=1e-12)
    assert_allclose(centered.compute_scatter(weight), expected.T * weight @ expected, atol=1e-12)


def test_empty_sparse_features_need_no_workspace():
    X, weight = make_samples(60, 10)
    X = sparse.csr_array(X)
    X.resize((60, 200_000))
    tracemalloc.start()
    result = pca.compute_pca(X, weight, 5)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.5 * result.components.nbytes


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1301, 50, 40), (50, 1301, 40), (50, 40, 5003), (1, 3000, 900), (3, 0, 600)]
)
def test_sliced_matmul_matches_numpy_on_any_thread_count(m, k, n, orders):
    rng = np.random.default_rng(0)
    left = np.asarray(rng.normal(size=(m, k)), order=orders[0])
    right = np.asarray(rng.normal(size=(k, n)), order=orders[1])
    products = []
    for thread_count in (1, 3):
        with threadpool_limits({"openmp": thread_count, "blas": 1}):
            products.append(matmul(left, right))
    assert_allclose(products[0], left @ right, atol=1e-11)
    assert_allclose(matmul(left[::-1], right), left[::-1] @ right, atol=1e-11)
    assert np.array_equal(*products)

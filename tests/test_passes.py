"""Single passes over sample matrices, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

from kta._linalg.products import multiply_rows
from kta._utils.passes import copy_rows, is_finite, project_rows, sum_rows

DTYPES = [np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (1001, 603)])
def test_is_finite_finds_one_entry(instruction_set, dtype, value, shape):
    X = np.full(shape, -np.finfo(dtype).max, dtype)
    assert is_finite(X)
    for index in (0, X.size // 2, X.size - 1):
        changed = X.copy()
        changed.flat[index] = value
        assert not is_finite(changed)
        assert not is_finite(changed.T)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (50, 131)])
def test_sums_are_in_float64(instruction_set, dtype, convert, shape):
    rng = np.random.default_rng(0)
    X, directions = rng.normal(size=shape).astype(dtype), rng.normal(size=(shape[1], 2))
    exact = X.astype(np.float64)
    products, norms = project_rows(convert(X), directions)
    is_rounded = convert is sparse.csr_array and dtype is np.float32  # SciPy squares in float32
    assert_allclose(products, exact @ directions, atol=1e-12)
    assert_allclose(norms, (exact**2).sum(axis=1), rtol=1e-6 if is_rounded else 1e-13)
    assert_allclose(sum_rows(convert(X)), exact.sum(axis=0), atol=1e-5 if is_rounded else 1e-12)


def test_row_sums_are_independent_of_the_thread_count():
    X = np.random.default_rng(0).normal(size=(3001, 300))
    with threadpool_limits(1):
        expected = sum_rows(X)
    with threadpool_limits(3):
        assert_array_equal(sum_rows(X), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("coef_shape", [(), (3,), (9,)])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (3000, 131)])
def test_row_products_are_in_float64(dtype, convert, coef_shape, shape):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=shape).astype(dtype), rng.normal(size=(shape[1], *coef_shape))
    assert_allclose(
        multiply_rows(convert(X), coef), X.astype(float) @ coef, atol=1e-12, strict=True
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize("count", [0, 1, 5000])
def test_copy_rows_equals_indexing(dtype, convert, count):
    rng = np.random.default_rng(0)
    X, indices = convert(rng.normal(size=(40, 131)), dtype), rng.integers(40, size=count)
    assert_array_equal(copy_rows(X, indices), X[indices], strict=True)

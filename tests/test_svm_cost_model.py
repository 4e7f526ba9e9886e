"""The choice between an exact SVM and landmarks under n_landmarks="auto"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import kta
from kta._core import cpu
from kta.kernels import Kernel
from kta.svm import base, cost_model
from kta.svm.cost_model import CostModel


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(base, "MAX_EXACT_SAMPLES", 2000)
    monkeypatch.setattr(base, "DEFAULT_LANDMARK_COUNT", 100)


def make_classes(n, d=10, n_classes=2, **parameters):
    return make_classification(
        n, d, n_informative=8, n_classes=n_classes, random_state=0, **parameters
    )


def estimate_support_fraction(X, y):
    return CostModel(Kernel("rbf", 0.02), X, y, np.ones(len(y)), X).estimate_support_fraction()


@pytest.mark.parametrize(("n_classes", "flip_y"), [(2, 0.01), (2, 0.3), (4, 0.01)])
def test_the_pilot_predicts_the_support_fraction_of_libsvm(n_classes, flip_y):
    X, y = make_classes(5000, n_classes=n_classes, flip_y=flip_y)
    expected = np.count_nonzero(SVC(gamma=0.02).fit(X, y).dual_coef_) / (n_classes - 1) / len(y)
    assert_allclose(estimate_support_fraction(X, y), expected, rtol=0.4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_pilot_ignores_order_threads_and_instruction_set(dtype):
    X, y = make_classes(30_000, n_classes=3)
    X, order = X.astype(dtype), np.random.default_rng(0).permutation(len(y))
    expected, original = estimate_support_fraction(X, y), cpu.get_instruction_set()
    try:
        for thread_count, name in enumerate(cpu.list_instruction_sets(), 1):
            cpu.set_instruction_set(name)
            with threadpool_limits(thread_count):
                assert estimate_support_fraction(X[order], y[order]) == expected
    finally:
        cpu.set_instruction_set(original)


def test_one_sample_over_the_row_limit_stays_exact():
    X, y = make_classes(base.MAX_EXACT_SAMPLES + 1, class_sep=6, flip_y=0)
    assert kta.SVM().fit(X, y).n_landmarks_ is None


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_support_vectors_and_classes_decide_at_one_row_count(convert):
    def count_landmarks(**parameters):
        X, y = make_classes(10_000, **parameters)
        return kta.SVM().fit(convert(X), y).n_landmarks_

    assert count_landmarks(flip_y=0.5) >= 100
    assert count_landmarks(flip_y=0, class_sep=6) is None
    assert count_landmarks(flip_y=0.5, n_classes=20) is None


@pytest.mark.usefixtures("small_limits")
def test_a_large_target_makes_landmarks_cheaper():
    X, y = make_classes(21_000)
    model = kta.LMSVM(class_shares="source")
    assert model.adapt(X[:1000], y[:1000], X[1000:2100]).n_landmarks_ is None
    assert model.adapt(X[:1000], y[:1000], X[1000:]).n_landmarks_ >= 100


@pytest.mark.usefixtures("small_limits")
def test_the_landmark_count_grows_with_the_features():
    narrow, wide = (kta.SVM().fit(*make_classes(8000, d, flip_y=0.5)) for d in (10, 500))
    assert 100 <= narrow.n_landmarks_ < wide.n_landmarks_ <= 250


@pytest.mark.usefixtures("small_limits")
def test_landmarks_replace_an_exact_fit_over_the_memory_limit(monkeypatch):
    X, y = make_classes(3000, flip_y=0, class_sep=6)
    assert kta.SVM().fit(X, y).n_landmarks_ is None
    monkeypatch.setattr(cost_model, "MEMORY_LIMIT", X.nbytes)
    assert kta.SVM().fit(X, y).n_landmarks_ == 100


def test_oversized_dual_coefficients_are_refused():
    X, y = np.arange(300_000.0)[:, None], np.arange(300_000) % 2000
    with pytest.raises(ValueError, match=r"300,000 samples in 2,000 classes.*n_landmarks"):
        kta.SVM(n_landmarks=None).fit(X, y)

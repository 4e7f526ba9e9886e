"""The landmark SVM's stored and streamed features, threads and convergence."""

import numpy as np
import pytest
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import kta
from kta.svm import primal_problem


def make_mixture(sample_count, separation):
    generator = np.random.default_rng(0)
    clusters = generator.integers(9, size=sample_count)
    X = 0.7 * generator.normal(size=(9, 10))[clusters] + generator.normal(size=(sample_count, 10))
    return X + separation * np.eye(10)[clusters % 3], clusters % 3


@pytest.mark.parametrize("shared_bytes", [0, 2**30], ids=["streamed", "stored"])
def test_every_sample_as_a_landmark_gives_the_exact_svm(shared_bytes, monkeypatch):
    monkeypatch.setattr(primal_problem, "MAX_SHARED_FEATURE_BYTES", shared_bytes)
    X, y = make_mixture(300, 1)
    model = kta.SVM(gamma=0.05, n_landmarks=300, tol=1e-4).fit(X, y)
    expected = SVC(gamma=0.05, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(model.intercept_, -expected.intercept_, atol=0.02)
    assert np.mean(model.predict(X + 0.3) == expected.predict(X + 0.3)) > 0.99


def test_a_nearly_hard_margin_converges_in_few_iterations():
    model = kta.SVM(C=300, n_landmarks=600).fit(*make_mixture(3000, 2))
    assert model.n_iter_.max() < 80


@pytest.mark.parametrize("model", [kta.SVM(n_landmarks=300), kta.KMM(n_landmarks=300)], ids=repr)
def test_a_fit_does_not_depend_on_the_thread_count(model):
    X, y = make_mixture(4000, 1)
    decisions = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            decisions.append(model.adapt(X, y, X + 0.2).decision_function(X[:100]))
    np.testing.assert_allclose(*decisions, atol=1e-4)

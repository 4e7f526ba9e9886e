"""The concurrent steps of the Auto estimators and `diagnose` give the results of serial ones."""

import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import kta
from kta.auto.adapter import _compute_auc
from kta.preprocessing.table_reading import extend_categories, read_tables


def make_domains(sample_count=600):
    rng = np.random.default_rng(0)
    centers, labels = 1.5 * rng.normal(size=(4, 12)), rng.integers(4, size=(2, sample_count))
    Xs, Xt = centers[labels] + rng.normal(size=(2, sample_count, 12))
    return Xs, labels[0], Xt + 1.5, labels[1]


def compute_for_thread_counts(function):
    results = []
    for thread_count in 1, 4:
        with threadpool_limits(thread_count, "openmp"):
            results.append(function())
    return results


@pytest.mark.parametrize(("n_landmarks", "label_count"), [("auto", 30), (100, 0)])
def test_classifier_is_independent_of_thread_count(n_landmarks, label_count):
    Xs, ys, Xt, yt = make_domains()
    y_target = np.where(np.arange(len(yt)) < label_count, yt, np.nan)

    def fit_and_predict():
        model = kta.AutoAdapter(n_landmarks=n_landmarks).adapt(Xs, ys, Xt, y_target=y_target)
        assert model.run_weights_
        return model.predict_proba(Xt)

    np.testing.assert_array_equal(*compute_for_thread_counts(fit_and_predict))


def test_regressor_is_independent_of_thread_count():
    Xs, _, Xt, _ = make_domains()
    y = np.sin(Xs[:, 0]) + Xs[:, 1]
    np.testing.assert_array_equal(
        *compute_for_thread_counts(
            lambda: kta.AutoRegressor().adapt(Xs, y, Xt).predict_interval(Xt)
        )
    )


def test_diagnosis_is_independent_of_thread_count():
    Xs, ys, Xt, _ = make_domains(12_000)
    serial, concurrent = compute_for_thread_counts(lambda: kta.diagnose(Xs, ys, Xt))
    assert serial.column_reports == concurrent.column_reports
    assert (serial.overlap, serial.explained) == (concurrent.overlap, concurrent.explained)


def test_user_estimator_runs_on_the_calling_thread():
    thread_ids = set()

    class RecordingClassifier(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            thread_ids.add(threading.get_ident())
            return super().fit(X, y, sample_weight=sample_weight)

        def predict_proba(self, X):
            thread_ids.add(threading.get_ident())
            return super().predict_proba(X)

    Xs, ys, Xt, yt = make_domains()
    y_target = np.where(np.arange(len(yt)) < 30, yt, np.nan)
    with threadpool_limits(4, "openmp"):
        kta.AutoAdapter(RecordingClassifier()).adapt(Xs, ys, Xt, y_target=y_target).predict(Xt)
    assert thread_ids == {threading.get_ident()}


def test_weighted_auc_with_ties_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores, weight = rng.integers(8, size=200) / 8, rng.uniform(0.1, 2, 200)
    is_positive = rng.random(200) < scores
    expected = roc_auc_score(is_positive, scores, sample_weight=weight)
    assert _compute_auc(scores, is_positive, weight) == pytest.approx(expected)


@pytest.mark.parametrize("category_count", [49, 50, 51, 120])
def test_extended_categories_match_a_second_reading(category_count):
    codes = np.random.default_rng(0).integers(category_count, size=(2, 2000))
    frames = [
        pd.DataFrame({"city": [f"c{code}" for code in part], "x": part / 2}) for part in codes
    ]
    expected = read_tables(frames, "st", max_categories=500)
    actual = extend_categories(read_tables(frames, "st", max_categories=50), 500)
    np.testing.assert_array_equal(actual.tables, expected.tables)
    assert actual.schemas[0]["output_count"] == expected.schemas[0]["output_count"]

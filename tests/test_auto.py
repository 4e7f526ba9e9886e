"""AutoAdapter without target labels: its decisions, its probabilities, and raw tables."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, normalize
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

import kta
from kta._solvers.cross_fitting import Supervision
from kta._utils import arrays
from kta.auto import preparation, table_shift
from kta.auto.table_shift import describe_verdict
from kta.auto.transductive_ridge import COSINE_PENALTY, TransductiveProblem
from kta.base import Domain


def make_blobs(sample_count, seed, priors=(1 / 3, 1 / 3, 1 / 3), distance=4.0):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(priors), sample_count, p=priors)
    return distance * np.eye(5)[y] + rng.normal(size=(sample_count, 5)), y


def test_aligned_scores_match_translating_the_samples():
    (Xs, ys), (Xt, _), priors = make_blobs(60, 0), make_blobs(50, 1), np.array([0.6, 0.3, 0.1])
    supervision, target = (
        Supervision(np.eye(3)[ys], np.ones(60), True),
        Domain(2 * Xt + 3, np.ones(50)),
    )
    data = preparation.prepare_data(Xs, supervision, target, np.zeros(5, bool), [None, None])
    Xs, ys, Xt = data.source.features, data.supervision.labels, data.target.features
    expected_mean = priors @ [Xs[ys == c].mean(axis=0) for c in range(3)]
    A, B = (normalize(X - Xs.mean(axis=0)) for X in (Xs, Xt - Xt.mean(axis=0) + expected_mean))
    gamma = 2 / np.median(pdist(A, "sqeuclidean"))
    ridge = KernelRidge(alpha=COSINE_PENALTY, kernel="rbf", gamma=gamma).fit(
        A, np.eye(3)[ys] - 1 / 3
    )
    (actual,) = TransductiveProblem(data).compute_aligned_scores([priors])
    assert_allclose(actual, ridge.predict(B), atol=1e-3)


@pytest.mark.parametrize("priors", [(0.5, 0.5), (0.95, 0.05)])
def test_without_shift_probabilities_approach_the_bayes_posterior(priors):
    (Xs, ys), (Xt, _) = (make_blobs(1000, seed, priors, 1.5) for seed in (0, 1))
    model = kta.AutoAdapter().adapt(Xs, ys, Xt)
    expected = expit(1.5 * (Xt[:, 1] - Xt[:, 0]) + np.log(priors[1] / priors[0]))
    assert (model.action_, model.trust_) == ("none", 1)
    assert np.abs(model.predict_proba(Xt)[:, 1] - expected).mean() < 0.035
    assert model.source_auc_ == pytest.approx(0.933, abs=0.04)


@pytest.mark.parametrize(
    ("priors", "offset"), [((1 / 3, 1 / 3, 1 / 3), 0), ((0.8, 0.1, 0.1), 0), ((0.8, 0.1, 0.1), 2)]
)
def test_summary_states_the_verdict_of_diagnose(priors, offset):
    (Xs, ys), (Xt, _) = make_blobs(200, 0), make_blobs(200, 1, priors)
    ys = np.where(np.arange(200) < 3, "?", ys.astype(str))
    model, diagnosis = (
        kta.AutoAdapter().adapt(Xs, ys, Xt + offset),
        kta.diagnose(Xs, ys, Xt + offset),
    )
    assert describe_verdict(diagnosis.shift) in model.summary()
    assert model.residual_pvalue_ == diagnosis.residual_pvalue
    assert "3 source rows whose label is missing" in model.summary()
    assert_array_equal(model.classes_, ["0", "1", "2"])


def test_weakly_identified_priors_stay_near_those_of_the_source():
    (Xs, ys), (Xt, _) = (make_blobs(1000, seed, (0.6, 0.4), 0.2) for seed in (0, 1))
    model = kta.AutoAdapter().adapt(Xs, ys, Xt + np.array([-0.2, 0.2, 0, 0, 0]))
    assert 0.4 < model.class_shares_[1] < 0.8


@pytest.mark.parametrize("jitter", [0, 0.03])
def test_duplicates_do_not_inflate_the_source_score(jitter):
    (Xs, ys), (Xt, yt) = (make_blobs(300, seed, (0.5, 0.5), 1) for seed in (0, 1))
    copies = Xs.repeat(3, axis=0) + np.random.default_rng(0).normal(0, jitter, (900, 5))
    expected = kta.AutoAdapter().adapt(Xs, ys, Xt)
    actual = kta.AutoAdapter().adapt(copies, ys.repeat(3), Xt)
    assert actual.source_accuracy_ == pytest.approx(expected.source_accuracy_, abs=0.03)
    assert log_loss(yt, actual.predict_proba(Xt)) < log_loss(yt, expected.predict_proba(Xt)) + 0.02


def test_duplicates_that_recur_in_the_target_are_memorized():
    X = np.random.default_rng(0).integers(2, size=(1600, 6))
    y = X.sum(axis=1) % 2
    assert kta.AutoAdapter().adapt(X[:800], y[:800], X[800:]).score(X[800:], y[800:]) > 0.98


def test_noise_in_the_target_lowers_the_confidence():
    X, y = load_digits(return_X_y=True)
    Xt = X[1::2] + np.random.default_rng(1).normal(0, 7, X[1::2].shape)
    model = kta.AutoAdapter().adapt(X[::2], y[::2], Xt)
    accuracy = model.score(Xt, y[1::2])
    assert accuracy > SVC().fit(X[::2], y[::2]).score(Xt, y[1::2]) - 0.04
    assert model.predict_proba(Xt).max(axis=1).mean() < accuracy + 0.05


def test_class_weights_and_sample_weights_are_the_same_cost():
    (Xs, ys), (Xt, yt) = (make_blobs(1000, seed, (0.94, 0.06), 1.5) for seed in (0, 1))
    plain = kta.AutoAdapter().adapt(Xs, ys, Xt)
    expected = normalize(plain.predict_proba(Xt) * [1, 15], "l1")
    by_sample = kta.AutoAdapter().adapt(Xs, ys, Xt, sample_weight=np.where(ys, 15, 1))
    by_class = kta.AutoAdapter(class_weight={1: 15}).adapt(Xs, ys, Xt)
    for model in (by_sample, by_class):
        assert_allclose(model.predict_proba(Xt), expected, atol=1e-9)
        assert_allclose(model.class_shares_, plain.class_shares_)
    balanced = kta.AutoAdapter(class_weight="balanced").adapt(Xs, ys, Xt)
    assert recall_score(yt, balanced.predict(Xt)) > 0.7 > recall_score(yt, plain.predict(Xt))


@pytest.mark.parametrize("class_weight", [{7: 1}, {0: -1}, {0: np.nan}, "even"])
def test_invalid_class_weight_is_named(class_weight):
    X, y = make_blobs(30, 0)
    with pytest.raises(ValueError, match="class_weight"):
        kta.AutoAdapter(class_weight=class_weight).adapt(X, y, X)


@pytest.mark.parametrize("convert", [np.asarray, np.round, lambda y: y.astype(int).tolist()])
def test_a_numeric_target_names_the_regressor(convert):
    X = make_blobs(300, 0)[0]
    with pytest.raises(ValueError, match="AutoRegressor"):
        kta.AutoAdapter().adapt(X, convert(5000 + 100 * X[:, 0]), X)


@pytest.mark.parametrize("class_size", [1, 2, 5])
def test_tiny_classes_are_learned(class_size):
    Xt, yt = make_blobs(200, 0, distance=8)
    indices = np.concatenate([np.flatnonzero(yt == c)[:class_size] for c in range(3)])
    assert kta.AutoAdapter().adapt(Xt[indices], yt[indices], Xt).score(Xt, yt) > 0.9


@pytest.mark.parametrize("classifier", [LogisticRegression(), LinearSVC()])
def test_own_pipeline_reads_the_frame_and_keeps_its_predictions(classifier):
    X, y = make_blobs(400, 0, distance=1.5)
    frame = pd.DataFrame(X).add_prefix("x").assign(site=np.where(X[:, 0] > 1, "north", "south"))
    y, source, target = np.array(["a", "b", "c"])[y], frame[:200], frame[200:]
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, classifier)
    model = kta.AutoAdapter(pipeline).adapt(source, y[:200], target[target.columns[::-1]])
    assert not hasattr(pipeline, "classes_")
    assert_array_equal(model.predict(target), pipeline.fit(source, y[:200]).predict(target))


def test_own_estimator_is_adapted():
    (Xs, ys), (Xt, yt) = make_blobs(300, 0), make_blobs(300, 1)
    Xt[:, 0] += 6
    model = kta.AutoAdapter(LogisticRegression()).adapt(Xs, ys, Xt)
    assert model.score(Xt, yt) > model.estimator_.score(Xt, yt) + 0.2


def test_a_million_sparse_columns():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    columns = np.c_[
        rng.integers(10**6, size=(400, 20)), rng.integers(30, size=(400, 6)) + 30 * y[:, None]
    ]
    X = sparse.csr_array(
        (np.ones(columns.size), columns.ravel(), 26 * np.arange(401)), (400, 10**6)
    )
    assert kta.AutoAdapter().adapt(X[:200], y[:200], X[200:]).score(X[200:], y[200:]) > 0.97


@pytest.mark.parametrize("priors", [(0.8, 0.1, 0.1), (0.5, 0.5, 0)])
def test_label_shift_is_corrected(priors):
    (Xs, ys), (Xt, yt) = make_blobs(400, 0, distance=2), make_blobs(400, 1, priors, distance=2)
    model = kta.AutoAdapter().adapt(Xs, ys, Xt)
    assert model.action_ == "shares"
    assert_allclose(model.class_shares_, priors, atol=0.1)
    assert model.score(Xt, yt) > SVC().fit(Xs, ys).score(Xt, yt)
    assert "new class priors" in model.summary()


@pytest.mark.parametrize("priors", [(1 / 3, 1 / 3, 1 / 3), (0.7, 0.2, 0.1)])
@pytest.mark.parametrize("offset", [[4, 0, 0, 2, 0], [1e4, 0, 0, 0, 0]], ids=["near", "far"])
def test_offset_and_gain_are_undone_on_unseen_rows(priors, offset):
    (Xs, ys), (Xt, yt) = make_blobs(300, 0), make_blobs(600, 1, priors)
    Xt = 0.7 * Xt + offset
    model = kta.AutoAdapter().adapt(Xs, ys, Xt[:300])
    assert SVC(C=10).fit(Xs, ys).score(Xt, yt) < 0.85
    assert model.score(Xt[300:], yt[300:]) > 0.95
    assert_allclose(model.class_shares_, priors, atol=0.1)
    assert sum(model.run_weights_.values()) == pytest.approx(1)
    assert "Adapted" in model.summary()


@pytest.mark.parametrize("priors", [(0.5, 0.5), (1 / 3, 1 / 3, 1 / 3)])
def test_a_moved_target_of_one_class_is_not_split(priors):
    (Xs, ys), (Xt, yt) = make_blobs(300, 0, priors), make_blobs(300, 1, (1, 0))
    Xt[:, 4] += 2
    model = kta.AutoAdapter().adapt(Xs, ys, Xt)
    assert model.action_ == "adapted"
    assert model.score(Xt, yt) > 0.97


@pytest.mark.parametrize("domain", [0, 1])
def test_one_outlier_does_not_move_the_alignment(domain):
    (Xs, ys), (Xt, yt) = make_blobs(200, 0, (0.5, 0.5)), make_blobs(200, 1, (0.5, 0.5))
    Xt[:, 4] += 20
    (Xs, Xt)[domain][0, 0] = 99999
    assert kta.AutoAdapter().adapt(Xs, ys, Xt).score(Xt, yt) > 0.97


def test_a_class_that_moved_is_detected():
    (Xs, ys), (Xt, yt) = make_blobs(300, 0, (0.5, 0.5)), make_blobs(300, 1, (0.5, 0.5))
    Xt[yt == 1] += [3, -3, 6, 0, 0]
    assert SVC(C=10).fit(Xs, ys).score(Xt, yt) < 0.8
    assert kta.AutoAdapter().adapt(Xs, ys, Xt).score(Xt, yt) > 0.95


@pytest.mark.parametrize("n_target", [1, 10])
def test_a_tiny_target_is_not_adapted_to(n_target):
    Xs, ys = make_blobs(100, 0)
    assert "too few" in kta.AutoAdapter().adapt(Xs, ys, Xs[:n_target] + 3).summary()


def test_summary_needs_a_fit():
    with pytest.raises(NotFittedError):
        kta.AutoAdapter().summary()


def test_source_labels_decide_on_scaling():
    X, y = make_blobs(400, 0)
    mixed_units = kta.AutoAdapter().adapt(
        X[:200] * [1, 1, 1, 1, 1e3], y[:200], X[200:] * [1, 1, 1, 1, 1e3]
    )
    assert mixed_units.score(X[200:] * [1, 1, 1, 1, 1e3], y[200:]) > 0.95
    # Scaling would raise 60 faint columns of noise to the level of the signal.
    faint = np.c_[X, 0.01 * np.random.default_rng(0).normal(size=(400, 60))]
    assert kta.AutoAdapter().adapt(faint[:200], y[:200], faint[200:]).scale_ is None


def test_a_fine_boundary_increases_gamma():
    X = np.random.default_rng(0).random((1000, 2))
    y = (4 * X).astype(int).sum(axis=1) % 2
    assert kta.AutoAdapter().adapt(X[:500], y[:500], X[500:]).score(X[500:], y[500:]) > 0.85


def test_weights_count_and_may_be_extreme():
    X, y = make_blobs(200, 0, (0.5, 0.5), distance=1)
    weighted = kta.AutoAdapter().adapt(X, y, X[:5], sample_weight=np.where(y, 10, 1))
    assert weighted.predict(X).mean() > kta.AutoAdapter().adapt(X, y, X[:5]).predict(X).mean() + 0.2
    model = kta.AutoAdapter().adapt(X, y, X + 1, sample_weight=np.geomspace(1e-12, 1e12, 200))
    assert np.isfinite(model.predict_proba(X)).all()


def test_samples_beyond_the_training_set_count(monkeypatch):
    monkeypatch.setattr(preparation, "MAX_TRAINING_SAMPLES", 100)
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 1000, 8))
    ys, yt = (X[:, 0] * X[:, 1] + X[:, 2] > 0 for X in (Xs, Xt))
    small, large = (kta.AutoAdapter(n_landmarks=100).adapt(Xs[:n], ys[:n], Xt) for n in (100, 1000))
    assert 90 < large.n_landmarks_ <= 100
    assert large.score(Xt, yt) > small.score(Xt, yt) + 0.03


def test_memory_mapped_rows_are_scaled_without_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "MAX_TRAINING_SAMPLES", 200)
    monkeypatch.setattr(preparation, "ADAPTATION_SAMPLE_COUNT", 200)
    monkeypatch.setattr(table_shift, "MIN_DOMAIN_ROWS", 200)
    monkeypatch.setattr(table_shift, "MAX_DOMAIN_ROWS", 200)
    monkeypatch.setattr(arrays, "CHUNK_ENTRIES", 2**16)
    X, y = make_blobs(60_000, 0)
    X = np.tile(X * [1, 1, 1, 1, 1e3], 40).astype(np.float32)
    X[30_000:] += 1
    np.save(tmp_path / "rows.npy", X)
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    tracemalloc.start()
    # Concurrent steps add their buffers, so on more threads the peak depends on their timing.
    with threadpool_limits(1):
        model = kta.AutoAdapter(n_landmarks=30).adapt(X[:30_000], y[:30_000], X[30_000:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.scale_ is not None
    assert peak < X.nbytes / 4
    assert model.score(X[30_000:], y[30_000:]) > 0.95


@pytest.mark.parametrize(
    ("n", "n_classes", "n_landmarks", "message"),
    [
        (10_001, 2, None, "20,002 rows"),
        (600, 600, "auto", "600 classes"),
        (50, 2, 0, "n_landmarks"),
    ],
)
def test_limits_raise(n, n_classes, n_landmarks, message):
    X = make_blobs(n, 0)[0]
    with pytest.raises(ValueError, match=message):
        kta.AutoAdapter(n_landmarks=n_landmarks).adapt(X, np.arange(n) % n_classes, X)


def test_verbose(capsys):
    X, y = make_blobs(50, 0)
    kta.AutoAdapter(verbose=True).adapt(X, y, X)
    assert "AutoAdapter: 100%" in capsys.readouterr().err


def make_csv(n, seed, sites):
    """The class is determined by a color and by a dose, either of which may be missing."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    frame = pd.DataFrame(
        {
            "id": [f"row {seed}-{i}" for i in range(n)],
            "color": np.where(rng.random(n) < 0.2, None, np.array(["red", "blue"])[y]),
            "dose": np.where(rng.random(n) < 0.2, np.nan, (y + rng.normal(0, 0.2, n)) / 1e3),
            "income": rng.normal(5e4, 1e4, n),
            "site": rng.choice(sites, n),
            "empty": np.nan,
        }
    )
    return frame.to_csv(index=False), y


@pytest.mark.parametrize("library", [pd, pl])
def test_raw_csv_files(library):
    files = [
        make_csv(200, 0, ["a", "b"]),
        make_csv(200, 1, ["b", "c"]),
        make_csv(200, 2, ["c", "new"]),
    ]
    (source, ys), (target, _), (new, y) = ((library.read_csv(io.StringIO(t)), y) for t, y in files)
    model = pickle.loads(pickle.dumps(kta.AutoAdapter().adapt(source, ys, target)))
    assert model.score(new, y) > 0.93
    assert_allclose(model.predict_proba(new[:1]), model.predict_proba(new)[:1], atol=1e-8)
    assert all(name in model.summary() for name in source.columns)
    X, labels, domain = kta.stack(source, ys, target)
    stacked = kta.AutoAdapter().fit(X, labels, sample_domain=domain)
    assert_array_equal(stacked.predict(new), model.predict(new))


def test_row_numbers_of_a_sorted_file_are_ignored():
    (X, y), (Xt, _) = make_blobs(120, 0), make_blobs(120, 1)
    order = np.argsort(y)
    source, target = (pd.DataFrame(rows).add_prefix("x") for rows in (X[order], Xt + 1))
    plain = kta.AutoAdapter().adapt(source, y[order], target).predict_proba(target)
    source["row"] = target["row"] = np.arange(120)
    model = kta.AutoAdapter().adapt(source, y[order], target)
    assert_allclose(model.predict_proba(target), plain, atol=1e-3)
    assert any("Ignored" in line and "row" in line for line in model.summary().splitlines())


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["yes", "no", "yes", "no", " Yes", "NO "], ["no", "yes"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["a", "A", "b"], ["A", "a", "b"]),
    ],
)
def test_spellings_of_a_class_are_merged(spellings, expected):
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 60, 3))
    model = kta.AutoAdapter().adapt(Xs, np.resize(spellings, 60), Xt)
    assert model.classes_.tolist() == expected

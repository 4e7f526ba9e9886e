"""Searches in worker processes, and fits and predictions on Dask arrays."""

import os
import pickle
from pathlib import Path

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from dask_cluster import start_client
from estimators import ESTIMATORS, make_problem, parametrize_classes
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

import kta
from kta._utils import arrays, validation
from kta._utils.dask_arrays import DaskSamples
from kta.kernels import nystroem
from kta.selection import AdaptationSearch, EntropyScorer
from kta.svm.one_vs_one import OneVsOneModel

DATA = make_problem(3, n=300)[:3]
GRID = {"C": [0.1, 1, 10], "gamma": [0.03, 0.3]}


@pytest.fixture(scope="module")
def client():
    with start_client() as client:
        yield client


@pytest.fixture
def scheduler(client):
    with dask.config.set(scheduler="dask.distributed"):
        yield client


def compute_split_scores(scoring, n_jobs=None):
    search = AdaptationSearch(kta.SVMMMD(), GRID, scoring=scoring, n_jobs=n_jobs).adapt(*DATA)
    return np.array([search.cv_results_[f"split{fold}_test_score"] for fold in range(3)])


@pytest.mark.parametrize("scoring", ["reverse", "entropy"])
def test_scores_are_the_same_serially_in_processes_and_on_dask(scheduler, scoring):
    serial = compute_split_scores(scoring)
    assert len(np.unique(serial)) > 1
    np.testing.assert_allclose(compute_split_scores(scoring, 2), serial, rtol=1e-12)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_allclose(compute_split_scores(scoring, -1), serial, rtol=1e-12)


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_workers_use_no_more_threads_than_there_are_cores(scheduler, backend):
    parent_pid = os.getpid()

    class ThreadCountScorer(EntropyScorer):
        def score_domains(self, model, source, target):
            assert os.getpid() != parent_pid
            return max(pool["num_threads"] for pool in threadpool_info())

    with joblib.parallel_config(backend=backend):
        assert 2 * compute_split_scores(ThreadCountScorer(), 2).max() <= max(2, joblib.cpu_count())


def test_a_search_finishes_when_a_worker_is_stopped_midway(client, scheduler, tmp_path):
    worker_pid = min(client.run(os.getpid).values())
    calls = str(tmp_path / "calls")

    class ExitingScorer(EntropyScorer):
        """Ends the chosen worker, from within, in the second task that it runs."""

        def score_domains(self, model, source, target):
            if os.getpid() == worker_pid:
                with open(calls, "a") as file:
                    file.write(".")
                if len(Path(calls).read_text()) == 2:
                    os._exit(1)
            return super().score_domains(model, source, target)

    with joblib.parallel_config(backend="dask"):
        actual = compute_split_scores(ExitingScorer(), -1)
    assert Path(calls).read_text() == ".."
    client.wait_for_workers(2)
    assert worker_pid not in client.run(os.getpid).values()
    np.testing.assert_allclose(actual, compute_split_scores("entropy"), rtol=1e-12)


ROW_COUNT = 2400
ROW_CHUNKS = (700, 0, 1, 1199, 500)
LANDMARK_MODELS = [
    kta.SVM(n_landmarks=30, tol=1e-6),
    kta.SVMMMD(n_landmarks=30, tol=1e-6),
    kta.KMM(kta.SVM(n_landmarks=30, tol=1e-6), n_landmarks=30),
]
LAYOUTS = {
    "uneven": lambda X: da.from_array(X, (ROW_CHUNKS, -1)),
    "split columns": lambda X: da.from_array(X, (1000, 2)),
    "unknown sizes": lambda X: (array := da.from_array(X, (900, -1)))[array[:, 0] < np.inf],
    "integer": lambda X: da.from_array(X.astype(np.int16), (900, -1)),
    "float32": lambda X: da.from_array(X.astype(np.float32), (900, -1)),
    "sparse": lambda X: da.from_array(X, (900, -1)).map_blocks(sparse.csr_array),
    "numpy": lambda X: X,
}


@pytest.fixture(autouse=True)
def distribute_small_arrays(monkeypatch):
    monkeypatch.setattr(arrays, "MIN_DISTRIBUTED_ENTRIES", 1)
    with dask.config.set(scheduler="synchronous"):
        yield


def make_domains(class_count=2):
    """Integer values, which every dtype in LAYOUTS holds exactly."""
    generator = np.random.default_rng(0)
    y = generator.integers(class_count, size=ROW_COUNT)
    X = generator.normal(size=(2, ROW_COUNT, 5)) + 2 * np.eye(5)[y]
    return np.rint(50 * X[0]), y, np.rint(50 * X[1] + 20)


def make_uncomputable_array(shape):
    def fail_block(block):
        raise AssertionError("The array was computed.")

    return da.zeros(shape, chunks=(shape[0] // 4, -1)).map_blocks(fail_block, meta=np.empty((0, 0)))


def assert_same_decisions(actual, expected, X):
    np.testing.assert_allclose(
        actual.decision_function(X), expected.decision_function(X), atol=0.02
    )
    assert b"dask" not in pickle.dumps(actual).lower()


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("model", LANDMARK_MODELS, ids=lambda model: type(model).__name__)
def test_landmark_fits_match_in_memory_fits_and_gather_only_subsamples(
    model, class_count, monkeypatch
):
    Xs, ys, Xt = make_domains(class_count)
    weight = np.random.default_rng(1).integers(20, size=ROW_COUNT) / 10
    expected = clone(model).adapt(Xs, ys, Xt, sample_weight=weight)
    gathered_counts, gather_rows = [], DaskSamples.__getitem__

    def record_gather(self, index):
        rows = gather_rows(self, index)
        gathered_counts.append(rows.shape[0])
        return rows

    monkeypatch.setattr(DaskSamples, "__getitem__", record_gather)
    source, target = LAYOUTS["uneven"](Xs), LAYOUTS["unknown sizes"](Xt)
    actual = clone(model).adapt(
        source, da.from_array(ys, 999), target, sample_weight=da.from_array(weight, 555)
    )
    assert_same_decisions(actual, expected, Xt)
    assert 0 < max(gathered_counts) < np.count_nonzero(weight)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_either_domain_may_have_any_layout(layout):
    Xs, ys, Xt = make_domains()
    model = kta.SVMMMD(n_landmarks=30, class_shares="source", tol=1e-6)
    expected = clone(model).adapt(Xs, ys, Xt)
    assert_same_decisions(model.adapt(LAYOUTS[layout](Xs), ys, LAYOUTS["uneven"](Xt)), expected, Xt)
    assert kta.mmd2(Xs, LAYOUTS[layout](Xt), n_landmarks=30) == pytest.approx(
        kta.mmd2(Xs, Xt, n_landmarks=30), rel=1e-5
    )


@pytest.mark.parametrize("model", LANDMARK_MODELS, ids=lambda model: type(model).__name__)
def test_the_stacked_form_takes_interleaved_domains_and_target_labels(model):
    Xs, ys, Xt = make_domains(3)
    X, y = np.stack([Xs, Xt], axis=1).reshape(-1, 5), np.repeat(ys, 2)
    metadata = {"sample_domain": np.resize([1, -1], len(X)), "labeled_mask": np.arange(len(X)) < 60}
    expected = clone(model).fit(X, y, **metadata)
    metadata = {name: da.from_array(values, 1000) for name, values in metadata.items()}
    actual = clone(model).fit(LAYOUTS["unknown sizes"](X), da.from_array(y), **metadata)
    assert_same_decisions(actual, expected, Xt)


@pytest.mark.parametrize(
    "params",
    [{}, {"kernel": "linear"}, {"kernel": "poly"}, {"n_landmarks": 30}, {"unbiased": False}],
)
def test_mmd2_matches_the_in_memory_value(params, monkeypatch):
    Xs, _, Xt = make_domains()
    expected = pytest.approx(kta.mmd2(Xs, Xt, **params), rel=1e-9)
    monkeypatch.setattr(arrays, "CHUNK_ENTRIES", 5000)
    source = LAYOUTS["uneven"](Xs)
    assert kta.mmd2(source, LAYOUTS["split columns"](Xt), **params) == expected
    assert kta.mmd2(source, Xt, **params) == expected


@pytest.mark.parametrize(
    "params",
    [{"n_landmarks": 30}, {"n_landmarks": None}, {"n_landmarks": 30, "block_size": "auto"}],
)
def test_mmd_test_draws_the_in_memory_permutations(params):
    X, Y = np.random.default_rng(0).normal(size=(2, ROW_COUNT)).cumsum(axis=1)
    expected = kta.mmd_test(X, Y, n_permutations=19, **params)
    actual = kta.mmd_test(da.from_array(X, 700), da.from_array(Y, 999), n_permutations=19, **params)
    np.testing.assert_allclose(actual.statistic, expected.statistic, rtol=1e-6)
    np.testing.assert_allclose(actual.null_distribution, expected.null_distribution, rtol=1e-5)


def test_auto_landmarks_are_used_for_an_array_too_large_to_gather(monkeypatch):
    Xs, _, Xt = make_domains()
    assert kta.KMM().adapt(LAYOUTS["uneven"](Xs), None, Xt).n_landmarks_ is None
    monkeypatch.setattr(nystroem, "MAX_EXACT_DASK_BYTES", Xs.nbytes)
    assert kta.KMM().adapt(LAYOUTS["uneven"](Xs), None, Xt).n_landmarks_ > 0


@pytest.mark.parametrize("model", [*LANDMARK_MODELS, kta.CORAL()], ids=lambda m: type(m).__name__)
def test_nan_in_the_last_block_is_a_named_error(model):
    Xs, ys, Xt = make_domains()
    Xt[-1, -1] = np.nan
    with pytest.raises(ValueError, match="Cannot use X_target: it contains NaN"):
        clone(model).adapt(Xs, ys, LAYOUTS["uneven"](Xt))


@pytest.mark.parametrize(
    "model",
    [
        kta.CORAL(),
        kta.SVM(n_landmarks=None),
        kta.SVMMMD(n_landmarks=None),
        kta.KMM(LogisticRegression()),
        kta.make_pipeline(StandardScaler(), kta.SVMMMD()),
        AdaptationSearch(kta.SVMMMD(), GRID),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_array_over_the_gather_limit_is_refused_before_it_is_computed(model):
    X = make_uncomputable_array((1000, validation.MAX_GATHERED_BYTES // 7000))
    with pytest.raises(ValueError, match=r"Gathering X_\w+, a Dask array of shape"):
        model.adapt(X, np.arange(1000) % 2, X)


@pytest.mark.parametrize(
    "model",
    [kta.TSVM(), kta.DASVM(), kta.MLRCV(), kta.DASF(), kta.KMM(n_landmarks=None)],
    ids=lambda model: type(model).__name__,
)
def test_an_array_over_a_method_limit_is_refused_before_it_is_computed(model):
    X = make_uncomputable_array((1_000_000, 2))
    with pytest.raises(ValueError, match="limit"):
        model.adapt(X, np.arange(1_000_000) % 2, X)


def test_a_dask_frame_is_a_named_error():
    pytest.importorskip("pyarrow")
    frame = pytest.importorskip("dask.dataframe").from_array(DATA[0])
    model = kta.SVM().fit(*DATA[:2])
    for function in (model.predict, lambda X: model.fit(X, DATA[1]), lambda X: kta.mmd2(X, X)):
        with pytest.raises(TypeError, match="X is a Dask DataFrame"):
            function(frame)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (kta.SVM(), "predict"),
        (kta.SVMMMD(), "decision_function"),
        (kta.SVM(probability=True), "predict_proba"),
        (kta.KMM(), "predict_weights"),
        (kta.CORAL(LogisticRegression()), "predict_proba"),
        (kta.TCA(), "transform"),
        (kta.make_pipeline(StandardScaler(), kta.SVMMMD()), "predict"),
        (AdaptationSearch(kta.SVM(), {"C": [1]}, scoring="reverse"), "predict"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_predictions_are_lazy(model, method):
    Xs, ys, Xt = make_domains(3)
    predict = getattr(model.adapt(Xs[:90], np.array(["a", "bb", "c"])[ys[:90]], Xt[:90]), method)
    expected = predict(Xt)
    lazy = predict(make_uncomputable_array(Xt.shape))
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    for layout in ("uneven", "split columns", "unknown sizes", "integer"):
        actual = predict(LAYOUTS[layout](Xt)).compute()
        if expected.dtype.kind in "UO":
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual, expected, atol=1e-9)
    with pytest.raises(ValueError, match="features"):
        predict(make_uncomputable_array((100, 4)))


@parametrize_classes(ESTIMATORS)
def test_every_row_wise_method_is_lazy(cls):
    Xs, ys, Xt, _ = make_problem(2, n=40)
    model = cls().adapt(Xs, ys, Xt) if hasattr(cls, "adapt") else cls().fit(Xs)
    prefixes = ("predict", "decision_function", "transform", "project", "denoise")
    names = [name for name in dir(model) if name.startswith(prefixes) and not name.endswith("_")]
    methods = [getattr(model, name) for name in names if hasattr(model, name)]
    assert methods
    for method in methods:
        expected = method(Xt)
        assert method(make_uncomputable_array(Xt.shape)).shape == expected.shape
        np.testing.assert_allclose(method(da.from_array(Xt, (25, 2))), expected, atol=1e-6)


def test_calibration_gathers_no_fold(monkeypatch):
    Xs, ys, _ = make_domains()
    Xs, ys = np.vstack([Xs + offset for offset in range(10)]), np.tile(ys, 10)
    model = kta.SVM(n_landmarks=10, tol=1e-6, probability=True)
    expected = clone(model).fit(Xs, ys).inverse_temperature_
    row_counts, compute_logits = [], OneVsOneModel.compute_logits

    def record_row_count(self, kernel, X):
        row_counts.append(X.shape[0])
        return compute_logits(self, kernel, X)

    monkeypatch.setattr(OneVsOneModel, "compute_logits", record_row_count)
    model.fit(da.from_array(Xs, (len(Xs) // 2, -1)), ys)
    assert model.inverse_temperature_ == pytest.approx(expected, rel=1e-3)
    assert max(row_counts) < len(Xs) // 6  # a fold has a fifth of the samples


def test_a_lazy_transform_follows_sample_domain_and_ignores_a_later_fit():
    Xs, ys, Xt = make_domains()
    model, codes = kta.CORAL().adapt(Xs[:90], ys[:90], 2 * Xt[:90]), np.resize([1, -1, 1], len(Xt))
    expected = model.transform(Xt, sample_domain=codes)
    lazy = model.transform(LAYOUTS["uneven"](Xt), sample_domain=da.from_array(codes, 100))
    model.adapt(Xt[:90], ys[:90], Xs[:90])
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-9)


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_fit_finishes_when_a_worker_is_stopped_midway(client, scheduler, tmp_path, class_count):
    Xs, ys, Xt = make_domains(class_count)
    worker_pid, calls = min(client.run(os.getpid).values()), tmp_path / "calls"

    def read_block(block):
        """Ends the chosen worker, from within, in the sixth block that it reads."""
        if os.getpid() == worker_pid:
            with calls.open("a") as file:
                file.write(".")
            if len(calls.read_text()) == 6:
                os._exit(1)
        return block

    source = LAYOUTS["uneven"](Xs).map_blocks(read_block, meta=Xs[:0])
    actual = clone(LANDMARK_MODELS[1]).adapt(source, ys, Xt)
    assert len(calls.read_text()) == 6
    expected = clone(LANDMARK_MODELS[1]).adapt(Xs, ys, Xt)
    assert_same_decisions(actual, expected, Xt)
    assert actual.score(source, ys) == actual.score(Xs, ys)
    client.wait_for_workers(2)

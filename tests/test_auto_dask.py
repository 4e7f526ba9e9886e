"""The Auto estimators and `diagnose` on Dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeCV

import kta
from kta._utils import arrays
from kta._utils.dask_arrays import DaskSamples
from kta.auto import dask_input

SAMPLE_COUNT, ROW_LIMIT = 1500, 400


@pytest.fixture(autouse=True)
def distribute_small_arrays(monkeypatch):
    monkeypatch.setattr(arrays, "MIN_DISTRIBUTED_ENTRIES", 1)
    monkeypatch.setattr(arrays, "MIN_DISTRIBUTED_ROWS", ROW_LIMIT + 50)


@pytest.fixture
def gathered_counts(monkeypatch):
    """Lower the row limit, and record the row count of each transfer to the client."""
    monkeypatch.setattr(dask_input, "MAX_GATHERED_ROWS", ROW_LIMIT)
    monkeypatch.setattr("kta.auto.table_shift.MIN_DOMAIN_ROWS", ROW_LIMIT)
    monkeypatch.setattr("kta.auto.preparation.DASK_ADAPTATION_SAMPLE_COUNT", ROW_LIMIT)
    counts, gather_rows = [], DaskSamples.__getitem__

    def record_rows(self, index):
        rows = gather_rows(self, index)
        counts.append(rows.shape[0])
        return rows

    compute = da.Array.compute

    def record_array(self, **options):
        counts.append(self.shape[0] if self.shape[1:] == (5,) else 0)
        return compute(self, **options)

    monkeypatch.setattr(DaskSamples, "__getitem__", record_rows)
    monkeypatch.setattr(da.Array, "compute", record_array)
    return counts


def make_domains(sample_count=SAMPLE_COUNT):
    rng = np.random.default_rng(0)
    centers, labels = 2 * rng.normal(size=(3, 5)), rng.integers(3, size=(2, sample_count))
    Xs, Xt = centers[labels] + rng.normal(size=(2, sample_count, 5))
    return Xs, labels[0], Xt + 0.5, labels[1]


def distribute(X):
    return da.from_array(X, chunks=(350, -1), asarray=False)


def fail_computation(*args, **kwargs):
    raise AssertionError("A Dask graph was computed.")


@pytest.mark.parametrize("case", ["plain", "missing", "sparse", "metadata", "source only"])
def test_classifier_matches_the_in_memory_fit(case):
    Xs, ys, Xt, yt = make_domains(500)
    options = {}
    if case == "missing":
        Xs[::7, 0] = Xt[::9, 1] = np.nan
    elif case == "sparse":
        Xs, Xt = sparse.csr_array(Xs), sparse.csr_array(Xt)
    elif case == "metadata":
        options = {
            "sample_weight": np.arange(500) % 50 > 0,
            "source_domain": np.arange(500) % 2,
            "y_target": np.where(np.arange(500) < 20, yt, np.nan),
        }
    expected = kta.AutoAdapter().adapt(Xs, ys, Xt, **options)
    target = Xt if case == "source only" else distribute(Xt)
    model = kta.AutoAdapter().adapt(distribute(Xs), da.from_array(ys), target, **options)
    with dask.config.set(scheduler=fail_computation):
        outputs = [model.predict_proba(distribute(Xt)), model.predict(distribute(Xt))]
        assert model.decision_function(distribute(Xt)).shape == (500, 3)
    probabilities, labels = dask.compute(*outputs)
    np.testing.assert_allclose(probabilities, expected.predict_proba(Xt), atol=1e-6)
    np.testing.assert_array_equal(labels, expected.predict(Xt))
    assert model.estimate_score(distribute(Xt)) == pytest.approx(expected.estimate_score(Xt))


def test_classifier_gathers_bounded_subsamples(gathered_counts):
    Xs, ys, Xt, yt = make_domains()
    X, y, domain = np.vstack([Xs, Xt]), np.append(ys, yt), np.repeat([1, -1], SAMPLE_COUNT)
    model = kta.AutoAdapter().fit(distribute(X), y, sample_domain=domain)
    model.estimate_score(distribute(Xt))
    assert 0 < max(gathered_counts) <= ROW_LIMIT
    expected = kta.AutoAdapter().adapt(Xs, ys, Xt).score(Xt, yt)
    assert model.score(distribute(Xt), yt) == pytest.approx(expected, abs=0.01)


def test_regressor_gathers_bounded_subsamples(gathered_counts):
    Xs, _, Xt, _ = make_domains()
    Xs[-1, 4] = np.nan
    ys, yt = (np.sin(X[:, 0]) + X[:, 1] for X in (Xs, Xt))
    model = kta.AutoRegressor().adapt(distribute(Xs), ys, distribute(Xt))
    with dask.config.set(scheduler=fail_computation):
        intervals = model.predict_interval(distribute(Xt), coverage=0.8)
    np.testing.assert_allclose(intervals.compute(), model.predict_interval(Xt, 0.8), atol=1e-8)
    assert model.estimate_score(distribute(Xt)) == pytest.approx(model.estimate_score(Xt))
    assert 0 < max(gathered_counts) <= ROW_LIMIT
    expected = kta.AutoRegressor().adapt(Xs, ys, Xt).score(Xt, yt)
    assert model.score(Xt, yt) == pytest.approx(expected, abs=0.01)


def test_the_regressor_fits_its_linear_model_to_every_row(gathered_counts):
    rng = np.random.default_rng(0)
    Xs, Xt = rng.normal(size=(2, 4000, 150))
    ys, yt = (X.sum(axis=1) + 8 * rng.normal(size=len(X)) for X in (Xs, Xt))
    model = kta.AutoRegressor(n_landmarks=20).adapt(distribute(Xs), ys, distribute(Xt))
    assert max(gathered_counts) <= ROW_LIMIT
    assert model.score(Xt, yt) > RidgeCV().fit(Xs, ys).score(Xt, yt) - 0.01


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_trees_train_on_the_rows_of_the_in_memory_fit(gathered_counts, convert):
    X = np.random.default_rng(0).random((2, 3000, 5))
    ys, yt = np.floor(4 * X[..., :2]).sum(axis=2) % 2 > 0
    Xs, Xt = map(convert, X)
    expected = kta.AutoAdapter(n_landmarks=20).adapt(Xs, ys, Xt).score(Xt, yt)
    from_subsample = kta.AutoAdapter().adapt(Xs[:ROW_LIMIT], ys[:ROW_LIMIT], Xt).score(Xt, yt)
    model = kta.AutoAdapter(n_landmarks=20).adapt(distribute(Xs), ys, distribute(Xt))
    assert max(gathered_counts) <= ROW_LIMIT + 1
    assert from_subsample < expected - 0.1
    assert model.score(Xt, yt) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("distinct_count", "jitter"), [(150, 0), (150, 1e-4), (450, 0)])
def test_duplicates_beyond_the_subsample_do_not_leak(gathered_counts, distinct_count, jitter):
    rng = np.random.default_rng(0)
    indices = np.arange(2700) % distinct_count
    X, y = rng.normal(size=(750, 120)), rng.normal(size=750)
    Xs = X[indices] + jitter * rng.normal(size=(2700, 120))
    model = kta.AutoRegressor(n_landmarks=200).adapt(distribute(Xs), y[indices], X[450:])
    assert model.source_r2_ < 0.1
    assert model.score(X[450:], y[450:]) > -0.1


def test_diagnose_gathers_bounded_subsamples(gathered_counts):
    Xs, ys, Xt, _ = make_domains()
    Xt[:, 3] += 4
    result = kta.diagnose(distribute(Xs), ys, distribute(Xt))
    assert (result.shift, next(iter(result.column_shifts))) == ("features", 3)
    assert result.sample_counts == (ROW_LIMIT, ROW_LIMIT)
    assert max(gathered_counts) == ROW_LIMIT
    with pytest.raises(ValueError, match="X_source has 5 columns, but X_target has 4"):
        kta.diagnose(distribute(Xs), ys, Xt[:, :4])


def test_user_estimator_gathers_up_to_a_limit():
    Xs, ys, Xt, _ = make_domains(500)
    model = kta.AutoAdapter(LogisticRegression())
    expected = model.adapt(Xs, ys, Xt).predict(Xt)
    model.adapt(distribute(Xs), ys, distribute(Xt))
    np.testing.assert_array_equal(model.predict(distribute(Xt)).compute(), expected)
    with dask.config.set(scheduler=fail_computation), pytest.raises(ValueError, match="X_target"):
        model.adapt(distribute(Xs), ys, da.zeros((10**8, 5)))

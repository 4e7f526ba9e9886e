"""Fits on 1 GB of Dask arrays: the client's memory, the result, and the loss of a worker."""

import os
import time
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from dask_cluster import start_client
from measuring import measure_peak_memory
from sklearn.base import clone

import kta

FEATURE_COUNT, BLOCK_ROWS, BLOCK_COUNT = 500, 12_500, 10  # for each domain, in float64
ROW_COUNT = BLOCK_ROWS * BLOCK_COUNT
INPUT_BYTES = 2 * 8 * ROW_COUNT * FEATURE_COUNT
LANDMARK_COUNT = 100
EXIT_TASK_COUNT = 14  # the stopped worker is then in a pass after the first
SIGNAL_FEATURES = 10
TOLERANCE = 1e-6  # at the default, two valid solutions differ by 0.1 in their decision values
LABELS = np.arange(ROW_COUNT) % 2


def make_fit(cls, *arguments, n_landmarks=LANDMARK_COUNT, **params):
    model = cls(*arguments, n_landmarks=n_landmarks, **params)
    return lambda source, target: clone(model).adapt(source, LABELS, target)


JOBS = {
    "mmd2": partial(kta.mmd2, n_landmarks=LANDMARK_COUNT),
    "mmd_test": partial(kta.mmd_test, n_permutations=99, n_landmarks=LANDMARK_COUNT),
    "SVMMMD": make_fit(kta.SVMMMD, tol=TOLERANCE),
    "KMM": make_fit(kta.KMM, kta.SVM(n_landmarks=LANDMARK_COUNT, tol=TOLERANCE)),
    "AutoAdapter": make_fit(kta.AutoAdapter, n_landmarks=1000),  # the default for Dask arrays
    "AutoRegressor": make_fit(kta.AutoRegressor, n_landmarks=1000),
    "SVM": make_fit(kta.SVM, n_landmarks=2000),  # likewise
}


@pytest.fixture(scope="module")
def client():
    with start_client() as client:
        yield client


@pytest.fixture(scope="module")
def domains(client):
    """The source and the target, generated on the workers and kept in their memory."""
    generator = da.random.default_rng(0)
    shape, chunks = (ROW_COUNT, FEATURE_COUNT), (BLOCK_ROWS, -1)
    is_signal = np.arange(FEATURE_COUNT) < SIGNAL_FEATURES
    means = 0.3 * da.from_array(LABELS, BLOCK_ROWS)[:, None] * is_signal
    offset = 0.05 * np.roll(is_signal, SIGNAL_FEATURES // 2)
    source, target = (generator.random(shape, chunks=chunks) + means for _ in range(2))
    return source.persist(), (target + offset).persist()


def read_blocks_until_exit(X, worker_pid, counter_path):
    """X, except that the chosen worker exits, from within, after reading some of its blocks."""

    def read_block(block):
        if os.getpid() == worker_pid:
            with counter_path.open("a") as file:
                file.write(".")
            if counter_path.stat().st_size == EXIT_TASK_COUNT:
                os._exit(1)
        return block

    return X.map_blocks(read_block, meta=np.empty((0, 0)))


@pytest.mark.parametrize("name", JOBS)
def test_one_gigabyte(client, domains, name, tmp_path, capsys):
    client.wait_for_workers(2)
    worker_pid, counter_path = min(client.run(os.getpid).values()), tmp_path / "counter"
    source, target = (read_blocks_until_exit(X, worker_pid, counter_path) for X in domains)

    start = time.perf_counter()
    actual, mebibytes = measure_peak_memory(lambda: JOBS[name](source, target))
    seconds, peak = time.perf_counter() - start, mebibytes * 2**20
    assert counter_path.stat().st_size == EXIT_TASK_COUNT

    # The in-memory fit runs on a worker, so that this process never holds the input.
    expected = client.compute(dask.delayed(JOBS[name])(*domains)).result()
    difference = compute_difference(actual, expected, domains[1])
    with capsys.disabled():
        print(
            f"\n{name}: {seconds:.0f} s; the client's memory rises by {peak / 1e6:.0f} MB, for an "
            f"input of {INPUT_BYTES / 1e6:.0f} MB; the result differs by {difference:.1e}"
        )
    assert peak < INPUT_BYTES / 4
    assert difference < 1e-2


def compute_difference(actual, expected, X):
    if isinstance(actual, kta.MMDTest):
        assert actual.statistic == pytest.approx(expected.statistic, rel=1e-6)
        return np.abs(actual.null_distribution / expected.null_distribution - 1).max()
    if isinstance(actual, float):
        return abs(actual / expected - 1)
    if isinstance(actual, kta.AutoAdapter | kta.AutoRegressor):
        # They select and adapt on smaller subsamples of a Dask array, so only the scores can match.
        X, y = X[:BLOCK_ROWS], LABELS[:BLOCK_ROWS]
        return abs(actual.score(X, y) - expected.score(X, y))
    scores = [model.decision_function(X).compute() for model in (actual, expected)]
    return np.abs(scores[0] - scores[1]).max()

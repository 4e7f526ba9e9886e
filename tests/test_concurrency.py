"""Python threads, forked and spawned workers, and KeyboardInterrupt."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import Mock

import numpy as np
import pytest
from estimators import ADAPTERS, compute_scores, make_problem, parametrize_classes
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import (
    OpenBLASController,
    ThreadpoolController,
    threadpool_info,
    threadpool_limits,
)

import kta
from kta._core import blas_threads, cpu
from kta._utils.threads import limit_blas_threads, restore_blas_threads

requires_posix = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX")
requires_linux_openmp = pytest.mark.skipif(
    not (sys.platform == "linux" and cpu.HAS_OPENMP), reason="needs OpenMP on Linux"
)
ignore_fork_warning = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def select_openblas():
    return ThreadpoolController().select(internal_api="openblas").select(threading_layer="pthreads")


def get_blas_thread_counts():
    return {library.num_threads for library in select_openblas().lib_controllers}


def get_counts_under_user_limit():
    with threadpool_limits(1, "blas"):
        return get_blas_thread_counts()


@pytest.fixture
def two_blas_threads():
    """The state of a new process. An enclosing `threadpool_limits` block would control OpenBLAS."""
    if not select_openblas():
        pytest.skip("needs OpenBLAS with pthreads")
    limiter = select_openblas().limit(limits=2)
    OpenBLASController.clear_controlling_thread()
    yield
    limiter.restore_original_limits()
    OpenBLASController.clear_controlling_thread()


def enter_in_thread(executor, make_context):
    """Enter a context in the executor's only thread; return a function that exits it there."""
    stack = ExitStack()
    executor.submit(lambda: stack.enter_context(make_context())).result()
    return lambda: executor.submit(stack.close).result()


@parametrize_classes(ADAPTERS)
def test_one_model_predicts_from_several_threads(cls):
    model = cls().adapt(*make_problem()[:3])
    batches = list(np.random.default_rng(0).normal(1, 2, (8, 1500, 4)))
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(lambda X: compute_scores(model, X), batches))
    assert_allclose(concurrent, [compute_scores(model, X) for X in batches], atol=1e-10)


def test_concurrent_fits_are_identical_and_leave_no_blas_limit(two_blas_threads):
    Xs, ys, Xt, _ = make_problem(n=600)
    kta.SVM().fit(Xs, ys)  # the main thread must not keep control of OpenBLAS
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: kta.SVMMMD().adapt(Xs, ys, Xt).dual_coef_, range(12)))
        assert get_blas_thread_counts() == {2}
        assert pool.submit(get_counts_under_user_limit).result() == {1}
    assert get_counts_under_user_limit() == {1}
    assert_array_equal(fits, [fits[0]] * 12)


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_blas_limit_lasts_until_the_last_thread_exits(two_blas_threads, exit_order):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        exits = [enter_in_thread(thread, limit_blas_threads) for thread in (first, second)]
        for index, expected in zip(exit_order, [{1}, {2}], strict=True):
            exits[index]()
            assert get_blas_thread_counts() == expected


def test_blas_limit_nests(two_blas_threads):
    with limit_blas_threads():
        with restore_blas_threads(1e3):
            assert get_blas_thread_counts() == {1}
        with restore_blas_threads(1e12):
            assert get_blas_thread_counts() == {2}
            with limit_blas_threads():
                assert get_blas_thread_counts() == {1}
            assert get_blas_thread_counts() == {2}
        assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {2}


def test_user_limit_is_never_exceeded(two_blas_threads):
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as thread:
        with limit_blas_threads(), restore_blas_threads(1e12):
            assert get_blas_thread_counts() == {1}
        # The block still controls OpenBLAS.
        exit_block = enter_in_thread(thread, lambda: threadpool_limits(2, "blas"))
        assert get_blas_thread_counts() == {1}
        exit_block()
    assert get_blas_thread_counts() == {2}


@pytest.mark.parametrize("user_enters_first", [True, False])
def test_overlap_with_a_user_limit_is_not_permanent(two_blas_threads, user_enters_first):
    managers = [lambda: threadpool_limits(1, "blas"), limit_blas_threads]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        exit_first = enter_in_thread(first, managers[not user_enters_first])
        exit_second = enter_in_thread(second, managers[user_enters_first])
        exit_first()
        if not user_enters_first:
            second.submit(kta.SVM().fit, *make_problem()[:2]).result()
            assert get_blas_thread_counts() == {1}
        exit_second()
        if not user_enters_first:  # the user's block has restored the limit that it saw
            kta.SVM().fit(*make_problem()[:2])
        assert get_blas_thread_counts() == {2}


class FakeBlas(threading.local):
    """A library whose thread count is local to each Python thread."""

    __hash__ = object.__hash__
    num_threads = 4

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def set_num_threads(self, count):
        self.num_threads = count


def test_thread_local_blas_limit_is_restored_in_each_thread(monkeypatch):
    library = FakeBlas(internal_api="mkl")
    monkeypatch.setattr(blas_threads, "_find_libraries", lambda: [library])
    with ThreadPoolExecutor(1) as thread:
        exit_block = enter_in_thread(thread, limit_blas_threads)
        with limit_blas_threads():
            assert library.num_threads == 1
            exit_block()
            assert thread.submit(getattr, library, "num_threads").result() == 4
    assert library.num_threads == 4


def test_blas_that_uses_openmp_is_not_limited(monkeypatch):
    libraries = [
        FakeBlas(threading_layer="pthreads"),
        FakeBlas(threading_layer="openmp"),
        FakeBlas(current_backend="OPENBLAS-OPENMP"),
    ]
    controller = Mock(**{"return_value.select.return_value.lib_controllers": libraries})
    monkeypatch.setattr(blas_threads, "ThreadpoolController", controller)
    assert blas_threads._find_libraries.__wrapped__() == libraries[:1]


def fit_every_adapter():
    Xs, ys, Xt, _ = make_problem(n=240)
    return kta.mmd2(np.tile(Xs, (9, 1)), Xt), [
        cls().adapt(Xs, ys, Xt).predict(Xt) for cls in ADAPTERS
    ]


@ignore_fork_warning
@pytest.mark.parametrize("method", ["fork", "spawn"] if hasattr(os, "fork") else ["spawn"])
def test_workers_fit_after_openmp_has_run_in_the_parent(method):
    with threadpool_limits(2, "openmp"):
        expected = fit_every_adapter()
        with multiprocessing.get_context(method).Pool(1) as pool:
            actual = pool.apply_async(fit_every_adapter).get(timeout=240)
    assert actual[0] == expected[0]
    assert_array_equal(actual[1], expected[1])


@requires_posix
@ignore_fork_warning
def test_child_drops_the_blas_limit_of_other_threads(two_blas_threads):
    with ThreadPoolExecutor(1) as thread:
        exit_block = enter_in_thread(thread, limit_blas_threads)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            counts = pool.apply_async(get_blas_thread_counts).get(timeout=60)
        exit_block()
    assert counts == {2}


# The parent runs an empty parallel region in each libgomp, and then starts a worker.
WORKER_SCRIPT = """
import ctypes, multiprocessing, sys

def run_core():
    import kta, numpy as np
    kta.gram(np.arange(1000.0)[:, None], gamma=1.0)
    return kta._core.cpu.get_thread_count()

if __name__ == "__main__":
    method, importer, *runtimes = sys.argv[1:]
    context = multiprocessing.get_context(method)
    context.set_forkserver_preload(["kta"] if importer == "parent" else [])
    if (method, importer) == ("fork", "parent"):
        run_core()
    for path in runtimes:
        ctypes.CDLL(path).GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
    with context.Pool(1) as pool:
        print(pool.apply_async(run_core).get(timeout=120))
"""


@requires_linux_openmp
@pytest.mark.parametrize(
    ("method", "importer", "expected"),
    [
        ("fork", "parent", 2),
        ("fork", "worker", 1),  # it inherits a thread pool without its threads
        ("forkserver", "parent", 2),
        ("forkserver", "worker", 2),
    ],
)
def test_worker_thread_count(tmp_path, method, importer, expected):
    script = tmp_path / "script.py"
    script.write_text(WORKER_SCRIPT)
    runtimes = [info["filepath"] for info in threadpool_info() if info["prefix"] == "libgomp"]
    output = subprocess.check_output(
        [sys.executable, script, method, importer, *runtimes],
        env=os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"},
    )
    # LLVM's thread pool cannot be released, so a fork after the import runs on one thread.
    uses_llvm = any(info["prefix"] == "libomp" for info in threadpool_info())
    assert int(output) == (1 if uses_llvm and importer == "parent" else expected)


def assert_interrupted(seconds, function, *arguments, **keywords):
    """Not a context manager, which a busy machine could interrupt before it has yielded."""
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            function(*arguments, **keywords)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


@requires_posix
@parametrize_classes(ADAPTERS)
def test_interrupted_fit_leaves_the_model_unchanged(cls):
    model = cls().adapt(*make_problem()[:3])
    before = pickle.dumps(model)
    X = np.random.default_rng(0).normal(size=(3000, 300))
    assert_interrupted(0.003, model.adapt, X, np.arange(3000) % 3, X[::-1] + 1)
    assert pickle.dumps(model) == before


@requires_posix
def test_interrupt_stops_the_compiled_loops():
    # Without the interrupt, each of these calls runs for hours.
    X = np.random.default_rng(0).normal(size=(4_000_000, 1))
    assert_interrupted(0.2, kta.mmd2, X, X[1:], gamma=1.0)
    model = kta.SVM(kernel="linear", C=1e15, max_iter=10**12)
    assert_interrupted(0.2, model.fit, X[:5000].reshape(1000, 5), np.arange(1000) % 2)

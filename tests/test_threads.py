"""`map_in_threads`: order, errors, and the division of the core's threads."""

import threading
import time

import numpy as np
import pytest
from sklearn import config_context, get_config
from threadpoolctl import threadpool_info, threadpool_limits

from kta._core.cpu import HAS_OPENMP
from kta._utils.threads import get_thread_count, map_in_threads, restore_blas_threads

pytestmark = pytest.mark.skipif(not HAS_OPENMP, reason="the core was built without OpenMP")
TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def use_four_threads():
    with threadpool_limits(4, "openmp"):
        yield
        assert get_thread_count() == 4


def wait_for_four_threads():
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while get_thread_count() < 4 and time.monotonic() < deadline:
        time.sleep(0.001)
    return get_thread_count()


def run_concurrently(function, task_count):
    """Call `function` in each task while all of the tasks are running."""
    barrier = threading.Barrier(task_count, timeout=TIMEOUT_SECONDS)

    def run_task(_):
        barrier.wait()
        result = function()
        barrier.wait()
        return result

    return map_in_threads(run_task, range(task_count))


@pytest.mark.parametrize("count", [0, 1, 3, 50])
def test_results_are_in_item_order_when_calls_nest(count):
    actual = map_in_threads(lambda i: map_in_threads(lambda j: (i, j), range(3)), range(count))
    assert actual == [[(i, j) for j in range(3)] for i in range(count)]


@pytest.mark.parametrize(("task_count", "expected"), [(1, 4), (2, 2), (4, 1)])
def test_running_tasks_divide_the_threads(task_count, expected):
    assert run_concurrently(get_thread_count, task_count) == [expected] * task_count


def test_the_last_task_gets_every_thread():
    counts = map_in_threads(lambda is_last: is_last and wait_for_four_threads(), [0, 0, 1])
    assert counts[-1] == 4


def test_a_nested_call_gains_the_threads_that_other_tasks_free():
    all_started, nested_started = (threading.Barrier(4, timeout=TIMEOUT_SECONDS) for _ in range(2))

    def run_nested_task(index):
        if index == 0:
            nested_started.wait()
            wait_for_four_threads()
        else:
            all_started.wait()  # passes only if the other four items run concurrently

    def run_task(is_nesting):
        all_started.wait()
        return map_in_threads(run_nested_task, range(5)) if is_nesting else nested_started.wait()

    assert len(map_in_threads(run_task, [True, False, False, False])[0]) == 5


def test_small_work_stays_on_the_calling_thread():
    actual = map_in_threads(lambda _: threading.get_ident(), range(8), operation_count=100)
    assert set(actual) == {threading.get_ident()}


def test_tasks_inherit_the_configuration_and_keep_blas_on_one_thread():
    def read_settings():
        with restore_blas_threads(np.inf):
            counts = {
                info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"
            }
        return get_config()["assume_finite"], np.geterr()["divide"], counts

    with config_context(assume_finite=True), np.errstate(divide="ignore"):
        assert run_concurrently(read_settings, 3) == [(True, "ignore", {1})] * 3


def test_the_error_of_the_first_failing_item_propagates():
    second_failed = threading.Event()

    def raise_error(index):
        if index == 0:
            second_failed.wait(TIMEOUT_SECONDS)
        second_failed.set()
        raise ValueError(f"item {index}")

    with pytest.raises(ValueError, match="item 0"):
        map_in_threads(raise_error, range(20))


def test_an_interrupt_does_not_wait_for_running_tasks_or_start_more():
    release, started = threading.Event(), []

    def run_task(index):
        started.append(index)
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        release.wait(TIMEOUT_SECONDS)

    caller, initial_threads = threading.current_thread(), set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        map_in_threads(run_task, range(20))
    release.set()
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join()
    assert len(started) <= 4


def test_an_interrupt_cancels_the_subtasks_of_a_background_task():
    caller, barrier = threading.get_ident(), threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    caller_exited, task_exited, completed = threading.Event(), threading.Event(), []

    def run_task(_):
        barrier.wait()
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        try:
            caller_exited.wait(TIMEOUT_SECONDS)
            map_in_threads(completed.append, range(9))
        finally:
            task_exited.set()

    with pytest.raises(KeyboardInterrupt):
        map_in_threads(run_task, range(2))
    caller_exited.set()
    assert task_exited.wait(TIMEOUT_SECONDS)
    assert completed == []

"""Thread control for the layers that do not import the compiled core."""

import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any

from sklearn import config_context, get_config

from kta._core import blas_threads, cpu
from kta._core.blas_threads import limit_blas_threads
from kta._core.cpu import get_thread_count

__all__ = [
    "call_in_threads",
    "get_thread_count",
    "limit_blas_threads",
    "map_in_threads",
    "restore_blas_threads",
]

# For each enclosing `map_in_threads` call that runs on threads, whether its caller has left it.
_exit_events = ContextVar[tuple[threading.Event, ...]]("exit_events", default=())


def restore_blas_threads(operation_count: float) -> AbstractContextManager[None]:
    """Lift the limit for BLAS work of `operation_count` multiply-adds, if that is large.

    A concurrent task keeps the limit, or its rounding would depend on when the others end.
    """
    if _exit_events.get():
        return nullcontext()
    return blas_threads.restore_blas_threads(operation_count)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], operation_count: float = math.inf
) -> list[Result]:
    """``[function(item) for item in items]``, on Python threads, the calling one included.

    `operation_count` is the multiply-adds of all tasks together. The running tasks divide the
    core's threads among them, so calls may nest, and the last task gets every thread. BLAS is
    limited to one thread. If tasks raise, the exception of the first such item propagates.
    """
    items = list(items)
    results: list[Result] = []
    with limit_blas_threads():
        for index, item in enumerate(items):
            # Checked for each item, since a concurrent task that ends frees its threads.
            thread_count = min(len(items) - index, get_thread_count(operation_count))
            if thread_count > 1:
                return results + _TaskGroup(function, items[index:]).run(thread_count)
            results.append(_run_task(function, item))
    return results


def call_in_threads(tasks: Iterable[Callable[[], Any]], operation_count: float) -> list[Any]:
    """`map_in_threads` for tasks that are different functions."""
    return map_in_threads(lambda task: task(), tasks, operation_count)


def _run_task[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    for event in _exit_events.get():
        if event.is_set():
            raise CancelledError
    return function(item)


class _TaskGroup[Item, Result]:
    """The state of one `map_in_threads` call."""

    def __init__(self, function: Callable[[Item], Result], items: list[Item]) -> None:
        self.function, self.pending = function, list(enumerate(items))[::-1]
        self.results: dict[int, Result] = {}
        self.errors: dict[int, BaseException] = {}
        self.lock, self.extra_thread_count = threading.Lock(), 0
        self.exit_event = threading.Event()
        self.thread_limit, self.config = cpu.get_thread_limit(), get_config()

    def run(self, thread_count: int) -> list[Result]:
        threads = [
            threading.Thread(target=self._run_worker, context=copy_context(), daemon=True)
            for _ in range(thread_count - 1)
        ]
        try:
            self._add_threads(len(threads))
            for thread in threads:
                thread.start()
            copy_context().run(self._run_tasks, Exception)
            for thread in threads:
                thread.join()
        finally:
            # After a KeyboardInterrupt, a running task ends in the background, at its next subtask.
            self.exit_event.set()
            self._add_threads(-thread_count)
        if self.errors:
            raise self.errors[min(self.errors)]
        return [self.results[index] for index in sorted(self.results)]

    def _run_worker(self) -> None:
        cpu.set_thread_limit(self.thread_limit)
        with config_context(**self.config), limit_blas_threads():
            self._run_tasks(BaseException)

    def _run_tasks(self, deferred_type: type[BaseException]) -> None:
        _exit_events.set((*_exit_events.get(), self.exit_event))
        while task := self._pop_task():
            index, item = task
            try:
                self.results[index] = _run_task(self.function, item)
            except deferred_type as error:
                self.errors[index] = error
        self._add_threads(-1)

    def _pop_task(self) -> tuple[int, Item] | None:
        with self.lock:
            return self.pending.pop() if self.pending and not self.errors else None

    def _add_threads(self, count: int) -> None:
        """The caller's thread is always counted, so the count of the others stops at zero."""
        with self.lock:
            count = max(count, -self.extra_thread_count)
            self.extra_thread_count += count
            cpu.add_concurrent_tasks(count)

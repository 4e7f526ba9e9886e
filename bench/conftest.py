"""The `tasks` and `measure` fixtures, and the table of speedups that ends a run."""

import os
import sys
import time
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import pytest
import speed_table
import tasks
from measuring import Contender, start_worker
from reporting import format_header, format_row

SECONDS_PER_CONTENDER = 1.5
MIN_REPEAT_COUNT, MAX_REPEAT_COUNT = 3, 2000
SINGLE_RUN_SECONDS = 10  # above this, warm-up is negligible and the first run is reported
SPIN_WAIT_SECONDS = 0.2  # until the previous contender's idle threads sleep
COLUMNS = [
    "Job",
    "kta",
    "Peer",
    "Peer's time",
    "Speedup",
    "Goal",
    "Peak MB (kta / peer)",
    "Results",
]


class Measurement(NamedTuple):
    seconds: float
    mebibytes: float
    quality: str
    goal: str


MEASUREMENTS = defaultdict(dict)


@pytest.fixture(name="tasks", scope="session")
def get_tasks_module():
    return tasks if tasks.has_data() else pytest.skip(tasks.MISSING_DATA_MESSAGE)


def open_contender(run, isolated):
    """Return a context manager that yields `call(method)` for a `Contender`."""
    if isolated is None:
        contender = Contender(run)
        return nullcontext(lambda method: getattr(contender, method)())
    python = sys.executable
    if getattr(run, "__module__", None) == "intelex":
        python = os.environ.get("KTA_INTELEX_PYTHON") or pytest.skip("KTA_INTELEX_PYTHON is unset")
    return start_worker(run, isolated, python)


@pytest.fixture
def measure(benchmark):
    def measure_contender(
        job, contender, run, *, goal="", quality=None, isolated=None, times=1, part=None
    ):
        """Time `run()` as one `contender` of `job`, and return its result.

        The contender "kta" is compared with each other one. `quality(result)` is a short text
        that shows the results to be equivalent. With `isolated=arguments`, `run(*arguments)` is
        called in a new process and returns the function to time there. `times` multiplies the
        time of a contender that runs a fraction of its job. `part(result)` gives the seconds to
        report, if the job is only part of the run.
        """
        benchmark.group = job
        with open_contender(run, isolated) as call:
            time.sleep(SPIN_WAIT_SECONDS)
            start = time.perf_counter()
            mebibytes = call("run_first")
            seconds = time.perf_counter() - start
            result = call("get_result")
            if seconds < SINGLE_RUN_SECONDS:
                benchmark.pedantic(
                    run if isolated is None else partial(call, "run"),
                    rounds=choose_repeat_count(seconds),
                )
                seconds = benchmark.stats.stats.min
        seconds = times * (part(result) if part else seconds)
        description = quality(result) if quality else ""
        MEASUREMENTS[job][contender] = Measurement(seconds, mebibytes, description, goal)
        return result

    return measure_contender


def choose_repeat_count(seconds):
    if seconds >= SECONDS_PER_CONTENDER:
        return 1
    return min(MAX_REPEAT_COUNT, max(MIN_REPEAT_COUNT, int(SECONDS_PER_CONTENDER / seconds)))


def format_duration(seconds):
    return f"{seconds:,.1f} s" if round(seconds, 3) >= 1 else f"{seconds * 1e3:.3g} ms"


def iter_job_rows(job, measurements):
    """Yield the cells of one row for each peer, or of a single row if there is no peer."""
    subject = measurements["kta"]
    peers = {name: peer for name, peer in measurements.items() if name != "kta"}
    prefix = [job, format_duration(subject.seconds)]
    if not peers:
        yield [*prefix, "", "", "", subject.goal, f"{subject.mebibytes:.0f}", subject.quality]
    for name, peer in peers.items():
        speedup = peer.seconds / subject.seconds
        yield [
            *prefix,
            name,
            format_duration(peer.seconds),
            f"{speedup:,.{2 if speedup < 10 else 0}f}x",
            peer.goal,
            f"{subject.mebibytes:.0f} / {peer.mebibytes:.0f}",
            " / ".join(filter(None, (subject.quality, peer.quality))),
        ]


def pytest_terminal_summary(terminalreporter):
    if not MEASUREMENTS:
        return
    terminalreporter.section("speedups")
    terminalreporter.write_line(format_header(COLUMNS))
    for job, measurements in MEASUREMENTS.items():
        if "kta" in measurements:
            for cells in iter_job_rows(job, measurements):
                terminalreporter.write_line(format_row(cells))
    speed_table.store_speedups(
        (job, name, peer.seconds / measurements["kta"].seconds)
        for job, measurements in MEASUREMENTS.items()
        for name, peer in measurements.items()
        if name != "kta" and "kta" in measurements
    )

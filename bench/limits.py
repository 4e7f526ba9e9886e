"""Import time, Ctrl-C latency, and the time to reject an oversized input. Linux only.

Usage: python bench/limits.py [adapters].
"""

import compileall
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import numpy as np
from methods import is_regression_adapter, list_adapters
from reporting import print_header, print_row

import kta

SIGNAL_INTERVAL_SECONDS = 0.01
LATENCY_SAMPLE_COUNTS = (3000, 50_000)
OVERSIZED_SAMPLE_COUNT = 1_000_000
MEMORY_CAP_BYTES = 2 * 2**30
REJECTION_TIMEOUT_SECONDS = 3
IMPORT_SCRIPT = """
import importlib, sys, time
for name in sys.argv[1:]:
    importlib.import_module(name)
start = time.perf_counter()
import kta
print(time.perf_counter() - start)
"""


def make_problem(sample_count):
    Xs, Xt = np.random.default_rng(0).normal(size=(2, sample_count, 20))
    return Xs, Xs[:, 0] * Xs[:, 1] + Xs[:, 2] + Xs[:, 3] / 2, Xt + 0.3


def prepare_adapt(name, Xs, response, Xt):
    ys = response if is_regression_adapter(name) else response > 0
    return partial(getattr(kta, name)().adapt, Xs, ys, Xt)


def run_with_timer(function, timeout_seconds, timestamps):
    """Call `function`, append the time of each handled signal, and interrupt it on timeout."""

    def handle_signal(*_):
        timestamps.append(time.perf_counter())
        if timestamps[-1] - timestamps[0] > timeout_seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    timestamps.append(time.perf_counter())
    signal.signal(signal.SIGALRM, handle_signal)
    signal.setitimer(signal.ITIMER_REAL, SIGNAL_INTERVAL_SECONDS, SIGNAL_INTERVAL_SECONDS)
    try:
        function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        timestamps.append(time.perf_counter())


def measure_signal_latency(function, timeout_seconds=2):
    """Return the longest interval in which `function` let no signal handler run."""
    timestamps = []
    with suppress(KeyboardInterrupt, ValueError):
        run_with_timer(function, timeout_seconds, timestamps)
    return np.diff(timestamps).max()


def describe_oversized_fit(function):
    timestamps = []
    try:
        run_with_timer(function, REJECTION_TIMEOUT_SECONDS, timestamps)
        outcome = "fitted"
    except (ValueError, MemoryError) as error:
        outcome = type(error).__name__
    except KeyboardInterrupt:
        outcome = "still fitting"
    return f"{outcome} after {timestamps[-1] - timestamps[0]:.2f} s"


def measure_import_seconds():
    """Time `import kta` in a process that has imported the scikit-learn modules it needs."""
    for directory in kta.__path__:  # pip compiles an ordinary installation too
        compileall.compile_dir(directory, quiet=1)
    modules = [name for name in sys.modules if name.startswith("sklearn") and "._" not in name]
    command = [sys.executable, "-c", IMPORT_SCRIPT, *modules]
    return min(float(subprocess.check_output(command)) for _ in range(3))


def main(names):
    print(f"Import, excluding scikit-learn: {1e3 * measure_import_seconds():.0f} ms\n")
    Xs, _, Xt = make_problem(100_000)
    latency = measure_signal_latency(partial(kta.mmd2, Xs, Xt), timeout_seconds=4)
    print(f"Ctrl-C latency of `mmd2`, 100,000 samples per domain: {latency:.2f} s\n")

    print_header(["Ctrl-C latency", *(f"{count:,} per domain" for count in LATENCY_SAMPLE_COUNTS)])
    problems = [make_problem(count) for count in LATENCY_SAMPLE_COUNTS]
    for name in names:
        latencies = (measure_signal_latency(prepare_adapt(name, *problem)) for problem in problems)
        print_row([f"`{name}`", *(f"{latency:.2f} s" for latency in latencies)])

    print()
    print_header([f"{OVERSIZED_SAMPLE_COUNT:,} samples per domain, 2 GiB of memory", "Outcome"])
    problem = make_problem(OVERSIZED_SAMPLE_COUNT)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    for name in names:
        print_row([f"`{name}`", describe_oversized_fit(prepare_adapt(name, *problem))])


if __name__ == "__main__":
    main(sys.argv[1:] or list_adapters())

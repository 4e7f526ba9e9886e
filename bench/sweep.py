"""Time every public function and estimator, varying one factor of a base configuration at a time.

Usage: python bench/sweep.py [--no-peers] [names or configurations]. With names or configurations it
times only those jobs, and keeps the other results of the last run. It prints every result, and
writes a summary to docs/performance.md. Linux only.

A job's baseline is its peer's time or, with no peer, the time of a matrix product with as many
multiply-adds as the job's kernel entries need.
"""

import multiprocessing
import sys
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from methods import list_adapters
from reporting import format_range, format_ratio, print_frame, write_frame
from sweep_jobs import CONFIGURATIONS, has_peer, iter_kta_jobs, make_peer_jobs, make_problem
from threadpoolctl import threadpool_limits

RESULTS_PATH = Path("build/sweep.csv")
COLUMNS = ["job", "configuration", "ms", "products", "peer_seconds", "thread_speedup"]
NON_ADAPTERS = ["gram", "mmd2", "mmd_test", "search_axes", "diagnose", "KernelPCA"]
MIN_TOTAL_SECONDS = 0.15
SINGLE_RUN_SECONDS = 5
MIN_THREAD_TEST_SECONDS = 0.5  # longer fits are also timed on fewer threads
THREAD_TEST_ROUNDS = 3
PROJECTED_CORE_COUNT = 16
PUBLISHED_CONFIGURATIONS = {"base": "3,000", "30,000 rows": "30,000"}
SPIN_WAIT_SECONDS = 0.2  # until idle BLAS threads sleep
MATMUL_SIZE = 1500
PEER_STARTUP_SECONDS, MAX_PEER_SLOWDOWN = 3, 8  # together they give a peer's timeout
MIN_RANKED_MILLISECONDS, RANKED_JOB_COUNT = 20, 15


def measure_min_seconds(function):
    """Repeat short jobs, since a virtual machine maps memory slowly in the first run."""
    times = []
    while sum(times) < MIN_TOTAL_SECONDS or (len(times) < 2 and times[0] < SINGLE_RUN_SECONDS):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_matmul_rate(configuration):
    """Return the multiply-adds per second of a square matrix product."""
    dtype = np.float32 if configuration.input_format == "float32" else np.float64
    first, second = np.ones((2, MATMUL_SIZE, MATMUL_SIZE), dtype)
    rate = MATMUL_SIZE**3 / measure_min_seconds(partial(np.matmul, first, second))
    time.sleep(SPIN_WAIT_SECONDS)
    return rate


def measure_peer(name, configuration, timeout_seconds):
    """Return the seconds of each step; infinity if the fit times out.

    It runs in a worker process, since importing skada changes scikit-learn's configuration.
    """
    import skada  # noqa: F401  imported once, before the fork

    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run_jobs():
        warnings.simplefilter("ignore")
        jobs = make_peer_jobs(name, configuration, *make_problem(configuration))
        for step, function in jobs.items():
            sender.send((step, measure_min_seconds(function)))

    child = multiprocessing.get_context("fork").Process(target=run_jobs)
    child.start()
    child.join(timeout_seconds)
    has_timed_out = child.is_alive()
    child.kill()
    seconds = {}
    while receiver.poll():
        seconds.update([receiver.recv()])
    return seconds or ({"fit": np.inf} if has_timed_out else {})


def measure_thread_speedup(function):
    """The time on one thread over that on two. The runs alternate, since a host's speed drifts."""
    times = {1: [], 2: []}
    while len(times[1]) < THREAD_TEST_ROUNDS and sum(times[1]) < 2 * SINGLE_RUN_SECONDS:
        for thread_count, seconds in times.items():
            with threadpool_limits(thread_count):
                seconds.append(timeit.timeit(function, number=1))
    return min(times[1]) / min(times[2])


def iter_records(names, label, peer_pool):
    """Yield the `COLUMNS` of each job in the configuration `label`."""
    configuration = CONFIGURATIONS[label]
    problem, rate = make_problem(configuration), measure_matmul_rate(configuration)
    for name in names:
        timings, peer_seconds = [], {}
        try:
            for step, function, cost in iter_kta_jobs(name, configuration, *problem):
                seconds, speedup = measure_min_seconds(function), np.nan
                if step in ("", "fit") and seconds > MIN_THREAD_TEST_SECONDS:
                    speedup = measure_thread_speedup(function)
                timings.append((step, seconds, cost, speedup))
        except ValueError as error:
            print(f"{name}, {label}: ValueError: {error}", file=sys.stderr)
        if timings and peer_pool and has_peer(name, configuration):
            total_seconds = sum(timing[1] for timing in timings)
            timeout_seconds = PEER_STARTUP_SECONDS + MAX_PEER_SLOWDOWN * total_seconds
            future = peer_pool.submit(measure_peer, name, configuration, timeout_seconds)
            peer_seconds = future.result()
        for step, seconds, cost, speedup in timings:
            job, peer = f"`{name}` {step}".strip(), peer_seconds.get(step, np.nan)
            yield job, label, 1e3 * seconds, 1e3 * cost / rate, peer, speedup


def format_number(value):
    if not np.isfinite(value):
        return "timeout" if value > 0 else ""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def print_tables(results):
    results = results.sort_values("job", key=lambda jobs: jobs.str.lower(), ignore_index=True)
    results["speedup"] = 1e3 * results.peer_seconds / results.ms
    results["ratio"] = (results.ms / results.products).where(results.peer_seconds.isna())
    for title, column in [
        ("Milliseconds", "ms"),
        ("Speedup over the peer", "speedup"),
        ("Speedup of two threads over one", "thread_speedup"),
    ]:
        table = results.pivot_table(column, "job", "configuration", sort=False)
        labels = [label for label in CONFIGURATIONS if label in table]
        print_frame(title, table[labels].map(format_number), "Job")
    slowest = results[results.ms > MIN_RANKED_MILLISECONDS].nlargest(RANKED_JOB_COUNT, "ratio")
    slowest.index = slowest.job + ", " + slowest.configuration
    title = f"Largest ratios to the matrix product, of jobs over {MIN_RANKED_MILLISECONDS} ms"
    print_frame(title, slowest[["ms", "products", "ratio"]].map(format_number), "Job")


def write_summary(results):
    """Each fit's time, and Amdahl's law for its median speedup on two threads."""
    fits = results[~results.job.str.endswith(("predict", "transform"))]
    fits = fits.assign(job=fits.job.str.removesuffix(" fit"))
    seconds = fits.pivot_table("ms", "job", "configuration") / 1e3
    table = seconds.reindex(columns=PUBLISHED_CONFIGURATIONS).map(format_number)
    table = table.rename(columns=PUBLISHED_CONFIGURATIONS)
    speedups = fits.dropna(subset="thread_speedup").groupby("job").thread_speedup
    serial_fraction = (2 / speedups.median() - 1).clip(0, 1)
    table["Two threads"] = speedups.apply(lambda values: format_range(values, format_ratio))
    table["Serial"] = serial_fraction.map("{:.0%}".format)
    projection = 1 / (serial_fraction + (1 - serial_fraction) / PROJECTED_CORE_COUNT)
    table[f"{PROJECTED_CORE_COUNT} cores"] = projection.map(format_ratio)
    table = table.loc[serial_fraction.index].sort_index(key=lambda names: names.str.lower())
    write_frame("performance", "fits", table, "Method")


def main(arguments):
    warnings.simplefilter("ignore")
    uses_peers = "--no-peers" not in arguments
    arguments = [argument for argument in arguments if argument != "--no-peers"]
    names = [*NON_ADAPTERS, *list_adapters()]
    if unknown := set(arguments) - {*names, *CONFIGURATIONS}:
        sys.exit(f"Unknown names or configurations: {sorted(unknown)}")
    names = [name for name in names if name in arguments] or names
    records = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer_pool:
        for label in [label for label in CONFIGURATIONS if label in arguments] or CONFIGURATIONS:
            records += iter_records(names, label, peer_pool if uses_peers else None)
    results = pd.DataFrame(records, columns=COLUMNS)
    if arguments and RESULTS_PATH.exists():
        results = pd.concat([pd.read_csv(RESULTS_PATH), results])
        results = results.drop_duplicates(["job", "configuration"], keep="last")
    RESULTS_PATH.parent.mkdir(exist_ok=True)
    results.to_csv(RESULTS_PATH, index=False)
    print_tables(results)
    write_summary(results)


if __name__ == "__main__":
    main(sys.argv[1:])

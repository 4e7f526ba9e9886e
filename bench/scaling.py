"""Time and memory of large default fits. With no arguments, it writes docs/performance.md."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from measuring import measure_peak_memory
from reporting import print_frame, write_frame

import kta

SAMPLE_COUNT = 1_000_000
TEST_SAMPLE_COUNT = 100_000
METHODS = ["AutoAdapter", "SVM", "SVMMMD", "KMM", "diagnose", "mmd_test"]
CLUSTER_COUNT, FEATURE_COUNT = 40, 20
TARGET_OFFSET = 0.15  # in standard deviations of a cluster


def draw_clusters(sample_count, seed, offset):
    """Draw two classes of overlapping clusters, whose boundary takes many samples to learn."""
    centers = np.random.default_rng(0).normal(size=(CLUSTER_COUNT, FEATURE_COUNT))
    rng, scales = np.random.default_rng(seed), 0.9 ** np.arange(FEATURE_COUNT)
    cluster = rng.integers(CLUSTER_COUNT, size=sample_count)
    X = rng.normal(size=(sample_count, FEATURE_COUNT))
    X += centers[cluster]
    X *= scales
    X += offset * scales
    return X, cluster % 2


def make_problem(sample_count):
    """Return `Xs`, `ys` and `Xt`."""
    return *draw_clusters(sample_count, 1, 0), draw_clusters(sample_count, 2, TARGET_OFFSET)[0]


def draw_test_samples():
    return draw_clusters(TEST_SAMPLE_COUNT, 3, TARGET_OFFSET)


def measure_method(name, sample_count):
    """Return the table's cells."""
    (Xs, ys, Xt), method = make_problem(sample_count), getattr(kta, name)
    function = {
        "diagnose": lambda: method(Xs, ys, Xt),
        "mmd_test": lambda: method(Xs, Xt, n_permutations=199),
        "KernelPCA": lambda: method().fit(Xs),
    }.get(name, lambda: method().adapt(Xs, ys, Xt))
    start = time.perf_counter()
    result, mebibytes = measure_peak_memory(function)
    cells = {"Seconds": f"{time.perf_counter() - start:,.1f}", "Peak MB": f"{mebibytes:,.0f}"}
    if hasattr(result, "score"):
        cells["Accuracy"] = f"{100 * result.score(*draw_test_samples()):.1f}"
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS)
    parser.add_argument("--samples", type=int, default=SAMPLE_COUNT, help="in each domain")
    options = parser.parse_args()
    # A new process holds no memory that another method allocated.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = pool.map(partial(measure_method, sample_count=options.samples), options.methods)
        table = pd.DataFrame(rows, [f"`{name}`" for name in options.methods]).fillna("")
    if options == parser.parse_args([]):
        write_frame("performance", "scaling", table, "Method")
    else:
        print_frame(f"{options.samples:,} samples in each domain", table, "Method")


if __name__ == "__main__":
    main()

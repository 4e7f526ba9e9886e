"""The time and accuracy of each method on both sides of its switch to landmarks.

Usage: python bench/switches.py [methods]. With no arguments, it writes a summary to
docs/performance.md.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from reporting import format_range, format_ratio, print_header, print_row, write_frame
from sweep import measure_min_seconds
from switch_by_cost import measure_cost_switch

import kta
from kta._solvers.kernel_pca import estimate_max_exact_samples
from kta.kernels import Kernel

CLASS_COUNTS = 2, 10, 100
FEATURE_COUNT, LATENT_DIMENSION, TEST_ROW_COUNT = 20, 12, 10_000
COMPONENT_COUNT = 20
COLUMNS = ["Method", "Classes", "Rows", "Seconds", "Time ratio", "Accuracy", "Change in points"]
KPCA_SIZE = estimate_max_exact_samples(Kernel(), np.ones((1, FEATURE_COUNT)), COMPONENT_COUNT)
# A method, the most samples of each domain that it fits exactly, and the feature count.
SWITCHES = {
    "AutoAdapter": (kta.AutoAdapter(), {2: 4000, 10: 4000, 100: 9000}, FEATURE_COUNT),
    "AutoAdapter, 100 features": (kta.AutoAdapter(), {2: 7000, 10: 7000, 100: 9000}, 100),
    "diagnose": (kta.diagnose, 500, FEATURE_COUNT),
    "mmd_test": (lambda Xs, _, Xt: kta.mmd_test(Xs, Xt), 3500, FEATURE_COUNT),
    "ARSVM, graph": (kta.ARSVM(), 350, FEATURE_COUNT),
    "KPCATL": (kta.KPCATL(n_components=COMPONENT_COUNT), KPCA_SIZE, FEATURE_COUNT),
    "SurrogateKernel": (kta.SurrogateKernel(), 1000, FEATURE_COUNT),
    "TCA": (kta.TCA(), 2250, FEATURE_COUNT),
    "JDA": (kta.JDA(), 1600, FEATURE_COUNT),
    "SinkhornOT": (kta.SinkhornOT(), 5000, FEATURE_COUNT),
    "SFClassifier": (kta.SFClassifier(), 5000, FEATURE_COUNT),
    "KMM": (kta.KMM(), 4000, FEATURE_COUNT),
}
COST_SWITCHES = {"SVM": kta.SVM, "ARSVM": kta.ARSVM}
SLOW_CASES = {("ARSVM", 100)}  # omitted, since each fit takes minutes


def make_domains(row_count, feature_count, class_count):
    """A source, a scaled and translated target, and test samples: two clusters for each class."""
    rng = np.random.default_rng(5)
    centers = rng.normal(0, 1 + 0.1 * np.log2(class_count), (2 * class_count, LATENT_DIMENSION))
    mixing = rng.normal(0, 0.3, (LATENT_DIMENSION, feature_count))

    def draw_samples(count, shift):
        clusters = np.arange(count) % len(centers)
        latent = centers[clusters] + rng.standard_t(8, (count, LATENT_DIMENSION))
        X = ((1 + 0.1 * shift) * latent + 0.3 * shift) @ mixing
        return X + rng.normal(0, 0.3, X.shape), clusters % class_count

    return draw_samples(row_count, 0), draw_samples(row_count, 1), draw_samples(TEST_ROW_COUNT, 1)


def measure_fixed_switch(method, sizes, feature_count, class_count):
    """The row count, and the seconds and accuracy with it and with one more row in each domain."""
    size = sizes[class_count] if isinstance(sizes, dict) else sizes
    (Xs, ys), (Xt, _), test = make_domains(size + 1, feature_count, class_count)
    fit, results = getattr(method, "adapt", method), []
    for count in (size, size + 1):
        seconds = measure_min_seconds(partial(fit, Xs[:count], ys[:count], Xt[:count]))
        results.append((seconds, method.score(*test) if hasattr(method, "score") else np.nan))
    return size, *results


def iter_records(name):
    for class_count in CLASS_COUNTS:
        if (name, class_count) in SLOW_CASES:
            continue
        if name in COST_SWITCHES:
            result = measure_cost_switch(COST_SWITCHES[name], class_count)
        else:
            result = measure_fixed_switch(*SWITCHES[name], class_count)
        size, (seconds, accuracy), (next_seconds, next_accuracy) = result
        change = 100 * (next_accuracy - accuracy)
        yield name, class_count, size, seconds, next_seconds / seconds, 100 * accuracy, change


def write_summary(records):
    groups = pd.DataFrame(records, columns=COLUMNS).groupby("Method", sort=False)
    table = pd.DataFrame(
        {
            "Time": groups["Time ratio"].apply(format_range, format_ratio),
            "Accuracy, in points": groups["Change in points"].apply(
                lambda values: format_range(values.dropna(), "{:+z.1f}".format)
            ),
        }
    )
    write_frame("performance", "switches", table, "Method")


def main(names):
    warnings.simplefilter("ignore")
    print_header(COLUMNS)
    records = []
    for name in names or [*SWITCHES, *COST_SWITCHES]:
        for record in iter_records(name):
            print_row([*record[:3], *map("{:.2f}".format, record[3:])])
            records.append(record)
    if not names:
        write_summary(records)


if __name__ == "__main__":
    main(sys.argv[1:])

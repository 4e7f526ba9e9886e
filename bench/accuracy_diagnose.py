"""False alarms, power and interval coverage of `diagnose`.

Usage: KTA_DATA=... python bench/accuracy_diagnose.py [false_alarms] [power] [pairs] [coverage]
With no arguments, it writes a summary to docs/accuracy.md. Each section returns its rows of that.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import tables
from reporting import format_range, print_header, print_row, write_frame
from scipy.signal import lfilter
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import kta
from kta.auto.table_shift import detect_table_shift, read_table_pair

TRIAL_COUNT = 200
SHORT_SERIES_TRIAL_COUNT = 1000  # the hardest case; 200 trials have a standard error of 1.5 points
POWER_TRIAL_COUNT = 100
MAX_HALF_ROWS = 300
LEVEL = 0.05


def draw_gaussians(rng, count, priors=(0.5, 0.5), distance=4.0, feature_count=10):
    """Unit-variance classes whose means are `distance` apart, on the first few features."""
    y = rng.choice(len(priors), count, p=priors)
    X = rng.normal(size=(count, feature_count))
    X[np.arange(count), y] += distance / np.sqrt(2)
    return X, y


def draw_independent(rng):
    return *draw_gaussians(rng, 300), draw_gaussians(rng, 300)[0]


def draw_series(rng, coefficient, length):
    noise = rng.normal(size=(2, length + 200, 5))
    Xs, Xt = lfilter([1], [1, -coefficient], noise, axis=1)[:, 200:]
    return Xs, rng.integers(2, size=length), Xt


def draw_groups(rng):
    groups = [np.repeat(np.arange(30), rng.integers(3, 18, 30)) for _ in range(2)]
    groups = [rng.permutation(codes) for codes in groups]
    Xs, Xt = (rng.normal(size=(30, 5))[g] + rng.normal(size=(len(g), 5)) for g in groups)
    return Xs, rng.integers(2, size=len(Xs)), Xt, groups


def draw_long_tail(rng):
    priors = 1 / np.arange(1, 101)
    y = rng.choice(100, (2, 1000), p=priors / priors.sum())
    Xs, Xt = rng.normal(size=(100, 20))[y] + rng.normal(size=(2, 1000, 20))
    return Xs, y[0], Xt


def draw_halves(rng, X, y):
    source, target = np.array_split(rng.permutation(len(y))[: 2 * MAX_HALF_ROWS], 2)
    return X.iloc[source], y[source], X.iloc[target]


def detect_without_labels(Xs, ys, Xt, **options):
    """The test of `diagnose`. The labels of unsorted rows only decide which kind a shift is."""
    return detect_table_shift(read_table_pair(Xs, Xt, ("Xs", "Xt")), None, **options).detection


def run_trials(draw, count, seed=0, diagnose=kta.diagnose):
    rng = np.random.default_rng(seed)
    for trial in range(count):
        Xs, ys, Xt, *groups = draw(rng)
        yield diagnose(Xs, ys, Xt, groups=groups[0] if groups else None, random_state=trial)


def load_tasks():
    for kind in ("classification", "regression"):
        yield from tables.load_table_tasks(kind)


def print_false_alarms():
    print(f"\n## False alarms at level {LEVEL}\n")
    print_header(["Rows without a shift", "Trials", "False alarms"])
    scenarios = {"independent, 300 + 300": draw_independent}
    for coefficient, length in ((0.5, 300), (0.9, 300), (0.9, 2000)):
        name = f"AR(1) at {coefficient}, {length:,} + {length:,}"
        scenarios[name] = partial(draw_series, coefficient=coefficient, length=length)
    scenarios["30 + 30 groups, with `groups=`"] = draw_groups
    scenarios["100 long-tailed classes, 1,000 + 1,000"] = draw_long_tail
    for task in load_tasks():
        draw = partial(draw_halves, X=task.Xs, y=task.ys)
        scenarios.setdefault(f"random halves of a domain of {task.family}", draw)
    rates = []
    for seed, (name, draw) in enumerate(scenarios.items()):
        count = SHORT_SERIES_TRIAL_COUNT if name.startswith("AR(1) at 0.9, 300") else TRIAL_COUNT
        alarms = [r.shift != "none" for r in run_trials(draw, count, seed, detect_without_labels)]
        rates.append(np.mean(alarms))
        print_row([name, count, f"{rates[-1]:.1%}"])
    name = f"False alarms on {len(rates)} kinds of rows, including time series and groups"
    return {name: format_range(rates, "{:.1%}".format)}


def draw_shifted_column(rng):
    (Xs, ys), (Xt, _) = (draw_gaussians(rng, 1000, feature_count=100) for _ in range(2))
    Xt[:, -1] += 0.5
    return Xs, ys, Xt


def draw_label_shift(rng, cluster_size=0):
    Xt = draw_gaussians(rng, 1000, (0.8, 0.2))[0]
    Xt[rng.permutation(1000)[:cluster_size], 2:] += 6 / np.sqrt(8)
    return *draw_gaussians(rng, 1000), Xt


def print_power():
    print(f"\n## Verdicts at 1,000 + 1,000 rows, in {POWER_TRIAL_COUNT} trials\n")
    results = list(run_trials(draw_shifted_column, POWER_TRIAL_COUNT))
    rate = np.mean([r.shift == "features" and next(iter(r.column_shifts)) == 99 for r in results])
    rows = {"One of 100 columns moved by half a standard deviation, ranked first": f"{rate:.0%}"}
    for size in (0, 20, 50):
        expected = "features" if size else "shares"
        results = run_trials(partial(draw_label_shift, cluster_size=size), POWER_TRIAL_COUNT)
        name = (
            f"A new cluster of {size / 1000:.0%} detected beside it"
            if size
            else "Label shift recognized"
        )
        rows[name] = f"{np.mean([r.shift == expected for r in results]):.0%}"
    print_header(["Outcome", "Rate"])
    for row in rows.items():
        print_row(row)
    return rows


def compute_domain_auc(Xs, Xt):
    X = pd.concat([Xs, Xt], ignore_index=True)
    for name in X.select_dtypes(exclude="number"):
        frequent = X[name].value_counts().index[:250]
        X[name] = X[name].where(X[name].isin(frequent)).astype("category")
    X = X.dropna(axis=1, how="all")
    is_target = np.arange(len(X)) >= len(Xs)
    model = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    scores = cross_val_predict(model, X, is_target, cv=3, method="decision_function")
    return roc_auc_score(is_target, scores)


def print_pairs():
    print("\n## Pairs of raw tables\n")
    tasks = list(load_tasks())
    missed = [task for task in tasks if kta.diagnose(task.Xs, task.ys, task.Xt).shift == "none"]
    print(f"A shift is reported in {len(tasks) - len(missed)} of {len(tasks)} pairs.")
    for task in missed:
        auc = compute_domain_auc(task.Xs, task.Xt)
        print(f"None in {task.family} {task.name}, which boosting separates at AUC {auc:.2f}.")
    return {"Shift detected between real domains": f"{len(tasks) - len(missed)}/{len(tasks)}"}


def print_coverage():
    print(f"\n## 90% intervals of the priors at 500 + 500 rows, in {TRIAL_COUNT} trials\n")
    print_header(["Target priors", "Class distance", "Coverage", "Median width", "Identifiable"])
    coverages = []
    for priors in ((0.8, 0.2), (0.6, 0.3, 0.1, 0.0)):
        for distance in (0.5, 1.0, 4.0):

            def draw(rng, priors=priors, distance=distance):
                uniform = np.full(len(priors), 1 / len(priors))
                target = draw_gaussians(rng, 500, priors, distance)[0]
                return *draw_gaussians(rng, 500, uniform, distance), target

            results = list(run_trials(draw, TRIAL_COUNT))
            low, high = np.array([result.class_share_intervals for result in results]).T
            expected = np.array(priors)[:, None]
            coverage = np.mean((low <= expected + 1e-9) & (expected <= high))
            rate = np.mean([result.class_shares_identifiable for result in results])
            cells = f"{coverage:.1%}", f"{np.median(high - low):.2f}", f"{rate:.0%}"
            print_row([", ".join(map(str, priors)), distance, *cells])
            coverages.append(coverage)
    name = "Coverage of the 90% intervals of the class priors"
    return {name: format_range(coverages, "{:.0%}".format)}


SECTIONS = {
    "false_alarms": print_false_alarms,
    "power": print_power,
    "pairs": print_pairs,
    "coverage": print_coverage,
}

if __name__ == "__main__":
    summary = {}
    for section in sys.argv[1:] or SECTIONS:
        summary |= SECTIONS[section]()
    if not sys.argv[1:]:
        write_frame("accuracy", "diagnose", pd.Series(summary).to_frame("Rate"), "Outcome")

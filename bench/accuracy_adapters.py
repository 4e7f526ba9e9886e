"""Target accuracy of the adapters. With no arguments, it writes their table in docs/accuracy.md.

Scores are merged into a JSON file. A task is refitted only if the package has changed since its
score was stored. The scores of `SVM` are reused unless it is named.
"""

import argparse
import hashlib
import os
import sys
import time
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import tasks
from methods import PEERS, list_classification_adapters, predict_target
from reporting import format_cells, print_frame, write_frame
from score_store import get_code_version, merge_scores, read_scores
from threadpoolctl import threadpool_limits

REFERENCE = "SVM"
# accuracy_auto.py scores the first. Without target labels, the others are `SVM`.
OMITTED_ADAPTERS = {"AutoAdapter", "FeatureAugmentation", "TrAdaBoost"}
MOONS_DEGREES = (0, 30, 50, 70)
SCENARIO_TITLES = {
    "suite": "Vectors",
    "rare": "With rare classes",
    "halves": "No shift",
    "halves_rare": "Label shift only",
    "label_shift": "Label shift only, digit pairs",
    "class_swap": "Class swaps",
    "moons": "Rotated moons",
}
PUBLISHED_SCENARIOS = ["suite", "rare", "class_swap", "moons"]
SUITE_TRANSFORMS = {
    "suite": iter,
    "rare": lambda suite: map(tasks.make_classes_rare, suite),
    "halves": tasks.split_sources,
    "halves_rare": lambda suite: map(tasks.make_classes_rare, tasks.split_sources(suite)),
}


@cache
def load_cached_suite(seed, cache_directory):
    definition_hash = hashlib.sha256(Path(tasks.__file__).read_bytes()).hexdigest()[:12]
    path = cache_directory / f"suite-{seed}-{definition_hash}.joblib"
    if not path.exists():
        temporary_path = path.with_suffix(f".{os.getpid()}")
        joblib.dump(list(tasks.load_suite(seed)), temporary_path)
        temporary_path.replace(path)
    return joblib.load(path, mmap_mode="r")


def load_scenario(scenario, seed, first_only, cache_directory):
    """Return the tasks of `scenario`. Outside the suite, each task is a family of its own."""
    if scenario in SUITE_TRANSFORMS:
        suite = load_cached_suite(seed, cache_directory)
        suite = tasks.select_first_tasks(suite) if first_only else suite
        return list(SUITE_TRANSFORMS[scenario](suite))
    small_tasks = {
        "label_shift": tasks.load_label_shift_tasks(seed),
        "class_swap": tasks.load_class_swap_tasks(),
        "moons": (tasks.make_rotated_moons(degrees, seed) for degrees in MOONS_DEGREES),
    }[scenario]
    return [task._replace(family=task.name) for task in small_tasks]


def score_task(method, task):
    """Return the target accuracy in %, NaN if the method raises `ValueError`, and the CPU time."""
    Xs, ys, Xt = np.array(task.Xs), np.array(task.ys), np.array(task.Xt)
    start = time.process_time()
    try:
        accuracy = 100 * np.mean(predict_target(method, Xs, ys, Xt) == task.yt)
    except ValueError as error:
        print(f"{method} on {task.family} {task.name}: {error}", file=sys.stderr)
        accuracy = np.nan
    return {"accuracy": accuracy, "seconds": time.process_time() - start}


def update_scores(method, scenario, scenario_tasks, options, version):
    """Fit `method` on the tasks that have no current score, and store the new scores."""
    key = {"method": method, "scenario": scenario, "seed": options.seed}
    is_reusable = method in PEERS or method not in options.methods
    conditions = key if is_reusable else key | {"source_hash": version["source_hash"]}
    stored = read_scores(options.scores)
    stored = stored[(stored[list(conditions)] == pd.Series(conditions)).all(axis=1)]
    scored = set(zip(stored.family, stored.task, strict=True))
    records = [
        key | {"family": task.family, "task": task.name} | score_task(method, task) | version
        for task in scenario_tasks
        if (task.family, task.name) not in scored
    ]
    if records:
        merge_scores(options.scores, records)


def compute_family_means(scores, scenario, seed, scenario_tasks, column="accuracy"):
    """Return a frame of methods by families, with NaN where a task of the family has no score."""
    index = pd.MultiIndex.from_tuples([(task.family, task.name) for task in scenario_tasks])
    scores = scores[(scores.scenario == scenario) & (scores.seed == seed)]
    by_task = scores.pivot(index=["family", "task"], columns="method", values=column)
    return by_task.reindex(index).groupby(level=0, sort=False).mean(skipna=False).T


def print_tables(methods, tasks_by_scenario, options):
    """Print each scenario by family, then each method's differences from `REFERENCE`."""
    scores, summary = read_scores(options.scores), {}
    for scenario, scenario_tasks in tasks_by_scenario.items():
        selection = scenario, options.seed, scenario_tasks
        accuracy = compute_family_means(scores, *selection).reindex(methods)
        mean = accuracy.mean(axis=1, skipna=False)
        difference = accuracy - accuracy.loc[REFERENCE]
        table = format_cells(accuracy.rename(columns=lambda name: name.split("_")[0]), ".1f")
        table.insert(0, "Mean", format_cells(mean, ".1f"))
        seconds = compute_family_means(scores, *selection, "seconds").mean(axis=1, skipna=False)
        table["Seconds"] = format_cells(seconds.reindex(methods), ".2g")
        if options.baseline:
            baseline = compute_family_means(read_scores(options.baseline), *selection)
            change = mean - baseline.mean(axis=1, skipna=False).reindex(methods)
            table["Change from baseline"] = format_cells(change, "+z.1f")
        order = mean[accuracy.notna().any(axis=1)].sort_values(ascending=False).index
        print_frame(SCENARIO_TITLES[scenario], table.loc[order], "Method")
        summary[SCENARIO_TITLES[scenario]] = difference.mean(axis=1, skipna=False)
        if scenario == "rare":
            summary["Its worst family"] = difference.min(axis=1, skipna=False)
    table = format_cells(pd.DataFrame(summary).drop(REFERENCE).dropna(how="all"), "+z.1f")
    print_frame(f"Mean difference from `{REFERENCE}`, in points", table, "Method")


def write_means(methods, tasks_by_scenario, options):
    scores, columns = read_scores(options.scores), {}
    for scenario, scenario_tasks in tasks_by_scenario.items():
        accuracy = compute_family_means(scores, scenario, options.seed, scenario_tasks)
        columns[SCENARIO_TITLES[scenario]] = accuracy.loc[methods].mean(axis=1, skipna=False)
    table = pd.DataFrame(columns).sort_values(SCENARIO_TITLES["suite"], ascending=False)
    write_frame("accuracy", "methods", format_cells(table, ".1f"), "Method")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("methods", nargs="*", help="such as CORAL, 'TCA(mu=10)' or skada.CORAL; default: all")
    add("--scenarios", nargs="+", choices=SCENARIO_TITLES, default=PUBLISHED_SCENARIOS)
    add("--first", action="store_true", help="use only the first task of each family")
    add("--seed", type=int, default=0, help="the seed that draws the tasks' samples")
    add("--scores", type=Path, default=Path("build/accuracy/adapters.json"), help="the JSON file")
    add("--baseline", type=Path, help="the JSON file of another version, to compare with")
    add("--no-fit", action="store_true", help="only print the stored scores")
    options = parser.parse_args()
    options.is_published = options == parser.parse_args([])
    adapters = [name for name in list_classification_adapters() if name not in OMITTED_ADAPTERS]
    options.methods = options.methods or [*adapters, *PEERS]
    return options


def main():
    options, version = parse_arguments(), get_code_version()
    options.scores.parent.mkdir(parents=True, exist_ok=True)
    methods = list(dict.fromkeys([REFERENCE, *options.methods]))
    tasks_by_scenario = {
        scenario: load_scenario(scenario, options.seed, options.first, options.scores.parent)
        for scenario in options.scenarios
    }
    if not options.no_fit:
        with threadpool_limits(1):
            for method in methods:
                for scenario, scenario_tasks in tasks_by_scenario.items():
                    update_scores(method, scenario, scenario_tasks, options, version)
    print_tables(methods, tasks_by_scenario, options)
    if options.is_published:
        write_means(methods, tasks_by_scenario, options)


if __name__ == "__main__":
    main()

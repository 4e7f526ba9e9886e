"""The target accuracy of the candidate that each scorer selects.

Usage: python bench/accuracy_selection.py [seed]
"""

import sys
from collections import defaultdict
from itertools import islice

import numpy as np
import pandas as pd
import tasks
from reporting import format_cells, print_frame
from sklearn.model_selection import ParameterGrid

import kta
from kta.kernels import compute_median_gamma
from kta.selection import AdaptationSearch, DomainKFold
from kta.selection.search import SCORERS

SAMPLE_COUNT = 300  # per domain
TASKS_PER_FAMILY = 2
LABEL_COUNTS = (20, 50)
DEFAULT_SEED = 1  # the entropy and MMD formulas were chosen on seed 0


def make_grids(gamma):
    return {
        kta.SVMMMD: {"C": [1, 0.1, 10], "gamma": [gamma, gamma / 8, gamma * 8]},
        kta.TCA: {"n_components": [2, 8, 40], "gamma": [gamma, gamma * 8]},
    }


def cross_validate_scorers(model, problem):
    """Return the mean score of each scorer. They share one fit of each fold."""
    X, y, domain = kta.stack(*problem)
    scores = []
    for train, test in DomainKFold().split(X, y, sample_domain=domain):
        model.fit(X[train], y[train], sample_domain=domain[train])
        held_out = model, X[test], y[test]
        scores.append([cls()(*held_out, sample_domain=domain[test]) for cls in SCORERS.values()])
    return np.mean(scores, axis=0)


def summarize_choices(accuracies, indices):
    chosen = {name: accuracies[index] for name, index in indices.items()}
    return chosen | {"At random": np.mean(accuracies), "Best": max(accuracies)}


def select_without_labels(cls, grid, problem, task):
    models = [cls(**params) for params in ParameterGrid(grid)]
    accuracies = [model.adapt(*problem).score(task.Xt, task.yt) for model in models]
    scores = [cross_validate_scorers(model, problem) for model in models]
    return summarize_choices(accuracies, dict(zip(SCORERS, np.argmax(scores, axis=0), strict=True)))


def select_with_labels(cls, grid, problem, task, label_count):
    """Every candidate is fitted with the labels, and is scored on the other target samples."""
    y_target = np.full(len(problem[2]), np.nan)
    y_target[:label_count] = task.yt[:label_count]
    test_samples = task.Xt[label_count:], task.yt[label_count:]
    accuracies = [
        cls(**params).adapt(*problem, y_target=y_target).score(*test_samples)
        for params in ParameterGrid(grid)
    ]
    search = AdaptationSearch(cls(), grid).adapt(*problem, y_target=y_target)
    label_free_index = np.nanargmax(search.cv_results_["mean_label_free_score"])
    return summarize_choices(
        accuracies, {"Target labels": search.best_index_, "reverse": label_free_index}
    )


def main(seed):
    records = defaultdict(list)
    for family in tasks.FAMILIES:
        for task in islice(tasks.load_family(family, seed), TASKS_PER_FAMILY):
            problem = [array[:SAMPLE_COUNT] for array in (task.Xs, task.ys, task.Xt)]
            grids = make_grids(compute_median_gamma(np.vstack(problem[::2])))
            results = {
                f"`{cls.__name__}`": select_without_labels(cls, grid, problem, task)
                for cls, grid in grids.items()
            }
            for count in LABEL_COUNTS:
                results[f"`SVMMMD`, {count} labels"] = select_with_labels(
                    kta.SVMMMD, grids[kta.SVMMMD], problem, task, count
                )
            for title, accuracies in results.items():
                records[title].append({"family": family} | accuracies)
    for title, rows in records.items():
        table = 100 * pd.DataFrame(rows).groupby("family", sort=False).mean()
        table.loc["Mean"] = table.mean()
        print_frame(title, format_cells(table, ".1f"), "Family")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_SEED)

"""The label-shift correction on its own.

The adapter is the simplest that matches a moment: it translates the target onto the mean of the
reweighted source, and predicts with `kta.SVM`.
"""

import argparse
import time
from itertools import permutations

import numpy as np
import pandas as pd
import tasks
from reporting import format_cells, print_frame
from sklearn.datasets import load_digits

import kta
from kta.base import Domain
from kta.base.class_priors import compute_training_weight, resolve_class_priors, reweight_source

RULES = ("source", "estimate", "auto")
DIGIT_SWAP_COUNT = 40


def load_digit_swaps(seed):
    """Yield class swaps of random triples of digits."""
    X, y = load_digits(return_X_y=True)
    is_even = np.arange(len(y)) % 2 == 0
    triples = np.random.default_rng(seed).permutation(list(permutations(range(10), 3)))
    for shared, old, new in triples[:DIGIT_SWAP_COUNT]:
        source, target = np.isin(y, (shared, old)) & is_even, np.isin(y, (shared, new)) & ~is_even
        labels = 1 * (y != shared)
        yield tasks.Task("digits", "", X[source], labels[source], X[target], labels[target])


def score_task(task):
    """Return the accuracy in %, the error of the priors for each rule, and the time of "auto"."""
    source = Domain.from_weights(task.Xs, task.ys, None, "X_source")
    target = Domain.from_weights(task.Xt, None, None, "X_target")
    true_priors = np.mean(task.yt[:, None] == source.classes, axis=0)
    scores = {"SVM": 100 * kta.SVM().fit(task.Xs, task.ys).score(task.Xt, task.yt)}
    for rule in RULES:
        start = time.process_time()
        priors = resolve_class_priors(rule, source, target)
        scores["milliseconds"] = 1000 * (time.process_time() - start)
        model = kta.SVM().fit(
            task.Xs, task.ys, sample_weight=compute_training_weight(source, priors)
        )
        offset = reweight_source(source, priors).mean - target.mean
        scores[rule] = 100 * model.score(task.Xt + offset, task.yt)
        scores[f"{rule} error"] = np.abs(priors - true_priors).sum() / 2
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    suite = list(tasks.load_suite(seed))
    scenarios = {
        "Natural shifts": suite,
        "Natural shifts with label shift": map(tasks.make_classes_rare, suite),
        "Label shift only": map(tasks.make_classes_rare, tasks.split_sources(suite)),
        "Label shift only, digit pairs": tasks.load_label_shift_tasks(seed),
        "Class swaps": tasks.load_class_swap_tasks(),
        "Class swaps, random digits": load_digit_swaps(seed),
    }
    scores = pd.DataFrame(
        {"scenario": scenario, "family": task.family} | score_task(task)
        for scenario, scenario_tasks in scenarios.items()
        for task in scenario_tasks
    )
    by_family = scores.groupby(["scenario", "family"], sort=False).mean()
    means = by_family.groupby("scenario", sort=False).mean()
    gains = by_family["auto"] - by_family["SVM"]
    accuracy = format_cells(means[["SVM", *RULES]], ".1f")
    accuracy["auto - SVM, worst family"] = (
        gains.groupby("scenario").idxmin().map(lambda key: f"{gains[key]:+.1f} ({key[1]})")
    )
    print_frame("Accuracy", accuracy, "Scenario")
    errors = means[[f"{rule} error" for rule in RULES]]
    print_frame("Total variation from the true priors", format_cells(errors, ".2f"), "Scenario")
    print_frame('Time of "auto"', format_cells(means[["milliseconds"]], ".0f"), "Scenario")


if __name__ == "__main__":
    main()

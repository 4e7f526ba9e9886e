"""The Auto estimators against the reference. With no arguments, it writes docs/accuracy.md."""

import sys

import pandas as pd
import shifts
import tasks
from auto_scoring import (
    LABEL_COUNT,
    SUITES,
    compare_predictions,
    fit_with_labels,
    parse_arguments,
    predict_cached_reference,
    print_family_means,
    summarize_classification,
    summarize_regression,
)
from reference import build_boosting_pipeline
from reporting import format_cells, write_frame

import kta


def score_defaults(suite, label_count=0, is_regression=False):
    """The reference gets the same labels, and the labeled samples are not scored."""
    for task in suite:
        model = fit_with_labels(task, label_count, is_regression)
        baseline = predict_cached_reference(task, is_regression, label_count)
        unlabeled = (array[label_count:] for array in (task.Xt, task.yt, baseline))
        yield {"family": task.family, **compare_predictions(model, *unlabeled)}


def score_own_estimator(suite):
    """Here the baseline is the pipeline itself."""
    for task in suite:
        model = kta.AutoAdapter(build_boosting_pipeline(task.Xs)).adapt(task.Xs, task.ys, task.Xt)
        baseline = model.estimator_.predict_proba(task.Xt)
        yield {"family": task.family, **compare_predictions(model, task.Xt, task.yt, baseline)}


def select_closed_set(suite):
    """The tasks whose target has no class that the source lacks."""
    return (task for task in suite if set(task.yt) <= set(task.ys))


def score_suite(name, label_count=0):
    return lambda seed: score_defaults(SUITES[name](seed), label_count, name == "regression")


# The title of each section, and the function that yields its records for a seed.
SECTIONS = {
    "held_out": (
        "Held-out shifts",
        lambda _: score_defaults(select_closed_set(shifts.load_shifts("held_out"))),
    ),
    "tables": ("Tables", score_suite("tables")),
    "vectors": ("Vectors", score_suite("vectors")),
    "rare": (
        "Vectors, rare classes",
        lambda seed: score_defaults(map(tasks.make_classes_rare, tasks.load_suite(seed))),
    ),
    "no_shift": (
        "Vectors, no shift",
        lambda seed: score_defaults(select_closed_set(tasks.split_sources(tasks.load_suite(seed)))),
    ),
    "class_swap": ("Class swaps", lambda _: score_defaults(tasks.load_class_swap_tasks())),
    "estimator": ("Tables, `estimator=`", lambda seed: score_own_estimator(SUITES["tables"](seed))),
    "tables_labels": (f"Tables, {LABEL_COUNT} labels", score_suite("tables", LABEL_COUNT)),
    "vectors_labels": (f"Vectors, {LABEL_COUNT} labels", score_suite("vectors", LABEL_COUNT)),
    "regression": ("0", score_suite("regression")),
    "regression_labels": (str(LABEL_COUNT), score_suite("regression", LABEL_COUNT)),
}


def write_tables(records):
    classification, regression = {}, {}
    for name, (title, _) in SECTIONS.items():
        if name.startswith("regression"):
            regression[title] = summarize_regression(records[name])
        else:
            classification[title] = summarize_classification(records[name])
    write_frame("accuracy", "scenarios", pd.DataFrame(classification).T, "Scenario")
    write_frame("accuracy", "regression", pd.DataFrame(regression).T, "Target labels")

    unlabeled, labeled = (
        pd.DataFrame(records[f"tables{suffix}"] + records[f"vectors{suffix}"])
        .groupby("family", sort=False)
        .mean()
        for suffix in ("", "_labels")
    )
    columns = {
        "Reference": format_cells(unlabeled["baseline"], ".1f"),
        "Change": format_cells(unlabeled["change in accuracy"], "+z.1f"),
        f"Change at {LABEL_COUNT} labels": format_cells(labeled["change in accuracy"], "+z.1f"),
    }
    write_frame("accuracy", "families", pd.DataFrame(columns), "Data set")


def main():
    arguments, records = parse_arguments(__doc__, SECTIONS), {}
    for name in arguments.sections:
        records[name] = [record for seed in arguments.seeds for record in SECTIONS[name][1](seed)]
        print_family_means(name, records[name])
    if not sys.argv[1:]:
        write_tables(records)


if __name__ == "__main__":
    main()

"""Scoring the Auto estimators against the reference, shared by their accuracy scripts."""

import argparse

import joblib
import numpy as np
import pandas as pd
import sklearn
import tables
import tasks
from reference import predict_reference
from reporting import format_range, print_frame
from sklearn.metrics import roc_auc_score

import kta

LABEL_COUNT = 30
CALIBRATION_BIN_COUNT = 10
MIN_PROBABILITY = 1e-6  # bounds the log loss of one sample
CLASSIFICATION_METRICS = ["accuracy", "AUC", "log loss", "calibration error"]

SUITES = {
    "tables": lambda seed: tables.load_table_tasks("classification", seed),
    "vectors": tasks.load_suite,
    "regression": lambda seed: tables.load_table_tasks("regression", seed),
}

# The reference does not depend on kta, and takes as long.
predict_cached_reference = joblib.Memory(
    f"build/accuracy/sklearn-{sklearn.__version__}", verbose=0
).cache(predict_reference)


def parse_arguments(description, sections):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sections", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1], help="0 was tuned on")
    return parser.parse_args()


def fit_with_labels(task, label_count, is_regression=False):
    """The samples of every task are shuffled, so the first ones are a random choice to label."""
    y_target = task.yt.astype(object)
    y_target[label_count:] = None
    model = kta.AutoRegressor() if is_regression else kta.AutoAdapter()
    return model.adapt(task.Xs, task.ys, task.Xt, y_target=y_target)


def score_probabilities(probabilities, labels):
    """The `CLASSIFICATION_METRICS`, in percent but for the log loss. `labels` index the columns."""
    is_correct, confidence = probabilities.argmax(axis=1) == labels, probabilities.max(axis=1)
    bins = np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    present = np.unique(labels)
    aucs = [roc_auc_score(labels == c, probabilities[:, c]) for c in present if len(present) > 1]
    likelihoods = probabilities[np.arange(len(labels)), labels]
    values = [
        100 * is_correct.mean(),
        100 * np.mean(aucs or np.nan),
        -np.log(np.maximum(likelihoods, MIN_PROBABILITY)).mean(),
        100 * np.abs(np.bincount(bins, is_correct - confidence)).sum() / len(labels),
    ]
    return pd.Series(values, CLASSIFICATION_METRICS)


def compare_predictions(model, X, y, baseline):
    """A record of the model's scores against `baseline`, and of its own estimate of them."""
    estimate, low, high = model.estimate_score(X)
    if hasattr(model, "classes_"):
        labels = np.searchsorted(model.classes_, y)
        actual, expected = (
            score_probabilities(p, labels) for p in (model.predict_proba(X), baseline)
        )
        score = actual["accuracy"] / 100
        record = {"baseline": expected["accuracy"], "kta": actual["accuracy"]}
        record |= (actual - expected).add_prefix("change in ").to_dict()
    else:
        errors, baseline_errors = model.predict(X) - y, baseline - y
        lower, upper = model.predict_interval(X).T
        score = 1 - np.mean(errors**2) / y.var()
        record = {
            "RMSE ratio": np.linalg.norm(errors) / np.linalg.norm(baseline_errors),
            "interval coverage": 100 * np.mean((lower <= y) & (y <= upper)),
        }
    return record | {
        "estimate error": 100 * abs(estimate - score),
        "estimate coverage": 100 * (low <= score <= high),
        "estimate width": 100 * (high - low),
    }


def print_family_means(title, records):
    """Print each family's mean over its tasks and seeds, and the mean of the families."""
    frame = pd.DataFrame(records)
    means = frame.groupby("family", sort=False).mean()
    means.loc["mean"] = means.mean()
    digits = {name: 3 if "loss" in name or "ratio" in name else 1 for name in means}
    print_frame(title, means.round(digits), "Family")


def summarize_classification(records):
    """The cells of one scenario in docs/accuracy.md. Means are over families."""
    frame = pd.DataFrame(records)
    means, changes = frame.groupby("family").mean().mean(), frame["change in accuracy"]
    return {
        "Baseline": f"{means['baseline']:.1f}",
        "Change": f"{means['change in accuracy']:+z.1f}",
        "Range of tasks": format_range(changes, "{:+z.0f}".format),
        "Tasks losing 5": f"{(changes < -5).sum()}/{len(frame)}",
        "Estimate's error": f"{frame['estimate error'].mean():.1f}",
        "Coverage": f"{frame['estimate coverage'].mean():.0f}%",
    }


def summarize_regression(records):
    means = pd.DataFrame(records).groupby("family").mean()
    return {
        "RMSE ratio": f"{means['RMSE ratio'].mean():.2f}",
        "Range of data sets": format_range(means["RMSE ratio"], "{:.2f}".format),
        "Interval's coverage": format_range(means["interval coverage"], "{:.0f}%".format),
    }

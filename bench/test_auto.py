"""The Auto estimators against the cost of the reference, which does not adapt."""

import pytest
import tables
from auto_scoring import LABEL_COUNT, fit_with_labels
from reference import predict_reference

FAMILIES = ["hotel_bookings", "credit_default", "weight_lifting", "bike_sharing", "cps_wages"]


def load_task(tasks, family):
    """A task of 2,000 + 2,000 samples, and whether it is a regression."""
    if family != "usps":
        is_regression = tables.load_manifest()[family]["task"] == "regression"
        return next(tables.load_table_family(family)), is_regression
    X, y, domain = tasks.load_dataset("mnist_usps")
    return tasks.Task(
        family, "", X[domain == 0], y[domain == 0], X[domain == 1], y[domain == 1]
    ), False


@pytest.mark.parametrize("contender", ["kta", "the reference"])
@pytest.mark.parametrize("family", [*FAMILIES, "usps"])
def test_adapt_and_predict(measure, tasks, contender, family):
    task, is_regression = load_task(tasks, family)
    job = f"Auto adapt and predict, {family}, {len(task.ys):,} + {len(task.yt):,}"

    def run():
        if contender == "kta":
            return fit_with_labels(task, 0, is_regression).predict(task.Xt)
        return predict_reference(task, is_regression)

    measure(job, contender, run, goal="0.5x")


@pytest.mark.parametrize("contender", ["kta", "1.5 fits without labels"])
@pytest.mark.parametrize("family", ["credit_default", "weight_lifting", "bike_sharing"])
def test_adapt_with_labels(measure, tasks, contender, family):
    task, is_regression = load_task(tasks, family)
    label_count, times = (LABEL_COUNT, 1) if contender == "kta" else (0, 1.5)
    job = f"Auto adapt with {LABEL_COUNT} labels, {family}"
    measure(
        job,
        contender,
        lambda: fit_with_labels(task, label_count, is_regression),
        goal="1x",
        times=times,
    )

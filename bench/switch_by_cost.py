"""The switch of the SVMs, which choose between an exact fit and landmarks by estimated cost.

Bisection finds a row count that "auto" fits exactly, while it fits one more row on landmarks. Each
pair of classes must have about 160,000 rows before 2,000 landmarks are cheaper, so the cases with
more classes lower the landmark count, and use data of a dimension that it can span.
"""

import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from sklearn.datasets import make_blobs, make_classification

import kta
from kta.svm import arsvm, base

CASES = {2: (20, 2000), 10: (8, 200), 100: (3, 40)}  # by class count: features, minimum landmarks
# The module that selects each estimator's kernel, and its count of samples that are always exact.
LIMITS = {kta.SVM: (base, "MAX_EXACT_SAMPLES"), kta.ARSVM: (arsvm, "MIN_LANDMARK_SAMPLES")}
TEST_ROW_COUNT = 20_000
TARGET_ROW_COUNT = 2000
NOISY_LABEL_STEP = 5
MAX_ROWS_PER_CLASS_AND_LANDMARK = 120


class KernelSelected(Exception):
    """Ends a fit before its solver."""


def is_fit_exact(fit, count):
    def raise_kernel(kernel, *_):
        raise KernelSelected(kernel)

    with ExitStack() as stack:
        for module in (base, arsvm):
            stack.enter_context(patch.object(module, "make_svm_problem", raise_kernel))
        try:
            fit(count)
        except KernelSelected as selection:
            return selection.args[0].n_landmarks is None
    raise AssertionError("The fit did not call make_svm_problem.")


def find_last_exact_count(fit, low, high):
    if is_fit_exact(fit, high):
        raise ValueError(f"The fit is still exact at {high:,} rows.")
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_fit_exact(fit, middle) else (low, middle)
    return low


def make_classes(row_count, feature_count, n_classes):
    """Two clusters a class on a hypercube, or one Gaussian a class if it has too few vertices."""
    informative_count = min(12, feature_count)
    if 2**informative_count < 2 * n_classes:
        X, y = make_blobs(row_count, feature_count, centers=n_classes, random_state=0)
        # Without noise, most pairs are separable, and the exact fit stays cheaper.
        y[::NOISY_LABEL_STEP] = np.random.default_rng(0).permutation(y[::NOISY_LABEL_STEP])
        return X, y
    return make_classification(
        row_count,
        feature_count,
        n_informative=informative_count,
        n_redundant=0,
        n_classes=n_classes,
        random_state=0,
    )


def measure_cost_switch(cls, n_classes):
    """The last exact row count, and the seconds and accuracy with it and with one more row."""
    feature_count, landmark_count = CASES[n_classes]
    row_count = TEST_ROW_COUNT + MAX_ROWS_PER_CLASS_AND_LANDMARK * n_classes * landmark_count
    X, y = make_classes(row_count, feature_count, n_classes)
    (X_test, X), (y_test, y) = (np.split(array, [TEST_ROW_COUNT]) for array in (X, y))

    def fit(count):
        return cls().adapt(X[:count], y[:count], X_test[:TARGET_ROW_COUNT])

    def measure_fit(count):
        start = time.perf_counter()
        model = fit(count)
        return time.perf_counter() - start, model.score(X_test, y_test)

    module, name = LIMITS[cls]
    limit = getattr(module, name) * landmark_count // module.DEFAULT_LANDMARK_COUNT
    with patch.multiple(module, **{name: limit}, DEFAULT_LANDMARK_COUNT=landmark_count):
        count = find_last_exact_count(fit, max(0, limit - TARGET_ROW_COUNT), len(y))
        return count, measure_fit(count), measure_fit(count + 1)

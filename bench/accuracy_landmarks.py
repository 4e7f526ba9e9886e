"""Target accuracy with and without landmarks.

Usage: python bench/accuracy_landmarks.py [adapters]. Each adapter's default landmark count is read
from the smallest default fit that uses landmarks.
"""

import sys

import numpy as np
import tasks
from methods import list_classification_adapters
from reporting import print_header, print_row
from scaling import draw_test_samples, make_problem

import kta

SAMPLE_COUNTS = 1000 * 2 ** np.arange(8)  # per domain, up to 128,000
COLUMNS = [
    *("Method", "Default landmarks", "adult, exact", "landmarks", "usps, exact", "landmarks"),
    *("Clusters per domain", "exact", "landmarks"),
]


def load_full_domains(name, preprocess):
    X, y, domain = tasks.load_dataset(name)
    X = preprocess(X)
    return X[domain == 0], y[domain == 0], X[domain == 1], y[domain == 1]


def format_accuracy(model, Xs, ys, Xt, yt, X_test=None):
    """Fit `model`, and format its accuracy on `X_test`, by default `Xt`."""
    try:
        model.adapt(Xs, ys, Xt)
    except ValueError as error:
        print(error, file=sys.stderr)
        return "too large"
    return f"{100 * model.score(Xt if X_test is None else X_test, yt):.1f}"


def find_first_landmark_fit(cls):
    """Return the first of `SAMPLE_COUNTS` at which `cls()` uses landmarks, and that model."""
    for sample_count in SAMPLE_COUNTS:
        model = cls().adapt(*make_problem(sample_count))
        if getattr(model, "n_landmarks_", None):
            return sample_count, model
    raise ValueError(f"{cls.__name__} uses no landmarks at {sample_count:,} samples per domain.")


def list_landmark_adapters():
    """The similarity classifiers are omitted: their landmarks approximate no exact fit."""
    return [
        name
        for name in list_classification_adapters()
        if (params := getattr(kta, name)().get_params()).get("n_landmarks") == "auto"
        and "similarity" not in params
    ]


def main(names):
    problems = [
        load_full_domains("adult", tasks.standardize_features),
        load_full_domains("usps", np.asarray),
    ]
    X_test, y_test = draw_test_samples()
    print_header(COLUMNS)
    for name in names:
        cls = getattr(kta, name)
        sample_count, model = find_first_landmark_fit(cls)
        cells = [
            format_accuracy(cls(n_landmarks=count), *problem)
            for problem in problems
            for count in (None, model.n_landmarks_)
        ]
        exact = format_accuracy(cls(n_landmarks=None), *make_problem(sample_count), y_test, X_test)
        cells += [f"{sample_count:,}", exact, f"{100 * model.score(X_test, y_test):.1f}"]
        print_row([f"`{name}`", f"{model.n_landmarks_:,}", *cells])


if __name__ == "__main__":
    main(sys.argv[1:] or list_landmark_adapters())

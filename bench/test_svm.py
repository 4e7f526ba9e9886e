"""The SVM and SVMMMD."""

from functools import partial
from typing import NamedTuple

import intelex
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import kta
from kta.kernels import compute_median_gamma


class Shape(NamedTuple):
    n: int
    d: int
    n_classes: int = 2
    dtype: str = "float64"

    def format_id(self):
        return f"{self.n}x{self.d}-{self.n_classes}-{self.dtype}"

    def format_label(self):
        label = f"{self.n:,} rows, d = {self.d:,}"
        label += "" if self.dtype == "float64" else f", {self.dtype}"
        return label + ("" if self.n_classes == 2 else f", {self.n_classes} classes")


SHAPES = [
    Shape(5000, 20),
    Shape(20_000, 20),
    Shape(10_000, 50),
    Shape(5000, 256),
    Shape(20_000, 256),
]
WIDE_SHAPES = [Shape(6000, 200), Shape(6000, 768, 10, "float32"), Shape(1500, 4096, 2, "float32")]
PREDICT_SHAPES = [*SHAPES, Shape(17_000, 45), WIDE_SHAPES[-1]]


def make_problem(n, d, n_classes=2, dtype="float64"):
    """Training samples, as many test samples, and the median bandwidth."""
    X, y = make_classification(2 * n, d, n_informative=12, n_classes=n_classes, random_state=0)
    X = X.astype(dtype, copy=False)
    return X[:n], y[:n], X[n:], y[n:], compute_median_gamma(X[:n])


@pytest.mark.parametrize("contender", ["kta", "intelex", "libsvm"])
@pytest.mark.parametrize("shape", SHAPES, ids=Shape.format_id)
def test_fit(measure, contender, shape):
    measure_fit(measure, contender, shape, intelex_goal="2x")


@pytest.mark.parametrize("contender", ["kta", "intelex"])
@pytest.mark.parametrize("shape", WIDE_SHAPES, ids=Shape.format_id)
def test_fit_wide(measure, contender, shape):
    measure_fit(measure, contender, shape, intelex_goal="2.5x")


def measure_fit(measure, contender, shape, intelex_goal):
    X, y, X_test, y_test, gamma = make_problem(*shape)
    job, X_test, y_test = f"`SVM.fit`, {shape.format_label()}", X_test[:1000], y_test[:1000]
    if contender == "intelex":
        measure(
            job,
            contender,
            intelex.prepare_fit,
            isolated=(X, y, X_test, gamma),
            goal=intelex_goal,
            quality=lambda predicted: f"{np.mean(predicted == y_test):.1%}",
        )
        return
    model = kta.SVM(gamma=gamma) if contender == "kta" else SVC(gamma=gamma, cache_size=4000)
    measure(
        job,
        contender,
        lambda: model.fit(X, y),
        goal="5x",
        quality=lambda model: f"{model.score(X_test, y_test):.1%}",
    )


@pytest.mark.parametrize("contender", ["kta", "intelex"])
@pytest.mark.parametrize("shape", PREDICT_SHAPES, ids=Shape.format_id)
def test_predict(measure, contender, shape):
    X, y, X_test, y_test, gamma = make_problem(*shape)
    run, isolated = intelex.prepare_predict, (X, y, X_test, gamma)
    if contender == "kta":
        run, isolated = partial(kta.SVM(gamma=gamma).fit(X, y).predict, X_test), None
    measure(
        f"`SVM.predict`, {shape.format_label()}",
        contender,
        run,
        isolated=isolated,
        goal="2x" if shape.d <= 50 else "1x",
        quality=lambda predicted: f"{np.mean(predicted == y_test):.1%}",
    )


def fit_numpy_svmmmd(Xs, ys, Xt):
    """The published method: project the mean difference out of the Gram matrix, and call libsvm."""
    X, n = np.vstack([Xs, Xt]), len(Xs)
    sample = X[:: max(1, len(X) // 500)]
    norms = np.einsum("ij,ij->i", sample, sample)
    gamma = 1 / np.median(norms[:, None] + norms - 2 * sample @ sample.T)
    Kss, Kst, Ktt = (rbf_kernel(A, B, gamma=gamma) for A, B in ((Xs, Xs), (Xs, Xt), (Xt, Xt)))
    v = Kss.mean(axis=1) - Kst.mean(axis=1)
    v /= np.sqrt(v.sum() / n - Kst.mean() + Ktt.mean())
    Kss -= np.outer(v, v)
    return SVC(kernel="precomputed", cache_size=4000).fit(Kss, ys)


@pytest.mark.parametrize("contender", ["kta", "NumPy and libsvm"])
@pytest.mark.parametrize("class_shares", ["auto", "source"])
@pytest.mark.parametrize(("n", "goal"), [(100, "1x"), (5000, "5x")])
def test_svmmmd(measure, contender, class_shares, n, goal):
    Xs, ys, Xt, _, _ = make_problem(n, 20)
    Xt = Xt + 1
    adapt = kta.SVMMMD(class_shares=class_shares).adapt if contender == "kta" else fit_numpy_svmmmd
    measure(
        f'`SVMMMD(class_shares="{class_shares}").adapt`, {n:,} + {n:,}, d = 20',
        contender,
        lambda: adapt(Xs, ys, Xt),
        goal=goal,
        quality=lambda model: f"{len(model.support_)} SVs",
    )


@pytest.mark.parametrize("contender", ["kta", "scikit-learn SVC"])
@pytest.mark.parametrize(("n", "n_classes"), [(100, 2), (2000, 2), (1000, 10)])
def test_predict_one_sample(measure, contender, n, n_classes):
    Xs, ys, Xt, _, gamma = make_problem(n, 20, n_classes)
    model = (
        kta.SVMMMD().adapt(Xs, ys, Xt + 1) if contender == "kta" else SVC(gamma=gamma).fit(Xs, ys)
    )
    job = f"`SVMMMD.predict`, one row, after {n:,} + {n:,} in {n_classes} classes"
    measure(job, contender, lambda: model.predict(Xt[:1]), goal="1x")


def test_svmmmd_memory(measure):
    Xs, ys, Xt, _, _ = make_problem(50_000, 20)
    Xt, model = Xt + 1, kta.SVMMMD()
    job = "`SVMMMD.adapt`, 50,000 + 50,000, d = 20"
    measure(job, "kta", lambda: model.adapt(Xs, ys, Xt), goal="under 1 GB")

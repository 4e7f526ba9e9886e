"""One-vs-one prediction, against a loop over the class pairs."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from kta.kernels import Kernel
from kta.svm.one_vs_one import OneVsOneModel

KERNEL = Kernel("rbf", 0.2)


def make_model(n_classes, basis_size):
    rng, pair_count = np.random.default_rng(0), n_classes * (n_classes - 1) // 2
    n_support = rng.integers(0, 30, n_classes)
    size = n_support.sum()
    return OneVsOneModel(
        support=np.arange(size),
        support_vectors=rng.normal(size=(size, 4)),
        n_support=n_support,
        dual_coef=rng.normal(size=(n_classes - 1, size)),
        intercept=rng.normal(size=pair_count),
        basis=rng.normal(size=(basis_size, 4)),
        basis_coef=rng.normal(size=(basis_size, pair_count)),
        basis_mixing=None,
        objective=np.zeros(pair_count),
        n_iter=np.zeros(pair_count, int),
    )


def compute_margins(model, X):
    """margins[s, i, j] is the margin of class i against j, and infinite where i == j."""
    n_classes = len(model.n_support)
    K, basis_K = (
        np.exp(-KERNEL.gamma * cdist(X, Y, "sqeuclidean"))
        for Y in (model.support_vectors, model.basis)
    )
    labels = np.repeat(np.arange(n_classes), model.n_support)
    margins = np.full((len(X), n_classes, n_classes), np.inf)
    for pair, (i, j) in enumerate(combinations(range(n_classes), 2)):
        coef = model.dual_coef[j - 1] * (labels == i) + model.dual_coef[i] * (labels == j)
        values = K @ coef + basis_K @ model.basis_coef[:, pair] + model.intercept[pair]
        margins[:, i, j], margins[:, j, i] = -values, values
    return margins


@pytest.mark.parametrize("n_classes", [3, 10, 40])
@pytest.mark.parametrize("basis_size", [0, 20])
@pytest.mark.parametrize("sample_count", [1, 9, 600])
def test_prediction_is_the_vote_with_ties_broken_by_margin(n_classes, basis_size, sample_count):
    model = make_model(n_classes, basis_size)
    X = np.random.default_rng(1).normal(size=(sample_count, 4))
    margins = compute_margins(model, X)
    minima, votes = margins.min(axis=2), (margins > 0).sum(axis=2)
    expected = np.where(votes == votes.max(axis=1, keepdims=True), minima, -np.inf).argmax(axis=1)
    assert_array_equal(model.predict_class_indices(KERNEL, X), expected)
    is_other_class = np.arange(n_classes) != expected[:, None]
    scores = model.compute_class_scores(KERNEL, X)
    assert_allclose(scores[is_other_class], minima[is_other_class], atol=1e-12)


@pytest.mark.parametrize("n_classes", [10, 40])
def test_scores_are_independent_of_the_thread_count(n_classes):
    model, X = make_model(n_classes, 20), np.random.default_rng(1).normal(size=(2000, 4))
    with threadpool_limits(1):
        expected = model.compute_class_scores(KERNEL, X)
    with threadpool_limits(3):
        assert_array_equal(model.compute_class_scores(KERNEL, X), expected)

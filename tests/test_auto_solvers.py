"""The Auto estimators' solvers, against scikit-learn and against brute-force refits."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss, r2_score
from sklearn.metrics.pairwise import rbf_kernel

from kta._core import trees, triangular
from kta._solvers.cross_fitting import Supervision
from kta._solvers.kernel_ridge import ExtendedRidge, LeaveOneOutRidge, fit_nystroem_ridge
from kta._solvers.linear_models import RIDGE_PENALTIES, compute_moments, fit_logistic, fit_ridge
from kta._solvers.trees import fit_boosting, fit_forest
from kta._utils.progress import ignore_progress
from kta.kernels import Kernel, NystroemKernel

GAMMA, PENALTY = 0.1, 0.15


def make_regression(sample_count=50, feature_count=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(sample_count, feature_count))
    targets = X[:, :2] + rng.normal(0, 0.5, (sample_count, 2))
    return X, targets, rng.uniform(0.5, 1.5, sample_count)


def make_classification(labels):
    return Supervision(np.eye(labels.max() + 1)[labels], np.ones(len(labels)), True)


def predict_kernel_ridge(X, targets, weight, indices, X_new):
    model = KernelRidge(alpha=PENALTY, kernel="rbf", gamma=GAMMA)
    return model.fit(X[indices], targets[indices], weight[indices]).predict(X_new)


def test_held_out_kernel_predictions_equal_refits():
    X, targets, weight = make_regression()
    gram = rbf_kernel(X, gamma=GAMMA).astype(np.float32)
    base = LeaveOneOutRidge(gram[:30, :30].copy(), targets[:30], PENALTY / weight[:30])
    extended = ExtendedRidge(base, gram[30:, :30], gram[30:, 30:], PENALTY / weight[30:])

    def refit(index, count):
        return predict_kernel_ridge(X, targets, weight, np.delete(range(count), index), X)[index]

    assert_allclose(base.held_out, [refit(i, 30) for i in range(30)], atol=1e-4)
    expected = [refit(i, 50) for i in range(30, 50)]
    assert_allclose(extended.predict_held_out(targets[30:]), expected, atol=1e-4)
    expected = predict_kernel_ridge(X, targets, weight, slice(None), X)
    assert_allclose(gram @ extended.compute_dual_coef(targets[30:]), expected, atol=1e-4)


def test_nystroem_ridge_on_all_samples_is_kernel_ridge():
    X, targets, weight = make_regression()
    parts = [(X[rows], targets[rows], weight[rows]) for rows in (slice(20), slice(20, None))]
    kernel = NystroemKernel(Kernel("rbf", GAMMA), X)
    landmarks, coef, held_out_coefs = fit_nystroem_ridge(kernel, parts, PENALTY, ignore_progress)
    gram = rbf_kernel(X, landmarks, gamma=GAMMA)
    for actual, rows in [(coef, slice(None)), (held_out_coefs[1], slice(20))]:
        assert_allclose(gram @ actual, predict_kernel_ridge(X, targets, weight, rows, X), atol=1e-5)


@pytest.mark.parametrize("feature_count", [5, 80])
def test_ridge_equals_ridge_cv(feature_count):
    X, targets, weight = make_regression(feature_count=feature_count)
    model, held_out = fit_ridge(X, Supervision(targets, weight, False))
    norm = weight @ ((X - np.average(X, 0, weight)) ** 2).sum(axis=1) / len(X)
    expected = RidgeCV(RIDGE_PENALTIES * norm).fit(X, targets, weight)
    assert_allclose(X @ model.coef + model.intercept, expected.predict(X), atol=1e-6)
    refit = RidgeCV([expected.alpha_]).fit(X[1:], targets[1:], weight[1:])
    assert_allclose(held_out[0], refit.predict(X[:1])[0], atol=1e-6)


@pytest.mark.parametrize("feature_count", [5, 40])
def test_ridge_with_further_moments_equals_a_fit_to_all_samples(feature_count):
    X, targets, weight = make_regression(300, feature_count)
    X, targets, first, rest = X + 3, targets + 2, slice(30), slice(30, None)
    moments = compute_moments(X[rest], targets[rest], weight[rest])
    problem = Supervision(targets[first], weight[first], False)
    model, held_out = fit_ridge(X[first], problem, moments)

    scatter = weight @ ((X - np.average(X, 0, weight)) ** 2).sum(axis=1)
    penalties = RIDGE_PENALTIES * scatter / weight.sum() * weight[first].mean()
    search = RidgeCV(penalties, store_cv_results=True).fit(X, targets, weight)
    penalty = penalties[search.cv_results_[first].sum(axis=(0, 1)).argmin()]
    expected = Ridge(penalty).fit(X, targets, weight)
    assert_allclose(X @ model.coef + model.intercept, expected.predict(X), atol=1e-6)
    refit = Ridge(penalty).fit(X[1:], targets[1:], weight[1:])
    assert_allclose(held_out[0], refit.predict(X[:1])[0], atol=1e-6)


def test_logistic_regression_agrees_with_scikit_learn():
    X, targets, _ = make_regression(1500)
    labels = np.column_stack([targets, np.zeros(len(X))]).argmax(axis=1)
    model, held_out = fit_logistic(X, make_classification(labels))
    expected = LogisticRegression().fit(X, labels).predict_proba(X)
    assert np.abs(softmax(X @ model.coef + model.intercept, axis=1) - expected).mean() < 0.03
    assert 0 < log_loss(labels, softmax(held_out, axis=1)) - log_loss(labels, expected) < 0.03


def test_tree_leaves_hold_the_weighted_means_of_their_samples():
    X, targets, weight = (array.astype(np.float32) for array in make_regression(300))
    weight[::3] = 0
    nodes, values, counts, (leaves,) = trees.grow_trees(
        X.T.copy(),
        targets.T.copy()[None],
        weight[None],
        np.ones(1, np.uint64),
        max_depth=5,
        min_samples_leaf=4,
        max_features=3,
        n_refinements=2,
        l2=0,
    )

    def find_leaf(sample, index=0):
        feature, threshold, child = nodes[index].tolist()
        return (
            index if child == index else find_leaf(sample, child + int(sample[feature] > threshold))
        )

    assert_array_equal(leaves, list(map(find_leaf, X)))
    assert_array_equal(trees.sum_trees(X, nodes, values, counts), values[leaves])
    assert 8 < len(set(leaves)) <= 2**5
    for leaf in set(leaves):
        mask = (leaves == leaf) & (weight > 0)
        assert mask.sum() >= 4
        assert_allclose(values[leaf], np.average(targets[mask], 0, weight[mask]), atol=1e-5)


def test_forest_is_as_accurate_as_scikit_learn_and_knows_it():
    (X, targets, _), (X_new, expected, _) = make_regression(800), make_regression(2000, seed=1)
    model, out_of_bag = fit_forest(X, Supervision(targets, np.ones(800), False))
    peer = ExtraTreesRegressor(30, min_samples_leaf=2, max_features=3, random_state=0)
    score = r2_score(expected, model.predict(X_new))
    assert score > peer.fit(X, targets).score(X_new, expected) - 0.01
    assert r2_score(targets, out_of_bag) == pytest.approx(score, abs=0.04)


@pytest.mark.parametrize("class_count", [2, 3])
def test_boosting_is_as_accurate_as_scikit_learn(class_count):
    X = make_regression(2000)[0]
    labels = (1 * (X[:, 0] > 0.3) + (X[:, 1] * X[:, 2] > 0)) % class_count
    model = fit_boosting(X[:1000], make_classification(labels[:1000]))[0]
    peer = HistGradientBoostingClassifier(max_iter=50).fit(X[:1000], labels[:1000])
    accuracy = np.mean(model.predict(X[1000:]).argmax(axis=1) == labels[1000:])
    assert accuracy > peer.score(X[1000:], labels[1000:]) - 0.02


@pytest.mark.parametrize("fit_member", [fit_logistic, fit_forest, fit_boosting])
def test_held_out_outputs_do_not_see_their_own_labels(fit_member):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    held_out = fit_member(rng.normal(size=(400, 100)), make_classification(labels))[1]
    assert np.mean(held_out.argmax(axis=1) == labels) < 0.58


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
@pytest.mark.parametrize("size", [1, 256, 257, 800])
def test_tiled_factorization_matches_numpy(size, dtype, tolerance):
    rng = np.random.default_rng(size)
    samples = rng.normal(size=(size + 70, size)) / np.sqrt(size)
    gram = samples.T @ samples + np.eye(size)
    assert_close = partial(np.testing.assert_allclose, rtol=0, atol=tolerance * gram.max())

    factor = np.array(gram, dtype, order="F")
    assert triangular.factorize_cholesky(factor)
    assert_close(factor, np.linalg.cholesky(gram))
    product = np.array(samples.T, dtype, order="F")
    triangular.multiply_triangular(factor, product)
    assert_close(product, np.linalg.cholesky(gram) @ samples.T)
    products = triangular.compute_column_products(np.array(samples, dtype, order="F"))
    assert_close(products, samples.T @ samples)
    triangular.invert_triangular(factor)
    assert_close(triangular.compute_column_products(factor, is_lower=True), np.linalg.inv(gram))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 300), (2100, 1), (9000, 7), (1100, 300)])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.flipud])
def test_column_products_match_numpy_in_any_layout(shape, layout):
    matrix = layout(np.random.default_rng(0).normal(size=shape))
    assert_allclose(triangular.compute_column_products(matrix), matrix.T @ matrix, atol=1e-9)


@pytest.mark.parametrize("index", [0, 299])
def test_tiled_factorization_rejects_an_indefinite_matrix(index):
    matrix = np.eye(300, order="F")
    matrix[index, index] = -1
    assert not triangular.factorize_cholesky(matrix)

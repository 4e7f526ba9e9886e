"""The weighted-L1 hinge solver, against HiGHS."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from kta._solvers import l1_hinge_lp
from kta._solvers.l1_hinge_lp import solve_l1_hinge, transpose_matrix

SIMILARITIES = {
    "rbf": lambda L, X: np.exp(-cdist(L, X, "sqeuclidean") / X.shape[1]),
    "nearly constant": lambda L, X: np.exp(-cdist(L, X, "sqeuclidean") / 300),
    "nearly diagonal": lambda L, X: np.exp(-30 * cdist(L, X, "sqeuclidean")),
    "low rank": lambda L, X: L @ X.T,
    "asymmetric": lambda L, X: np.tanh(L @ np.roll(X, 1, axis=1).T + X[:, 0]),
    "zero or one": lambda L, X: 1.0 * (cdist(L, X) < 1.5),
}


def solve_with_highs(features, signs, weights, penalties):
    margins = features.T * signs[:, None]
    result = linprog(
        np.r_[penalties, penalties, weights],
        A_ub=-np.c_[margins, -margins, np.eye(len(signs))],
        b_ub=-np.ones(len(signs)),
    )
    assert result.success
    return result.fun


def make_linear_program(name, seed, n=None):
    rng = np.random.default_rng(seed)
    n = n or rng.choice([2, 30, 120])
    X = rng.normal(size=(n, rng.choice([1, 3, 10])))
    X = X.round() if seed % 3 == 0 else X  # duplicate samples, some with opposite labels
    signs = np.where(X[:, 0] + rng.normal(size=n) > rng.choice([0, 1.5]), 1.0, -1.0)
    features = SIMILARITIES[name](X[rng.integers(n, size=rng.choice([3, min(n, 150)]))], X)
    weights = rng.lognormal(0, 2 * (seed % 2), n)
    penalties = 10 ** rng.uniform(-4, -1) * rng.uniform(1, 3, len(features))
    return features, signs, weights / weights.sum(), penalties


@pytest.mark.parametrize("name", SIMILARITIES)
def test_optimum_agrees_with_highs(name):
    for seed in range(12):
        features, signs, weights, penalties = problem = make_linear_program(name, seed)
        result, _ = solve_l1_hinge(*problem)
        loss = weights @ np.maximum(1 - signs * (result.coef @ features), 0)
        assert result.objective == pytest.approx(loss + penalties @ abs(result.coef))
        assert result.objective == pytest.approx(solve_with_highs(*problem), abs=1e-6)
        assert result.residual < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_small_working_set_reaches_the_same_optimum(seed, monkeypatch):
    monkeypatch.setattr(l1_hinge_lp, "MIN_WORKING_SAMPLES", 2)
    problem = make_linear_program("rbf", seed, n=500)
    assert solve_l1_hinge(*problem)[0].objective == pytest.approx(
        solve_with_highs(*problem), abs=1e-6
    )


def test_a_warm_start_reaches_the_same_optimum_in_fewer_pivots():
    X = np.random.default_rng(0).normal(size=(400, 5))
    features, signs = SIMILARITIES["rbf"](X, X), np.sign(X[:, 0] * X[:, 1])
    weights, penalties = np.full(400, 1 / 400), np.full(400, 0.002)
    first, basis = solve_l1_hinge(features, signs, weights, penalties)
    cold, _ = solve_l1_hinge(features, signs, weights, 0.9 * penalties)
    warm, _ = solve_l1_hinge(features, signs, weights, 0.9 * penalties, basis)
    assert warm.objective == pytest.approx(cold.objective, abs=1e-8)
    assert warm.n_iter < cold.n_iter / 2
    flipped, _ = solve_l1_hinge(features, -signs, weights, penalties, basis)
    np.testing.assert_allclose(flipped.coef, -first.coef, atol=1e-6)


def test_early_stop_warns_and_the_duality_gap_brackets_the_optimum(monkeypatch):
    monkeypatch.setattr(l1_hinge_lp, "MAX_OUTER_ITER", 1)
    X = np.random.default_rng(0).normal(size=(200, 5))
    signs = np.sign(X[:, 0] * X[:, 1])
    problem = SIMILARITIES["rbf"](X, X), signs, np.full(200, 1 / 200), np.full(200, 1e-3)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        result, _ = solve_l1_hinge(*problem)
    assert result.objective - result.residual < solve_with_highs(*problem) < result.objective


@pytest.mark.parametrize("name", SIMILARITIES)
def test_incremental_pricing_reaches_the_same_optimum(name):
    problem = make_linear_program(name, 1, n=300)
    transposed = transpose_matrix(problem[0])
    np.testing.assert_array_equal(transposed, problem[0].T)
    result, _ = solve_l1_hinge(*problem, transposed=transposed)
    assert result.objective == pytest.approx(solve_with_highs(*problem), abs=1e-6)


@pytest.mark.parametrize("uses_transposed", [False, True])
def test_infinite_penalty_excludes_a_feature_of_the_initial_basis(uses_transposed):
    X = np.random.default_rng(0).normal(size=(100, 3))
    features, signs = SIMILARITIES["rbf"](X, X), np.sign(X[:, 0] * X[:, 1])
    weights, penalties = np.full(100, 0.01), np.full(100, 0.002)
    _, basis = solve_l1_hinge(features, signs, weights, penalties)
    penalties[basis.features[:3]] = np.inf
    transposed = features if uses_transposed else None
    result, _ = solve_l1_hinge(features, signs, weights, penalties, basis, transposed)
    mask = penalties < np.inf
    expected = solve_with_highs(features[mask], signs, weights, penalties[mask])
    assert result.objective == pytest.approx(expected, abs=1e-6)
    assert not result.coef[~mask].any()

"""ARSVM, DASVM and TSVM against naive versions of their papers, built on libsvm."""

import pickle
from math import ceil

import numpy as np
import pytest
from estimators import make_gaussians, make_problem
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import kta
from kta._linalg import gram as gram_operators
from kta._solvers import self_training
from kta._utils.sampling import compute_canonical_order
from kta.datasets import make_rotated_moons
from kta.svm import laplacian_penalty
from kta.svm.dual_problem import DualProblem
from kta.svm.mean_matching import _bound_dual_objective

METHODS = [kta.ARSVM, kta.DASVM, kta.TSVM]
GAMMA = 0.5


def make_overlapping_classes(seed, n=60):
    rng, y = np.random.default_rng(seed), np.resize([-1, 1], n)
    source, target = rng.normal(size=(2, n, 2)) + np.outer(y, [1, 0])
    return source, y, target + np.array([0.4, 0.3])


def fit_libsvm(X, y, sample_C):
    mask = sample_C > 0
    return SVC(gamma=GAMMA, tol=1e-9).fit(X[mask], y[mask], sample_C[mask]).decision_function


@pytest.mark.parametrize(
    ("n_landmarks", "cache_size"), [(None, 256), (120, 256), ("auto", 256), ("auto", 0.01)]
)
@pytest.mark.parametrize("graph_penalty", [0, 0.5])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_arsvm_solves_the_papers_dual(
    n_classes, graph_penalty, n_landmarks, cache_size, monkeypatch
):
    # "auto" then projects the penalty on landmarks, which are all of the samples.
    monkeypatch.setattr(laplacian_penalty, "MIN_PROJECTED_SAMPLES", 0)
    Xs, ys, Xt, _ = make_problem(n_classes)
    X, X_new = np.vstack([Xs, Xt]), make_problem(n_classes, seed=1)[2]
    parameters = {"gamma": GAMMA, "C": 2, "tol": 1e-7, "n_landmarks": n_landmarks}
    parameters["cache_size"] = cache_size
    model = kta.ARSVM(
        mmd_penalty=30, graph_penalty=graph_penalty, class_shares="source", **parameters
    )
    labels = model.adapt(Xs, ys, Xt).predict(Xt)
    assert model.n_rounds_ < model.n_rounds, "the labels must be a fixed point"

    W = kneighbors_graph(X, 10).toarray()
    W = np.maximum(W, W.T)
    M = graph_penalty * (np.diag(W.sum(axis=1)) - W) / W.sum(axis=1).mean()
    groups = [(ys >= 0, labels >= 0), *((ys == c, labels == c) for c in range(n_classes))]
    for source_mask, target_mask in groups:
        e = np.r_[source_mask / source_mask.sum(), target_mask / -target_mask.sum()]
        M += 30 * np.outer(e, e)
    K = rbf_kernel(X, gamma=GAMMA)
    expansion = np.linalg.inv(np.eye(120) + 2 * M @ K)[:, :60]
    oracle = SVC(kernel="precomputed", C=2, tol=1e-9, decision_function_shape="ovo")
    oracle.fit(K[:60] @ expansion, ys)
    expected = oracle.decision_function(rbf_kernel(X_new, X, gamma=GAMMA) @ expansion)
    actual = model._get_model().compute_decision_values(model._get_kernel(), X_new)
    # scikit-learn's values are positive for the first class when there are more than two.
    assert_allclose(actual, expected[:, None] if n_classes == 2 else -expected, atol=2e-3)


def make_clusters(n_classes, sample_count, feature_count):
    rng, y = np.random.default_rng(0), np.arange(sample_count) % n_classes
    centers = 2 * rng.normal(size=(n_classes, feature_count))
    Xs, Xt = centers[y] + rng.normal(size=(2, sample_count, feature_count))
    return Xs, y, Xt + 0.3


@pytest.mark.parametrize("n_classes", [2, 20])  # 20 classes have more pairs than landmarks
def test_the_projected_graph_penalty_is_near_the_exact_one(n_classes, monkeypatch):
    monkeypatch.setattr(laplacian_penalty, "MIN_PROJECTED_SAMPLES", 0)
    monkeypatch.setattr(laplacian_penalty, "PROJECTION_RANK", 150)
    Xs, ys, Xt = make_clusters(n_classes, 200, 3)
    projected, exact, unpenalized = (
        kta.ARSVM(n_rounds=1, tol=1e-6, **parameters).adapt(Xs, ys, Xt)
        for parameters in ({}, {"n_landmarks": None}, {"graph_penalty": 0})
    )
    assert len(projected.basis_) > len(exact.basis_)
    error, effect = (
        np.abs(model.decision_function(Xt) - exact.decision_function(Xt)).mean()
        for model in (projected, unpenalized)
    )
    assert error < 0.05 * effect


def test_the_graph_penalty_is_exact_where_landmarks_omit_much_of_the_kernel(monkeypatch):
    monkeypatch.setattr(laplacian_penalty, "MIN_PROJECTED_SAMPLES", 0)
    monkeypatch.setattr(laplacian_penalty, "PROJECTION_RANK", 10)
    Xs, ys, Xt = make_clusters(20, 100, 50)
    actual, expected = (
        kta.ARSVM(n_landmarks=n_landmarks).adapt(Xs, ys, Xt).decision_function(Xt)
        for n_landmarks in ("auto", None)
    )
    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("cls", METHODS)
def test_the_thread_count_does_not_change_the_model(cls):
    Xs, ys, Xt = make_clusters(6, 600, 4)
    scores = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            scores.append(cls().adapt(Xs, ys, Xt).decision_function(Xt))
    assert_allclose(*scores, rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_objective_bound_is_valid_and_tight_at_the_solution(n_classes, monkeypatch):
    solutions, solve = [], DualProblem.solve

    def record_solution(self, **arguments):
        solutions.append((self, solve(self, **arguments)))
        return solutions[-1][1]

    monkeypatch.setattr(DualProblem, "solve", record_solution)
    Xs, ys, Xt = make_clusters(n_classes, 120, 3)
    for priors in ("source", 1 + 5 * np.arange(n_classes)):
        kta.SVMMMD(class_shares=priors, tol=1e-8).adapt(Xs, ys, Xt)
    (problem, model), (_, other_model) = solutions
    assert_allclose(_bound_dual_objective(problem, model), model.objective.sum())
    assert model.objective.sum() < _bound_dual_objective(problem, other_model) < np.inf


def fit_naive_dasvm(Xs, ys, Xt, C, first_cost, last_cost, batch_size, n_steps, stop_share):
    """Bruzzone and Marconcini's iterations, one sample at a time."""
    n, X = len(Xs), np.vstack([Xs, Xt])
    source, labeled = set(range(n)), {}  # index: (label, age)
    for iteration in range(1000):
        y, sample_C = np.zeros(len(X)), np.zeros(len(X))
        for i in source:
            y[i], sample_C[i] = (
                ys[i],
                C * max(first_cost, 1 + (first_cost - 1) * iteration**2 / n_steps**2),
            )
        for j, (label, age) in labeled.items():
            y[j] = label
            sample_C[j] = C * (
                first_cost
                + (last_cost - first_cost) * (min(age, n_steps) - 1) ** 2 / (n_steps - 1) ** 2
            )
        decision_function = fit_libsvm(X, y, sample_C)
        f = decision_function(X)
        flipped = [j for j in labeled if y[j] * f[j] < 0]
        inside = [j for j in range(n, len(X)) if j not in labeled and abs(f[j]) < 1]
        if not source and max(len(flipped), len(inside)) <= ceil(stop_share * len(Xt)):
            return decision_function
        labeled = {j: (y[j], age + 1) for j, (_, age) in labeled.items() if j not in flipped}
        for side in (1, -1):
            added = sorted((j for j in inside if side * f[j] > 0), key=lambda j: -abs(f[j]))[
                :batch_size
            ]
            labeled |= dict.fromkeys(added, (side, 1))
            # Samples on the margin tie, and the lowest index is removed first.
            on_side = (i for i in source if side * f[i] > 0)
            farthest = sorted(on_side, key=lambda i: (-round(abs(f[i]), 5), i))
            source -= set(farthest[: len(added) if inside else batch_size])
    raise AssertionError("DASVM did not converge")


@pytest.mark.parametrize("seed", range(3))
def test_dasvm_follows_the_papers_iterations(seed):
    Xs, ys, Xt = make_overlapping_classes(seed)
    order = compute_canonical_order(Xs)
    expected = fit_naive_dasvm(Xs[order], ys[order], Xt, 1, 0.3, 0.6, 6, 5, 0.03)
    model = kta.DASVM(
        C=1,
        first_cost=0.3,
        last_cost=0.6,
        batch_size=6,
        n_steps=5,
        replace_dropped=False,
        class_shares="source",
        gamma=GAMMA,
        tol=1e-7,
    ).adapt(Xs, ys, Xt)
    assert_allclose(model.decision_function(Xt), expected(Xt), atol=1e-4)
    assert model.support_.min() >= len(Xs), "no source sample is left"


@pytest.mark.parametrize("seed", range(3))
def test_tsvm_meets_joachims_stopping_criterion(seed):
    Xs, ys, Xt = make_overlapping_classes(seed)
    model = kta.TSVM(gamma=GAMMA, target_cost=0.5, class_shares="source", tol=1e-7).adapt(
        Xs, ys, Xt
    )
    f = model.decision_function(Xt)
    labels = np.where(f > np.median(f), 1, -1)  # the best labels for f, with the source's priors
    X, y, sample_C = np.vstack([Xs, Xt]), np.r_[ys, labels], np.repeat([1, 0.5], 60)
    assert_allclose(f, fit_libsvm(X, y, sample_C)(Xt), atol=1e-4)
    slack = np.maximum(1 - labels * f, 0)
    assert slack[labels > 0].max() + slack[labels < 0].max() <= 2 + 1e-6


@pytest.mark.parametrize("cls", [kta.DASVM, kta.TSVM])
def test_self_training_adapts_to_rotated_moons(cls):
    scores = []
    for seed in range(3):
        *task, yt = make_rotated_moons(35, random_state=seed)
        scores.append([m(gamma=2).adapt(*task).score(task[2], yt) for m in (cls, kta.SVM)])
    adapted, unadapted = np.mean(scores, axis=0)
    assert adapted > unadapted + 0.03


@pytest.mark.parametrize("cls", [kta.DASVM, kta.TSVM])
@pytest.mark.parametrize(
    ("cache_size", "operator"), [(1e-6, "StreamedGram"), (0.05, "ColumnCachedGram")]
)
def test_the_gram_operator_does_not_change_the_model(cls, cache_size, operator, monkeypatch):
    Xs, ys, Xt = make_overlapping_classes(0)
    Xs, Xt = np.tile(Xs, 80), np.tile(Xt, 80)  # enough features for a cache to be worthwhile
    expected = cls(tol=1e-7).adapt(Xs, ys, Xt).decision_function(Xt)
    used_operators, make_solver = set(), self_training._WarmStartedSolver

    def record_operator(gram, *arguments):
        used_operators.add(type(gram).__name__)
        return make_solver(gram, *arguments)

    monkeypatch.setattr(self_training, "_WarmStartedSolver", record_operator)
    monkeypatch.setattr(self_training, "MAX_BLOCK_SIZE", 0)
    monkeypatch.setattr(gram_operators, "SMALL_GRAM_SIZE", 0)
    model = cls(tol=1e-7, cache_size=cache_size).adapt(Xs, ys, Xt)
    assert used_operators == {operator}
    assert_allclose(model.decision_function(Xt), expected, atol=1e-4)


@pytest.mark.parametrize("cls", METHODS)
def test_target_with_missing_classes(cls):
    rng = np.random.default_rng(0)
    y, centers = np.arange(120) % 8, 3 * rng.normal(size=(8, 6))
    source, target, X_new = centers[y] + 0.5 * rng.normal(size=(3, 120, 6))
    assert cls().adapt(source, y, target[y < 5] + 0.3).score(X_new + 0.3, y) > 0.95


@pytest.mark.parametrize("cls", METHODS)
def test_label_shift_does_not_reduce_accuracy(cls):
    rng, ys, yt = np.random.default_rng(0), np.arange(200) % 2, 1 * (np.arange(200) % 10 == 0)
    Xs, Xt = (rng.normal(size=(200, 3)) + 2 * y[:, None] for y in (ys, yt))
    assert cls().adapt(Xs, ys, Xt).score(Xt, yt) >= kta.SVM().fit(Xs, ys).score(Xt, yt) - 0.03


def make_overlapping_sample(seed, positive_prior):
    rng = np.random.default_rng(seed)
    y = rng.random(400) < positive_prior
    return rng.normal(size=(400, 30)) + 0.4 * y[:, None], y


def test_dasvm_batches_follow_the_class_priors():
    (Xs, ys), (Xt, yt) = make_overlapping_sample(0, 0.5), make_overlapping_sample(1, 0.1)
    baseline, corrected, published = (
        model.adapt(Xs, ys, Xt).score(Xt, yt)
        for model in (kta.SVM(), kta.DASVM(), kta.DASVM(class_shares="source"))
    )
    assert published < baseline <= corrected


def test_dasvm_removes_no_more_source_samples_than_it_labels():
    Xs, ys, Xt = make_overlapping_classes(0)
    expected = kta.SVM(C=3, gamma=GAMMA).fit(Xs, ys).predict(Xt)
    assert np.mean(kta.DASVM(gamma=GAMMA).adapt(Xs, ys, Xt[:3]).predict(Xt) == expected) > 0.9


@pytest.mark.parametrize("cls", [*METHODS, kta.SVMMMD, kta.LMSVM])
def test_one_class_target_with_an_offset(cls):
    differences = []
    for seed in range(4):
        (Xs, ys), (Xt, yt) = make_gaussians(seed), make_gaussians(seed + 9, positive_prior=1)
        Xt += np.random.default_rng(seed).normal(0, 0.2, Xt.shape[1])
        actual, baseline = (m().adapt(Xs, ys, Xt).score(Xt, yt) for m in (cls, kta.SVM))
        differences.append(actual - baseline)
    assert np.mean(differences) > -0.03


@pytest.mark.parametrize("parameters", [{"n_landmarks": 8}, {"n_landmarks": None}], ids=str)
def test_model_size_is_linear_in_the_class_pairs(parameters):
    rng, y = np.random.default_rng(0), np.arange(80) % 40
    X = 3 * rng.normal(size=(40, 4))[y] + rng.normal(size=(80, 4))
    model = kta.ARSVM(n_rounds=1, **parameters).adapt(X, y, X[:10] + 0.1)
    pair_count = 40 * 39 // 2
    assert len(pickle.dumps(model)) < 8 * pair_count * 120


@pytest.mark.parametrize("cls", METHODS)
def test_one_target_sample(cls):
    Xs, ys, Xt, yt = make_problem()
    assert cls().adapt(Xs, ys, Xt[:1]).score(Xt, yt) > 0.85


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (kta.ARSVM(graph_penalty=-1), "graph_penalty"),
        (kta.ARSVM(n_rounds=0), "n_rounds"),
        (kta.DASVM(batch_size=0), "batch_size"),
        (kta.TSVM(class_shares="auto"), "class_shares"),
    ],
    ids=str,
)
def test_invalid_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.adapt(*make_overlapping_classes(0))


@pytest.mark.parametrize("model", [kta.ARSVM(n_landmarks=None), kta.DASVM(), kta.TSVM()], ids=str)
def test_sizes_over_the_limit_raise(model):
    with pytest.raises(ValueError, match=r"over .* limit"):
        model.adapt(*make_overlapping_classes(0, 60_000))

"""SFClassifier and DASF."""

import pickle

import numpy as np
import pytest
from estimators import make_problem
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import kta
from kta.datasets import make_rotated_moons
from kta.similarity import space

over_classifiers = pytest.mark.parametrize("cls", [kta.SFClassifier, kta.DASF])


def compute_gaussian(X, landmarks):
    return np.exp(-0.5 * cdist(X, landmarks, "sqeuclidean"))


def compute_asymmetric(X, landmarks):
    """Neither symmetric nor positive."""
    return np.tanh(1 - cdist(X, landmarks + 0.5) + 0.2 * X[:, :1])


def solve_with_highs(phi, y, penalties, weight=None):
    weight = np.ones(len(y)) if weight is None else weight
    penalties = np.broadcast_to(penalties, phi.shape[1])
    margins = phi * (2.0 * y - 1)[:, None]
    constraints = -np.c_[margins, -margins, np.eye(len(y))]
    costs = np.r_[penalties, penalties, weight / weight.sum()]
    return linprog(costs, constraints, -np.ones(len(y))).fun


def normalize_pair(source, target):
    pooled = np.vstack([source, target])
    return (np.clip((phi - pooled.mean(0)) / pooled.std(0), -1, 1) for phi in (source, target))


@pytest.mark.parametrize("similarity", [compute_gaussian, compute_asymmetric])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("beta", [0, 0.3])
@pytest.mark.parametrize("n_target", [40, 60])
def test_objective_is_that_of_a_dense_solve(similarity, normalize, beta, n_target):
    Xs, ys, Xt, _ = make_problem(2)
    Xt = Xt[:n_target]
    source, target = similarity(Xs, Xs), similarity(Xt, Xs)
    if normalize:
        source, target = normalize_pair(source, target)
    source_indices, target_indices = linear_sum_assignment(cdist(source, target, "sqeuclidean"))
    penalties = 0.01 + beta * abs(source[source_indices] - target[target_indices]).mean(axis=0)
    shared = {"similarity": similarity, "alpha": 0.01, "normalize": normalize}
    models = [kta.DASF(beta=beta, max_iter=1, class_shares="source", **shared)]
    models += [] if beta else [kta.SFClassifier(**shared)]
    for model in models:
        model.adapt(Xs, ys, Xt)
        assert model.objective_ == pytest.approx(solve_with_highs(source, ys, penalties), abs=1e-6)
        assert model.dual_gap_ < 1e-6
        support = model.landmark_indices_
        np.testing.assert_array_equal(model.landmarks_, Xs[support])
        np.testing.assert_allclose(model.penalties_[0], penalties[support])
        np.testing.assert_allclose(model.project(Xt), target[:, support], atol=1e-12)
        np.testing.assert_allclose(model.decision_function(Xt), target[:, support] @ model.coef_[0])


def test_one_vs_rest_with_sample_weights():
    X, y, _, _ = make_problem(3)
    weight = np.random.default_rng(0).integers(4, size=len(y)).astype(float)
    model = kta.SFClassifier(gamma=0.5, alpha=0.01).fit(X, y, sample_weight=weight)
    phi = compute_gaussian(X, X[weight > 0])
    expected = sum(solve_with_highs(phi, y == label, 0.01, weight) for label in range(3))
    assert model.objective_ == pytest.approx(expected, abs=1e-6)
    np.testing.assert_array_equal(model.landmarks_, X[model.landmark_indices_])


@over_classifiers
def test_precomputed_equals_callable(cls):
    Xs, ys, Xt, _ = make_problem(3)
    direct = cls(compute_asymmetric).adapt(Xs, ys, Xt)
    precomputed = cls("precomputed").adapt(
        compute_asymmetric(Xs, Xs), ys, compute_asymmetric(Xt, Xs)
    )
    assert set(precomputed.landmarks_) == set(direct.landmark_indices_)
    np.testing.assert_allclose(
        precomputed.decision_function(compute_asymmetric(Xt, Xs)),
        direct.decision_function(Xt),
        atol=1e-5,
    )


def test_precomputed_may_be_rectangular_and_cross_validates_when_square():
    Xs, ys, Xt, yt = make_problem(2)
    model = kta.SFClassifier("precomputed").fit(compute_asymmetric(Xs, Xt[:9]), ys)
    assert model.score(compute_asymmetric(Xt, Xt[:9]), yt) > 0.9
    assert cross_val_score(model, compute_asymmetric(Xs, Xs), ys, cv=3).mean() > 0.9


@over_classifiers
@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_defaults_are_invariant_to_the_scale_of_the_similarity(cls, factor):
    Xs, ys, Xt, _ = make_problem(2)
    plain = cls(compute_asymmetric).adapt(Xs, ys, Xt)
    scaled = cls(lambda X, L: factor * compute_asymmetric(X, L)).adapt(Xs, ys, Xt)
    np.testing.assert_allclose(scaled.decision_function(Xt), plain.decision_function(Xt), atol=1e-5)


def test_automatic_alpha_selects_more_landmarks_for_a_complex_boundary():
    X = np.random.default_rng(0).random((1200, 2))
    checkerboard = (4 * X).astype(int).sum(axis=1) % 2
    model = kta.SFClassifier().fit(X[:600], checkerboard[:600])
    assert model.score(X[600:], checkerboard[600:]) > 0.88
    assert len(kta.SFClassifier().fit(X[:600], X[:600, 0] > 0.5).landmarks_) < len(model.landmarks_)


def test_ten_classes():
    X, y = load_digits(return_X_y=True)
    assert kta.SFClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95


def test_the_pair_term_adapts_to_rotated_moons():
    def compute_accuracy(model, degrees):
        draws = [make_rotated_moons(degrees, random_state=seed) for seed in range(3)]
        return np.mean([model.adapt(*draw[:3]).score(*draw[2:]) for draw in draws])

    adapted = compute_accuracy(kta.DASF(), 45)
    assert adapted > 0.85
    assert adapted > compute_accuracy(kta.DASF(beta=0), 45) + 0.05
    assert compute_accuracy(kta.DASF(), 0) > 0.99


def test_each_iteration_solves_the_linear_program_in_the_reweighted_space():
    Xs, ys, Xt, _ = make_rotated_moons(30, n_samples=120)
    model = kta.DASF(gamma=4.0, alpha=0.003, beta=0.1, class_shares="source").adapt(Xs, ys, Xt)
    assert model.n_iter_ == len(model.history_) > 1
    source, target = (kta.gram(X, Xs, gamma=4.0) for X in (Xs, Xt))
    source_indices, target_indices = linear_sum_assignment(cdist(source, target, "sqeuclidean"))
    for before, after in zip(model.history_, model.history_[1:], strict=False):
        first, second = (
            kta.gram(X, before["landmarks"], gamma=4.0) * before["coef"] for X in (Xs, Xt)
        )
        penalties = 0.003 + 0.1 * abs(first[source_indices] - second[target_indices]).mean(axis=0)
        assert after["objective"] == pytest.approx(solve_with_highs(first, ys, penalties), abs=1e-6)
        assert after["risk"] < before["risk"]
    stages = list(model.staged_decision_function(Xt))
    assert len(stages) == model.n_iter_
    np.testing.assert_array_equal(stages[-1], model.decision_function(Xt))


def test_the_reported_risk_is_the_minimum_and_its_reverse_terms_match_a_refit():
    Xs, ys, Xt, _ = make_rotated_moons(50, n_samples=120)
    model = kta.DASF(beta=0, max_iter=1, class_shares="source").adapt(Xs, ys, Xt)
    assert model.risk_ == model.trials_["risk"].min()
    labels = model.predict(Xt)
    reverse = kta.SFClassifier("precomputed", alpha=model.alpha_).fit(model.project(Xt), labels)
    (stage,) = model.history_
    assert stage["source_error"] == pytest.approx(1 - model.score(Xs, ys))
    assert stage["reverse_source_error"] == pytest.approx(1 - reverse.score(model.project(Xs), ys))
    assert stage["reverse_target_error"] == pytest.approx(
        1 - reverse.score(model.project(Xt), labels)
    )


@over_classifiers
def test_parameters_selected_on_a_subsample_are_refitted_to_all_samples(cls, monkeypatch):
    monkeypatch.setattr(space, "MAX_SEARCH_SAMPLES", 50)
    Xs, ys, Xt, yt = make_problem(2, n=200)
    model = cls(n_landmarks=30).adapt(Xs, ys, Xt)
    losses = np.maximum(1 - (2 * ys - 1) * model.decision_function(Xs), 0)
    penalty = np.sum(model.penalties_ * abs(model.coef_))
    assert model.objective_ == pytest.approx(losses.mean() + penalty)
    assert model.n_candidates_ == 30
    assert model.score(Xt, yt) > 0.95


@over_classifiers
@pytest.mark.parametrize(("sample_count", "n_landmarks"), [(20_000, None), (1_000_000, "auto")])
def test_sizes_over_the_memory_limit_raise(cls, sample_count, n_landmarks):
    X = np.random.default_rng(0).random((sample_count, 2))
    with pytest.raises(ValueError, match=r"GiB.*SVMMMD"):
        cls(n_landmarks=n_landmarks).adapt(X, X[:, 0] > 0.5, X)


@over_classifiers
@pytest.mark.parametrize("normalize", [False, True])
def test_a_model_with_no_landmark_warns_and_still_predicts(cls, normalize):
    Xs, ys, Xt, _ = make_problem(2)
    with pytest.warns(UserWarning, match="no landmark"):
        model = cls(alpha=10, normalize=normalize).adapt(Xs, ys, Xt)
    assert model.objective_ == pytest.approx(1)
    assert not pickle.loads(pickle.dumps(model)).decision_function(Xt).any()


def test_pairs_follow_the_target_class_priors():
    Xs, ys, Xt, yt = make_problem(2, n=120)
    Xt = np.vstack([Xt[yt == 0], Xt[yt == 0] - 0.1])[:120]
    corrected, published = (
        kta.DASF(class_shares=class_shares, gamma=0.2).adapt(Xs, ys, Xt)
        for class_shares in ("auto", "source")
    )
    assert corrected.class_shares_[0] > 0.9
    assert corrected.history_[-1]["pair_disagreement"] < 0.1
    assert corrected.risk_ < published.risk_ - 0.3
    assert not corrected.predict(Xt).any()


@pytest.mark.parametrize("n_target", [1, 2])
def test_a_tiny_target(n_target):
    Xs, ys, Xt, yt = make_problem(3)
    assert kta.DASF().adapt(Xs, ys, Xt[:n_target]).score(Xt, yt) > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:.*no landmark")
@over_classifiers
def test_a_badly_scaled_polynomial_terminates(cls):
    X = np.array([[1.0, 99999], [2, 99999]])
    model = cls("poly", degree=2, gamma=1.0).adapt(X, [0, 1], X)
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("alpha", 0),
        ("alpha", "best"),
        ("beta", -1),
        ("beta", []),
        ("beta", [0.1, "a"]),
        ("max_iter", 0),
        ("similarity", "cosine"),
        ("normalize", "yes"),
        ("n_landmarks", 0.5),
        ("gamma", -1),
    ],
)
def test_invalid_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        kta.DASF(**{name: value}).adapt(*make_problem(2)[:3])


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("estimator_type", [kta.SFClassifier, kta.DASF])
def test_fit_is_independent_of_the_thread_count(estimator_type, class_count):
    rng, y = np.random.default_rng(0), np.arange(340) % class_count
    Xs, Xt = 2 * rng.normal(size=(class_count, 3))[y] + rng.normal(size=(2, len(y), 3))
    models = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            models.append(estimator_type().adapt(Xs, y, Xt + 0.3))
    serial, parallel = models
    np.testing.assert_array_equal(parallel.landmark_indices_, serial.landmark_indices_)
    np.testing.assert_array_equal(parallel.coef_, serial.coef_)
    np.testing.assert_equal(getattr(parallel, "trials_", None), getattr(serial, "trials_", None))


@pytest.mark.parametrize("seed", range(3))
def test_many_overlapping_classes_neither_underfit_nor_interpolate(seed):
    rng = np.random.default_rng(seed)
    y, centers = np.arange(800) % 40, 1.5 * rng.normal(size=(40, 6))
    X, X_test = centers[y] + rng.normal(size=(2, 800, 6))
    expected = SVC().fit(X, y).score(X_test, y)
    assert kta.SFClassifier().fit(X, y).score(X_test, y) > expected - 0.08

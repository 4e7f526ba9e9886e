"""SVM, SVMMMD and LMSVM against libsvm and a generic solver of the primal."""

import weakref

import numpy as np
import pytest
from estimators import make_gaussians, make_problem, parametrize_classes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import kta
from kta._linalg import gram as gram_operators
from kta.kernels import Kernel
from kta.svm.base import make_svm_problem

MARGIN_METHODS = [kta.SVM, kta.SVMMMD, kta.LMSVM]


def make_noisy_classes(n, d=6, n_classes=2):
    return make_classification(n, d, n_informative=4, n_classes=n_classes, random_state=0)


def compute_dual_objective(model, **kernel):
    a = model.dual_coef_[0]
    return a @ kta.gram(model.support_vectors_, **kernel) @ a / 2 - np.abs(a).sum()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_dual_objective_matches_libsvm(instruction_set, kernel):
    X, y = make_noisy_classes(200)
    weight = np.random.default_rng(0).uniform(0.1, 3, 200)
    parameters = {"kernel": kernel, "gamma": 0.1, "coef0": 1.0}
    actual, expected = (
        cls(**parameters, tol=1e-8, class_weight={0: 2}).fit(X, y, sample_weight=weight)
        for cls in (kta.SVM, SVC)
    )
    assert_allclose(actual.objective_, compute_dual_objective(expected, **parameters), rtol=1e-6)
    assert_allclose(actual.objective_, compute_dual_objective(actual, **parameters), rtol=1e-10)
    assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=2e-3)


@pytest.mark.parametrize(
    ("d", "cache_size", "convert", "operator"),
    [
        (6, 256, np.asarray, "StreamedGram"),
        (170, 256, np.asarray, "DenseGram"),
        (170, 12, np.asarray, "ColumnCachedGram"),
        (8, 1, sparse.csr_array, "StreamedGram"),
    ],
    ids=["streamed", "dense", "cache with evictions", "sparse"],
)
def test_working_sets_and_shrinking_match_libsvm(d, cache_size, convert, operator, monkeypatch):
    operator_class, used_classes = getattr(gram_operators, operator), set()
    combine_columns = operator_class.combine_columns

    def record_call(self, *arguments):
        used_classes.add(type(self))
        return combine_columns(self, *arguments)

    monkeypatch.setattr(operator_class, "combine_columns", record_call)
    X, y = make_noisy_classes(2200, d)
    actual = kta.SVM(C=3, tol=1e-6, cache_size=cache_size).fit(convert(X), y)
    expected = SVC(C=3, gamma=actual.gamma_, tol=1e-6).fit(X, y)
    assert_allclose(
        actual.objective_, compute_dual_objective(expected, gamma=actual.gamma_), rtol=1e-6
    )
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-3)
    assert used_classes == {operator_class}


def test_multiclass_votes_match_libsvm():
    X, y = make_noisy_classes(600, n_classes=5)
    actual = kta.SVM(tol=1e-8).fit(X, y)
    expected = SVC(gamma=actual.gamma_, tol=1e-8).fit(X, y)
    X_new = np.random.default_rng(0).normal(0, 2, (2000, 6))
    votes = np.sort(expected.decision_function(X_new).round())
    untied = votes[:, -1] > votes[:, -2]
    assert_array_equal(actual.predict(X_new)[untied], expected.predict(X_new)[untied])
    assert_array_equal(actual.support_, expected.support_)
    assert_allclose(actual.dual_coef_, -expected.dual_coef_, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cache_size", [256, 1e-6])
def test_batched_and_large_pairs_match_libsvm(dtype, cache_size):
    class_sizes = [3, 200, 1, 1100, 300, 250, 40]  # groups of several classes, and large pairs
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(7), class_sizes))
    X = (np.random.default_rng(1).normal(size=(len(y), 7)) + 2 * np.eye(7)[y]).astype(dtype)
    weight = 1 + np.arange(len(y)) % 3
    actual = kta.SVM(gamma=0.2, tol=1e-7, cache_size=cache_size).fit(X, y, sample_weight=weight)
    expected = SVC(gamma=0.2, tol=1e-7).fit(X, y, sample_weight=weight)
    assert_array_equal(actual.support_, expected.support_)
    assert_allclose(actual.dual_coef_, -expected.dual_coef_, atol=5e-3)
    assert_allclose(actual.intercept_, -expected.intercept_, atol=1e-3)


@pytest.mark.parametrize("strength", [0.7, np.inf])
def test_batched_pairs_match_single_pairs_under_a_penalty_and_a_mask(strength, monkeypatch):
    X, y = make_noisy_classes(1400, n_classes=5)
    fields = {"X": X[:1200], "encoded_labels": y[:1200], "n_classes": 5, "tol": 1e-9}
    problem = make_svm_problem(Kernel("rbf", 0.1), X, 1, 0, fields | {"sample_C": np.ones(1200)})
    weights = np.random.default_rng(0).normal(size=(1400, 2))
    problem = problem.add_direction_penalty(problem.compute_directions(weights), strength)
    mask = np.arange(1200) % 5 > 0
    actual = problem.solve(start=problem.solve(), mask=mask)
    monkeypatch.setattr(type(problem), "batches_small_pairs", False)
    expected = problem.solve(mask=mask)
    assert mask[actual.support].all()
    assert_allclose(
        *(model.compute_decision_values(problem.kernel, X) for model in (actual, expected)),
        atol=1e-6,
    )


def solve_primal_with_slsqp(Xs, ys, Xt, gamma, strength):
    """Target decisions from SLSQP on explicit features, with slack variables."""
    values, vectors = np.linalg.eigh(rbf_kernel(np.vstack([Xs, Xt]), gamma=gamma))
    source, target = np.split(vectors * np.sqrt(np.maximum(values, 0)), [len(Xs)])
    (n, r), y = source.shape, 2.0 * ys - 1
    mean_difference = np.r_[source.mean(axis=0) - target.mean(axis=0), np.zeros(1 + n)]
    Q, c = np.diag(np.r_[np.ones(r), np.zeros(1 + n)]), np.r_[np.zeros(r + 1), np.ones(n)]
    A = np.c_[y[:, None] * source, y, np.eye(n)]
    constraints = [{"type": "ineq", "fun": lambda z: A @ z - 1, "jac": lambda z: A}]
    if strength == np.inf:
        constraints.append(
            {"type": "eq", "fun": lambda z: mean_difference @ z, "jac": lambda z: mean_difference}
        )
    else:
        Q += 2 * strength * np.outer(mean_difference, mean_difference)
    z = minimize(
        lambda z: (z @ Q @ z / 2 + c @ z, Q @ z + c),
        c,
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] * (r + 1) + [(0, None)] * n,
        constraints=constraints,
        options={"ftol": 1e-13, "maxiter": 1000},
    ).x
    return target @ z[:r] + z[r]


@pytest.mark.parametrize("strength", [0, 0.7, 30, np.inf])
@pytest.mark.parametrize("n_landmarks", [None, 60])
def test_the_projected_kernel_solves_the_primal(strength, n_landmarks):
    Xs, ys, Xt, _ = make_problem(n_classes=2, n=30)
    parameters = {"gamma": 0.2, "tol": 1e-10, "n_landmarks": n_landmarks}
    model = (
        kta.SVMMMD(class_shares="source", **parameters)
        if strength == np.inf
        else kta.LMSVM(mmd_penalty=strength, class_shares="source", **parameters)
    )
    decisions = model.adapt(Xs, ys, Xt + 1).decision_function(Xt + 1)
    assert_allclose(decisions, solve_primal_with_slsqp(Xs, ys, Xt + 1, 0.2, strength), atol=1e-4)


@pytest.mark.parametrize("n_landmarks", [None, 80])
def test_the_constraint_holds_at_the_given_class_priors(n_landmarks):
    X, y = make_noisy_classes(3000)
    Xs, ys, Xt = X[:1600], y[:1600], X[1600:] + 0.5
    model = kta.SVMMMD(class_shares={1: 3, 0: 1}, n_landmarks=n_landmarks).adapt(Xs, ys, Xt)
    means = [model.decision_function(Xs[ys == c]).mean() for c in (0, 1)]
    assert_allclose(model.decision_function(Xt).mean(), np.dot(means, [0.25, 0.75]), atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_shuffled_source_as_target_changes_nothing(dtype):
    X, y = make_noisy_classes(1500)
    X = X.astype(dtype)
    adapted = kta.SVMMMD(class_shares="source", gamma=0.1).adapt(X, y, X[::-1])
    plain = kta.SVM(gamma=0.1).fit(X, y)
    assert_allclose(adapted.decision_function(X), plain.decision_function(X), atol=1e-2)


@parametrize_classes(MARGIN_METHODS)
def test_integer_weights_equal_repetition(cls):
    Xs, ys, Xt, _ = make_problem()
    repeats = np.arange(60) % 4
    model = cls(gamma=0.1, tol=1e-9, class_weight="balanced")
    if cls is not kta.SVM:
        model.set_params(class_shares=[0.2, 0.3, 0.5])
    weighted = model.adapt(Xs, ys, Xt, sample_weight=repeats).decision_function(Xt)
    assert_array_equal(model.support_vectors_, Xs[model.support_])
    model.adapt(Xs.repeat(repeats, axis=0), ys.repeat(repeats), Xt)
    assert_allclose(weighted, model.decision_function(Xt), atol=1e-6)


def test_a_warm_start_saves_iterations_and_keeps_the_optimum():
    X, y = make_noisy_classes(1500)
    fields = {"X": X, "encoded_labels": y, "n_classes": 2}
    original, perturbed = (
        make_svm_problem(Kernel("rbf", 0.1), X, 1, 0, fields | {"sample_C": np.full(1500, C)})
        for C in (1.0, 0.98)
    )
    cold, warm = perturbed.solve(), perturbed.solve(start=original.solve())
    assert_allclose(warm.objective, cold.objective, rtol=1e-5)
    assert warm.n_iter < 0.7 * cold.n_iter


@pytest.mark.parametrize("n_landmarks", [None, 100])
def test_threads_do_not_change_the_model(n_landmarks):
    X, y = make_noisy_classes(4000)
    results = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            model = kta.SVMMMD(n_landmarks=n_landmarks).adapt(X[:2000], y[:2000], X[2000:] + 0.5)
            results.append(model.decision_function(X))
    assert_array_equal(*results)


@pytest.mark.parametrize(("n", "d", "n_classes"), [(1600, 8, 8), (2100, 8, 3), (2100, 170, 3)])
def test_threads_do_not_change_pairs_or_folds(n, d, n_classes):
    X, y = make_noisy_classes(n, d, n_classes)
    results = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            model = kta.SVM(probability=True, cache_size=40).fit(X, y)
            results.append(model.predict_proba(X[:100]))
    assert_array_equal(*results)


def test_concurrent_column_caches_stay_within_cache_size(monkeypatch):
    caches, totals = weakref.WeakSet(), []
    initialize = gram_operators.ColumnCachedGram.__init__

    def record_cache(self, *arguments):
        initialize(self, *arguments)
        if self.size < 2800:  # the pooled operator's buffer is never written
            caches.add(self)
            totals.append(sum(cache.buffer.nbytes for cache in caches.copy()))

    monkeypatch.setattr(gram_operators.ColumnCachedGram, "__init__", record_cache)
    X, y = make_noisy_classes(2800, 170, n_classes=4)
    with threadpool_limits(4):
        kta.SVM(cache_size=32).fit(X, y)
    assert len(totals) == 6
    assert max(totals) <= 32 * 2**20


def test_precomputed_and_callable_kernels():
    X, y = make_noisy_classes(150, n_classes=3)
    K, weight = rbf_kernel(X, gamma=0.1), np.arange(150) % 3
    expected = kta.SVM(gamma=0.1, tol=1e-9).fit(X, y, sample_weight=weight).decision_function(X)
    for kernel, X_new in [("precomputed", K), (lambda A, B: rbf_kernel(A, B, gamma=0.1), X)]:
        model = kta.SVM(kernel=kernel, tol=1e-9).fit(X_new, y, sample_weight=weight)
        assert_allclose(model.decision_function(X_new), expected, atol=1e-6)
    assert_allclose(
        cross_val_score(kta.SVM(kernel="precomputed", probability=True), K, y),
        cross_val_score(kta.SVM(gamma=0.1), X, y),
    )
    with pytest.raises(ValueError, match="square"):
        kta.SVM(kernel="precomputed").fit(X, y)


@pytest.mark.parametrize("n_landmarks", [None, 200])
def test_probabilities_are_as_good_as_cross_validated_sigmoids(n_landmarks):
    X, y = load_digits(return_X_y=True)
    train, test = (X[::2], y[::2] % 3), (X[1::2], y[1::2] % 3)
    model = kta.SVM(probability=True, n_landmarks=n_landmarks).fit(*train)
    peer = CalibratedClassifierCV(SVC(gamma=model.gamma_), ensemble=False).fit(*train)
    actual, expected = (log_loss(test[1], m.predict_proba(test[0])) for m in (model, peer))
    assert actual < 1.15 * expected
    assert not hasattr(kta.SVM(), "predict_proba")


@pytest.mark.parametrize("n_landmarks", [None, 30])
def test_reaching_max_iter_warns(n_landmarks):
    with pytest.warns(ConvergenceWarning):
        kta.SVM(max_iter=1, n_landmarks=n_landmarks).fit(*make_noisy_classes(200))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_classes(MARGIN_METHODS)
def test_an_ill_conditioned_polynomial_terminates(cls):
    X = [[1, 99999], [2, 99999]]
    model = cls(kernel="poly", degree=2).adapt(X, [0, 1], X)
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize(
    "parameters",
    [{"C": 0}, {"tol": -1}, {"class_shares": [1]}, {"class_shares": "even"}, {"n_landmarks": 0.5}],
    ids=str,
)
def test_invalid_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        kta.SVMMMD(**parameters).adapt(*make_problem()[:3])


@pytest.mark.parametrize(
    ("name", "min_accuracy"), [("iris1", 0.87), ("iris2", 0.94), ("digits", 0.9)]
)
def test_class_swaps(name, min_accuracy):
    Xs, ys, Xt, yt = kta.datasets.load_class_swap(name)
    assert kta.SVMMMD().adapt(Xs, ys, Xt).score(Xt, yt) >= min_accuracy


@pytest.mark.parametrize("offset", [0, 0.4])
def test_label_shift_does_not_reduce_accuracy(offset):
    X, y = load_digits(return_X_y=True)
    threes, fives = X[y == 3], X[y == 5]
    Xs, ys = np.r_[threes[:80], fives[:80]], np.repeat([3, 5], 80)
    Xt, yt = np.r_[threes[80:], fives[80:90]] + offset, np.repeat([3, 5], [len(threes) - 80, 10])
    plain, corrected, published = (
        model.adapt(Xs, ys, Xt).score(Xt, yt)
        for model in (kta.SVM(), kta.SVMMMD(), kta.SVMMMD(class_shares="source"))
    )
    assert published < plain - 0.1
    assert corrected >= plain - 0.015


def test_a_shift_within_sampling_noise_imposes_no_constraint():
    X, y = make_gaussians(0)
    X_target = X + 0.01 * (X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0))
    expected = kta.SVM(gamma=0.05).fit(X, y).decision_function(X)
    assert_allclose(kta.SVMMMD(gamma=0.05).adapt(X, y, X_target).decision_function(X), expected)


def test_a_constraint_that_splits_target_clusters_is_dropped():
    """The shift is along the only discriminative feature, which the constraint removes."""
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    Xs, Xt = rng.normal(size=(2, 300, 10)) + 8 * np.outer(y, np.eye(10)[0])
    Xt[:, 0] += 1
    published, default = (
        kta.SVMMMD(kernel="linear", class_shares=value).adapt(Xs, y, Xt).score(Xt, y)
        for value in ("source", "auto")
    )
    assert published < 0.9
    assert default > 0.99


def test_lmsvm_corrects_for_label_shift():
    (Xs, ys), (Xt, yt) = make_gaussians(0), make_gaussians(1, positive_prior=0.1)
    model = kta.LMSVM(mmd_penalty=1000)
    assert model.adapt(Xs, ys, Xt).score(Xt, yt) > 0.94
    assert model.class_shares_[1] == pytest.approx(yt.mean(), abs=0.05)
    assert model.set_params(class_shares="source").adapt(Xs, ys, Xt).score(Xt, yt) < 0.85


def make_clusters(seed, offset, n=3000):
    """Forty overlapping clusters in two classes, with 20 features of decreasing scale."""
    centers, rng = np.random.default_rng(0).normal(size=(40, 20)), np.random.default_rng(seed)
    clusters = rng.integers(40, size=n)
    X = (rng.normal(size=(n, 20)) + centers[clusters] + offset) * 0.9 ** np.arange(20)
    return X, clusters % 2


def test_a_translation_is_not_mistaken_for_label_shift():
    (Xs, ys), (Xt, yt) = make_clusters(seed=1, offset=0), make_clusters(seed=2, offset=0.15)
    estimated = kta.SVMMMD(class_shares="estimate").adapt(Xs, ys, Xt)
    assert estimated.class_shares_.max() > 0.7
    model = kta.SVMMMD().adapt(Xs, ys, Xt)
    assert model.class_shares_[1] == pytest.approx(ys.mean())
    assert model.score(Xt, yt) > estimated.score(Xt, yt) + 0.03

"""The subspace methods against dense forms of their papers' formulas."""

import numpy as np
import pytest
from estimators import make_problem
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import kta
from kta._linalg import centering, gram, pca
from kta._linalg.eigen import BlockKrylovSolver, LowRankMetric
from kta._solvers import transfer_components
from kta.subspace import jda

Xs, ys, Xt, yt = make_problem()
POOLED = np.vstack([Xs, Xt])
MARGINAL = np.repeat([1 / 60, -1 / 60], 60)
PUBLISHED = {"class_shares": "source", "shrinkage": 0}
METHODS = [
    kta.SubspaceDistributionAlignment,
    kta.TCA,
    kta.JDA,
    kta.GFK,
    kta.SubspaceAlignment,
    kta.LandmarkAlignment,
    kta.CORAL,
]


def make_correlated(n, d, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * 0.8 ** np.arange(d) @ rng.normal(size=(d, d)) + seed


def assert_same_columns(actual, expected, tol=1e-6):
    """Up to each column's sign."""
    signs = np.sign(np.sum(actual * expected, axis=0))
    assert_allclose(actual * signs, expected, atol=tol * np.abs(expected).max())


def solve_dense_tca(F, M, mu, k):
    H = np.eye(len(F)) - 1 / len(F)
    right = F.T @ M @ F / np.linalg.norm(M) + mu * np.eye(F.shape[1])
    values, components = linalg.eigh(F.T @ H @ F, right)
    return values[::-1][:k], normalize(components[:, ::-1][:, :k], axis=0)


def compute_design_matrix(X, kernel):
    if kernel is None:
        return X
    return pairwise_kernels(X, POOLED, kernel, filter_params=True, gamma=0.2)


@pytest.fixture(params=["direct", "packed", "streamed"])
def solver_path(request, monkeypatch):
    """Apply the eigensolvers and Gram operators of large problems to a small one."""
    if request.param != "direct":
        monkeypatch.setattr(transfer_components, "MAX_SQUARED_GRAM_SIZE", 0)
        monkeypatch.setattr(transfer_components, "MAX_DIRECT_SIZE", 0)
        monkeypatch.setattr(centering, "MAX_DIRECT_SIZE", 0)
        monkeypatch.setattr(gram, "SMALL_GRAM_SIZE", 0)
        monkeypatch.setattr(gram, "should_cache", lambda *_: request.param == "packed")


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear", None])
@pytest.mark.parametrize("mu", [0.01, 10])
def test_tca_solves_the_dense_eigenproblem(kernel, mu, solver_path):
    values, components = solve_dense_tca(
        compute_design_matrix(POOLED, kernel), np.outer(MARGINAL, MARGINAL), mu, 3
    )
    model = kta.TCA(n_components=3, kernel=kernel, gamma=0.2, mu=mu, **PUBLISHED).adapt(
        Xs, None, Xt
    )
    new = make_problem(seed=1)[2]
    assert_allclose(model.eigenvalues_, values, rtol=1e-5)
    assert_same_columns(model.transform(new), compute_design_matrix(new, kernel) @ components, 1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear", None])
def test_jda_matches_the_dense_iterations(kernel, solver_path):
    F, M, embeddings = compute_design_matrix(POOLED, kernel), np.outer(MARGINAL, MARGINAL), []
    for _ in range(3):
        Z = normalize(F @ solve_dense_tca(F, M, 0.1, 3)[1])
        labels = KNeighborsClassifier(1).fit(Z[:60], ys).predict(Z[60:])
        M = 3 * np.outer(MARGINAL, MARGINAL)
        for c in range(3):
            e = np.r_[(ys == c) / np.sum(ys == c), (labels == c) / -np.sum(labels == c)]
            M += np.outer(e, e)
        embeddings.append(Z)
    model = kta.JDA(
        KNeighborsClassifier(1),
        n_components=3,
        kernel=kernel,
        gamma=0.2,
        mu=0.1,
        n_iter=3,
        unit_rows=True,
        **PUBLISHED,
    ).adapt(Xs, ys, Xt)
    assert np.abs(np.abs(embeddings[0]) - np.abs(Z)).max() > 0.01, (
        "the iterations must change the embedding"
    )
    assert_same_columns(model.transform(POOLED), Z, 1e-3)
    assert_array_equal(model.predict(Xt), labels)


@pytest.mark.parametrize("cls", [kta.TCA, kta.JDA])
@pytest.mark.parametrize(("n_landmarks", "tol"), [(120, 1e-6), (70, 0.02)])
def test_landmarks_approach_the_exact_components(cls, n_landmarks, tol):
    exact = cls(n_components=3).adapt(Xs, ys, Xt)
    model = cls(n_components=3, n_landmarks=n_landmarks).adapt(Xs, ys, Xt)
    assert (exact.n_landmarks_, model.n_landmarks_) == (None, n_landmarks)
    assert_same_columns(model.transform(Xt), exact.transform(Xt), tol)


def test_components_beyond_the_rank_of_the_landmarks_are_zero():
    model = kta.TCA(n_components=30, n_landmarks=40).adapt(Xs[:, :1], None, Xt[:, :1])
    Z = model.transform(Xt[:, :1])
    assert Z.shape == (60, 30)
    assert Z[:, 0].any()
    assert not Z[:, model.n_landmarks_ :].any()


over_shapes = pytest.mark.parametrize(("n", "d"), [(80, 12), (15, 40)], ids=["tall", "wide"])
over_formats = pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])


@over_shapes
@over_formats
def test_subspace_alignment_matches_the_dense_formula(n, d, convert):
    source, target = make_correlated(n, d, 1), make_correlated(n + 3, d, 2)
    source_pca, target_pca = PCA(4).fit(source), PCA(4).fit(target)
    model = kta.SubspaceAlignment(n_components=4, **PUBLISHED).adapt(
        convert(source), None, convert(target)
    )
    Z = np.vstack([model.transform(source, sample_domain=0), model.transform(target)])
    aligned = source_pca.transform(source) @ source_pca.components_ @ target_pca.components_.T
    assert_same_columns(Z, np.vstack([aligned, target_pca.transform(target)]))


@over_shapes
@over_formats
def test_distribution_alignment_matches_the_dense_formula(n, d, convert):
    source, target = make_correlated(n, d, 1), make_correlated(n + 3, d, 2)
    (Es, Ps), (Et, Pt) = (
        linalg.eigh(np.cov(X.T, bias=True), subset_by_index=(d - 4, d - 1))
        for X in (source, target)
    )
    M = Ps @ (Ps.T @ Pt) @ np.diag(Es**-0.5) @ np.diag(Et**0.5) @ Pt.T
    model = kta.SubspaceDistributionAlignment(
        n_components=4, source_variances="eigenvalues", **PUBLISHED
    )
    model.adapt(convert(source), None, convert(target))
    actual = model.transform(source, sample_domain=0) @ model.transform(target).T
    expected = (source - source.mean(axis=0)) @ M @ (target - target.mean(axis=0)).T
    assert_allclose(actual, expected, atol=1e-7)


@over_shapes
def test_distribution_alignment_gives_the_source_the_target_variances(n, d):
    source, target = make_correlated(n, d, 1), make_correlated(n + 3, d, 2)
    model = kta.SubspaceDistributionAlignment(n_components=4, **PUBLISHED).adapt(
        source, None, target
    )
    variances = model.transform(source, sample_domain=0).var(axis=0)
    assert_allclose(variances, model.transform(target).var(axis=0))


@over_formats
def test_iterative_pca_matches_the_direct_one(convert, monkeypatch):
    source, target = make_correlated(150, 130, 1), make_correlated(150, 130, 2)
    expected = kta.SubspaceAlignment(n_components=4, **PUBLISHED).adapt(source, None, target)
    monkeypatch.setattr(pca, "MAX_DIRECT_SIZE", 0)
    monkeypatch.setattr(centering, "MAX_DIRECT_SIZE", 0)
    model = kta.SubspaceAlignment(n_components=4, **PUBLISHED).adapt(
        convert(source), None, convert(target)
    )
    assert_allclose(model.source_axes_, expected.source_axes_, atol=1e-4)


@over_shapes
@pytest.mark.parametrize("k", [3, 9])
def test_gfk_integrates_the_geodesic(n, d, k):
    """The geodesic comes from the Grassmann logarithm. k = 9 is over half of 12 features."""
    source, target = make_correlated(n, d, 1), make_correlated(n, d, 2)
    P, Q = (PCA(k).fit(X).components_.T for X in (source, target))
    U, tangents, Vt = np.linalg.svd((Q - P @ P.T @ Q) @ np.linalg.inv(P.T @ Q), False)
    G, angles = np.zeros((d, d)), np.arctan(tangents)
    for node, weight in zip(*np.polynomial.legendre.leggauss(20), strict=True):
        t = (node + 1) / 2
        point = P @ Vt.T * np.cos(t * angles) + U * np.sin(t * angles)
        G += weight / 2 * point @ point.T
    model = kta.GFK(n_components=k, **PUBLISHED).adapt(source, None, target)
    Z, centered = model.transform(target), target - source.mean(axis=0)
    assert_allclose(Z @ Z.T, centered @ G @ centered.T, atol=1e-7)
    assert_allclose(np.sort(model.angles_), np.sort(angles), atol=1e-7)


@over_shapes
@over_formats
def test_coral_matches_the_dense_formula(n, d, convert):
    source, target = make_correlated(n, d, 1), make_correlated(n, d, 2)
    Cs, Ct = (np.cov(X.T, bias=True) for X in (source, target))
    r = 0.3 * np.trace(Cs + Ct) / (2 * d) * np.eye(d)
    A = np.linalg.inv(linalg.sqrtm(Cs + r)) @ linalg.sqrtm(Ct + r)
    model = kta.CORAL(ridge=0.3, **PUBLISHED).adapt(convert(source), None, convert(target))
    expected = (source - source.mean(axis=0)) @ A + target.mean(axis=0)
    assert_allclose(model.transform(convert(source), sample_domain=0), expected, atol=1e-8)
    assert_array_equal(model.transform(convert(target)), target)


def test_coral_with_no_ridge_matches_covariances_and_maps_very_wide_samples():
    source, target = make_correlated(80, 5, 1), make_correlated(80, 5, 2)
    Z = (
        kta.CORAL(ridge=0, **PUBLISHED)
        .adapt(source, None, target)
        .transform(source, sample_domain=0)
    )
    assert_allclose(np.cov(Z.T), np.cov(target.T), atol=1e-5)
    wide = [np.tile(X, 2000) for X in (source, target)]
    model = kta.CORAL(ridge=0, **PUBLISHED).adapt(wide[0], None, wide[1])
    assert sum(factor.size for factor in model.factors_) < 10**6
    assert_allclose(model.transform(wide[0], sample_domain=0)[:, :5], Z, atol=1e-4)


def test_landmark_alignment_follows_algorithm_1():
    def compute_overlap(sample):
        source, target = (np.exp(-0.2 * np.sum((X - sample) ** 2, axis=1)) for X in (Xs, Xt + 0.5))
        return np.exp(-((source.mean() - target.mean()) ** 2) / (2 * (source.var() + target.var())))

    landmarks = np.array(
        [sample for sample in np.vstack([Xs, Xt + 0.5]) if compute_overlap(sample) > 0.95]
    )
    model = kta.LandmarkAlignment(
        n_components=4, threshold=0.95, gamma=0.2, n_candidates=None, **PUBLISHED
    )
    model.adapt(Xs, None, Xt + 0.5)
    assert 12 < len(landmarks) < 120
    assert_array_equal(np.unique(model.landmarks_, axis=0), np.unique(landmarks, axis=0))
    Ks, Kt = (rbf_kernel(X, landmarks, gamma=0.2) for X in (Xs, Xt + 0.5))
    source_pca, target_pca = PCA(4).fit(Ks), PCA(4).fit(Kt)
    aligned = source_pca.transform(Ks) @ source_pca.components_ @ target_pca.components_.T
    Z = np.vstack([model.transform(Xs, sample_domain=0), model.transform(Xt + 0.5)])
    assert_same_columns(Z, np.vstack([aligned, target_pca.transform(Kt)]))


@pytest.mark.parametrize(
    "model",
    [
        kta.TCA(n_components=3, gamma=0.2),
        kta.TCA(n_components=3, kernel="linear"),
        kta.TCA(n_components=3, kernel=None),
        kta.TCA(n_components=3, gamma=0.2, n_landmarks=500),
        kta.JDA(kta.SVM(gamma=0.1), n_components=3, gamma=0.2),
        kta.GFK(n_components=2),
        kta.SubspaceAlignment(n_components=2),
        kta.SubspaceDistributionAlignment(n_components=2),
        kta.CORAL(),
    ],
    ids=str,
)
def test_integer_weights_equal_repetition(model):
    model.set_params(**PUBLISHED)
    repeats = 1 + np.arange(60) % 3
    weighted = model.adapt(Xs, ys, Xt, sample_weight=repeats).transform(Xt, sample_domain=0)
    model.adapt(Xs.repeat(repeats, axis=0), ys.repeat(repeats), Xt)
    assert_same_columns(weighted, model.transform(Xt, sample_domain=0), 1e-5)


@pytest.mark.parametrize("cls", METHODS)
def test_many_classes_new_samples_and_float32(cls):
    rng = np.random.default_rng(0)
    y, centers = np.arange(160) % 20, 3 * rng.normal(size=(20, 8))
    source, target, new = np.float32(centers[y] + 0.5 * rng.normal(size=(3, 160, 8)))
    model = cls().adapt(source, y, target + 0.3)
    assert model.score(new + 0.3, y) > 0.95
    assert model.transform(new).dtype == np.float32


@pytest.mark.parametrize("cls", [cls for cls in METHODS if cls is not kta.JDA])
def test_a_regressor_makes_a_regressor(cls):
    assert cls(Ridge(0.01)).adapt(Xs, Xs[:, 0], Xs).score(Xs, Xs[:, 0]) > 0.95


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (kta.TCA(n_components=121), "maximum of 120"),
        (kta.TCA(n_components=5, kernel=None), "maximum of 4"),
        (kta.TCA(n_components=9, n_landmarks=8), "maximum of 8"),
        (kta.TCA(mu=0), "'mu' parameter"),
        (kta.JDA(Ridge()), "must be a classifier"),
        (kta.JDA(n_iter=0), "'n_iter' parameter"),
        (kta.GFK(n_components=5), "source has rank 4"),
        (kta.SubspaceAlignment(n_components=0), "n_components"),
        (kta.LandmarkAlignment(threshold=2), "threshold"),
        (kta.CORAL(ridge=-1), "ridge"),
    ],
    ids=str,
)
def test_invalid_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.adapt(Xs, ys, Xt)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (kta.TCA(n_landmarks=None), (200_000, 2)),
        (kta.LandmarkAlignment(), (300_000, 2)),
        (kta.CORAL(), (30_000, 50_000)),
    ],
    ids=str,
)
def test_sizes_over_the_memory_limit_raise(model, shape):
    X = sparse.eye_array(*shape, format="csr")
    with pytest.raises(ValueError, match="over the limit"):
        model.adapt(X, None, X)


@pytest.mark.parametrize(("size", "decay"), [(400, 0.8), (400, 0.995), (15, 0.8)])
def test_recycled_krylov_basis_solves_each_generalized_eigenproblem(size, decay):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(size, size)) * decay ** np.arange(size)
    A = factor @ factor.T
    solver = BlockKrylovSolver(A.dot, size, 8)
    for rank in (1, 4, 4, 12, 2):
        G = A @ rng.normal(size=(size, rank))
        B = np.eye(size) + G @ G.T
        result = solver.solve(LowRankMetric(*np.linalg.svd(G, full_matrices=False)[:2]), tol=1e-9)
        values, vectors = linalg.eigh(A, B)
        assert_allclose(result.values, values[::-1][:8], rtol=1e-6)
        assert_same_columns(result.vectors, vectors[:, ::-1][:, :8], 1e-5)


@pytest.mark.parametrize("rank", [1, 3])
def test_krylov_start_inside_the_span_of_the_metric(rank):
    eigenvalues = 1.0 * (np.arange(200) < rank)
    A = np.diag(eigenvalues)
    solver = BlockKrylovSolver(A.dot, len(A), 5, start=A[:, :16])
    result = solver.solve(LowRankMetric(A[:, :1], np.zeros(1)))
    assert_allclose(result.values, eigenvalues[:5], atol=1e-12)
    assert_allclose(result.vectors.T @ result.vectors, np.eye(5), atol=1e-12)


def test_recycled_krylov_basis_needs_few_products():
    rng, widths = np.random.default_rng(0), []
    factor = rng.normal(size=(500, 500)) * 0.95 ** np.arange(500)
    A = factor @ factor.T

    def multiply(block):
        widths.append(block.shape[1])
        return A @ block

    solver, product_counts = BlockKrylovSolver(multiply, 500, 40), []
    for _ in range(2):
        solver.solve(LowRankMetric(*np.linalg.svd(A @ rng.normal(size=(500, 2)), False)[:2]))
        product_counts.append(sum(widths))
        widths.clear()
    assert product_counts[1] < product_counts[0] / 4


@pytest.mark.parametrize("feature_count", [5, 200], ids=["streamed", "stored"])
def test_jda_pseudo_labels_from_a_subsample_of_a_large_source(feature_count, monkeypatch):
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], [700, 480, 20])
    source, target = rng.normal(size=(2, len(y), feature_count)) + 4 * np.eye(3, feature_count)[y]
    expected = kta.JDA(n_components=3, n_landmarks=100).adapt(source, y, target + 0.2)
    class_weights = []

    def record_fit(estimator, Z, labels, weight, name):
        assert 300 <= len(Z) <= 320
        class_weights.append(np.bincount(labels, weight))
        return estimator.fit(Z, labels, sample_weight=weight)

    monkeypatch.setattr(jda, "MAX_TRAINING_SAMPLES", 300)
    monkeypatch.setattr(jda, "fit_with_weights", record_fit)
    actual = kta.JDA(n_components=3, n_landmarks=100).adapt(source, y, target + 0.2)
    assert_allclose(class_weights[0], [175, 120, 5], rtol=0.02)
    assert np.mean(actual.predict(target + 0.2) == expected.predict(target + 0.2)) > 0.99


@pytest.mark.parametrize(
    "cls", [kta.JDA, kta.GFK, kta.CORAL, kta.RTPCA, kta.MLRCV, kta.SurrogateKernel]
)
def test_embedding_does_not_depend_on_the_thread_count(cls):
    source, target = (make_correlated(450, 160, seed) for seed in (0, 1))
    embeddings = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            model = cls().adapt(source, source[:, 0] > 0, target)
            embeddings.append(model.transform(target) @ model.transform(source, sample_domain=1).T)
    assert_allclose(*embeddings, atol=1e-6 * np.abs(embeddings[0]).max())

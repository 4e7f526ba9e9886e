"""Kernel PCA, the component search and the KPCA methods."""

from itertools import islice, permutations, product

import numpy as np
import pytest
from sklearn.decomposition import KernelPCA
from test_kernels import compute_rbf_numpy

import kta
from kta.alignment.search import count_candidates
from kta.kernels import compute_median_gamma


def make_clusters(n, d, seed=0):
    """Three classes of unequal size, with a variance that decreases with the feature index."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    centers = np.random.default_rng(9).normal(size=(3, d))
    return (centers[y] + rng.normal(size=(n, d))) / np.arange(1, d + 1) ** 0.5, y


def rotate_randomly(X):
    return X @ np.linalg.qr(np.random.default_rng(1).normal(size=(X.shape[1],) * 2))[0]


@pytest.mark.parametrize("contender", ["kta", "arpack", "randomized"])
@pytest.mark.parametrize("d", [20, 256])
def test_kernel_pca(measure, contender, d):
    X = make_clusters(5000, d)[0]
    gamma = compute_median_gamma(X)
    model = KernelPCA(6, kernel="rbf", gamma=gamma, eigen_solver=contender, random_state=0)
    if contender == "kta":
        model = kta.KernelPCA(6, gamma=gamma)
    measure(
        f"`KernelPCA`, 5,000 samples, 6 components, d = {d}",
        contender if contender == "kta" else f"scikit-learn, {contender}",
        lambda: model.fit_transform(X),
        goal="3x",
        quality=lambda Z: f"variance {Z.var(axis=0).sum():.7f}",
    )


def make_embeddings(n, l1, l2):
    Zs, Zt = (kta.KernelPCA(k).fit_transform(make_clusters(n, 20, k)[0]) for k in (l1, l2))
    return Zs, Zt, compute_median_gamma(Zs)


def score_exhaustively(Zs, Zt, gamma, n_candidates):
    """The cross term of the first candidates. Leaving the other terms out favors this peer."""
    l1, l2 = Zs.shape[1], Zt.shape[1]
    candidates = product(permutations(range(l2), l1), product((1, -1), repeat=l1))
    return [
        sum(
            compute_rbf_numpy(chunk, Zt[:, components] * signs, gamma).sum()
            for chunk in np.array_split(Zs, 16)
        )
        for components, signs in islice(candidates, n_candidates)
    ]


@pytest.mark.parametrize("contender", ["kta", "NumPy brute force"])
@pytest.mark.parametrize(
    ("l1", "l2", "scored_count", "goal"), [(3, 6, 960, "1,000x"), (5, 10, 100, "10,000x")]
)
def test_search_axes(measure, contender, l1, l2, scored_count, goal):
    Zs, Zt, gamma = make_embeddings(2000, l1, l2)
    candidate_count = count_candidates(l1, l2, True)
    job = f"`search_axes`, {l1} of {l2} components ({candidate_count:,} candidates), 2,000 + 2,000"
    if contender == "kta":
        measure(job, contender, lambda: kta.search_axes(Zs, Zt, gamma=gamma))
    else:
        contender += "" if scored_count == candidate_count else f", from {scored_count} candidates"
        measure(
            job,
            contender,
            lambda: score_exhaustively(Zs, Zt, gamma, scored_count),
            goal=goal,
            times=candidate_count / scored_count,
        )


@pytest.mark.parametrize(("contender", "n"), [("kta", 20_000), ("itself at 2,000 + 2,000", 2000)])
def test_search_axes_is_linear(measure, contender, n):
    Zs, Zt, gamma = make_embeddings(n, 3, 6)
    job = "`search_axes`, 3 of 6 components, 20,000 + 20,000"
    measure(job, contender, lambda: kta.search_axes(Zs, Zt, gamma=gamma), goal="0.083x")


@pytest.mark.parametrize("contender", ["kta", "100 scikit-learn `KernelPCA` fits"])
def test_kpcalin(measure, contender):
    (Xs, ys), (Xt, yt) = make_clusters(1000, 20), make_clusters(1000, 20, 1)
    Xt = rotate_randomly(Xt)  # so that the bandwidth search is not skipped
    job = "`KPCAlin`, 1,000 + 1,000, d = 20"
    if contender == "kta":
        model = measure(
            job,
            contender,
            lambda: kta.KPCAlin().adapt(Xs, ys, Xt),
            quality=lambda model: f"accuracy {model.score(Xt, yt):.3f}",
        )
        assert model.matched_by_ != "test"
    else:
        gammas = compute_median_gamma(Xt) * np.logspace(-2, 2, 100)
        fits = [KernelPCA(3, kernel="rbf", gamma=gamma, random_state=0) for gamma in gammas]
        measure(job, contender, lambda: [fit.fit(Xt) for fit in fits], goal="5x")


@pytest.mark.parametrize("n_landmarks", ["auto", None])
def test_kpcatl_memory(measure, n_landmarks):
    (Xs, ys), (Xt, yt) = make_clusters(30_000, 20), make_clusters(30_000, 20, 1)
    Xt = rotate_randomly(Xt)
    measure(
        f"`KPCATL(n_landmarks={n_landmarks!r})`, 30,000 + 30,000, d = 20",
        "kta",
        lambda: kta.KPCATL(n_landmarks=n_landmarks).adapt(Xs, ys, Xt),
        goal="under 2 GB",
        quality=lambda model: f"accuracy {model.score(Xt, yt):.3f}",
    )

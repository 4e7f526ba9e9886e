"""Gram matrices, MMD and its test."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import kta


def draw_samples(n, d):
    X, Y = np.random.default_rng(0).normal(size=(2, n, d))
    return X, Y + 0.1, 1 / (2 * d)


def compute_rbf_numpy(X, Y, gamma):
    """One product and one exponential, in place: the fastest plain NumPy form."""
    x2, y2 = (-gamma * np.einsum("ij,ij->i", A, A) for A in (X, Y))
    K = np.c_[2 * gamma * X, x2, np.ones(len(X))] @ np.c_[Y, np.ones(len(Y)), y2].T
    return np.exp(K, out=K)


@pytest.mark.parametrize("contender", ["kta", "peer"])
@pytest.mark.parametrize(("d", "goal"), [(3, "6x"), (32, "4x"), (300, "0.87x"), (1024, "0.87x")])
def test_gram(measure, contender, d, goal):
    X, Y, gamma = draw_samples(8000, d)
    job = f"`gram`, 8,000 x 8,000, d = {d}"
    if contender == "kta":
        K = measure(job, contender, lambda: kta.gram(X, Y, gamma=gamma))
        np.testing.assert_allclose(K[:50], rbf_kernel(X[:50], Y, gamma=gamma), atol=1e-12)
    elif d < 100:
        measure(job, "scikit-learn", lambda: rbf_kernel(X, Y, gamma=gamma), goal=goal)
    else:
        measure(job, "the matrix product alone", lambda: X @ Y.T, goal=goal)


def sum_kernel_numpy(X, Y, gamma, block_size=512):
    starts = [
        (i, j) for i in range(0, len(X), block_size) for j in range(0, len(Y), 4 * block_size)
    ]
    return sum(
        compute_rbf_numpy(X[i : i + block_size], Y[j : j + 4 * block_size], gamma).sum()
        for i, j in starts
    )


@pytest.mark.parametrize("contender", ["kta", "blocked NumPy"])
@pytest.mark.parametrize("d", [3, 16, 64, 256])
def test_mmd2(measure, contender, d):
    X, Y, gamma = draw_samples(10_000, d)

    def run():
        if contender == "kta":
            return kta.mmd2(X, Y, gamma=gamma, unbiased=False)
        xx, yy, xy = (sum_kernel_numpy(A, B, gamma) for A, B in ((X, X), (Y, Y), (X, Y)))
        return (xx + yy - 2 * xy) / len(X) ** 2

    job, goal = f"`mmd2`, 10,000 + 10,000, d = {d}", "3x" if d <= 64 else "2x"
    measure(job, contender, run, goal=goal, quality="{:.6f}".format)


@pytest.mark.parametrize("contender", ["kta", "NumPy"])
@pytest.mark.parametrize("n", [600, 5000])
def test_mmd_test(measure, contender, n):
    X, Y, gamma = draw_samples(n, 20)

    def run():
        if contender == "kta":
            return kta.mmd_test(X, Y, gamma=gamma, n_permutations=200).pvalue
        pooled, W = np.vstack([X, Y]), np.tile(np.repeat([1 / n, -1 / n], n), (201, 1))
        np.random.default_rng(0).permuted(W[1:], axis=1, out=W[1:])
        statistics = np.einsum("ij,ij->i", W @ compute_rbf_numpy(pooled, pooled, gamma), W)
        return np.mean(statistics >= statistics[0])

    job = f"`mmd_test`, {n:,} + {n:,}, d = 20, 200 permutations"
    measure(job, contender, run, goal="3x", quality="p = {:.3f}".format)


def test_mmd2_memory(measure):
    X, Y, _ = draw_samples(100_000, 20)
    measure("`mmd2`, 100,000 + 100,000, d = 20", "kta", lambda: kta.mmd2(X, Y), goal="under 1 GB")

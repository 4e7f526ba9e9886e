"""Selection of the component count: by leave-one-out score, or by the thesis's eigengap rule."""

from collections.abc import Sequence

import numpy as np

from kta._utils.threads import map_in_threads
from kta.alignment.kpca import KernelPCA
from kta.base import Domain

MIN_COMPONENTS = 3
MAX_COMPONENTS = 128
SCORE_TOLERANCE = 0.005  # the loss of accuracy or R^2 that is accepted for fewer components
MIN_SCORE_GAIN = 0.02  # over a constant prediction; below it, the scores are noise
BLOCK_ENTRIES = 2**16  # of the residuals of one task, which then stay in the cache
EIGENGAP_COUNTS = range(1, 6)
EIGENGAP_GAMMA_FACTORS = 2.0 ** np.arange(-4, 5)


def select_component_count(Z: np.ndarray, source: Domain, *, is_classification: bool) -> int:
    """The fewest leading columns of Z on which least squares predicts `source.y` near-optimally.

    The columns are orthogonal, so each adds one term to the fit and to the leverages, and one
    pass gives the leave-one-out accuracy (or R^2) for every count.
    """
    assert source.y is not None
    weight = source.normalized_weight
    if is_classification:
        Y = np.eye(len(source.classes))[source.encoded_labels]
    else:
        Y = source.y.reshape(len(Z), -1).astype(float)
    centered = Y - weight @ Y
    variance = np.sum(weight @ centered**2) or 1
    norms = np.sqrt(weight @ Z**2)
    coefs = (centered.T * weight) @ Z / norms

    def score_block(rows: slice) -> np.ndarray:
        """The block's term of each score. Outputs are rows, so that reductions vectorize."""
        targets, residuals = Y[rows].T.copy(), centered[rows].T.copy()
        columns, leverages = np.divide(Z[rows].T, norms[:, None], order="C"), weight[rows].copy()
        terms = np.empty(len(columns))
        for index, column in enumerate(columns):
            residuals -= coefs[:, [index]] * column
            leverages += weight[rows] * column**2
            errors = residuals / np.maximum(1 - leverages, 1e-9)
            if is_classification:
                predictions = targets - errors
                own_class = np.einsum("ij,ij->j", predictions, targets)
                terms[index] = weight[rows] @ (own_class >= predictions.max(axis=0))
            else:
                terms[index] = weight[rows] @ (1 - np.sum(errors**2, axis=0) / variance)
        return terms

    step = max(1, BLOCK_ENTRIES // Y.shape[1])
    blocks = [slice(start, start + step) for start in range(0, len(Z), step)]
    scores = np.sum(map_in_threads(score_block, blocks, Z.size * Y.shape[1]), axis=0)
    best_score, baseline = scores.max(), (weight @ Y).max() if is_classification else 0
    if best_score - baseline < MIN_SCORE_GAIN:
        return len(scores)  # the labels give no evidence against any component
    count = 1 + int(np.argmax(scores >= best_score - SCORE_TOLERANCE))
    return max(MIN_COMPONENTS, count)


def maximize_eigengap(
    pca: KernelPCA, samples: Domain, gammas: Sequence[float], counts: Sequence[int]
) -> tuple[float, int]:
    """The gamma and count l with the largest ratio of eigenvalue l to l + 1 (Chen, 2018, 5.5.3)."""
    best = (0.0, gammas[len(gammas) // 2], counts[0])
    for gamma in gammas:
        pca.set_params(gamma=gamma, n_components=max(counts) + 1)._fit(samples)
        ratios = pca.eigenvalues_[:-1] / pca.eigenvalues_[1:]
        best = max([best, *((ratios[n - 1], gamma, n) for n in counts if n <= len(ratios))])
    return best[1:]

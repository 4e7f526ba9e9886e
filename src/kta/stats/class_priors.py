"""The target class priors, as the mixture of source class means that is nearest the target mean."""

import numpy as np
from scipy.optimize import nnls

MIN_RELATIVE_EIGENVALUE = 1e-12  # keeps the solution unique when class means are collinear
MIN_SEGMENT_RATIO = (
    1e-6  # of two classes' squared distance to their squared distances from the target
)


def make_group_mean_weights(
    groups: np.ndarray, n_groups: int, weight: np.ndarray | None = None
) -> np.ndarray:
    """The (n_samples, n_groups) matrix W for which ``W.T @ X`` is each group's weighted mean."""
    weight = np.ones(len(groups)) if weight is None else weight
    mean_weights = np.zeros((len(groups), n_groups))
    mean_weights[np.arange(len(groups)), groups] = weight / np.bincount(groups, weight)[groups]
    return mean_weights


def estimate_class_priors(products: np.ndarray) -> np.ndarray:
    """The priors p on the simplex that minimize ``|sum_c p_c mu_c - mu_target|``.

    `products` holds the inner products of the class means and, last, of the target mean.
    """
    centered = products[:-1, :-1] - products[:-1, -1:] - products[-1:, :-1] + products[-1, -1]
    if len(centered) == 2:  # the projection on a segment, unless it is too short to locate
        (first, cross), (_, second) = centered.tolist()
        if (squared_length := first + second - 2 * cross) > MIN_SEGMENT_RATIO * max(
            first + second, 0
        ):
            prior = min(max((second - cross) / squared_length, 0.0), 1.0)
            return np.array([prior, 1 - prior])
    eigenvalues, eigenvectors = np.linalg.eigh(centered)
    eigenvalues = np.maximum(eigenvalues / max(eigenvalues[-1], 1e-300), MIN_RELATIVE_EIGENVALUE)
    system = np.ones((len(centered) + 1, len(centered)))
    system[:-1] = (eigenvectors * np.sqrt(eigenvalues)).T
    # The objective is homogeneous, so a soft sum-to-one row only rescales the optimum.
    priors = nnls(system, np.eye(len(system))[-1])[0]
    return priors / priors.sum()


def estimate_scaled_mixture(products: np.ndarray) -> np.ndarray:
    """`estimate_class_priors` for a target mean of unknown length, under a non-negative kernel.

    Noise in the target attenuates its RBF similarity to every class by one factor, which would
    otherwise bias the priors toward uniform.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(products[:-1, :-1])
    roots = np.sqrt(np.maximum(eigenvalues, MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]))
    similarities = products[:-1, -1] + np.finfo(products.dtype).tiny  # they may have underflowed
    coordinates = (similarities / similarities.max()) @ eigenvectors / roots
    coefficients = nnls((eigenvectors * roots).T, coordinates)[0]
    return coefficients / coefficients.sum()

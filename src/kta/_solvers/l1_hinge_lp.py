"""A working-set simplex solver for the hinge loss with a weighted L1 penalty.

    min_a  sum_i weights_i max(0, 1 - signs_i a' phi_i)  +  sum_j penalties_j |a_j|

A vertex has as many non-zero coefficients as samples exactly on the margin, and both are few.
So each outer iteration builds a small tableau, of the features that most violate optimality and
the samples nearest the margin, and runs the simplex method on it. Every vertex is feasible
whatever the signs, weights and penalties, so any solution warm-starts any other.
The pivots are in float32 while that makes progress; each vertex is recomputed in float64.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kta._core.l1_hinge import LinearProgram, transpose_matrix
from kta._solvers.result import SolverResult, warn_not_converged

__all__ = ["Basis", "solve_l1_hinge", "transpose_matrix"]

DUALITY_GAP_TOL = 1e-6  # a larger final gap gives a ConvergenceWarning
MAX_OUTER_ITER = 2000
MIN_WORKING_SAMPLES = 200  # amortizes the cost of building a tableau
# Unequal margins keep duplicate samples from tying, which would let the simplex method cycle.
MARGIN_JITTER = 1e-8
NEGLIGIBLE_CONTRIBUTION = 10 * MARGIN_JITTER


class Basis(NamedTuple):
    """The indices of the samples on the margin, and of as many active features."""

    samples: np.ndarray
    features: np.ndarray


@lru_cache(maxsize=2)
def _make_margins(sample_count: int) -> np.ndarray:
    return 1 + MARGIN_JITTER * np.random.default_rng(0).random(sample_count)


def solve_l1_hinge(
    features: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
    initial_basis: Basis | None = None,
    transposed: np.ndarray | None = None,
) -> tuple[SolverResult, Basis]:
    """Minimize a weighted hinge loss plus a weighted L1 norm.

    Parameters
    ----------
    features : ndarray of shape (n_features, n_samples)
    signs, weights : ndarray of shape (n_samples,)
        Labels as -1 or +1, and positive sample weights that sum to 1.
    penalties : ndarray of shape (n_features,)
        Positive. An infinite penalty excludes a feature.
    initial_basis : Basis, default=None
        From an earlier solution on the same `features`.
    transposed : ndarray of shape (n_samples, n_features), default=None
        ``transpose_matrix(features)``. With it, an iteration reads only the samples whose
        multipliers changed, and otherwise all of `features`.

    Returns
    -------
    result : SolverResult
        `residual` is the duality gap, and `n_iter` the pivot count.
    basis : Basis
    """
    features, signs, weights, penalties = map(
        np.ascontiguousarray, (features, signs, weights, penalties)
    )
    margins = _make_margins(len(signs))
    program = LinearProgram(features, transposed, signs, weights, penalties, margins)
    samples, active = initial_basis or np.zeros((2, 0), np.intp)
    n_iter = program.solve(samples, active, MIN_WORKING_SAMPLES, MAX_OUTER_ITER)
    basis = Basis(*program.get_basis())
    coef, objective, lower_bound = program.compute_solution(NEGLIGIBLE_CONTRIBUTION)
    gap = max(objective - lower_bound, 0.0)
    if gap > DUALITY_GAP_TOL:
        remedy = "The residual is the duality gap. Increase alpha, or scale the features."
        warn_not_converged("The simplex solver", n_iter, gap, DUALITY_GAP_TOL, remedy)
    return SolverResult(coef, 0.0, objective, gap, n_iter), basis

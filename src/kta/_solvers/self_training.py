"""Binary SVMs that are refitted many times, while the labels of their samples change."""

from collections.abc import Callable

import numpy as np

from kta._core.self_training import (
    BlockSVM,
    CallbackSVM,
    PairSVM,
    SourceReplacement,
    anneal_target_labels,
)
from kta._linalg.gram import GramOperator
from kta._solvers.result import SolverResult, warn_not_converged
from kta._solvers.smo import (
    MAX_BLOCK_SIZE,
    SVM_REMEDY,
    make_feasible,
    resolve_max_iter,
    solve_svm_dual,
)
from kta._utils.progress import ProgressCallback

__all__ = ["PairSVM", "SourceReplacement", "anneal_target_labels", "run_self_training"]


def run_self_training(
    train: Callable[[PairSVM], object],
    gram: GramOperator,
    y: np.ndarray,
    order: np.ndarray,
    *,
    tol: float,
    max_iter: int | None,
    progress: ProgressCallback,
) -> SolverResult:
    """The last fit that `train` makes to an SVM of the samples in `order`.

    `y` is 0 on the unlabeled samples. It and the result are in the order of `gram`.
    """
    svm: PairSVM
    if gram.size <= MAX_BLOCK_SIZE:
        svm = BlockSVM(y[order], gram.compute_block(order), tol, resolve_max_iter(max_iter, len(y)))
        train(svm)
        progress(1)
        if not svm.violation < tol:
            warn_not_converged("SMO", svm.n_iter, svm.violation, tol, SVM_REMEDY)
    else:
        solve = _WarmStartedSolver(gram.subset(order), tol, max_iter).solve
        train(svm := CallbackSVM(y[order], solve, progress))
    coef = np.empty(len(y))
    coef[order] = svm.coef
    return SolverResult(coef, svm.intercept, svm.objective, svm.violation, svm.n_iter, None)


class _WarmStartedSolver:
    """Keeps ``K @ coef`` between fits, so a fit reads only the changed coefficients' columns."""

    def __init__(self, gram: GramOperator, tol: float, max_iter: int | None) -> None:
        self.gram, self.tol, self.max_iter = gram, tol, max_iter
        self.coef, self.product = np.zeros((2, gram.size))

    def solve(self, y: np.ndarray, sample_C: np.ndarray, start: np.ndarray) -> SolverResult:
        """Train on the samples with a positive C. The coefficients and scores cover all samples."""
        included, excluded = np.flatnonzero(sample_C), np.flatnonzero(sample_C == 0)
        y, sample_C = y[included], sample_C[included]
        start = make_feasible(start[included], y, sample_C)
        result = solve_svm_dual(
            self.gram.shrink(included),
            y,
            sample_C,
            start=start,
            start_product=self._compute_product(self._pad_coef(start, included), included),
            tol=self.tol,
            max_iter=self.max_iter,
        )
        assert result.scores is not None
        coef = self._pad_coef(result.coef, included)
        self.product[excluded] = self._compute_product(coef, excluded)
        self.coef, self.product[included] = coef, result.scores - result.intercept
        return result._replace(coef=coef, scores=self.product + result.intercept)

    def _pad_coef(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        coef = np.zeros(self.gram.size)
        coef[indices] = values
        return coef

    def _compute_product(self, coef: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """``K[rows] @ coef``, from the previous fit's product."""
        changed = np.flatnonzero(change := coef - self.coef)
        if not (len(changed) and len(rows)):
            return self.product[rows]
        return self.product[rows] + self.gram.combine_columns(changed, change[changed], rows)

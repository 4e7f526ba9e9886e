"""The base of TSVM and DASVM: subproblems that train on pseudo-labeled target samples too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kta._linalg.gram import GramOperator
from kta._solvers.result import SolverResult
from kta._solvers.self_training import PairSVM, run_self_training
from kta._utils.arrays import materialize_samples
from kta._utils.progress import ignore_progress
from kta._utils.sampling import compute_canonical_order
from kta.base import Domain
from kta.svm.base import MarginClassifier
from kta.svm.dual_problem import DualProblem
from kta.svm.one_vs_one import OneVsOneModel
from kta.svm.problem import Problem

MAX_SAMPLE_COUNT = 100_000  # of both domains together


class ClassPair(NamedTuple):
    """The samples of one subproblem."""

    classes: np.ndarray  # the indices of the negative and the positive class
    y: np.ndarray  # -1 or +1 on source samples, and 0 on target samples
    sample_C: np.ndarray


@dataclass(frozen=True, kw_only=True)
class _TransductiveProblem(DualProblem):
    source_count: int
    canonical_rank: np.ndarray
    self_train: Callable[[PairSVM, ClassPair], None]
    batches_small_pairs = False

    def _solve_pair(
        self, gram: GramOperator, indices: np.ndarray, y: np.ndarray, start: np.ndarray | None
    ) -> SolverResult:
        # Self-training amplifies ties and rounding, so it runs in the canonical order.
        order = np.argsort(self.canonical_rank[indices])
        is_source, sample_C = indices < self.source_count, self.sample_C[indices[order]]
        classes = self.encoded_labels[indices[[y.argmin(), y.argmax()]]]
        pair = ClassPair(classes, (y * is_source)[order], sample_C)
        return run_self_training(
            lambda svm: svm.fit(sample_C) if is_source.all() else self.self_train(svm, pair),
            gram,
            y * is_source,
            order,
            tol=self.tol,
            max_iter=self.max_iter,
            progress=self._advance_pair_progress,
        )


class TransductiveClassifier(MarginClassifier):
    """A subclass implements `_self_train` for two classes.

    Each pair of classes gets the target samples that the source's SVM assigns to either class.
    """

    n_landmarks = None
    _gram_pass_count = 40  # about one pass for each refit

    def _self_train(self, svm: PairSVM, pair: ClassPair) -> None:
        """Refit `svm` until convergence."""
        raise NotImplementedError

    def _check_sample_counts(self, source_count: int, target_count: int) -> None:
        if (sample_count := source_count + target_count) > MAX_SAMPLE_COUNT:
            raise ValueError(
                f"{type(self).__name__} refits an exact SVM many times, and {sample_count:,} "
                f"samples are over its limit of {MAX_SAMPLE_COUNT:,}. Use ARSVM or SVMMMD."
            )

    def _fit(self, source: Domain, target: Domain) -> None:
        self._check_sample_counts(len(source), len(target))
        super()._fit(source, target)

    def _train(
        self, problem: Problem, source: Domain, target: Domain
    ) -> tuple[Problem, OneVsOneModel]:
        source_model = replace(problem, progress=ignore_progress).solve()
        pseudo_labels = source_model.predict_class_indices(self._get_kernel(), target.X)
        pooled_problem = replace(
            problem,
            X=materialize_samples(problem.pooled_X),
            encoded_labels=np.concatenate([source.encoded_labels, pseudo_labels]),
            sample_C=np.concatenate([problem.sample_C, self.C * target.weight]),
        )
        order = np.concatenate(
            [compute_canonical_order(source.X), len(source) + compute_canonical_order(target.X)]
        )
        problem = _TransductiveProblem(
            **vars(pooled_problem),
            source_count=len(source),
            canonical_rank=np.argsort(order),
            self_train=self._self_train,
        )
        return problem, problem.solve()

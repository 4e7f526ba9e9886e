"""Sparse linear models over similarities: one linear program for two classes, or one per class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import floor, log2

import numpy as np

from kta._solvers.l1_hinge_lp import Basis, solve_l1_hinge
from kta._solvers.result import SolverResult
from kta._utils.progress import ProgressCallback, ignore_progress
from kta._utils.threads import map_in_threads

# The start and the length of the regularization path, for similarities within [-1, 1].
MAX_AUTO_ALPHA = 0.003
MAX_HALVINGS = 10
SOLVE_COST_PER_ENTRY = 50  # a low estimate, in multiply-adds for each similarity


@dataclass(frozen=True)
class SparseLinearModel:
    """The solutions, with a row of `coef` and `penalties` for each linear program."""

    support: np.ndarray  # the landmarks that have a non-zero coefficient in some row
    coef: np.ndarray
    penalties: np.ndarray
    objective: float
    duality_gap: float
    bases: list[Basis]

    def predict(self, features: np.ndarray) -> np.ndarray:
        scores = self.coef @ features[self.support]
        return (scores[0] > 0).astype(np.intp) if len(scores) == 1 else scores.argmax(axis=0)


@dataclass(frozen=True)
class OneVsRestProblem:
    """Labeled samples, described by their similarities to the landmarks."""

    features: np.ndarray  # of shape (n_landmarks, n_samples)
    encoded_labels: np.ndarray
    normalized_weight: np.ndarray
    class_count: int
    transposed: np.ndarray | None = None  # a contiguous ``features.T``, which speeds up `fit`

    @property
    def sample_count(self) -> int:
        return len(self.encoded_labels)

    @cached_property
    def feature_scale(self) -> float:
        """The largest absolute similarity, which is the unit of the automatic penalties."""
        return float(max(self.features.max(), -self.features.min())) or 1.0

    @property
    def max_penalty_factor(self) -> float:
        """The power of 1/2 at which a regularization path starts: about 2 / class_count.

        It is proportional to the weight of one class. Larger penalties give only constant scores,
        at which the path would stop.
        """
        return 0.5 ** max(0, floor(log2(self.class_count / 2)))

    @property
    def max_standard_error(self) -> float:
        """An upper bound on the standard error of an error rate."""
        return 0.5 / self.sample_count**0.5

    def compute_error_rate(self, model: SparseLinearModel) -> float:
        return float(self.normalized_weight @ (model.predict(self.features) != self.encoded_labels))

    def compute_complexity_penalty(self, model: SparseLinearModel) -> float:
        """Each landmark can memorize one sample, so it counts as one error."""
        return len(model.support) / self.sample_count

    def compute_penalized_error(self, model: SparseLinearModel) -> float:
        """A cheap surrogate for the leave-one-out error. Infinite for an empty model."""
        if not len(model.support):
            return np.inf
        return self.compute_error_rate(model) + self.compute_complexity_penalty(model)

    def fit(
        self,
        penalties: np.ndarray,
        warm_start: SparseLinearModel | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> SparseLinearModel:
        """Solve each class against the rest. An infinite penalty excludes a landmark."""
        positive_classes = [1] if self.class_count == 2 else range(self.class_count)
        row_count = len(positive_classes)
        penalties = np.broadcast_to(penalties, (row_count, len(self.features)))

        def solve_row(row: int) -> tuple[SolverResult, Basis]:
            solution = solve_l1_hinge(
                self.features,
                np.where(self.encoded_labels == positive_classes[row], 1.0, -1.0),
                self.normalized_weight,
                penalties[row],
                warm_start.bases[row] if warm_start else None,
                self.transposed,
            )
            progress(1 / row_count)
            return solution

        entry_count = int(np.count_nonzero(penalties < np.inf)) * self.sample_count
        solutions = map_in_threads(solve_row, range(row_count), SOLVE_COST_PER_ENTRY * entry_count)
        results, bases = zip(*solutions, strict=True)
        coef = np.array([result.coef for result in results])
        support = np.flatnonzero(coef.any(axis=0))
        return SparseLinearModel(
            support,
            coef[:, support],
            penalties[:, support],
            objective=sum(result.objective for result in results),
            duality_gap=sum(result.residual for result in results),
            bases=list(bases),
        )

    def fit_with_continuation(
        self, penalties: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> SparseLinearModel:
        """`fit`, through larger penalties: from a cold start, small ones admit many landmarks."""
        ratio = MAX_AUTO_ALPHA * self.max_penalty_factor * self.feature_scale / penalties.min()
        model, step_count = None, 1 + int(np.clip(np.log2(ratio), 0, MAX_HALVINGS)) // 2
        for step in reversed(range(step_count)):
            model = self.fit(4**step * penalties, model, lambda part: progress(part / step_count))
        assert model
        return model

    def iter_regularization_path(
        self, penalties: np.ndarray
    ) -> Iterator[tuple[float, SparseLinearModel]]:
        """Halve `penalties` while the penalized error can improve. Yield each factor and model."""
        model, min_error, best_complexity = None, np.inf, np.inf
        for halving_count in range(MAX_HALVINGS + 1):
            factor = self.max_penalty_factor * 0.5**halving_count
            model = self.fit(factor * penalties, model)
            yield factor, model
            error = self.compute_penalized_error(model)
            complexity = self.compute_complexity_penalty(model)
            if error < min_error or not halving_count:
                min_error, best_complexity = error, complexity
            cannot_improve = complexity + 1 / self.sample_count >= min_error
            if cannot_improve or complexity > best_complexity + self.max_standard_error:
                return

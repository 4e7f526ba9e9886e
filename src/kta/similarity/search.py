"""DASF's search over kernels and penalties."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from kta._utils.progress import ProgressCallback
from kta._utils.threads import call_in_threads, get_thread_count
from kta.kernels import Kernel
from kta.similarity.one_vs_rest import MAX_AUTO_ALPHA, OneVsRestProblem, SparseLinearModel
from kta.similarity.reweighting import Iterate, ReverseRiskEvaluator
from kta.similarity.sample_matching import (
    WeightedPairs,
    compute_pair_differences,
    find_neighbor_pairs,
    match_domains,
)
from kta.similarity.space import SimilaritySpace, TrainingSet

MIN_CONCURRENT_ENTRIES = 100_000  # with fewer similarities, the tasks mostly hold the GIL


class Trial(NamedTuple):
    kernel: Kernel | None
    scaling: np.ndarray | None
    alpha: float
    beta: float
    pair_differences: np.ndarray
    iterates: list[Iterate]

    @property
    def risk(self) -> float:
        return self.iterates[-1].risk


@dataclass
class _PendingTrial:
    """A trial with no iterates yet. It caches them, and the risk of its last evaluation."""

    trial: Trial
    model: SparseLinearModel
    evaluator: ReverseRiskEvaluator
    initial: Iterate | None = None
    reweighted: list[Iterate] | None = None
    risk: float = np.inf

    def evaluate_trial(self, min_risk: float, max_iter: int) -> Trial:
        """Evaluate the model, and reweight it if its risk may then fall below `min_risk`."""
        trial, source = self.trial, self.evaluator.space.source
        self.initial = self.initial or self.evaluator.evaluate_model(self.model)
        iterates, self.risk = [self.initial], self.initial.risk
        # Reweighting lowers the risk by little more than the complexity penalty.
        lower_bound = self.risk - source.compute_complexity_penalty(self.model)
        if lower_bound < min_risk + source.max_standard_error:
            iterates = self.reweighted = self.reweighted or self.evaluator.run_reweighting(
                self.initial, trial.alpha, trial.beta * trial.pair_differences, max_iter
            )
        self.risk = iterates[-1].risk
        return trial._replace(iterates=iterates)


class _TrialQueue:
    """Whether a trial is reweighted depends on the risks of all earlier trials.

    Concurrent tasks decide from the risks known so far, and only fill the caches. `flush_pending`
    then decides in order, so the trials do not depend on the thread count.
    """

    def __init__(self, max_iter: int) -> None:
        self.max_iter = max_iter
        self.trials: list[Trial] = []
        self.pending: list[_PendingTrial] = []

    def list_tasks(self) -> list[Callable[[], Any]]:
        return [partial(self._evaluate_pending, index) for index in range(len(self.pending))]

    def flush_pending(self) -> None:
        self.trials += [task() for task in self.list_tasks()]
        self.pending = []

    def _evaluate_pending(self, index: int) -> Trial:
        risks = [trial.risk for trial in self.trials] + [item.risk for item in self.pending[:index]]
        return self.pending[index].evaluate_trial(min(risks, default=np.inf), self.max_iter)


@dataclass(frozen=True)
class ParameterSearch:
    """The fields are the parameters of `DASF`."""

    alpha: float | str
    betas: list[float]
    normalize: bool
    max_iter: int

    def run_trials(
        self, training_set: TrainingSet, kernels: list[Kernel | None], progress: ProgressCallback
    ) -> list[Trial]:
        """Try each kernel in turn, until the penalized training error rises by a standard error.

        A kernel's paths are few tasks, so the next kernel's setup and the previous kernel's
        evaluations run concurrently with them.
        """
        queue, min_error = _TrialQueue(self.max_iter), np.inf
        setup = self._set_up_kernel(training_set, kernels[0])
        for index, kernel in enumerate(kernels):
            evaluator, differences = setup
            source, scaling = evaluator.space.source, evaluator.space.scaling
            paths = [
                partial(self._solve_path, source, differences, progress, b) for b in self.betas
            ]
            next_setups = [
                cache(partial(self._set_up_kernel, training_set, k, evaluator.neighbor_pairs))
                for k in kernels[index + 1 : index + 2]
            ]
            # The search may stop at this kernel, so one thread does not prefetch.
            prefetches = next_setups if _count_threads(training_set) > 1 else []
            results = _run_tasks(training_set, [*paths, *prefetches, *queue.list_tasks()])
            steps = [step for path in results[: len(paths)] for step in path]
            queue.flush_pending()
            for alpha, beta, model in steps:
                trial = Trial(kernel, scaling, alpha, beta, differences, [])
                queue.pending.append(_PendingTrial(trial, model, evaluator))
            error = min(source.compute_penalized_error(model) for *_, model in steps)
            if not next_setups or error > min_error + source.max_standard_error:
                break
            min_error, setup = min(min_error, error), next_setups[0]()
        _run_tasks(training_set, queue.list_tasks())
        queue.flush_pending()
        return queue.trials

    def refit_trial(self, trial: Trial, training_set: TrainingSet) -> Trial:
        """Fit to all samples with the parameters that were selected on a subsample."""
        evaluator, differences = self._set_up_kernel(training_set, trial.kernel)
        space, pair_penalties = evaluator.space, trial.beta * differences
        model = space.source.fit_with_continuation(trial.alpha + pair_penalties)
        iterates = evaluator.run_reweighting(
            evaluator.evaluate_model(model), trial.alpha, pair_penalties, self.max_iter
        )
        return trial._replace(
            scaling=space.scaling, pair_differences=differences, iterates=iterates
        )

    def _set_up_kernel(
        self,
        training_set: TrainingSet,
        kernel: Kernel | None,
        neighbor_pairs: WeightedPairs | None = None,
    ) -> tuple[ReverseRiskEvaluator, np.ndarray]:
        """Return the evaluator of a kernel's models, and each landmark's pair difference."""
        space = training_set.make_space(kernel, normalize=self.normalize)
        (pairs, differences), neighbors, _ = _run_tasks(
            training_set,
            [
                partial(_match_and_compare, space),
                lambda: neighbor_pairs or find_neighbor_pairs(space.target),
                lambda: space.source.feature_scale,  # cached for the concurrent paths
            ],
        )
        return ReverseRiskEvaluator(space, pairs, neighbors), differences

    def _solve_path(
        self,
        source: OneVsRestProblem,
        differences: np.ndarray,
        progress: ProgressCallback,
        beta: float,
    ) -> list[tuple[float, float, SparseLinearModel]]:
        """Return each alpha and beta to try, with its model."""
        if self.alpha == "auto":
            alpha = MAX_AUTO_ALPHA * source.feature_scale
            path = list(source.iter_regularization_path(alpha + beta * differences))
        else:
            alpha = float(self.alpha)
            path = [(1.0, source.fit_with_continuation(alpha + beta * differences))]
        progress(1)
        return [(factor * alpha, factor * beta, model) for factor, model in path]


def _match_and_compare(space: SimilaritySpace) -> tuple[WeightedPairs, np.ndarray]:
    pairs = match_domains(space)
    return pairs, compute_pair_differences(space, pairs)


def _count_threads(training_set: TrainingSet) -> int:
    entry_count = len(training_set.source) * len(training_set.landmark_indices)
    return get_thread_count() if entry_count >= MIN_CONCURRENT_ENTRIES else 1


def _run_tasks(training_set: TrainingSet, tasks: list[Callable[[], Any]]) -> list[Any]:
    return call_in_threads(tasks, np.inf if _count_threads(training_set) > 1 else 0)

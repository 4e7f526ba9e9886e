"""The base of the SVMs that match the domains' means, with the label-shift correction."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from kta._utils.constraints import Constraints
from kta._utils.progress import ignore_progress
from kta.base import Domain
from kta.base.class_priors import (
    CLASS_SHARES,
    compute_class_priors,
    resolve_class_priors,
    reweight_source,
)
from kta.stats import compute_shrinkage
from kta.svm.base import MarginClassifier
from kta.svm.one_vs_one import OneVsOneModel, list_pair_indices
from kta.svm.problem import Problem

# Estimated priors that are right change the objective by less than this fraction, or decrease it.
MAX_OBJECTIVE_INCREASE = 0.01


class MeanMatchingClassifier(MarginClassifier):
    """Compares the target's mean with the source's mean under the target's class priors."""

    _parameter_constraints: ClassVar[Constraints] = {
        **MarginClassifier._parameter_constraints,
        "class_shares": CLASS_SHARES,
    }
    _fits_dask_blocks = True
    class_shares: Any

    def _is_auto(self) -> bool:
        return isinstance(self.class_shares, str) and self.class_shares == "auto"

    def _match_means(
        self, problem: Problem, source: Domain, target: Domain, strength: float
    ) -> tuple[Problem, OneVsOneModel]:
        """Set `class_shares_`, and solve with a penalty of `strength` on the mean difference."""
        priors: Any = resolve_class_priors(self.class_shares, source, target)
        self.class_shares_, weights = priors, make_difference_weights(source, target, priors)
        if not self._is_auto():
            problem = problem.add_direction_penalty(problem.compute_directions(weights), strength)
            return problem, problem.solve()

        source_priors = compute_class_priors(source)
        is_label_shift = not np.array_equal(priors, source_priors)
        source_weights = np.append(source.normalized_weight, np.zeros(len(target)))[:, None]
        columns = [weights, source_weights]
        if is_label_shift:
            columns.append(source_weights + np.minimum(weights, 0))
        directions = problem.compute_directions(np.hstack(columns))
        squared_mmd, squared_mean_norm = directions.products.diagonal()[:2]
        noise = (directions.kernel_scale - squared_mean_norm) * np.sum(weights**2)
        # The direction of sampling noise is arbitrary.
        if not compute_shrinkage(squared_mmd, noise):
            return problem, problem.solve()
        corrected = problem.add_direction_penalty(directions.select(0), strength)
        model = corrected.solve()
        if target.labeled is not None or not is_label_shift:
            return corrected, model
        # A translation can imitate label shift. The source's priors then give a lower primal
        # objective, which is the negated dual objective.
        uncorrected = problem.add_direction_penalty(directions.select(2), strength)
        threshold = model.objective.sum() / (1 + MAX_OBJECTIVE_INCREASE)
        if _bound_dual_objective(uncorrected, model) > threshold:
            baseline = replace(uncorrected, progress=ignore_progress).solve(start=model)
            if baseline.objective.sum() > threshold:
                self.class_shares_ = source_priors
                return uncorrected, baseline
        return corrected, model


def _bound_dual_objective(problem: Problem, model: OneVsOneModel) -> float:
    """An upper bound on the total dual objective of `problem`, without solving it.

    It is the objective at the coefficients of `model`, which solves it for another direction.
    """
    if problem.directions is None or model.basis_mixing is None:
        return np.inf  # a landmark model has no dual coefficients
    pairs = list_pair_indices(problem.n_classes)[problem.encoded_labels[model.support]].ravel()
    increase = np.vdot(model.basis_mixing, model.basis_mixing)
    for coordinates in problem.directions.coordinates[model.support].T:
        projections = np.bincount(pairs, (model.dual_coef * coordinates).T.ravel())
        increase -= projections @ projections
    return model.objective.sum() + increase / 2


def make_difference_weights(source: Domain, target: Domain, priors: np.ndarray) -> np.ndarray:
    """A column of pooled weights: the source's mean at `priors`, minus the target's mean."""
    source_weight = reweight_source(source, priors).normalized_weight
    return np.concatenate([source_weight, -target.normalized_weight])[:, None]

"""Self-training of kernel ridge on the target, from several initializations."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from kta._solvers.kernel_ridge import ExtendedRidge, solve_kernel_ridge
from kta.auto.predictors import Predictor, make_affine, make_kernel_expansion
from kta.auto.tasks import run_tasks
from kta.auto.transductive_ridge import (
    N_NEIGHBORS,
    RIDGE_PENALTY,
    TransductiveProblem,
    compute_total_variance,
)
from kta.kernels import build_neighbor_graph, compute_neighbor_agreement, select_nearest_neighbors

N_ITERATIONS = 6
N_CLAMPED_ITERATIONS = 2  # the start is good, and more iterations drift from it
N_SMOOTHING_STEPS = 4
N_SINKHORN_STEPS = 20
INITIAL_LOGIT_SCALE = 4  # of the source's inverse temperature: EM starts from nearly hard labels
COVARIANCE_SHRINKAGE = 0.03
ALIGNED_FRACTION = 0.75  # of the first run's initial scores; the rest is not aligned
R2_TEMPERATURE = 0.03  # a run whose R^2 is lower by this much gets 1 / e of the weight
MAX_BALANCED_PRIOR = 0.7  # above it, one class dominates the target
MIN_NOVELTY_EXPLAINED = 0.35
MIN_NOVELTY_VARIANCE = 1e-3
MAX_KAPPA_DEFICIT = 0.02
EPSILON = 1e-9

RUN_NAMES = (
    "aligned at the estimated shares, shares free",
    "aligned at the source's shares, shares free",
    "aligned at the source's shares, shares held",
    "not aligned, shares held",
)


class Runs(NamedTuple):
    """The soft target labels of each run, and its weight, in the order of `RUN_NAMES`."""

    probabilities: np.ndarray  # (n_runs, n_target, n_classes)
    weights: np.ndarray
    is_plausible: np.ndarray  # whether the labels follow the target's clusters as the best run's do


class SelfTrainer:
    """Alternates between labeling the target samples and scoring each from all other samples."""

    def __init__(self, problem: TransductiveProblem) -> None:
        self.problem, self.weight = problem, problem.target_weight / problem.target_weight.sum()
        self.class_count = len(problem.source_priors)
        source, target = problem.source, problem.target
        self.ridge, self.aligned_scores = run_tasks(
            len(self.weight),
            partial(
                ExtendedRidge,
                problem.source_ridge,
                problem.cross_gram,
                problem.target_gram,
                RIDGE_PENALTY / problem.target_weight,
            ),
            lambda: problem.compute_aligned_scores(
                [problem.estimate_priors(), problem.source_priors]
            ),
        )
        # How far the classes are clusters, which is how far scores may spread along the graph.
        neighbors = select_nearest_neighbors(problem.distances[source, source], N_NEIGHBORS)
        self.homophily = max(0, compute_neighbor_agreement(problem.labels, neighbors))
        # In a small target, ten neighbors would reach beyond a sample's class.
        count = min(N_NEIGHBORS, max(2, len(self.weight) // self.class_count // 4))
        self.neighbors = select_nearest_neighbors(problem.distances[target, target], count)
        graph = build_neighbor_graph(self.neighbors)
        self.transition = sparse.diags_array(self.homophily / graph.sum(axis=1)) @ graph

    def run_all(self) -> Runs:
        """Run from each initialization, and weigh the runs by how well their labels fit."""
        problem, priors = self.problem, self.problem.source_priors
        direct = problem.direct_scores
        at_estimate, at_source = self.aligned_scores
        predicted_priors = self.weight @ softmax(problem.inverse_temperature * direct, axis=1)

        def score_run(
            scores: np.ndarray, held_priors: np.ndarray | None
        ) -> tuple[np.ndarray, float]:
            labels = self.run(scores, held_priors)
            return labels, self.compute_loo_r2(labels)

        runs = run_tasks(
            len(self.weight),
            partial(
                score_run, ALIGNED_FRACTION * at_estimate + (1 - ALIGNED_FRACTION) * direct, None
            ),
            partial(score_run, at_source, None),
            partial(score_run, at_source, priors),
            partial(score_run, direct, priors),
        )
        probabilities, r2 = map(np.array, zip(*runs, strict=True))
        if self.class_count == 2 or predicted_priors.max() > MAX_BALANCED_PRIOR:
            # With one or two classes an offset is indistinguishable from label shift, and nearly
            # any even split fits well. A run that assumes the source's priors must therefore show
            # that one class moved: its labels must separate the samples that have source neighbors.
            explained = np.array(list(map(self._compute_novelty_explained, probabilities[1:])))
            r2[1:][self.homophily * explained < MIN_NOVELTY_EXPLAINED] = -np.inf
        # The R^2 favors runs that agree with the source. The target alone may not tell them apart.
        labelings = probabilities.argmax(axis=2)
        kappas = np.array([compute_neighbor_agreement(y, self.neighbors) for y in labelings])
        is_plausible = kappas >= kappas[r2.argmax()] - MAX_KAPPA_DEFICIT
        return Runs(probabilities, softmax(r2 / R2_TEMPERATURE), is_plausible)

    def run(self, scores: np.ndarray, priors: np.ndarray | None = None) -> np.ndarray:
        """Soft labels from initial `scores`, constrained to `priors` if they are given."""
        scores = self._smooth_scores(scores)
        if priors is not None:
            scores = scores - self.weight @ scores
        source_variance = compute_total_variance(self.problem.source_ridge.held_out)
        scale = self.problem.inverse_temperature * np.sqrt(
            source_variance / compute_total_variance(scores)
        )
        labels = self._apply_sinkhorn_scaling(
            softmax(INITIAL_LOGIT_SCALE * scale * scores, 1), priors
        )
        for iteration in range(N_ITERATIONS):
            if iteration:
                scores = self._smooth_scores(self.predict_held_out(labels))
            labels = self._apply_sinkhorn_scaling(self._run_em_step(scores, labels), priors)
        return labels

    def run_clamped(
        self, probabilities: np.ndarray, indices: np.ndarray, known: np.ndarray
    ) -> np.ndarray:
        """Soft labels from initial `probabilities`, with one-hot labels `known` at `indices`."""
        labels = probabilities**2 / (probabilities**2).sum(axis=1, keepdims=True)
        labels[indices] = known
        for _ in range(N_CLAMPED_ITERATIONS):
            scores = self.predict_held_out(labels)
            scores[indices] = known - 1 / self.class_count
            labels = self._run_em_step(self._smooth_scores(scores), labels)
            labels[indices] = known
        return labels

    def predict_held_out(self, labels: np.ndarray) -> np.ndarray:
        """Each target sample's centered scores, from the source and the other samples' labels."""
        return self.ridge.predict_held_out(labels - 1 / self.class_count)

    def compute_loo_r2(self, probabilities: np.ndarray) -> float:
        """The R^2 with which the other samples predict each target sample's most probable class."""
        labels = np.eye(self.class_count)[probabilities.argmax(axis=1)]
        residuals = self.predict_held_out(labels) + 1 / self.class_count - labels
        error = self.weight @ (residuals**2).sum(axis=1)
        return float(max(0, 1 - error / compute_total_variance(labels)))

    def build_predictor(self, labels: np.ndarray) -> Predictor:
        """Kernel ridge on the source and on soft target labels. It estimates the probabilities."""
        dual_coef = self.ridge.compute_dual_coef(labels - 1 / self.class_count)
        expansion = make_kernel_expansion(self.problem.gamma, self.problem.X, dual_coef)
        return make_affine(expansion, 1.0, 1 / self.class_count)

    def build_target_predictor(self, labels: np.ndarray) -> Predictor:
        """`build_predictor` without the source, whose labels may contradict the target's."""
        problem, priors = self.problem, self.weight @ labels
        penalties = RIDGE_PENALTY / problem.target_weight
        dual_coef = solve_kernel_ridge(problem.target_gram.copy(), labels - priors, penalties)
        expansion = make_kernel_expansion(problem.gamma, problem.X[problem.target], dual_coef)
        return make_affine(expansion, 1.0, priors)

    def _compute_novelty_explained(self, labels: np.ndarray) -> float:
        """The fraction of the novelty's variance that lies between the classes."""
        sums = (self.problem.novelty - self.problem.novelty.mean()) @ labels
        between = (sums**2 / (labels.sum(axis=0) + EPSILON)).sum() / len(labels)
        return float(between / (self.problem.novelty.var() + MIN_NOVELTY_VARIANCE))

    def _smooth_scores(self, scores: np.ndarray) -> np.ndarray:
        own_scores = (1 - self.homophily) * scores
        for _ in range(N_SMOOTHING_STEPS):
            scores = own_scores + self.transition @ scores
        return scores

    def _run_em_step(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """One EM step of a Gaussian mixture on the scores, with one covariance and free priors.

        Scores shrink and drift under a shift. This reads them on the target's own scale.
        """
        scores = scores - self.weight @ scores
        priors = self.weight @ labels + EPSILON
        weighted = scores * self.weight[:, None]
        means = labels.T @ weighted / priors[:, None]
        covariance = scores.T @ weighted - (means.T * priors) @ means
        mean_variance = covariance.trace() / (self.class_count - 1)
        covariance.flat[:: self.class_count + 1] += COVARIANCE_SHRINKAGE * mean_variance + EPSILON
        coef = np.linalg.solve(covariance, means.T)
        return softmax(scores @ coef - (coef * means.T).sum(axis=0) / 2 + np.log(priors), axis=1)

    def _apply_sinkhorn_scaling(self, labels: np.ndarray, priors: np.ndarray | None) -> np.ndarray:
        if priors is None:
            return labels
        labels, factors = labels + EPSILON, np.ones(len(priors))
        for _ in range(N_SINKHORN_STEPS):
            factors = priors / ((self.weight / (labels @ factors)) @ labels)
        return labels * factors / (labels @ factors)[:, None]

"""The target's class priors when the features may have shifted too."""

from functools import cached_property

import numpy as np

from kta._utils.arrays import SampleMatrix
from kta.stats.class_priors import (
    estimate_class_priors,
    estimate_scaled_mixture,
    make_group_mean_weights,
)
from kta.stats.offset_mixture import fit_offset_mixture
from kta.stats.pooled_geometry import make_pooled_geometry
from kta.stats.shrinkage import compute_effective_size, compute_shrinkage

MIN_Z_SCORE = 3  # of the linear scores' correlation with the labels
UNMOVED_RATIO = 1.5  # by which a class must fit better at its source prior than at the estimate
MIN_PRIOR = 1e-6  # bounds the condition number that a class of negligible weight causes
RANK_TOLERANCE = 1e-6  # relative; above the rounding error of float32 distances
OFFSET_MULTIPLE = 2  # a real offset is a single draw, and may well have twice its expected part
RESIDUAL_NOISE_MULTIPLE = 4  # two standard errors; a smaller residual is no evidence of an offset
MIN_SCALE_CHANGE = 1.15  # the offset mixture tolerates a smaller change of units as it is
MIN_OVERLAP = 0.25  # a cosine of kernel means: that of an offset a little over the median distance
PRIOR_TOLERANCE = 0.05  # a total variation that is within the sampling error of the subsample


class PriorEstimator:
    """Estimates of the target's class priors, from a subsample of each domain.

    Parameters
    ----------
    X : {ndarray, csr_array} of shape (n_samples, n_features)
        The source samples, and then the target samples.
    labels : ndarray of shape (n_source_samples,)
        Encoded. Every class occurs.
    weight : ndarray of shape (n_samples,)
        Positive.
    source_priors : ndarray of shape (n_classes,)
        Of the whole source.
    """

    def __init__(
        self,
        X: SampleMatrix,
        labels: np.ndarray,
        weight: np.ndarray,
        source_priors: np.ndarray,
    ) -> None:
        self.labels, self.source_priors = labels, source_priors
        self.source, self.target = slice(len(labels)), slice(len(labels), None)
        class_count = len(source_priors)
        groups = np.append(labels, np.full(len(weight) - len(labels), class_count))
        self.mean_weights = make_group_mean_weights(groups, class_count + 1, weight)
        self.target_weight = self.mean_weights[self.target, -1]
        self.indicators = np.eye(class_count)[labels]
        self.geometry = make_pooled_geometry(X, len(labels), self.mean_weights)
        self.max_distance = self.geometry.mean_distances.max()  # no estimate exists if it is 0

    def estimate_without_offset(self) -> np.ndarray:
        """The priors that leave no mean difference between the classes for matching to remove.

        This averages the nearest mixture of kernel means and that of mean linear scores. The
        first fails if the domains do not overlap, the second if no hyperplane separates classes.
        """
        kernel_priors, overlap = self.kernel_mixture
        estimates = np.array([kernel_priors, self._match_mean_scores(), self.source_priors])
        weights = np.array([overlap, self.reliability, (1 - overlap) * (1 - self.reliability)])
        return weights @ estimates / weights.sum()

    def estimate_with_offset(self) -> np.ndarray:
        """Depart from `estimate_without_offset` where the target shows that the features moved."""
        priors = self.estimate_without_offset()
        if not self.reliability:
            return priors
        if (cluster_priors := self._fit_clusters(priors, 1)) is not None:
            return cluster_priors
        if self._has_unmoved_class(priors):
            return self.source_priors
        scale = self._compute_scale_ratio()
        if scale and (cluster_priors := self._fit_clusters(priors, scale)) is not None:
            return cluster_priors
        fraction = self._compute_proximity()
        if len(priors) > 2:  # the span of several class means absorbs much of any feature shift
            fraction *= max(
                self._compute_label_shift_fraction(), self._compute_single_class_fraction(priors)
            )
        return self.source_priors + fraction * (priors - self.source_priors)

    def correct_with_labels(
        self, priors: np.ndarray, indices: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Move `priors` toward what the encoded `labels` of the target's `indices` imply.

        Their class frequencies are corrected by the difference between their mean score and the
        target's, so they need not be a random sample.
        """
        weight = self.target_weight[indices]
        unlabeled_fraction = max(1 - weight.sum(), 0)
        weight = weight / weight.sum()
        class_means, scores = self.mean_scores[:-1], self.scores[self.target][indices]
        if not self.reliability:
            class_means, scores = np.eye(len(priors)), np.zeros_like(scores)
        residuals = scores - class_means[labels]
        target_mean = self.mean_scores[-1] if self.reliability else 0
        means = np.vstack([class_means, target_mean - weight @ residuals])
        label_priors = estimate_class_priors(means @ means.T)
        size = compute_effective_size(weight)
        variance = weight @ np.sum((residuals - weight @ residuals) ** 2, axis=1)
        variance += self.within_variance / size  # one label has no variance
        difference = (label_priors - priors) @ class_means
        factor = compute_shrinkage(difference @ difference, variance * unlabeled_fraction / size)
        return priors + factor * (label_priors - priors)

    @cached_property
    def mean_similarities(self) -> np.ndarray:
        """Each sample's mean kernel value with each source class and, last, with the target."""
        return self.geometry.multiply_gram(slice(None), self.mean_weights)

    @cached_property
    def kernel_mixture(self) -> tuple[np.ndarray, float]:
        """The priors of the kernel mean that is nearest the target's, and the cosine of the two."""
        products = self.mean_weights.T @ self.mean_similarities
        priors = estimate_scaled_mixture(products)
        norms = np.sqrt(priors @ products[:-1, :-1] @ priors * products[-1, -1])
        return priors, min(priors @ products[:-1, -1] / norms, 1)

    @cached_property
    def scores(self) -> np.ndarray:
        """One-vs-rest linear ridge scores: leave-one-out for the source samples."""
        return self.geometry.compute_ridge_scores(self.indicators)

    @cached_property
    def mean_scores(self) -> np.ndarray:
        """Of each source class and, last, of the target."""
        return self.mean_weights.T @ self.scores

    @cached_property
    def residuals(self) -> np.ndarray:
        """The source scores minus their class means."""
        return self.scores[self.source] - self.mean_scores[self.labels]

    @cached_property
    def within_variance(self) -> float:
        return float(np.sum(self.residuals**2) / len(self.labels))

    @cached_property
    def reliability(self) -> float:
        """From 0, if the linear scores predict the source labels by chance only, to 1."""
        scores = self.scores[self.source] - self.scores[self.source].mean(axis=0)
        indicators = self.indicators - self.indicators.mean(axis=0)
        covariance = max(np.vdot(scores, indicators), 0)
        chance_variance = np.vdot(scores.T @ scores, indicators.T @ indicators) / len(scores)
        return compute_shrinkage(covariance**2, MIN_Z_SCORE**2 * chance_variance)

    def _match_mean_scores(self) -> np.ndarray:
        """The mixture of class mean scores that is nearest the target's.

        A chi-squared penalty of the size of the sampling variance keeps many classes stable.
        """
        noise = self.within_variance * (1 / len(self.labels) + np.sum(self.target_weight**2))
        penalties = np.append(noise / np.maximum(self.source_priors, MIN_PRIOR), 0)
        return estimate_class_priors(self.mean_scores @ self.mean_scores.T + np.diag(penalties))

    def _fit_clusters(self, priors: np.ndarray, scale: float) -> np.ndarray | None:
        """`fit_offset_mixture` on the scores of the target divided by `scale`."""
        return fit_offset_mixture(
            self.residuals,
            self.mean_scores[:-1],
            self.scores[self.target] / scale,
            self.target_weight,
            np.array([np.full(len(priors), 1 / len(priors)), (priors + self.source_priors) / 2]),
        )

    def _compute_scale_ratio(self) -> float | None:
        """The target's standard deviation over the source's, or None if it is about 1 or is 0."""
        distances = self.mean_weights.T @ self.geometry.mean_distances
        source_variance = self.source_priors @ distances[:-1, :-1] @ self.source_priors
        ratio = np.sqrt(distances[-1, -1] / source_variance)
        is_changed = ratio > RANK_TOLERANCE and max(ratio, 1 / ratio) > MIN_SCALE_CHANGE
        return ratio if is_changed else None

    def _compute_proximity(self) -> float:
        """1 for a target near the source, and 0 for one whose mean does not determine its priors.

        That is a target that does not overlap the source, or whose mean score is farther from
        every mixture of the classes than twice the extent of two classes: their mean distance,
        plus a standard deviation on either side.
        """
        class_means = self.mean_scores[:-1]
        nearest = estimate_class_priors(self.mean_scores @ self.mean_scores.T) @ class_means
        distance = np.linalg.norm(self.mean_scores[-1] - nearest)
        extent = np.sqrt(2 * class_means.var(axis=0, ddof=1).sum())
        extent += 2 * np.sqrt(self.within_variance)
        overlap = min(self.kernel_mixture[1] / MIN_OVERLAP, 1)
        return overlap * float(np.clip(2 - distance / extent, 0, 1))

    def _compute_label_shift_fraction(self) -> float:
        """Of the mean difference that priors can explain, the fraction that is not an offset's.

        The offset is measured outside the span of the class means, and is assumed to extend into
        that span as much as the deviations of the samples from their class means do.
        """
        # Under weights that sum to 0, -distances / 2 acts as the inner products.
        sample_products = self.geometry.mean_distances / -2
        products = self.mean_weights.T @ sample_products
        variances = -products.diagonal()
        total = np.append(self.source_priors, -1)
        residual = np.append(estimate_class_priors(products), -1)
        noise = residual**2 @ (variances * np.sum(self.mean_weights**2, axis=0))
        unexplained = residual @ products @ residual
        centering = np.eye(len(products) - 1) - 1 / (len(products) - 1)
        span_gram = centering @ products[:-1, :-1] @ centering
        deviations = (sample_products[self.source] - products[self.labels])[:, :-1] @ centering
        inverse = np.linalg.pinv(span_gram, RANK_TOLERANCE, hermitian=True)
        inside = np.vdot(deviations @ inverse, deviations) / len(self.labels)
        outside = max(variances[self.labels].mean() - inside, RANK_TOLERANCE * self.max_distance)
        offset = max(unexplained - RESIDUAL_NOISE_MULTIPLE * noise, 0) * max(inside, 0) / outside
        return compute_shrinkage(total @ products @ total - unexplained, OFFSET_MULTIPLE * offset)

    def _compute_single_class_fraction(self, priors: np.ndarray) -> float:
        """From 0 to 1: 1 if the scores vary as in one class, and `priors` give one a majority."""
        scores = self.scores[self.target] - self.mean_scores[-1]
        excess_variance = self.target_weight @ np.sum(scores**2, axis=1) - self.within_variance
        between_variance = self.mean_scores[self.labels].var(axis=0).sum()
        gain = np.max((priors - self.source_priors) / np.maximum(1 - self.source_priors, MIN_PRIOR))
        return compute_shrinkage(between_variance, max(excess_variance, 0)) ** 2 * min(2 * gain, 1)

    def _has_unmoved_class(self, priors: np.ndarray) -> bool:
        """Whether the class that gains most is in the target unchanged, at its source prior.

        Its gain is then another class that has moved toward it. The target samples that are
        most similar to it are compared with it, up to its source prior, its estimate and halfway.
        """
        label = int(np.argmax(priors - self.source_priors))
        fractions = np.linspace(self.source_priors[label], priors[label], 3)
        contrast = np.append((np.arange(len(priors)) == label) - self.source_priors, 0)
        # Linear scores rank best, unless the other class has moved past this one.
        rankings = np.array(
            [self.scores[self.target, label], self.mean_similarities[self.target] @ contrast]
        )
        squared_mmds = self._compare_top_fractions(label, rankings, fractions)
        at_source, halfway, at_estimate = squared_mmds.min(axis=0)
        return bool(at_source < min(halfway, at_estimate / UNMOVED_RATIO))

    def _compare_top_fractions(
        self, label: int, rankings: np.ndarray, fractions: np.ndarray
    ) -> np.ndarray:
        """The squared MMD from a source class, for each ranking of the target and top fraction."""
        order = np.argsort(-rankings)
        weight = self.target_weight[order]
        preceding = np.empty_like(weight)  # the weight of the samples that rank higher
        np.put_along_axis(preceding, order, weight.cumsum(axis=1) - weight, axis=1)
        members = (fractions[:, None] - preceding[:, None]).clip(0, self.target_weight)
        subsets = members.reshape(-1, len(self.target_weight)).T
        subsets /= subsets.sum(axis=0)
        similarities = self.mean_similarities[:, label]
        squared_mmds = np.vecdot(subsets, self.geometry.multiply_gram(self.target, subsets), axis=0)
        squared_mmds -= 2 * similarities[self.target] @ subsets
        return squared_mmds.reshape(len(rankings), -1) + self.mean_weights[:, label] @ similarities

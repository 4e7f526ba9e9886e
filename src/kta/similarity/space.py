"""The space of similarities to landmarks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kta._solvers.l1_hinge_lp import transpose_matrix
from kta._utils.arrays import SampleMatrix, iter_chunks, to_dense
from kta._utils.sampling import compute_canonical_order, subsample_by_group, subsample_evenly
from kta._utils.validation import check_memory
from kta.base import Domain
from kta.base.class_priors import reweight_source
from kta.kernels import Kernel, Landmarks
from kta.similarity.one_vs_rest import OneVsRestProblem

# The size of the similarity matrix bounds the fit time.
MAX_AUTO_ENTRIES = 25_000_000
MIN_AUTO_LANDMARKS = 500
MEMORY_LIMIT = 2**30
MAX_TARGET_SAMPLES = 5000  # the target only enters means and error rates
MAX_SEARCH_SAMPLES = 2000  # the parameter search solves dozens of linear programs
MAX_TRANSPOSED_ENTRIES = 5_000_000  # above it, two classes solve too few programs to repay a copy
CONSTANT_FEATURE_TOL = 1e-12  # of the standard deviation, relative to the mean


class SimilaritySpace(NamedTuple):
    """Both domains, described by their similarities to the candidate landmarks."""

    source: OneVsRestProblem
    target: OneVsRestProblem  # its labels are placeholders
    scaling: np.ndarray | None  # each landmark's mean and standard deviation, if normalized
    matched_source: OneVsRestProblem  # reweighted to the target's class priors; else `source`


def compute_similarities(
    kernel: Kernel | None, landmarks: SampleMatrix, X: SampleMatrix
) -> np.ndarray:
    """K(x, landmark) in float64, of shape (n_landmarks, n_samples).

    With no kernel, X holds the similarities and `landmarks` are column indices.
    """
    if kernel and _is_gram_matrix(kernel, landmarks, X):
        return kernel.compute_block(X).astype(np.float64, copy=False)
    values = np.empty((landmarks.shape[0], X.shape[0]))
    if kernel and not callable(kernel.function) and X.dtype == landmarks.dtype == values.dtype:
        return kernel.compute_block(landmarks, X, out=values)  # the named kernels are symmetric
    for rows, chunk in iter_chunks(X, len(values)):
        block = kernel.compute_block(chunk, landmarks) if kernel else to_dense(chunk[:, landmarks])
        values[:, rows] = block.T
    return values


def _is_gram_matrix(kernel: Kernel | None, landmarks: SampleMatrix, X: SampleMatrix) -> bool:
    """Whether the similarities are those of a named kernel among X, which are symmetric."""
    return landmarks is X and kernel is not None and not callable(kernel.function)


def normalize_similarities(values: np.ndarray, scaling: np.ndarray | None) -> np.ndarray:
    """Standardize each landmark's similarities and clip them to [-1, 1], in place."""
    if scaling is None:
        return values
    values -= scaling[:, :1]
    values /= scaling[:, 1:]
    return np.clip(values, -1, 1, out=values)


class TrainingSet:
    """Both domains in canonical order, and the candidate landmarks."""

    def __init__(
        self,
        source: Domain,
        target: Domain,
        n_landmarks: Landmarks,
        *,
        is_precomputed: bool,
        class_priors: np.ndarray | None = None,
    ) -> None:
        """`class_priors` are the target's, if they differ from the source's."""
        self.class_priors = class_priors
        available_count = source.X.shape[1] if is_precomputed else len(source)
        count = resolve_candidate_count(n_landmarks, available_count, len(source), len(target))
        order = compute_canonical_order(source.X)
        self.is_precomputed, self.source, self.target = is_precomputed, source.subset(order), target
        if len(target):
            target_order = compute_canonical_order(target.X)
            self.target = target.subset(subsample_evenly(target_order, MAX_TARGET_SAMPLES))
        self.target_fraction = target.weight.sum() / (target.weight.sum() + source.weight.sum())
        if is_precomputed:
            self.landmarks = subsample_evenly(np.arange(available_count), count)
            self.landmark_indices = self.landmarks
        else:
            indices = subsample_evenly(order, count)
            self.landmarks = self.source.X if count == len(source) else source.X[indices]
            self.landmark_indices = (
                indices if source.mask is None else np.flatnonzero(source.mask)[indices]
            )

    def subsample_for_search(self) -> TrainingSet:
        """A stratified subsample for the parameter search, or `self` if it is small."""
        fraction, labels = MAX_SEARCH_SAMPLES / len(self.source), self.source.encoded_labels
        if fraction >= 1:
            return self
        class_sizes = np.ceil(fraction * np.bincount(labels)).astype(np.intp)
        source_indices = subsample_by_group(np.arange(len(labels)), labels, class_sizes)
        subsample = TrainingSet(
            self.source.subset(np.sort(source_indices)),
            self.target.subset(subsample_evenly(np.arange(len(self.target)), MAX_SEARCH_SAMPLES)),
            len(self.landmark_indices),
            is_precomputed=self.is_precomputed,
            class_priors=self.class_priors,
        )
        subsample.target_fraction = self.target_fraction
        return subsample

    def make_space(self, kernel: Kernel | None, *, normalize: bool) -> SimilaritySpace:
        domains = self.source, self.target
        blocks = [compute_similarities(kernel, self.landmarks, domain.X) for domain in domains]
        is_symmetric = _is_gram_matrix(kernel, self.landmarks, self.source.X)
        weights = [domain.normalized_weight for domain in domains]
        scaling = None
        if normalize:
            fraction = self.target_fraction
            scaling = _compute_scaling(blocks, [(1 - fraction) * weights[0], fraction * weights[1]])
        labels = self.source.encoded_labels, np.zeros(len(self.target), np.intp)
        class_count = len(self.source.classes)
        source, target = (
            OneVsRestProblem(normalize_similarities(block, scaling), y, weight, class_count)
            for block, y, weight in zip(blocks, labels, weights, strict=True)
        )
        if is_symmetric and not normalize:
            source = replace(source, transposed=source.features)
        elif class_count > 2 or source.features.size <= MAX_TRANSPOSED_ENTRIES:
            source = replace(source, transposed=transpose_matrix(source.features))
        matched = source
        if self.class_priors is not None:
            weight = reweight_source(self.source, self.class_priors).normalized_weight
            matched = replace(source, normalized_weight=weight)
        return SimilaritySpace(source, target, scaling, matched)


def resolve_candidate_count(
    n_landmarks: Landmarks, available_count: int, source_count: int, target_count: int
) -> int:
    if n_landmarks == "auto":
        n_landmarks = max(MIN_AUTO_LANDMARKS, MAX_AUTO_ENTRIES // source_count)
    count = min(int(n_landmarks or available_count), available_count)
    sample_count = source_count + min(target_count, MAX_TARGET_SAMPLES)
    check_memory(
        8 * count * sample_count,
        f"The similarity matrix of {sample_count:,} samples and {count:,} landmarks",
        "Decrease n_landmarks, or use kta.SVM or kta.SVMMMD, which scale to millions of samples.",
        MEMORY_LIMIT,
    )
    return count


def _compute_scaling(blocks: list[np.ndarray], weights: list[np.ndarray]) -> np.ndarray:
    """Each landmark's weighted mean and standard deviation over both blocks of similarities."""
    mean = blocks[0] @ weights[0] + blocks[1] @ weights[1]
    variance = np.zeros(len(mean))
    for block, weight in zip(blocks, weights, strict=True):
        for rows, chunk in iter_chunks(block):
            variance[rows] += np.square(chunk - mean[rows, None]) @ weight
    std = np.sqrt(variance)
    std[std <= CONSTANT_FEATURE_TOL * abs(mean)] = np.inf  # a constant feature becomes 0
    return np.column_stack([mean, std])

"""Stage 1: subsample both domains in a canonical order, scale them, and merge duplicates."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kta._solvers.cross_fitting import Supervision
from kta._utils.arrays import SampleMatrix, Samples, is_distributed
from kta._utils.chunks import concatenate_chunks
from kta._utils.sampling import compute_canonical_order, subsample_by_group, subsample_evenly
from kta.auto.dask_input import compute_row_limit
from kta.auto.duplicates import find_duplicate_groups
from kta.auto.features import (
    MAX_CLIPPED_FEATURES,
    MAX_DENSE_FEATURES,
    Scaling,
    apply_scaling,
    propose_scalings,
)
from kta.auto.kernel_selection import SELECTION_SAMPLE_COUNT, select_kernel
from kta.auto.predictors import Batch
from kta.base import Domain, take_samples

ADAPTATION_SAMPLE_COUNT = 2000  # of each domain; adaptation's cost is cubic
DASK_ADAPTATION_SAMPLE_COUNT = 1200  # its memory is quadratic, and is the Dask client's
SCALING_SAMPLE_COUNT = 1000  # of each domain
# The training set of the trees and the logistic model. Both ridge models also stream over the rest.
MAX_TRAINING_SAMPLES = 100_000
MAX_TRAINING_ENTRIES = 2**24
MIN_DISTINCT_FRACTION = 0.5
MIN_CLASS_SAMPLES = 5  # in any subsample
MIN_RELATIVE_WEIGHT = 1e-8  # keeps float32 sums of weights finite and positive

# Standardizing can raise faint noise to the level of the signal, so it must lower the held-out
# error, unless the deviations differ so much that the features must be in different units.
MAX_ERROR_RATIO, MAX_ERROR_RATIO_FOR_MIXED_UNITS = 0.9, 1.02
SAME_UNITS_RATIO, MIXED_UNITS_RATIO = 1.5, 10


@dataclass(frozen=True)
class LabeledTarget:
    """The labeled samples of the target subsample. `batch` gets their held-out outputs."""

    batch: Batch
    supervision: Supervision
    indices: np.ndarray  # in the target subsample


@dataclass(frozen=True)
class PreparedData:
    """What the later stages read. Nothing in it depends on the order of the caller's samples."""

    source: Batch  # the training set; the members store their held-out outputs in it
    supervision: Supervision
    source_indices: np.ndarray  # of the training set in the whole source
    remaining_indices: np.ndarray  # of the source samples beyond the training set
    # Of the in-memory training set, if the Dask client holds only a subsample of it.
    worker_indices: np.ndarray | None
    target: Batch
    target_weight: np.ndarray  # of mean 1
    target_indices: np.ndarray
    is_standardized: bool
    is_indicator: np.ndarray  # for each feature
    adaptation_sample_count: int

    def subsample_source(self, size: int) -> np.ndarray:
        """Indices into the training set, stratified by class."""
        return subsample_stratified(np.arange(len(self.source)), self.supervision, size)

    def select_labeled(self, target: Domain, targets: np.ndarray) -> LabeledTarget:
        """`targets` holds the encoded `target.known_labels`."""
        assert target.labeled_mask is not None
        indices = np.flatnonzero(target.labeled_mask[self.target_indices])
        label_indices = np.cumsum(target.labeled_mask)[self.target_indices[indices]] - 1
        weight = normalize_weight(self.target_weight[indices])
        supervision = Supervision(
            targets[label_indices], weight, self.supervision.is_classification
        )
        return LabeledTarget(self.target.subset(indices), supervision, indices)


def prepare_data(
    X_source: Samples,
    supervision: Supervision,
    target: Domain,
    is_indicator: np.ndarray,
    tables: list[Any],
    always_standardize: bool = False,
) -> PreparedData:
    """`tables` holds both domains as the caller gave them, or None twice."""
    width = min(X_source.shape[1], MAX_DENSE_FEATURES) + supervision.targets.shape[1]
    size = min(MAX_TRAINING_SAMPLES, max(ADAPTATION_SAMPLE_COUNT, MAX_TRAINING_ENTRIES // width))
    order, copy_groups = _order_samples(X_source, supervision)
    indices = subsample_stratified(order, supervision, size)
    worker_indices = None
    if is_distributed(X_source) and len(indices) > (limit := compute_row_limit(width)):
        worker_indices, indices = indices, subsample_stratified(indices, supervision, limit)
    # A copy of a training sample would leak into that sample's held-out outputs.
    remaining_indices = np.flatnonzero(~np.isin(copy_groups, copy_groups[indices]))
    adaptation_sample_count = ADAPTATION_SAMPLE_COUNT
    if is_distributed(X_source) or is_distributed(target.X):
        adaptation_sample_count = DASK_ADAPTATION_SAMPLE_COUNT
    target_indices = _subsample_target(target, adaptation_sample_count)
    X, X_target, supervision = (
        X_source[indices],
        target.X[target_indices],
        supervision.subset(indices),
    )
    rows = np.arange(len(indices))

    scalings = propose_scalings(
        X[subsample_evenly(rows, SCALING_SAMPLE_COUNT)],
        X_target[subsample_evenly(np.arange(len(target_indices)), SCALING_SAMPLE_COUNT)],
        is_indicator,
    )
    selection_indices = subsample_stratified(rows, supervision, SELECTION_SAMPLE_COUNT)
    is_standardized = always_standardize or _should_standardize(
        X[selection_indices], supervision.subset(selection_indices), *scalings
    )
    scaling = scalings[is_standardized]
    target_table = None if tables[0] is None else take_samples(tables[1], target_indices)
    target_batch = Batch(X_target, scaling, target_table)

    representatives, _, supervision = merge_duplicates(
        apply_scaling(X, scaling), supervision, target_batch.features
    )
    indices = indices[representatives]
    if len(indices) < MIN_DISTINCT_FRACTION * len(rows):  # the others are mostly near-duplicates
        remaining_indices = remaining_indices[:0]
    source_table = None if tables[0] is None else take_samples(tables[0], indices)
    return PreparedData(
        source=Batch(X if len(indices) == len(rows) else X[representatives], scaling, source_table),
        supervision=supervision,
        source_indices=indices,
        remaining_indices=remaining_indices,
        worker_indices=worker_indices,
        target=target_batch,
        target_weight=normalize_weight(target.weight[target_indices]),
        target_indices=target_indices,
        is_standardized=is_standardized,
        is_indicator=is_indicator,
        adaptation_sample_count=adaptation_sample_count,
    )


def merge_duplicates(
    features: SampleMatrix, supervision: Supervision, target_features: SampleMatrix
) -> tuple[np.ndarray, np.ndarray, Supervision]:
    """One index for each group of duplicates, each sample's group, and the groups' supervision."""
    groups = find_duplicate_groups(features, supervision.targets, target_features)
    representatives, groups = np.unique(groups, return_inverse=True)
    weight = normalize_weight(np.bincount(groups, supervision.weight))
    return representatives, groups, replace(supervision.subset(representatives), weight=weight)


def normalize_weight(weight: np.ndarray) -> np.ndarray:
    return np.maximum(weight / weight.mean(), MIN_RELATIVE_WEIGHT)


def subsample_stratified(order: np.ndarray, supervision: Supervision, size: int) -> np.ndarray:
    """About `size` evenly spaced entries of `order`, with some of every class, in that order."""
    if len(order) <= size or not supervision.is_classification:
        return subsample_evenly(order, size)
    labels = supervision.labels[order]
    sizes = np.maximum(np.bincount(labels) * size // len(order), MIN_CLASS_SAMPLES)
    return order[np.sort(subsample_by_group(np.arange(len(order)), labels, sizes))]


def _subsample_target(target: Domain, size: int) -> np.ndarray:
    """Evenly spaced samples in the canonical order, with the labeled ones preferred."""
    order = compute_canonical_order(target.X)
    if target.labeled_mask is None:
        return subsample_evenly(order, size)
    is_labeled = target.labeled_mask[order]
    labeled = subsample_evenly(np.flatnonzero(is_labeled), ADAPTATION_SAMPLE_COUNT)
    unlabeled_count = max(size - len(labeled), SCALING_SAMPLE_COUNT)
    return order[
        np.union1d(labeled, subsample_evenly(np.flatnonzero(~is_labeled), unlabeled_count))
    ]


def _order_samples(X: Samples, supervision: Supervision) -> tuple[np.ndarray, np.ndarray]:
    """The canonical order, with identical samples sorted by their targets, and a group for each.

    Identical samples share a group if all of them have the same target.
    """
    order = compute_canonical_order(X)
    direction = np.sqrt(np.arange(2, X.shape[1] + 2, dtype=X.dtype))
    projections = concatenate_chunks(lambda chunk: chunk @ direction, X)[order]
    is_distinct = ~np.isclose(projections[1:], projections[:-1], 4 * np.finfo(X.dtype).eps, 0)
    keys = supervision.labels if supervision.is_classification else supervision.targets[:, 0]
    runs = np.append(0, np.cumsum(is_distinct))
    order = order[np.lexsort([keys[order], runs])]
    starts = np.flatnonzero(np.append(True, is_distinct))
    has_one_target = np.bincount(runs, keys[order] != keys[order[starts]][runs]) == 0
    groups = np.empty_like(order)
    groups[order] = np.where(has_one_target[runs], starts[runs], np.arange(len(order)))
    return order, groups


def _should_standardize(
    X: SampleMatrix, supervision: Supervision, preserving: Scaling, standardizing: Scaling
) -> bool:
    scale = standardizing["scale"]
    assert scale is not None
    scale = scale[scale > 0]
    if scale.max() < SAME_UNITS_RATIO * scale.min():
        return False
    is_table = len(scale) <= MAX_CLIPPED_FEATURES
    has_mixed_units = is_table and np.median(scale) > MIXED_UNITS_RATIO * scale.min()
    errors = [
        select_kernel(apply_scaling(X, scaling), supervision, gamma_factors=(1,)).error
        for scaling in (standardizing, preserving)
    ]
    max_ratio = MAX_ERROR_RATIO_FOR_MIXED_UNITS if has_mixed_units else MAX_ERROR_RATIO
    return errors[0] < max_ratio * errors[1]

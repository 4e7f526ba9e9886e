"""The label-shift correction behind `class_shares`, and the removal of outliers from a domain."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kta._utils.arrays import stack_samples
from kta._utils.constraints import StrOptions
from kta._utils.sampling import compute_canonical_order, subsample_by_group
from kta._utils.validation import check_choice, is_discrete_vector
from kta.base.domains import Domain
from kta.stats.outliers import find_inliers
from kta.stats.prior_estimation import PRIOR_TOLERANCE, PriorEstimator

PRIOR_RULES = ("auto", "source", "estimate")
CLASS_SHARES = [StrOptions(set(PRIOR_RULES)), Mapping, "array-like"]

SUBSAMPLE_SIZE = 400  # of each domain: the sampling error of a prior is then at most 0.025
MIN_CLASS_SAMPLES = 8  # fewer give a class no usable mean
MAX_SUBSAMPLE_SIZE = 1500  # the ridge fit is cubic in it
MAX_CLASS_COUNT = MAX_SUBSAMPLE_SIZE // 3
# A classifier trained at the estimated priors loses more where they are wrong than it gains where
# they are right. A quarter of the change costs nothing on average, and gives most of the gain.
TRAINING_PRIOR_FRACTION = 0.25
MIN_RELATIVE_WEIGHT = 1e-9  # of a class whose prior is 0, since a Domain's weights are positive


def resolve_class_priors(
    class_shares: Any,
    source: Domain,
    target: Domain,
    *,
    is_regression: bool = False,
) -> np.ndarray | None:
    """The target's class priors in the order of `source.classes`, or None without classes.

    "source" is the source's priors. "estimate" attributes as much of the shift as it can to the
    priors. "auto" departs from that estimate where the target shows that the features moved
    instead, and uses the labeled target samples. A vector or a dict is normalized.
    """
    is_rule = isinstance(class_shares, str)
    if is_rule:
        check_choice(class_shares, "class_shares (if not a vector or a dict)", PRIOR_RULES)
    if is_regression or not is_discrete_vector(source.y):
        if not is_rule:
            raise ValueError(
                f"class_shares={class_shares!r} needs class labels, but y is None or numeric."
            )
        return None
    if not is_rule:
        return _check_given_priors(class_shares, source.classes)
    source_priors = compute_class_priors(source)
    if class_shares == "source" or not 1 < len(source_priors) <= MAX_CLASS_COUNT:
        return source_priors
    return _estimate_priors(source, target, source_priors, class_shares)


def compute_class_priors(source: Domain) -> np.ndarray:
    """The weighted frequency of each class."""
    return np.bincount(source.encoded_labels, source.normalized_weight)


def reweight_source(source: Domain, priors: np.ndarray | None) -> Domain:
    """The source with these class priors and the same total weight; itself if it has them."""
    if priors is None:
        return source
    ratios = priors / compute_class_priors(source)
    if np.abs(ratios - 1).max() < MIN_RELATIVE_WEIGHT:
        return source
    ratios = np.maximum(ratios, MIN_RELATIVE_WEIGHT)
    return replace(source, weight=source.weight * ratios[source.encoded_labels])


def compute_training_weight(source: Domain, priors: np.ndarray | None) -> np.ndarray:
    """The source's weights for the classifier, with its class priors moved toward `priors`.

    Matching puts a target of mostly one class onto that class of the source. Where classes
    overlap, a classifier at the source's priors then scores no more than that class's recall.
    """
    if priors is None:
        return source.weight
    source_priors = compute_class_priors(source)
    training_priors = source_priors + TRAINING_PRIOR_FRACTION * (priors - source_priors)
    return reweight_source(source, training_priors).weight


def drop_outliers(domain: Domain) -> Domain:
    """The domain without its gross outliers; itself if it has none. No class is dropped."""
    mask = _find_domain_inliers(domain)
    return domain if mask.all() else domain.subset(mask)


def _find_domain_inliers(domain: Domain) -> np.ndarray:
    mask = find_inliers(domain.X)
    if not mask.all() and is_discrete_vector(domain.y) and 2 * len(domain.classes) <= len(domain):
        # A rare class that lies far from the others is not a set of outliers.
        for label in np.flatnonzero(np.bincount(domain.encoded_labels, mask) == 0):
            in_class = np.flatnonzero(domain.encoded_labels == label)
            mask[in_class] = find_inliers(domain.X[in_class])
    return mask


def _check_given_priors(class_shares: Any, classes: np.ndarray) -> np.ndarray:
    values = class_shares
    if isinstance(values, Mapping):
        values = [values[label] for label in classes] if set(values) == set(classes) else []
    try:
        priors = np.asarray(values, np.float64)
    except TypeError, ValueError:
        priors = np.empty(0)
    if priors.shape != classes.shape or not ((priors >= 0).all() and 0 < priors.sum() < np.inf):
        raise ValueError(
            "class_shares must hold one non-negative prior for each of the classes "
            f"{classes.tolist()}, not {class_shares!r}."
        )
    return priors / priors.sum()


def _estimate_priors(
    source: Domain, target: Domain, source_priors: np.ndarray, rule: str
) -> np.ndarray:
    source, target = _subsample_domains(source, target)
    if len(source.classes) < len(source_priors):  # an outlier was the only sample of its class
        return source_priors
    estimator = PriorEstimator(
        stack_samples(source.X, target.X),
        source.encoded_labels,
        np.append(source.weight, target.weight),
        source_priors,
    )
    if not estimator.max_distance:
        return source_priors
    if rule == "estimate":
        return estimator.estimate_without_offset()
    priors = estimator.estimate_with_offset()
    if target.labeled_mask is not None and target.known_labels is not None:
        is_known = np.isin(target.known_labels, source.classes)
        if is_known.any():
            labels = np.searchsorted(source.classes, target.known_labels[is_known])
            indices = np.flatnonzero(target.labeled_mask)[is_known]
            priors = estimator.correct_with_labels(priors, indices, labels)
    return source_priors if np.abs(priors - source_priors).sum() / 2 < PRIOR_TOLERANCE else priors


def _subsample_domains(source: Domain, target: Domain) -> tuple[Domain, Domain]:
    """Bounded subsamples without outliers: class-balanced, and with the labeled target samples."""
    class_count = len(source.classes)
    size = int(np.clip(MIN_CLASS_SAMPLES * class_count, SUBSAMPLE_SIZE, MAX_SUBSAMPLE_SIZE))
    if len(source) > size:
        class_size = _compute_max_group_size(np.bincount(source.encoded_labels), size)
        order = compute_canonical_order(source.X)
        source = source.subset(subsample_by_group(order, source.encoded_labels, class_size))
    if len(target) > size:
        strata = np.zeros(len(target), np.intp)
        if target.labeled_mask is not None:
            strata[target.labeled_mask] = 1
        indices = subsample_by_group(compute_canonical_order(target.X), strata, size)
        subsample, selected = target.subset(indices), strata[indices]
        sampling_weight = np.bincount(strata)[selected] / np.bincount(selected)[selected]
        target = replace(subsample, weight=subsample.weight * sampling_weight)
    return drop_outliers(source), drop_outliers(target)


def _compute_max_group_size(counts: np.ndarray, total: int) -> int:
    """The largest limit per group under which the groups hold at most `total` samples."""
    counts = np.sort(counts)
    # If the groups before index i are whole, the others divide the rest equally.
    limits = (total - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    return int(limits.max()) if counts.sum() > total else total

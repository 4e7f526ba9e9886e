"""The validated samples of one domain, and the `sample_domain` convention."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.utils import _safe_indexing

from kta._utils.arrays import (
    SampleMatrix,
    compute_feature_means,
    is_distributed,
    stack_lazily,
    stack_samples,
    take_rows,
)
from kta._utils.dask_arrays import is_dask_array, take_dask_rows
from kta._utils.validation import check_length, check_sample_weight
from kta.stats import make_group_mean_weights

CALL_FORMS = (
    "Call model.adapt(X_source, y_source, X_target), or\n"
    "    X, y, domain = kta.stack(X_source, y_source, X_target)\n"
    "    model.fit(X, y, sample_domain=domain)\n"
    "In sample_domain, 0 and above mean source, and a negative code means target."
)
SOURCE_CODE, TARGET_CODE = 1, -1


@dataclass(frozen=True)
class Domain:
    """The validated samples of one domain, without those of zero weight."""

    X: SampleMatrix  # or distributed `Samples`, for an adapter that sets `_fits_dask_blocks`
    weight: np.ndarray  # positive; all ones if the caller passed none
    y: np.ndarray | None = None  # the caller's own labels; always None for a target
    mask: np.ndarray | None = None  # over the caller's samples, if any were dropped
    # Of a source with several domains: each sample's code, and the caller's name for each code.
    domain_codes: np.ndarray | None = None
    domain_names: dict[int, Any] | None = None
    # Of a target with some labels: which samples have one, and those labels in order.
    labeled_mask: np.ndarray | None = None
    known_labels: np.ndarray | None = None

    @classmethod
    def from_weights(
        cls, X: SampleMatrix, y: np.ndarray | None, sample_weight: Any, name: str
    ) -> Self:
        """From validated samples and labels, and the caller's `sample_weight` or None."""
        return cls(X, np.ones(X.shape[0]), y).apply_weights(sample_weight, name)

    def apply_weights(self, sample_weight: Any, name: str) -> Self:
        """Validate and set the caller's `sample_weight`, and drop the samples of zero weight."""
        if sample_weight is None:
            return self
        weighted = replace(self, weight=check_sample_weight(sample_weight, len(self), name))
        mask = weighted.weight > 0
        if mask.all():
            return weighted
        if not mask.any():
            raise ValueError(f"Every weight of {name} is zero; a sample_weight must be non-zero.")
        return replace(weighted.subset(mask), mask=mask)

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def classes(self) -> np.ndarray:
        assert self.y is not None
        return np.unique(self.y)

    @cached_property
    def encoded_labels(self) -> np.ndarray:
        """Each sample's index in `classes`."""
        assert self.y is not None
        return np.searchsorted(self.classes, self.y)

    @property
    def normalized_weight(self) -> np.ndarray:
        return self.weight / self.weight.sum()

    @property
    def mean(self) -> np.ndarray:
        return compute_feature_means(self.X, self.normalized_weight)

    @cached_property
    def labeled(self) -> Domain | None:
        """The labeled samples of a target, with their labels as `y`, or None if it has none."""
        if self.labeled_mask is None or not self.labeled_mask.any():
            return None
        X = take_samples(self.X, self.labeled_mask)
        return Domain(X, self.weight[self.labeled_mask], self.known_labels)

    def make_class_mean_weights(self) -> np.ndarray:
        """Weights of shape (n_samples, n_classes), whose columns average over each class."""
        return make_group_mean_weights(self.encoded_labels, len(self.classes), self.weight)

    def subset(self, indices: np.ndarray) -> Self:
        """The samples at `indices`, or under a mask. `classes` are those that remain."""
        changes: dict[str, Any] = {
            name: values[indices]
            for name in ("weight", "y", "domain_codes", "labeled_mask")
            if (values := getattr(self, name)) is not None
        }
        if self.labeled_mask is not None and self.known_labels is not None:
            label_indices = np.cumsum(self.labeled_mask)[indices] - 1
            changes["known_labels"] = self.known_labels[label_indices[changes["labeled_mask"]]]
        return replace(self, X=take_samples(self.X, indices), mask=None, **changes)

    def split_by_domain(self) -> dict[int, Self]:
        """The samples of each source domain, by code."""
        if self.domain_codes is None:
            return {SOURCE_CODE: self}
        codes = np.unique(self.domain_codes).tolist()
        return {code: self.subset(self.domain_codes == code) for code in codes}

    def append_labeled(self, target: Domain) -> Domain:
        """This source, pooled, followed by the labeled samples of `target`."""
        labeled = target.labeled
        if labeled is None or labeled.y is None or self.y is None:
            return self
        is_lazy = is_distributed(self.X) or is_distributed(labeled.X)
        stack: Any = stack_lazily if is_lazy else stack_samples
        return Domain(
            stack(self.X, labeled.X),
            np.concatenate([self.weight, labeled.weight]),
            np.concatenate([self.y, labeled.y]),
            None if self.mask is None else np.append(self.mask, np.ones(len(labeled), bool)),
        )

    def expand_to_input(self, values: np.ndarray) -> np.ndarray:
        """One value for each of the caller's samples, with 0 for those that were dropped."""
        if self.mask is None:
            return values
        result = np.zeros(len(self.mask), values.dtype)
        result[self.mask] = values
        return result


def make_class_difference_weights(source: Domain, target: Domain, labels: np.ndarray) -> np.ndarray:
    """Pooled weights: for each encoded class in `labels`, its source mean minus its target mean."""
    target_weights = make_group_mean_weights(labels, len(source.classes), target.weight)
    return np.vstack([source.make_class_mean_weights(), -target_weights])[:, np.unique(labels)]


def take_samples(X: Any, indices: np.ndarray) -> Any:
    """Rows of an array, list, frame or sparse matrix, by index or by mask."""
    if indices.dtype == bool:
        indices = np.flatnonzero(indices)
        is_contiguous = len(indices) and indices[-1] - indices[0] == len(indices) - 1
        if is_contiguous and isinstance(X, np.ndarray):  # a slice copies no memory-mapped array
            return X[indices[0] : indices[-1] + 1]
    if is_distributed(X):
        return take_rows(X, indices)
    if is_dask_array(X):
        return take_dask_rows(X, indices)
    return X[indices] if isinstance(X, np.ndarray) else _safe_indexing(X, indices)


def check_sample_domain(sample_domain: Any, sample_count: int) -> np.ndarray:
    """One code for each sample. A scalar applies to every sample, and None means target."""
    codes = np.asarray(TARGET_CODE if sample_domain is None else sample_domain)
    is_numeric = codes.ndim <= 1 and codes.dtype.kind in "iuf"
    if not (is_numeric and np.isfinite(codes).all()):
        raise ValueError(
            "sample_domain must hold one finite number for each sample, but has dtype "
            f"{codes.dtype} and shape {codes.shape}. {CALL_FORMS}"
        )
    if codes.ndim == 0:
        return np.full(sample_count, codes)
    check_length(codes, "sample_domain", sample_count, "X")
    return codes


def get_source_mask(sample_domain: Any, sample_count: int) -> np.ndarray:
    """Which samples are source samples, for a model of one target."""
    codes = check_sample_domain(sample_domain, sample_count)
    target_codes = codes[codes < 0]
    if len(target_codes) and target_codes.min() != target_codes.max():
        raise ValueError(
            f"sample_domain holds several target codes, {np.unique(target_codes).tolist()}. "
            "Wrap the model in kta.MultiTargetAdapter, which fits one clone for each."
        )
    return codes >= 0

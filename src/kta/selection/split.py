"""Cross-validation folds that contain samples of both domains."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from kta._persistence import Versioned
from kta._utils.sampling import compute_canonical_order
from kta._utils.validation import (
    check_labels,
    check_length,
    check_number,
    check_samples,
    is_discrete_vector,
    to_label_array,
)
from kta.base import Domain, get_source_mask, take_samples
from kta.base.domains import CALL_FORMS
from kta.base.stacking import gather_indexable

type Folds = tuple[np.ndarray, np.ndarray]  # the fold index of each source and target sample
type DomainPair = tuple[Domain, Domain]


class DomainKFold(Versioned, BaseCrossValidator):
    """K folds, stratified by domain and, within the source, by class.

    The folds of numeric samples do not depend on their order. Target labels are never read.

    Parameters
    ----------
    n_splits : int, default=3
    random_state : int, RandomState or None, default=0

    Examples
    --------
    >>> import kta
    >>> X, y, domain = kta.stack([[0], [1], [2], [3]], [0, 0, 1, 1], [[4], [5]])
    >>> for _, test in kta.selection.DomainKFold(2).split(X, y, sample_domain=domain):
    ...     print(y[test])
    [0 1 nan]
    [0 1 nan]
    """

    __metadata_request__split: ClassVar = {"sample_domain": True}

    def __init__(self, n_splits: int = 3, *, random_state: Any = 0) -> None:
        check_number(n_splits, "n_splits", integer=True)
        if n_splits < 2:
            raise ValueError(f"n_splits must be at least 2, not {n_splits}.")
        self.n_splits = n_splits
        self.random_state = random_state

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, sample_domain: Any = None
    ) -> int:
        """Return the number of folds. The arguments are ignored."""
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None, sample_domain: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of the training samples and of the held-out samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, ...)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        groups : array-like of shape (n_samples,), default=None
            Replaces `sample_domain` when metadata routing is off, since scikit-learn then passes
            a splitter no other metadata.
        sample_domain : array-like of shape (n_samples,), default=None

        Yields
        ------
        train, test : ndarray
        """
        codes = groups if sample_domain is None else sample_domain
        if codes is None:
            raise ValueError(
                "DomainKFold got no sample_domain. Enable metadata routing, or also pass the "
                "domains as groups=."
            )
        X = gather_indexable(X, "X")
        is_source = get_source_mask(codes, X.shape[0])
        if is_source.all() or not is_source.any():
            raise ValueError(f"DomainKFold needs samples of both domains. {CALL_FORMS}")
        if y is not None:
            check_length(y, "y", X.shape[0], "X")
            y = check_labels(to_label_array(y)[is_source], "y", classes=False, multi_output=True)
        folds = np.empty(X.shape[0], np.intp)
        folds[is_source], folds[~is_source] = self.assign(
            take_samples(X, is_source), y, take_samples(X, ~is_source)
        )
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def assign(
        self, X_source: Any, y_source: Any, X_target: Any, *, labeled_mask: Any = None
    ) -> Folds:
        """Compute the fold in which each sample is held out.

        Parameters
        ----------
        X_source : {ndarray, sparse matrix, frame} of shape (n_source, ...)
        y_source : ndarray of shape (n_source,) or (n_source, n_outputs), or None
        X_target : {ndarray, sparse matrix, frame} of shape (n_target, ...)
        labeled_mask : ndarray of shape (n_target,), dtype=bool, default=None
            The labeled target samples, which are then divided evenly among the folds.

        Returns
        -------
        source_folds : ndarray of shape (n_source,)
        target_folds : ndarray of shape (n_target,)
        """
        classes = y_source if is_discrete_vector(y_source) else None
        return (
            self._assign_folds(X_source, classes, "source"),
            self._assign_folds(X_target, labeled_mask, "target"),
        )

    def _assign_folds(self, X: Any, strata: np.ndarray | None, domain_name: str) -> np.ndarray:
        sample_count = X.shape[0]
        if sample_count < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits} exceeds the {sample_count} {domain_name} samples."
            )
        try:
            order = compute_canonical_order(check_samples(X, "X"))
        except TypeError, ValueError:  # text and missing values have no canonical order
            order = np.arange(sample_count)
        order = check_random_state(self.random_state).permutation(order)
        if strata is not None:
            # Strata are sorted by first occurrence, so that renaming classes changes no fold.
            _, first_indices, codes = np.unique(
                strata[order], return_index=True, return_inverse=True
            )
            order = order[np.argsort(first_indices[codes], kind="stable")]
        folds = np.empty(sample_count, np.intp)
        folds[order] = np.arange(sample_count) % self.n_splits
        return folds


def check_cv(cv: Any) -> DomainKFold:
    if isinstance(cv, DomainKFold):
        return cv
    check_number(cv, "cv (if not a DomainKFold)", integer=True)
    return DomainKFold(cv)


def split_domains(
    source: Domain, target: Domain, folds: Folds, fold: int
) -> tuple[DomainPair, DomainPair]:
    """Return the training samples of both domains, and those held out in `fold`."""
    source_mask, target_mask = folds[0] == fold, folds[1] == fold
    training = source.subset(~source_mask), target.subset(~target_mask)
    return training, (source.subset(source_mask), target.subset(target_mask))

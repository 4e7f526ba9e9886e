"""What every kta estimator shares: validated, atomic fits and a versioned pickle format."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted, validate_data

from kta._persistence import Versioned
from kta._utils.arrays import SampleMatrix, is_distributed
from kta._utils.constraints import Constraints
from kta._utils.validation import check_samples


class Model(Versioned, BaseEstimator):
    """The base class of all estimators."""

    _parameter_constraints: ClassVar[Constraints] = {}

    @contextmanager
    def _atomic_fit(self) -> Iterator[Self]:
        """Yield an unfitted copy, and take its state only if the block raises no exception."""
        model = object.__new__(type(self))
        model.__dict__ = {name: value for name, value in vars(self).items() if name[-1] != "_"}
        validate_parameter_constraints(
            self._parameter_constraints, vars(model), type(self).__name__
        )
        yield model
        self.__dict__ = model.__dict__

    def _record_features(self, X: Any) -> None:
        """Set `n_features_in_`, and `feature_names_in_` for a frame."""
        if (type(X) is np.ndarray and X.ndim == 2) or is_distributed(X):
            self.n_features_in_ = X.shape[1]
        else:
            validate_data(self, X, skip_check_array=True)

    def _check_features(self, X: Any) -> None:
        """Compare the feature names and count of a frame or matrix with those seen in `fit`."""
        has_names = hasattr(X, "columns") or "feature_names_in_" in vars(self)
        if has_names or X.shape[1] != self.n_features_in_:
            validate_data(self, X, skip_check_array=True, reset=False)

    def _validate_samples(self, X: Any) -> SampleMatrix:
        """Validate samples to predict or transform."""
        if "n_features_in_" not in vars(self):
            check_is_fitted(self)
        # Mismatched column names can cause other validation errors, so they are checked first.
        if hasattr(X, "columns"):
            self._check_features(X)
            return check_samples(X, "X")
        X = check_samples(X, "X")
        self._check_features(X)
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

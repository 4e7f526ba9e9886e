"""The base class of adapters that predict through an `estimator` parameter."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.metaestimators import available_if
lazy import narwhals as nw

from kta._utils.arrays import SampleMatrix, to_dense
from kta._utils.dask_arrays import is_dask_array
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.validation import check_gather_size, gather_samples
from kta.base.adapter import Adapter, FitInputs
from kta.base.domains import Domain
from kta.base.sample_weight import fit_with_weights


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self._get_estimator()), method)


def _delegate_method(method: str, summary: str, shape: str) -> Any:
    def call(self: Any, X: Any, *, sample_domain: Any = None, allow_source: bool = False) -> Any:
        features = self._transform_samples(X, sample_domain)
        if not hasattr(self, "estimator_"):
            raise NotFittedError(
                f"This {type(self).__name__} trained no estimator, since it was fitted with "
                "y=None or as an intermediate pipeline step."
            )
        return self._call_estimator(method, self._restore_frame(features))

    call.__name__ = method
    call.__doc__ = f"""{summary}

        Parameters
        ----------
        X : {{array-like, sparse matrix}} of shape (n_samples, n_features)
        sample_domain : int or array-like of shape (n_samples,), default=None
            None means target samples. Pass a source's code for source samples.
        allow_source : bool, default=False
            Ignored; skada passes it.

        Returns
        -------
        ndarray of shape {shape}
        """
    lazy_call = map_dask_blocks(call)
    return lazy_call if method == "predict" else available_if(_estimator_has(method))(lazy_call)


class MetaAdapter(Adapter):
    """An adapter with an `estimator` parameter. A regressor there makes it a regressor."""

    estimator: Any

    _handles_target_labels = True
    # If True, the estimator's features are the input's, so it gets their column names.
    _preserves_features: ClassVar[bool] = False

    predict = _delegate_method("predict", "Predict with the fitted estimator.", "(n_samples,)")
    predict_proba = _delegate_method(
        "predict_proba", "Compute the estimator's class probabilities.", "(n_samples, n_classes)"
    )
    predict_log_proba = _delegate_method(
        "predict_log_proba", "Compute the estimator's log-probabilities.", "(n_samples, n_classes)"
    )
    decision_function = _delegate_method(
        "decision_function",
        "Compute the estimator's decision values.",
        "(n_samples,) or (n_samples, n_classes)",
    )

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``estimator__name`` also reaches the default estimator."""
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            super().set_params(**{name: params[name] for name in params if "__" not in name})
            params["estimator"] = self._get_estimator()
        return super().set_params(**params)

    def _get_estimator(self) -> Any:
        """The unfitted estimator: the parameter, or the default."""
        raise NotImplementedError

    def _transform_samples(self, X: Any, sample_domain: Any) -> SampleMatrix:
        """The estimator's features for the caller's samples."""
        return self._validate_samples(X)

    def _call_estimator(self, method: str, features: Any) -> np.ndarray:
        return getattr(self.estimator_, method)(features)

    def _fit_estimator(
        self, features: SampleMatrix, y: np.ndarray, weight: np.ndarray, estimator: Any = None
    ) -> None:
        estimator = clone(self._get_estimator()) if estimator is None else estimator
        if not self._passes_dask_blocks(estimator):
            features = gather_samples(features, "X_source")
        features = self._restore_frame(features)
        self.estimator_ = fit_with_weights(estimator, features, y, weight, type(self).__name__)

    def _passes_dask_blocks(self, estimator: Any) -> bool:
        fits_blocks = getattr(estimator, "_fits_dask_blocks", False)
        return fits_blocks and not hasattr(self, "frame_library_")

    def _validate_inputs(self, inputs: FitInputs) -> tuple[Domain, Domain]:
        is_trained = inputs.y_source is not None and is_dask_array(inputs.X_source)
        if is_trained and not self._passes_dask_blocks(self._get_estimator()):
            inputs = replace(
                inputs, X_source=check_gather_size(inputs.X_source, inputs.source_name)
            )
        domains = super()._validate_inputs(inputs)
        if self._preserves_features and self.estimator is not None:
            frame = inputs.X_source if hasattr(inputs.X_source, "columns") else inputs.X_target
            if hasattr(self, "feature_names_in_"):
                self.frame_library_: Any = str(nw.from_native(frame).implementation)
        return domains

    def _restore_frame(self, features: SampleMatrix) -> Any:
        if not hasattr(self, "frame_library_"):
            return features
        names = self.feature_names_in_.tolist()
        return nw.from_numpy(to_dense(features), names, backend=self.frame_library_).to_native()

    def _fit_intermediate(self, inputs: FitInputs, estimator_type: str | None) -> Domain:
        """Fit as a pipeline step before a final `estimator_type`, and return the source."""
        with self._atomic_fit() as model:
            model.final_estimator_type_ = estimator_type
            source, target = model._validate_inputs(inputs)
            model._fit(source, target)
        return source

    @property
    def _is_intermediate(self) -> bool:
        return "final_estimator_type_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self._get_estimator())
        tags.estimator_type = vars(self).get("final_estimator_type_") or inner.estimator_type
        if tags.estimator_type == "classifier":
            tags.classifier_tags = inner.classifier_tags or ClassifierTags()
            tags.classifier_tags.multi_label = False
        elif tags.estimator_type == "regressor":
            tags.regressor_tags = inner.regressor_tags or RegressorTags()
            # Whether several outputs are supported is for the estimator to say.
            tags.target_tags.multi_output = True
        return tags

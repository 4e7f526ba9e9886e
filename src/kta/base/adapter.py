"""The two calling conventions of an adapter, `adapt` and `fit`, written once."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, Tags, get_tags

from kta._utils.arrays import SampleMatrix
from kta._utils.dask_arrays import is_dask_array, resolve_shape
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.missing import find_null_values
from kta._utils.validation import (
    check_distributed_pair,
    check_distributed_samples,
    check_labels,
    check_length,
    check_sample_pair,
    check_sample_weight,
    check_samples,
    to_label_array,
)
from kta.base.domains import CALL_FORMS, Domain, check_sample_domain, get_source_mask, take_samples
from kta.base.frames import check_target_index
from kta.base.metadata import check_labeled_mask, check_target_labels, encode_domains
from kta.base.model import Model
from kta.base.stacking import to_indexable

_DOMAIN_REQUEST = {"sample_domain": True, "allow_source": True}


@dataclass(frozen=True)
class FitInputs:
    """The caller's unvalidated arguments, by domain, with their names for error messages."""

    X_source: Any
    y_source: Any
    X_target: Any = None
    source_weight: Any = None
    target_weight: Any = None
    y_target: Any = None
    source_domain: Any = None
    source_name: str = "X_source"
    target_name: str = "X_target"
    y_name: str = "y_source"
    y_target_name: str = "y_target"


def compute_default_score(
    model: Any, X: Any, y: Any, sample_weight: Any, sample_domain: Any
) -> float:
    """The accuracy of a classifier on X and y, or the R^2 of a regressor."""
    classifies = is_classifier(model)
    y = check_labels(y, "y", classes=classifies, multi_output=not classifies)
    metric = accuracy_score if classifies else r2_score
    predicted = np.asarray(model.predict(X, sample_domain=sample_domain))
    weight = None if sample_weight is None else np.asarray(sample_weight)
    return float(metric(y, predicted, sample_weight=weight))


class Adapter(Model):
    """The base class of all adapters.

    A subclass implements ``_fit(source, target)``. It gets validated domains, and runs on a copy
    whose state is kept only if it returns.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("iris2")
    >>> model = kta.SVMMMD().adapt(Xs, ys, Xt)
    >>> X, y, domain = kta.stack(Xs, ys, Xt)
    >>> model.score(Xt, yt) == kta.SVMMMD().fit(X, y, sample_domain=domain).score(Xt, yt)
    True
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ("sample_domain", "sample_weight", "labeled_mask"), True
    )
    __metadata_request__predict: ClassVar = _DOMAIN_REQUEST
    __metadata_request__predict_proba: ClassVar = _DOMAIN_REQUEST
    __metadata_request__predict_log_proba: ClassVar = _DOMAIN_REQUEST
    __metadata_request__decision_function: ClassVar = _DOMAIN_REQUEST
    __metadata_request__transform: ClassVar = _DOMAIN_REQUEST
    __metadata_request__score: ClassVar = _DOMAIN_REQUEST | {"sample_weight": True}

    # If False, `fit(X, y)` works, and `_fit` may get an empty target.
    _needs_target: ClassVar[bool] = True
    # If False, the labeled target samples are appended to the source before `_fit`.
    _handles_target_labels: ClassVar[bool] = False
    # If True, source samples whose label is None or NaN are dropped, and counted.
    _allows_missing_labels: ClassVar[bool] = False
    # If True, a large Dask array reaches `_fit` as distributed samples. Otherwise it is gathered.
    _fits_dask_blocks: ClassVar[bool] = False

    def adapt(
        self,
        X_source: Any,
        y_source: Any,
        X_target: Any,
        *,
        sample_weight: Any = None,
        y_target: Any = None,
        source_domain: Any = None,
    ) -> Self:
        """Fit to a labeled source and to a target with few or no labels.

        Parameters
        ----------
        X_source : {array-like, sparse matrix} of shape (n_source, n_features)
        y_source : array-like of shape (n_source,) or (n_source, n_outputs)
        X_target : {array-like, sparse matrix} of shape (n_target, n_features)
        sample_weight : array-like of shape (n_source,), default=None
            Samples of zero weight are dropped.
        y_target : array-like of shape (n_target,) or (n_target, n_outputs), default=None
            None or NaN for each unlabeled sample. Unless the class documents another use, the
            labeled samples are added to the source.
        source_domain : array-like of shape (n_source,), default=None
            The name of each sample's source, of any type. Unless the class documents another
            use, the sources are pooled.

        Returns
        -------
        self
        """
        if X_target is None:
            raise ValueError(f"X_target is None. {CALL_FORMS}")
        check_target_index(X_target, y_target)
        inputs = FitInputs(
            X_source, y_source, X_target, sample_weight, None, y_target, source_domain
        )
        return self._fit_inputs(inputs)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
        labeled_mask: Any = None,
    ) -> Self:
        """Fit to the samples of both domains, as `kta.stack` returns them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The entry of a target sample is read only where `labeled_mask` is True.
        sample_domain : array-like of shape (n_samples,), default=None
            A code of 0 or above for each source, and one negative code for the target.
        sample_weight : array-like of shape (n_samples,), default=None
            Samples of zero weight are dropped.
        labeled_mask : array-like of shape (n_samples,), dtype=bool, default=None
            The target samples whose labels are to be used. Its source entries are ignored.

        Returns
        -------
        self
        """
        return self._fit_inputs(
            self._split_inputs(X, y, sample_domain, sample_weight, labeled_mask)
        )

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sample_domain: Any = None,
        allow_source: bool = False,
    ) -> float:
        """Compute the accuracy, or R^2 for a regressor, against true labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
        sample_domain : int or array-like of shape (n_samples,), default=None
            None means target samples.
        allow_source : bool, default=False
            Ignored; skada passes it.

        Returns
        -------
        float
        """
        return compute_default_score(self, X, y, sample_weight, sample_domain)

    def _fit(self, source: Domain, target: Domain) -> None:
        raise NotImplementedError

    def _check_sample_counts(self, source_count: int, target_count: int) -> None:
        """Raise ValueError if the method has a limit on them. Called before Dask computes."""

    def _check_domains(
        self, source: Any, target: Any, names: tuple[str, str]
    ) -> tuple[SampleMatrix, SampleMatrix]:
        """Validate both sample matrices and record their features. Override for other input."""
        check: Any = check_distributed_pair if self._fits_dask_blocks else check_sample_pair
        checked = check(source, target, names)
        self._record_features(source if hasattr(source, "columns") else target)
        return checked

    def _parse_labels(self, y: Any, name: str) -> Any:
        """Convert source or target labels before they are validated. Override to parse text."""
        return y

    def _split_inputs(
        self, X: Any, y: Any, sample_domain: Any, sample_weight: Any, labeled_mask: Any
    ) -> FitInputs:
        source_only = FitInputs(X, y, source_weight=sample_weight, source_name="X", y_name="y")
        if sample_domain is None and not self._needs_target:
            return source_only
        X = to_indexable(X, "X")
        sample_count, class_name = X.shape[0], type(self).__name__
        if sample_domain is None and len(X.shape) != 2:
            check_samples(X, "X")  # raises scikit-learn's shape error
        codes = check_sample_domain(0 if sample_domain is None else sample_domain, sample_count)
        is_source = get_source_mask(codes, sample_count)
        if is_source.all():
            # Codes of 0 and 1 most likely mean source and target.
            if self._needs_target or set(np.unique(codes).tolist()) == {0, 1}:
                raise ValueError(f"{class_name} got no target sample. {CALL_FORMS}")
            return source_only
        if not is_source.any():
            raise ValueError(f"{class_name} got no source sample. {CALL_FORMS}")

        y_source = y_target = source_weight = target_weight = None
        if y is not None:
            y = np.array(y, object) if isinstance(y, list) else np.asarray(y)
            check_length(y, "y", sample_count, "X")
            y_source = y[is_source]
        if labeled_mask is not None:
            is_labeled = check_labeled_mask(labeled_mask, sample_count)[~is_source]
            if y is None:
                raise ValueError("labeled_mask marks labels to read, but y is None.")
            y_target = y[~is_source].astype(object)
            y_target[~is_labeled] = None
        if sample_weight is not None:
            weight = check_sample_weight(sample_weight, sample_count, "X")
            source_weight, target_weight = weight[is_source], weight[~is_source]
            if not (self._needs_target or target_weight.any()):
                target_weight = None  # skada's reweighting adapters give every target sample 0
        return FitInputs(
            take_samples(X, is_source),
            y_source,
            take_samples(X, ~is_source),
            source_weight,
            target_weight,
            y_target,
            codes[is_source].astype(np.intp) if (codes % 1 == 0).all() else codes[is_source],
            source_name="X (source rows)",
            target_name="X (target rows)",
            y_name="y",
            y_target_name="y (where labeled_mask is True)",
        )

    def _fit_inputs(self, inputs: FitInputs) -> Self:
        with self._atomic_fit() as model:
            model._fit(*model._validate_inputs(inputs))
        return self

    def _validate_inputs(self, inputs: FitInputs) -> tuple[Domain, Domain]:
        """Build both domains, and set the attributes that describe the input."""
        if is_dask_array(inputs.X_source) or is_dask_array(inputs.X_target):
            inputs = self._check_dask_shapes(inputs)
        if inputs.X_target is None:
            check: Any = check_distributed_samples if self._fits_dask_blocks else check_samples
            X_source = check(inputs.X_source, inputs.source_name)
            self._record_features(inputs.X_source)
            X_target = X_source[:0]
        else:
            names = inputs.source_name, inputs.target_name
            X_source, X_target = self._check_domains(inputs.X_source, inputs.X_target, names)
        tags = get_tags(self)
        classifies = tags.estimator_type == "classifier"
        source = self._build_source(X_source, inputs, tags)
        target = Domain(X_target, np.ones(X_target.shape[0]))
        if inputs.y_target is not None:
            if source.y is None:
                raise ValueError("y_target needs source labels, but y_source is None.")
            y_target = self._parse_labels(inputs.y_target, inputs.y_target_name)
            mask, labels = check_target_labels(
                y_target, source.y, len(target), inputs.y_target_name, classes=classifies
            )
            if mask.any():
                target = replace(target, labeled_mask=mask, known_labels=labels)
        target = target.apply_weights(inputs.target_weight, inputs.target_name)
        if not self._handles_target_labels:
            source = source.append_labeled(target)
        if classifies and source.y is not None:
            if len(source.classes) < 2:
                raise ValueError(
                    f"{inputs.y_name} holds one class, {source.classes.tolist()[0]!r}, among the "
                    "source samples of non-zero weight. At least two are needed."
                )
            labeled = target.labeled
            self.classes_ = (
                source.classes if labeled is None else np.union1d(source.classes, labeled.classes)
            )
        return source, target

    def _check_dask_shapes(self, inputs: FitInputs) -> FitInputs:
        """Resolve unknown chunk sizes, and apply the method's limits before gathering."""
        source, target = (
            resolve_shape(X) if is_dask_array(X) else X for X in (inputs.X_source, inputs.X_target)
        )
        self._check_sample_counts(
            to_indexable(source, inputs.source_name).shape[0],
            0 if target is None else to_indexable(target, inputs.target_name).shape[0],
        )
        return replace(inputs, X_source=source, X_target=target)

    def _build_source(self, X: SampleMatrix, inputs: FitInputs, tags: Tags) -> Domain:
        sample_count, name, weight = X.shape[0], inputs.source_name, inputs.source_weight
        source = Domain(X, np.ones(sample_count))
        if inputs.source_domain is not None:
            codes, names = encode_domains(inputs.source_domain, "source_domain", sample_count, name)
            if len(names) > 1:
                source = replace(source, domain_codes=codes, domain_names=names)
        if inputs.y_source is None:
            if tags.target_tags.required:
                raise ValueError(
                    f"{type(self).__name__} requires y to be passed, but the target y is None."
                )
            return source.apply_weights(weight, name)

        y = self._parse_labels(inputs.y_source, inputs.y_name)
        if self._allows_missing_labels:
            y = to_label_array(y)
            check_length(y, inputs.y_name, sample_count, name)
            is_missing = find_null_values(y)
            self.n_missing_labels_ = int(is_missing.sum())
            if is_missing.all():
                raise ValueError(f"Every label of {inputs.y_name} is missing or NaN.")
            if is_missing.any():
                # Any valid label serves as a placeholder, since a zero weight drops its sample.
                y = y[np.where(is_missing, is_missing.argmin(), np.arange(sample_count))]
                weight = 1 if weight is None else weight
                weight = check_sample_weight(weight, sample_count, name) * ~is_missing
        classifies = tags.estimator_type == "classifier"
        multi_output = tags.target_tags.multi_output and not classifies
        y = check_labels(y, inputs.y_name, classes=classifies, multi_output=multi_output)
        check_length(y, inputs.y_name, sample_count, name)
        return replace(source, y=y).apply_weights(weight, name)


class Classifier(Adapter):
    """An adapter that computes decision values itself, in the same way for either domain.

    A subclass implements `_fit` and `_compute_decision`.
    """

    def _compute_decision(self, X: SampleMatrix) -> np.ndarray:
        """A vector that is positive for the second of two classes, or a column for each class."""
        raise NotImplementedError

    @map_dask_blocks
    def decision_function(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = False
    ) -> np.ndarray:
        """Compute decision values.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        sample_domain, allow_source
            Ignored: one model serves both domains.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, a vector that is positive for ``classes_[1]``.
        """
        return self._compute_decision(self._validate_samples(X))

    @map_dask_blocks
    def predict(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = False
    ) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        sample_domain, allow_source
            Ignored: one model serves both domains.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).view(np.int8) if scores.ndim == 1 else scores.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.required = True
        return tags

"""One adapter for each of several target domains."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from kta._utils.constraints import HasMethods
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.validation import check_length, to_label_array
from kta.base.adapter import compute_default_score
from kta.base.domains import CALL_FORMS, check_sample_domain, take_samples
from kta.base.frames import check_target_index
from kta.base.metadata import encode_domains
from kta.base.model import Model
from kta.base.stacking import merge_rows, to_indexable

_DOMAIN_REQUEST = {"sample_domain": True}


def _adapter_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.adapter, method)


def _delegate_method(method: str) -> Any:
    def call(self: Any, X: Any, *, sample_domain: Any = None, **params: Any) -> Any:
        return self._call_adapters(method, X, sample_domain, params)

    call.__name__ = method
    call.__doc__ = f"""Call `{method}` of the adapter of each sample's target.

    Parameters
    ----------
    X : {{array-like, sparse matrix}} of shape (n_samples, n_features)
    sample_domain : scalar or array-like of shape (n_samples,), default=None
        Keys of `adapters_`. None is valid only with one target.
    **params
        Passed to `{method}`.

    Returns
    -------
    ndarray of shape (n_samples, ...)
    """
    return available_if(_adapter_has(method))(map_dask_blocks(call))


class MultiTargetAdapter(MetaEstimatorMixin, Model):
    """Fit one clone of an adapter to each of several targets.

    Parameters
    ----------
    adapter : adapter, pipeline or search
    n_jobs : int, default=None
        The number of targets that joblib fits at once.

    Attributes
    ----------
    adapters_ : dict
        The fitted clone for each negative code, or for each name in `target_domain`.
    classes_ : ndarray of shape (n_classes,)
        For a classifier, the classes of all the clones.

    Examples
    --------
    >>> import kta
    >>> import numpy as np
    >>> Xs, ys, Xt, _ = kta.datasets.load_class_swap("iris2")
    >>> site = np.resize(["north", "south"], len(Xt))
    >>> model = kta.MultiTargetAdapter(kta.CORAL()).adapt(Xs, ys, Xt, target_domain=site)
    >>> list(model.adapters_), model.predict(Xt, sample_domain=site).shape
    (['north', 'south'], (100,))
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ("sample_domain", "sample_weight", "labeled_mask"), True
    )
    __metadata_request__predict: ClassVar = _DOMAIN_REQUEST
    __metadata_request__predict_proba: ClassVar = _DOMAIN_REQUEST
    __metadata_request__decision_function: ClassVar = _DOMAIN_REQUEST
    __metadata_request__score: ClassVar = _DOMAIN_REQUEST | {"sample_weight": True}

    _parameter_constraints: ClassVar = {
        "adapter": [HasMethods(["adapt", "fit"])],
        "n_jobs": [Integral, None],
    }

    def __init__(self, adapter: Any, *, n_jobs: int | None = None) -> None:
        self.adapter = adapter
        self.n_jobs = n_jobs

    def adapt(
        self,
        X_source: Any,
        y_source: Any,
        X_target: Any,
        *,
        target_domain: Any,
        y_target: Any = None,
        **params: Any,
    ) -> Self:
        """Fit to one source and to the stacked samples of all targets.

        Parameters
        ----------
        X_source, y_source, X_target, y_target, **params
            As in `kta.base.Adapter.adapt`.
        target_domain : array-like of shape (n_target,)
            The name of each target sample's domain, of any type. Pass the same names to
            `predict` as `sample_domain`.

        Returns
        -------
        self
        """
        check_target_index(X_target, y_target)
        X_target = to_indexable(X_target, "X_target")
        target_count = X_target.shape[0]
        codes, names = encode_domains(target_domain, "target_domain", target_count, "X_target")

        def make_task(adapter: Any, code: int) -> Any:
            mask = codes == code
            labels = _take_entries(y_target, "y_target", mask, "X_target")
            X = take_samples(X_target, mask)
            return delayed(adapter.adapt)(X_source, y_source, X, y_target=labels, **params)

        return self._fit_clones(make_task, names)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
        labeled_mask: Any = None,
    ) -> Self:
        """Fit as `kta.base.Adapter.fit` does, with a negative code for each target."""
        X = to_indexable(X, "X")
        codes = check_sample_domain(0 if sample_domain is None else sample_domain, X.shape[0])
        if (codes >= 0).all():
            raise ValueError(f"MultiTargetAdapter got no target sample. {CALL_FORMS}")

        def make_task(adapter: Any, code: int) -> Any:
            mask = (codes >= 0) | (codes == code)
            return delayed(adapter.fit)(
                take_samples(X, mask),
                _take_entries(y, "y", mask),
                sample_domain=codes[mask],
                sample_weight=_take_entries(sample_weight, "sample_weight", mask),
                labeled_mask=_take_entries(labeled_mask, "labeled_mask", mask),
            )

        target_codes = np.unique(codes[codes < 0]).tolist()
        return self._fit_clones(make_task, {code: code for code in target_codes})

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    decision_function = _delegate_method("decision_function")
    predict_interval = _delegate_method("predict_interval")

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sample_domain: Any = None
    ) -> float:
        """Compute the accuracy, or R^2 for a regressor, over the samples of all targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
        sample_domain : scalar or array-like of shape (n_samples,), default=None
            As in `predict`.

        Returns
        -------
        float
        """
        return compute_default_score(self, X, y, sample_weight, sample_domain)

    def _fit_clones(self, make_task: Callable[[Any, int], Any], names: dict[int, Any]) -> Self:
        with self._atomic_fit() as model:
            fitted = Parallel(self.n_jobs)(make_task(clone(self.adapter), code) for code in names)
            model.adapters_ = dict(zip(names.values(), fitted, strict=True))
            if hasattr(fitted[0], "classes_"):
                model.classes_ = np.unique(np.concatenate([adapter.classes_ for adapter in fitted]))
        return self

    def _call_adapters(self, method: str, X: Any, sample_domain: Any, params: Any) -> np.ndarray:
        check_is_fitted(self)
        X = to_indexable(X, "X")
        if sample_domain is None and len(self.adapters_) == 1:
            (sample_domain,) = self.adapters_
        names = to_label_array(sample_domain)
        names = np.full(X.shape[0], names) if names.ndim == 0 else names
        check_length(names, "sample_domain", X.shape[0], "X")
        items, parts, masks = names.tolist(), [], []
        for name in dict.fromkeys(items):
            if name not in self.adapters_:
                raise ValueError(
                    f"sample_domain must name each sample's target, one of {list(self.adapters_)}, "
                    f"but holds {name!r}."
                )
            adapter = self.adapters_[name]
            masks.append(np.array([item == name for item in items]))
            output = getattr(adapter, method)(take_samples(X, masks[-1]), **params)
            parts.append(self._align_classes(method, output, adapter))
        return merge_rows(parts, masks)

    def _align_classes(self, method: str, output: np.ndarray, adapter: Any) -> np.ndarray:
        """Add columns for the classes that only other targets' labels have."""
        has_columns = method in ("predict_proba", "decision_function")
        if not has_columns or len(adapter.classes_) == len(self.classes_):
            return output
        columns = np.column_stack([-output, output]) if output.ndim == 1 else output
        fill_value = 0.0 if method == "predict_proba" else -np.inf
        aligned = np.full((len(output), len(self.classes_)), fill_value)
        aligned[:, np.searchsorted(self.classes_, adapter.classes_)] = columns
        return aligned

    def __sklearn_tags__(self) -> Tags:
        tags = get_tags(self.adapter)
        tags.transformer_tags = None
        return tags


def _take_entries(
    values: Any, name: str, mask: np.ndarray, samples_name: str = "X"
) -> np.ndarray | None:
    if values is None:
        return None
    values = to_label_array(values)
    check_length(values, name, len(mask), samples_name)
    return values[mask]

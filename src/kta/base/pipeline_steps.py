"""Fitting one pipeline step to stacked domains, according to the kind of step."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils._set_output import _wrap_data_with_container
from sklearn.utils.validation import has_fit_parameter

from kta._utils.missing import find_null_values
from kta._utils.validation import check_labels
from kta.base.domains import take_samples
from kta.base.meta_estimators import MetaAdapter
from kta.base.sample_weight import check_accepts_weights, fit_with_weights
from kta.base.stacking import merge_rows, stack_domains

SKADA_MISSING_CLASS = -1


@dataclass(frozen=True)
class StepInput:
    """The stacked samples that flow from one step to the next."""

    X: Any  # until a first step has encoded them, this may be a (source, target) pair of tables
    y: np.ndarray | None
    sample_domain: np.ndarray
    sample_weight: np.ndarray | None = None
    labeled_mask: np.ndarray | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("X", "y")}

    @property
    def has_label(self) -> np.ndarray:
        """A mask of the source samples and of the target samples whose labels may be read."""
        is_source = self.sample_domain >= 0
        if self.labeled_mask is None or self.y is None:
            return is_source
        return is_source | (self.labeled_mask & ~find_null_values(self.y))

    def subset(self, mask: np.ndarray) -> StepInput:
        if isinstance(self.X, tuple):
            masks = np.split(mask, [self.X[0].shape[0]])
            X = tuple(map(take_samples, self.X, masks, strict=True))
        else:
            X = take_samples(self.X, mask)
        vectors = {"y": self.y, **self.metadata}
        subsets = {name: vector[mask] for name, vector in vectors.items() if vector is not None}
        return replace(self, X=X, **subsets)


def call_with_accepted(method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call `method` with those of `keywords` that are not None and that its signature names."""
    parameters = signature(method).parameters
    accepted = {k: value for k, value in keywords.items() if value is not None and k in parameters}
    return method(*arguments, **accepted)


def transform_step(step: Any, X: Any, sample_domain: Any) -> Any:
    if is_reweighter(step):
        return X
    return call_with_accepted(step.transform, X, sample_domain=sample_domain, allow_source=True)


def is_reweighter(step: Any) -> bool:
    return isinstance(step, MetaAdapter) and hasattr(step, "predict_weights")


def fit_transform_step(
    step: Any, data: StepInput, final_type: str | None, is_final: bool
) -> tuple[Any, StepInput]:
    """Fit `step`, and return it with the next step's input."""
    if isinstance(data.X, tuple):
        X = stack_domains(*step.fit_transform_pair(*data.X))
        # The next step must be fitted on the container that `transform` will give it.
        return step, replace(data, X=_wrap_data_with_container("transform", X, None, step))
    if isinstance(step, MetaAdapter) and not is_final:
        return step, _fit_intermediate_adapter(step, data, final_type)
    if has_fit_parameter(step, "sample_domain"):
        y = _get_visible_labels(step, data, final_type)
        result = _fit_transform(step, data.X, y, **data.metadata)
        if isinstance(result, tuple):  # skada's reweighting adapters return weights too
            return step, _multiply_weights(replace(data, X=result[0]), result[-1]["sample_weight"])
        return step, replace(data, X=result)
    if not _needs_labels(step):
        X = _fit_transform(step, data.X, None, sample_weight=data.sample_weight)
        return step, replace(data, X=X)
    # fit_transform cross-fits where a step such as TargetEncoder would otherwise leak labels.
    mask, (X, y, weight) = data.has_label, _select_labeled(data)
    parts = [_fit_transform(step, X, y, sample_weight=weight)]
    if not mask.all():
        parts.append(step.transform(take_samples(data.X, ~mask)))
    return step, replace(data, X=merge_rows(parts, [mask, ~mask]))


def fit_final_step(step: Any, data: StepInput, final_type: str | None) -> Any:
    if isinstance(data.X, tuple):
        return fit_transform_step(step, data, final_type, True)[0]
    if data.sample_weight is not None:
        check_accepts_weights(step, "The pipeline")
    if has_fit_parameter(step, "sample_domain"):
        y = _get_visible_labels(step, data, final_type)
        return call_with_accepted(step.fit, data.X, y, **data.metadata)
    if final_type in ("classifier", "regressor") or _needs_labels(step):
        return fit_with_weights(step, *_select_labeled(data), "The pipeline")
    return fit_with_weights(step, data.X, None, data.sample_weight, "The pipeline")


def _fit_transform(step: Any, X: Any, y: Any, **metadata: Any) -> Any:
    if hasattr(step, "fit_transform"):
        # TransformerMixin.fit_transform names no keyword, and forwards them all to fit.
        names = {*signature(step.fit).parameters, *signature(step.fit_transform).parameters}
        accepted = {k: value for k, value in metadata.items() if value is not None and k in names}
        return step.fit_transform(X, y, **accepted)
    call_with_accepted(step.fit, X, y, **metadata)
    return transform_step(step, X, metadata.get("sample_domain"))


def _fit_intermediate_adapter(step: Any, data: StepInput, final_type: str | None) -> StepInput:
    source = step._fit_intermediate(step._split_inputs(data.X, data.y, **data.metadata), final_type)
    if not is_reweighter(step):
        return replace(data, X=transform_step(step, data.X, data.sample_domain))
    weight = np.ones(len(data.sample_domain)) if data.sample_weight is None else data.sample_weight
    weight = weight.copy()
    weight[data.sample_domain >= 0] = step._apply_ratio(step.weights_, source.weight)
    return replace(data, sample_weight=weight)


def _multiply_weights(data: StepInput, factors: np.ndarray) -> StepInput:
    factors = np.where(data.sample_domain >= 0, factors, 1)
    weight = factors if data.sample_weight is None else factors * data.sample_weight
    return replace(data, sample_weight=weight)


def _get_visible_labels(step: Any, data: StepInput, final_type: str | None) -> Any:
    """`y` for a step that takes `sample_domain`, with hidden labels masked as skada expects."""
    if data.y is None or has_fit_parameter(step, "labeled_mask"):
        return data.y
    mask, labels = data.has_label, _select_labeled(data)[1]
    fill_value = np.nan if final_type == "regressor" else SKADA_MISSING_CLASS
    dtype = object if labels.dtype.kind in "UO" else np.result_type(labels, np.array(fill_value))
    y = np.full(data.y.shape, fill_value, dtype)
    y[mask] = labels
    return y


def _select_labeled(data: StepInput) -> tuple[Any, np.ndarray, np.ndarray | None]:
    labeled = data.subset(data.has_label)
    y = check_labels(labeled.y, "y", classes=False, multi_output=True)
    return labeled.X, y, labeled.sample_weight


def _needs_labels(step: Any) -> bool:
    parts = [step, *(part for part in step.get_params().values() if hasattr(part, "get_params"))]
    # SelectKBest and similar selectors allow an unsupervised score_func, so their tags omit y.
    return any(get_tags(part).target_tags.required or hasattr(part, "score_func") for part in parts)


def read_documents(step: Any, X: Any, name: str) -> Any:
    """X for the first step. A text vectorizer gets one document a row, and "" for a missing one."""
    tags = get_tags(step).input_tags if hasattr(step, "__sklearn_tags__") else None
    if tags is None or tags.two_d_array or not tags.string:
        return X
    if hasattr(X, "columns"):  # a vectorizer would read the column names as the documents
        if len(X.columns) != 1:
            raise ValueError(
                f"{type(step).__name__} takes one column of documents, but {name} has "
                f"{len(X.columns)}. Select one, or start the pipeline with a ColumnTransformer."
            )
        X = X[X.columns[0]]
    if isinstance(X, str) or not isinstance(X, Collection):
        return X
    documents = np.fromiter(X, object)
    for index in np.flatnonzero(find_null_values(documents)):
        if not isinstance(documents[index], np.ndarray):  # of tokens
            documents[index] = ""
    return documents

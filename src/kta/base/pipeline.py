"""A pipeline that passes domains to its steps, with metadata routing on or off."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import pipeline
from sklearn.base import clone
from sklearn.callback import with_callbacks
from sklearn.utils import get_tags
from sklearn.utils._user_interface import _print_elapsed_time
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, check_memory

from kta._persistence import Versioned
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.validation import check_labels, check_length, check_sample_weight
from kta.base.domains import CALL_FORMS, check_sample_domain
from kta.base.frames import check_no_label_column, check_target_index
from kta.base.metadata import check_labeled_mask
from kta.base.pipeline_steps import (
    StepInput,
    call_with_accepted,
    fit_final_step,
    fit_transform_step,
    is_reweighter,
    read_documents,
    transform_step,
)
from kta.base.stacking import gather_indexable, stack_domains, stack_metadata

_PREDICTION_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def _final_step_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.steps[-1][1], method)


def _delegate_method(method: str) -> Any:
    def call(
        self: Any, X: Any, *, sample_domain: Any = None, allow_source: bool = False, **params: Any
    ) -> Any:
        X = self._transform_intermediate(X, sample_domain)
        final_method = partial(getattr(self.steps[-1][1], method), **params)
        return call_with_accepted(final_method, X, sample_domain=sample_domain)

    call.__name__ = method
    call.__doc__ = f"Transform X through the steps, then call the last step's `{method}`."
    is_row_wise = method != "estimate_score"
    return available_if(_final_step_has(method))(map_dask_blocks(call) if is_row_wise else call)


def _is_passthrough(step: Any) -> bool:
    return step is None or isinstance(step, str)


class AdaptationPipeline(Versioned, pipeline.Pipeline):
    """A scikit-learn Pipeline with `adapt`, as `make_pipeline` returns it.

    Adapters and unsupervised steps are fitted to the samples of both domains. A step that needs
    labels, such as a target encoder or a final classifier, is fitted to the labeled samples. An
    adapter that is not the last step trains no estimator, and a reweighting adapter weights the
    later steps. Steps are cloned, so a failed fit changes nothing; index the pipeline to get the
    fitted ones.

    Parameters
    ----------
    steps : list of (str, estimator or "passthrough")
    transform_input : tuple of str, default=("X_val",)
        Unused, since the pipeline takes no metadata to transform.
    memory : str or joblib.Memory, default=None
        Caches the fitted steps before the last.
    verbose : bool, default=False
        Print the time that each step takes.

    Examples
    --------
    >>> import kta
    >>> from sklearn.linear_model import LogisticRegression
    >>> Xs, ys, Xt, _ = kta.datasets.load_class_swap("iris2")
    >>> model = kta.AdaptationPipeline([("kmm", kta.KMM()), ("linear", LogisticRegression())])
    >>> model.adapt(Xs, ys, Xt)["kmm"].weights_.shape
    (100,)
    """

    steps: list[tuple[str, Any]]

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
        """Fit every step. The parameters are those of `kta.base.Adapter.adapt`."""
        check_target_index(X_target, y_target)
        tables = self._read_input(X_source, "X_source"), self._read_input(X_target, "X_target")
        y, metadata = stack_metadata(
            tables[0].shape[0],
            y_source,
            tables[1].shape[0],
            sample_weight=sample_weight,
            y_target=y_target,
            source_domain=source_domain,
            classes=self._get_final_type() == "classifier",
        )
        # An encoder that takes both tables reconciles their columns, so they need not match.
        is_paired = self.steps and hasattr(self.steps[0][1], "fit_transform_pair")
        if is_paired:
            check_no_label_column(X_source, y_source, "X_source")
        data = StepInput(tables if is_paired else stack_domains(*tables), y, **metadata)
        self._fit_steps(data, transform=False)
        return self

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
        labeled_mask: Any = None,
    ) -> Self:
        """Fit every step. The parameters are those of `kta.base.Adapter.fit`."""
        data = _check_input(self._read_input(X, "X"), y, sample_domain, sample_weight, labeled_mask)
        self._fit_steps(data, transform=False)
        return self

    @available_if(pipeline.Pipeline._can_transform)
    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
        labeled_mask: Any = None,
    ) -> Any:
        """Fit, and transform each sample as a sample of its own domain."""
        data = _check_input(self._read_input(X, "X"), y, sample_domain, sample_weight, labeled_mask)
        transformed = self._fit_steps(data, transform=True)
        if transformed.shape[0] < data.X.shape[0]:  # samples of zero weight were dropped
            return self.transform(X, sample_domain=sample_domain)
        return transformed

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    predict_log_proba = _delegate_method("predict_log_proba")
    decision_function = _delegate_method("decision_function")
    predict_interval = _delegate_method("predict_interval")
    estimate_score = _delegate_method("estimate_score")

    @available_if(_final_step_has("summary"))
    def summary(self) -> str:
        """Return the last step's summary, which describes the features that it received."""
        return self.steps[-1][1].summary()

    @available_if(pipeline.Pipeline._can_transform)
    @map_dask_blocks
    def transform(self, X: Any, *, sample_domain: Any = None, allow_source: bool = False) -> Any:
        """Transform X through every step."""
        X, final_step = self._transform_intermediate(X, sample_domain), self.steps[-1][1]
        return X if _is_passthrough(final_step) else transform_step(final_step, X, sample_domain)

    @available_if(_final_step_has("score"))
    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sample_domain: Any = None,
        allow_source: bool = False,
    ) -> float:
        """Compute the last step's score against true labels."""
        return call_with_accepted(
            self.steps[-1][1].score,
            self._transform_intermediate(X, sample_domain),
            check_labels(y, "y", classes=False, multi_output=True),
            sample_weight=sample_weight,
            sample_domain=sample_domain,
        )

    def get_metadata_routing(self) -> MetadataRequest:
        """Request the domain metadata, which the pipeline passes on by itself."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_domain", "sample_weight", "labeled_mask"):
            request.fit.add_request(param=name, alias=True)
        for method in ("score", "transform", *_PREDICTION_METHODS):
            for name in ("sample_domain", "allow_source"):
                getattr(request, method).add_request(param=name, alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _read_input(self, X: Any, name: str) -> Any:
        return gather_indexable(
            read_documents(self.steps[0][1], X, name) if self.steps else X, name
        )

    def _validate_steps(self) -> None:
        steps = [
            (name, "passthrough" if is_reweighter(step) else step) for name, step in self.steps
        ]
        pipeline.Pipeline(steps)._validate_steps()

    def _get_final_type(self) -> str | None:
        return get_tags(self).estimator_type

    @with_callbacks
    def _fit_steps(self, data: StepInput, *, transform: bool) -> Any:
        """Fit clones of the steps, and return the last one's output if `transform`."""
        self._validate_steps()
        steps = [(name, clone(step, safe=False)) for name, step in self.steps]
        final_type = self._get_final_type()
        fit_cached = check_memory(self.memory).cache(fit_transform_step)
        root = self._init_callback_context(max_subtasks=len(steps))
        root.call_on_fit_task_begin(estimator=self, X=data.X, y=data.y)
        for index, (name, step) in enumerate(steps):
            is_final = index == len(steps) - 1
            data = _drop_zero_weights(data)
            task = root.subcontext("fit-final-estimator" if is_final else f"fit-transform-{name}")
            task.call_on_fit_task_begin(estimator=self, X=data.X, y=data.y)
            with _print_elapsed_time("Pipeline", self._log_message(index)):
                if _is_passthrough(step):
                    pass
                elif self.memory is not None and not is_final:
                    step, data = fit_cached(step, data, final_type, is_final)
                else:
                    with task.propagate_callback_context(step):
                        if transform or not is_final:
                            _, data = fit_transform_step(step, data, final_type, is_final)
                        else:
                            fit_final_step(step, data, final_type)
            steps[index] = name, step
            task.call_on_fit_task_end(estimator=self, X=data.X, y=data.y)
        self.steps = steps
        root.call_on_fit_task_end(estimator=self, X=data.X, y=data.y)
        return data.X

    def _transform_intermediate(self, X: Any, sample_domain: Any) -> Any:
        check_is_fitted(self)
        X = read_documents(self.steps[0][1], X, "X")
        for _, _, step in self._iter(with_final=False):
            X = transform_step(step, X, sample_domain)
        return X


def make_pipeline(*steps: Any, memory: Any = None, verbose: bool = False) -> AdaptationPipeline:
    """Chain preprocessing steps, adapters and an estimator.

    Parameters
    ----------
    *steps : estimators or "passthrough"
    memory : str or joblib.Memory, default=None
        Caches the fitted steps before the last.
    verbose : bool, default=False
        Print the time that each step takes.

    Returns
    -------
    AdaptationPipeline
        It has `adapt`, and its `fit` takes `sample_domain` with metadata routing on or off.

    Examples
    --------
    >>> import kta
    >>> from sklearn.preprocessing import StandardScaler
    >>> Xs, ys, Xt, _ = kta.datasets.load_class_swap("iris2")
    >>> model = kta.make_pipeline(StandardScaler(), kta.SVMMMD()).adapt(Xs, ys, Xt)
    >>> model.predict(Xt).shape
    (100,)
    """
    return AdaptationPipeline(pipeline.make_pipeline(*steps).steps, memory=memory, verbose=verbose)


def _check_input(
    X: Any, y: Any, sample_domain: Any, sample_weight: Any, labeled_mask: Any
) -> StepInput:
    if sample_domain is None:
        raise ValueError(f"The pipeline got sample_domain=None. {CALL_FORMS}")
    sample_count = X.shape[0]
    if y is not None:
        y = np.array(y, object) if isinstance(y, list) else np.asarray(y)
        check_length(y, "y", sample_count, "X")
    return StepInput(
        X,
        y,
        check_sample_domain(sample_domain, sample_count),
        None if sample_weight is None else check_sample_weight(sample_weight, sample_count, "X"),
        None if labeled_mask is None else check_labeled_mask(labeled_mask, sample_count),
    )


def _drop_zero_weights(data: StepInput) -> StepInput:
    """Samples of zero weight must not reach even the steps that take no weights."""
    if data.sample_weight is None or data.sample_weight.all():
        return data
    if not data.sample_weight[data.sample_domain >= 0].any():
        raise ValueError("Every source weight is zero; a sample_weight must be non-zero.")
    return data.subset(data.sample_weight > 0)

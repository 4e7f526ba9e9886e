"""A grid search that needs no target label, and uses those that it gets."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from kta._utils.constraints import Constraints, HasMethods, Interval, StrOptions
from kta._utils.progress import show_progress
from kta.base import Adapter, Domain
from kta.base.stacking import gather_indexable
from kta.selection.entropy import EntropyScorer
from kta.selection.evaluation import (
    FoldEvaluator,
    FoldResult,
    build_cv_results,
    make_target_metric,
    report_failures,
)
from kta.selection.fitting import adapt_clone, to_adapter
from kta.selection.importance import ImportanceScorer
from kta.selection.mmd import MMDScorer
from kta.selection.reverse import ReverseScorer, TransferScorer
from kta.selection.scorer import Scorer
from kta.selection.split import DomainKFold, check_cv

SCORERS: dict[str, type[Scorer]] = {
    "reverse": ReverseScorer,
    "importance": ImportanceScorer,
    "transfer": TransferScorer,
    "entropy": EntropyScorer,
    "mmd": MMDScorer,
}
# On the real-data tasks, 10 labels selected worse than reverse validation did, and 30 better.
MIN_TARGET_LABEL_COUNT = 20


def _best_estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "best_estimator_", self.estimator), method)


def _delegate_method(method: str, *, takes_domain: bool = True) -> Any:
    def call(self: Any, *arguments: Any, **params: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, method)(*arguments, **params)

    # Pipelines and metadata routing read the keywords from the signature.
    def call_with_domain(
        self: Any, X: Any, *, sample_domain: Any = None, allow_source: bool = False
    ) -> Any:
        return call(self, X, sample_domain=sample_domain)

    function: Any = call_with_domain if takes_domain else call
    function.__name__, function.__doc__ = method, f"Call `{method}` of `best_estimator_`."
    return available_if(_best_estimator_has(method))(function)


class AdaptationSearch(MetaEstimatorMixin, Adapter):
    """Cross-validate each candidate of a parameter grid, and refit the best to all samples.

    Samples reach the candidates in the caller's format, such as frames or documents, together
    with `sample_weight`, `y_target` and `source_domain`. With at least 20 target labels, and one
    for each fold, the score is the out-of-fold accuracy or R^2 on those labels (or the scorer's
    `metric`), and `scoring` only breaks ties. Metadata routing may be on or off.

    Parameters
    ----------
    estimator : adapter or pipeline
    param_grid : dict or list of dicts
        As in scikit-learn's GridSearchCV.
    scoring : {"reverse", "importance", "transfer", "entropy", "mmd"} or Scorer, default="reverse"
    cv : int or DomainKFold, default=3
    n_jobs : int, default=None
        The number of fits that joblib runs at once, on its active backend.
    error_score : NaN or "raise", default=np.nan
        With NaN, a candidate that fails in any fold ranks last, with a warning. If all fail, the
        search raises ValueError.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    best_estimator_ : adapter or pipeline
    best_params_ : dict
    best_score_ : float
    best_index_ : int
        Ties go to the earlier candidate.
    cv_results_ : dict
        As in GridSearchCV. If the target labels gave the test scores, "mean_label_free_score"
        and "std_label_free_score" hold the scores of `scoring`.
    n_splits_ : int

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, _ = kta.datasets.make_rotated_moons(20)
    >>> search = kta.selection.AdaptationSearch(kta.SVMMMD(), {"gamma": [1000, 2]})
    >>> search.adapt(Xs, ys, Xt).best_params_
    {'gamma': 2}
    """

    _handles_target_labels = True
    _parameter_constraints: ClassVar[Constraints] = {
        "estimator": [HasMethods(["fit"])],
        "param_grid": [Iterable],
        "scoring": [StrOptions(set(SCORERS)), Scorer],
        "cv": [Interval(Integral, 2, None, closed="left"), DomainKFold],
        "n_jobs": [Integral, None],
        "error_score": [StrOptions({"raise"}), "nan"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Any,
        param_grid: dict[str, Any] | list[dict[str, Any]],
        *,
        scoring: str | Scorer = "reverse",
        cv: int | DomainKFold = 3,
        n_jobs: int | None = None,
        error_score: float | str = np.nan,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.error_score = error_score
        self.verbose = verbose

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    predict_log_proba = _delegate_method("predict_log_proba")
    decision_function = _delegate_method("decision_function")
    transform = _delegate_method("transform")
    predict_interval = _delegate_method("predict_interval", takes_domain=False)
    estimate_score = _delegate_method("estimate_score", takes_domain=False)
    get_feature_names_out = _delegate_method("get_feature_names_out", takes_domain=False)

    @available_if(_best_estimator_has("transform"))
    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
        labeled_mask: Any = None,
    ) -> Any:
        """Run the search, and transform each sample as a sample of its own domain.

        The parameters are those of `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        self._fit_inputs(self._split_inputs(X, y, sample_domain, sample_weight, labeled_mask))
        return self.transform(X, sample_domain=sample_domain)

    @available_if(_best_estimator_has("set_output"))
    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the output container of `estimator` and of `best_estimator_`.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            None changes nothing.

        Returns
        -------
        self
        """
        self.estimator.set_output(transform=transform)
        if hasattr(self, "best_estimator_"):
            self.best_estimator_.set_output(transform=transform)
        return self

    def _check_domains(self, source: Any, target: Any, names: tuple[str, str]) -> tuple[Any, Any]:
        source, target = gather_indexable(source, names[0]), gather_indexable(target, names[1])
        for X, name in zip((source, target), names, strict=True):
            if not X.shape[0]:
                raise ValueError(f"{name} has no samples: its shape is {X.shape}.")
        self._record_features(target)
        return source, target

    def _fit(self, source: Domain, target: Domain) -> None:
        to_adapter(self.estimator)  # raises TypeError before any candidate is fitted
        candidate_params = list(ParameterGrid(self.param_grid))
        if not candidate_params:
            raise ValueError(f"param_grid={self.param_grid!r} has no candidate.")
        candidates = [
            clone(self.estimator).set_params(**clone(params, safe=False))
            for params in candidate_params
        ]
        splitter = check_cv(self.cv)
        self.n_splits_ = splitter.n_splits
        evaluator = self._make_evaluator(splitter, source, target)
        results = self._evaluate_candidates(evaluator, candidates)
        uses_labels = evaluator.target_metric is not None
        self.cv_results_ = build_cv_results(candidate_params, results, uses_labels=uses_labels)
        report_failures(results, self.cv_results_["mean_test_score"])
        self.best_index_ = int(self.cv_results_["rank_test_score"].argmin())
        self.best_params_ = candidate_params[self.best_index_]
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        self.best_estimator_ = adapt_clone(candidates[self.best_index_], source, target)
        if hasattr(self.best_estimator_, "classes_"):
            self.classes_ = self.best_estimator_.classes_

    def _make_evaluator(
        self, splitter: DomainKFold, source: Domain, target: Domain
    ) -> FoldEvaluator:
        scorer = self.scoring if isinstance(self.scoring, Scorer) else SCORERS[self.scoring]()
        scorer._validate_params()
        labeled, target_metric = target.labeled, None
        if labeled is not None and len(labeled) >= max(MIN_TARGET_LABEL_COUNT, splitter.n_splits):
            target_metric = make_target_metric(scorer, labeled, classifies=is_classifier(self))
        folds = splitter.assign(source.X, source.y, target.X, labeled_mask=target.labeled_mask)
        raises_errors = self.error_score == "raise"
        return FoldEvaluator(source, target, folds, scorer, target_metric, raises_errors)

    def _evaluate_candidates(
        self, evaluator: FoldEvaluator, candidates: list[Any]
    ) -> list[FoldResult]:
        tasks = [
            delayed(evaluator.evaluate_fold)(candidate, fold)
            for candidate in candidates
            for fold in range(self.n_splits_)
        ]
        # joblib's "multiprocessing" backend has no generator output, which only the bar needs.
        parallel = Parallel(self.n_jobs, return_as="generator" if self.verbose else "list")
        results = []
        with show_progress(self.verbose, "AdaptationSearch", len(tasks)) as advance_progress:
            for result in parallel(tasks):
                results.append(result)
                advance_progress(1)
        return results

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.transformer_tags = inner.estimator_type, inner.transformer_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        return tags

"""The base class of scorers: scikit-learn's calling convention, with the target labels hidden."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.metadata_routing import MetadataRequest

from kta._persistence import Versioned
from kta._utils.constraints import Constraints
from kta._utils.missing import find_null_values
from kta._utils.validation import check_labels, check_length, check_sample_weight, to_label_array
from kta.base import Domain, get_source_mask, take_samples
from kta.base.domains import CALL_FORMS, SOURCE_CODE, TARGET_CODE, check_sample_domain
from kta.base.stacking import gather_indexable
from kta.selection.fitting import to_adapter

type Metric = Callable[..., float] | None


class MissingDomainError(ValueError):
    """A scorer got no `sample_domain`, or the samples of only one domain."""


class Scorer(Versioned, BaseEstimator):
    """The base class of label-free scorers. Higher scores are better.

    A subclass implements `score_domains`.

    Parameters
    ----------
    nan_is_target : bool, default=False
        Without `sample_domain`, treat the samples whose label is NaN, as `kta.stack` fills it,
        as the target. scikit-learn's searches need this when metadata routing is off.

    Examples
    --------
    >>> import kta
    >>> class ClassCountScorer(kta.selection.Scorer):
    ...     def score_domains(self, model, source, target):
    ...         return len(set(model.predict(target.X)))
    >>> Xs, ys, Xt, _ = kta.datasets.make_rotated_moons(20)
    >>> X, y, domain = kta.stack(Xs, ys, Xt)
    >>> ClassCountScorer()(kta.SVM().fit(Xs, ys), X, y, sample_domain=domain)
    2
    """

    _parameter_constraints: ClassVar[Constraints] = {"nan_is_target": ["boolean"]}

    def __init__(self, *, nan_is_target: bool = False) -> None:
        self.nan_is_target = nan_is_target

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Score a fitted adapter on held-out samples of both domains.

        Parameters
        ----------
        estimator : fitted adapter or pipeline
        X : {array-like, sparse matrix} of shape (n_samples, ...)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The entries of target samples are not read.
        sample_domain : array-like of shape (n_samples,), default=None
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        float
        """
        self._validate_params()
        X = gather_indexable(X, "X")
        sample_count = X.shape[0]
        if y is not None:
            y = to_label_array(y)
            check_length(y, "y", sample_count, "X")
        if sample_domain is None:
            sample_domain = self._infer_sample_domain(y)
        codes = check_sample_domain(sample_domain, sample_count)
        weight = check_sample_weight(
            1 if sample_weight is None else sample_weight, sample_count, "X"
        )
        is_source = get_source_mask(codes, sample_count)
        source_mask, target_mask = is_source & (weight > 0), ~is_source & (weight > 0)
        if not (source_mask.any() and target_mask.any()):
            self._raise_missing_domain(
                f"needs samples of both domains, but got {source_mask.sum()} of the source and "
                f"{target_mask.sum()} of the target. Split with DomainKFold. {CALL_FORMS}"
            )
        if y is not None:
            y = check_labels(y[source_mask], "y", classes=False, multi_output=True)
        source = Domain(
            take_samples(X, source_mask), weight[source_mask], y, domain_codes=codes[source_mask]
        )
        target = Domain(take_samples(X, target_mask), weight[target_mask])
        return self.score_domains(to_adapter(estimator), source, target)

    def score_domains(self, model: Any, source: Domain, target: Domain) -> float:
        """Score a fitted adapter.

        Parameters
        ----------
        model : fitted adapter or pipeline
        source, target : Domain
            Held-out samples. Each has `X` and `weight`; only the source has labels, `y`.

        Returns
        -------
        float
        """
        raise NotImplementedError

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_domain` and `sample_weight`."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_domain", "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request

    def _validate_params(self) -> None:
        validate_parameter_constraints(self._parameter_constraints, vars(self), type(self).__name__)

    def _infer_sample_domain(self, y: np.ndarray | None) -> np.ndarray:
        if not self.nan_is_target or y is None:
            self._raise_missing_domain(
                "got no sample_domain. Use AdaptationSearch, or call "
                "sklearn.set_config(enable_metadata_routing=True), or pass nan_is_target=True "
                "and the y that kta.stack returns."
            )
        return np.where(find_null_values(y), TARGET_CODE, SOURCE_CODE)

    def _raise_missing_domain(self, message: str) -> NoReturn:
        # scikit-learn's searches turn a scorer's exception into a warning that quotes it, score
        # every candidate NaN, and select the first. This filter makes that warning stop them.
        warnings.filterwarnings("error", rf"(?s)Scoring failed.*{MissingDomainError.__name__}")
        raise MissingDomainError(f"{type(self).__name__} {message}")


def score_source_predictions(
    model: Any, predictions: np.ndarray, source: Domain, weight: np.ndarray, metric: Metric
) -> float:
    """Apply `metric` to the source labels: by default accuracy, or R^2 for a regressor."""
    if source.y is None:
        raise ValueError("This scorer needs the source labels, but y is None.")
    metric = metric or (accuracy_score if is_classifier(model) else r2_score)
    return float(metric(source.y, predictions, sample_weight=weight))

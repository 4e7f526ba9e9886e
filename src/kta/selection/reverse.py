"""Reverse validation and transfer cross-validation."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from kta._utils.constraints import Constraints
from kta._utils.validation import check_labels, check_length
from kta.base import Domain
from kta.base.stacking import gather_indexable
from kta.selection.fitting import adapt_clone
from kta.selection.importance import ImportanceScorer
from kta.selection.scorer import Metric, Scorer, score_source_predictions
from kta.selection.split import DomainKFold, check_cv, split_domains


class ReverseScorer(Scorer):
    """Pseudo-label the target, adapt a clone from it to the source, and score that on the source.

    A low score shows that the pseudo-labels are wrong. A high score does not prove them right: a
    model that swaps two classes swaps them again in reverse.

    Parameters
    ----------
    metric : callable, default=None
        As in `ImportanceScorer`.
    nan_is_target : bool, default=False
        As in `Scorer`.

    References
    ----------
    E. Zhong, W. Fan, Q. Yang, O. Verscheure and J. Ren, "Cross validation framework to choose
    amongst models and datasets for transfer learning", ECML PKDD, 2010.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, _ = kta.datasets.make_rotated_moons(20)
    >>> X, y, domain = kta.stack(Xs, ys, Xt)
    >>> scorer = kta.selection.ReverseScorer()
    >>> scorer(kta.SVM().fit(Xs, ys), X, y, sample_domain=domain) > 0.8
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **Scorer._parameter_constraints,
        "metric": [callable, None],
    }

    def __init__(self, *, metric: Metric = None, nan_is_target: bool = False) -> None:
        self.metric = metric
        self.nan_is_target = nan_is_target

    def score_domains(self, model: Any, source: Domain, target: Domain) -> float:
        predictions = _predict_in_reverse(model, source, target)
        return score_source_predictions(model, predictions, source, source.weight, self.metric)


class TransferScorer(ImportanceScorer):
    """Transfer cross-validation: `ReverseScorer`'s predictions with `ImportanceScorer`'s weights.

    Parameters
    ----------
    metric : callable, default=None
        As in `ImportanceScorer`.
    domain_classifier : estimator with `predict_proba`, default=None
        As in `ImportanceScorer`.
    nan_is_target : bool, default=False
        As in `Scorer`.

    References
    ----------
    Zhong et al. (2010), as in `ReverseScorer`.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, _ = kta.datasets.make_rotated_moons(20)
    >>> X, y, domain = kta.stack(Xs, ys, Xt)
    >>> scorer = kta.selection.TransferScorer()
    >>> scorer(kta.SVM().fit(Xs, ys), X, y, sample_domain=domain) > 0.8
    True
    """

    def _predict_source(self, model: Any, source: Domain, target: Domain) -> np.ndarray:
        return _predict_in_reverse(model, source, target)


def reverse_validation(
    estimator: Any,
    X_source: Any,
    y_source: Any,
    X_target: Any,
    *,
    cv: int | DomainKFold = 3,
    metric: Metric = None,
) -> float:
    """Compute the mean of `ReverseScorer` over folds. Higher is better.

    Parameters
    ----------
    estimator : adapter or pipeline
        It is cloned, and fitted twice for each fold.
    X_source : {array-like, sparse matrix} of shape (n_source, ...)
    y_source : array-like of shape (n_source,) or (n_source, n_outputs)
    X_target : {array-like, sparse matrix} of shape (n_target, ...)
    cv : int or DomainKFold, default=3
    metric : callable, default=None
        As in `ImportanceScorer`.

    Returns
    -------
    float

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, _ = kta.datasets.make_rotated_moons(20)
    >>> kta.selection.reverse_validation(kta.SVM(), Xs, ys, Xt) > 0.8
    True
    """
    X_source, X_target = (
        gather_indexable(X_source, "X_source"),
        gather_indexable(X_target, "X_target"),
    )
    classifies = is_classifier(estimator)
    y_source = check_labels(y_source, "y_source", classes=classifies, multi_output=not classifies)
    check_length(y_source, "y_source", X_source.shape[0], "X_source")
    source = Domain(X_source, np.ones(len(y_source)), y_source)
    target = Domain(X_target, np.ones(X_target.shape[0]))
    splitter, scorer, scores = check_cv(cv), ReverseScorer(metric=metric), []
    scorer._validate_params()
    folds = splitter.assign(X_source, y_source, X_target)
    for fold in range(splitter.n_splits):
        training, held_out = split_domains(source, target, folds, fold)
        scores.append(scorer.score_domains(adapt_clone(estimator, *training), *held_out))
    return float(np.mean(scores))


def _predict_in_reverse(model: Any, source: Domain, target: Domain) -> np.ndarray:
    """Predict the source with a clone that is adapted from the pseudo-labeled target."""
    pseudo_labels = np.asarray(model.predict(target.X))
    if (pseudo_labels == pseudo_labels[0]).all():  # no classifier can be fitted to one class
        return np.repeat(pseudo_labels[:1], len(source), axis=0)
    reverse_source = Domain(target.X, target.weight, pseudo_labels)
    return adapt_clone(model, reverse_source, Domain(source.X, source.weight)).predict(source.X)

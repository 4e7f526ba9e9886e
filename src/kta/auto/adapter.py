"""The default classifier, which needs no setting and no target label."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from kta._solvers.cross_fitting import Supervision
from kta._utils.constraints import Constraints, StrOptions
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.validation import check_memory, to_label_array
from kta.auto.adaptation import MIN_PROBABILITY, Adaptation, adapt_classifier
from kta.auto.base import AutoEstimator, Problem
from kta.auto.predictors import Predictor, make_log
from kta.auto.preparation import LabeledTarget, PreparedData, normalize_weight
from kta.auto.score_estimate import (
    ScoreEstimate,
    assess_with_labels,
    assess_without_labels,
    compare_losses,
    estimate_accuracy,
)
from kta.auto.shift import measure_degradation
from kta.auto.summary import summarize_classifier
from kta.auto.target_labels import correct_classifier
from kta.base import Classifier, Domain
from kta.kernels import Landmarks
from kta.preprocessing.labels import (
    MAX_CLASS_COUNT,
    find_missing_labels,
    holds_numeric_target,
    merge_class_spellings,
)

# Of the smallest source prior; bounds the "balanced" cost of an absent class.
MIN_BALANCED_PRIOR = 0.1


class AutoAdapter(AutoEstimator, Classifier):
    """A classifier that adapts as far as the evidence supports, with no setting to tune.

    1. Encode raw tables, scale them robustly, and merge duplicate source samples.
    2. Fit the source model: a calibrated stack of logistic regression, kernel ridge, extra trees
       and gradient boosting, or `estimator`.
    3. Test for a shift, as `diagnose` does. Under label shift, correct the class priors.
    4. Under a feature shift, raise the temperature by the loss of confidence. Where classes
       are clusters and the model no longer separates them, mix in self-training on the target.
    5. With `y_target`, mix in models refitted with those labels, correct the residuals with a
       Gaussian process, and self-train again with the labels fixed. They can add a class.

    Several sources (`source_domain`) are first weighted by their agreement with one another and
    their closeness to the target.

    Parameters
    ----------
    estimator : classifier, default=None
        The source model, in place of the stack. It receives the caller's table as it is, and is
        fitted six times: once on the source and once for each fold.
    class_weight : dict or "balanced", default=None
        The cost of each class, which multiplies its probability. "balanced" is the inverse of
        `class_shares_`. A class's mean `sample_weight` is such a cost too.
    n_landmarks : "auto", int or None, default="auto"
        For the source model's kernel ridge. "auto" is exact up to 4,000 source samples, and uses
        1,000 landmarks above. For more than 64 encoded features, those are 7,000 and 2,000, and
        for more than 30 classes 9,000 and 3,000, unless the source is a large Dask array. None is
        exact, and raises a `ValueError` for more than 20,000 samples.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the shift test. Everything else is deterministic.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    action_ : {"none", "shares", "adapted"}
        Whether it kept the source model, corrected it for the class priors, or adapted, as it
        always does with target labels.
    class_shares_, source_shares_ : ndarray of shape (n_classes,)
        The estimated class priors of the target, and those of the source.
    class_costs_ : ndarray of shape (n_classes,)
        The product of `class_weight` and the mean `sample_weight`, with a maximum of 1.
    residual_pvalue_ : float
        The p-value of "only the class priors differ".
    trust_ : float
        The weight of the source model against self-training.
    run_weights_ : dict
        The weight of each self-training run, by name. Empty unless it self-trained.
    source_accuracy_, source_auc_ : float
        The source model's out-of-fold accuracy and one-vs-rest AUC on the source.
    n_target_labels_ : int
        The number of labeled target samples that were used, at most 2,000.
    source_weights_ : dict
        The weight of each named source, with a maximum of 1. Empty for one source.
    member_weights_ : dict
        The weight of each member of the source model, by name.
    estimator_ : estimator or None
        The fitted clone of `estimator`.
    encoder_ : TableEncoder
    scale_ : ndarray of shape (n_encoded_features,) or None
        The factor of each encoded feature, or None if they keep their relative units.
    gamma_ : float or None
        Of the source model's RBF kernel; None with `estimator`.
    n_landmarks_ : int or None
        None if the fit was exact.
    n_missing_labels_ : int
        The number of source samples that were dropped because their label is missing.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if all column names are strings.

    Notes
    -----
    Integer weights do not equal repetition. A weight is a cost, whereas repeated samples change
    the source's class priors.

    See Also
    --------
    AutoRegressor : The same for a numeric target.
    diagnose : Describes the shift without adapting.

    References
    ----------
    The combination is kta's own. Its parts include extra trees (Geurts, Ernst and Wehenkel, 2006)
    and the EM estimate of class priors (Saerens, Latinne and Decaestecker, 2002).

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("iris2")
    >>> model = kta.AutoAdapter().adapt(Xs, ys, Xt)
    >>> model.action_, model.score(Xt, yt) > 0.9
    ('adapted', True)
    """

    _parameter_constraints: ClassVar[Constraints] = AutoEstimator._parameter_constraints | {
        "class_weight": [StrOptions({"balanced"}), dict, None]
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        class_weight: str | dict[Any, float] | None = None,
        n_landmarks: Landmarks = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.class_weight = class_weight
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.verbose = verbose

    @map_dask_blocks
    def decision_function(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = False
    ) -> np.ndarray:
        """Compute the logits of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
        sample_domain, allow_source
            Ignored: the model is the target's.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the log-odds of ``classes_[1]``.
        """
        logits = self._compute_logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    @map_dask_blocks
    def predict_proba(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = False
    ) -> np.ndarray:
        """Compute class probabilities for target samples, weighted by `class_costs_`.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
        sample_domain, allow_source
            Ignored: the model is the target's.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return softmax(self._compute_logits(X), axis=1)

    def estimate_score(self, X: Any) -> ScoreEstimate:
        """Estimate the accuracy on target samples, without their labels.

        Labels passed to the fit narrow the interval. Without any, it assumes that the meaning of
        the labels is unchanged, which no label-free method can check.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
            Samples of the target domain that the model was fitted for.

        Returns
        -------
        ScoreEstimate
            `estimate`, and the bounds `low` and `high` of a 90% interval.
        """
        confidence = np.asarray(self._predict_confidence(X))
        return estimate_accuracy(self.evidence_, confidence)

    def summary(self) -> str:
        """Describe what was found, what was done and why, and how each column was read.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        return summarize_classifier(self)

    def _fit_problem(self, problem: Problem) -> None:
        _check_classes(problem.source, len(problem.target))
        class_weight = self._resolve_class_weight()
        problem, source_weight = self._weigh_sources(problem)
        source, target = problem.source, problem.target
        costs, weight = _split_costs(source, source_weight)
        targets = np.eye(len(costs), dtype=np.float32)[source.encoded_labels]
        problem = problem._replace(source=replace(source, weight=weight))
        data, stack = self._fit_source_model(problem, Supervision(targets, weight, True))
        adaptation = adapt_classifier(data, stack, problem.shift)

        # Labeled target samples can add classes to the source's.
        class_map = self._encode_targets(source.classes)
        predictor, labeled = adaptation.predictor, None
        if target.labeled is not None and target.known_labels is not None:
            labeled = data.select_labeled(target, self._encode_targets(target.known_labels))
            is_shifted = problem.shift == "features"
            predictor = correct_classifier(data, labeled, stack, adaptation, class_map, is_shifted)

        self.predictor_ = make_log(predictor, MIN_PROBABILITY)
        self.action_ = adaptation.action if labeled is None else "adapted"
        self.trust_, self.run_weights_ = 1 - adaptation.weight, dict(adaptation.run_weights)
        self.n_target_labels_ = 0 if labeled is None else len(labeled.batch)
        self.source_accuracy_, self.source_auc_ = _score_held_out(
            data.supervision, data.source.predict(stack)
        )
        probabilities = data.target.predict(predictor)
        priors = targets.mean(axis=0, dtype=np.float64) @ class_map
        self.source_shares_ = self.class_shares_ = priors
        if adaptation.weight:  # the classes are separable, and tempering does not bias counts
            counts = np.bincount(
                probabilities.argmax(axis=1), data.target_weight, len(self.classes_)
            )
            self.class_shares_ = counts / counts.sum()
        elif problem.shift != "none" or labeled is not None:
            self.class_shares_ = np.average(probabilities, axis=0, weights=data.target_weight)
        if class_weight is None:
            class_weight = 1 / np.maximum(
                self.class_shares_, MIN_BALANCED_PRIOR * priors[priors > 0].min()
            )
        costs = class_weight * np.where(class_map.any(axis=0), costs @ class_map, 1)
        self.class_costs_ = costs / costs.max()
        self.findings_ = {"shift": problem.shift, "reason": adaptation.reason}
        self._assess_fit(data, labeled, stack, adaptation, class_map)

    def _assess_fit(
        self,
        data: PreparedData,
        labeled: LabeledTarget | None,
        stack: Predictor,
        adaptation: Adaptation,
        class_map: np.ndarray,
    ) -> None:
        """Set `evidence_`, and add the expected accuracy and the paired test to `findings_`."""
        predictor = self.predictor_["base"]
        probabilities = data.target.predict(predictor)
        predicted = (probabilities * self.class_costs_).argmax(axis=1)
        degradation, extra_dissent = measure_degradation(data, stack)
        self.evidence_ = assess_without_labels(
            self.findings_["shift"] == "features",
            -extra_dissent * self.trust_,  # which the source model's confidence does not reflect
            degradation,
            min(
                (float(np.mean(labels == predicted)) for labels in adaptation.labelings),
                default=1.0,
            ),
            len(data.source),
        )
        if labeled is not None:
            source_is_correct, is_correct = (
                (outputs * self.class_costs_).argmax(axis=1) == labeled.supervision.labels
                for outputs in (
                    labeled.batch.predict(stack) @ class_map,
                    labeled.batch.predict(predictor),
                )
            )
            confidence = self._compute_confidence(labeled.batch.predict(predictor))
            # The held-out outputs precede self-training, whose added confidence is no evidence.
            added_confidence = self._compute_confidence(probabilities).mean() - confidence.mean()
            confidence = confidence + adaptation.weight * added_confidence
            self.evidence_ = assess_with_labels(self.evidence_, confidence, is_correct)
            self.findings_["comparison"] = compare_losses(1.0 - source_is_correct, 1.0 - is_correct)
        score = estimate_accuracy(self.evidence_, self._compute_confidence(probabilities))
        self.findings_["score"] = tuple(score)

    @map_dask_blocks
    def _predict_confidence(self, X: Any) -> np.ndarray:
        return self._compute_confidence(softmax(self._predict_outputs(X), axis=1))

    def _compute_confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """The cost-free probability of each sample's predicted class."""
        predicted = (probabilities * self.class_costs_).argmax(axis=1)
        return probabilities[np.arange(len(probabilities)), predicted]

    def _encode_targets(self, y: np.ndarray) -> np.ndarray:
        return np.eye(len(self.classes_))[np.searchsorted(self.classes_, y)]

    def _resolve_class_weight(self) -> np.ndarray | None:
        """A weight for each class, or None for "balanced", which depends on the fit."""
        if isinstance(self.class_weight, str):
            return None
        given, classes = self.class_weight or {}, self.classes_.tolist()
        if unknown := [name for name in given if name not in classes]:
            raise ValueError(f"class_weight names {unknown!r}, but the classes are {classes!r}.")
        weight = np.array([given.get(name, 1.0) for name in classes], np.float64)
        if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.any()):
            raise ValueError(
                f"class_weight must be finite, non-negative and not all zero, not {given!r}."
            )
        return weight

    def _parse_labels(self, y: Any, name: str) -> Any:
        labels = to_label_array(y)
        if labels.dtype.kind in "iub" or labels.ndim == 0 or labels.size != len(labels):
            return y
        is_missing = find_missing_labels(labels)
        if labels.dtype.kind == "f":
            fractional = labels[np.nan_to_num(labels, posinf=0, neginf=0) % 1 != 0]
            if len(fractional):
                raise ValueError(
                    f"Unknown label type: {name} holds {fractional[0]:g}, but AutoAdapter needs "
                    "classes. For a continuous target, use kta.AutoRegressor."
                )
            return y
        if is_missing.any():
            labels = labels.astype(object).ravel()
            labels[is_missing] = None
        return merge_class_spellings(labels)

    def _compute_logits(self, X: Any) -> np.ndarray:
        return self._predict_outputs(X) + np.log(
            np.maximum(self.class_costs_, np.finfo(float).tiny)
        )

    @property
    def _output_count(self) -> int:
        return len(self.classes_)


def _split_costs(source: Domain, source_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean weight, and the weights within the classes times `source_weight`.

    The first is a cost: it biases the decisions, and is no evidence about the class priors.
    """
    labels = source.encoded_labels
    costs = np.bincount(labels, source.normalized_weight) * len(source) / np.bincount(labels)
    weight = normalize_weight(source.weight / costs[labels] * source_weight)
    return costs, np.ones(len(source)) if np.allclose(weight, 1, 1e-9, 0) else weight


def _check_classes(source: Domain, target_count: int) -> None:
    classes = source.classes
    if len(classes) > MAX_CLASS_COUNT:
        raise ValueError(
            f"The source labels hold {len(classes):,} classes, over the limit of "
            f"{MAX_CLASS_COUNT}. For a numeric target, use kta.AutoRegressor."
        )
    if classes.dtype.kind in "iuf" and holds_numeric_target(np.asarray(source.y)):
        raise ValueError(
            f"The source labels hold {len(classes)} distinct numbers, which look like "
            "measurements. Use kta.AutoRegressor, or pass strings if they are classes."
        )
    sample_count = len(source) + target_count
    description = f"Scoring {sample_count:,} rows for {len(classes)} classes"
    check_memory(16 * sample_count * len(classes), description, "Use fewer rows.")


def _score_held_out(supervision: Supervision, probabilities: np.ndarray) -> tuple[float, float]:
    """The accuracy, and the mean one-vs-rest AUC."""
    weight = supervision.weight
    accuracy = np.average(probabilities.argmax(axis=1) == supervision.labels, weights=weight)
    columns = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    auc = np.mean(
        [_compute_auc(probabilities[:, c], supervision.labels == c, weight) for c in columns]
    )
    return float(accuracy), float(auc)


def _compute_auc(scores: np.ndarray, is_positive: np.ndarray, weight: np.ndarray) -> float:
    """`roc_auc_score` without its validation, which costs many times the computation."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positive, negative = (np.bincount(ranks, weight * mask) for mask in (is_positive, ~is_positive))
    return positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum())

"""The default regressor, which needs no setting and no target label."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.validation import check_is_fitted

from kta._solvers.cross_fitting import Supervision
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.validation import to_label_array
from kta.auto.base import AutoEstimator, Problem
from kta.auto.features import translate_scaling
from kta.auto.predictors import Batch, Predictor, make_affine
from kta.auto.preparation import LabeledTarget, PreparedData, normalize_weight
from kta.auto.score_estimate import (
    ScoreEstimate,
    collect_source_errors,
    collect_target_errors,
    compare_losses,
    compute_half_widths,
    estimate_r2,
)
from kta.auto.shift import MIN_TARGET_SAMPLES, find_instrument_offset
from kta.auto.summary import summarize_regressor
from kta.auto.target_labels import correct_regressor
from kta.kernels import Landmarks
from kta.preprocessing.labels import parse_numeric_target

MIN_CALIBRATION_LABELS = 5  # fewer say less about the error than the source does


class AutoRegressor(AutoEstimator):
    """A regressor that adapts as far as the evidence supports, with no setting to tune.

    1. Encode raw tables, scale them robustly, and merge duplicate source samples.
    2. Fit the source model: a stack of ridge regression, kernel ridge, extra trees and gradient
       boosting, or `estimator`. The target may have several outputs.
    3. Test for a shift, as `diagnose` does. Subtract an offset of the features only if it breaks
       their correlations, as a change of instrument does and a change of population does not.
    4. With `y_target`, correct the residuals with a Gaussian process.

    Several sources (`source_domain`) are first weighted by their agreement with one another and
    their closeness to the target.

    Parameters
    ----------
    estimator : regressor, default=None
        The source model, in place of the stack. It receives the caller's table as it is, with no
        offset subtracted, and is fitted six times: once on the source and once for each fold.
    n_landmarks : "auto", int or None, default="auto"
        For the source model's kernel ridge. "auto" is exact up to 4,000 source samples, and uses
        1,000 landmarks above. For more than 64 encoded features, those are 7,000 and 2,000, unless
        the source is a large Dask array. None is exact, and raises a `ValueError` for more than
        20,000 samples.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the shift test. Everything else is deterministic.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    action_ : {"none", "adapted"}
        Whether it kept the source model or adapted.
    n_outputs_ : int
    residual_pvalue_ : float
        The p-value of "the features have not shifted".
    source_r2_ : float
        The source model's out-of-fold R^2 on the source, averaged over the outputs.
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

    See Also
    --------
    AutoAdapter : The same for classes.
    diagnose : Describes the shift without adapting.

    References
    ----------
    The combination is kta's own. Its parts include extra trees (Geurts, Ernst and Wehenkel, 2006).

    Examples
    --------
    >>> import kta
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> is_source = X.sex < 0
    >>> model = kta.AutoRegressor().adapt(X[is_source], y[is_source], X[~is_source])
    >>> model.score(X[~is_source], y[~is_source]) > 0.4
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_landmarks: Landmarks = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.verbose = verbose

    @map_dask_blocks
    def predict(
        self, X: Any, *, sample_domain: Any = None, allow_source: bool = False
    ) -> np.ndarray:
        """Predict the outputs of target samples.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
        sample_domain, allow_source
            Ignored: the model is the target's.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        predictions = self._predict_outputs(X)
        return predictions[:, 0] if self.n_outputs_ == 1 else predictions

    @map_dask_blocks
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict an interval for each target sample.

        It is conformal on the leave-one-out errors of the labeled target samples. With fewer than
        five of those it is conformal on the source's errors, importance-weighted and widened, and
        undercovers if the relation between features and outputs has changed.

        Parameters
        ----------
        X : {array-like, sparse matrix, frame} of shape (n_samples, n_features)
        coverage : float, default=0.9
            The expected fraction of outputs inside their interval, between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_outputs, 2)
            The lower and upper bounds.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a number between 0 and 1, not {coverage!r}.")
        predictions = self._predict_outputs(X)
        half_widths = compute_half_widths(self.evidence_, coverage)
        intervals = np.stack([predictions - half_widths, predictions + half_widths], axis=-1)
        return intervals[:, 0] if self.n_outputs_ == 1 else intervals

    def estimate_score(self, X: Any) -> ScoreEstimate:
        """Estimate the R^2 on target samples, without their labels.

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
        predictions = np.asarray(self._predict_outputs(X))
        return estimate_r2(self.evidence_, predictions)

    def summary(self) -> str:
        """Describe what was found, what was done and why, and how each column was read.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        return summarize_regressor(self)

    def _fit_problem(self, problem: Problem) -> None:
        problem, source_weight = self._weigh_sources(problem)
        source, target = problem.source, problem.target
        weight = normalize_weight(source.weight * source_weight)
        problem = problem._replace(source=replace(source, weight=weight))
        y = _to_matrix(source.y)
        mean, deviation = standardization = _compute_standardization(y)
        supervision = Supervision((y - mean) / deviation, weight, False)
        data, stack = self._fit_source_model(problem, supervision, standardization)
        held_out = data.source.predict(stack)
        self.source_r2_ = float(
            r2_score(data.supervision.targets, held_out, sample_weight=data.supervision.weight)
        )

        labeled = known = None
        if target.labeled is not None:
            known = (_to_matrix(target.known_labels) - mean) / deviation
            labeled = data.select_labeled(target, known)
        data, reason = self._remove_offset(data, stack, problem.shift, labeled)
        self.findings_ = {"shift": problem.shift, "reason": reason}
        residuals, predictor = deviation * (data.supervision.targets - held_out), stack
        if labeled is not None and known is not None:
            source_errors = labeled.supervision.targets - labeled.batch.predict(stack)
            labeled = data.select_labeled(target, known)
            predictor = correct_regressor(data, labeled, stack)
            errors = deviation * (labeled.supervision.targets - labeled.batch.predict(predictor))
            self.findings_["comparison"] = compare_losses(
                np.abs(deviation * source_errors).mean(axis=1), np.abs(errors).mean(axis=1)
            )
        self.n_target_labels_ = 0 if labeled is None else len(labeled.batch)
        if self.n_target_labels_ >= MIN_CALIBRATION_LABELS:
            self.evidence_ = collect_target_errors(errors)
        else:
            self.evidence_ = collect_source_errors(data, residuals, problem.shift == "features")

        self.action_ = "adapted" if labeled is not None or reason == "offset removed" else "none"
        self.n_outputs_, self.predictor_ = y.shape[1], make_affine(predictor, deviation, mean)
        self.findings_["score"] = tuple(
            estimate_r2(self.evidence_, data.target.predict(self.predictor_))
        )

    def _remove_offset(
        self, data: PreparedData, stack: Predictor, shift: str, labeled: LabeledTarget | None
    ) -> tuple[PreparedData, str]:
        """`data` and `scaling_` without an instrument's offset, and a key of `summary.ACTIONS`."""
        if len(data.target) < MIN_TARGET_SAMPLES:
            return data, "too few samples"
        if shift == "none":
            return data, "no shift"
        offset = None if self.estimator is not None else find_instrument_offset(data)
        if offset is None:
            return data, "population shift"
        target = Batch(data.target.X, translate_scaling(data.target.scaling, offset))
        if labeled is not None:
            targets = labeled.supervision.targets
            losses = (
                np.abs(outputs - targets).mean(axis=1)
                for outputs in (
                    labeled.batch.predict(stack),
                    target.predict(stack)[labeled.indices],
                )
            )
            if compare_losses(*losses)[2] < 0:
                return data, "population shift"
        self.scaling_ = translate_scaling(self.scaling_, offset)
        return replace(data, target=target), "offset removed"

    def _encode_targets(self, y: np.ndarray) -> np.ndarray:
        mean, deviation = _compute_standardization(_to_matrix(y))
        return (_to_matrix(y) - mean) / deviation

    def _parse_labels(self, y: Any, name: str) -> Any:
        values = to_label_array(y)
        if values.dtype.kind in "iubf" or values.ndim not in (1, 2):
            return y
        if values.ndim == 1:
            return parse_numeric_target(values, name)
        return np.column_stack([parse_numeric_target(column, name) for column in values.T])

    @property
    def _output_count(self) -> int:
        return self.n_outputs_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.multi_output = True
        return tags


def _to_matrix(y: Any) -> np.ndarray:
    return np.asarray(y, np.float64).reshape(len(y), -1)


def _compute_standardization(y: np.ndarray) -> np.ndarray:
    """The mean and the standard deviation of each output, which is 1 for a constant."""
    return np.array([y.mean(axis=0), np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), 1)])

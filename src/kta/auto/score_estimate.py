"""The expected score on the target, and prediction intervals."""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from scipy.special import ndtri, stdtrit

from kta._persistence import reduce_tuple
from kta._solvers.cross_fitting import Supervision
from kta._solvers.linear_models import fit_logistic
from kta._utils.sampling import subsample_evenly
from kta.auto.preparation import ADAPTATION_SAMPLE_COUNT, PreparedData

Z_SCORE = float(ndtri(0.95))  # of a two-sided 90% interval

# The standard deviation of a label-free accuracy estimate: a base, plus a part of the degradation.
DEVIATION_WITHOUT_SHIFT, DEVIATION_UNDER_SHIFT, DEVIATION_PER_DEGRADATION = 0.02, 0.075, 0.06
SKEW_UNDER_SHIFT = 0.03  # the interval's center is this far below: unseen changes mostly harm
# Times 1 / sqrt(n_labels). A held-out label still had a part in choosing weights and scales.
HELD_OUT_OPTIMISM = 0.12
SAMPLE_DEVIATION = 0.4  # of one prediction's correctness, at an accuracy of 80%

# Without labels, the target's log mean squared error is normal about its estimate from the source.
# A change in the labels alone is invisible, so the deviation is large even without a shift.
LOG_ERROR_BIAS_UNDER_SHIFT, LOG_ERROR_DEVIATION_UNDER_SHIFT = 0.8, 0.7
LOG_ERROR_DEVIATION_WITHOUT_SHIFT = 0.25
DOMAIN_SAMPLE_COUNT = 300  # of each domain, for the classifier behind the importance weights
MAX_LOG_ODDS = 2.5  # bounds the importance weights, which keeps the effective sample size


class ScoreEstimate(NamedTuple):
    """An expected accuracy or R^2, with the bounds of a 90% interval.

    Attributes
    ----------
    estimate, low, high : float

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("iris2")
    >>> score = kta.AutoAdapter().adapt(Xs, ys, Xt).estimate_score(Xt)
    >>> score.low < score.estimate < score.high
    True
    """

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.3f} (90% interval: {self.low:.3f} to {self.high:.3f})"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_tuple(self)


class AccuracyEvidence(TypedDict):
    """What relates a classifier's mean confidence to its accuracy."""

    bias: float  # accuracy less confidence
    deviation: float  # of that difference
    skew: float  # by which the interval's center lies below the estimate
    min_accuracy: float  # under the least favorable labeling that fits the target


class ErrorEvidence(TypedDict):
    """A regressor's held-out errors, of the labeled target samples or else of the source."""

    residuals: np.ndarray  # (n_samples, n_outputs), in the caller's units
    weight: np.ndarray  # sums to 1
    is_target: bool
    log_bias: float  # the log of the target's mean squared error over that of `residuals`
    log_deviation: float


def assess_without_labels(
    is_shifted: bool, bias: float, degradation: float, min_accuracy: float, source_count: int
) -> AccuracyEvidence:
    deviation = DEVIATION_WITHOUT_SHIFT
    if is_shifted:
        deviation = DEVIATION_UNDER_SHIFT + DEVIATION_PER_DEGRADATION * degradation
    return AccuracyEvidence(
        bias=bias * is_shifted,
        skew=SKEW_UNDER_SHIFT * is_shifted,
        deviation=float(np.hypot(deviation, SAMPLE_DEVIATION / np.sqrt(source_count))),
        min_accuracy=min_accuracy,
    )


def assess_with_labels(
    prior: AccuracyEvidence, confidence: np.ndarray, is_correct: np.ndarray
) -> AccuracyEvidence:
    """Update the bias by the labeled samples' held-out predictions (Angelopoulos et al. 2023)."""
    errors, count = is_correct - confidence, len(confidence)
    # One more sample of the largest variance keeps a run of correct predictions from giving 0.
    variance = (count * errors.var() + 0.25) / count**2
    prior_variance = max(prior["deviation"], DEVIATION_UNDER_SHIFT) ** 2
    # Labels that contradict the prior show that its variance was too small.
    prior_variance = max(prior_variance, errors.mean() ** 2 - variance)
    optimism = HELD_OUT_OPTIMISM / np.sqrt(count)
    gain = prior_variance / (prior_variance + variance)
    return AccuracyEvidence(
        bias=float(gain * errors.mean() - optimism),
        deviation=float(np.sqrt(gain * variance + (2 * optimism) ** 2)),
        skew=0.0,
        min_accuracy=1.0,
    )


def estimate_accuracy(evidence: AccuracyEvidence, confidence: np.ndarray) -> ScoreEstimate:
    """From the probability of each sample's predicted class."""
    estimate = float(np.clip(confidence.mean() + evidence["bias"], 0, 1))
    sampling_variance = estimate * (1 - estimate) / len(confidence)
    margin = Z_SCORE * float(np.sqrt(evidence["deviation"] ** 2 + sampling_variance))
    center = estimate - evidence["skew"]
    low = max(0.0, min(center - margin, evidence["min_accuracy"]))
    return ScoreEstimate(estimate, low, min(1.0, center + margin))


def compare_losses(source_losses: np.ndarray, losses: np.ndarray) -> tuple[float, float, int]:
    """Both mean losses, and the sign of the gain if a paired test finds one, or else 0."""
    gains = source_losses - losses
    is_significant = abs(gains.sum()) > Z_SCORE * np.linalg.norm(gains)
    return (
        float(source_losses.mean()),
        float(losses.mean()),
        int(np.sign(gains.sum()) * is_significant),
    )


def collect_source_errors(
    data: PreparedData, residuals: np.ndarray, is_shifted: bool
) -> ErrorEvidence:
    """Held-out source residuals, weighted by the odds of a domain classifier."""
    rows = subsample_evenly(np.arange(len(residuals)), ADAPTATION_SAMPLE_COUNT)
    weight = data.supervision.weight[rows]
    if is_shifted:
        parts = [
            batch.dense_features[subsample_evenly(np.arange(len(batch)), DOMAIN_SAMPLE_COUNT)]
            for batch in (data.source, data.target)
        ]
        domains = np.repeat(np.eye(2), list(map(len, parts)), axis=0)
        model = fit_logistic(np.vstack(parts), Supervision(domains, np.ones(len(domains)), True))[0]
        log_odds = data.source.dense_features[rows] @ np.diff(model.coef)[:, 0]
        weight = weight * np.exp((log_odds - np.median(log_odds)).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
    return ErrorEvidence(
        residuals=residuals[rows],
        weight=weight / weight.sum(),
        is_target=False,
        log_bias=LOG_ERROR_BIAS_UNDER_SHIFT * is_shifted,
        log_deviation=LOG_ERROR_DEVIATION_UNDER_SHIFT
        if is_shifted
        else LOG_ERROR_DEVIATION_WITHOUT_SHIFT,
    )


def collect_target_errors(residuals: np.ndarray) -> ErrorEvidence:
    weight = np.full(len(residuals), 1 / len(residuals))
    return ErrorEvidence(
        residuals=residuals,
        weight=weight,
        is_target=True,
        log_bias=0.0,
        log_deviation=LOG_ERROR_DEVIATION_WITHOUT_SHIFT,
    )


def estimate_r2(evidence: ErrorEvidence, predictions: np.ndarray) -> ScoreEstimate:
    """``1 - MSE / variance``, where the outputs' variance is the predictions' plus the noise."""
    squares, weight = evidence["residuals"] ** 2, evidence["weight"]
    tiny = np.finfo(float).tiny
    error = weight @ squares + tiny
    # Squared errors have a relative variance of at least 2, which is that of normal errors.
    relative_variance = np.maximum(2, weight @ (squares / error - 1) ** 2).mean()
    sampling_variance = relative_variance * (weight @ weight + 1 / len(predictions))
    margin = Z_SCORE * np.sqrt(evidence["log_deviation"] ** 2 + sampling_variance)
    errors = error * np.exp(evidence["log_bias"] + np.array([0, margin, -margin]))[:, None]
    variance = predictions.var(axis=0) + errors[0]
    return ScoreEstimate(*(1 - errors / variance).mean(axis=1).tolist())


def compute_half_widths(evidence: ErrorEvidence, coverage: float) -> np.ndarray:
    """For each output, the conformal quantile of the absolute residuals."""
    errors, weight = np.abs(evidence["residuals"]), evidence["weight"]
    count = 1 / (weight @ weight)
    level = coverage * (count + 1) / count
    if level <= 1:
        quantiles = np.quantile(errors, level - 1e-9, axis=0, method="inverted_cdf", weights=weight)
    else:  # the conformal quantile is infinite, so normal errors are assumed
        normal = stdtrit(count, (1 + coverage) / 2) * np.sqrt(weight @ errors**2)
        quantiles = np.maximum(normal, errors.max(axis=0))
    return quantiles * np.exp(evidence["log_bias"] / 2)

"""Stage 5: correct the label-free model with the labeled target samples."""

from functools import partial

import numpy as np

from kta._solvers.cross_fitting import PROBABILITY_FLOOR, Supervision
from kta._solvers.linear_models import fit_logistic
from kta._solvers.trees import fit_forest
from kta.auto.adaptation import Adaptation
from kta.auto.predictors import (
    Predictor,
    make_log,
    make_mixture,
    make_projection,
    make_softmax,
)
from kta.auto.preparation import LabeledTarget, PreparedData
from kta.auto.residual_process import correct_residuals
from kta.auto.source_model import PRIOR_SAMPLE_COUNT, fit_mixture_weights
from kta.auto.tasks import run_tasks

# The pooled models are refitted on a source subsample and the labeled samples.
FOREST_SOURCE_COUNT, LINEAR_SOURCE_COUNT = 500, 1000
POOLED_TREE_COUNT = 40
MIN_REGRESSION_FOREST_LABELS = 100  # with fewer, it only overfits them
FULL_CORRECTION_LABELS = 10
MAX_LABEL_WEIGHT = 10  # against 1 for a source sample
# The prior weight of the pooled models, given many labels. They see less of the source than the
# label-free model does, which helps only if the features have shifted.
POOLED_PRIOR, POOLED_PRIOR_WITHOUT_SHIFT = 0.8, 0.2
MAX_DEVIATION_RATIO = 3  # by which alignment rescales a feature
RESIDUAL_FLOOR = 3e-3  # of a corrected probability


def correct_classifier(
    data: PreparedData,
    labeled: LabeledTarget,
    stack: Predictor,
    adaptation: Adaptation,
    class_map: np.ndarray,
    is_shifted: bool,
) -> Predictor:
    """Mix in pooled refits, correct the residuals, and self-train again from the result.

    `class_map`, of shape (n_source_classes, n_classes), adds the classes that the source lacks.
    """
    batch, supervision = labeled.batch, labeled.supervision
    targets, label_free = data.supervision.targets @ class_map, adaptation.predictor
    X = data.source.dense_features
    linear, *forests = run_tasks(
        len(X),
        partial(_fit_pooled, data, labeled, X, targets, is_linear=True),
        partial(_fit_pooled, data, labeled, X, targets),
        lambda: _fit_pooled(data, labeled, _align_source(data), targets),
    )
    candidates = [make_projection([label_free], class_map), *forests, make_softmax(linear)]
    evidence = len(batch) / (len(batch) + PRIOR_SAMPLE_COUNT)
    pooled_prior = evidence * (POOLED_PRIOR if is_shifted else POOLED_PRIOR_WITHOUT_SHIFT)
    prior = np.array([1 - pooled_prior, *[pooled_prior / 3] * 3])
    outputs = np.array([batch.predict(candidate) for candidate in candidates])
    mixture = make_mixture(candidates, fit_mixture_weights(outputs, supervision, prior))
    members = [*stack["members"], label_free]
    corrected = correct_residuals(mixture, members, data.target, batch, supervision)
    corrected = make_softmax(make_log(corrected, RESIDUAL_FLOOR))
    has_new_class = class_map.shape[0] < class_map.shape[1]
    if len(batch) < FULL_CORRECTION_LABELS and not has_new_class:
        # So few labels fit the correction's own weights by chance, so it counts only in part.
        parts, fraction = [candidates[0], corrected], len(batch) / FULL_CORRECTION_LABELS
        outputs, prior = (
            np.array(list(map(batch.predict, parts))),
            np.array([1 - fraction, fraction]),
        )
        corrected = make_mixture(parts, fit_mixture_weights(outputs, supervision, prior))
    if adaptation.trainer is None or has_new_class:
        return corrected

    trainer, known = adaptation.trainer, labeled.indices
    labels = trainer.run_clamped(data.target.predict(corrected), known, supervision.targets)
    self_trained = make_softmax(make_log(trainer.build_target_predictor(labels), PROBABILITY_FLOOR))
    mixture = make_mixture([corrected, self_trained], [1 - adaptation.weight, adaptation.weight])
    # A label spreads to its neighbors, so self-training has no held-out outputs of its own.
    batch.set_outputs(mixture, batch.predict(corrected))
    return mixture


def correct_regressor(data: PreparedData, labeled: LabeledTarget, stack: Predictor) -> Predictor:
    """Correct the residuals, with a pooled forest among the inputs if there are many labels."""
    members = list(stack["members"])
    if len(labeled.batch) >= MIN_REGRESSION_FOREST_LABELS:
        members.append(
            _fit_pooled(data, labeled, data.source.dense_features, data.supervision.targets)
        )
    return correct_residuals(stack, members, data.target, labeled.batch, labeled.supervision)


def _fit_pooled(
    data: PreparedData,
    labeled: LabeledTarget,
    X_source: np.ndarray,
    source_targets: np.ndarray,
    is_linear: bool = False,
) -> Predictor:
    """Extra trees or logistic regression on a source subsample and the labeled samples."""
    batch, supervision = labeled.batch, labeled.supervision
    rows = data.subsample_source(LINEAR_SOURCE_COUNT if is_linear else FOREST_SOURCE_COUNT)
    label_weight = np.clip(len(rows) / len(batch), 1, MAX_LABEL_WEIGHT)
    X = np.vstack([X_source[rows], batch.dense_features])
    pooled = Supervision(
        np.vstack([source_targets[rows], supervision.targets]),
        np.append(data.supervision.weight[rows], label_weight * supervision.weight),
        supervision.is_classification,
    )
    model, held_out = (
        fit_logistic(X, pooled) if is_linear else fit_forest(X, pooled, POOLED_TREE_COUNT)
    )
    predictor = {"kind": "linear" if is_linear else "trees", **model._asdict()}
    batch.set_outputs(predictor, held_out[len(rows) :])
    return predictor


def _align_source(data: PreparedData) -> np.ndarray:
    """The source's dense features, with the mean and deviation of the target's."""
    source, target = data.source.dense_features, data.target.dense_features
    source_deviation, target_deviation = source.std(axis=0), target.std(axis=0)
    columns = data.source.scaling["dense_columns"]
    is_indicator = data.is_indicator if columns is None else data.is_indicator[columns]
    mask = ~is_indicator & (source_deviation > 0) & (target_deviation > 0)
    ratio = np.divide(target_deviation, source_deviation, out=np.ones_like(source[0]), where=mask)
    ratio = ratio.clip(1 / MAX_DEVIATION_RATIO, MAX_DEVIATION_RATIO)
    return (source - source.mean(axis=0)) * ratio + target.mean(axis=0)

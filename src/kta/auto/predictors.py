"""The fitted model of an Auto estimator: a graph of predictors, and its evaluation.

A predictor maps samples to an array of shape (n_samples, n_outputs). It is a plain dict with a
"kind", so a pickle refers to no private class.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from kta._solvers.trees import TreeSum
from kta._utils.arrays import SampleMatrix
from kta.auto.features import Scaling, apply_scaling, select_dense_features
from kta.auto.user_estimator import predict_with_estimator
from kta.base import take_samples
from kta.kernels import Kernel

type Predictor = dict[str, Any]


def make_kernel_expansion(gamma: float, X: SampleMatrix, dual_coef: np.ndarray) -> Predictor:
    """``rbf_kernel(., X, gamma) @ dual_coef``."""
    return {"kind": "kernel", "gamma": gamma, "X": X, "dual_coef": dual_coef}


def make_affine(base: Predictor, scale: Any, intercept: Any = 0.0) -> Predictor:
    return {"kind": "affine", "base": base, "scale": scale, "intercept": intercept}


def make_mixture(members: Sequence[Predictor], weights: Any) -> Predictor:
    return {"kind": "mixture", "members": list(members), "weights": np.asarray(weights, float)}


def make_projection(members: Sequence[Predictor], coef: np.ndarray) -> Predictor:
    """The outputs of `members`, side by side, times `coef`."""
    return {"kind": "projection", "members": list(members), "coef": coef}


def make_softmax(base: Predictor) -> Predictor:
    return {"kind": "softmax", "base": base}


def make_log(base: Predictor, floor: float) -> Predictor:
    """``log(max(base, floor))``: logits from probabilities, or from least-squares estimates."""
    return {"kind": "log", "base": base, "floor": floor}


class Batch:
    """Samples in each form that a predictor reads, with the outputs computed so far.

    `X` is encoded and not scaled. `table` holds the same samples as the caller gave them.
    """

    def __init__(self, X: SampleMatrix, scaling: Scaling, table: Any = None) -> None:
        self.X, self.scaling, self.table = X, scaling, table
        self._outputs: dict[int, tuple[Predictor, np.ndarray]] = {}

    def __len__(self) -> int:
        return self.X.shape[0]

    @cached_property
    def features(self) -> SampleMatrix:
        return apply_scaling(self.X, self.scaling)

    @cached_property
    def dense_features(self) -> np.ndarray:
        return select_dense_features(self.features, self.scaling)

    def subset(self, indices: np.ndarray) -> Batch:
        """Some of the samples, with the outputs computed so far."""
        table = None if self.table is None else take_samples(self.table, indices)
        batch = Batch(self.X[indices], self.scaling, table)
        for predictor, outputs in self._outputs.values():
            batch.set_outputs(predictor, outputs[indices])
        return batch

    def set_outputs(self, predictor: Predictor, outputs: np.ndarray) -> None:
        """Given a predictor's held-out outputs, `predict` is held out for all that build on it."""
        self._outputs[id(predictor)] = predictor, outputs  # the reference keeps the id unique

    def predict(self, predictor: Predictor) -> np.ndarray:
        if id(predictor) not in self._outputs:
            self.set_outputs(predictor, self._evaluate(predictor))
        return self._outputs[id(predictor)][1]

    def _evaluate(self, predictor: Predictor) -> np.ndarray:
        match predictor:
            case {"kind": "linear", "coef": coef, "intercept": intercept}:
                return self.dense_features @ coef + intercept
            case {"kind": "kernel", "gamma": gamma, "X": X, "dual_coef": dual_coef}:
                return Kernel("rbf", gamma).matmul(self.features, X, dual_coef)
            case {"kind": "trees", **fields}:
                return TreeSum(**fields).predict(self.dense_features)
            case {"kind": "estimator", "estimator": estimator, "classes": classes}:
                return predict_with_estimator(estimator, self.table, classes)
            case {"kind": "affine", "base": base, "scale": scale, "intercept": intercept}:
                return scale * self.predict(base) + intercept
            case {"kind": "mixture", "members": members, "weights": weights}:
                return np.tensordot(weights, list(map(self.predict, members)), 1)
            case {"kind": "projection", "members": members, "coef": coef}:
                return np.hstack(list(map(self.predict, members))) @ coef
            case {"kind": "softmax", "base": base}:
                return softmax(self.predict(base), axis=1)
            case {"kind": "log", "base": base, "floor": floor}:
                return np.log(np.maximum(self.predict(base), floor))
        raise ValueError(f"Unknown predictor kind {predictor['kind']!r}.")

"""The similarity, the fitted state and the predictions of `SFClassifier` and `DASF`."""

import warnings
from typing import Any, ClassVar

import numpy as np

from kta._utils.arrays import SampleMatrix, Samples, iter_chunks
from kta._utils.constraints import (
    KERNEL_CONSTRAINTS,
    KERNEL_NAMES,
    N_LANDMARKS,
    POSITIVE_REAL,
    Constraints,
    StrOptions,
)
from kta._utils.lazy_prediction import map_dask_blocks
from kta.base import Classifier, Domain
from kta.kernels import Gamma, Kernel, KernelName, Landmarks, make_kernel
from kta.similarity.one_vs_rest import SparseLinearModel
from kta.similarity.space import (
    TrainingSet,
    compute_similarities,
    normalize_similarities,
    resolve_candidate_count,
)


class LandmarkClassifier(Classifier):
    """The base class of sparse linear classifiers over similarities to landmarks."""

    _parameter_constraints: ClassVar[Constraints] = {
        "similarity": [StrOptions({*KERNEL_NAMES, "precomputed"}), callable],
        "alpha": [StrOptions({"auto"}), POSITIVE_REAL],
        "normalize": ["boolean"],
        **{name: KERNEL_CONSTRAINTS[name] for name in ("gamma", "degree", "coef0")},
        "n_landmarks": N_LANDMARKS,
        "verbose": ["verbose"],
    }

    similarity: KernelName
    alpha: float | str
    normalize: bool
    gamma: Gamma
    degree: int
    coef0: float
    n_landmarks: Landmarks

    @map_dask_blocks
    def project(self, X: Any) -> np.ndarray:
        """Compute the similarity of each sample to each of `landmarks_`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        similarities : ndarray of shape (n_samples, n_landmarks)
            Normalized if ``normalize=True``.
        """
        return self._compute_features(self._validate_samples(X), self.landmarks_, self.scaling_).T

    def _check_sample_counts(self, source_count: int, target_count: int) -> None:
        if self.similarity != "precomputed" and source_count:
            target_count *= self._needs_target or self.normalize
            resolve_candidate_count(self.n_landmarks, source_count, source_count, target_count)

    def _make_training_set(
        self, source: Domain, target: Domain, class_priors: np.ndarray | None = None
    ) -> TrainingSet:
        is_precomputed = self.similarity == "precomputed"
        return TrainingSet(
            source,
            target,
            self.n_landmarks,
            is_precomputed=is_precomputed,
            class_priors=class_priors,
        )

    def _build_kernel(self, gamma: Any, X: Samples = None) -> Kernel | None:
        if self.similarity == "precomputed":
            return None
        return make_kernel(self.similarity, gamma, self.degree, self.coef0, X)

    def _store_model(
        self,
        model: SparseLinearModel,
        training_set: TrainingSet,
        kernel: Kernel | None,
        scaling: np.ndarray | None,
    ) -> None:
        if not len(model.support):
            warnings.warn(
                f"{type(self).__name__} selected no landmark at alpha={self.alpha!r}, so it "
                "predicts one class. Decrease the penalties, or use another similarity.",
                stacklevel=5,
            )
        self.coef_, self.penalties_ = model.coef, model.penalties
        self.landmarks_ = training_set.landmarks[model.support]
        self.landmark_indices_ = training_set.landmark_indices[model.support]
        self.n_candidates_ = len(training_set.landmark_indices)
        self.scaling_ = None if scaling is None else scaling[model.support]
        self.objective_, self.dual_gap_ = model.objective, model.duality_gap
        self.gamma_ = kernel.gamma if kernel else None

    def _compute_features(
        self, X: SampleMatrix, landmarks: SampleMatrix, scaling: np.ndarray | None
    ) -> np.ndarray:
        values = compute_similarities(self._build_kernel(self.gamma_), landmarks, X)
        return normalize_similarities(values, scaling)

    def _compute_scores(
        self, X: SampleMatrix, landmarks: SampleMatrix, coef: np.ndarray, scaling: np.ndarray | None
    ) -> np.ndarray:
        kernel = self._build_kernel(self.gamma_)
        if kernel and scaling is None:
            scores = kernel.matmul(X, landmarks, coef.T)
        else:
            chunks = iter_chunks(X, landmarks.shape[0])
            parts = [
                coef @ self._compute_features(chunk, landmarks, scaling) for _, chunk in chunks
            ]
            scores = np.hstack(parts).T
        return scores[:, 0] if len(coef) == 1 else scores

    def _compute_decision(self, X: SampleMatrix) -> np.ndarray:
        return self._compute_scores(X, self.landmarks_, self.coef_, self.scaling_)

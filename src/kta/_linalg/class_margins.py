"""Class scores from one-vs-one decision values."""

import numpy as np

from kta._core import class_margins

TIE_BREAK_OFFSET = 1e-9


def compute_min_margins(decision_values: np.ndarray, n_classes: int) -> np.ndarray:
    """For each class, the minimum of its signed decision values: (n_samples, n_classes).

    `decision_values` has a column for each class pair i < j, which is positive for j. Where no
    minimum is positive, the class with the most votes is offset to be the argmax.
    """
    scores, votes = class_margins.reduce_margins(np.ascontiguousarray(decision_values.T), n_classes)
    max_scores = scores.max(axis=0)
    (ambiguous,) = np.nonzero(max_scores <= 0)
    if len(ambiguous):
        votes = votes[:, ambiguous]
        selected = np.where(votes == votes.max(axis=0), scores[:, ambiguous], -np.inf).argmax(0)
        offset_scores = max_scores[ambiguous] * (1 - TIE_BREAK_OFFSET) + TIE_BREAK_OFFSET
        scores[selected, ambiguous] = offset_scores
    return scores.T

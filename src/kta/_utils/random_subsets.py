"""Uniformly random subsets of a fixed size, as boolean masks drawn in chunks of rows."""

import numpy as np

from kta._core import random_subsets


class SubsetSampler:
    """The (sample_count, subset_count) matrix whose columns each mark `subset_size` random rows.

    The matrix does not depend on the chunks in which it is drawn, nor a column on later columns.
    """

    def __init__(
        self, sample_count: int, subset_size: int, subset_count: int, generator: np.random.Generator
    ) -> None:
        self._states = generator.bit_generator.random_raw(subset_count)
        self._remaining_sizes = np.full(subset_count, subset_size, np.intp)
        self._remaining_rows = sample_count

    def draw_rows(self, row_count: int) -> np.ndarray:
        """The next `row_count` rows of the matrix."""
        masks = np.empty((row_count, len(self._states)), bool)
        random_subsets.draw_subsets(
            masks.view(np.uint8), self._states, self._remaining_sizes, self._remaining_rows
        )
        self._remaining_rows -= row_count
        return masks


def sum_centered_products(
    products: np.ndarray, masks: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """``w @ H @ w`` for each w = masks[:, c] - fractions[c], where `products` is ``H @ masks``.

    The last column of `masks` is all True, and has no entry in `fractions`.
    """
    return random_subsets.sum_centered_products(
        np.ascontiguousarray(products), np.ascontiguousarray(masks).view(np.uint8), fractions
    )

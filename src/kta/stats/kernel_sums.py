"""The sums of kernel values behind the MMD: quadratic time if exact, linear on landmarks."""

from collections.abc import Callable
from functools import partial, singledispatch
from itertools import batched
from typing import Any

import numpy as np

from kta._utils.arrays import (
    CHUNK_ENTRIES,
    SampleMatrix,
    Samples,
    is_distributed,
    iter_chunks,
    take_rows_lazily,
)
from kta._utils.chunks import sum_chunks
from kta._utils.progress import ProgressCallback
from kta._utils.random_subsets import sum_centered_products
from kta.kernels import NystroemKernel

MASK_ENTRIES_PER_CHUNK_ENTRY = 16  # masks are boolean, so their chunks can be longer
MASK_CHUNKS_PER_BATCH = 32  # 16 MiB of bits

# For consecutive slices of the samples: one boolean column per subset, then one of all True.
type MaskSource = Callable[[slice], np.ndarray]


@singledispatch
def sum_kernel_blocks(
    kernel: Any, X: Samples, Y: Samples, progress: ProgressCallback
) -> tuple[float, float, float]:
    """The sums of k(X, X), k(Y, Y) and k(X, Y). The progress increments add up to 1."""
    n, m = X.shape[0], Y.shape[0]

    def scale_progress(entry_count: int) -> ProgressCallback:
        return lambda fraction: progress(fraction * entry_count / (n + m) ** 2)

    return (
        _sum_symmetric_block(kernel, X, scale_progress(n * n)),
        _sum_symmetric_block(kernel, Y, scale_progress(m * m)),
        _sum_cross_block(kernel, X, Y, scale_progress(2 * n * m)),
    )


def _sum_symmetric_block(kernel: Any, X: Samples, progress: ProgressCallback) -> float:
    """The sum of k(X, X). Each chunk of distributed samples meets only itself and later rows."""
    if not is_distributed(X):
        return kernel.compute_quadratic_form(X, np.ones(X.shape[0]), progress)
    if kernel.function == "linear":
        return _sum_cross_block(kernel, X, X, progress)
    count, total = X.shape[0], 0.0
    for rows, chunk in iter_chunks(X):
        weights = np.repeat([1.0, 2.0], [chunk.shape[0], count - rows.stop])
        later_rows = take_rows_lazily(X, np.arange(rows.start, count))
        total += sum_chunks(partial(kernel.matmul, chunk), later_rows, weights).sum()
        progress(((count - rows.start) ** 2 - (count - rows.stop) ** 2) / count**2)
    return total


def _sum_cross_block(kernel: Any, X: Samples, Y: Samples, progress: ProgressCallback) -> float:
    """The sum of k(X, Y). Chunks of one side are sent to the blocks of a distributed one."""
    if not (is_distributed(X) or is_distributed(Y)):
        return kernel.matmul(X, Y, np.ones(Y.shape[0]), progress).sum()
    if kernel.function == "linear":
        x_sum, y_sum = (sum_chunks(lambda c: c.sum(axis=0, dtype=np.float64), Z) for Z in (X, Y))
        progress(1.0)
        return x_sum @ y_sum
    X, Y = (X, Y) if is_distributed(Y) else (Y, X)
    total = 0.0
    for _, chunk in iter_chunks(X):
        total += sum_chunks(partial(kernel.matmul, chunk), Y, np.ones(Y.shape[0])).sum()
        progress(chunk.shape[0] / X.shape[0])
    return total


@sum_kernel_blocks.register
def _sum_low_rank_blocks(
    kernel: NystroemKernel, X: Samples, Y: Samples, progress: ProgressCallback
) -> tuple[float, float, float]:
    n, m = X.shape[0], Y.shape[0]
    x_sum = kernel.sum_features(X, np.ones(n), lambda fraction: progress(fraction * n / (n + m)))
    y_sum = kernel.sum_features(Y, np.ones(m), lambda fraction: progress(fraction * m / (n + m)))
    return x_sum @ x_sum, y_sum @ y_sum, x_sum @ y_sum


@singledispatch
def compute_centered_forms(
    kernel: Any,
    X: Samples,
    draw_masks: MaskSource,
    fractions: np.ndarray,
    progress: ProgressCallback,
) -> np.ndarray:
    """``w @ k(X, X) @ w`` for each subset, where w is its mask minus its entry of `fractions`."""
    masks = draw_masks(slice(0, X.shape[0]))
    return sum_centered_products(kernel.triangular_matmul(X, masks, progress), masks, fractions)


@compute_centered_forms.register
def _compute_low_rank_forms(
    kernel: NystroemKernel,
    X: Samples,
    draw_masks: MaskSource,
    fractions: np.ndarray,
    progress: ProgressCallback,
) -> np.ndarray:
    exact, landmarks = kernel.exact, kernel.landmarks
    sample_count, mask_count = X.shape[0], len(fractions) + 1

    def sum_masked_rows(chunk: SampleMatrix, bits: np.ndarray) -> np.ndarray:
        masks = np.unpackbits(bits, axis=1, count=mask_count).view(bool)
        return exact.matmul(landmarks, chunk, masks)

    # The masks are drawn here, in order, and reach the samples as bits: one batch is one pass.
    sums, step = np.zeros((kernel.n_landmarks, mask_count)), 1 + CHUNK_ENTRIES // mask_count
    starts = range(0, sample_count, step)
    for batch in batched(starts, MASK_CHUNKS_PER_BATCH, strict=False):
        slices = [slice(start, min(start + step, sample_count)) for start in batch]
        bits = np.vstack([np.packbits(draw_masks(rows), axis=1) for rows in slices])
        samples = take_rows_lazily(X, np.arange(batch[0], slices[-1].stop))
        width = mask_count // MASK_ENTRIES_PER_CHUNK_ENTRY
        sums += sum_chunks(sum_masked_rows, samples, bits, width=width)
        progress(len(bits) / sample_count)
    differences = _center_columns(kernel.whitening.T @ sums, fractions)
    return np.einsum("ij,ij->j", differences, differences)


def _center_columns(products: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Turn products with the masks into products with the centered masks, in place."""
    products[:, :-1] -= products[:, -1:] * fractions
    return products[:, :-1]

"""Pairs of sample matrices in the layout that the compiled core needs."""

import numpy as np

from kta._core import dense_passes, tiling
from kta._utils.arrays import (
    SampleMatrix,
    Samples,
    find_centering_offset,
    materialize_samples,
    promote_to_common_format,
    subtract_offset,
)

type OperandPair = tuple[SampleMatrix, SampleMatrix]


def prepare_operands(X: Samples, Y: Samples) -> OperandPair:
    """Both contiguous, in one format and dtype. One object stays one, which marks symmetry."""
    is_symmetric = X is Y
    X = _to_contiguous(X)
    X, Y = (X, X) if is_symmetric else promote_to_common_format(X, _to_contiguous(Y))
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but Y has {Y.shape[1]}.")
    return X, Y


def center_operands(
    X: SampleMatrix, Y: SampleMatrix, reduction: int, *, streamed: SampleMatrix
) -> OperandPair | None:
    """Both minus a central point of Y, or None if the core gains nothing from that.

    Far from the origin the core would have to recompute every expanded distance from differences.
    `streamed` is the operand, X or Y, that the core streams.
    """
    offset = find_centering_offset(Y) if tiling.expands_norms(streamed, reduction) else None
    if offset is None:
        return None
    centered = _subtract_offset(X, offset)
    return centered, centered if Y is X else _subtract_offset(Y, offset)


def _subtract_offset(X: SampleMatrix, offset: np.ndarray) -> SampleMatrix:
    if isinstance(X, np.ndarray):
        return dense_passes.subtract_row(X, offset)
    return subtract_offset(X, offset)


def _to_contiguous(X: Samples) -> SampleMatrix:
    return np.ascontiguousarray(X) if isinstance(X, np.ndarray) else materialize_samples(X)

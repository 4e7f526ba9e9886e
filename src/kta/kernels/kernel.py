"""Exact kernels, evaluated tile by tile in the compiled core."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from kta._core import tiles
from kta._linalg.cache import CACHE_BYTES
from kta._linalg.gram import GramOperator, make_exact_gram
from kta._linalg.products import multiply_rows
from kta._utils.arrays import (
    SampleMatrix,
    Samples,
    compute_squared_norms,
    iter_chunks,
)
from kta._utils.progress import ProgressCallback, ignore_progress
from kta.kernels.operands import center_operands, prepare_operands

type KernelName = str | Callable[[Any, Any], Any]
type Gamma = float | str

SPARSE_ENTRY_COST = 4  # relative to a dense entry
MAX_BLOCK_PRODUCT_ROWS = 3  # up to here a block and a BLAS product are faster than the reduction
DIAGONAL_BLOCK_SIZE = 64

# For each name: the reduction over the features, and the function applied to its result.
_FORMULAS = {
    "rbf": (tiles.SQUARED, tiles.EXP),
    "laplacian": (tiles.ABSOLUTE, tiles.EXP),
    "linear": (tiles.DOT, tiles.IDENTITY),
    "poly": (tiles.DOT, tiles.POWER),
    "sigmoid": (tiles.DOT, tiles.TANH),
    "sqeuclidean": (tiles.SQUARED, tiles.IDENTITY),
    "cityblock": (tiles.ABSOLUTE, tiles.IDENTITY),
}


@dataclass(frozen=True)
class Kernel:
    """A kernel function with numeric parameters. Models store `gamma_`, and rebuild this.

    `function` is a name, or a callable that returns the matrix k(X, Y). The names "sqeuclidean"
    and "cityblock" give distances. Samples must have passed `check_samples`.
    """

    function: KernelName = "rbf"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    @property
    def n_landmarks(self) -> None:
        return None

    @property
    def exact(self) -> Kernel:
        return self

    def make_gram(
        self,
        X: Samples,
        pass_count: float = 1,
        *,
        by_column: bool = False,
        full_precision: bool = False,
        cache_bytes: float = CACHE_BYTES,
    ) -> GramOperator:
        """The operator of k(X, X). See `make_exact_gram`."""
        return make_exact_gram(
            self,
            X,
            pass_count,
            by_column=by_column,
            full_precision=full_precision,
            cache_bytes=cache_bytes,
        )

    def estimate_entry_cost(self, X: Samples) -> float:
        """The multiply-adds that streaming spends on one entry of k(X, X)."""
        if callable(self.function):
            return np.inf
        if self.function == "linear":  # its products never form the entries
            return 0.0
        is_dense = X.size == X.shape[0] * X.shape[1]
        return X.size / X.shape[0] * (1 if is_dense else SPARSE_ENTRY_COST)

    def compute_block(
        self, X: Samples, Y: Samples | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """k(X, Y), in the dtype of the samples. With no Y it is k(X, X), at half the cost."""
        X, Y = prepare_operands(X, X if Y is None else Y)
        if out is None:
            out = np.empty((X.shape[0], Y.shape[0]), X.dtype)
        if not out.size:
            return out
        if callable(self.function):
            values = self.function(X, Y)
            if np.shape(values) != out.shape:
                raise ValueError(
                    "A callable kernel must take two sample matrices and return their kernel "
                    f"matrix, here of shape {out.shape}, but it returned shape {np.shape(values)}."
                )
            out[...] = values.toarray() if hasattr(values, "toarray") else values
            return self._check_finite(out)
        centered = center_operands(X, Y, self._formula[0], streamed=X)
        tiles.fill_gram(X, Y, self._formula, out, centered)
        return self._check_finite(out) if self.function == "poly" else out

    def matmul(
        self,
        X: Samples,
        Y: Samples,
        weights: np.ndarray,
        progress: ProgressCallback = ignore_progress,
    ) -> np.ndarray:
        """``k(X, Y) @ weights`` in float64 and bounded memory, for a vector or a matrix.

        Many columns of boolean weights are summed several times faster than numeric ones.
        """
        if not (X.shape[0] and weights.size):
            return np.zeros((X.shape[0], *weights.shape[1:]))
        if self.function == "linear":
            coef: Any = sum(
                chunk.T @ weights[rows].astype(np.float64, copy=False)
                for rows, chunk in iter_chunks(Y)
            )
            return np.concatenate([multiply_rows(chunk, coef) for _, chunk in iter_chunks(X)])
        if callable(self.function) or X.shape[0] <= MAX_BLOCK_PRODUCT_ROWS:
            weights = weights.astype(np.float64, copy=False)
            chunks = iter_chunks(X, Y.shape[0])
            parts = [self.compute_block(chunk, Y) @ weights for _, chunk in chunks]
            return np.concatenate(parts, dtype=np.float64)
        return self._reduce_tiles(X, Y, weights, False, progress)

    def add_grouped_matmul(
        self,
        X: SampleMatrix,
        Y: SampleMatrix,
        weights: np.ndarray,
        group_sizes: np.ndarray,
        targets: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """``out[targets[g]] += (k(X, Y[rows]) @ weights[rows]).T`` for each group g of Y's rows.

        The groups are consecutive. `out` is float64 and C-contiguous, with a column for each sample
        of X, and each row of `targets` has distinct entries.
        """
        boundaries = np.concatenate([[0], np.cumsum(group_sizes)])
        is_small = X.shape[0] <= MAX_BLOCK_PRODUCT_ROWS
        # A subclass has its own entries, which the core cannot compute.
        is_tiled = type(self) is Kernel and self.function != "linear"
        if is_small or callable(self.function) or not (is_tiled and weights.size):
            block = self.compute_block(X, Y) if is_small else None
            for indices, rows in zip(targets, starmap(slice, pairwise(boundaries)), strict=True):
                if block is None:
                    out[indices] += self.matmul(X, Y[rows], weights[rows]).T
                else:
                    out[indices] += (block[:, rows] @ weights[rows]).T
            return
        X, Y = prepare_operands(X, Y)
        centered = center_operands(X, Y, self._formula[0], streamed=Y)
        tiles.add_grouped_matmul(X, Y, self._formula, weights, boundaries, targets, out, centered)
        if self.function == "poly":
            self._check_finite(out)

    def triangular_matmul(
        self, X: Samples, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> np.ndarray:
        """``H @ weights`` for some H with H + H' = 2 k(X, X), which halves a quadratic form."""
        if callable(self.function) or self.function == "linear":
            return self.matmul(X, X, weights, progress)
        return self._reduce_tiles(X, X, weights, True, progress)

    def compute_quadratic_form(
        self, X: Samples, weights: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> Any:
        """``weights.T @ k(X, X) @ weights``: a scalar for a vector, and otherwise a matrix."""
        form = weights.T @ self.triangular_matmul(X, weights, progress)
        return (form + form.T) / 2

    def compute_diagonal(self, X: Samples) -> np.ndarray:
        """k(x, x) for each sample, in float64."""
        if self.function in ("rbf", "laplacian"):
            return np.ones(X.shape[0])
        if self.function == "linear":
            return np.concatenate([compute_squared_norms(chunk) for _, chunk in iter_chunks(X)])
        starts = range(0, X.shape[0], DIAGONAL_BLOCK_SIZE)
        parts = [self.compute_block(X[i : i + DIAGONAL_BLOCK_SIZE]).diagonal() for i in starts]
        return np.concatenate(parts, dtype=np.float64)

    def compress_expansion(self, Y: Samples, coef: np.ndarray) -> tuple[SampleMatrix, np.ndarray]:
        """A basis and coefficients for which an exact `matmul` gives ``k(., Y) @ coef``.

        The basis is a copy, so that a model does not change with its caller's arrays.
        """
        return Y[np.arange(Y.shape[0])], coef

    def _reduce_tiles(
        self,
        X: Samples,
        Y: Samples,
        weights: np.ndarray,
        triangular: bool,
        progress: ProgressCallback,
    ) -> np.ndarray:
        X, Y = prepare_operands(X, Y)
        columns = weights.reshape(Y.shape[0], -1)
        centered = center_operands(X, Y, self._formula[0], streamed=Y)
        result = tiles.matmul(X, Y, self._formula, columns, triangular, progress, centered)
        result = result.reshape(X.shape[0], *weights.shape[1:])
        return self._check_finite(result) if self.function == "poly" else result

    @property
    def _formula(self) -> tuple[int, int, int, float, float]:
        reduction, link = _FORMULAS[str(self.function)]
        scale = -self.gamma if link == tiles.EXP else self.gamma
        return reduction, link, self.degree, scale, self.coef0

    def _check_finite(self, values: np.ndarray) -> np.ndarray:
        if not (np.isfinite(values.min()) and np.isfinite(values.max())):
            raise ValueError(
                f"kernel={self.function!r} returned NaN or infinity at gamma={self.gamma:g}. "
                "Scale the features, or decrease gamma."
            )
        return values

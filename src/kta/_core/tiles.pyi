from collections.abc import Callable
from typing import Any

import numpy as np

DOT: int
SQUARED: int
ABSOLUTE: int
IDENTITY: int
EXP: int
POWER: int
TANH: int

def fill_gram(
    X: Any,
    Y: Any,
    formula: tuple[int, int, int, float, float],
    out: np.ndarray,
    centered: tuple[Any, Any] | None = None,
) -> None: ...
def matmul(
    X: Any,
    Y: Any,
    formula: tuple[int, int, int, float, float],
    weights: np.ndarray,
    triangular: bool = False,
    progress: Callable[[float], object] | None = None,
    centered: tuple[Any, Any] | None = None,
) -> np.ndarray: ...
def add_grouped_matmul(
    X: Any,
    Y: Any,
    formula: tuple[int, int, int, float, float],
    weights: np.ndarray,
    boundaries: np.ndarray,
    targets: np.ndarray,
    out: np.ndarray,
    centered: tuple[Any, Any] | None = None,
) -> None: ...

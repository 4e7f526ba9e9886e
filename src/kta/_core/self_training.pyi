from collections.abc import Callable
from typing import Any

import numpy as np

class PairSVM:
    y: memoryview
    coef: memoryview
    intercept: float
    objective: float
    violation: float
    n_iter: int
    def fit(self, sample_C: np.ndarray) -> np.ndarray: ...

class BlockSVM(PairSVM):
    def __init__(self, y: np.ndarray, matrix: np.ndarray, tol: float, max_steps: int) -> None: ...

class CallbackSVM(PairSVM):
    def __init__(
        self,
        y: np.ndarray,
        callback: Callable[[np.ndarray, np.ndarray, np.ndarray], Any],
        progress: Callable[[float], object],
    ) -> None: ...

class SourceReplacement:
    def __init__(self, svm: PairSVM, schedule: dict[str, float]) -> None: ...
    def run(self, sample_C: np.ndarray) -> bool: ...

def anneal_target_labels(
    svm: PairSVM, sample_C: np.ndarray, target_cost: float, tol: float
) -> None: ...

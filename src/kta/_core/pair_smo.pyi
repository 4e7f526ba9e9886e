import numpy as np

class PairSolver:
    def __init__(
        self,
        capacity: int,
        offsets: np.ndarray,
        sample_C: np.ndarray,
        factor: np.ndarray,
        dual_coef: np.ndarray,
    ) -> None: ...
    def solve(
        self,
        pairs: np.ndarray,
        max_steps: int,
        tol: float,
        negative: np.ndarray,
        positive: np.ndarray,
        cross: np.ndarray,
        negative_start: int,
        positive_start: int,
    ) -> np.ndarray: ...

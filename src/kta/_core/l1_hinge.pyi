import numpy as np

def transpose_matrix(matrix: np.ndarray) -> np.ndarray: ...

class LinearProgram:
    def __init__(
        self,
        features: np.ndarray,
        transposed: np.ndarray | None,
        signs: np.ndarray,
        weights: np.ndarray,
        penalties: np.ndarray,
        margins: np.ndarray,
    ) -> None: ...
    def solve(
        self, samples: np.ndarray, active: np.ndarray, min_working_samples: int, max_iter: int
    ) -> int: ...
    def get_basis(self) -> tuple[np.ndarray, np.ndarray]: ...
    def compute_solution(self, min_contribution: float) -> tuple[np.ndarray, float, float]: ...

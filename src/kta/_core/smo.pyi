import numpy as np

def minimize(
    K: np.ndarray,
    coef: np.ndarray,
    residual: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tol: float,
    max_steps: int,
) -> int: ...
def summarize_solution(
    y: np.ndarray, coef: np.ndarray, residual: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[float, float, float]: ...
def restore_feasibility(coef: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None: ...
def find_violators(
    coef: np.ndarray, residual: np.ndarray, lower: np.ndarray, upper: np.ndarray, count: int
) -> tuple[float, np.ndarray, np.ndarray]: ...

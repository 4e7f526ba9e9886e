import numpy as np

def draw_subsets(
    out: np.ndarray, states: np.ndarray, remaining_sizes: np.ndarray, remaining_rows: int
) -> None: ...
def sum_centered_products(
    products: np.ndarray, masks: np.ndarray, fractions: np.ndarray
) -> np.ndarray: ...

"""How far and in which direction one column moved, on a scale that rare values cannot inflate.

The effect size is the 1-Wasserstein distance between the domains over the standard deviation of
their equal mixture. It is between 0 and 2, and a small translation counts in deviations.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kta.stats.winsorizing import count_tail_values

QUANTILE_COUNT = 200


class ColumnEffect(NamedTuple):
    """The larger of the shifts in a column's values and in its missing rate."""

    size: float
    direction: str  # of the target, such as "higher" or "more missing"
    category: int | None  # the code that moved most, for a categorical column
    # Of each domain: the winsorized mean, or the frequency of `category`.
    values: tuple[float, float]
    missing_rates: tuple[float, float]


def measure_numeric_effects(source: np.ndarray, target: np.ndarray) -> list[ColumnEffect]:
    """The effect in each numeric column, from (n_columns, n_samples) arrays with NaN if missing."""
    parts = [np.sort(values) for values in (source, target)]
    counts = np.array([np.count_nonzero(~np.isnan(values), axis=1) for values in parts])
    missing_rates = 1 - counts.T / [source.shape[1], target.shape[1]]
    # The axes are (domain, column, quantile).
    quantiles = np.array(list(map(_take_quantiles, parts, counts, strict=True)), float)
    quantiles[:, counts.min(axis=0) == 0] = np.nan
    means, scales = quantiles.mean(axis=2).T, np.abs(quantiles).max(axis=(0, 2))
    quantiles /= np.where(scales > 0, scales, 1)[:, None]  # so that their squares cannot overflow
    differences = quantiles[1] - quantiles[0]
    distances, offsets = np.abs(differences).mean(axis=1), differences.mean(axis=1)
    std_changes = np.diff(quantiles.std(axis=2), axis=0)[0]
    sizes = np.zeros(len(distances))
    np.divide(distances, quantiles.std(axis=(0, 2)), out=sizes, where=distances > 0)
    directions = map(_describe_direction, distances, offsets, std_changes, strict=True)
    return [
        _add_missing_effect(ColumnEffect(size, direction, None, tuple(values), tuple(rates)))
        for size, direction, values, rates in zip(
            sizes.tolist(), directions, means.tolist(), missing_rates.tolist(), strict=True
        )
    ]


def measure_categorical_effect(source: np.ndarray, target: np.ndarray) -> ColumnEffect:
    """The effect in a column of codes with -1 for missing values.

    It is that of the indicator that moved most, or of all categories together if that is larger:
    twice the total variation distance, less what sampling noise gives.
    """
    code_count = max(source.max(), target.max()) + 2
    counts = np.array([np.bincount(codes + 1, minlength=code_count) for codes in (source, target)])
    missing_rates = counts[0, 0] / len(source), counts[1, 0] / len(target)
    counts, sizes = counts[:, 1:], counts[:, 1:].sum(axis=1)
    if not sizes.min():
        return _add_missing_effect(ColumnEffect(0.0, "", None, (np.nan, np.nan), missing_rates))
    frequencies, pooled = counts / sizes[:, None], counts.sum(axis=0) / sizes.sum()
    differences = frequencies[1] - frequencies[0]
    noise = np.sqrt(2 / np.pi * pooled * (1 - pooled) * (1 / sizes).sum()).sum().clip(max=1.9)
    overall_size = 2 * (np.abs(differences).sum() - noise) / (2 - noise)
    indicator_sizes = _measure_indicator_effect(frequencies)
    # Of two categories that moved equally, name the one that grew.
    category = int(np.argmax(indicator_sizes + 1e-9 * np.sign(differences)))
    direction = ("unchanged", "more", "fewer")[int(np.sign(differences[category]))]
    size, values = max(overall_size, indicator_sizes[category]), frequencies[:, category]
    return _add_missing_effect(
        ColumnEffect(size, direction, category, (values[0], values[1]), missing_rates)
    )


def _take_quantiles(sorted_values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The winsorized quantiles of the first `counts` entries of each row."""
    counts = np.maximum(counts, 1)[:, None]
    tail_counts = count_tail_values(counts)
    indices = (2 * np.arange(QUANTILE_COUNT) + 1) * counts // (2 * QUANTILE_COUNT)
    return np.take_along_axis(sorted_values, indices.clip(tail_counts, counts - 1 - tail_counts), 1)


def _describe_direction(distance: float, offset: float, std_change: float) -> str:
    """From the quantiles' mean absolute difference, and the changes in their mean and deviation."""
    if not distance > 0:
        return "unchanged" if distance == 0 else ""
    if abs(offset) > distance / 2:
        return "higher" if offset > 0 else "lower"
    if abs(std_change) > distance / 2:
        return "more spread" if std_change > 0 else "less spread"
    return "other shape"


def _measure_indicator_effect(frequencies: np.ndarray | Sequence[float]) -> Any:
    mean = (frequencies[0] + frequencies[1]) / 2
    return np.abs(frequencies[1] - frequencies[0]) / np.sqrt(np.maximum(mean * (1 - mean), 1e-12))


def _add_missing_effect(effect: ColumnEffect) -> ColumnEffect:
    """Discount the effect of values that few rows have, and compare with the missing rate's."""
    source_rate, target_rate = effect.missing_rates
    size = float(effect.size * np.sqrt(1 - max(effect.missing_rates)))
    missing_size = float(_measure_indicator_effect(effect.missing_rates))
    if missing_size <= size:
        return effect._replace(size=size)
    direction = "more missing" if target_rate > source_rate else "less missing"
    return effect._replace(size=missing_size, direction=direction)

"""Whether two tables differ, and whether class priors alone explain it.

One permutation test covers every column's statistics, the MMD at several bandwidths and the sizes
of clusters. Its statistic is their largest z-score, so it has one level however many there are.
It is run twice, the second time with the source reweighted to the target's estimated class priors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from kta._utils.arrays import SampleMatrix
from kta._utils.progress import ProgressCallback, ignore_progress
from kta._utils.sampling import make_generator
from kta._utils.threads import call_in_threads, map_in_threads
from kta._utils.validation import check_memory
from kta.kernels import Kernel, Landmarks, NystroemKernel, compute_median_gamma
from kta.kernels.nystroem import check_landmark_count
from kta.stats.column_tests import BIN_COUNT, bin_columns, score_columns, score_each_bin
from kta.stats.dependence import PermutationUnits, make_units, merge_units
from kta.stats.joint_tests import assign_clusters, compute_mmd_statistics, score_mmd_statistics
from kta.stats.permutation_design import PermutationDesign
from kta.stats.prior_intervals import ClassScoreSums, has_prior_change, sum_class_scores

SHIFT_LEVEL = 0.05
RESIDUAL_LEVEL = 0.01
# A remainder that shows in no column or cluster matters only above this fraction of the MMD^2.
NEGLIGIBLE_MMD_FRACTION = 0.1
MAX_EXACT_SAMPLES = 1000
DEFAULT_LANDMARK_COUNT = 200
MAX_SUBSAMPLE_SIZE = 2000  # for the bandwidth and the cluster centers
# Permuting unions of samples loses no power as long as there are many of them on each side.
UNIT_COUNT, MIN_SIDE_UNIT_COUNT = 200, 25
BLOCK_ENTRY_COUNT = 2**18  # values of numeric columns at a time, which stay in the CPU cache
OPERATIONS_PER_ENTRY = 30  # of the table or of the permutations, in multiply-adds
# The scores of the columns, the MMD and the clusters are aligned here, to share the level equally.
ALIGNMENT_QUANTILE = 0.9
TIE_TOLERANCE = 1e-3  # of z-scores computed in float32
# Blocks are only nearly independent, so the observed z-score must lead by this much.
BLOCK_MARGIN = 0.1

type Shift = Literal["none", "shares", "features"]


@dataclass(frozen=True)
class PooledTable:
    """The source's samples followed by the target's, by column and as kernel features."""

    source_count: int
    numeric: np.ndarray  # (n_numeric_columns, n_samples), with NaN where missing
    categorical: list[np.ndarray]  # codes from 0, and -1 where missing
    features: SampleMatrix  # (n_samples, n_features), float32, scaled and finite


class ShiftDetection(NamedTuple):
    """The result of `detect_shift`."""

    shift: Shift
    pvalue: float
    residual_pvalue: float  # equal to `pvalue` without classes
    column_pvalues: np.ndarray  # numeric columns, then categorical; adjusted for all tests
    class_priors: np.ndarray  # of the target; empty without classes
    explained: float  # the fraction of the squared MMD that those priors account for
    block_size: int | None
    n_landmarks: int | None
    class_scores: ClassScoreSums | None  # for `compute_prior_intervals`


class _TestResult(NamedTuple):
    pvalue: float
    column_pvalues: np.ndarray
    local_pvalue: float  # the smallest of any column or cluster
    mmd2: float  # at the lowest gamma
    null_mmd2: float  # its mean over the permutations


def detect_shift(
    table: PooledTable,
    labels: np.ndarray | None,
    *,
    groups: Sequence[np.ndarray] | None = None,
    block_size: int | str | None = "auto",
    n_permutations: int = 199,
    n_landmarks: Landmarks = "auto",
    random_state: Any = 0,
    progress: ProgressCallback = ignore_progress,
) -> ShiftDetection:
    """Test for a shift, and tell label shift from a shift of the features.

    `labels` are the source's encoded classes, with -1 where unknown, or None. `groups` is a result
    of `check_dependence_arguments`. The other parameters are those of `kta.diagnose`.
    """
    generator, X = make_generator(random_state), table.features
    units = _make_merged_units(table, labels, groups, block_size, generator)
    check_memory(
        32 * (n_permutations + 1) * (units.unit_count + len(table.numeric)),
        f"A test with n_permutations={n_permutations:,}",
        "Lower n_permutations.",
    )
    masks = units.draw_masks(n_permutations, generator)
    designs = [PermutationDesign(units, masks, np.ones(X.shape[0]))]
    order = generator.permutation(X.shape[0])
    gamma = _compute_gamma(X, order)

    scores, priors = None, np.zeros(0)
    if labels is not None:
        kernel = NystroemKernel(Kernel("rbf", gamma), X[order[:DEFAULT_LANDMARK_COUNT]])
        scores = sum_class_scores(X, labels, units, kernel, generator)
        priors = scores.estimate_priors()
        class_weight = np.append(priors / np.bincount(labels[labels >= 0]), 0)
        designs.append(designs[0].reweight_source(class_weight[labels]))
    progress(0.3)

    landmark_count = _resolve_landmark_count(n_landmarks, X.shape[0])
    landmarks = None if landmark_count is None else X[order[:landmark_count]]
    operation_count = OPERATIONS_PER_ENTRY * (X.size + len(masks) * units.unit_count)
    mmd_statistics, clusterings = call_in_threads(
        [
            partial(compute_mmd_statistics, X, landmarks, gamma, designs),
            partial(assign_clusters, X, X[order[:MAX_SUBSAMPLE_SIZE]]),
        ],
        operation_count,
    )
    progress(0.4)
    column_scores = _score_all_columns(table, designs, operation_count)
    progress(0.3)
    results = [
        _combine_tests(*parts, clusterings)
        for parts in zip(designs, column_scores, mmd_statistics, strict=True)
    ]
    overall, residual = results[0], results[-1]

    shift: Shift = "none" if overall.pvalue > SHIFT_LEVEL else "features"
    if shift == "features" and scores is not None and has_prior_change(scores, SHIFT_LEVEL):
        level = max(RESIDUAL_LEVEL, 1 / (n_permutations + 1))
        shift = "features" if _has_residual_shift(overall, residual, level) else "shares"
    explained = 1 - residual.mmd2 / overall.mmd2 if overall.mmd2 > 1e-9 else 0.0
    return ShiftDetection(
        shift,
        overall.pvalue,
        residual.pvalue,
        overall.column_pvalues,
        priors,
        float(np.clip(explained, 0, 1)),
        units.block_size,
        landmark_count,
        scores,
    )


def map_numeric_blocks[Result](
    function: Callable[[np.ndarray], Result], numeric: np.ndarray, width: int = 1
) -> list[Result]:
    """`function` of each block of rows of `numeric`, on threads. It needs `width` values a row."""
    width = max(width, numeric.shape[1])
    step = max(1, BLOCK_ENTRY_COUNT // width)
    blocks = [numeric[start : start + step] for start in range(0, len(numeric), step)]
    return map_in_threads(function, blocks, OPERATIONS_PER_ENTRY * len(numeric) * width)


def _has_residual_shift(overall: _TestResult, residual: _TestResult, level: float) -> bool:
    """Whether a shift is left after reweighting the source to the target's class priors."""
    if residual.local_pvalue <= level:
        return True
    if residual.pvalue <= level:
        return residual.mmd2 - residual.null_mmd2 > NEGLIGIBLE_MMD_FRACTION * overall.mmd2
    # The test is weak on few blocks, or if the priors rest on few source samples.
    return residual.mmd2 > overall.mmd2 / 2 + 2 * overall.null_mmd2


def _make_merged_units(
    table: PooledTable,
    labels: np.ndarray | None,
    groups: Sequence[np.ndarray] | None,
    block_size: int | str | None,
    generator: np.random.Generator,
) -> PermutationUnits:
    X, source_count = table.features, table.source_count
    units = make_units([X[:source_count], X[source_count:]], groups, block_size, labels)
    smaller_count = min(units.first_count, units.unit_count - units.first_count)
    size = min(units.unit_count // UNIT_COUNT, smaller_count // MIN_SIDE_UNIT_COUNT)
    return merge_units(units, size, generator)


def _compute_gamma(X: SampleMatrix, order: np.ndarray) -> float:
    try:
        return compute_median_gamma(X[order[:MAX_SUBSAMPLE_SIZE]])
    except ValueError:  # all of those samples are identical, but others may not be
        return compute_median_gamma(X)


def _resolve_landmark_count(n_landmarks: Any, sample_count: int) -> int | None:
    if isinstance(n_landmarks, str) and n_landmarks == "auto":
        return None if sample_count <= MAX_EXACT_SAMPLES else DEFAULT_LANDMARK_COUNT
    return None if n_landmarks is None else check_landmark_count(n_landmarks, sample_count)


def _score_all_columns(
    table: PooledTable, designs: Sequence[PermutationDesign], operation_count: float
) -> np.ndarray:
    """z-scores of shape (n_designs, n_permutations + 1, n_columns)."""

    def score_numbers(block: np.ndarray) -> list[np.ndarray]:
        codes = bin_columns(block)
        return [score_columns(codes, BIN_COUNT, d, is_ordered=True) for d in designs]

    def score_categories(column: np.ndarray) -> list[np.ndarray]:
        count = max(1, int(column.max()) + 1)
        codes = np.where(column < 0, count, column)[None]
        return [score_columns(codes, count, d, is_ordered=False) for d in designs]

    blocks = map_numeric_blocks(
        score_numbers, table.numeric, BIN_COUNT * designs[0].units.unit_count
    )
    blocks += map_in_threads(score_categories, table.categorical, operation_count)
    return np.concatenate(blocks, axis=2)


def _combine_tests(
    design: PermutationDesign,
    column_scores: np.ndarray,
    mmd_statistics: np.ndarray,
    clusterings: Sequence[np.ndarray],
) -> _TestResult:
    """Calibrate the largest score. Each step treats all permutations alike, so it is exact."""
    family_scores = np.array(
        [
            column_scores.max(axis=1),
            score_mmd_statistics(mmd_statistics),
            np.hstack([score_each_bin(codes, design) for codes in clusterings]).max(axis=1),
        ]
    )
    offsets = np.quantile(family_scores, ALIGNMENT_QUANTILE, axis=1, keepdims=True)
    family_scores -= offsets
    largest = family_scores.max(axis=0)
    observed = np.r_[largest[0], family_scores[::2, 0].max(), column_scores[0] - offsets[0]]
    margin = BLOCK_MARGIN if design.units.block_size else TIE_TOLERANCE
    counts = len(largest) - np.searchsorted(np.sort(largest), observed - margin)
    pvalues, mmd2 = counts / len(largest), mmd_statistics[0] / design.scales
    return _TestResult(float(pvalues[0]), pvalues[2:], pvalues[1], mmd2[0], mmd2[1:].mean())

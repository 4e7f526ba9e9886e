"""A description of the shift between two domains."""

from functools import partial
from typing import Any

import numpy as np

from kta._utils.progress import show_progress
from kta._utils.sampling import make_generator
from kta._utils.validation import check_labels, check_length, to_label_array
from kta.auto.diagnosis_columns import report_columns
from kta.auto.diagnosis_result import Diagnosis
from kta.auto.neighbors import compute_neighbor_fractions
from kta.auto.table_shift import detect_table_shift, read_table_pair
from kta.auto.tasks import run_tasks
from kta.kernels import Kernel, Landmarks
from kta.preprocessing.labels import (
    MAX_CLASS_COUNT,
    find_missing_labels,
    holds_numeric_target,
    merge_class_spellings,
)
from kta.preprocessing.schema import describe_schema
from kta.stats.prior_intervals import compute_prior_intervals
from kta.stats.shift_detection import PooledTable

OVERLAP_SAMPLE_COUNT = 1000  # of each domain
OVERLAP_NEIGHBOR_COUNT = 10


def diagnose(
    X_source: Any,
    y_source: Any,
    X_target: Any,
    *,
    groups: Any = None,
    block_size: int | str | None = "auto",
    n_permutations: int = 199,
    n_landmarks: Landmarks = "auto",
    random_state: Any = 0,
    verbose: bool = False,
) -> Diagnosis:
    """Test whether and how the target differs from the source, and recommend what to do.

    One permutation test at level 0.05 covers each column's values, categories and missing rate,
    the MMD at three bandwidths, and the sizes of clusters. With classes, the test is repeated
    after reweighting the source to the target's estimated class priors.

    Parameters
    ----------
    X_source : frame, array or sparse matrix of shape (n_source, n_features)
        It may hold text and missing values, and is read as `TableEncoder` reads it.
    y_source : array-like of shape (n_source,), or None
        Class labels, a numeric target or None. Blanks and placeholders are missing labels.
    X_target : frame, array or sparse matrix of shape (n_target, n_features)
        Its columns are matched to the source's by name.
    groups : pair of array-like of shapes (n_source,) and (n_target,), default=None
        The group of each row, such as its patient, if the rows of a group are dependent. Whole
        groups are then permuted.
    block_size : "auto", int or None, default="auto"
        Permute runs of so many consecutive rows, for rows in time order. "auto" does so if it
        finds serial dependence and `groups` is None. None takes the rows as independent.
    n_permutations : int, default=199
        The smallest p-value is 1 / (n_permutations + 1).
    n_landmarks : "auto", int or None, default="auto"
        For the MMD. None is exact. "auto" is exact up to 1,000 rows in all, and uses 200 landmarks
        above.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the permutations, the landmarks and the bootstrap.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    diagnosis : Diagnosis
        It prints as a report. It covers at most 250,000 rows of each domain, and fewer of a table
        that encodes to more than 134 columns.

    See Also
    --------
    AutoAdapter : Adapts to the shift. Its summary gives the same verdict.
    mmd_test : One test, with a kernel of your choice.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test. JMLR 13.

    Examples
    --------
    >>> import kta
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> target = X[1::2].assign(hue=X.hue + 0.5)
    >>> result = kta.diagnose(X[::2], y[::2], target)
    >>> result.shift, next(iter(result.column_shifts)), result.column_directions["hue"]
    ('features', 'hue', 'higher')
    """
    classes, labels, missing_label_rows = _encode_labels(y_source)
    with show_progress(verbose, "diagnose") as progress:
        result = detect_table_shift(
            read_table_pair(X_source, X_target, ("X_source", "X_target")),
            labels,
            groups=groups,
            block_size=block_size,
            n_permutations=n_permutations,
            n_landmarks=n_landmarks,
            random_state=random_state,
            progress=progress,
        )
    detection, contents, table = result.detection, result.contents, result.table
    if y_source is not None:
        check_length(to_label_array(y_source), "y_source", contents.row_counts[0], "X_source")
    generator = make_generator(random_state)

    def describe_samples() -> tuple[float, np.ndarray, bool]:
        overlap = _compute_overlap(table, generator)
        if detection.class_scores is None:
            return overlap, np.zeros((0, 2)), False
        return overlap, *compute_prior_intervals(detection.class_scores, generator)

    (overlap, intervals, is_identifiable), (reports, histograms) = run_tasks(
        table.features.shape[0], describe_samples, partial(report_columns, result)
    )
    source_priors = np.zeros(0)
    if labels is not None:
        source_priors = np.bincount(labels[labels >= 0]) / np.count_nonzero(labels >= 0)
    names = contents.column_names or range(contents.column_count)
    column_shifts = {report["column"]: report["effect_size"] for report in reports}
    return Diagnosis(
        shift=detection.shift,
        pvalue=detection.pvalue,
        residual_pvalue=detection.residual_pvalue,
        classes=classes,
        source_shares=source_priors,
        class_shares=detection.class_priors,
        class_share_intervals=intervals,
        class_shares_identifiable=is_identifiable and detection.shift != "features",
        explained=detection.explained,
        overlap=overlap,
        column_shifts=column_shifts | {name: 0.0 for name in names if name not in column_shifts},
        column_reports=reports,
        histograms=histograms,
        column_descriptions=describe_schema(contents.schemas, names, contents.ignored_columns),
        missing_label_rows=missing_label_rows,
        sample_counts=(table.source_count, table.features.shape[0] - table.source_count),
        block_size=detection.block_size,
        has_groups=groups is not None,
        n_landmarks=detection.n_landmarks,
    )


def _encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """The classes, each row's class index or -1, and the rows with no label.

    Without classes, they are empty and the indices are None.
    """
    if y is None:
        return np.zeros(0), None, np.zeros(0, np.intp)
    y = merge_class_spellings(to_label_array(y))
    if y.ndim == 2 and y.shape[1] > 1:  # several outputs have no class priors
        return _encode_labels(None)
    is_missing = find_missing_labels(y)
    known = y.ravel()[~is_missing]
    if not len(known) or holds_numeric_target(known):
        return np.zeros(0), None, np.flatnonzero(is_missing)
    classes, encoded = np.unique(
        check_labels(known, "y_source", classes=False), return_inverse=True
    )
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        count = "one class" if len(classes) == 1 else f"{len(classes):,} classes"
        raise ValueError(
            f"y_source holds {count}, but class priors need 2 to {MAX_CLASS_COUNT}. "
            "Pass y_source=None to compare the features alone."
        )
    labels = np.full(len(y), -1)
    labels[~is_missing] = encoded
    return classes, labels, np.flatnonzero(is_missing)


def _compute_overlap(table: PooledTable, generator: np.random.Generator) -> float:
    """How often a sample's nearest neighbors, ties included, are of the other domain."""
    source, target = (
        generator.permutation(indices)[:OVERLAP_SAMPLE_COUNT]
        for indices in np.split(np.arange(table.features.shape[0]), [table.source_count])
    )
    n, m = len(source), len(target)
    distances = Kernel("sqeuclidean").compute_block(table.features[np.append(source, target)])
    fractions = compute_neighbor_fractions(distances, min(OVERLAP_NEIGHBOR_COUNT, n + m - 1), n)
    # The smaller direction: a tight domain can supply all the neighbors of a diffuse one.
    rate = min(fractions[:n].mean() / m, (1 - fractions[n:].mean()) / n)
    return float(min(1, rate * (n + m - 1)))

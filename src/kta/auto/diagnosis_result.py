"""The result of `diagnose`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from kta._persistence import Versioned
from kta._utils.validation import check_choice
from kta.auto import diagnosis_html, diagnosis_text
from kta.auto.diagnosis_columns import ColumnReport, Histogram
from kta.auto.table_shift import describe_verdict

LOW_OVERLAP = 0.1


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Versioned):
    """The result of `diagnose`. It prints as a report, and exports to a frame and to HTML.

    Examples
    --------
    >>> import kta
    >>> X_source, y_source, X_target, _ = kta.datasets.make_shifted_blobs()
    >>> result = kta.diagnose(X_source, y_source, X_target)
    >>> result.shift, result.pvalue
    ('features', 0.005)
    >>> result.to_frame().columns[:5].tolist()
    ['column', 'type', 'effect_size', 'direction', 'pvalue']
    """

    shift: str
    """The verdict, which is "none", "shares" for label shift alone, or "features"."""
    pvalue: float
    """Of the null hypothesis that the domains are the same."""
    residual_pvalue: float
    """Of the null hypothesis that only the class priors differ; `pvalue` without classes."""
    classes: np.ndarray
    """Empty for a numeric target or none, as are the three arrays of priors."""
    source_shares: np.ndarray
    """The source's class priors, of shape (n_classes,)."""
    class_shares: np.ndarray
    """The target's estimated class priors, of shape (n_classes,)."""
    class_share_intervals: np.ndarray
    """Their 90% intervals under label shift, of shape (n_classes, 2)."""
    class_shares_identifiable: bool
    """False if the features shifted too, or the classes overlap too much, to estimate priors."""
    explained: float
    """The fraction of the squared MMD, from 0 to 1, that the change of priors accounts for."""
    overlap: float
    """How often a sample's neighbors are of the other domain, over chance. 1 is fully mixed."""
    column_shifts: dict[Any, float]
    """Each column's effect size, in standard deviations from 0 to 2, in descending order."""
    column_reports: list[ColumnReport]
    """The rows of `to_frame`, as dictionaries."""
    histograms: list[Histogram]
    """The distributions of the 12 columns that moved most."""
    column_descriptions: list[str]
    """Lines that say how each column was read."""
    missing_label_rows: np.ndarray
    """The indices of the source rows whose label is blank or a placeholder."""
    sample_counts: tuple[int, int] | None
    """The numbers of source and target rows tested; None if 0.1.0 stored this diagnosis."""
    block_size: int | None
    """The length of the blocks of rows that were permuted, if any."""
    has_groups: bool
    """Whether groups of rows were permuted."""
    n_landmarks: int | None
    """The number of landmarks used, or None if the kernel was exact."""

    @property
    def column_pvalues(self) -> dict[Any, float]:
        """Each column's p-value, adjusted for all the tests; NaN if it was not tested."""
        return {report["column"]: report["pvalue"] for report in self.column_reports}

    @property
    def column_directions(self) -> dict[Any, str]:
        """How each column moved, such as "higher", "less spread" or "more missing"."""
        return {report["column"]: report["direction"] for report in self.column_reports}

    @property
    def recommendation(self) -> str:
        """What to do next."""
        adapter = "kta.AutoAdapter"
        if not len(self.classes):
            adapter = "kta.AutoRegressor (or kta.AutoAdapter for classes)"
        if self.shift == "none":
            advice = "Train on the source as usual."
        elif self.shift == "shares":
            advice = (
                "Correct for them, as kta.AutoAdapter does, and avoid methods that match the two "
                "distributions."
            )
        elif self.overlap >= LOW_OVERLAP:
            advice = f"Use {adapter}, which adapts as far as the data supports."
        else:
            advice = (
                "The domains barely overlap, so reweighting cannot help. Check the columns that "
                f"moved most for a change of units or coding. Then use {adapter}, and label some "
                "target rows to check the result."
            )
        return f"{describe_verdict(self.shift)} {advice}"

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> Any:
        """One row per column, by descending effect size.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"

        Returns
        -------
        frame : data frame
            With `column`, `type`, `effect_size`, `direction`, `pvalue`, a typical value in
            `source` and `target`, and the fractions `source_missing` and `target_missing`.
        """
        check_choice(backend, "backend", ("pandas", "polars", "pyarrow"))
        rows: Any = self.column_reports
        if backend != "pandas":  # only pandas holds names of any type
            rows = [row | {"column": str(row["column"])} for row in rows]
        return nw.from_dicts(rows, backend=backend).to_native()

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """The report as one HTML page with its plots, which loads nothing and runs no script.

        Parameters
        ----------
        path : path-like, default=None
            If given, the page is also written to this file.

        Returns
        -------
        str
        """
        page = diagnosis_html.render_page(self)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def __repr__(self) -> str:
        return diagnosis_text.render_text(self)

    def _repr_html_(self) -> str:
        return diagnosis_html.render_fragment(self)

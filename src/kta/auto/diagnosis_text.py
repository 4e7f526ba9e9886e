"""The sentences of a diagnosis, and its printed report."""

from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from kta.preprocessing.schema import escape_controls, format_names
from kta.stats.shift_detection import SHIFT_LEVEL

if TYPE_CHECKING:
    from kta.auto.diagnosis_result import Diagnosis

LINE_WIDTH = 88
MAX_PRINTED_COLUMNS = 5
MAX_PRINTED_CLASSES = 20

type Rows = list[tuple[str, str]]


def render_text(diagnosis: Diagnosis) -> str:
    sections = {"Domains": list_findings(diagnosis)}
    if len(diagnosis.classes):
        sections[describe_priors(diagnosis)] = _list_priors(diagnosis)
    sections["Columns that moved most, in standard deviations"] = _list_columns(diagnosis)
    lines = [fill(diagnosis.recommendation, LINE_WIDTH)]
    for title, rows in sections.items():
        width = max(len(name) for name, _ in rows)
        lines += ["", fill(title, LINE_WIDTH)]
        lines += [f"  {name:<{width}}  {value}".rstrip() for name, value in rows]
    notes = [fill(line, LINE_WIDTH, subsequent_indent="  ") for line in describe_input(diagnosis)]
    return "\n".join([*lines, "", *notes]).rstrip()


def list_findings(diagnosis: Diagnosis) -> Rows:
    rows = [("same distribution", format_pvalue(diagnosis.pvalue))]
    if diagnosis.shift != "none" and len(diagnosis.classes):
        rows.append(("same but for class priors", format_pvalue(diagnosis.residual_pvalue)))
        rows.append(("shift explained by priors", f"{diagnosis.explained:.0%}"))
    rows.append(("overlap", f"{diagnosis.overlap:.0%}"))
    if diagnosis.sample_counts:
        rows.append(("rows tested", "{:,} source, {:,} target".format(*diagnosis.sample_counts)))
    if diagnosis.has_groups:
        rows.append(("dependent rows", "permuted by group"))
    elif diagnosis.block_size:
        rows.append(("dependent rows", f"permuted in blocks of {diagnosis.block_size:,}"))
    return rows


def describe_priors(diagnosis: Diagnosis) -> str:
    """A title for the class priors that says how far to rely on them."""
    title = "Class priors, source -> target"
    if diagnosis.shift == "features":
        return f"{title} (unidentifiable: the features shifted)"
    if not diagnosis.class_shares_identifiable:
        return f"{title} (unidentifiable: the classes overlap, or rows are few)"
    return f"{title} (90% interval)" if has_intervals(diagnosis) else title


def describe_input(diagnosis: Diagnosis) -> list[str]:
    """How the columns were read, and which labels were missing."""
    rows = diagnosis.missing_label_rows
    missing = f"Missing labels: {len(rows):,}, in source rows {format_names(rows)}."
    return diagnosis.column_descriptions + [missing] * bool(len(rows))


def select_classes(diagnosis: Diagnosis, max_count: int) -> np.ndarray:
    """The indices of all classes, or of those whose priors moved most."""
    changes = np.abs(diagnosis.class_shares - diagnosis.source_shares)
    return np.sort(np.argsort(-changes, kind="stable")[:max_count])


def has_estimates(diagnosis: Diagnosis) -> bool:
    """Whether to show the target's priors: not if most of the shift is in the features."""
    return diagnosis.shift != "features" or diagnosis.explained >= 0.5


def has_intervals(diagnosis: Diagnosis) -> bool:
    """Whether the intervals hold: they assume that the features did not shift."""
    return diagnosis.shift != "features" and not np.isnan(diagnosis.class_share_intervals).any()


def format_target_prior(diagnosis: Diagnosis, index: int) -> str:
    estimate = f"{diagnosis.class_shares[index]:.0%}"
    if not has_estimates(diagnosis):
        return "unknown"
    if not has_intervals(diagnosis):
        return f"about {estimate}"
    interval = "{:.0%} to {:.0%}".format(*diagnosis.class_share_intervals[index])
    return f"{estimate} ({interval})" if diagnosis.class_shares_identifiable else interval


def format_pvalue(pvalue: float) -> str:
    return "" if np.isnan(pvalue) else f"p = {pvalue:.3g}"


def _list_priors(diagnosis: Diagnosis) -> Rows:
    rows = [
        (
            escape_controls(diagnosis.classes[index]),
            f"{diagnosis.source_shares[index]:4.0%} -> {format_target_prior(diagnosis, index)}",
        )
        for index in select_classes(diagnosis, MAX_PRINTED_CLASSES)
    ]
    extra_count = len(diagnosis.classes) - len(rows)
    return rows + [("...", f"{extra_count} more classes")] * bool(extra_count)


def _list_columns(diagnosis: Diagnosis) -> Rows:
    return [
        (
            escape_controls(report["column"]),
            f"{report['effect_size']:.2f}  {format_pvalue(report['pvalue']):<9}  "
            + escape_controls(
                "not significant" if report["pvalue"] > SHIFT_LEVEL else report["direction"]
            ),
        )
        for report in diagnosis.column_reports[:MAX_PRINTED_COLUMNS]
    ]

"""The text of `summary()`."""

from textwrap import fill
from typing import Any

from kta.auto.table_shift import describe_verdict
from kta.preprocessing.schema import escape_controls

LINE_WIDTH = 100
MAX_LISTED_CLASSES = 20

ACTIONS = {
    "no shift": "Kept the source model, since there is nothing to adapt to.",
    "too few samples": "Kept the source model, since the target rows are too few to adapt to.",
    "label shift": "Corrected for new class priors, as far as the target rows identify them.",
    "classes overlap": (
        "Kept the source model, since its classes overlap too much to relabel the target safely."
    ),
    "model intact": "Kept the source model, since it still separates the classes in the target.",
    "classes not clustered": (
        "Kept the source model, since similar rows do not share a class often enough to relabel "
        "the target safely."
    ),
    "self-trained": (
        "Adapted: the classes form clusters, so a second model was self-trained on the target's "
        "clusters. That model has {adapted:.0%} of the weight, and the source model {trust:.0%}."
    ),
    "noisy target": (
        "Adapted: the target rows look like source rows with added noise, so a smoother model has "
        "{adapted:.0%} of the weight, and the source model {trust:.0%}."
    ),
    "population shift": (
        "Kept the source model: the shift may be a real change in the rows, and removing it would "
        "bias the predictions."
    ),
    "offset removed": (
        "Adapted: subtracted the target's offset. It breaks the correlations among the columns, "
        "as a change of instrument does."
    ),
}
COMPARISONS = {
    1: "Adapting helped",
    0: "The labels cannot tell whether adapting helped",
    -1: "Adapting did harm",
}


class Text(str):
    """A string that a prompt or a notebook shows as lines, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summarize_classifier(model: Any) -> Text:
    scores = f"accuracy {model.source_accuracy_:.0%}"
    if model.source_auc_ is not None:
        scores += f", AUC {model.source_auc_:.2f}"
    priors = zip(model.classes_, model.source_shares_, model.class_shares_, strict=True)
    lines = [f"  {escape_controls(name)}: {old:.0%} -> {new:.0%}" for name, old, new in priors]
    if len(lines) > MAX_LISTED_CLASSES:
        lines[MAX_LISTED_CLASSES:] = [f"  and {len(lines) - MAX_LISTED_CLASSES} more"]
    action = ACTIONS[model.findings_["reason"]].format(trust=model.trust_, adapted=1 - model.trust_)
    caveat = ", which the feature shift can bias" * (model.findings_["shift"] == "features")
    details = [f"Predicted class priors{caveat}, source -> target:", *lines]
    outcome = _describe_outcome(model, "accuracy", ".0%", "error rate", ".0%")
    return _format_summary(model, outcome, action, scores, details)


def summarize_regressor(model: Any) -> Text:
    outcome = _describe_outcome(model, "R^2", ".2f", "mean absolute error", ",.7g")
    action = ACTIONS[model.findings_["reason"]]
    return _format_summary(model, outcome, action, f"R^2 {model.source_r2_:.2f}", [])


def _describe_outcome(
    model: Any, score_name: str, score_format: str, loss_name: str, loss_format: str
) -> list[str]:
    """The expected score on the target and, if there are labels, whether adapting helped."""
    if "score" not in model.findings_:  # a migrated model
        return []
    estimate, low, high = (format(value, score_format) for value in model.findings_["score"])
    line = f"Expected {score_name} on the target: {estimate} (90% interval: {low} to {high})."
    if not model.n_target_labels_:
        return [f"{line} No target label confirms it; about 30 in y_target would."]
    *losses, sign = model.findings_["comparison"]
    before, after = (float(f"{loss:.3g}") for loss in losses)
    return [
        line,
        f"{COMPARISONS[sign]}: on {model.n_target_labels_:,} labeled target rows, each held out, "
        f"the {loss_name} is {after:{loss_format}}, and the source model's {before:{loss_format}}.",
    ]


def _format_summary(
    model: Any, outcome: list[str], action: str, source_scores: str, details: list[str]
) -> Text:
    if model.n_target_labels_:
        action = f"Step 1, without labels. {action} Step 2. Corrected it with the target labels."
    sources = ", ".join(f"{escape_controls(n)} {w:.2f}" for n, w in model.source_weights_.items())
    members = ", ".join(f"{name} {weight:.0%}" for name, weight in model.member_weights_.items())
    lines = [
        *outcome,
        describe_verdict(model.findings_["shift"]),
        action,
        f"Source model: {members}.",
        f"On held-out rows of the source, not of the target: {source_scores}.",
        *([f"Weights of the sources, from 0 to 1: {sources}."] if sources else []),
        *details,
        *model.encoder_.describe_columns(),
    ]
    if model.n_missing_labels_:
        lines.append(f"Ignored: {model.n_missing_labels_:,} source rows whose label is missing.")
    return Text("\n".join(fill(line, LINE_WIDTH, subsequent_indent="  ") for line in lines))

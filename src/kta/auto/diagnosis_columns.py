"""The per-column part of a diagnosis: effect sizes, typical values and histograms."""

from itertools import chain
from typing import Any, TypedDict

import numpy as np

from kta._utils.threads import map_in_threads
from kta.auto.table_shift import TableShift
from kta.preprocessing.schema import IGNORED_KINDS, ColumnSchema
from kta.stats.effect_sizes import (
    ColumnEffect,
    measure_categorical_effect,
    measure_numeric_effects,
)
from kta.stats.shift_detection import map_numeric_blocks

OPERATIONS_PER_VALUE = 200  # of an effect size, in multiply-adds
HISTOGRAM_COLUMN_COUNT = 12
HISTOGRAM_BIN_COUNT = 20
HISTOGRAM_CATEGORY_COUNT = 6
HISTOGRAM_TAIL_FRACTION = 0.01  # of each domain; it is counted in the outer bins


class ColumnReport(TypedDict):
    """A row of `Diagnosis.to_frame`."""

    column: Any
    type: str
    effect_size: float
    direction: str
    pvalue: float
    source: str
    target: str
    source_missing: float
    target_missing: float


class Histogram(TypedDict):
    """The distribution of one column in both domains."""

    column: Any
    labels: list[str]  # of each category, or of the lowest and the highest bin edge
    is_categorical: bool
    fractions: np.ndarray  # (2, n_bins), of the values that are not missing


def report_columns(result: TableShift) -> tuple[list[ColumnReport], list[Histogram]]:
    """A report on each column, by descending effect size, and histograms of the first few."""
    contents, table = result.contents, result.table
    names = contents.column_names or range(contents.column_count)

    def split_domains(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[..., : table.source_count], values[..., table.source_count :]

    def report_column(
        index: int, values: np.ndarray, effect: ColumnEffect, pvalue: float
    ) -> tuple[Any, ...]:
        schema = (
            contents.schemas[index]
            if contents.schemas
            else ColumnSchema(kind="number", output_count=1)
        )
        parts = split_domains(values)
        return index, _make_report(names[index], schema, effect, pvalue, parts), schema, parts

    blocks = map_numeric_blocks(
        lambda block: measure_numeric_effects(*split_domains(block)), table.numeric
    )
    categorical_effects = map_in_threads(
        lambda codes: measure_categorical_effect(*split_domains(codes)),
        table.categorical,
        OPERATIONS_PER_VALUE * table.numeric.shape[1],  # short columns are mostly Python
    )
    entries = list(
        map(
            report_column,
            result.column_indices.tolist(),
            [*table.numeric, *table.categorical],
            chain(*blocks, categorical_effects),
            result.detection.column_pvalues.tolist(),
            strict=True,
        )
    )
    entries.sort(key=lambda entry: (-entry[1]["effect_size"], entry[0]))
    histograms = [
        _make_histogram(report["column"], schema, parts)
        for _, report, schema, parts in entries[:HISTOGRAM_COLUMN_COUNT]
    ]
    ignored = [
        make_untested_report(name, schema["kind"], 0.0)
        for name, schema in zip(names, contents.schemas or (), strict=False)
        if schema["kind"] in IGNORED_KINDS
    ]
    return [entry[1] for entry in entries] + ignored, histograms


def make_untested_report(name: Any, kind: str, effect_size: float) -> ColumnReport:
    return ColumnReport(
        column=name,
        type=kind,
        effect_size=effect_size,
        direction="not tested",
        pvalue=np.nan,
        source="",
        target="",
        source_missing=np.nan,
        target_missing=np.nan,
    )


def _make_report(
    name: Any,
    schema: ColumnSchema,
    effect: ColumnEffect,
    pvalue: float,
    parts: tuple[np.ndarray, np.ndarray],
) -> ColumnReport:
    direction, kind = effect.direction or "unchanged", schema["kind"]
    if effect.category is not None:
        label = _get_category_labels(schema)[effect.category]
        direction = f"{direction} {label}" if direction in ("more", "fewer") else direction
        values = [f"{fraction:.1%} {label}" for fraction in effect.values]
    elif np.isnan(effect.values[0]):
        values = ["", ""]
    elif kind == "boolean":
        values = [f"{np.nanmean(part):.1%} true" for part in parts]
    else:
        values = [f"mean {_format_value(value, kind)}" for value in effect.values]
    if kind == "date":
        direction = {"higher": "later", "lower": "earlier"}.get(direction, direction)
    return ColumnReport(
        column=name,
        type=kind,
        effect_size=effect.size,
        direction=direction,
        pvalue=pvalue,
        source=values[0],
        target=values[1],
        source_missing=float(effect.missing_rates[0]),
        target_missing=float(effect.missing_rates[1]),
    )


def _make_histogram(
    name: Any, schema: ColumnSchema, parts: tuple[np.ndarray, np.ndarray]
) -> Histogram:
    kind = schema["kind"]
    if kind == "category":
        labels = _get_category_labels(schema)
        counts = np.array(
            [np.bincount(codes[codes >= 0], minlength=len(labels)) for codes in parts]
        )
    elif kind == "boolean":
        labels = ["false", "true"]
        counts = np.array([[np.sum(part == value) for value in (0, 1)] for part in parts])
    else:
        present = [part[~np.isnan(part)].astype(float) for part in parts]
        tails = HISTOGRAM_TAIL_FRACTION, 1 - HISTOGRAM_TAIL_FRACTION
        bounds = [np.quantile(part, tails, method="nearest") for part in present if len(part)]
        bounds = bounds or [np.zeros(2)]
        low, high = np.min(bounds), np.max(bounds)
        is_integer = all((part == np.rint(part)).all() for part in present)
        bin_count = (
            int(min(HISTOGRAM_BIN_COUNT, high - low + 1)) if is_integer else HISTOGRAM_BIN_COUNT
        )
        positions = [(part.clip(low, high) - low) / (high - low or 1) for part in present]
        counts = np.array([np.histogram(part, bin_count, (0, 1))[0] for part in positions])
        labels = [_format_value(value, kind) for value in (low, high)]
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    if kind == "category":
        order = np.argsort(-np.abs(fractions[1] - fractions[0]), kind="stable")
        order = order[counts.any(axis=0)[order]][:HISTOGRAM_CATEGORY_COUNT]
        labels, fractions = [labels[index] for index in order], fractions[:, order]
    is_categorical = kind in ("category", "boolean")
    return Histogram(column=name, labels=labels, is_categorical=is_categorical, fractions=fractions)


def _get_category_labels(schema: ColumnSchema) -> list[str]:
    return [*(f"'{label}'" for label in schema["category_labels"]), "rare values"]


def _format_value(value: float, kind: str) -> str:
    if kind == "date":
        moment = np.datetime64(int(value) // 60, "m")
        return str(moment).removesuffix("T00:00").removeprefix("1970-01-01T").replace("T", " ")
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"

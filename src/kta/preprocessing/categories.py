"""The vocabulary of a categorical column, and its rows as indices into that vocabulary."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kta.preprocessing.raw_columns import RawColumn
from kta.preprocessing.schema import ColumnSchema

MISSING_CODE, OTHER_CODE = -1, -2
# A rarer category has too few rows to learn from, and adds only noise to distances.
MIN_CATEGORY_FRACTION = 0.002
# Above this fraction of entries that occur once, a column is an identifier or free text.
MAX_SINGLETON_FRACTION = 0.9
MIN_IDENTIFIER_ROWS = 10
# Sentences are free text even if some of them repeat.
MIN_SENTENCE_WORDS, MAX_SENTENCE_FRACTION = 4, 0.5
# The description mentions merged categories if the others cover less than this fraction of rows.
MIN_COVERAGE = 0.95

_BOOLEAN_KEYS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def make_category_keys(column: RawColumn, *, case_sensitive: bool = False) -> list[str]:
    """One key per entry, equal for all spellings of a category, and "" for a missing value."""
    keys = []
    for number, text, token in zip(
        column.numbers.tolist(), column.texts, column.tokens, strict=True
    ):
        if token and case_sensitive and token not in ("true", "false"):
            keys.append(_format_if_number(text.strip()))
        elif token:
            keys.append(_BOOLEAN_KEYS.get(token) or _format_if_number(token))
        else:
            keys.append(f"{number:.15g}" if number == number else "")
    return keys


def _is_identifier_or_text(counts: Counter[str]) -> bool:
    singletons, total = [key for key, count in counts.items() if count == 1], counts.total()
    if len(singletons) >= max(MIN_IDENTIFIER_ROWS, MAX_SINGLETON_FRACTION * total):
        return True
    sentence_count = sum(len(key.split()) >= MIN_SENTENCE_WORDS for key in singletons)
    return sentence_count >= max(MIN_IDENTIFIER_ROWS, MAX_SENTENCE_FRACTION * total)


def fit_categories(columns: Sequence[RawColumn], max_categories: int) -> ColumnSchema:
    """The schema of a categorical column, or of an identifier if its entries do not repeat."""
    table_counts: list[Counter[str]] = []
    labels: dict[str, str] = {}
    for column in map(RawColumn.encode_dictionary, columns):
        counts: Counter[str] = Counter()
        keys = make_category_keys(column)
        for key, text, count in zip(keys, column.texts, column.counts.tolist(), strict=True):
            counts[key] += count
            labels.setdefault(key, text.strip() or key)
        del counts[""]
        table_counts.append(counts)
    source_counts, pooled_counts = table_counts[0], sum(table_counts, Counter())
    if _is_identifier_or_text(source_counts):
        return {"kind": "identifier", "output_count": 0}

    min_count = max(2, MIN_CATEGORY_FRACTION * pooled_counts.total())
    keys = [key for key, count in pooled_counts.items() if count >= min_count]
    keys.sort(key=lambda key: (-pooled_counts[key], key))
    has_other = len(keys) < len(pooled_counts) or len(keys) > max_categories
    keys = sorted(keys[: max_categories - has_other])
    notes = []
    if sum(map(pooled_counts.__getitem__, keys)) < MIN_COVERAGE * pooled_counts.total():
        notes.append(f"{len(pooled_counts) - len(keys):,} rare categories merged")
    if len(columns) > 1 and all(table_counts) and source_counts.keys().isdisjoint(table_counts[1]):
        examples = " and ".join(
            repr(labels[counts.most_common(1)[0][0]]) for counts in table_counts
        )
        notes.append(f"the tables share no category, as with {examples}")
    return {
        "kind": "category",
        "output_count": len(keys) + has_other,
        "category_indices": {key: index for index, key in enumerate(keys)},
        "category_labels": [labels[key] for key in keys],
        "notes": notes,
    }


def read_categories(column: RawColumn, schema: ColumnSchema) -> np.ndarray:
    """For each row, the index of its category, `OTHER_CODE` or `MISSING_CODE`."""
    column, indices = column.encode_dictionary(), schema["category_indices"]
    keys = make_category_keys(column, case_sensitive=schema.get("case_sensitive", False))
    if schema.get("case_sensitive"):  # 0.1.0 knew fewer markers of a missing value
        texts = [text.strip() for text in column.texts]
        keys = [text if text in indices else key for text, key in zip(texts, keys, strict=True)]
    codes = [indices.get(key, OTHER_CODE) if key else MISSING_CODE for key in keys]
    return column.expand_entries(np.array(codes, np.int32))


def _format_if_number(text: str) -> str:
    """One key for 1, 1.0 and "01", as two files may spell one code."""
    if text[-1].isdigit() and text[0] in "+-.0123456789":
        try:
            return f"{float(text):.15g}"
        except ValueError:
            pass
    return text

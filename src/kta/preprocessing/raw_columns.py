"""Columns of any data frame or array in one form, and matching them by name."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from kta._utils.validation import check_samples, gather_samples
from kta.preprocessing.text_parsing import MISSING_MARKERS, normalize_text, parse_numbers

MAX_LISTED_COLUMNS = 10


@dataclass(frozen=True)
class RawColumn:
    """A column before its type is inferred.

    Text is dictionary-encoded, so that each distinct entry is parsed once. A column of a numeric
    or temporal dtype has one entry per row, no `texts` and no `codes`.
    """

    numbers: np.ndarray  # per entry; NaN for text and missing values; dates in seconds
    texts: list[str] = field(default_factory=list)  # per entry; "" for numbers
    codes: np.ndarray | None = None  # per row, the index of its entry
    is_date: bool = False
    is_categorical: bool = False
    description: str = ""  # for error messages, such as "Column 'age' of X_target"

    def __len__(self) -> int:
        return len(self.numbers if self.codes is None else self.codes)

    @cached_property
    def tokens(self) -> list[str]:
        """`texts` normalized, with "" for a missing-value marker."""
        tokens = map(normalize_text, self.texts)
        return ["" if token in MISSING_MARKERS else token for token in tokens]

    @cached_property
    def parsed_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """The result of `parse_numbers` for `tokens`."""
        return parse_numbers(self.tokens)

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows of each entry."""
        if self.codes is None:
            return np.ones(len(self.numbers), np.intp)
        return np.bincount(self.codes, minlength=len(self.numbers))

    def expand_entries(self, values: np.ndarray) -> np.ndarray:
        """One value per row, from one value per entry."""
        return values if self.codes is None else values[self.codes]

    def encode_dictionary(self) -> Self:
        """The same column with one entry per distinct value."""
        if self.codes is not None:
            return self
        numbers, codes = np.unique(self.numbers, return_inverse=True)
        return replace(self, numbers=numbers, texts=[""] * len(numbers), codes=codes)


def is_frame(X: Any) -> bool:
    return nw.dependencies.is_into_dataframe(X)


def check_table(X: Any, name: str) -> Any:
    """X as a narwhals frame, a float array or sparse matrix, or an array of another dtype."""
    X = gather_samples(X, name)
    if is_frame(X):
        try:
            frame = nw.from_native(X, eager_only=True)
        except nw.exceptions.DuplicateError:
            duplicates = [column for column, count in Counter(X.columns).items() if count > 1]
            message = f"{name} has duplicate column names: {duplicates}. Rename or drop them."
            raise ValueError(message) from None
        if not min(frame.shape):
            raise ValueError(
                f"{name} is empty: it has {len(frame)} sample(s) and {frame.shape[1]} column(s)."
            )
        _check_header(frame, name)
        return _drop_unnamed_empty_columns(frame)
    if not sparse.issparse(X):
        array = np.asarray(X)
        # NumPy would turn the numbers of a list that also holds text into text.
        X = np.asarray(X, object) if array.dtype.kind == "U" and array is not X else array
    if X.dtype.kind in "OUSTMm" and X.ndim == 2 and X.size:
        return X
    if X.dtype.kind in "OUT" and X.ndim == 1 and X.size:
        raise ValueError(
            f"{name} must be a table, but is a vector of shape {X.shape} and dtype {X.dtype}. "
            "For one row of a frame, pass frame.iloc[[index]]. For documents, use "
            "kta.make_pipeline(TfidfVectorizer(), kta.AutoAdapter())."
        )
    return check_samples(X, name, allow_nan=True)


def is_numeric_matrix(table: Any) -> bool:
    """Whether a result of `check_table` is a float array or sparse matrix."""
    return not isinstance(table, nw.DataFrame) and table.dtype.kind == "f"


def get_column_names(table: Any) -> list[Any] | None:
    return list(table.columns) if isinstance(table, nw.DataFrame) else None


def match_columns(expected_names: Sequence[Any], names: Sequence[Any], name: str) -> list[int]:
    """The index in `names` of each expected name: an equal one, or else its only respelling."""
    indices = {column: index for index, column in enumerate(names)}
    unmatched = [column for column in expected_names if column not in indices]
    respellings: dict[str, list[int]] = {}
    if unmatched:
        for column in indices.keys() - set(expected_names):
            respellings.setdefault(_normalize_name(column), []).append(indices[column])
    absent = []
    for column in unmatched:
        candidates = respellings.pop(_normalize_name(column), [])
        if len(candidates) > 1:
            duplicates = [names[index] for index in sorted(candidates)]
            raise ValueError(f"{name} has duplicate columns for {column!r}: {duplicates}.")
        if candidates:
            indices[column] = candidates[0]
        else:
            absent.append(column)
    if absent:
        raise ValueError(
            f"{name} lacks {len(absent)} of the source's columns: {absent[:MAX_LISTED_COLUMNS]}. "
            f"Its {len(names)} columns start with {list(names[:MAX_LISTED_COLUMNS])}."
            + (suggest_read_options(names) or suggest_read_options(expected_names))
        )
    return [indices[column] for column in expected_names]


def suggest_read_options(names: Sequence[Any]) -> str:
    """A sentence on how to read the file, if its column names show that it was misread."""
    texts = list(map(str, names))
    for separator in ";\t|":
        if len(texts) == 1 and separator in texts[0]:
            return f" The file seems to be separated by {separator!r}: pass sep= to read_csv."
    if len(texts) == 1 or sum(text.startswith("Unnamed: ") for text in texts) > len(texts) / 3:
        return " If the header is not the file's first line, pass skiprows= to read_csv."
    return ""


def read_columns(
    table: Any, indices: Sequence[int], column_names: Sequence[Any], name: str
) -> list[RawColumn]:
    """The columns at `indices` of a result of `check_table`."""
    if isinstance(table, nw.DataFrame):
        names = table.columns
        columns = (_read_series(table.get_column(names[index])) for index in indices)
    else:
        array = table.toarray() if sparse.issparse(table) else table
        columns = (read_vector(array[:, index]) for index in indices)
    return [
        replace(column, description=f"Column {column_name!r} of {name}")
        for column, column_name in zip(columns, column_names, strict=True)
    ]


def read_vector(values: np.ndarray) -> RawColumn:
    if values.dtype.kind == "M":
        return RawColumn((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), is_date=True)
    if values.dtype.kind == "m":
        return RawColumn(values / np.timedelta64(1, "s"))
    if values.dtype.kind in "fiub":
        return RawColumn(values if values.dtype == np.float32 else np.asarray(values, np.float64))
    entries = [value if type(value) is str else _convert_scalar(value) for value in values.tolist()]
    indices = {entry: index for index, entry in enumerate(dict.fromkeys(entries))}
    codes = np.fromiter(map(indices.__getitem__, entries), np.intp, len(entries))
    return _make_dictionary_column(list(indices), codes)


def _check_header(frame: Any, name: str) -> None:
    """Raise `ValueError` if `read_csv` moved fields to the index, as it does for a short header."""
    index = nw.maybe_get_index(frame)
    if index is None or any(index.names):
        return
    last_column = frame.columns[-1]
    if frame.columns[0] == "sep=" or index.nlevels > max(2, frame.shape[1]):
        remedy = "If the header is not the file's first line, pass skiprows= to read_csv."
    elif index.dtype.kind == "f" and frame.get_column(last_column).is_null().all():
        remedy = "If its lines end with a separator, pass index_col=False to read_csv."
    else:
        return
    raise ValueError(
        f"{name} holds data in its index, so its header, {frame.columns[:MAX_LISTED_COLUMNS]}, "
        f"does not match its rows. {remedy}"
    )


def _drop_unnamed_empty_columns(frame: Any) -> Any:
    """Drop the last columns that a separator at the end of each line gives."""
    while frame.shape[1] > 1 and re.fullmatch(r"(Unnamed: \d+)?", str(name := frame.columns[-1])):
        if not frame.get_column(name).is_null().all():
            break
        frame = frame.drop(name)
    return frame


def _read_series(series: Any) -> RawColumn:
    dtype = series.dtype
    is_categorical = dtype in (nw.Categorical, nw.Enum)
    if not (is_categorical or dtype == nw.String):
        return read_vector(series.to_numpy())
    if series.implementation.is_pandas():
        codes, uniques = series.to_native().factorize(use_na_sentinel=False)
        entries = list(map(_convert_scalar, uniques.tolist()))
    else:
        series = series.cast(nw.String).fill_null("")
        entries = series.unique(maintain_order=True).to_list()
        codes = series.replace_strict(entries, range(len(entries)), return_dtype=nw.Int64)
    column = _make_dictionary_column(entries, np.asarray(codes))
    return replace(column, is_categorical=is_categorical)


def _convert_scalar(value: Any) -> str | float:
    """A number as a float, NaN as "", and anything else, dates included, as its text."""
    if type(value) is str:
        return value
    if isinstance(value, Real | np.bool_):
        return float(value) if value == value else ""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(getattr(value, "start_time", value))  # a pandas Period counts by its start


def _make_dictionary_column(entries: list[str | float], codes: np.ndarray) -> RawColumn:
    numbers = np.array([np.nan if isinstance(entry, str) else entry for entry in entries])
    return RawColumn(numbers, [entry if isinstance(entry, str) else "" for entry in entries], codes)


def _normalize_name(name: Any) -> str:
    return normalize_text(str(name).replace("_", " "))

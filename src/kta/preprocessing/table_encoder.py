"""The encoder that turns raw source and target tables into numeric matrices."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from kta._utils.arrays import SampleMatrix, promote_to_common_format
from kta._utils.constraints import Constraints, Interval, StrOptions
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.validation import check_length
from kta.base import Model, take_samples
from kta.preprocessing import design_matrix, scaling
from kta.preprocessing.raw_columns import (
    check_table,
    get_column_names,
    is_frame,
    is_numeric_matrix,
    match_columns,
    read_columns,
)
from kta.preprocessing.schema import IGNORED_KINDS, ColumnSchema, describe_schema
from kta.preprocessing.table_reading import TableContents, read_tables
from kta.preprocessing.type_inference import read_values


class TableEncoder(TransformerMixin, Model):
    """Encode raw tables as numbers, with one type per column in the source and the target.

    Columns match by name, in any order and letter case. Text becomes numbers, dates, booleans or
    one-hot categories. Identifiers, free text and empty columns are dropped, and sentinel codes
    such as 999 are missing values. A column that is missing in at least 1% of the source rows
    gets an indicator. What is ambiguous raises a `ValueError` that names the column.

    Parameters
    ----------
    scale : bool, default=True
        Standardize numbers and dates by their winsorized mean and standard deviation, and clip
        them to 5 deviations. Indicators stay 0 or 1, and a sparse matrix is not centered.
        If False, numbers keep their units and dates are seconds since 1970.
    impute : bool, default=True
        Replace missing numbers with `fill_values_`. If False, they are NaN.
    max_categories : int, default=50
        The maximum number of outputs for the categories of one column. The rarest share one.
    day_first : bool, default=None
        Whether "01/02/2024" is 1 February. If None, the other dates of the column must show it.
    decimal : {".", ","}, default=None
        The decimal mark of numbers such as "1,234". If None, the column's other values decide.

    Attributes
    ----------
    schema_ : list of dict, or None
        How each input column is read; None if the input was a numeric matrix, read as it is.
    column_names_ : list or None
        The column names, of any type; None for arrays.
    ignored_columns_ : list
        The columns that only the target had.
    input_indices_ : ndarray of shape (n_outputs,)
        The input column of each output.
    indicator_mask_ : ndarray of shape (n_outputs,)
        Which outputs are 0 or 1: categories, booleans and missing-value indicators.
    fill_values_ : ndarray of shape (n_outputs,)
        The mean of each unscaled output over both tables, winsorized for the columns of a frame.
    center_, scale_ : ndarray of shape (n_outputs,), or None
        None if `scale` is False.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if all column names are strings.

    See Also
    --------
    AutoAdapter, AutoRegressor, diagnose : Read their tables with this encoder.

    Examples
    --------
    >>> import pandas as pd
    >>> from kta import TableEncoder
    >>> source = pd.DataFrame({"price": [950.0, 1200.5, 80.0], "plan": ["Gold", "Basic", "Gold"]})
    >>> target = pd.DataFrame({"PLAN": ["GOLD", "basic"], "Price": ["$1,100.25", "$70"]})
    >>> encoder = TableEncoder(scale=False)
    >>> encoder.fit_transform_pair(source, target)[1].tolist()
    [[1100.25, 0.0, 1.0], [70.0, 1.0, 0.0]]
    >>> encoder.get_feature_names_out().tolist()
    ['price', 'plan_Basic', 'plan_Gold']
    """

    __metadata_request__fit: ClassVar = {"sample_domain": True}
    __metadata_request__transform: ClassVar = {"sample_domain": True}

    _parameter_constraints: ClassVar[Constraints] = {
        "scale": ["boolean"],
        "impute": ["boolean"],
        "max_categories": [Interval(Integral, 2, None, closed="left")],
        "day_first": ["boolean", None],
        "decimal": [StrOptions({".", ","}), None],
    }

    schema_: list[ColumnSchema] | None

    def __init__(
        self,
        *,
        scale: bool = True,
        impute: bool = True,
        max_categories: int = 50,
        day_first: bool | None = None,
        decimal: str | None = None,
    ) -> None:
        self.scale = scale
        self.impute = impute
        self.max_categories = max_categories
        self.day_first = day_first
        self.decimal = decimal

    def fit(self, X: Any, y: Any = None, *, sample_domain: Any = None) -> Self:
        """Learn the type and statistics of each column.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_domain : array of shape (n_samples,), default=None
            Negative for target rows, which may spell numbers and dates in their own way.

        Returns
        -------
        self
        """
        with self._atomic_fit() as encoder:
            encoder._fit(*_split_domains(X, sample_domain)[:2])
        return self

    @map_dask_blocks
    def transform(self, X: Any, *, sample_domain: Any = None) -> SampleMatrix:
        """Encode X, with the arguments of `fit`, as a matrix of shape (n_samples, n_outputs)."""
        check_is_fitted(self)
        tables, names, is_source = _split_domains(
            X, None if self.schema_ is None else sample_domain
        )
        parts = [self.encode(table, name) for table, name in zip(tables, names, strict=True)]
        if is_source is None:
            return parts[0]
        result = np.empty((len(is_source), parts[0].shape[1]), parts[0].dtype)
        result[is_source], result[~is_source] = parts
        return result

    def fit_transform(self, X: Any, y: Any = None, *, sample_domain: Any = None) -> SampleMatrix:
        """`fit`, then `transform`."""
        if sample_domain is not None:
            return self.fit(X, sample_domain=sample_domain).transform(
                X, sample_domain=sample_domain
            )
        with self._atomic_fit() as encoder:
            return encoder._build_output(encoder._fit([X], ["X"]).tables[0], "X")

    def fit_transform_pair(
        self, X_source: Any, X_target: Any, *, names: Sequence[str] = ("X_source", "X_target")
    ) -> tuple[SampleMatrix, SampleMatrix]:
        """Fit to a source and a target table, and encode both in one dtype and format.

        Parameters
        ----------
        X_source, X_target : frame, array or sparse matrix
        names : pair of str, default=("X_source", "X_target")
            What error messages call the tables.

        Returns
        -------
        source, target : {ndarray, sparse matrix} of shape (n_samples, n_outputs)
        """
        return self._fit_pair(X_source, X_target, names)[0]

    def _fit_pair(
        self, X_source: Any, X_target: Any, names: Sequence[str]
    ) -> tuple[tuple[SampleMatrix, SampleMatrix], TableContents]:
        """`fit_transform_pair`, and the tables as they were read."""
        with self._atomic_fit() as encoder:
            contents = encoder._fit([X_source, X_target], names)
            source, target = map(encoder._build_output, contents.tables, names, strict=True)
            return promote_to_common_format(source, target), contents

    def encode(self, X: Any, name: str = "X") -> SampleMatrix:
        """`transform` whose result is never a frame, and whose errors call the table `name`."""
        if "schema_" not in vars(self):
            check_is_fitted(self)
        table = check_table(X, name)
        indices = self._match_used_columns(table, name)
        if self.schema_ is None and is_numeric_matrix(table):
            return self._build_output(table, name)
        columns = read_columns(table, indices, self._get_labels(), name)
        values = [
            read_values(column, schema, self.decimal, self.day_first)
            for column, schema in zip(columns, self._get_schemas(), strict=True)
        ]
        return self._build_output(values, name)

    def align_columns(self, X: Any, name: str = "X") -> Any:
        """A frame with the fitted column names and order, and its own values; an array as it is."""
        check_is_fitted(self)
        if not is_frame(X) or self.column_names_ is None or list(X.columns) == self.column_names_:
            return X
        frame = check_table(X, name)
        frame = frame[:, self._match_columns(frame, name)]
        return frame.rename(dict(zip(frame.columns, self.column_names_, strict=True))).to_native()

    def describe_columns(self) -> list[str]:
        """Lines of text that say how each column was read."""
        check_is_fitted(self)
        return describe_schema(self.schema_, self._get_labels(), self.ignored_columns_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each output, such as "age", "age_missing" and "plan_Gold"."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        if self.schema_ is None:
            return names
        return design_matrix.make_output_names(self.schema_, names)

    def _fit(self, tables: Sequence[Any], names: Sequence[str]) -> TableContents:
        contents = read_tables(
            tables,
            names,
            max_categories=self.max_categories,
            decimal=self.decimal,
            day_first=self.day_first,
        )
        self.schema_, self.column_names_ = contents.schemas, contents.column_names
        self.ignored_columns_, self.n_features_in_ = contents.ignored_columns, contents.column_count
        if self.column_names_ and all(isinstance(name, str) for name in self.column_names_):
            self.feature_names_in_ = np.array(self.column_names_, object)
        if self.schema_ is None:
            statistics = design_matrix.compute_matrix_statistics(contents.tables, self.scale)
        else:
            statistics = design_matrix.compute_column_statistics(contents.tables, self.schema_)
        self.input_indices_, self.indicator_mask_, self.fill_values_, center, scale = statistics
        self.center_: np.ndarray | None = center if self.scale else None
        self.scale_: np.ndarray | None = scale if self.scale else None
        return contents

    def _build_output(self, table: Any, name: str) -> SampleMatrix:
        if isinstance(table, list):
            return design_matrix.assemble_matrix(
                table,
                self._get_schemas(),
                self.fill_values_,
                self.impute,
                self.center_,
                self.scale_,
                name,
            )
        if self.impute:
            table = scaling.impute_nan(table, self.fill_values_)
        if self.center_ is None or self.scale_ is None:
            return table
        if sparse.issparse(table) and self.center_.any():
            table = table.toarray()
        return scaling.standardize(table, self.center_, self.scale_)

    def _match_columns(self, table: Any, name: str) -> Sequence[int]:
        names = get_column_names(table)
        if names is not None and self.column_names_ is not None:
            return match_columns(self.column_names_, names, name)
        self._check_features(table if names is None else table.to_native())
        return range(self.n_features_in_)

    def _match_used_columns(self, table: Any, name: str) -> Sequence[int]:
        """`_match_columns`, with index 0 for an absent column whose values are ignored."""
        names = get_column_names(table)
        if names is None or self.column_names_ is None:
            return self._match_columns(table, name)
        required = [
            column
            for column, schema in zip(self.column_names_, self._get_schemas(), strict=True)
            if schema["kind"] not in IGNORED_KINDS or column in names
        ]
        indices = dict(zip(required, match_columns(required, names, name), strict=True))
        return [indices.get(column, 0) for column in self.column_names_]

    def _get_labels(self) -> Sequence[Any]:
        return self.column_names_ or range(self.n_features_in_)

    def _get_schemas(self) -> list[ColumnSchema]:
        return self.schema_ or [design_matrix.NUMERIC_SCHEMA] * self.n_features_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _split_domains(X: Any, sample_domain: Any) -> tuple[list[Any], list[str], np.ndarray | None]:
    """The source and target rows of X, their names and the source mask; or X alone."""
    is_source = np.asarray(0 if sample_domain is None else sample_domain) >= 0
    if is_source.all() or not is_source.any():
        return [X], ["X"], None
    if not is_frame(X):
        X = check_table(X, "X")
    check_length(is_source, "sample_domain", X.shape[0], "X")
    tables = [take_samples(X, is_source), take_samples(X, ~is_source)]
    return tables, ["X (source rows)", "X (target rows)"], is_source

"""TableEncoder: one type per column, however each table spells it."""

import datetime
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

import kta
from kta import TableEncoder
from kta.preprocessing.labels import find_missing_labels, parse_numeric_target

DAY = 86_400
NAN = np.nan


def make_orders(seed, row_count=200):
    rng = np.random.default_rng(seed)
    days = pd.to_timedelta(rng.integers(0, 2000, row_count), "D")
    return pd.DataFrame(
        {
            "net_price": rng.normal(4000, 2500, row_count).round(2),
            "discount": rng.integers(1, 60, row_count) / 100,
            "quantity": rng.integers(1000, 9000, row_count) // 50 * 50,
            "ordered": pd.Timestamp("2019-03-01") + days,
            "region": rng.choice(["North East", "Süd", "West"], row_count),
            "is_paid": rng.random(row_count) < 0.5,
        }
    )


def encode_column(source, target, **parameters):
    frames = (pd.DataFrame({"x": column}) for column in (source, target))
    encoder = TableEncoder(scale=False, impute=False, **parameters)
    return encoder.fit_transform_pair(*frames)[1]


def respell(column, function):
    return lambda X: X.assign(**{column: X[column].map(function)})


def respell_dates(date_format):
    return respell("ordered", lambda date: date.strftime(date_format))


SPELLINGS = {
    "column order": lambda X: X.iloc[:, ::-1],
    "header case": lambda X: X.rename(columns=lambda name: name.upper().replace("_", " ") + " "),
    "extra column": lambda X: X.assign(note="x"),
    "thousands commas": respell("net_price", "{:,.2f}".format),
    "thousands spaces": respell("net_price", lambda x: f"{x:,.2f}".replace(",", "\u202f")),
    "decimal comma": respell("net_price", lambda x: f"{x:,.2f} €".translate({44: 46, 46: 44})),
    "accounting": respell("net_price", lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})"),
    "exponent": respell("net_price", "{:.8E}".format),
    "ambiguous comma": respell("quantity", "{:,}".format),
    "ambiguous point": respell("quantity", lambda x: f"{x:,}".replace(",", ".")),
    "unit": respell("quantity", "{} kg".format),
    "percent": respell("discount", "{:.0%}".format),
    "three decimals": respell("discount", lambda x: f"{x:.3f}".replace(".", ",")),
    "ISO date": respell_dates("%Y-%m-%d"),
    "ISO offset": respell_dates("%Y-%m-%dT02:00:00+02:00"),
    "day first": respell_dates("%d.%m.%Y"),
    "month first": respell_dates("%m/%d/%y 12:00 AM"),
    "year slashes": respell_dates("%Y/%m/%d 00:00"),
    "month name": respell_dates("%B %d, %Y"),
    "short month name": respell_dates("%d-%b-%y"),
    "date objects": respell("ordered", pd.Timestamp.date),
    "periods": lambda X: X.assign(ordered=X.ordered.dt.to_period("D")),
    "time zone": lambda X: X.assign(ordered=X.ordered.dt.tz_localize("UTC").dt.tz_convert("CET")),
    "category case": respell("region", lambda text: f" {text.upper()}".replace(" ", "\xa0")),
    "combining accent": respell("region", lambda text: text.replace("ü", "u\u0308")),
    "categorical dtype": lambda X: X.astype({"region": "category"}),
    "yes and no": respell("is_paid", {True: "Yes", False: "NO"}),
    "letters": respell("is_paid", {True: "T", False: "F"}),
    "zero and one": respell("is_paid", int),
    "nullable dtypes": pd.DataFrame.convert_dtypes,
    "objects": lambda X: X.astype(object),
    "text": lambda X: X.astype(str),
    "polars": lambda X: pl.read_csv(io.StringIO(X.to_csv(index=False)), try_parse_dates=True),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling_does_not_change_the_numbers(spelling):
    source, target = make_orders(0), make_orders(1)
    seconds = (target.ordered - pd.Timestamp(0)).dt.total_seconds()
    one_hot = OneHotEncoder(sparse_output=False).fit_transform(target[["region"]])
    expected = np.c_[target.iloc[:, :3], seconds, one_hot, target.is_paid]
    encoder, changed = TableEncoder(scale=False), SPELLINGS[spelling](target)
    assert_allclose(encoder.fit_transform_pair(source, changed)[1], expected)
    assert_allclose(encoder.transform(changed), expected)
    one_row_results = [encoder.transform(changed[row : row + 1])[0] for row in range(10)]
    assert_allclose(one_row_results, expected[:10])


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ([1, 2, 1], ["1.0", "2", "?", "#DIV/0!"], [[1], [2], [NAN], [NAN]]),
        (range(20), ["3", "refused"], [[3], [NAN]]),
        ([1, 2, 1], ["Unknown", "unknown"], [[NAN], [NAN]]),
        ([1.0, 1.0], ["1", "x", "x"], [[1, 0], [0, 1], [0, 1]]),
        ([True, False], [True, None, False], [[1], [NAN], [0]]),
        (["F", "F"], ["M", "M"], [[0, 1], [0, 1]]),
        (["a", "a", None], ["A", "n/a"], [[1, 0], [0, 1]]),
        (pd.Categorical([5, 5, 9]), [9, 5], [[0, 1], [1, 0]]),
        ([1, 2], pd.array([3, None], "Int64"), [[3], [NAN]]),
        ([10.0, 30.5], ["12%", "0"], [[12], [0]]),
        (["2wd", "4wd"], ["4WD", "2wd"], [[0, 1], [1, 0]]),
        (["12,34,567"], ["\N{MINUS SIGN}1'000.5"], [[-1000.5]]),
        (["31/01/1970"], ["02/01/1970", None], [[DAY], [NAN]]),
        (pd.PeriodIndex(["1970Q1"], freq="Q"), ["1970Q2"], [[90 * DAY]]),
        (pd.PeriodIndex(["1970-01"], freq="M"), ["1970-02"], [[31 * DAY]]),
        ([datetime.time(9)], ["1:30 pm"], [[13.5 * 3600]]),
        (*[pd.to_timedelta([1, None], "D")] * 2, [[DAY, 0], [NAN, 1]]),
    ],
)
def test_column_values(source, target, expected):
    assert_array_equal(encode_column(source, target), expected)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ([1.5, 2.5], ["high", "low"], "'x' of X_target holds 'high'.*numbers.*1.5"),
        (["high", "low"], [1.5, 2.5], "'x' of X_source holds 'high'"),
        (["2024-01-31"], ["01/02/2024"], "'x' of X_target holds the date '01/02/2024'"),
        (["2024-01-31"], [45322], "'x' of X_target holds 45322.0.*dates"),
        (pd.to_datetime(["2024-01-31"]), ["soon"], "'soon'.*dates.*2024-01-31"),
        (["31/01/2024"], ["31/01/2024", "01/31/2024", "01/02/2024"], "'01/02/2024'"),
        ([1.5], ["1,5", "1.5", "1,500"], "mixes decimal points.*'1,500'"),
        (["$5", "$6"], ["5 €", "7 €"], "'5 €'.*another unit"),
        ([12_000, 15_000], ["12k", "14k"], "'12k'.*another unit"),
        ([1.0, 2.0], [1.0, np.inf], "'x' of X_target contains infinity, in row 1"),
        ([NAN], [NAN], "no usable column"),
    ],
)
def test_ambiguous_column_is_an_error(source, target, message):
    with pytest.raises(ValueError, match=message):
        encode_column(source, target)


def test_parameters_resolve_ambiguity():
    assert encode_column(["01/02/1970"], ["02/01/1970"], day_first=True) == DAY
    assert encode_column(["01/02/1970"], ["02/01/1970"], day_first=False) == 31 * DAY
    assert encode_column(["1,250"], ["2,500"]) == 2500
    assert encode_column(["1,250"], ["2,500"], decimal=",") == 2.5


def read_csv_with(edit):
    lines = make_orders(1).to_csv(index=False).splitlines()
    return pd.read_csv(io.StringIO("\n".join(edit(lines))))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [line.replace(",", ";") for line in lines], "separated by ';'"),
        (lambda lines: ["Orders,,,,,", *lines], "lacks 6 .*skiprows"),
        (lambda lines: [line.partition(",")[2] for line in lines], r"X_target lacks.*net_price"),
        (lambda lines: [lines[0], "EUR,%,pieces,,,", *lines[1:]], "Row 0 of X_target.*units"),
        (lambda lines: [*lines, *lines], "Row 200 of X_target.*headings"),
        (lambda lines: ["sep=,", *lines], "X_target holds data in its index.*skiprows"),
        (lambda lines: [lines[0], *(f"{line}," for line in lines[1:])], "index_col=False"),
        (lambda lines: lines[:1], "X_target is empty"),
    ],
)
def test_misread_file_is_an_error(edit, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit_transform_pair(make_orders(0), read_csv_with(edit))


def test_row_of_totals_is_an_error():
    source = make_orders(0)
    source = pd.concat([source, source.iloc[:, :3].sum().to_frame().T])
    with pytest.raises(ValueError, match=r"last row of X_source.*totals"):
        TableEncoder().fit_transform_pair(source, make_orders(1))


def test_empty_rows_change_no_other_row():
    padded = read_csv_with(lambda lines: [*lines, *[",,,,,"] * 20])
    expected = TableEncoder().fit_transform(make_orders(1))
    assert_allclose(TableEncoder().fit_transform(padded)[:200], expected)


def test_trailing_separator_adds_no_column():
    source, target = read_csv_with(lambda lines: [f"{line},," for line in lines]), make_orders(1)
    assert_allclose(*TableEncoder().fit_transform_pair(source, target))


def test_duplicate_names_are_an_error():
    source = make_orders(0)
    with pytest.raises(ValueError, match=r"X_source has duplicate column names: \['region'\]"):
        TableEncoder().fit_transform_pair(pd.concat([source, source.region], axis=1), source)
    target = source.rename(columns={"region": "Region"}).assign(REGION=1)
    with pytest.raises(ValueError, match="X_target has duplicate columns for 'region'"):
        TableEncoder().fit_transform_pair(source, target)


def test_names_that_differ_in_case_can_be_two_columns():
    source = pd.DataFrame({"t": [1.5, 2.5], "T": [300.5, 400.5]})
    assert_array_equal(TableEncoder(scale=False).fit(source).transform(source[["T", "t"]]), source)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("row", np.arange(200)),
        ("orderId", np.arange(200) ** 4),
        ("patient_id", np.arange(200) // 1.5),
        ("key", [f"k-{index}" for index in range(200)]),
        ("comment", [f"Called {index} times, no answer" for index in range(200)]),
        ("blank", NAN),
    ],
)
def test_uninformative_column_is_dropped(name, values):
    frame, encoder = make_orders(0), TableEncoder()
    expected = encoder.fit_transform(frame)
    assert_array_equal(encoder.fit_transform(frame.assign(**{name: values})), expected)
    assert encoder.describe_columns()[-1].startswith("Ignored as")
    assert encoder.describe_columns()[-1].endswith(f": {name}.")


@pytest.mark.parametrize("values", [np.arange(120) // 2, np.arange(120) ** 3, np.arange(120) / 7])
def test_measurement_is_not_an_identifier(values):
    frame = pd.DataFrame({"x": values, "other": 0.5})
    assert_array_equal(TableEncoder(scale=False).fit_transform(frame)[:, 0], values)


@pytest.mark.parametrize("sentinel", [999, -99, 9999.9])
def test_sentinel_is_a_missing_value(sentinel):
    ages = np.random.default_rng(0).integers(18, 90, 300).astype(float)
    ages[::10] = NAN
    expected = TableEncoder().fit_transform(pd.DataFrame({"age": ages}))
    frame, encoder = pd.DataFrame({"age": np.nan_to_num(ages, nan=sentinel)}), TableEncoder()
    assert_array_equal(encoder.fit_transform(frame), expected)
    assert_array_equal(encoder.transform(frame[:1]), expected[:1])
    assert_array_equal(expected[:, 1], np.isnan(ages))
    assert f"{sentinel} read as missing" in encoder.describe_columns()[-1]


def test_numeric_codes_among_alphanumeric_codes_are_categories():
    frame = pd.DataFrame({"diagnosis": [*map(str, range(400, 430)), "V57", "E888"] * 2})
    assert TableEncoder().fit(frame).describe_columns() == ["Read as categories: diagnosis."]


def test_price_of_999_is_a_value():
    assert encode_column([199, 499, 999], [999]) == 999


def test_rare_and_new_categories_share_an_output():
    frame = pd.DataFrame({"x": np.repeat(list("abcde"), [9, 8, 7, 2, 1])})
    encoder = TableEncoder(max_categories=3).fit(frame)
    assert encoder.get_feature_names_out().tolist() == ["x_a", "x_b", "x_other"]
    actual = encoder.transform(pd.DataFrame({"x": ["B", "c", "new"]}))
    assert_array_equal(actual, [[0, 1, 0], [0, 0, 1], [0, 0, 1]])


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_outlier_does_not_shrink_the_other_values(convert):
    X = np.random.default_rng(0).normal(5e6, [1e-3, 1e4], (500, 2))
    X[0] = 1e15
    actual = TableEncoder().fit_transform(convert(X))
    assert_allclose(actual[1:].std(axis=0), 1, atol=0.05)
    assert_array_equal(actual[0], 5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numeric_matrix_is_not_copied(convert, dtype):
    X = convert(np.c_[np.arange(50), np.arange(50) % 2].astype(dtype))
    encoder = TableEncoder(scale=False)
    for actual in (encoder.fit_transform_pair(X, X)[0], encoder.transform(X)):
        assert np.shares_memory(*(M.data if sparse.issparse(M) else M for M in (actual, X)))
    assert encoder.indicator_mask_.tolist() == [False, True]
    imputed = encoder.transform(convert(np.array([[NAN, 1]], dtype)))
    assert_array_equal(sparse.csr_array(imputed).toarray(), [[24.5, 1]])


def test_sparse_matrix_stays_sparse():
    X = sparse.csr_array(([2, 6, NAN], ([0, 1, 2], [5, 5, 5])), shape=(3, 10**6))
    assert_array_equal(TableEncoder().fit_transform(X).data, [0.5, 1.5, 1])


def test_new_text_among_numbers_is_an_error():
    encoder = TableEncoder().fit(np.eye(2))
    with pytest.raises(ValueError, match="Column 1 of X holds the text 'red'"):
        encoder.transform([[0, "red"]])


def test_pipeline_reads_each_domain_by_its_own_conventions():
    source, target = make_orders(0), make_orders(1)
    y = source.ordered > source.ordered.median()
    model = kta.make_pipeline(TableEncoder(), kta.CORAL())
    expected = model.adapt(source, y, target).predict(target)
    source, target = SPELLINGS["day first"](source), respell_dates("%m.%d.%Y")(target)
    model = pickle.loads(pickle.dumps(model.adapt(source, y, target)))
    assert_array_equal(model.predict(target), expected)


@pytest.mark.parametrize("library", [pd, pl])
def test_align_columns_keeps_values(library):
    encoder = TableEncoder().fit(library.DataFrame({"a": [1.5, 2], "b": ["x", "x"]}))
    aligned = encoder.align_columns(library.DataFrame({"B ": ["X"], "c": [0], "A": ["1,5"]}))
    assert aligned.equals(library.DataFrame({"a": ["1,5"], "b": ["X"]}))


def test_output_frame_and_description():
    source, target = make_orders(0), make_orders(1).assign(**{"\x1b[2J": 0})
    source.loc[:9, "discount"] = NAN
    encoder = TableEncoder().set_output(transform="pandas")
    assert isinstance(encoder.fit_transform_pair(source, target)[0], np.ndarray)
    assert encoder.transform(target).columns[1:3].tolist() == ["discount", "discount_missing"]
    assert encoder.input_indices_.tolist() == [0, 1, 1, 2, 3, 4, 4, 4, 5]
    assert encoder.describe_columns() == [
        "Read as numbers: net_price, discount, quantity.",
        "Read as dates: ordered.",
        "Read as booleans: is_paid.",
        "Read as categories: region.",
        r"Ignored, only in the target: \x1b[2J.",
    ]


@pytest.mark.parametrize(
    ("classes", "placeholders"),
    [
        (["a", "b"], [None, NAN, pd.NA, "", " ", "?", "N/A", "NA", "-", "null"]),
        (["None", "Mild", "Unknown"], [None]),
        (["+", "-", "+/-"], ["?"]),
        (["NA", "EU"], [""]),
        ([0, 1, "2"], ["none", "unknown"]),
        ([0.0, 1.0], [NAN]),
    ],
)
def test_missing_labels(classes, placeholders):
    expected = [False] * len(classes) + [True] * len(placeholders)
    assert find_missing_labels(classes + placeholders).tolist() == expected


def test_numeric_target():
    assert_array_equal(parse_numeric_target(["$1,234.5", "?", 7], "y"), [1234.5, NAN, 7])
    with pytest.raises(ValueError, match="y must be numeric, but holds the text 'high'"):
        parse_numeric_target([1, "high"], "y")


def test_an_ignored_column_may_be_absent():
    frame = pd.DataFrame(
        {"pump_id": [f"P{index}" for index in range(40)], "flow": np.arange(40.0) % 7}
    )
    encoder = kta.TableEncoder().fit(frame)
    np.testing.assert_array_equal(encoder.transform(frame[["flow"]]), encoder.transform(frame))
    with pytest.raises(ValueError, match="lacks 1 of the source's columns"):
        encoder.transform(frame[["pump_id"]])


def test_documents_get_an_error_that_names_a_vectorizer():
    documents = [f"the pump number {index} makes a noise" for index in range(40)]
    for X in documents, pd.DataFrame({"note": documents}):
        with pytest.raises(ValueError, match="TfidfVectorizer"):
            kta.AutoAdapter().adapt(X, [0, 1] * 20, X)

"""Mistakes with frames and documents give the clean result, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from estimators import make_problem
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import kta

BOOKS = ["great plot", "great prose", "great", "poor plot", "poor prose", "poor", ""]
SENTIMENTS = ["positive"] * 3 + ["negative"] * 4
PHONES = ["", "great battery", "poor screen", "great camera", "poor signal"]


def make_labeled_frames():
    Xs, ys, Xt, yt = make_problem()
    source, target = (pd.DataFrame(X).add_prefix("x") for X in (Xs, Xt))
    return source.assign(label=ys), target.assign(label=np.where(target.index < 10, yt, np.nan))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    "model",
    [kta.AutoAdapter(), kta.AutoRegressor(), kta.make_pipeline(kta.TableEncoder(), kta.SVMMMD())],
)
def test_labels_among_the_features_raise(model, convert):
    source, target = make_labeled_frames()
    source, target = (convert(X.astype(float)) for X in (source, target))
    with pytest.raises(ValueError, match="contains the labels, as its column 'label'"):
        clone(model).adapt(source, source["label"], target)


def test_an_estimator_may_drop_the_label_column():
    source, target = make_labeled_frames()
    columns = make_column_transformer(("drop", ["label"]), remainder="passthrough")
    model = kta.AutoAdapter(make_pipeline(columns, LogisticRegression()))
    assert len(model.adapt(source, source["label"], target).predict(target)) == len(target)


@pytest.mark.parametrize("reorder", [pd.Series.sort_values, pd.Series.dropna])
@pytest.mark.parametrize(
    "model",
    [kta.AutoAdapter(), kta.SVM(), kta.make_pipeline(kta.SVM()), kta.MultiTargetAdapter(kta.SVM())],
)
def test_target_labels_in_another_order_raise(model, reorder):
    source, target = make_labeled_frames()
    y_source, y_target = source.pop("label"), reorder(target.pop("label"))
    params = {"target_domain": np.zeros(len(target), int)} if hasattr(model, "adapter") else {}
    with pytest.raises(ValueError, match=r"y_target\.reindex"):
        clone(model).adapt(source, y_source, target, y_target=y_target, **params)


@pytest.mark.parametrize(
    "convert",
    [
        lambda documents: [text or None for text in documents],
        lambda documents: pd.Series([text or np.nan for text in documents]),
        lambda documents: pd.DataFrame({"review": [text or None for text in documents]}),
        lambda documents: pl.DataFrame({"review": [text or None for text in documents]}),
    ],
)
def test_missing_documents_are_empty_and_a_frame_has_one_in_each_row(convert):
    model = kta.make_pipeline(TfidfVectorizer(), kta.SVMMMD())
    expected = clone(model).adapt(BOOKS, SENTIMENTS, PHONES).decision_function(PHONES)
    model.adapt(convert(BOOKS), SENTIMENTS, convert(PHONES))
    assert_array_equal(model.decision_function(convert(PHONES)), expected)


def test_a_vectorizer_refuses_several_columns():
    model = kta.make_pipeline(TfidfVectorizer(), kta.AutoAdapter()).adapt(BOOKS, SENTIMENTS, PHONES)
    assert model.summary() == model[-1].summary()
    with pytest.raises(ValueError, match="one column of documents, but X has 2"):
        model.predict(pd.DataFrame({"title": PHONES, "review": PHONES}))


def test_sentences_that_sometimes_repeat_are_free_text():
    reviews = [f"this phone lasted {days} long days" for days in [*range(60), *[0, 1] * 20]]
    table = pd.DataFrame({"review": reviews, "price": np.arange(100) % 7 * 1.5})
    assert list(kta.TableEncoder().fit(table).get_feature_names_out()) == ["price"]


def test_a_column_name_as_the_labels_and_a_dict_as_a_row_name_the_cause():
    source, target = (X.drop(columns="label") for X in make_labeled_frames())
    with pytest.raises(ValueError, match="y_source must have one entry for each row"):
        kta.AutoAdapter().adapt(source, "label", target)
    model = kta.AutoAdapter().adapt(source, source["x0"].to_numpy() > 0, target)
    with pytest.raises(TypeError, match="it is a dict"):
        model.predict(target.iloc[0].to_dict())

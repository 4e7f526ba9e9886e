"""The methods that the scripts compare: kta's adapters, scikit-learn's models, and skada's."""

import ast

import numpy as np
import sklearn
from reference import predict_reference
from sklearn.base import is_regressor
from sklearn.svm import SVC
from tasks import Task

import kta
from kta.base import Adapter

PEERS = [
    "reference",
    "SVC(C=10)",
    *(
        f"skada.{name}"
        for name in ["SubspaceAlignment", "CORAL", "OTMapping", "LinearOTMapping", "KLIEPReweight"]
    ),
]


def list_adapters():
    """Return the names of the exported adapters."""
    exported = {name: getattr(kta, name) for name in sorted(kta.__all__, key=str.lower)}
    return [
        name for name, cls in exported.items() if isinstance(cls, type) and issubclass(cls, Adapter)
    ]


def is_regression_adapter(name):
    return is_regressor(getattr(kta, name)())


def list_classification_adapters():
    return [name for name in list_adapters() if not is_regression_adapter(name)]


def parse_method(method):
    """Split "CORAL" or "CORAL(class_shares='source')" into a name and literal parameters."""
    node = ast.parse(method, mode="eval").body
    if not isinstance(node, ast.Call):
        return method, {}
    return ast.unparse(node.func), {
        keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords
    }


def predict_with_skada(name, parameters, Xs, ys, Xt):
    # Importing skada enables metadata routing, which the context restores for the other methods.
    with sklearn.config_context(enable_metadata_routing=True):
        import skada

        defaults = {"base_estimator": SVC(C=10)}
        if name == "KLIEPReweight":
            defaults["base_estimator"].set_fit_request(sample_weight=True)
            defaults["gamma"] = kta.kernels.compute_median_gamma(Xs)
        if name == "SubspaceAlignment":
            defaults["n_components"] = min(20, Xs.shape[1])  # skada's default fails on wide data
        X, y, domain = kta.stack(Xs, ys, Xt, fill=-1)
        model = getattr(skada, name)(**defaults | parameters)
        return model.fit(X, y, sample_domain=domain).predict(Xt)


def predict_target(method, Xs, ys, Xt):
    """Fit `method`, given as for `parse_method`, and return its labels for `Xt`."""
    name, parameters = parse_method(method)
    if name == "reference":
        return np.unique(ys)[predict_reference(Task("", "", Xs, ys, Xt, None)).argmax(axis=1)]
    if name == "SVC":
        return SVC(**parameters).fit(Xs, ys).predict(Xt)
    if name.startswith("skada."):
        return predict_with_skada(name.removeprefix("skada."), parameters, Xs, ys, Xt)
    return getattr(kta, name)(**parameters).adapt(Xs, ys, Xt).predict(Xt)

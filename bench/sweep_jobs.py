"""The configurations of the sweep, and the jobs of kta and of its peers in each."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.decomposition import KernelPCA
from sklearn.metrics import pairwise_kernels
from sklearn.svm import SVC

import kta
from kta._utils.validation import check_samples

EXPONENTIAL_COST = 16  # in multiply-adds
LATENT_DIMENSION = 10
SPARSE_THRESHOLD = 3.2  # smaller entries become zeros
MAX_SKADA_SAMPLE_COUNT = 3000
MMD_TEST_PERMUTATION_COUNT = 1000  # about the default
DIAGNOSE_PERMUTATION_COUNT = 200
TABLE_READERS = {"AutoAdapter", "AutoRegressor", "diagnose"}
SKADA_ESTIMATORS = {
    "TCA": "TransferComponentAnalysis",
    "SubspaceAlignment": "SubspaceAlignment",
    "CORAL": "CORAL",
    "LinearOT": "LinearOTMapping",
    "KMM": "KMMReweight",
    "KLIEP": "KLIEPReweight",
    "DiscriminativeWeights": "DiscriminatorReweight",
    "DASVM": "DASVMClassifier",
}


class Configuration(NamedTuple):
    sample_count: int = 3000  # of both domains together
    feature_count: int = 10
    class_count: int = 2
    kernel: str = "rbf"
    input_format: str = "float64"
    target_label_count: int = 0


CONFIGURATIONS = {
    "base": Configuration(),
    "100 rows": Configuration(sample_count=100),
    "30,000 rows": Configuration(sample_count=30_000),
    "wide": Configuration(feature_count=400),
    "20 classes": Configuration(class_count=20),
    **{name: Configuration(kernel=name) for name in ("laplacian", "linear", "poly", "sigmoid")},
    "float32": Configuration(feature_count=400, input_format="float32"),
    "sparse": Configuration(feature_count=2000, input_format="sparse"),
    "frame": Configuration(input_format="frame"),
    "raw table": Configuration(feature_count=30, input_format="table"),
    "target labels": Configuration(target_label_count=30),
}


def make_problem(configuration):
    """Draw heavy-tailed, overlapping clusters. The target is scaled and translated."""
    rng, domain_size = np.random.default_rng(11), configuration.sample_count // 2
    centers = rng.normal(0, 1.2, (3 * configuration.class_count, LATENT_DIMENSION))
    cluster = np.arange(domain_size) % len(centers)
    latent = centers[cluster] + 0.8 * rng.standard_t(6, (2, domain_size, LATENT_DIMENSION))
    latent[1] = 1.1 * latent[1] + 0.4
    X = latent @ rng.normal(0, 0.3, (LATENT_DIMENSION, configuration.feature_count))
    X += rng.normal(0, 0.3, X.shape)
    convert = {
        "float64": np.asarray,
        "float32": np.float32,
        "sparse": lambda X: sparse.csr_matrix(np.where(X > SPARSE_THRESHOLD, X, 0)),
        "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
        "table": convert_to_raw_table,
    }[configuration.input_format]
    return convert(X[0]), cluster % configuration.class_count, convert(X[1])


def convert_to_raw_table(X):
    """A third of the columns each become categories, numbers with missing values, and text."""
    table = pd.DataFrame(X).add_prefix("x")
    for index, (name, column) in enumerate(table.items()):
        table[name] = [
            column.round().map("level {:.0f}".format),
            column.mask(column.rank() % 10 == 0),
            column.map("{:.2f} kg".format),
        ][index % 3]
    return table


def compute_gamma(X):
    return kta.kernels.compute_median_gamma(check_samples(X, "X"))


def iter_stored_shapes(model):
    """Yield the shapes of the fitted matrices by which new samples are multiplied."""
    feature_count = getattr(model, "n_features_in_", 0)
    for value in vars(model).values():
        if isinstance(value, BaseEstimator):
            yield from iter_stored_shapes(value)
        elif getattr(value, "ndim", 0) == 2 and feature_count and feature_count in value.shape:
            yield value.shape[0] * value.shape[1] / feature_count, feature_count


def iter_kta_jobs(name, configuration, Xs, ys, Xt):
    """Yield the step name, the function and the multiply-add count of each job of `kta.<name>`."""
    if configuration.input_format == "table" and name not in TABLE_READERS:
        return
    if configuration.target_label_count and not hasattr(getattr(kta, name), "adapt"):
        return
    density = Xs.nnz / np.prod(Xs.shape) if sparse.issparse(Xs) else 1
    method, pair_count = getattr(kta, name), configuration.sample_count**2 / 2
    entry_cost = configuration.feature_count * density + EXPONENTIAL_COST
    kernel = {"kernel": configuration.kernel}
    match name:
        case "search_axes":
            if configuration.input_format == "float64" and configuration.kernel == "rbf":
                # Each of 21 component pairings needs one source-by-target Gram matrix.
                cost = 21 * pair_count / 4 * EXPONENTIAL_COST
                yield "", partial(method, Xs[:, :3], Xt[:, :6], gamma=0.1), cost
        case "diagnose":
            if configuration.kernel == "rbf":
                cost = pair_count * (entry_cost + DIAGNOSE_PERMUTATION_COUNT)
                yield "", partial(method, Xs, ys, Xt), cost
        case "gram":
            function = partial(method, Xs, Xt, gamma=compute_gamma(Xs), **kernel)
            yield "", function, pair_count / 2 * entry_cost
        case "mmd2":
            yield "", partial(method, Xs, Xt, **kernel), pair_count * entry_cost
        case "mmd_test":
            cost = pair_count * (entry_cost + MMD_TEST_PERMUTATION_COUNT)
            yield "", partial(method, Xs, Xt, **kernel), cost
        case _:
            model = method()
            if configuration.kernel != "rbf":
                keywords = {"kernel", "similarity"} & model.get_params().keys()
                if not keywords:
                    return
                model.set_params(**dict.fromkeys(keywords, configuration.kernel))
            y = ys.astype(float) if is_regressor(model) else ys
            is_adapter = hasattr(model, "adapt")
            fit = partial(model.adapt, Xs, y, Xt) if is_adapter else partial(model.fit, Xs)
            if count := configuration.target_label_count:
                # The target's samples are in the same clusters as the source's.
                fit = partial(fit, y_target=np.where(np.arange(len(y)) < count, y, np.nan))
            yield "fit", fit, pair_count * entry_cost
            # The caller has run the fit by now.
            sample_cost = sum(
                count * (entry_cost if width == Xs.shape[1] else width + EXPONENTIAL_COST)
                for count, width in iter_stored_shapes(model)
            )
            for step in ("predict", "transform"):
                if hasattr(model, step):
                    cost = Xt.shape[0] * max(sample_cost, entry_cost)
                    yield step, partial(getattr(model, step), Xt), cost


def has_peer(name, configuration):
    if configuration.target_label_count or (name == "DASVM" and configuration.class_count > 2):
        return False
    if name in SKADA_ESTIMATORS:
        is_small = configuration.sample_count <= MAX_SKADA_SAMPLE_COUNT
        return is_small and configuration.kernel == "rbf" and configuration.input_format != "sparse"
    return name == "gram" or (name in ("KernelPCA", "SVM") and configuration.kernel != "laplacian")


def make_peer_jobs(name, configuration, Xs, ys, Xt):
    """Return the peer's function for each step name."""
    gamma = compute_gamma(Xs)
    kernel = {"kernel": configuration.kernel, "gamma": gamma}
    if name == "gram":
        params = {} if configuration.kernel == "linear" else {"gamma": gamma}
        return {"": lambda: pairwise_kernels(Xs, Xt, configuration.kernel, **params)}
    if name == "KernelPCA":
        model = KernelPCA(kta.KernelPCA().n_components, eigen_solver="arpack", **kernel)
        return {"fit": lambda: model.fit(Xs), "transform": lambda: model.transform(Xt)}
    if name == "SVM":
        model = SVC(coef0=1, cache_size=2000, **kernel)
        return {"fit": lambda: model.fit(Xs, ys), "predict": lambda: model.predict(Xt)}
    import skada

    params = {"gamma": gamma} if name == "KLIEP" else {}
    estimator = SVC(gamma=gamma).set_fit_request(sample_weight=True)  # like kta's default
    model = getattr(skada, SKADA_ESTIMATORS[name])(estimator, **params)
    X, y, domain = kta.stack(np.asarray(Xs), ys, np.asarray(Xt), fill=-1)
    return {
        "fit": lambda: model.fit(X, y.copy(), sample_domain=domain),
        "predict": lambda: model.predict(X[domain < 0]),
    }

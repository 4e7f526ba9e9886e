"""The compared methods beside skada's, and the cost of their iterations.

Representations and weights are timed with no estimator, through `fit_transform` or `fit`.
"""

import time
import warnings
from operator import itemgetter

import numpy as np
import pytest
from scipy.linalg import eigvalsh
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import kta

SAMPLE_COUNT = 2000
COMPONENT_COUNT = 10

over_contenders = pytest.mark.parametrize("contender", ["kta", "skada"])
over_feature_counts = pytest.mark.parametrize("d", [20, 256])


def make_shifted_domains(d, n=SAMPLE_COUNT):
    """Source and then target samples, with their labels, domains and the true density ratio."""
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(2 * n, d)), np.full(d, 1 / np.sqrt(d))
    X[n:] += offset
    y = 1 * (X[:, 0] + 0.5 * X[:, 1] ** 2 + 0.3 * rng.normal(size=2 * n) > 0.5)
    return X, y, np.repeat([1, -1], n), np.exp(X[:n] @ offset - 0.5)


def prepare_skada_adapter(name, parameters, d, get_result=None):
    """Runs in its own process, since importing skada changes scikit-learn's settings."""
    import skada

    warnings.simplefilter("ignore")
    X, _, domain, _ = make_shifted_domains(d)

    def run():
        model = getattr(skada, name)(**parameters)
        if name == "DiscriminatorReweightAdapter":
            return model.fit(X, sample_domain=domain).compute_weights(X, sample_domain=domain)
        result = model.fit_transform(X, sample_domain=domain)
        return get_result(model, result) if get_result else result

    return run


def get_tca_components(model, _):
    return model.eigvects_


def get_kmm_weights(model, _):
    return model.source_weights_


def get_kliep_ratio(model, _):
    return model.centers_, model.alpha_, 0


@over_contenders
@over_feature_counts
def test_tca(measure, contender, d):
    X, _, domain, _ = make_shifted_domains(d)
    job = f"`TCA`, {COMPONENT_COUNT} components, 2,000 + 2,000, d = {d}"

    def format_objective(components):
        embedding = rbf_kernel(X) @ components
        mean_difference, centered = (
            domain / SAMPLE_COUNT @ embedding,
            embedding - embedding.mean(axis=0),
        )
        ratios = eigvalsh(
            centered.T @ centered,
            components.T @ components + 0.1 * np.outer(mean_difference, mean_difference),
        )
        return f"trace {ratios.sum():,.0f}"

    def run():
        # skada's gamma is fixed, and its mu multiplies an MMD matrix that is not scaled.
        model = kta.TCA(n_components=COMPONENT_COUNT, gamma=1 / d, mu=SAMPLE_COUNT / 2 / 0.1)
        model.fit_transform(X, sample_domain=domain)
        return model.axes_

    if contender == "kta":
        measure(job, contender, run, quality=format_objective)
    else:
        arguments = (
            "TransferComponentAnalysisAdapter",
            {"n_components": COMPONENT_COUNT},
            d,
            get_tca_components,
        )
        measure(
            job,
            contender,
            prepare_skada_adapter,
            isolated=arguments,
            goal="30x",
            quality=format_objective,
        )


def format_weight_error(weights, true_ratio):
    return f"weight error {np.sqrt(np.mean((weights - true_ratio) ** 2)):.2f}"


@over_contenders
@over_feature_counts
def test_kmm(measure, contender, d):
    X, _, domain, true_ratio = make_shifted_domains(d)
    job, gamma = f"`KMM`, 2,000 + 2,000, d = {d}", 0.5 / d

    def format_quality(weights):
        assert weights.max() <= 1000, "the bound B was ignored"
        signed = np.r_[weights, -np.ones(SAMPLE_COUNT)] / SAMPLE_COUNT
        mmd2 = signed @ rbf_kernel(X, gamma=gamma) @ signed
        return f"MMD² {mmd2:.1e}, {format_weight_error(weights, true_ratio)}"

    if contender == "kta":
        model = kta.KMM(gamma=gamma)
        measure(
            job,
            contender,
            lambda: model.fit(X, sample_domain=domain).weights_,
            quality=format_quality,
        )
    else:
        arguments = ("KMMReweightAdapter", {"gamma": gamma}, d, get_kmm_weights)
        measure(
            job,
            contender,
            prepare_skada_adapter,
            isolated=arguments,
            goal="3x",
            quality=format_quality,
        )


@over_contenders
@over_feature_counts
def test_kliep(measure, contender, d):
    X, _, domain, true_ratio = make_shifted_domains(d)
    job, gamma = f"`KLIEP`, 2,000 + 2,000, d = {d}", 1.5 / d

    def format_quality(ratio):
        centers, coef, intercept = ratio
        weights = rbf_kernel(X, centers, gamma=gamma) @ coef + intercept
        likelihood = np.log(weights[SAMPLE_COUNT:]).mean()
        error = format_weight_error(weights[:SAMPLE_COUNT], true_ratio)
        return f"log-likelihood {likelihood:.3f}, {error}"

    def run():
        model = kta.KLIEP(gamma=gamma).fit(X, sample_domain=domain)
        return model.landmarks_, model.coef_, model.intercept_

    if contender == "kta":
        measure(job, contender, run, quality=format_quality)
    else:
        arguments = (
            "KLIEPReweightAdapter",
            {"gamma": gamma, "random_state": 0},
            d,
            get_kliep_ratio,
        )
        measure(
            job,
            contender,
            prepare_skada_adapter,
            isolated=arguments,
            goal="1x",
            quality=format_quality,
        )


@over_contenders
@over_feature_counts
def test_discriminative_weights(measure, contender, d):
    X, _, domain, true_ratio = make_shifted_domains(d)
    job = f"`DiscriminativeWeights` (kernel against linear), 2,000 + 2,000, d = {d}"

    def format_quality(weights):
        return format_weight_error(
            weights[:SAMPLE_COUNT] / weights[:SAMPLE_COUNT].mean(), true_ratio
        )

    if contender == "kta":
        model = kta.DiscriminativeWeights()
        measure(
            job,
            contender,
            lambda: model.fit(X, sample_domain=domain).weights_,
            quality=format_quality,
        )
    else:
        arguments = ("DiscriminatorReweightAdapter", {}, d)
        measure(job, contender, prepare_skada_adapter, isolated=arguments, quality=format_quality)


@over_contenders
@over_feature_counts
@pytest.mark.parametrize(
    ("name", "parameters"),
    [("SubspaceAlignment", {"n_components": COMPONENT_COUNT}), ("CORAL", {})],
)
def test_linear_maps(measure, contender, d, name, parameters):
    X, _, domain, _ = make_shifted_domains(d)
    job = f"`{name}`, 2,000 + 2,000, d = {d}"
    if contender == "kta":
        model = getattr(kta, name)(**parameters)
        measure(job, contender, lambda: model.fit_transform(X, sample_domain=domain))
    else:
        arguments = (f"{name}Adapter", parameters, d)
        measure(job, contender, prepare_skada_adapter, isolated=arguments, goal="1x; 2x over 50 ms")


def prepare_skada_dasvm(d):
    import skada

    X, y, domain, _ = make_shifted_domains(d, 500)
    model = skada.DASVMClassifier(SVC(C=10, gamma=0.5 / d))
    masked = np.where(domain > 0, y, -1)
    return lambda: model.fit(X, masked.copy(), sample_domain=domain).predict(X[500:])


@over_contenders
@over_feature_counts
def test_dasvm(measure, contender, d):
    X, y, domain, _ = make_shifted_domains(d, 500)
    job, model = f"`DASVM`, 500 + 500, d = {d}", kta.DASVM(gamma=0.5 / d)

    def format_accuracy(predicted):
        return f"accuracy {np.mean(predicted == y[500:]):.1%}"

    def run():
        return model.fit(X, y, sample_domain=domain).predict(X[500:])

    if contender == "kta":
        measure(job, contender, run, quality=format_accuracy)
    else:
        measure(
            job, contender, prepare_skada_dasvm, isolated=(d,), goal="50x", quality=format_accuracy
        )


@pytest.mark.parametrize("contender", ["kta", "baseline"])
@over_feature_counts
@pytest.mark.parametrize(("cls", "baseline"), [(kta.JDA, kta.TCA()), (kta.ARSVM, kta.SVMMMD(C=10))])
def test_iteration_time(measure, contender, d, cls, baseline):
    """The time of an iteration is that of a whole fit, minus that of a fit of one iteration."""
    X, y, domain, _ = make_shifted_domains(d, 1000)
    job = f"`{cls.__name__}`, one iteration, 1,000 + 1,000, d = {d}"

    def run():
        seconds, parameter = [], "n_iter" if cls is kta.JDA else "n_rounds"
        for model in cls(**{parameter: 1}), cls(**{parameter: 1}), cls():  # the first warms up
            start = time.perf_counter()
            model.fit(X, y, sample_domain=domain)
            seconds.append(time.perf_counter() - start)
        iteration_count = getattr(model, f"{parameter}_")
        return (seconds[2] - seconds[1]) / max(iteration_count - 1, 1), seconds[2]

    if contender == "kta":
        measure(job, contender, run, part=itemgetter(0), quality="whole fit {0[1]:.2f} s".format)
    else:
        peer = f"one `{type(baseline).__name__}` fit"
        measure(job, peer, lambda: baseline.fit(X, y, sample_domain=domain), goal="0.5x")

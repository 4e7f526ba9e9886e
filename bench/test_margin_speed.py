"""ARSVM's projected graph penalty, and the thread scaling of the adapting SVMs."""

import numpy as np
import pytest
from sweep_jobs import CONFIGURATIONS, Configuration, make_problem
from threadpoolctl import threadpool_limits

import kta


def measure_fit(measure, job, contender, model, configuration, goal):
    Xs, ys, Xt = make_problem(configuration)

    def adapt_model():
        with threadpool_limits(1 if contender == "one thread" else None):
            return model.adapt(Xs, ys, Xt)

    def format_accuracy(model):
        # The target's samples are in the same clusters as the source's.
        return f"{np.mean(model.predict(Xt) == ys):.1%}"

    measure(job, contender, adapt_model, goal=goal, quality=format_accuracy)


@pytest.mark.parametrize("contender", ["kta", "exact penalty"])
@pytest.mark.parametrize("class_count", [2, 10])
def test_arsvm(measure, contender, class_count):
    model = kta.ARSVM(n_landmarks="auto" if contender == "kta" else None)
    job = f"`ARSVM.adapt`, 1,500 + 1,500, {class_count} classes"
    measure_fit(measure, job, contender, model, Configuration(class_count=class_count), "3x")


@pytest.mark.parametrize("contender", ["kta", "one thread"])
@pytest.mark.parametrize("name", ["SVMMMD", "LMSVM", "ARSVM", "TSVM", "DASVM"])
def test_thread_scaling(measure, contender, name):
    job, configuration = f"`{name}.adapt`, 15,000 + 15,000", CONFIGURATIONS["30,000 rows"]
    measure_fit(measure, job, contender, getattr(kta, name)(), configuration, "1.6x")

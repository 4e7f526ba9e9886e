"""Stores a release's fitted models and results. Usage: python tests/stored_models.py

Run it once for each release, and commit the new directory. Never rewrite an older one.
"""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from estimators import ESTIMATORS, make_problem
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import kta
from kta import selection

ROOT = Path(__file__).parent.parent
STORED_DIRECTORY = ROOT / "tests" / "stored"
METHODS = ("predict", "decision_function", "predict_proba", "transform", "predict_weights")


def make_training_data(name):
    """The source, its labels and the target of the case `name`."""
    Xs, ys, Xt, _ = make_problem(n=36)
    Xt = Xt + 0.6
    if "regressor" in name.lower():
        ys = Xs[:, 0] + ys
    if name.endswith("-frames"):
        Xs, Xt = (pd.DataFrame(X).add_prefix("x") for X in (Xs, Xt))
        Xs["ward"] = Xt["ward"] = np.resize(["north", "south"], len(ys))
        Xt.iloc[::5, 1] = np.nan
    return Xs, ys, Xt


def fit_case(name, model):
    Xs, ys, Xt = make_training_data(name)
    if isinstance(model, kta.MultiTargetAdapter):
        return model.adapt(Xs, ys, Xt, target_domain=np.zeros(len(Xt), int))
    return model.adapt(Xs, ys, Xt) if hasattr(model, "adapt") else model.fit(Xs)


def make_models():
    models = {cls.__name__: cls() for cls in ESTIMATORS}
    for cls in ESTIMATORS:
        if cls().get_params().get("n_landmarks") == "auto":
            models[f"{cls.__name__}-landmarks"] = cls(n_landmarks=12)
    pipeline = kta.make_pipeline(StandardScaler(), kta.SVMMMD())
    return models | {
        "AutoAdapter-frames": kta.AutoAdapter(),
        "DiscriminativeWeights-classifier": kta.DiscriminativeWeights(
            domain_classifier=LogisticRegression()
        ),
        "KMM-regressor": kta.KMM(Ridge()),
        "KPCATL-own-axes": kta.KPCATL(matching="mmd"),
        "MultiTargetAdapter": kta.MultiTargetAdapter(kta.CORAL()),
        "SVM-landmarks-probability": kta.SVM(n_landmarks=12, probability=True),
        "SVM-linear": kta.SVM(kernel="linear", probability=True),
        "SVMMMD-probability": kta.SVMMMD(probability=True),
        "TCA-primal": kta.TCA(kernel=None),
        "pipeline": pipeline,
        "search": selection.AdaptationSearch(kta.SVMMMD(), {"C": [1, 10]}),
        "search-pipeline": selection.AdaptationSearch(
            clone(pipeline),
            {"svmmmd__C": [1, 10]},
            scoring=selection.EntropyScorer(),
            cv=selection.DomainKFold(2),
        ),
    }


def make_objects():
    """The scorers, the splitter and the result objects, by class name."""
    Xs, ys, Xt = make_training_data("objects")
    similarity_model = kta.SFClassifier().fit(Xs, ys == 1)
    objects = [
        selection.ReverseScorer(),
        selection.TransferScorer(),
        selection.ImportanceScorer(),
        selection.EntropyScorer(),
        selection.MMDScorer(),
        selection.DomainKFold(),
        kta.diagnose(Xs, ys, Xt),
        kta.search_axes(Xs[:, :2], Xt[:, :3]),
        kta.mmd_test(Xs, Xt, n_permutations=19),
        kta.theory.goodness(Xs, ys == 1, margin=0.1),
        kta.theory.robustness_bound(similarity_model, Xs, ys == 1, eta=1.0),
    ]
    return {type(value).__name__: value for value in objects}


def get_fields(value):
    return value._asdict() if isinstance(value, tuple) else dict(vars(value))


def compute_outputs(model, X):
    return {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}


def extract_programs():
    """The Python blocks of each page of the manual, joined into one program."""
    block = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    programs = {page.stem: "\n".join(block.findall(page.read_text("utf-8"))) for page in pages}
    return {name: program for name, program in programs.items() if program}


def store_release(directory):
    for subdirectory in ("objects", "programs"):
        (directory / subdirectory).mkdir(parents=True)
    for name, model in make_models().items():
        X = make_training_data(name)[2][:8]
        # A frame is stored as plain columns, so that the file does not depend on pandas's version.
        plain = X.to_dict("list") if isinstance(X, pd.DataFrame) else X
        case = model, plain, compute_outputs(fit_case(name, model), X)
        (directory / f"{name}.pkl").write_bytes(pickle.dumps(case))
    for name, value in make_objects().items():
        fields = {key: item for key, item in get_fields(value).items() if key[0] != "_"}
        (directory / "objects" / f"{name}.pkl").write_bytes(pickle.dumps((value, fields)))
    for name, program in extract_programs().items():
        (directory / "programs" / f"{name}.txt").write_text(program, "utf-8")


if __name__ == "__main__":
    store_release(STORED_DIRECTORY / f"kta-{kta.__version__}-sklearn-{sklearn.__version__}")

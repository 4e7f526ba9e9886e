"""The transfer tasks on raw data frames, with text categories, missing values and mixed units.

The directory `tables` in KTA_DATA holds `<name>.csv.gz` for each table, with the columns `target`
and `domain`. There, `manifest.json` maps each name to its `task` ("classification" or
"regression") and its `pairs` of domains.
"""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd
from tasks import Task, get_data_directory

MAX_SAMPLE_COUNT = 2000  # per domain


def load_manifest():
    return json.loads((get_data_directory() / "tables" / "manifest.json").read_text())


def load_domains(name) -> dict[str, tuple[pd.DataFrame, np.ndarray]]:
    """Return `(X, y)` for each domain of the table `name`."""
    path = get_data_directory() / "tables" / f"{name}.csv.gz"
    # Only an empty field is missing: "NA" and "None" are categories in some tables.
    X = pd.read_csv(path, na_values=[""], keep_default_na=False, low_memory=False)
    domain, y = X.pop("domain").astype(str), X.pop("target").to_numpy()
    return {
        key: (X.iloc[indices], y[indices]) for key, indices in X.groupby(domain).indices.items()
    }


def draw_samples(X, y, rng):
    """Return at most `MAX_SAMPLE_COUNT` samples, in random order."""
    indices = rng.permutation(len(y))[:MAX_SAMPLE_COUNT]
    return X.iloc[indices].reset_index(drop=True), y[indices]


def load_table_family(name, seed=0) -> Iterator[Task]:
    """Yield one task for each domain pair of the table `name`."""
    domains, rng = load_domains(name), np.random.default_rng(seed)
    for source, target in load_manifest()[name]["pairs"]:
        Xs, ys = draw_samples(*domains[source], rng)
        Xt, yt = draw_samples(*domains[target], rng)
        yield Task(name, f"{source}->{target}", Xs, ys, Xt, yt)


def load_table_tasks(kind, seed=0) -> Iterator[Task]:
    """Yield the tasks of each table whose `kind` is "classification" or "regression"."""
    for name, entry in load_manifest().items():
        if entry["task"] == kind:
            yield from load_table_family(name, seed)

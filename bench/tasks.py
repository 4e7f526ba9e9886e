"""The transfer tasks on prepared feature vectors, on which accuracy is measured.

The environment variable KTA_DATA names a directory with a file `<name>.npz` for each data set. It
holds the arrays `X`, `y` and `domain`, with classes and domains numbered from 0. Both domains of a
task are preprocessed together, so preprocessing adapts nothing.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, permutations
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_iris, make_moons
from sklearn.preprocessing import normalize, scale

MISSING_DATA_MESSAGE = "Set KTA_DATA to the directory of the data files (see docs/accuracy.md)."
MAX_SAMPLE_COUNT = 1000  # per domain
RARE_CLASS_STRIDE = 10
MOONS_CENTER = np.array([0.5, 0.25])


class Task(NamedTuple):
    """A labeled source and a target, whose labels `yt` serve only to score predictions."""

    family: str
    name: str
    Xs: np.ndarray
    ys: np.ndarray
    Xt: np.ndarray
    yt: np.ndarray


def has_data():
    return bool(os.environ.get("KTA_DATA"))


def get_data_directory():
    if not has_data():
        raise FileNotFoundError(MISSING_DATA_MESSAGE)
    return Path(os.environ["KTA_DATA"])


def read_arrays(name):
    """Return `X`, in its stored dtype, and the integer `y` and `domain` of one data set."""
    with np.load(get_data_directory() / f"{name}.npz") as archive:
        return archive["X"], archive["y"].astype(np.int64), archive["domain"].astype(np.int64)


def load_dataset(name):
    """Return `X`, in float64, and the integer `y` and `domain` of one data set."""
    X, y, domain = read_arrays(name)
    return X.astype(np.float64), y, domain


def standardize_features(X):
    """Impute missing values by the median, then scale to zero mean and unit variance."""
    is_missing = np.isnan(X)
    return scale(np.where(is_missing, np.nanmedian(X, axis=0), X) if is_missing.any() else X)


def normalize_counts(X):
    """Apply the Hellinger map: square roots, then unit norm for each sample."""
    return normalize(np.sqrt(X))


class Family(NamedTuple):
    domain_pairs: list[tuple[int, int]]
    preprocess: Callable[[np.ndarray], np.ndarray]


BOTH_DIRECTIONS = [(0, 1), (1, 0)]
CYCLE_OF_FOUR = [(source, (source + 1) % 4) for source in range(4)]
FAMILIES = {
    "office_caltech_surf": Family(list(permutations(range(4), 2)), normalize_counts),
    "mnist_usps": Family(BOTH_DIRECTIONS, normalize),
    "amazon_reviews": Family(CYCLE_OF_FOUR, normalize_counts),
    "newsgroups": Family(CYCLE_OF_FOUR, normalize),
    "gas_drift": Family([(0, 1), (0, 2), (0, 5), (0, 6), (0, 7), (5, 7)], standardize_features),
    "heart_disease": Family([(0, 1), (0, 2), (0, 3), (1, 0)], standardize_features),
    "wine_quality": Family(BOTH_DIRECTIONS, standardize_features),
    "mushroom": Family(BOTH_DIRECTIONS, np.asarray),
    "adult": Family(BOTH_DIRECTIONS, standardize_features),
}


def load_family(family, seed=0) -> Iterator[Task]:
    """Yield one task for each domain pair of `family`, with samples in random order."""
    X, y, domain = read_arrays(family)
    domain_pairs, preprocess = FAMILIES[family]
    for pair in domain_pairs:
        rng = np.random.default_rng([seed, *pair])
        source_indices, target_indices = (
            rng.permutation(np.flatnonzero(domain == code))[:MAX_SAMPLE_COUNT] for code in pair
        )
        pooled = X[np.concatenate([source_indices, target_indices])].astype(np.float64)
        Xs, Xt = np.split(preprocess(pooled), [len(source_indices)])
        name = "->".join(map(str, pair))
        yield Task(family, name, Xs, y[source_indices], Xt, y[target_indices])


def load_suite(seed=0) -> Iterator[Task]:
    """Yield the 38 natural shifts. Their mean score is the mean of the nine family means."""
    for family in FAMILIES:
        yield from load_family(family, seed)


def select_first_tasks(tasks: Iterable[Task]) -> Iterator[Task]:
    """Yield the first task of each family."""
    return (next(group) for _, group in groupby(tasks, attrgetter("family")))


def make_classes_rare(task: Task) -> Task:
    """Add label shift: of the target samples with an odd label, keep every tenth index."""
    mask = task.yt % 2 == 0
    mask[::RARE_CLASS_STRIDE] = True
    return task._replace(Xt=task.Xt[mask], yt=task.yt[mask])


def split_sources(tasks: Iterable[Task]) -> Iterator[Task]:
    """Yield tasks without shift: the two halves of each distinct, shuffled source domain."""
    first_tasks = {}
    for task in tasks:
        first_tasks.setdefault((task.family, task.name.partition("->")[0]), task)
    for (family, source), task in first_tasks.items():
        (Xs, Xt), (ys, yt) = (np.split(array, [len(task.ys) // 2]) for array in (task.Xs, task.ys))
        yield Task(family, f"{source}->{source}", Xs, ys, Xt, yt)


def select_class_pair(X, y, negative_class, positive_class):
    """Return the samples of two classes, labeled 0 and 1."""
    mask = (y == negative_class) | (y == positive_class)
    return X[mask], (y[mask] == positive_class).astype(np.int64)


def load_class_swap_tasks() -> Iterator[Task]:
    """Yield the tasks of Chen (2018), Table 5.2, whose target replaces the positive class."""
    X, y, split = load_dataset("usps")
    usps_train, usps_test = ((X[split == code], y[split == code]) for code in (0, 1))
    seeds, iris = load_dataset("seeds")[:2], load_iris(return_X_y=True)
    # Seeds: 0 Kama, 1 Rosa, 2 Canadian. Iris: 0 setosa, 1 versicolor, 2 virginica.
    for name, source, target, shared_class, source_class, target_class in [
        ("usps", usps_train, usps_test, 4, 7, 9),
        ("seeds1", seeds, seeds, 2, 1, 0),
        ("seeds2", seeds, seeds, 1, 2, 0),
        ("iris1", iris, iris, 1, 0, 2),
        ("iris2", iris, iris, 2, 0, 1),
    ]:
        Xs, ys = select_class_pair(*source, shared_class, source_class)
        Xt, yt = select_class_pair(*target, shared_class, target_class)
        yield Task("class_swap", name, Xs, ys, Xt, yt)


def load_label_shift_tasks(seed=0) -> Iterator[Task]:
    """Yield pairs of USPS digits under pure label shift, from 250:250 to 450:50 samples."""
    X, y, _ = load_dataset("usps")
    rng = np.random.default_rng(seed)
    for digits in [(4, 9), (3, 5), (7, 1)]:
        majority, minority = (rng.permutation(np.flatnonzero(y == digit)) for digit in digits)
        source = np.concatenate([majority[:250], minority[:250]])
        target = np.concatenate([majority[250:700], minority[250:300]])
        name = "v".join(map(str, digits))
        yield Task("label_shift", name, X[source], y[source], X[target], y[target])


def make_rotated_moons(degrees, seed=0) -> Task:
    """Return two independent draws of 300 samples; the target is rotated counterclockwise."""
    Xs, ys = make_moons(300, noise=0.05, random_state=2 * seed)
    Xt, yt = make_moons(300, noise=0.05, random_state=2 * seed + 1)
    angle = np.radians(degrees)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return Task("moons", str(degrees), Xs, ys, (Xt - MOONS_CENTER) @ rotation + MOONS_CENTER, yt)

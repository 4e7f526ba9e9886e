"""Fitting a member on a Dask worker, to the training set that an in-memory fit would have."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kta._solvers.cross_fitting import Supervision
from kta._utils.arrays import SampleMatrix, Samples
from kta._utils.dask_arrays import compute_on_worker
from kta._utils.threads import limit_blas_threads
from kta.auto.features import Scaling, scale_lazily, select_dense_features
from kta.auto.preparation import PreparedData, merge_duplicates

# From dense features, a model and its held-out outputs.
type MemberSolver = Callable[[np.ndarray, Supervision], tuple[Any, np.ndarray]]


def fit_on_worker(
    solver: MemberSolver, data: PreparedData, X_whole: Samples, whole_supervision: Supervision
) -> tuple[Any, np.ndarray]:
    """The model of `data.worker_indices`, and its held-out outputs on the client's samples."""
    assert data.worker_indices is not None
    sorted_indices, positions, ranks = np.unique(
        data.worker_indices, return_index=True, return_inverse=True
    )
    fit = partial(
        _fit_gathered_samples,
        solver=solver,
        order=ranks,
        supervision=whole_supervision.subset(data.worker_indices),
        scaling=data.source.scaling,
        target_features=data.target.features,
        client_rows=positions[np.searchsorted(sorted_indices, data.source_indices)],
    )
    return compute_on_worker(fit, scale_lazily(X_whole, sorted_indices, data.source.scaling))


def _fit_gathered_samples(
    features: SampleMatrix,
    *,
    solver: MemberSolver,
    order: np.ndarray,
    supervision: Supervision,
    scaling: Scaling,
    target_features: SampleMatrix,
    client_rows: np.ndarray,
) -> tuple[Any, np.ndarray]:
    """`supervision` and `client_rows` refer to ``features[order]``."""
    features = features[order]
    with limit_blas_threads():
        rows, groups, supervision = merge_duplicates(features, supervision, target_features)
        model, held_out = solver(select_dense_features(features[rows], scaling), supervision)
    return model, held_out[groups[client_rows]]

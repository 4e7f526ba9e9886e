"""A graph Laplacian penalty, absorbed into the kernel (Sindhwani, Niyogi and Belkin, 2005).

Adding f' M f / 2 to the SVM's objective, for the decision values f on the pooled samples X, gives
an ordinary SVM on the deformed kernel

    k'(x, z) = k(x, z) - k(x, X) (I + M K)^-1 M k(X, z).

That takes cubic time. If f is replaced by its projection on landmark features F, then instead

    k'(x, z) = k(x, z) - F(x) (I - (I + F(X)' M F(X))^-1) F(z)',

which is accurate where the landmarks span most of each sample's feature vector.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial, singledispatch

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from kta._linalg.gram import DeflatedGram, DenseGram, GramOperator
from kta._linalg.products import compute_column_products, multiply_dense, multiply_sparse
from kta._utils.arrays import SampleMatrix, Samples, materialize_samples, stack_samples
from kta._utils.sampling import select_sample_indices, subsample_evenly
from kta._utils.threads import restore_blas_threads
from kta.kernels import NystroemKernel, build_neighbor_graph, find_nearest_neighbors
from kta.svm.dual_problem import DualProblem
from kta.svm.mmd_penalty import Directions
from kta.svm.one_vs_one import OneVsOneModel, list_pair_indices
from kta.svm.primal_problem import PrimalProblem
from kta.svm.problem import Problem

MAX_GRAPH_NODES = 10_000  # with landmarks, since the neighbor search is quadratic
MAX_EXACT_GRAPH_SAMPLES = 5000  # the exact penalty takes cubic time
PROJECTION_RANK = 500
MIN_PROJECTED_SAMPLES = 700  # below it, the exact penalty costs no more than the projected one
# The fraction of the kernel's trace that the projection may omit. Up to it, accuracy on natural
# shifts is within half a point of the exact penalty's; at 0.25 it can be several points lower.
MAX_PROJECTION_RESIDUAL = 0.1
MAX_PROJECTION_RANK = 2000  # for samples that need more than PROJECTION_RANK
RANK_TOLERANCE = 1e-6  # a direction with a smaller penalty, relative to |w|^2, is not penalized


@singledispatch
def add_laplacian_penalty(
    problem: Problem, n_neighbors: int, strength: float, *, is_exact: bool
) -> Problem:
    """The problem with strength * f' L f added, for the neighbor graph of the pooled samples.

    Unless `is_exact`, the penalty on an exact kernel may be projected on landmarks.
    """
    raise NotImplementedError


@add_laplacian_penalty.register
def _deform_features(
    problem: PrimalProblem, n_neighbors: int, strength: float, *, is_exact: bool
) -> Problem:
    nodes, penalty = _build_penalty(problem.pooled_X, MAX_GRAPH_NODES, n_neighbors, strength)
    features = problem.kernel.compute_features(problem.pooled_X[nodes])
    metric = _compute_metric(features, penalty)
    with restore_blas_threads(len(metric) ** 3):
        factor = linalg.cholesky(metric, lower=True)
        whitening = linalg.solve_triangular(factor, problem.kernel.whitening.T, lower=True).T
    deformed_kernel = copy(problem.kernel)
    deformed_kernel.whitening = np.ascontiguousarray(whitening)
    return replace(problem, kernel=deformed_kernel)


@add_laplacian_penalty.register
def _deform_gram(
    problem: DualProblem, n_neighbors: int, strength: float, *, is_exact: bool
) -> Problem:
    X, size = materialize_samples(problem.pooled_X), problem.gram.size
    nodes, penalty = _build_penalty(X, size if is_exact else MAX_GRAPH_NODES, n_neighbors, strength)
    if is_exact or size <= MIN_PROJECTED_SAMPLES:
        return _deform_exactly(problem, nodes, penalty)
    exact, node_samples = problem.kernel.exact, X[nodes]
    kernel = NystroemKernel(exact, X[subsample_evenly(nodes, PROJECTION_RANK)])
    features = kernel.compute_features(node_samples)
    residual = 1 - np.vdot(features, features) / exact.compute_diagonal(node_samples).sum()
    if residual > MAX_PROJECTION_RESIDUAL:
        if size <= MAX_EXACT_GRAPH_SAMPLES:
            return _deform_exactly(problem, nodes, penalty)
        affordable_rank = problem.cache_bytes // (8 * len(problem.encoded_labels))
        rank = int(np.clip(affordable_rank, PROJECTION_RANK, MAX_PROJECTION_RANK))
        kernel = NystroemKernel(exact, X[subsample_evenly(nodes, rank)])
        features = kernel.compute_features(node_samples)
    return _deform_on_landmarks(problem, kernel, _compute_metric(features, penalty))


def _deform_on_landmarks(
    problem: DualProblem, kernel: NystroemKernel, metric: np.ndarray
) -> Problem:
    with restore_blas_threads(len(metric) ** 3):
        inverse = lapack.dpotri(linalg.cholesky(metric, check_finite=False), overwrite_c=True)[0]
        root, pivots, rank, _ = lapack.dpstrf(np.eye(len(metric)) - inverse, tol=RANK_TOLERANCE)
        landmark_coef = kernel.whitening[:, pivots - 1] @ np.triu(root[:rank]).T
    source_count = len(problem.encoded_labels)
    values = kernel.exact.compute_block(problem.X, kernel.landmarks)
    factor = multiply_dense(values, landmark_coef)
    gram: GramOperator = _WideDeflatedGram(problem.gram, factor)
    if 8 * source_count**2 <= problem.cache_bytes:
        gram = DenseGram(gram.compute_block(np.arange(source_count)))
    return _ProjectedProblem(
        **vars(replace(problem, gram=gram)),
        pooled_gram=problem.gram,
        landmarks=kernel.landmarks,
        landmark_coef=landmark_coef,
        factor=factor,
    )


def _deform_exactly(problem: DualProblem, nodes: np.ndarray, penalty: sparse.csr_array) -> Problem:
    size, source_count = problem.gram.size, len(problem.encoded_labels)
    inverse_order = np.argsort(nodes)
    matrix = problem.gram.compute_block(np.arange(size))
    system = multiply_sparse(penalty[inverse_order][:, inverse_order], matrix).T  # K M
    system[np.diag_indices(size)] += 1
    with restore_blas_threads(size**3):
        lu = linalg.lu_factor(system, overwrite_a=True, check_finite=False)
        columns = linalg.lu_solve(lu, matrix[:source_count].T, overwrite_b=True, check_finite=False)
    deformed = replace(problem, gram=DenseGram(np.ascontiguousarray(columns.T[:, :source_count])))
    return _DeformedProblem(**vars(deformed), pooled_gram=problem.gram, lu=lu)


def _compute_metric(features: np.ndarray, penalty: sparse.csr_array) -> np.ndarray:
    """I + F' M F."""
    product = multiply_sparse(penalty, features)
    return np.eye(features.shape[1]) + multiply_dense(features.T, product)


def _build_penalty(
    X: Samples, max_nodes: int, n_neighbors: int, strength: float
) -> tuple[np.ndarray, sparse.csr_array]:
    """The indices of the graph's nodes, and M on them, scaled up to all samples."""
    # The canonical order makes ties between neighbors independent of the input order.
    nodes = select_sample_indices(X, max_nodes)
    return nodes, 2 * strength * X.shape[0] / len(nodes) * _build_laplacian(X[nodes], n_neighbors)


def _build_laplacian(X: SampleMatrix, n_neighbors: int) -> sparse.csr_array:
    """D - W over the mean degree, for the adjacency matrix W of the neighbor graph."""
    adjacency = build_neighbor_graph(find_nearest_neighbors(X, n_neighbors))
    degrees = adjacency.sum(axis=1)
    return (sparse.diags_array(degrees, format="csr") - adjacency) / degrees.mean()


@dataclass(frozen=True, kw_only=True)
class _DeformedProblem(DualProblem):
    """`gram` is k' on the source. Solutions are expanded in the original kernel k."""

    pooled_gram: GramOperator  # K
    lu: tuple[np.ndarray, np.ndarray]  # of I + K M

    def compute_directions(self, weights: np.ndarray) -> Directions:
        product = linalg.lu_solve(self.lu, self.pooled_gram.matmul(weights), check_finite=False)
        coordinates, products = product[: len(self.encoded_labels)], weights.T @ product
        basis = materialize_samples(self.pooled_X)
        return Directions(basis, weights, coordinates, products, self.estimate_kernel_scale())

    def solve(
        self, *, start: OneVsOneModel | None = None, mask: np.ndarray | None = None
    ) -> OneVsOneModel:
        model = super().solve(start=start, mask=mask)
        size = self.pooled_gram.size
        support_coef = _expand_dual_coef(model, self.encoded_labels, size)
        solve = partial(linalg.lu_solve, self.lu, trans=1, check_finite=False)
        if support_coef.shape[1] > size:  # with many classes, the inverse has fewer columns
            basis_coef = solve(np.eye(size)) @ support_coef.tocsc() - support_coef
        else:
            basis_coef = solve(support_coef.toarray()) - support_coef
        if model.basis_coef.size and model.basis_mixing is not None:
            basis_coef += multiply_dense(solve(model.basis_coef), model.basis_mixing)
        basis = materialize_samples(self.pooled_X)
        return model._replace(basis=basis, basis_coef=basis_coef, basis_mixing=None)


@dataclass(frozen=True, kw_only=True)
class _ProjectedProblem(DualProblem):
    """`gram` is k - U U' on the source, for ``U(x) = k(x, landmarks) @ landmark_coef``."""

    pooled_gram: GramOperator  # K
    landmarks: SampleMatrix
    landmark_coef: np.ndarray
    factor: np.ndarray  # U on the source

    def compute_directions(self, weights: np.ndarray) -> Directions:
        coordinates, products = self.pooled_gram.compute_products(weights, len(self.factor))
        sums = self.landmark_coef.T @ self.kernel.matmul(self.landmarks, self.pooled_X, weights)
        return Directions(
            stack_samples(materialize_samples(self.pooled_X), self.landmarks),
            np.vstack([weights, -(self.landmark_coef @ sums)]),
            coordinates - self.factor @ sums,
            products - sums.T @ sums,
            self.estimate_kernel_scale(),
        )

    def solve(
        self, *, start: OneVsOneModel | None = None, mask: np.ndarray | None = None
    ) -> OneVsOneModel:
        model = super().solve(start=start, mask=mask)
        sums = (_expand_dual_coef(model, self.encoded_labels, len(self.factor)).T @ self.factor).T
        if not model.basis_coef.size or model.basis_mixing is None:
            coef = -(self.landmark_coef @ sums)
            return model._replace(basis=self.landmarks, basis_coef=coef, basis_mixing=None)
        landmark_rows, (rank, pair_count) = slice(self.pooled_gram.size, None), sums.shape
        if pair_count <= rank + model.basis_coef.shape[1]:
            coef = model.basis_coef @ model.basis_mixing
            coef[landmark_rows] -= self.landmark_coef @ sums
            return model._replace(basis_coef=coef, basis_mixing=None)
        # With many classes, the two factors are smaller than their product.
        coef = np.zeros((len(model.basis_coef), rank))
        coef[landmark_rows] = -self.landmark_coef
        return model._replace(
            basis_coef=np.hstack([model.basis_coef, coef]),
            basis_mixing=np.vstack([model.basis_mixing, sums]),
        )


class _WideDeflatedGram(DeflatedGram):
    """For a `factor` of hundreds of columns, whose blocks need a matrix product."""

    def compute_block(self, indices: np.ndarray, factor: np.ndarray | None = None) -> np.ndarray:
        block, rows = self.gram.compute_block(indices, factor), self.factor[indices]
        block -= compute_column_products(rows.T)
        return block


def _expand_dual_coef(model: OneVsOneModel, labels: np.ndarray, row_count: int) -> sparse.coo_array:
    """The coefficient of each training sample in each subproblem."""
    pairs = list_pair_indices(len(model.n_support))[labels[model.support]]
    coordinates = model.support.repeat(pairs.shape[1]), pairs.ravel()
    shape = row_count, len(model.intercept)
    return sparse.coo_array((model.dual_coef.T.ravel(), coordinates), shape)

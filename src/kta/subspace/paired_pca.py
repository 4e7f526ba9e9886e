"""The principal subspaces of two domains, with shrinkage of one toward the other."""

from collections.abc import Sequence

import numpy as np

from kta._linalg.pca import RANK_TOLERANCE, PrincipalComponents, compute_pca, compute_signs
from kta._utils.threads import get_thread_count, map_in_threads
from kta.base import Domain
from kta.base.moment_matching import DomainPair

# With n_components=None. The papers' 20 or so components lose accuracy when nothing has shifted.
AUTO_VARIANCE_FRACTION = 0.99
MAX_AUTO_COMPONENTS = 100
# From this covariance factor a subspace is not shrunk. Any positive fraction of the reference would
# restore the directions in which the domain does not vary, and removing those is the adaptation.
RELIABLE_FACTOR = 0.8
# A concurrent task has one BLAS thread, which beats LAPACK's own scaling only up to this count.
MAX_CONCURRENT_THREADS = 3


def compute_paired_pca(
    pair: DomainPair, n_components: int | None, variance_fraction: float = AUTO_VARIANCE_FRACTION
) -> tuple[PrincipalComponents, PrincipalComponents]:
    """As many components of each domain. With no `n_components`, enough for `variance_fraction`.

    The source keeps its own class priors, so that its subspace separates all of its classes.
    """
    source, target = pair.source, pair.target
    max_count = n_components or MAX_AUTO_COMPONENTS
    if factor := pair.estimate_covariance_factor():
        pcas = compute_domain_pcas([source, target], max_count)
        pcas[1] = _shrink_pca(pcas[1], pcas[0], factor, len(target), pair, max_count)
    else:
        pcas = 2 * compute_domain_pcas([source], max_count)
    ranks = [len(pca.variances) for pca in pcas]
    if min(ranks) < (n_components or 1):
        raise ValueError(
            f"n_components={n_components} exceeds the rank of the data: the source has rank "
            f"{ranks[0]} (n_samples={len(source)}) and the target rank {ranks[1]} "
            f"(n_samples={len(target)}), with n_features={source.X.shape[1]}. "
            "A domain of identical samples has rank 0."
        )
    # Negated, so that an unknown total variance (NaN) selects every component.
    count = n_components or 1 + max(
        np.count_nonzero(~(pca.variances.cumsum() >= variance_fraction * pca.total_variance))
        for pca in pcas
    )
    common_count = min(int(count), *ranks)
    return pcas[0].truncate(common_count), pcas[1].truncate(common_count)


def compute_domain_pcas(
    domains: Sequence[Domain], n_components: int | None = None
) -> list[PrincipalComponents]:
    """The weighted PCA of each domain."""

    def decompose(domain: Domain) -> PrincipalComponents:
        return compute_pca(domain.X, domain.normalized_weight, n_components)

    if get_thread_count() > MAX_CONCURRENT_THREADS:
        return list(map(decompose, domains))
    shapes = [domain.X.shape for domain in domains]
    return map_in_threads(decompose, domains, sum(max(shape) * min(shape) ** 2 for shape in shapes))


def compute_shrunk_pca(
    domain: Domain, reference: PrincipalComponents, pair: DomainPair, max_count: int
) -> PrincipalComponents:
    """The PCA of ``f C + (1 - f) C_reference``, for the covariance factor f of `pair`.

    C is the covariance of `domain`. Both enter through their `max_count` leading components.
    """
    factor = pair.estimate_covariance_factor()
    if factor == 0:
        return reference
    pca = compute_pca(domain.X, domain.normalized_weight, max_count)
    return _shrink_pca(pca, reference, factor, len(domain), pair, max_count)


def _shrink_pca(
    pca: PrincipalComponents,
    reference: PrincipalComponents,
    factor: float,
    sample_count: int,
    pair: DomainPair,
    max_count: int,
) -> PrincipalComponents:
    is_reliable = factor >= RELIABLE_FACTOR and sample_count > max_count
    if factor == 1 or (is_reliable and pair.shrinkage == "auto"):
        return pca
    terms = (factor, pca), (1 - factor, reference)
    root = np.hstack([term.components * np.sqrt(weight * term.variances) for weight, term in terms])
    components, stds, _ = np.linalg.svd(root, full_matrices=False)
    rank = np.count_nonzero(stds**2 > RANK_TOLERANCE * stds.max(initial=0) ** 2)
    total_variance = sum(weight * term.total_variance for weight, term in terms)
    shrunk = PrincipalComponents(
        pca.mean, stds**2, components * compute_signs(components), total_variance
    )
    return shrunk.truncate(min(int(rank), max_count))

"""Transfer by matching the kernel principal components of the two domains."""

from typing import Any, ClassVar

import numpy as np

from kta._utils.constraints import POSITIVE_INTEGER, Constraints
from kta.alignment.base import KPCAAdapter
from kta.alignment.kpca import KernelPCA
from kta.alignment.matching import EmbeddedSamples
from kta.base import Domain
from kta.kernels import Gamma, KernelName, Landmarks

EXTRA_TARGET_COMPONENTS = 3  # components of similar variance change order between domains


class KPCATL(KPCAAdapter):
    """Kernel PCA of each domain, with the components matched by MMD.

    With a source embedding Zs of l1 components and a target embedding Zt of l2 >= l1, it solves ::

        min over axes and signs of  MMD^2(Zs, Zt[:, axes] * signs)

    and trains `estimator` on Zs. The domains share no kernel, so the target may be rotated,
    reflected, translated or rescaled, and `adapt` accepts domains with different columns.

    Labeled target samples overrule an alignment that contradicts them, which resolves reflections
    of a symmetric embedding, and join the training set. Several dense sources are translated onto
    one another and then pooled. Integer weights differ from repetition, since the tests and the
    median bandwidths count each sample once.

    Parameters
    ----------
    estimator : estimator, default=None
        Trained on the source embedding. None is `SVM`.
    n_components : {"auto", "gap"} or int, default="auto"
        l1, unless a domain has a lower rank. "auto" is the smallest count, from 3 to 128, that
        predicts the source labels within half a point of the best, or 3 with no labels. "gap" is
        the thesis's rule: the count, up to 5, with the largest ratio of consecutive eigenvalues.
        Up to five components are matched exactly, and the others greedily.
    n_target_components : int, default=None
        l2. None is l1 + 3.
    matching : {"auto", "mmd"}, default="auto"
        "mmd" always takes the minimum MMD, as published, and often swaps the classes. If the
        columns match, "auto" projects the target on the source's components when a test finds at
        most a translation and a rescaling, and resolves near-ties by agreement with `SVMMMD`.
        It also ignores gross outliers, and uses the target labels.
    permute : bool, default=True
        Try the target's components in every order. False keeps their order, as in the thesis.
    class_shares : {"auto", "source", "estimate"}, array-like or dict, default="auto"
        The target's class priors, by which the source is reweighted before it is compared with the
        target. "source" is the published method. "auto" estimates them where the target is
        projected on the source's components, and is otherwise "source". Given priors and
        "estimate" also weight the source's PCA.
    kernel : {"rbf", "laplacian", "linear", "poly", "sigmoid"} or callable, default="rbf"
        The kernel of both PCAs.
    gamma : {"median", "gap"} or float, default="median"
        The kernel coefficient. "median" is computed within each domain. "gap" is the multiple of
        it, from 1/16 to 16, with the largest eigenvalue ratio.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1.0
        The constant term of the "poly" and "sigmoid" kernels.
    mmd_gamma : "median" or float, default="median"
        Of the RBF kernel in the MMD. The median is that of the source embedding.
    n_landmarks : "auto", int or None, default="auto"
        None is exact. "auto" chooses for each domain, as in `KernelPCA`. The default estimator
        gets the same value.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the tests of ``matching="auto"``.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
    classes_ : ndarray of shape (n_classes,)
    n_components_ : int
    gamma_, mmd_gamma_ : float
    n_landmarks_ : int or None
    source_pca_ : KernelPCA
    target_pca_ : KernelPCA or None
        None if ``x * target_scale_ + target_offset_`` is projected on the source's components.
    axes_, signs_ : ndarray of shape (n_components_,)
        The index and sign of the target component that matches each source component.
    matched_by_ : {"test", "mmd", "agreement", "labels"}
        What determined the match: the test, the minimum MMD, agreement with `SVMMMD`, or the
        labeled target samples.
    class_shares_ : ndarray of shape (n_source_classes,) or None
        The target class priors that were used, or None if the source has no classes.
    source_offsets_ : dict
        The vector subtracted from each source, by code. Empty if the sources were only pooled.
    mmd2_ : float
        The remaining biased MMD^2, on at most 2,000 samples of each domain.

    References
    ----------
    Chen (2018), PhD thesis, section 5.3.2.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, yt = kta.datasets.load_class_swap("iris2")
    >>> model = kta.KPCATL().adapt(Xs, ys, Xt)
    >>> model.score(Xt, yt) > 0.85
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KPCAAdapter._parameter_constraints,
        "n_target_components": [POSITIVE_INTEGER, None],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_components: int | str = "auto",
        n_target_components: int | None = None,
        matching: str = "auto",
        permute: bool = True,
        class_shares: Any = "auto",
        kernel: KernelName = "rbf",
        gamma: Gamma = "median",
        degree: int = 3,
        coef0: float = 1.0,
        mmd_gamma: Gamma = "median",
        n_landmarks: Landmarks = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_components = n_components
        self.n_target_components = n_target_components
        self.matching = matching
        self.permute = permute
        self.class_shares = class_shares
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.mmd_gamma = mmd_gamma
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.verbose = verbose

    def _fit_representation(self, source: Domain, target: Domain) -> np.ndarray:
        source_count, target_count = self.n_components, self.n_target_components
        if target_count and not isinstance(source_count, str) and target_count < source_count:
            raise ValueError(
                f"n_target_components={target_count} must be at least n_components={source_count}."
            )
        return super()._fit_representation(source, target)

    def _make_target_pca(self, source: EmbeddedSamples, target: Domain, gamma: float) -> KernelPCA:
        source_count = source.Z.shape[1]
        target_count = self.n_target_components or source_count + EXTRA_TARGET_COMPONENTS
        return self._make_pca(max(source_count, target_count), gamma)

"""The base classes of methods that learn a representation or sample weights for an estimator."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.multiclass import type_of_target

from kta._utils.arrays import SampleMatrix, stack_samples
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.missing import find_null_values
from kta._utils.sampling import select_sample_indices
from kta.base.class_priors import compute_training_weight
from kta.base.domains import Domain, check_sample_domain, get_source_mask, take_samples
from kta.base.meta_estimators import MetaAdapter
from kta.base.sample_weight import check_accepts_weights
from kta.base.stacking import merge_rows
from kta.kernels.bandwidth import MEDIAN_SAMPLE_COUNT, compute_median_gamma
from kta.stats.shrinkage import compute_effective_size
from kta.svm import SVM

# Relative to the mean weight. A weight of zero would drop its sample, which changes the
# estimator's bandwidth and can remove a class.
MIN_IMPORTANCE_WEIGHT = 1e-6


class SVMMetaAdapter(MetaAdapter):
    """A `MetaAdapter` whose default estimator is `SVM`."""

    def _get_estimator(self) -> Any:
        return SVM() if self.estimator is None else self.estimator


class RepresentationAdapter(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SVMMetaAdapter):
    """Maps both domains into one space, and trains the estimator there.

    Labeled target samples join the training set, mapped as target samples. A subclass implements
    `_fit_representation` and `_transform_domain`.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, _ = kta.datasets.load_class_swap("iris2")
    >>> model = kta.TCA(n_components=2).adapt(Xs, ys, Xt)
    >>> model.transform(Xt).shape, model.transform(Xs, sample_domain=1).shape
    ((100, 2), (100, 2))
    """

    @map_dask_blocks
    def transform(self, X: Any, *, sample_domain: Any = None, allow_source: bool = False) -> Any:
        """Map samples into the shared space.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        sample_domain : int or array-like of shape (n_samples,), default=None
            None means target samples. Pass a source's code for source samples.
        allow_source : bool, default=False
            Ignored; skada passes it.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        return self._transform_samples(X, sample_domain)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_domain: Any = None,
        sample_weight: Any = None,
        labeled_mask: Any = None,
    ) -> Any:
        """Fit, and map each sample as a sample of its own domain, in the caller's order.

        The parameters are those of `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        inputs = self._split_inputs(X, y, sample_domain, sample_weight, labeled_mask)
        if self.estimator is None and _is_continuous(inputs.y_source):
            self._fit_intermediate(inputs, "regressor")  # the default classifier cannot apply
        else:
            self._fit_inputs(inputs)
        return self._transform_samples(X, sample_domain)

    def _fit_representation(self, source: Domain, target: Domain) -> np.ndarray:
        """Fit the maps, and return the source's embedding. `source.y` may be None."""
        raise NotImplementedError

    def _transform_domain(self, X: SampleMatrix, *, source: bool) -> np.ndarray:
        """The embedding of validated samples, all of the target or all of the pooled source."""
        raise NotImplementedError

    def _transform_source(self, X: SampleMatrix, code: int) -> np.ndarray:
        """The embedding of samples of the source `code`. Override for a map per source."""
        return self._transform_domain(X, source=True)

    def _fit(self, source: Domain, target: Domain) -> None:
        features = self._fit_representation(source, target)
        self.n_features_out_ = features.shape[1]
        if source.y is None or self._is_intermediate:
            return
        estimator = self._configure_estimator(features, target)
        y, weight, labeled = source.y, source.weight, target.labeled
        if isinstance(estimator, SVM):  # another estimator may take no weights
            weight = compute_training_weight(source, getattr(self, "class_shares_", None))
        if labeled is not None and labeled.y is not None:
            features = stack_samples(features, self._transform_domain(labeled.X, source=False))
            y, weight = np.concatenate([y, labeled.y]), np.concatenate([weight, labeled.weight])
        self._fit_estimator(features, y, weight, estimator)

    def _configure_estimator(self, source_features: np.ndarray, target: Domain) -> Any:
        """The unfitted estimator, with an SVM's median bandwidth taken over both embeddings."""
        estimator = clone(self._get_estimator())
        if not has_median_bandwidth(estimator):
            return estimator
        target_features = self._transform_domain(_subsample_for_bandwidth(target.X), source=False)
        pooled = stack_samples(_subsample_for_bandwidth(source_features), target_features)
        return estimator.set_params(gamma=compute_median_gamma(pooled, estimator.kernel))

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def _transform_samples(self, X: Any, sample_domain: Any) -> np.ndarray:
        X = self._validate_samples(X)
        if sample_domain is None:
            return self._transform_domain(X, source=False)
        return self._transform_by_domain(X, sample_domain)

    def _transform_by_domain(self, X: SampleMatrix, sample_domain: Any) -> np.ndarray:
        """The embedding of validated samples, each by the map of its own domain."""
        codes = check_sample_domain(sample_domain, X.shape[0])
        get_source_mask(codes, X.shape[0])  # rejects several target codes
        # In order of appearance, so that contiguous domains are neither copied nor reordered.
        first_indices = np.sort(np.unique(codes, return_index=True)[1])
        masks = {code: codes == code for code in codes[first_indices].tolist()}
        parts = [
            self._transform_source(part, code)
            if code >= 0
            else self._transform_domain(part, source=False)
            for code, mask in masks.items()
            for part in [X if len(masks) == 1 else take_samples(X, mask)]
        ]
        return merge_rows(parts, list(masks.values()))


class WeightAdapter(SVMMetaAdapter):
    """Weights source samples by the ratio of the target's density to the source's.

    Labeled target samples join the training set with a ratio of 1. As an intermediate step of
    `kta.make_pipeline`, it passes the samples on unchanged and weights the later steps. A subclass
    implements `_fit_ratio` and `_predict_ratio`.

    Examples
    --------
    >>> import kta
    >>> Xs, ys, Xt, _ = kta.datasets.load_class_swap("iris2")
    >>> kta.KMM().adapt(Xs, None, Xt).predict_weights(Xt[:3]).shape
    (3,)
    """

    _preserves_features = True

    @map_dask_blocks
    def predict_weights(self, X: Any) -> np.ndarray:
        """Compute the density ratio of new samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._predict_ratio(self._validate_samples(X))

    def _fit_ratio(self, source: Domain, target: Domain) -> np.ndarray:
        """Fit the density ratio, and return it on the source samples. `source.y` may be None."""
        raise NotImplementedError

    def _predict_ratio(self, X: SampleMatrix) -> np.ndarray:
        """The density ratio of validated samples."""
        raise NotImplementedError

    def _fit(self, source: Domain, target: Domain) -> None:
        trains_estimator = source.y is not None and not self._is_intermediate
        if trains_estimator:
            check_accepts_weights(self._get_estimator(), type(self).__name__)
        ratio = self._fit_ratio(source, target)
        weight = ratio * source.weight
        self.weights_ = source.expand_to_input(ratio)
        self.effective_sample_size_ = compute_effective_size(weight)
        if trains_estimator:
            training = Domain(source.X, self._apply_ratio(ratio, source.weight), source.y)
            training = training.append_labeled(target)
            assert training.y is not None
            self._fit_estimator(training.X, training.y, training.weight)

    def _apply_ratio(self, ratio: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The training weights of source samples that have these ratios and prior weights."""
        return weight * np.maximum(ratio, MIN_IMPORTANCE_WEIGHT * np.average(ratio, weights=weight))


def has_median_bandwidth(estimator: Any) -> bool:
    """Whether `estimator` is an `SVM` whose gamma is left to the median heuristic."""
    is_median = isinstance(estimator, SVM) and estimator.gamma == "median"
    return is_median and estimator.kernel in ("rbf", "laplacian")


def _subsample_for_bandwidth(X: SampleMatrix) -> SampleMatrix:
    """One domain's half of the samples that the median heuristic uses."""
    size = MEDIAN_SAMPLE_COUNT // 2
    return X if X.shape[0] <= size else X[select_sample_indices(X, size)]


def _is_continuous(y: Any) -> bool:
    if y is None or find_null_values(y).any():
        return False
    return type_of_target(y.tolist()).startswith("continuous")

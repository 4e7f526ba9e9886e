"""What `AutoAdapter` and `AutoRegressor` share: raw input, the source model, and prediction."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kta._solvers.cross_fitting import Supervision
from kta._utils.arrays import SampleMatrix, is_distributed, iter_chunks
from kta._utils.constraints import ESTIMATOR, N_LANDMARKS, RANDOM_STATE, Constraints
from kta._utils.lazy_prediction import map_dask_blocks
from kta._utils.progress import ProgressCallback, show_progress
from kta._utils.threads import limit_blas_threads
from kta._utils.validation import check_distributed_pair, check_memory
from kta.auto.dask_input import check_dask_tables, gather_subsample
from kta.auto.features import MAX_DENSE_FEATURES
from kta.auto.predictors import Batch, Predictor
from kta.auto.preparation import PreparedData, prepare_data
from kta.auto.source_model import SourceMembers, fit_default_members, fit_user_member, stack_members
from kta.auto.source_weights import weigh_sources
from kta.auto.table_shift import MAX_CATEGORIES, detect_table_shift, read_table_pair
from kta.auto.tasks import run_tasks
from kta.base import Adapter, Domain, take_samples
from kta.base.adapter import FitInputs
from kta.base.frames import check_no_label_column
from kta.base.sample_weight import find_weight_parameter
from kta.base.stacking import to_indexable
from kta.preprocessing import TableEncoder
from kta.preprocessing.table_reading import TableContents, extend_categories

MAX_EXACT_SAMPLES = 20_000
# Up to here float64 prediction is nearly free, and a result does not depend on its batch.
MAX_FLOAT64_FEATURES = 128
OUTPUTS_PER_CLASS = 32  # about how many arrays of outputs a batch holds


class Problem(NamedTuple):
    """The validated input, and the kind of shift that `diagnose` would report."""

    source: Domain
    target: Domain
    tables: list[Any]  # both domains as `estimator` receives them, or None twice
    detect_shift: Callable[[], str]  # cached
    progress: ProgressCallback

    @property
    def shift(self) -> str:
        return self.detect_shift()


class AutoEstimator(Adapter):
    """The base class of the Auto estimators. A subclass implements `_fit_problem`."""

    _handles_target_labels = True
    _allows_missing_labels = True
    _parameter_constraints: ClassVar[Constraints] = {
        "estimator": ESTIMATOR,
        "n_landmarks": N_LANDMARKS,
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    estimator: Any
    n_landmarks: Any
    random_state: Any
    verbose: bool
    predictor_: Predictor
    scale_: np.ndarray | None
    findings_: dict[str, Any]

    def _fit_inputs(self, inputs: FitInputs) -> Self:
        with self._atomic_fit() as model:
            X_source, X_target = check_dask_tables(
                (inputs.X_source, inputs.X_target),
                (inputs.source_name, inputs.target_name),
                must_gather=model.estimator is not None,
            )
            inputs = replace(inputs, X_source=X_source, X_target=X_target)
            encoded_inputs, contents = model._encode_inputs(inputs)
            source, target = model._validate_inputs(encoded_inputs)
            sample_count = len(source) + len(target)
            if model.n_landmarks is None:
                check_memory(
                    8 * sample_count**2,
                    f"With n_landmarks=None, an exact fit to {sample_count:,} rows",
                    'Use n_landmarks="auto".',
                    limit=8 * MAX_EXACT_SAMPLES**2,
                )
            tables = [
                None if model.estimator is None else model._align_table(table, domain.mask)
                for table, domain in [(inputs.X_source, source), (inputs.X_target, target)]
            ]
            progress_bar = show_progress(model.verbose, type(model).__name__, sample_count)
            with progress_bar as progress, limit_blas_threads():
                detect = cache(partial(model._detect_shift, inputs, contents, source, target))
                if contents is None:  # one step at a time gathers samples
                    detect()
                model._fit_problem(Problem(source, target, tables, detect, progress))
        return self

    def _fit_problem(self, problem: Problem) -> None:
        raise NotImplementedError

    def _detect_shift(
        self, inputs: FitInputs, contents: TableContents | None, source: Domain, target: Domain
    ) -> str:
        """The verdict of `diagnose`, which reads the raw tables and no weight."""
        labels = source.encoded_labels if is_classifier(self) else None
        source_mask = source.mask
        if inputs.source_weight is None:  # only missing labels were dropped, and those rows count
            source_mask = None
            labels = None if labels is None else source.expand_to_input(labels + 1) - 1
        if contents is not None and source_mask is None and target.mask is None:
            contents = extend_categories(contents, MAX_CATEGORIES)
        else:  # a sample of weight 0 has no part in the types of the columns
            contents = read_table_pair(
                _select_rows(inputs.X_source, source_mask),
                _select_rows(inputs.X_target, target.mask),
                (inputs.source_name, inputs.target_name),
            )
        detection = detect_table_shift(contents, labels, random_state=self.random_state).detection
        self.residual_pvalue_ = detection.residual_pvalue
        return detection.shift

    def _weigh_sources(self, problem: Problem) -> tuple[Problem, np.ndarray]:
        """The problem without the sources of weight 0, and the weight of each sample's source."""
        source, labeled = problem.source, problem.target.labeled
        self.source_weights_ = {}
        if source.domain_codes is None or source.domain_names is None:
            return problem, np.ones(len(source))
        y = np.concatenate([d.y for d in (source, labeled) if d is not None and d.y is not None])
        targets = self._encode_targets(y)
        codes, weights = weigh_sources(
            source.X,
            targets[: len(source)],
            source.domain_codes,
            problem.target.X,
            self.encoder_.indicator_mask_,
            None if labeled is None else (labeled.X, targets[len(source) :]),
        )
        names = [source.domain_names[code] for code in codes.tolist()]
        self.source_weights_ = dict(zip(names, weights.tolist(), strict=True))
        weight = weights[np.searchsorted(codes, source.domain_codes)]
        if self.estimator is not None and find_weight_parameter(self.estimator) is None:
            weight = 1.0 * (weight > 0)
        mask = weight > 0
        if is_classifier(self):  # a class that only dropped sources have keeps its samples
            mask |= ~np.isin(source.encoded_labels, source.encoded_labels[mask])
        if mask.all():
            return problem, np.where(weight > 0, weight, 1)
        table = None if self.estimator is None else take_samples(problem.tables[0], mask)
        problem = problem._replace(source=source.subset(mask), tables=[table, problem.tables[1]])
        return problem, np.where(weight > 0, weight, 1)[mask]

    def _encode_targets(self, y: np.ndarray) -> np.ndarray:
        """Labels as a matrix: one-hot over `classes_`, or standardized numbers."""
        raise NotImplementedError

    def _fit_source_model(
        self, problem: Problem, supervision: Supervision, standardization: np.ndarray | None = None
    ) -> tuple[PreparedData, Predictor]:
        source, target, tables, detect_shift, progress = problem
        is_indicator = self.encoder_.indicator_mask_
        has_categories = self.encoder_.schema_ is not None and bool(is_indicator.any())

        def prepare_and_fit() -> tuple[PreparedData, SourceMembers | None]:
            data = prepare_data(source.X, supervision, target, is_indicator, tables, has_categories)
            if self.estimator is not None:  # the caller's code runs on the caller's thread
                return data, None
            return data, fit_default_members(
                data, source.X, supervision, self.n_landmarks, progress
            )

        shift, (data, fit) = run_tasks(len(source) + len(target), detect_shift, prepare_and_fit)
        if fit is None:
            fit = fit_user_member(data, self.estimator, tables[0], source, standardization)
        stack = stack_members(data, list(fit.members.values()), shift == "features")
        self.scaling_, self.estimator_ = data.source.scaling, fit.estimator
        self.member_weights_ = dict(zip(fit.members, stack["weights"].tolist(), strict=True))
        self.n_landmarks_ = fit.n_landmarks
        if source.X.shape[1] <= MAX_FLOAT64_FEATURES:
            self.scaling_ = self.scaling_ | {"use_float32": False}
        scale = self.scaling_["scale"]
        assert scale is not None
        self.scale_, self.gamma_ = scale, fit.gamma
        if not data.is_standardized:  # report the kernel in the caller's units
            self.scale_, self.gamma_ = None, fit.gamma and fit.gamma * float(scale.max()) ** 2
        return data, stack

    def _encode_inputs(self, inputs: FitInputs) -> tuple[FitInputs, TableContents | None]:
        """The inputs with encoded tables, and the tables as read, unless they are distributed."""
        if self.estimator is None:  # the caller's own pipeline may drop the column
            check_no_label_column(inputs.X_source, inputs.y_source, inputs.source_name)
        self.encoder_ = encoder = TableEncoder(scale=False)
        tables, names = (inputs.X_source, inputs.X_target), (inputs.source_name, inputs.target_name)
        contents: TableContents | None
        source_sample, target_sample = map(gather_subsample, tables)
        (source, target), contents = encoder._fit_pair(source_sample, target_sample, names)
        if any(map(is_distributed, tables)):
            source, target = (
                X.transform_rows(partial(encoder.encode, name=name)) if is_distributed(X) else part
                for X, name, part in zip(tables, names, (source, target), strict=True)
            )
            (source, target), contents = check_distributed_pair(source, target, names), None
        self.n_features_in_ = encoder.n_features_in_
        if hasattr(encoder, "feature_names_in_"):
            self.feature_names_in_ = encoder.feature_names_in_
        return replace(inputs, X_source=source, X_target=target), contents

    def _check_domains(
        self, source: Any, target: Any, names: tuple[str, str]
    ) -> tuple[SampleMatrix, SampleMatrix]:
        return source, target  # `_encode_inputs` has validated them

    def _align_table(self, table: Any, mask: np.ndarray | None = None) -> Any:
        """The caller's table with the source's columns, for `estimator`."""
        return self.encoder_.align_columns(_select_rows(to_indexable(table, "X"), mask))

    def _iter_batches(self, X: Any) -> Iterator[Batch]:
        """Encode the caller's samples, and yield them in batches of bounded memory."""
        if "predictor_" not in vars(self):
            check_is_fitted(self, "predictor_")
        encoded = self.encoder_.encode(X)
        table = None if self.estimator_ is None else self._align_table(X)
        dense_width = min(encoded.shape[1], MAX_DENSE_FEATURES)
        for rows, chunk in iter_chunks(
            encoded, dense_width + OUTPUTS_PER_CLASS * self._output_count
        ):
            is_whole = table is None or chunk.shape[0] == encoded.shape[0]
            indices = np.arange(rows.start, rows.stop)
            yield Batch(chunk, self.scaling_, table if is_whole else take_samples(table, indices))

    @map_dask_blocks
    def _predict_outputs(self, X: Any) -> np.ndarray:
        return np.vstack([batch.predict(self.predictor_) for batch in self._iter_batches(X)])

    @property
    def _output_count(self) -> int:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags


def _select_rows(table: Any, mask: np.ndarray | None) -> Any:
    return (
        table
        if mask is None
        else take_samples(table if is_distributed(table) else to_indexable(table, "X"), mask)
    )

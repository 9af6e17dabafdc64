"""Collect plot data in one pass over a table. No other plot module reads fitted state."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.latent import compute_residuals
from adframe._criteria.leverage import Leverage, compute_textbook_threshold
from adframe._criteria.statistics.scatter_matrix import FLOOR_VARIANCE
from adframe._criteria.statistics.whitening import compute_form_contributions
from adframe._domain import ApplicabilityDomain, get_fitted_state
from adframe._features import Chunk
from adframe._features.encoding import encode_valid_rows
from adframe._gate.rendering import FeatureComparison, build_comparisons
from adframe._gate.summary import PlotSample, Summary
from adframe._gate.summary_builder import build_reference_sample, build_scored_sample
from adframe._messages import Parameter
from adframe._scoring.output_columns import build_output_frame
from adframe._scoring.scorer import ExactRows, score_chunk
from adframe._scoring.tasks import collect_paired_values, resolve_input_columns
from adframe._state.domain_state import DomainState
from adframe._tables import ChunkTask, TableAdapter, open_table
from adframe._tables.base import LocalTableAdapter
from adframe.errors import InputError
from adframe.plot._downsampling import CONSTANT_PREFIX, PointCloud, Scales
lazy from adframe._reliability import ReliabilityModel
lazy from adframe._reliability.model_state import InvalidRowPolicy, annotate_predictions

type Projection = Callable[[PlotSample], tuple[Array, Array]]  # Returns x and y. Must be picklable.

_DATA = Parameter("data")
_MAX_TRAINING_SPECTRA = 500


def validate_domain(domain: object) -> ApplicabilityDomain:
    if not isinstance(domain, ApplicabilityDomain):
        raise InputError(
            t"{Parameter('domain')} must be a fitted ApplicabilityDomain, got "
            t"{type(domain).__name__}. For a ReliabilityModel, pass its domain_."
        )
    return domain


@dataclass(frozen=True)
class PlotInput:
    """A domain with an optional table, or a summary, which contains samples of both."""

    source: ApplicabilityDomain | Summary
    data: Any

    def __post_init__(self) -> None:
        if not isinstance(self.source, Summary):
            validate_domain(self.source)
        elif self.data is not None:
            raise InputError(t"{_DATA} must be None for a Summary, which contains its batch.")

    @cached_property
    def training_sample(self) -> PlotSample:
        if isinstance(self.source, Summary):
            return self.source.reference_sample
        return build_reference_sample(get_fitted_state(self.source))

    def collect_batch(self, projection: Projection, scales: Scales) -> PointCloud:
        source, project = self.source, partial(project_sample, projection, scales)
        if isinstance(source, Summary):
            cloud = project(source.batch_sample)
            if len(source.batch_sample.scores) < source.n_rows - source.by_status["unknown"]:
                # The worst rows get weight 0, because they would bias a histogram.
                worst = project(source.worst_sample)
                points = worst.points.with_columns(pl.col("weight") * 0)
                cloud = cloud.merge_points(replace(worst, points=points))
            row_counts = Counter(source.by_status)
            if source._constant_rows is not None:
                for name, count in source._constant_rows.counts.items():
                    row_counts.update({CONSTANT_PREFIX + name: count, "outside": -count})
            return replace(cloud, row_counts=row_counts)
        if self.data is None:
            sample = self.training_sample
            return project(PlotSample(sample.scores[:0], sample.features[:0]))
        state, table = get_fitted_state(source), open_table(self.data)
        task = partial(_project_chunk, project, source.n_jobs)
        chunk_task = ChunkTask(state, task, resolve_input_columns(state, table))
        return table.reduce_chunks(chunk_task, PointCloud.merge_points)


def project_sample(projection: Projection, scales: Scales, sample: PlotSample) -> PointCloud:
    categories = sample.scores["ad_status"].cast(pl.String)
    if sample.constant_features is not None:
        categories = (CONSTANT_PREFIX + sample.constant_features).fill_null(categories)
    return PointCloud.from_arrays(*projection(sample), categories, scales)


def _project_chunk(
    project: Callable[[PlotSample], PointCloud],
    n_jobs: int | None,
    state: DomainState,
    chunk: Chunk,
) -> PointCloud:
    def project_rows(rows: Chunk) -> PointCloud:
        sample = build_scored_sample(state, rows)
        cloud = project(sample)
        cloud.row_counts["unknown"] = len(rows) - len(sample.scores)
        return cloud

    return reduce(PointCloud.merge_points, state.map_slices(project_rows, chunk, n_jobs))


class ExplainedRow(NamedTuple):
    chunk: Chunk
    features: list[FeatureComparison]
    criterion: str | None
    scores: dict[str, Any]  # the output columns
    id: Any


def explain_row(domain: ApplicabilityDomain, data: Any, row_index: int, top: int) -> ExplainedRow:
    """Read one row of `data`, and list its `top` features."""
    state, table, offset = get_fitted_state(validate_domain(domain)), open_table(data), 0
    for chunk in _iterate_chunks(table, resolve_input_columns(state, table, with_id=True)):
        if row_index < offset + len(chunk):
            row = chunk[row_index - offset : row_index - offset + 1]
            frame, ids = domain.explain(row, top), state.schema.get_ids(row)
            scores = build_output_frame(state, score_chunk(state, row, ExactRows.ALL))
            features, row_id = build_comparisons(frame), None if ids is None else ids[0]
            criterion = frame["criterion"][0]
            return ExplainedRow(row, features, criterion, scores.row(0, named=True), row_id)
        offset += len(chunk)
    raise InputError(t"{Parameter('row', row_index)} is out of range: {_DATA} has {offset:,} rows.")


class ResidualSpectra(NamedTuple):
    names: list[str]  # of the numeric features
    residuals: Array  # of the valid rows
    top_features: Array  # the index of each valid row's largest contribution to Q
    training_residuals: Array


def compute_residual_spectra(domain: ApplicabilityDomain, chunk: Chunk) -> ResidualSpectra:
    state = get_fitted_state(domain)
    if (fitted := state.get_latent_criterion("q")) is None:
        raise InputError(
            t"A residual spectrum requires PCA or PLS. Add one to {Parameter('extra_criteria')}."
        )
    step = -(-len(state.sample_rows) // _MAX_TRAINING_SPECTRA)
    training = state.index.take_rows(state.sample_rows[::step])
    block, _ = encode_valid_rows(state.schema, chunk)
    return ResidualSpectra(
        state.schema.feature_names[: state.schema.numeric_count],
        compute_residuals(fitted.arrays, block),
        np.asarray(fitted.criterion.contributions(fitted.arrays, block)).argmax(axis=1),
        compute_residuals(fitted.arrays, training),
    )


def _iterate_chunks(table: TableAdapter, columns: Sequence[str]) -> Iterator[Chunk]:
    if isinstance(table, LocalTableAdapter):
        yield from table.iterate_chunks(columns)
        return
    data = table.data if table.is_positional else table.data[list(columns)]
    for index in range(data.numblocks[0] if table.is_positional else data.npartitions):
        yield from _iterate_chunks(open_table(data.partitions[index].compute()), columns)


def get_williams_threshold(domain: ApplicabilityDomain) -> float | None:
    """Return the leverage threshold, with 3(p + 1)/n in place of an adaptive one."""
    for criterion, arrays, threshold in get_fitted_state(validate_domain(domain)).fitted_criteria:
        if isinstance(criterion, Leverage):
            is_adaptive = criterion.limit == "adaptive"
            return compute_textbook_threshold(arrays) if is_adaptive else threshold
    return None


def label_constant_rows(
    domain: ApplicabilityDomain, leverages: Array, categories: pl.Series
) -> tuple[Array, pl.Series]:
    """Decode the negative `leverages` of `collect_residuals` into a value and a category."""
    rows = np.flatnonzero(leverages < 0)
    names = pl.Series(get_fitted_state(domain).schema.feature_names)
    labels = CONSTANT_PREFIX + names[(-1 - leverages[rows]).astype(np.int64)]
    return np.where(leverages < 0, 1 / FLOOR_VARIANCE, leverages), categories.scatter(rows, labels)


def collect_residuals(
    domain: ApplicabilityDomain, data: Any, residuals: Any
) -> tuple[Array, Array, int]:
    """Return the leverages and residuals of the valid rows, and the count of invalid rows.

    Where the variance floor sets a leverage, it is replaced by ``-1 - index`` of the feature.
    """
    state, parameter = get_fitted_state(domain), Parameter("residuals", residuals)
    leverages, values = collect_paired_values(
        state, data, _compute_leverages, parameter, domain.n_jobs
    )
    is_valid = ~np.isnan(leverages) & np.isfinite(values)
    return leverages[is_valid], values[is_valid], int((~is_valid).sum())


def _compute_leverages(state: DomainState, chunk: Chunk) -> Array:
    """Return the leverages without a neighbor search. An invalid row has NaN."""
    block, valid_indices = encode_valid_rows(state.schema, chunk)
    fitted_criterion = next(item for item in state.fitted_criteria if item.name == "leverage")
    leverages = np.full(len(chunk), np.nan)
    if len(block):
        values = fitted_criterion.criterion.values(fitted_criterion.arrays, block)
        indices = slice(None) if valid_indices is None else valid_indices
        values = np.where(values >= 0, values, np.inf)
        if len(rows := np.flatnonzero(values >= 1 / FLOOR_VARIANCE)):
            features = compute_form_contributions(fitted_criterion.arrays, block[rows]).argmax(
                axis=1
            )
            is_constant = np.isin(features, fitted_criterion.arrays["constant_columns"])
            values[rows[is_constant]] = -1 - features[is_constant]
        leverages[indices] = values
    return leverages


def get_holdout_labels(model: ReliabilityModel) -> Array | None:
    holdout = get_fitted_state(model).held_out
    return None if holdout is None else holdout.rows.y_true


def has_conformal_intervals(model: ReliabilityModel) -> bool:
    return get_fitted_state(model).postprocessor.alpha is not None


def reduce_predictions[T](
    model: ReliabilityModel,
    table: TableAdapter,
    map_rows: Callable[[pl.DataFrame], T],
    merge_results: Callable[[T, T], T],
    name_column: str | None = None,
) -> T:
    """Apply `map_rows` to the predictions for each chunk of `table`, and merge the results.

    `map_rows` receives the columns x (score or prediction), low, high, y (``ood_score``),
    category, name (null unless `table` has `name_column`) and, for multiclass models, class.
    """
    state = get_fitted_state(model)
    name_column = (
        name_column if name_column in table.column_names and not table.is_positional else None
    )
    columns = dict.fromkeys([*state.features.resolve_columns(table), *filter(None, [name_column])])
    task = partial(_predict_chunk, map_rows, name_column, model.n_jobs)
    return table.reduce_chunks(ChunkTask(state, task, list(columns)), merge_results)


def _predict_chunk(
    map_rows: Callable[..., Any], column: str | None, n_jobs: int | None, state: Any, chunk: Chunk
) -> Any:
    frame = annotate_predictions(InvalidRowPolicy.MARK, "", n_jobs, state, chunk)
    category = pl.col("ad_status")
    aliases = {"x": "prediction", "low": "conformal_low", "high": "conformal_high"}
    if "score" in frame.columns:
        unreliable = category.replace("inside", "inside, not reliable")
        category = pl.when("reliable").then(pl.lit("reliable")).otherwise(unreliable)
        aliases = {"x": "score", "low": "ci_low", "high": "ci_high"}
    if state.target.task == "multiclass":
        aliases["class"] = "prediction"
    rows = frame.select(**aliases, y="ood_score", category=category)
    return map_rows(rows.with_columns(name=None if column is None else chunk[column]))

"""The public estimator."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self, overload

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.base import Criterion
from adframe._domain.base_estimator import BaseEstimator, get_fitted_state
from adframe._features.column import Column
from adframe._features.selection import Selection
from adframe._fitting.column_roles import resolve_column_roles
from adframe._fitting.pipeline import fit_domain_state
from adframe._fitting.schema_learning import MissingPolicy
from adframe._formatting import format_names
from adframe._gate.batch_keys import Period, resolve_batch_key
from adframe._gate.history_builder import attach_history, get_history
from adframe._gate.monitoring import summarize_batches
from adframe._gate.policy import GatePolicy, Names, Tolerance
from adframe._gate.summary import Summary
from adframe._gate.validation import quarantine_table, summarize_table, validate_table
from adframe._messages import Parameter
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._scoring.attribution import explain_rows, list_neighbors
from adframe._scoring.error_profile import ErrorProfile, build_error_profile
from adframe._scoring.local_density import count_table_neighbors
from adframe._scoring.output_columns import build_annotation_task, build_in_domain_task
from adframe._scoring.records import build_output_record, compute_record_scores
from adframe._scoring.scorer import ExactRows
from adframe._scoring.tasks import (
    ADResult,
    collect_long_table,
    collect_score_arrays,
    evaluate_table,
    resolve_input_columns,
)
from adframe._scoring.training_frame import scan_reference
from adframe._serialization.criteria_format import CustomCriteria
from adframe._serialization.domain_format import describe_parameters
from adframe._serialization.domain_io import (
    attach_storage_options,
    load_domain,
    resolve_store,
    save_domain,
    store_domain,
)
from adframe._state.domain_state import DomainState
from adframe._state.parameters import DomainParameters, normalize_criteria, normalize_weights
from adframe._storage.archive import LocationOrFile
from adframe._storage.cleanup import protect_new_segments
from adframe._storage.paths import Location, add_storage_options
from adframe._tables import build_expression, open_table
from adframe._validation import validate_choice, validate_count
from adframe.errors import InputError
lazy from adframe._tables.split_output import OutputOptions, parse_partition_columns


class ApplicabilityDomain(BaseEstimator[DomainState]):
    """The region of feature space that a model's training data covers.

    A row is inside when it passes every criterion: by default, leverage and kNN distance.

    Args:
        leverage_threshold: ``"auto"`` for 3(p+1)/n; ``"adaptive"``, which raises that to accept
            well-supported rows; a number; or None to disable leverage.
        knn_k: The number of neighbors in the mean distance.
        knn_threshold: ``"auto"`` for a percentile of the leave-one-out distances,
            ``"mean_std"``, ``"tukey"``, a number, or None to disable kNN.
        knn_percentile: The percentile of ``"auto"``.
        knn_z: The z of ``"mean_std"``: mean + z·sd.
        scale: ``"standard"`` (mean and sd), ``"robust"`` (median and IQR), or None for raw values.
        weights: Each column's importance, which multiplies the scaled column in distances.
        metric: ``"euclidean"``, ``"manhattan"``, ``"cosine"`` or ``"tanimoto"``. The last two
            use raw values, and disable leverage unless its threshold is a number. ``"auto"`` is
            Tanimoto for packed bits or at least 128 features of 0 and 1, else Euclidean.
        leverage_intercept: Add a column of ones, as R's ``hatvalues`` does.
        extra_criteria: Additional criteria, such as ``[Range(), PCA()]``.
        coverage: Set all thresholds so that this fraction of in-distribution rows is inside.
        borderline: Up to an ``ood_score`` of 1 plus this, a row is ``borderline``.
        calibration_rows: The number of training rows that get leave-one-out scores; None for all.
        random_state: The seed for sampling those rows.
        n_jobs: The thread count; None for the size of Polars' thread pool.

    >>> import polars as pl, adframe as adf
    >>> train = pl.DataFrame({"logp": [1.0, 1.5, 2.0, 2.5, 3.0], "mw": [210, 190, 250, 230, 300]})
    >>> domain = adf.ApplicabilityDomain().fit(train)
    >>> new = pl.DataFrame({"logp": [2.1, 9.0], "mw": [240, 240]})
    >>> domain.annotate(new)["ad_status"].to_list()
    ['inside', 'outside']
    >>> new.filter(domain.contains())["logp"].to_list()
    [2.1]
    """

    _options: DomainParameters

    def __init__(  # noqa: PLR0913
        self,
        leverage_threshold: Literal["adaptive", "auto"] | float | None = "adaptive",
        knn_k: int = 1,
        knn_threshold: Literal["auto", "percentile", "mean_std", "tukey"] | float | None = "auto",
        knn_percentile: float = 95.0,
        knn_z: float = 3.0,
        *,
        scale: Literal["standard", "robust"] | None = "standard",
        weights: Mapping[str, float] | None = None,
        metric: Literal["auto", "euclidean", "manhattan", "cosine", "tanimoto"] = "auto",
        leverage_intercept: bool = False,
        extra_criteria: Sequence[Criterion] = (),
        coverage: float | None = None,
        borderline: float = 0.25,
        calibration_rows: int | None = 100_000,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.leverage_threshold = leverage_threshold
        self.knn_k = knn_k
        self.knn_threshold = knn_threshold
        self.knn_percentile = knn_percentile
        self.knn_z = knn_z
        self.scale = scale
        self.weights = weights
        self.metric = metric
        self.leverage_intercept = leverage_intercept
        self.extra_criteria = extra_criteria
        self.coverage = coverage
        self.borderline = borderline
        self.calibration_rows = calibration_rows
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(  # noqa: PLR0913
        self,
        data: Any,
        y: Any = None,
        *,
        features: Selection | None = None,
        exclude: Selection = (),
        categorical: Selection = (),
        id: str | None = None,
        groups: Any = None,
        batch: str | Sequence[str] | None = None,
        every: Period | None = None,
        missing: MissingPolicy = "learn",
        allow_unseen: Selection = (),
        store: Location | None = None,
        storage_options: Mapping[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Fit the domain on training rows, which may exceed the available memory.

        Args:
            data: Any supported table. A lazy table or a stream is read once.
            y: The target of :class:`PLS`, as a column name or an array. Other criteria ignore it.
                A column that it names is not a feature.
            features: Names or Polars selectors. None selects all that have no other role.
            exclude: Columns that are not features.
            categorical: Columns whose values are levels, in addition to enum and category columns.
            id: A column that identifies the rows in results.
            groups: One or more columns, a label per row, or scikit-learn (train, test) splits.
                Leave-one-out scores exclude the row's entire group.
            batch: The column that identifies past batches, from which the gate learns its limits.
                New tables need not have it. None learns from blocks of consecutive rows.
            every: The period of a batch, such as ``"1d"``, if `batch` is a time column.
            missing: ``"learn"`` accepts nulls in each feature that has at least 5, and drops the
                rows with any other null, NaN or infinity. ``"drop"`` drops all rows that have one,
                and ``"raise"`` raises.
            allow_unseen: Categorical features in which an unseen level is only a mismatch.
            store: The path at which to save the domain and memory-map its training rows. On Dask,
                a directory.
            storage_options: fsspec options, if `store` is a URL.
            progress: Whether to show a progress bar. None shows one for a long fit on a terminal.

        Returns:
            This estimator.

        Raises:
            InputError: If a parameter or `data` is invalid. The previous fit is retained.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.n_samples_fit_
            4
        """
        arguments = self.get_params()
        arguments["extra_criteria"] = normalize_criteria(self.extra_criteria)
        arguments["weights"] = normalize_weights(self.weights)
        parameters = DomainParameters(**copy.deepcopy(arguments))
        validate_choice("missing", missing, ("learn", "raise", "drop"))
        table, path = open_table(data), resolve_store(store, storage_options)
        has_batches = batch is not None or every is not None
        batch_key = resolve_batch_key(table, "batch", batch, every) if has_batches else None
        roles = resolve_column_roles(
            table,
            y,
            features,
            exclude,
            categorical,
            id,
            groups,
            allow_unseen,
            batch_key,
            parameters.extra_criteria,
        )
        with protect_new_segments(path if table.is_distributed else None):
            state = fit_domain_state(
                table, roles, parameters, missing=missing, store=path, progress=progress
            )
            if path is not None:
                state = store_domain(path, parameters, state)
        self._options, self._state = parameters, state
        return self

    def predict(self, data: Any) -> Array:
        """Test whether each row is inside the domain.

        Args:
            data: Any supported table.

        Returns:
            A boolean array.

        Raises:
            InputError: If `data` does not match the fitted schema, or has an invalid row.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.predict([[1.5], [9.0]]).tolist()
            [True, False]
        """
        return collect_score_arrays(get_fitted_state(self), data, ExactRows.NONE, self.n_jobs)[0]

    def evaluate(self, data: Any) -> ADResult:
        """Compute the leverage and kNN distance of each row.

        Args:
            data: Any supported table.

        Returns:
            Arrays of the values, and of whether each is within its threshold.

        Raises:
            InputError: If `data` does not match the fitted schema, or has an invalid row.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.evaluate([[1.5], [9.0]]).knn_ok.tolist()
            [True, False]
        """
        return evaluate_table(get_fitted_state(self), data, self.n_jobs)

    @overload
    def annotate(self, data: Array | Sequence[Any], *, prefix: str = "") -> pl.DataFrame: ...
    @overload
    def annotate[TableT](self, data: TableT, *, prefix: str = "") -> TableT: ...
    def annotate(self, data: Any, *, prefix: str = "") -> Any:
        """Append the output columns. An invalid row has the status ``unknown``.

        Args:
            data: Any supported table.
            prefix: A prefix for the name of each output column.

        Returns:
            A table of the same type, which is lazy if `data` is. An array gives a Polars
            DataFrame; an Arrow dataset or stream gives a ``RecordBatchReader``.

        Raises:
            InputError: If `data` does not match the fitted schema, or has an output column name.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.annotate([[1.5], [9.0], [None]])["ad_status"].to_list()
            ['inside', 'outside', 'unknown']
        """
        state, table = get_fitted_state(self), open_table(data)
        columns = resolve_input_columns(state, table)
        task = build_annotation_task(state, columns, ExactRows.ALL, prefix, self.n_jobs)
        return table.append_columns(task)

    def score_record(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Score one row, with less overhead than :meth:`annotate`.

        Args:
            record: The value of each feature column, by name. None is a null.

        Returns:
            The output columns as valid JSON values, in which infinity is the largest float.

        Raises:
            InputError: If `record` lacks a feature, or has a value of the wrong type.

        Examples:
            >>> import adframe as adf, polars as pl
            >>> domain = adf.ApplicabilityDomain().fit(pl.DataFrame({"x": [0.0, 1.0, 2.0, 3.0]}))
            >>> domain.score_record({"x": 9.0})["ad_status"]
            'outside'
        """
        state = get_fitted_state(self)
        return build_output_record(state, compute_record_scores(state, record))

    def expr(self, *, prefix: str = "") -> pl.Expr:
        """Build a Polars expression for the output columns of :meth:`annotate`.

        Args:
            prefix: A prefix for the name of each output column.

        Returns:
            A struct expression named ``ad``.

        Raises:
            NotFittedError: If the domain is not fitted.

        Examples:
            >>> import adframe as adf, polars as pl
            >>> domain = adf.ApplicabilityDomain().fit(pl.DataFrame({"x": [0.0, 1.0, 2.0, 3.0]}))
            >>> pl.DataFrame({"x": [9.0]}).select(domain.expr()).item()["ad_status"]
            'outside'
        """
        state = get_fitted_state(self)
        columns = state.schema.column_names
        task = build_annotation_task(state, columns, ExactRows.ALL, prefix, self.n_jobs)
        return build_expression(task)

    def contains(self) -> pl.Expr:
        """Build a Polars expression that tests whether each row is inside the domain.

        It is faster than :meth:`expr`, because the neighbor search can terminate early.

        Returns:
            A boolean expression named ``in_domain``, which is never null.

        Raises:
            NotFittedError: If the domain is not fitted.

        Examples:
            >>> import adframe as adf, polars as pl
            >>> domain = adf.ApplicabilityDomain().fit(pl.DataFrame({"x": [0.0, 1.0, 2.0, 3.0]}))
            >>> pl.DataFrame({"x": [1.5, 9.0]}).filter(domain.contains()).item()
            1.5
        """
        task = build_in_domain_task(get_fitted_state(self), self.n_jobs)
        return build_expression(task, column_name="in_domain")

    @overload
    def split(
        self, data: Array | Sequence[Any], *, prefix: str = ""
    ) -> tuple[Array, pl.DataFrame]: ...
    @overload
    def split[TableT](self, data: TableT, *, prefix: str = "") -> tuple[TableT, TableT]: ...
    def split(self, data: Any, *, prefix: str = "") -> tuple[Any, Any]:
        """Partition the rows by ``in_domain``.

        Args:
            data: Any supported table.
            prefix: A prefix for the name of each output column.

        Returns:
            The rows inside, unchanged, and all other rows with the output columns.

        Raises:
            InputError: If `data` does not match the fitted schema, or has an output column name.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> inside, rejected = domain.split([[1.5], [9.0]])
            >>> inside.tolist(), rejected["ad_status"].to_list()
            ([[1.5]], ['outside'])
        """
        state, table = get_fitted_state(self), open_table(data)
        columns = resolve_input_columns(state, table)
        task = build_annotation_task(state, columns, ExactRows.FAILURES, prefix, self.n_jobs)
        return table.split_rows(task, f"{prefix}in_domain")

    def summary(
        self,
        data: Any,
        max_outside: Tolerance | None = "expected",
        min_rows: int = 1,
        *,
        checks: bool | Names | None = None,
        ignore: Names = (),
    ) -> Summary:
        """Count the rows of a batch by status, reason and feature, and run the checks.

        Args:
            data: Any supported table.
            max_outside: As in :meth:`validate`. None allows any number of rows outside.
            min_rows: The minimum row count.
            checks: As in :meth:`validate`.
            ignore: As in :meth:`validate`.

        Returns:
            The counts, the checks, and why the batch would fail validation, if it would.

        Raises:
            InputError: If `data` does not match the fitted schema.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.summary([[1.5], [9.0]]).n_outside
            1
        """
        state, policy = (
            get_fitted_state(self),
            GatePolicy.parse(max_outside, min_rows, checks, ignore),
        )
        return summarize_table(state, open_table(data), policy, self.n_jobs)

    def summarize_batches(
        self,
        data: Any,
        by: str | Sequence[str],
        every: Period | None = None,
        *,
        max_outside: Tolerance | None = "expected",
        min_rows: int = 1,
        checks: bool | Names | None = None,
        ignore: Names = (),
        detail: bool = False,
    ) -> pl.DataFrame:
        """Apply the gate to each batch or segment of a table, in one pass.

        Args:
            data: Any supported table.
            by: The columns whose values identify the batches.
            every: The period of a batch, such as ``"1d"``, if `by` is a time column.
            max_outside: As in :meth:`summary`.
            min_rows: The minimum row count of a batch.
            checks: As in :meth:`validate`.
            ignore: As in :meth:`validate`.
            detail: Return a row for each check of each batch, as in ``Summary.checks``.

        Returns:
            In key order: the key, ``n_rows``, ``n_outside``, ``passed``, and ``failed_checks``,
            a list of names with the likeliest cause first.

        Raises:
            InputError: If `data` does not match the fitted schema, or has too many batches.

        Examples:
            >>> import adframe as adf, polars as pl
            >>> domain = adf.ApplicabilityDomain().fit(pl.DataFrame({"x": [0.0, 1.0, 2.0, 3.0]}))
            >>> feed = pl.DataFrame({"day": [1, 1, 2], "x": [1.5, 2.5, None]})
            >>> domain.summarize_batches(feed, by="day")["failed_checks"].to_list()
            [[], ['invalid_rows']]
        """
        state, table = get_fitted_state(self), open_table(data)
        key = resolve_batch_key(table, "by", by, every)
        policy = GatePolicy.parse(max_outside, min_rows, checks, ignore)
        return summarize_batches(state, table, key, policy, self.n_jobs, is_detailed=detail)

    def validate[TableT](
        self,
        data: TableT,
        max_outside: Tolerance | None = 0,
        min_rows: int = 1,
        *,
        checks: bool | Names | None = None,
        ignore: Names = (),
    ) -> TableT:
        """Score all rows of `data` eagerly, and validate the batch.

        Args:
            data: A table that supports multiple reads.
            max_outside: The maximum count, or fraction below 1, of rows outside. ``"expected"``
                runs the checks instead, whose limits come from past batches.
            min_rows: The minimum row count.
            checks: True, False, or the names of the checks to run. None runs all but
                ``row_count`` for ``"expected"``, and none for a number. False leaves
                ``"expected"`` only the tests that need no history.
            ignore: Feature columns that the checks exempt, such as a seasonal one.

        Returns:
            `data`, unchanged.

        Raises:
            OutOfDomainError: If the batch violates `max_outside`, `min_rows` or a check.
            InputError: If `data` is a single-use stream or does not match the fitted schema.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.validate([[1.5], [9.0]], max_outside=1)
            [[1.5], [9.0]]
        """
        state, policy = (
            get_fitted_state(self),
            GatePolicy.parse(max_outside, min_rows, checks, ignore),
        )
        if not policy.is_enforced:
            raise InputError(
                t"{Parameter('max_outside')} must be a count, a fraction or 'expected', got None. "
                t"Use summary() to count rows without validation."
            )
        validate_table(state, open_table(data), policy, self.n_jobs)
        return data

    def quarantine(
        self,
        data: Any,
        passed: Location | None = None,
        rejected: Location | None = None,
        max_outside: Tolerance | None = None,
        min_rows: int = 1,
        *,
        checks: bool | Names | None = None,
        ignore: Names = (),
        prefix: str = "",
        partition_by: str | Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Summary:
        """Write the rows inside to `passed` and all other rows to `rejected`, in one pass.

        Args:
            data: Any supported table.
            passed: The path or fsspec URL of a Parquet, IPC, CSV, NDJSON or Excel file; for Dask or
                with `partition_by`, of a directory. None discards the rows.
            rejected: The same for the other rows, which get the output columns.
            max_outside: As in :meth:`validate`. None allows any number of rejected rows.
            min_rows: The minimum row count of `passed`, or of the batch if `passed` is None.
            checks: As in :meth:`validate`.
            ignore: As in :meth:`validate`.
            prefix: A prefix for the name of each output column.
            partition_by: The columns by which both outputs are hive-partitioned.
            storage_options: fsspec options, such as credentials, for the outputs that are URLs.

        Returns:
            The summary of the batch.

        Raises:
            OutOfDomainError: If the batch violates `max_outside`, `min_rows` or a check.
                `rejected` is written, and `passed` is unchanged.
            InputError: If `data` does not match the fitted schema, or has an output column name.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.quarantine([[1.5], [9.0]], rejected="memory://rejected.csv").n_outside
            1
        """
        validate_polars_threads()
        state, table = get_fitted_state(self), open_table(data)
        policy = GatePolicy.parse(
            max_outside, min_rows, checks, ignore, counts_passed_rows=passed is not None
        )
        outputs = OutputOptions(
            None if passed is None else add_storage_options(passed, storage_options),
            None if rejected is None else add_storage_options(rejected, storage_options),
            parse_partition_columns(partition_by, table.column_names),
        )
        return quarantine_table(state, table, policy, outputs, prefix, self.n_jobs)

    def neighbors(self, data: Any, k: int | None = None) -> pl.DataFrame:
        """List the nearest training rows of each valid row.

        Args:
            data: Any supported table.
            k: The number of neighbors. None uses ``knn_k``.

        Returns:
            The columns ``row``, the id of `data`, ``rank`` (from 1), ``train_row``,
            ``distance`` and ``train_id``.

        Raises:
            InputError: If `data` does not match the fitted schema, or `k` is out of range.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.neighbors([[2.9]], k=2)["train_row"].to_list()
            [3, 2]
        """
        state = get_fitted_state(self)
        k = state.resolve_neighbor_count(k)
        return collect_long_table(state, data, partial(list_neighbors, k), k, self.n_jobs)

    def explain(self, data: Any, top: int | None = 3) -> pl.DataFrame:
        """List the features that contribute most to the criterion that each row fails.

        Of several, it is the one with the highest ratio to its threshold, except that kNN precedes
        leverage and unseen levels. A row that fails none is explained by its neighbor distance.

        Args:
            data: Any supported table.
            top: The number of features per row. None lists all.

        Returns:
            The columns ``row``, the id of `data`, ``feature``, ``value``, the neighbors' mean
            ``neighbor_value``, ``train_min``, ``train_max``, the feature's ``share``, and the
            failed ``criterion``. Categorical features have ``level`` and the nearest row's
            ``neighbor_level``. An invalid row lists its invalid features.

        Raises:
            InputError: If `data` does not match the fitted schema.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.explain([[9.0]])["value", "neighbor_value", "share"].row(0)
            (9.0, 3.0, 1.0)
        """
        state = get_fitted_state(self)
        top = len(state.schema.feature_names) if top is None else validate_count("top", top)
        return collect_long_table(state, data, partial(explain_rows, top), state.k, self.n_jobs)

    def count_neighbors(
        self, data: Any, radius: float | None = None, max_count: int | None = 100
    ) -> Any:
        """Count the training rows within `radius` of each row: its local point density.

        Args:
            data: Any supported table.
            radius: The largest distance that counts, in the units of :meth:`neighbors`. None uses
                the kNN threshold or, without one, the distance of the Dissimilarity threshold.
            max_count: The count at which the search stops. None counts all rows.

        Returns:
            An integer array, with 0 for an invalid row. An xarray Dataset gives a DataArray.

        Raises:
            InputError: If `data` does not match the fitted schema, or there is no radius.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain(scale=None).fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.count_neighbors([[1.5], [9.0]], radius=1.5).tolist()
            [4, 0]
        """
        return count_table_neighbors(get_fitted_state(self), data, radius, max_count, self.n_jobs)

    def error_profile(self, data: Any, error: Any, bands: int = 5) -> ErrorProfile:
        """Measure how a model's error depends on ``ood_score``.

        Args:
            data: Rows that the model was not trained on. For cross-validation residuals, pass
                :meth:`reference`, whose leave-one-out scores are used.
            error: Their errors, as a column name or an array. The sign is ignored. With
                :meth:`reference`, an array may also include the rows that the fit dropped.
            bands: The number of quantile bins of ``ood_score``.

        Returns:
            The error statistics of each bin, and a monotone curve from score to error.

        Raises:
            InputError: If `error` is not a numeric column, or an array with a value per row,
                or if `data` is the training table.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> profile = domain.error_profile([[1.5], [9.0]], [0.5, -4.0], bands=2)
            >>> profile.bands["mean_error"].to_list()
            [0.5, 4.0]
        """
        return build_error_profile(get_fitted_state(self), data, error, bands, self.n_jobs)

    def save(
        self, path: LocationOrFile, *, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Write the domain to one file, atomically. The file contains the training features.

        Args:
            path: A path, an fsspec URL or a binary file object.
            storage_options: fsspec options, if `path` is a URL.

        Raises:
            NotFittedError: If the domain is not fitted.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.save("memory://domain.adf")
            >>> adf.load("memory://domain.adf").n_samples_fit_
            4
        """
        state = attach_history(get_fitted_state(self), self.n_jobs)
        save_domain(attach_storage_options(path, storage_options), self._options, state)

    def reference(self, *, prefix: str = "") -> pl.LazyFrame:
        """Scan the training rows and their leave-one-out scores.

        Args:
            prefix: A prefix for the name of each output column.

        Returns:
            The features, ``train_row`` and the output columns, which are null for rows that
            ``calibration_rows`` did not sample.

        Raises:
            InputError: If a feature has the name of an output column.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.reference().collect()["train_row"].to_list()
            [0, 1, 2, 3]
        """
        return scan_reference(get_fitted_state(self), prefix)

    def describe(self) -> dict[str, Any]:
        """Describe the fit.

        Returns:
            The counts, columns, thresholds and parameters, as JSON-serializable values.

        Raises:
            NotFittedError: If the domain is not fitted.

        Examples:
            >>> import adframe as adf
            >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
            >>> domain.describe()["n_samples"]
            4
        """
        state = get_fitted_state(self)
        return {
            "n_samples": self.n_samples_fit_,
            "n_dropped": state.dropped_count,
            "n_features": self.n_features_in_,
            "columns": [
                {
                    "name": column.name,
                    "kind": column.kind,
                    "width": column.width,
                    "n_levels": len(column.levels),
                }
                for column in self.columns_
            ],
            "id": state.schema.id_column,
            "metric": self.metric_,
            "nullable": [
                state.schema.feature_names[i] for i in np.flatnonzero(state.schema.is_nullable)
            ],
            "thresholds": self.thresholds_,
            "expected_outside": self.expected_outside_,
            "parameters": describe_parameters(self._options),
        }

    @property
    def columns_(self) -> tuple[Column, ...]:
        """The columns that are read, each with a ``name``, ``kind``, ``width`` and ``levels``."""
        return get_fitted_state(self).schema.columns

    @property
    def id_(self) -> str | None:
        """The name of the id column."""
        return get_fitted_state(self).schema.id_column

    @property
    def feature_names_in_(self) -> Array:
        """The features, in the order that an array must have. Array columns are expanded."""
        return np.array([name for column in self.columns_ for name in column.feature_names], object)

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return len(get_fitted_state(self).schema.feature_names)

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows, excluding dropped rows."""
        return get_fitted_state(self).moments.n_rows

    @property
    def n_dropped_(self) -> int:
        """The number of rows that the fit dropped for an invalid value."""
        return get_fitted_state(self).dropped_count

    @property
    def metric_(self) -> str:
        """The metric of the fit, which is never ``"auto"``."""
        return get_fitted_state(self).index.space.metric

    @property
    def thresholds_(self) -> dict[str, float]:
        """The largest value that passes, by criterion."""
        return dict(get_fitted_state(self).thresholds)

    @property
    def leverage_threshold_(self) -> float | None:
        """The leverage threshold, or None if leverage is disabled."""
        return get_fitted_state(self).thresholds.get("leverage")

    @property
    def knn_threshold_(self) -> float | None:
        """The kNN distance threshold, or None if kNN is disabled."""
        return get_fitted_state(self).thresholds.get("knn")

    @property
    def components_(self) -> Array | None:
        """The loadings of PCA or PLS, if any: a row per component, a column per numeric feature."""
        return get_fitted_state(self).components.loadings

    @property
    def explained_variance_(self) -> Array | None:
        """The variance of the scaled features that each of :attr:`components_` explains."""
        return get_fitted_state(self).components.explained_variance

    @property
    def explained_variance_ratio_(self) -> Array | None:
        """:attr:`explained_variance_` as a fraction of the total variance."""
        return get_fitted_state(self).components.explained_variance_ratio

    @property
    def expected_outside_(self) -> float:
        """The fraction of training rows whose leave-one-out score is outside."""
        return get_fitted_state(self).outside_count / len(get_fitted_state(self).sorted_scores)

    @property
    def expected_alarm_rate_(self) -> float:
        """The fraction of past batches that fail the checks, each with the limits of the others."""
        return get_history(get_fitted_state(self), self.n_jobs).alarm_rate

    def __repr__(self) -> str:
        if self._state is None:
            return self._format_constructor_call()
        dropped = f" ({self.n_dropped_:,} dropped)" if self.n_dropped_ else ""
        thresholds = ", ".join(f"{name} <= {value:.4g}" for name, value in self.thresholds_.items())
        names = format_names(self._state.schema.column_names, 5)
        return (
            f"{self._format_constructor_call()} fitted on {self.n_samples_fit_:,} rows{dropped} "
            f"and {self.n_features_in_:,} features ({names}); inside when {thresholds}"
        )


def load(
    path: LocationOrFile,
    criteria: CustomCriteria = (),
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> ApplicabilityDomain:
    """Load a saved domain or a store. A large file is memory-mapped.

    Args:
        path: A path, an fsspec URL or a binary file object; for a store that was fitted on Dask,
            its directory.
        criteria: The classes of custom criteria, since a file contains no code. Pass an instance
            for a criterion whose attributes are not JSON-serializable.
        storage_options: fsspec options, if `path` is a URL.

    Returns:
        The fitted domain.

    Raises:
        SavedFileError: If the file is not a valid domain, or requires a class not in `criteria`.

    Examples:
        >>> import adframe as adf
        >>> domain = adf.ApplicabilityDomain().fit([[0.0], [1.0], [2.0], [3.0]])
        >>> domain.save("memory://domain.adf")
        >>> adf.load("memory://domain.adf").thresholds_ == domain.thresholds_
        True
    """
    source = attach_storage_options(path, storage_options)
    return restore_domain_estimator(*load_domain(source, criteria))


def get_fit_parameters(domain: ApplicabilityDomain) -> DomainParameters:
    """Return the parameters of the last fit, which `set_params` does not change."""
    get_fitted_state(domain)
    return domain._options


def restore_domain_estimator(
    parameters: DomainParameters, state: DomainState
) -> ApplicabilityDomain:
    domain = ApplicabilityDomain(**vars(parameters))
    domain._options, domain._state = parameters, state
    return domain

"""The `ReliabilityModel` estimator."""

import copy
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from adframe._domain import ApplicabilityDomain, BaseEstimator, get_fitted_state, is_fitted
from adframe._features.selection import Selection
from adframe._messages import Parameter
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._reliability import domain_fitting, evaluation
from adframe._reliability.data.dataset import read_rows
from adframe._reliability.domain_columns import get_statuses
from adframe._reliability.domain_fitting import (
    build_model_features,
    fit_default_domain,
    fit_domain,
    read_calibration,
)
from adframe._reliability.ensemble.training import is_estimator_fitted, normalize_estimators
from adframe._reliability.fit_warnings import (
    warn_about_label_leakage,
    warn_about_regression_intervals,
)
from adframe._reliability.fitting import choose_target, fit_reliability_state
from adframe._reliability.model_state import (
    InvalidRowPolicy,
    ReliabilityState,
    annotate_predictions,
)
from adframe._reliability.parameters import DEFAULT_CI, FitParameters
from adframe._reliability.serialization import load_model, save_model
from adframe._scoring.records import convert_to_json_value
from adframe._serialization.criteria_format import CustomCriteria
from adframe._serialization.domain_io import attach_storage_options
from adframe._storage.archive import LocationOrFile
from adframe._tables import ChunkTask, TableAdapter, build_expression, open_table
from adframe._tables.pandas import convert_to_pandas
from adframe._validation import validate_count
from adframe.errors import InputError

_MAX_BINS = 10_000


class ReliabilityModel(BaseEstimator[ReliabilityState]):
    """Estimate the reliability of individual predictions.

    The outputs for each row are the ensemble mean and standard deviation, the domain status, a
    calibrated probability, a conformal set and the flag ``reliable``. A regression has an
    ``expected_error`` and a conformal interval, which grow with spread and distance.

    Args:
        random_state: Seeds the resampling, and every estimator that has no seed of its own.
        n_jobs: Processes that train and threads that score. None chooses by data size.

    >>> import adframe as adf
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_blobs(200, centers=[[0, 0], [3, 3]], random_state=0)
    >>> model = adf.ReliabilityModel(random_state=0).fit(X, y, model=LogisticRegression())
    >>> model.predict([[3, 3], [1.5, 1.5], [30, 30]])[["conformal_set", "ad_status", "reliable"]]
      conformal_set ad_status  reliable
    0           pos    inside      True
    1          none    inside     False
    2           pos   outside     False
    """

    def __init__(self, random_state: int | None = None, *, n_jobs: int | None = None) -> None:
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(  # noqa: PLR0913
        self,
        X: Any,
        labels: Any,
        *,
        model: Any = None,
        label_pos: Any = None,
        k: int = 5,
        ad_percentile: float = 95,
        ad_borderline: float = 0.25,
        ci: float = DEFAULT_CI,
        n_bootstrap: int = 20,
        calibrate: bool = True,
        calibration_method: Literal["auto", "sigmoid", "isotonic"] = "auto",
        conformal_alpha: float | None = 0.1,
        task: Literal["auto", "classification", "regression"] = "auto",
        features: Selection | None = None,
        groups: Any = None,
        calibration: tuple[Any, ...] | None = None,
        domain: ApplicabilityDomain | None = None,
        exclude: Selection = (),
        categorical: Selection = (),
        id: str | None = None,
        missing: Literal["learn", "raise", "drop"] = "learn",
        progress: bool | None = None,
    ) -> Self:
        """Fit the domain, train the members, and calibrate them on rows they have not seen.

        Args:
            X: Any table. It is read once, into memory.
            labels: A column name, or one label per row.
            model: None for a random forest, an estimator to bootstrap, or a list of members.
                A fitted estimator is used as it is.
            label_pos: The positive one of two classes, unless they are 0 and 1 or booleans.
            k: The number of neighbors that ``ad_knn`` averages over.
            ad_percentile: The percentile of the leave-one-out distances that bounds the domain.
            ad_borderline: Up to an ``ood_score`` of 1 plus this, a row is ``borderline``.
            ci: The level of ``ci_low`` and ``ci_high``, in percent. Only for classification.
            n_bootstrap: How many members one estimator gives. With 0 or 1 it is trained once.
            calibrate: Whether to fit ``score_calibrated``.
            calibration_method: ``"auto"`` is sigmoid under 1,000 calibration rows, else isotonic.
            conformal_alpha: The miscoverage rate per class. None disables conformal prediction.
            task: ``"auto"`` follows `model`. Without one, numeric labels imply regression if they
                have over 20 values, or over 2 of which any is fractional.
            features: Names or Polars selectors. None: those of a fitted model or domain, or else
                all but the labels, `exclude`, `id` and `groups`.
            groups: A column, several, or a label per row. Groups are resampled and excluded whole.
                So are the test sets of scikit-learn splits, but their coverage is per row.
            calibration: ``(X, labels)`` or ``(X, labels, groups)`` not used for training.
            domain: Replaces the kNN-only domain, and with it `k` and the ``ad_`` options. A
                fitted one is used as it is, and may read other columns than `features`.
            exclude: Columns that are not features.
            categorical: Columns whose values are levels. Enum and category columns always are.
            id: A column that labels the training rows. It adds ``ad_nearest_id`` to results.
            missing: ``"learn"`` passes nulls to the members, as for the domain's nullable
                features. ``"drop"`` fits without the rows that have a null, NaN or infinity.
            progress: Show a bar. None: on a terminal, if the fit is slow.

        Returns:
            This model.

        Raises:
            InputError: If an argument is invalid or a member cannot be trained. The previous fit
                is retained.
        """
        validate_polars_threads()
        parameters = FitParameters(
            model, label_pos, ci, n_bootstrap, calibrate, calibration_method, conformal_alpha,
            task, missing, self.n_jobs, progress,
        )  # fmt: skip
        if self.random_state is not None:
            validate_count("random_state", self.random_state, 0)
        rng = np.random.default_rng(self.random_state)
        estimators, table = normalize_estimators(model), open_table(X)
        fit_method = fit_default_domain if domain is None else fit_domain
        domain = domain_fitting.choose_domain(domain, k, ad_percentile, ad_borderline, self.n_jobs)
        groups = list(groups) if isinstance(groups, Iterator) else groups  # it is read twice
        arguments = domain_fitting.RoleArguments(labels, features, exclude, categorical, id, groups)
        roles = domain_fitting.resolve_training_columns(table, domain, estimators, arguments)
        rows = domain_fitting.read_training(table, roles, domain, labels, groups)
        # A domain omits a column without values, but a fitted member still reads it.
        may_differ = is_fitted(domain) or any(map(is_estimator_fitted, estimators))
        target = choose_target(rows.labels, estimators, parameters)
        domain_state = fit_method(domain, roles.schema, rows, parameters)
        inputs = build_model_features(domain_state, roles.schema, rows, may_differ=may_differ)
        calibration_rows = read_calibration(calibration, inputs, roles)
        state = fit_reliability_state(inputs, target, rows, calibration_rows, parameters, rng)
        if features is None:
            warn_about_label_leakage(roles.schema, rows)
        warn_about_regression_intervals(state, parameters)
        self._domain, self._state = domain, state
        return self

    def _build_task(
        self, table: TableAdapter | None, policy: InvalidRowPolicy, prefix: str, alpha: float | None
    ) -> ChunkTask:
        validate_polars_threads()
        state = get_fitted_state(self).with_alpha(alpha)
        features = state.features
        columns = features.column_names if table is None else features.resolve_columns(table)
        function = functools.partial(annotate_predictions, policy, prefix, self.n_jobs)
        return ChunkTask(state, function, columns, state.get_output_schema(prefix))

    @overload
    def predict(
        self, X: NDArray[Any] | Sequence[Any], *, conformal_alpha: float | None = None
    ) -> pd.DataFrame: ...
    @overload
    def predict[TableT](self, X: TableT, *, conformal_alpha: float | None = None) -> TableT: ...
    def predict(self, X: Any, *, conformal_alpha: float | None = None) -> Any:
        """Return only the output columns.

        Args:
            X: A table or array with the fitted features.
            conformal_alpha: The miscoverage rate of the sets or intervals. None: that of the fit.

        Returns:
            A table of the same type as `X`, or a pandas frame for an array.

        Raises:
            NotFittedError: If the model is not fitted.
            InputError: If `X` does not match the fitted schema, or has a row that the domain or
                the members reject. A lazy table raises the latter when it is computed.

        Examples:
            >>> import adframe as adf
            >>> rows = [[index + index**2 / 100] for index in range(60)]
            >>> model = adf.ReliabilityModel(0).fit(rows, [0] * 30 + [1] * 30, n_bootstrap=5)
            >>> model.predict([[5], [500]])["ad_status"].tolist()
            ['inside', 'outside']
        """
        table = open_table(X)
        policy = InvalidRowPolicy.RAISE if table.is_in_memory else InvalidRowPolicy.RAISE_UNNUMBERED
        task = self._build_task(table, policy, "", conformal_alpha)
        result = table.append_columns(task, keep_input=False)
        if table.is_positional and isinstance(result, pl.DataFrame):
            return convert_to_pandas(result, pd.RangeIndex(len(result)))
        return result

    @overload
    def annotate(
        self,
        X: NDArray[Any] | Sequence[Any],
        *,
        prefix: str = "",
        conformal_alpha: float | None = None,
    ) -> pl.DataFrame: ...
    @overload
    def annotate[TableT](
        self, X: TableT, *, prefix: str = "", conformal_alpha: float | None = None
    ) -> TableT: ...
    def annotate(self, X: Any, *, prefix: str = "", conformal_alpha: float | None = None) -> Any:
        """Append the output columns. An invalid row is ``unknown`` and not reliable.

        Args:
            X: A table or array with the fitted features.
            prefix: A prefix for the name of each output column.
            conformal_alpha: The miscoverage rate of the sets or intervals. None: that of the fit.

        Returns:
            A table of the same type as `X`, lazy if `X` is. A Polars frame for an array.

        Raises:
            NotFittedError: If the model is not fitted.
            InputError: If `X` does not match the fitted schema, or has an output column name.

        Examples:
            >>> import adframe as adf
            >>> rows = [[index + index**2 / 100] for index in range(60)]
            >>> model = adf.ReliabilityModel(0).fit(rows, [0] * 30 + [1] * 30, n_bootstrap=5)
            >>> model.annotate([[float("nan")]])["ad_status"].item()
            'unknown'
        """
        table = open_table(X)
        task = self._build_task(table, InvalidRowPolicy.MARK, prefix, conformal_alpha)
        return table.append_columns(task)

    def score_record(
        self, record: Mapping[str, Any], *, conformal_alpha: float | None = None
    ) -> dict[str, Any]:
        """Score one row, and return the output columns of :meth:`annotate`.

        Args:
            record: The value of each feature column, by name. None is a null.
            conformal_alpha: The miscoverage rate of the set or interval. None: that of the fit.

        Returns:
            Valid JSON values, in which NaN is None and infinity is the largest float.

        Raises:
            NotFittedError: If the model is not fitted.
            InputError: If `record` lacks a feature, or has a value of the wrong type.

        Examples:
            >>> import adframe as adf
            >>> rows = [[index + index**2 / 100] for index in range(60)]
            >>> model = adf.ReliabilityModel(0).fit(rows, [0] * 30 + [1] * 30, n_bootstrap=5)
            >>> model.score_record({"x0": 500.0})["reliable"]
            False
        """
        table = open_table([get_fitted_state(self).features.select_fields(record)])
        task = self._build_task(table, InvalidRowPolicy.MARK, "", conformal_alpha)
        row = table.append_columns(task, keep_input=False).row(0, named=True)
        return dict(convert_to_json_value(row))

    def expr(self, *, prefix: str = "", conformal_alpha: float | None = None) -> pl.Expr:
        """Return the output columns of :meth:`annotate` as a Polars expression.

        Args:
            prefix: A prefix for the name of each field.
            conformal_alpha: The miscoverage rate of the sets or intervals. None: that of the fit.

        Returns:
            A struct expression named ``ad``.

        Raises:
            NotFittedError: If the model is not fitted.

        Examples:
            >>> import adframe as adf
            >>> rows = [[index + index**2 / 100] for index in range(60)]
            >>> model = adf.ReliabilityModel(0).fit(rows, [0] * 30 + [1] * 30, n_bootstrap=5)
            >>> pl.DataFrame({"x0": [500.0]}).select(model.expr()).item()["in_domain"]
            False
        """
        task = self._build_task(None, InvalidRowPolicy.MARK, prefix, conformal_alpha)
        return build_expression(task)

    def eval(
        self,
        X: Any = None,
        labels: Any = None,
        n_bins: int = 5,
        *,
        conformal_alpha: float | None = None,
    ) -> evaluation.Evaluation:
        """Measure calibration, coverage and accuracy on labeled rows not used for training.

        Args:
            X: A table. None uses the held-out or out-of-bag predictions of the fit, with 10-fold
                cross-fitted calibration and leave-one-out domain scores.
            labels: A column name, or one label per row of `X`.
            n_bins: The number of calibration bins, and of distance bins.
            conformal_alpha: The miscoverage rate of the sets or intervals. None: that of the fit.

        Returns:
            The metrics, overall and by bin, class, status, distance and ``reliable``, and the
            risk-coverage curve.

        Raises:
            NotFittedError: If the model is not fitted.
            InputError: If an argument is invalid, or `X` is None and no rows were held out.

        Examples:
            >>> import adframe as adf
            >>> rows = [[index + index**2 / 100] for index in range(60)]
            >>> model = adf.ReliabilityModel(0).fit(rows, [0] * 30 + [1] * 30, n_bootstrap=5)
            >>> model.eval()["accuracy"] > 0.9
            True
        """
        validate_polars_threads()
        state = get_fitted_state(self).with_alpha(conformal_alpha)
        if validate_count("n_bins", n_bins) > _MAX_BINS:
            raise InputError(t"{Parameter('n_bins')} is limited to {_MAX_BINS:,}. Use 5 to 20.")
        if (X is None) != (labels is None):
            raise InputError(t"Pass both {Parameter('X')} and {Parameter('labels')}, or neither.")
        if X is not None:
            table = open_table(X)
            rows = read_rows(table, state.features.resolve_columns(table), labels)
            predictions = state.score_labeled_rows(rows, self.n_jobs)
            statuses = get_statuses(state.domain, predictions.ood_scores)
            outcomes = evaluation.compute_outcomes(state.postprocessor, predictions, statuses)
        elif state.held_out is not None:
            outcomes = evaluation.cross_fit_outcomes(state.postprocessor, *state.held_out)
        else:
            raise InputError(
                t"This fit held out no rows, and metrics on training rows would be biased. Call "
                t"eval(X, labels) on new rows, or fit with {Parameter('calibration', ...)}."
            )
        return evaluation.build_evaluation(outcomes, state.postprocessor.alpha, n_bins)

    def save(
        self, path: LocationOrFile, *, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Write the model to one file, atomically and without pickle.

        The file holds the training features, and the labels of the rows it was calibrated on.

        Args:
            path: A path, an fsspec URL, or a binary file object, which is written from its
                current position, not atomically, and left open.
            storage_options: fsspec options for a URL. They are never written to the file.

        Raises:
            NotFittedError: If the model is not fitted.
            InputError: If skops cannot serialize a member.
        """
        state, target = get_fitted_state(self), attach_storage_options(path, storage_options)
        save_model(target, state, self.domain_, self.random_state)

    @classmethod
    def load(
        cls,
        path: LocationOrFile,
        trusted: Iterable[str | type] = (),
        criteria: CustomCriteria = (),
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Open a saved model.

        Args:
            path: A path, an fsspec URL, or a binary file object.
            trusted: The types, or their full names, that the members may use beyond those that
                skops trusts. The error for an untrusted file lists them.
            criteria: The classes of your own criteria in its domain.
            storage_options: fsspec options for a URL.

        Returns:
            The fitted model.

        Raises:
            SavedFileError: If the file is corrupt, is not a model, or uses untrusted types.
        """
        source = attach_storage_options(path, storage_options)
        state, domain, random_state = load_model(source, trusted, criteria)
        model = cls(random_state)
        model._domain, model._state = domain, state
        return model

    @property
    def domain_(self) -> ApplicabilityDomain:
        """The fitted domain, for ``explain``, ``neighbors`` and its other methods."""
        get_fitted_state(self)
        return copy.copy(self._domain)

    @property
    def ad_threshold_(self) -> float | None:
        """The largest ``ad_knn`` that is inside; None for a domain without kNN."""
        return get_fitted_state(self).domain.thresholds.get("knn")

    @property
    def ad_method_(self) -> str:
        """The domain's criteria, comma-joined: ``"knn"`` by default."""
        return ",".join(get_fitted_state(self).domain.thresholds)

    @property
    def task_(self) -> str:
        """``"binary"``, ``"multiclass"`` or ``"regression"``."""
        return get_fitted_state(self).target.task

    @property
    def classes_(self) -> list[Any] | None:
        """Sorted, except that the positive one of two comes last. None for regression."""
        classes = get_fitted_state(self).target.classes
        return None if classes is None else classes.to_list()

    @property
    def members_(self) -> tuple[Any, ...]:
        """The fitted estimators."""
        return get_fitted_state(self).ensemble.estimators

    @property
    def route_(self) -> str | None:
        """The calibration strategy: ``"out_of_bag"``, ``"held_out"``, ``"calibration"`` or None."""
        return get_fitted_state(self).calibration_strategy

    @property
    def calibration_method_(self) -> str | None:
        """``"sigmoid"``, ``"isotonic"``, or None without a calibrator."""
        calibrator = getattr(get_fitted_state(self).postprocessor, "calibrator", None)
        return calibrator.method if calibrator else None

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The members' features, in the order that an array must have."""
        columns = get_fitted_state(self).features.schema.columns
        return np.array([name for column in columns for name in column.feature_names], object)

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return len(self.feature_names_in_)

    def __repr__(self) -> str:
        if self._state is None:
            return self._format_constructor_call()
        type_names = ", ".join(dict.fromkeys(type(member).__name__ for member in self.members_))
        return (
            f"{self._format_constructor_call()} fitted on {self._domain.n_samples_fit_:,} rows and "
            f"{self.n_features_in_:,} features; task: {self.task_}; "
            f"members: {len(self.members_)} ({type_names}); "
            f"calibrated on: {self.route_ or 'nothing'}"
        )

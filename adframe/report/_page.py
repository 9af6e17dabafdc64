"""Render the report template and write the page."""

from collections.abc import Mapping
from typing import Any

from adframe._gate.check_outcome import rank_failures
from adframe._gate.rendering import build_failure_cases, build_summary_text
from adframe._gate.summary import Summary
from adframe._messages import Parameter
from adframe._storage.paths import Location, add_storage_options
from adframe.errors import InputError
from adframe.report._figures import render_column_figures, render_figures
from adframe.report._templates import write_page

_REASON_DESCRIPTIONS = {
    "leverage": "extreme, or against the way that features vary together",
    "knn": "far from the nearest training rows",
    "unseen_category": "a level that no training row has",
    "missing": "a null, NaN or infinite value",
    "range": "a feature beyond its training range",
    "standardization": "too many standard deviations from the mean",
    "mahalanobis": "far from the center, given the correlations",
    "t2": "extreme along the PCA or PLS components",
    "q": "off the PCA or PLS components",
    "dissimilarity": "far from the nearest training row",
}


def html(
    summary: Summary,
    path: Location,
    *,
    title: str = "Applicability domain report",
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a summary as one self-contained page, atomically.

    The page has no scripts or external resources. It contains ids and feature values of the
    highest-scoring rows and of their nearest training rows.

    Args:
        summary: The result of ``summary`` or ``quarantine``, or ``OutOfDomainError.summary``.
        path: A file path or an fsspec URL.
        title: The page title, such as the name of the batch.
        storage_options: Options for the fsspec file system of `path`, such as credentials.

    Raises:
        InputError: If `summary` is not a ``Summary``, or `storage_options` is not a mapping.
        OSError: If the page cannot be written. An existing file at `path` is left unchanged.

    Examples:
        >>> import pathlib, tempfile, numpy as np, adframe as adf
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> summary = adf.ApplicabilityDomain().fit(rows[:150]).summary(rows[150:] + 2)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "report.html")
        ...     adf.report.html(summary, path)
        ...     "<h1>Failed</h1>" in path.read_text("utf-8")
        True
    """
    if not isinstance(summary, Summary):
        raise InputError(
            t"{Parameter('summary')} must be a Summary, got {type(summary).__name__}. "
            t"Pass domain.summary(data) or OutOfDomainError.summary."
        )
    path = add_storage_options(path, storage_options)
    text, failures = build_summary_text(summary, None), rank_failures(summary._decision.outcomes)
    if constant_rows := summary._constant_rows:
        text = text._replace(cases=build_failure_cases(*constant_rows.other_rows))
    write_page(
        "page.html",
        path,
        summary=summary,
        title=title,
        **text._asdict(),
        policy=summary._decision.policy,
        failures=failures,
        column_figures=render_column_figures(summary, failures),
        constant_rows=constant_rows,
        constant_examples=build_failure_cases(*constant_rows.examples) if constant_rows else [],
        figures=render_figures(summary),
        reason_descriptions=_REASON_DESCRIPTIONS,
    )

"""Format summaries consistently for terminals, notebooks, plots and reports."""

import html
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from adframe._formatting import (
    count_distinguishing_digits,
    format_number,
    format_p_value,
    format_percent,
    format_printable,
    quote_text,
)
from adframe._gate.decision import GateDecision
from adframe._messages import Message, Parameter

if TYPE_CHECKING:
    from adframe._gate.summary import Summary


class FeatureComparison(NamedTuple):
    """One feature of one row. Names and levels are unescaped user input."""

    name: str
    value: str | None  # None if invalid
    nearest: str | None
    training_range: str | None  # None for a category
    out_of_range_side: str | None  # "above" or "below", if the value is out of that range
    contribution: float


class FailureCase(NamedTuple):
    row: int
    id: object  # unformatted; None without an id column
    status: str
    reasons: list[str]
    score: str | None
    nearest_row: int | None
    nearest_id: object
    features: list[FeatureComparison]


class SummaryText(NamedTuple):
    """The parts of a summary, which each output format arranges."""

    result: str  # Passed, Failed or Counted
    explanation: Message
    other_reasons: list[Message]
    status_lines: list[str]
    detail_lines: list[str]
    cases: list[FailureCase]
    hints: list[Message]
    concerns_rows: bool  # whether the details help to explain the result

    @property
    def headline(self) -> Message:
        return Message(t"{self.result}. {self.explanation}")

    def format_details(self) -> list[str]:
        return [*self.detail_lines, *map(format_failure_case, self.cases[:3])]

    def _join_lines(self, first_line: Message, *lines: str) -> Message:
        details = self.format_details() if self.concerns_rows else []
        other_lines = (*self.other_reasons, *lines, *details, *self.hints)
        return Message(first_line, *(t"\n{line}" for line in other_lines))

    @property
    def failure(self) -> Message:
        return self._join_lines(self.explanation)

    @property
    def full_text(self) -> Message:
        return self._join_lines(self.headline, *self.status_lines)


def _get_usual_outside_range(decision: GateDecision) -> str | None:
    for outcome in decision.outcomes:
        if outcome.check == "outside_rate" and outcome.usual_range:
            return " to ".join(map(format_percent, outcome.usual_range))
    return None


def build_summary_text(summary: Summary, max_case_count: int | None = 3) -> SummaryText:
    decision = summary._decision
    result = "Passed" if decision.policy.is_enforced else "Counted"
    row_count, outside_count = summary.n_rows, summary.n_outside
    counts = [f"{count:,} {status}" for status, count in summary.by_status.items() if count]
    status_lines = [f"Rows: {', '.join(counts)}"] if counts else []
    if decision.reasons:
        result, explanation = "Failed", decision.reasons[0]
    elif not row_count:
        explanation = Message(t"The batch is empty, which {Parameter('min_rows', 0)} allows.")
    elif not outside_count:
        explanation = Message(f"{row_count:,} of {row_count:,} rows are inside the domain.")
        status_lines = []
    elif usual_range := _get_usual_outside_range(decision):
        # The p-value assumes independent rows, and would contradict the result for a real feed.
        explanation = Message(
            f"{outside_count:,} of {row_count:,} rows ({format_percent(outside_count / row_count)})"
            f" are outside the domain; past batches had {usual_range}."
        )
    else:
        explanation = Message(
            f"{outside_count:,} of {row_count:,} rows ({format_percent(outside_count / row_count)})"
            f" are outside the domain; about {format_percent(summary.expected_outside)} is normal "
            f"({format_p_value(summary.p_value)})."
        )
    reasons = ", ".join(f"{name} {count:,}" for name, count in summary.by_reason.items())
    features = [f"{quote_text(name)} {count:,}" for name, count in summary.features.items()]
    details = [f"Reasons: {reasons}", f"Top features: {', '.join(features[:5])}"]
    cases = build_failure_cases(summary.failure_cases[:max_case_count], summary.comparisons)
    return SummaryText(
        result,
        explanation,
        decision.reasons[1:],
        status_lines,
        details if outside_count else [],
        cases,
        [] if decision.hint is None else [decision.hint],
        decision.concerns_rows,
    )


def _split_id_column(
    frame: pl.DataFrame, first_column: str
) -> tuple[list[dict[str, Any]], list[Any]]:
    """Separate the id column, whose name can collide with an output column."""
    if frame.columns[1] == first_column:
        return frame.to_dicts(), [None] * len(frame)
    return frame[:, [0, *range(2, frame.width)]].to_dicts(), frame.to_series(1).to_list()


def build_comparisons(explanation: pl.DataFrame) -> list[FeatureComparison]:
    """Format a table that has the columns of ``explain``."""
    return [_build_comparison(row) for row in _split_id_column(explanation, "feature")[0]]


def _build_comparison(row: dict[str, Any]) -> FeatureComparison:
    name, value, fraction = row["feature"], row["value"], row["share"] or 0.0
    null_text = None if row["share"] is None else "(null)"  # an invalid row has no share
    if row["train_min"] is None:
        level, nearest = (
            null_text if row[k] is None else row[k] for k in ("level", "neighbor_level")
        )
        return FeatureComparison(name, level, nearest, None, None, fraction)
    low, high = row["train_min"], row["train_max"]
    digits = count_distinguishing_digits((low, high) if value is None else (low, high, value), 4)
    training_range = f"{format_number(low, digits)} to {format_number(high, digits)}"
    nearest = (
        null_text if row["neighbor_value"] is None else format_number(row["neighbor_value"], digits)
    )
    if value is None:
        return FeatureComparison(name, null_text, nearest, training_range, None, fraction)
    side = "above" if value > high else "below" if value < low else None
    return FeatureComparison(
        name, format_number(value, digits), nearest, training_range, side, fraction
    )


def build_failure_cases(
    failure_cases: pl.DataFrame, comparisons: pl.DataFrame
) -> list[FailureCase]:
    compared = list(zip(comparisons["row"], build_comparisons(comparisons), strict=True))
    return [
        FailureCase(
            case["row"],
            label,
            case["ad_status"],
            case["ad_reason"].split(","),
            None if case["ood_score"] is None else format_score(case["ood_score"]),
            case.get("ad_nearest_train"),
            case.get("ad_nearest_id"),
            [feature for row, feature in compared if row == case["row"]],
        )
        for case, label in zip(*_split_id_column(failure_cases, "ad_status"), strict=True)
    ]


def format_score(value: float) -> str:
    """Format an ``ood_score``, without rounding a failing score to 1."""
    return "just over 1" if value > 1 and format_number(value) == "1" else format_number(value)


def format_comparison(feature: FeatureComparison) -> str:
    name = quote_text(feature.name)
    if feature.value is None or feature.nearest is None:
        return f"{name} is missing or unusable"
    if feature.training_range is None:
        # The nearest row can share the level while the other neighbors do not.
        is_same_level = feature.value == feature.nearest
        context = (
            "rare among its neighbors"
            if is_same_level
            else f"nearest {quote_text(feature.nearest)}"
        )
        return f"{name} = {quote_text(feature.value)} ({context})"
    # A value within the training range is unusual only in combination with other features.
    context = (
        f"trained on {feature.training_range}"
        if feature.out_of_range_side
        else f"nearest {feature.nearest}"
    )
    return f"{name} = {feature.value} ({context})"


def format_failure_case(case: FailureCase) -> str:
    id_text = quote_text(case.id) if isinstance(case.id, str) else format_printable(case.id, 48)
    label = "" if case.id is None else f" ({id_text})"
    score_text = "" if case.score is None else f", score {case.score}"
    values = "; ".join(map(format_comparison, case.features[:2]))
    return f"  row {case.row}{label}: {', '.join(case.reasons)}{score_text}: {values}"


def _render_table_row(tag: str, cells: Iterable[object]) -> str:
    texts = ("" if cell is None else html.escape(str(cell)) for cell in cells)
    style = "text-align:left;padding:.2em .6em"
    return "<tr>" + "".join(f'<{tag} style="{style}">{text}</{tag}>' for text in texts) + "</tr>"


def render_notebook_html(summary: Summary) -> str:
    """Color only the border, so that the text is legible in light and dark themes."""
    parts = build_summary_text(summary, 10)
    has_ids = any(case.id is not None for case in parts.cases)
    header = ["row", *["id"] * has_ids, "status", "reason", "ood_score", "features"]
    rows = [_render_table_row("th", header)]
    for case in parts.cases:
        label = [None if case.id is None else format_printable(case.id, 48)] * has_ids
        values = "; ".join(map(format_comparison, case.features))
        cells = [case.row, *label, case.status, ", ".join(case.reasons), case.score, values]
        rows.append(_render_table_row("td", cells))
    lines = map(
        html.escape, [*parts.other_reasons, *parts.status_lines, *parts.detail_lines, *parts.hints]
    )
    text = "<br>".join([f"<b>{html.escape(parts.headline)}</b>", *lines])
    table = f"<table>{''.join(rows)}</table>" if parts.cases else ""
    color = "#0072b2" if summary.passed else "#c4420a"
    # The classes prevent MathJax from typesetting a name such as $x$.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="padding-left:1em;'
        f'border-left:4px solid {color}"><p>{text}</p>{table}</div>'
    )

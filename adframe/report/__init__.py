"""Render a summary or a model as a self-contained HTML page."""

# ruff: noqa: E402
from adframe.errors import import_extra

import_extra("jinja2", "plot")
import_extra("matplotlib", "plot")

from adframe.report._model_page import write_model_report
from adframe.report._page import html

__all__ = ["html", "write_model_report"]

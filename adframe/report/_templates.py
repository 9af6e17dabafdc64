"""Render a template of this package, and write it atomically."""

from typing import Any

import jinja2

import adframe
from adframe._formatting import format_number, format_p_value, format_percent, format_printable
from adframe._storage.atomic_file import open_atomic
from adframe._storage.paths import Location
from adframe.plot._batch_statistics import format_statistic
from adframe.plot._style import STATUS_STYLES


def write_page(template_name: str, path: Location, /, **variables: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("adframe.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_count": "{:,}".format,
        "format_statistic": format_statistic,
        "format_number": format_number,
        "format_percent": format_percent,
        "format_p_value": format_p_value,
        "format_text": lambda text: format_printable(text, 120),
    }
    page = environment.get_template(template_name).render(
        status_styles=STATUS_STYLES, version=adframe.__version__, **variables
    )
    with open_atomic(path) as file:
        file.write(page.encode())

"""Jinja templates, set up alike for Verilog, C++ and HTML."""

from functools import cache
from typing import Any


def render_template(package: str, name: str, values: dict[str, Any]) -> str:
    """Fill in `templates/NAME.jinja` of a package. In HTML, every value is escaped."""
    return str(_environment(package).get_template(f"{name}.jinja").render(values))


@cache
def _environment(package: str) -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

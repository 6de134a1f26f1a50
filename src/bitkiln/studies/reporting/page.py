"""A report's parts, and how they become an HTML file and image files."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bitkiln import __version__
from bitkiln.studies.folder import REPORT_FILE, write_own
from bitkiln.studies.tables import Table
from bitkiln.templating import render_template

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "bitkiln",  # the same results give the same file
    "text.parse_math": False,  # a user's $ is a $
}


@dataclass(frozen=True)
class Section:
    """`draw` makes the figure that is saved as `name`. `details` start folded."""

    name: str
    title: str
    text: str = ""
    draw: Callable[[], Figure] | None = None
    tables: Sequence[Table] = ()
    details: Sequence[Table] = ()
    listing: str = ""


@dataclass(frozen=True)
class Page:
    """`facts` are the few figures that stand under the answer, by their captions."""

    kind: str
    name: str
    headline: str
    answer: str
    sections: Sequence[Section]
    facts: dict[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    path: Path
    answer: str
    figures: tuple[Path, ...]

    def summary(self) -> dict[str, Any]:
        figures = [str(path) for path in self.figures]
        return {"report": str(self.path), "answer": self.answer, "figures": figures}

    def _repr_html_(self) -> str:
        page = html.escape(self.path.read_text("utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:700px;border:0"></iframe>'


def publish(page: Page, folder: Path) -> Report:
    import matplotlib

    files: dict[str, bytes] = {}
    embedded = {}
    with matplotlib.rc_context(_STYLE):
        for section in page.sections:
            if section.draw:
                figure = section.draw()
                for suffix, options in (
                    ("png", {"dpi": 150}),
                    ("svg", {"metadata": {"Date": None}}),
                ):
                    figure.savefig(image := io.BytesIO(), format=suffix, **options)
                    figure.set_layout_engine("none")  # laying out again takes as long as drawing
                    files[f"figures/{section.name}.{suffix}"] = image.getvalue()
                embedded[section.name] = base64.b64encode(image.getvalue()).decode()
    values = {"page": page, "images": embedded, "version": __version__}
    text = render_template("bitkiln.studies.reporting", "report.html", values)
    write_own(folder, {REPORT_FILE: text, **files})
    return Report(folder / REPORT_FILE, page.answer, tuple(folder / name for name in files))

"""The elements of a report: tables, figures and sections."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

lazy from matplotlib import rc_context, style
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

# Small enough that the text is legible when the figure is scaled to a phone's width.
_FIGURE_SIZE_INCHES = (4.7, 3.5)
# matplotlib's rcParams are global. Concurrent renders would restore each other's values and leave them modified.
_RENDER_LOCK = Lock()


@dataclass(frozen=True)
class ReportTable:
    """A table for the terminal or the HTML report. `align` has "l" (left) or "r" (right) for each column."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    align: str
    footnote: str = ""


@dataclass(frozen=True)
class SvgFigure:
    """A figure rendered as inline SVG, with its caption."""

    caption: str
    svg: str

    @classmethod
    def from_plot(cls, caption: str, plot: Callable[[Axes], object]) -> SvgFigure:
        """Render what `plot` draws on new axes, in matplotlib's default style."""
        # Text is written as SVG text. The salt makes element ids unique to the figure and reproducible.
        rc_params: Any = {"svg.fonttype": "none", "svg.hashsalt": caption, "font.size": 9.5, "timezone": "UTC"}
        buffer = io.StringIO()
        with _RENDER_LOCK, style.context("default"), rc_context(rc_params):
            figure = Figure(figsize=_FIGURE_SIZE_INCHES, layout="constrained")
            plot(figure.subplots())
            figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        document = buffer.getvalue()
        svg = document[document.index("<svg") :]
        # Group ids are not salted, so they would repeat across the figures of a page.
        return cls(caption, re.sub(r'<g id="[\w.]+"', "<g", svg))


@dataclass(frozen=True)
class Section:
    """A section of the HTML report. An empty section is falsy, and is omitted."""

    title: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[ReportTable] = ()
    figures: Sequence[SvgFigure] = ()
    code: str = ""
    is_highlighted: bool = field(default=False, kw_only=True)

    def __bool__(self) -> bool:
        return bool(self.paragraphs or self.tables or self.figures or self.code)

"""The data frame class that results return, which escapes names and labels in Markdown and LaTeX."""

import re
from collections.abc import Callable, Hashable
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from slopewise.results.text import escape_control_characters

# An underscore between two letters or digits is not emphasis, so `p_value` needs no escape.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
# The table formats of tabulate that are Markdown.
_MARKDOWN_FORMATS = "pipe", "github"
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    # The default font encoding has other glyphs for these three.
    | {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}"}
    # At the start of a row, these would be arguments of the preceding line break.
    | {"[": "{[}", "*": "{*}"}
)


class ResultFrame(pd.DataFrame):
    """A `DataFrame` whose `to_markdown` and `to_latex` escape its cells, index and column names."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return ResultFrame

    def to_markdown(self, *args: Any, **options: Any) -> str | None:
        """Call `DataFrame.to_markdown` on escaped text. Text such as "007" is not reformatted as a number."""
        is_markdown = options.get("tablefmt", "pipe") in _MARKDOWN_FORMATS
        frame = self._map_text_values(escape_markdown if is_markdown else escape_control_characters)
        if frame.index.nlevels > 1:  # tabulate would print each tuple's repr, which doubles the escapes
            frame.index = pd.Index([", ".join(map(str, labels)) for labels in frame.index])
        columns = [frame.index] if options.get("index", True) else []
        columns += [values for _, values in frame.items()]
        text_columns = [j for j, values in enumerate(columns) if pd.api.types.infer_dtype(values) == "string"]
        return frame.to_markdown(*args, **{"disable_numparse": text_columns or False, **options})

    def to_latex(self, *args: Any, escape: bool | None = None, **options: Any) -> str | None:
        """Call `DataFrame.to_latex`, escaping text unless `escape` is False."""
        format_text = str if escape is False else escape_latex
        format_name = partial(_format_text_value, format_text)
        if options.get("columns") is not None:
            options["columns"] = list(map(format_name, options["columns"]))
        if isinstance(options.get("formatters"), dict):
            options["formatters"] = {format_name(name): function for name, function in options["formatters"].items()}
        return self._map_text_values(format_text).to_latex(*args, escape=False, **options)

    def _map_text_values(self, format_text: Callable[[str], str]) -> pd.DataFrame:
        """Return a plain frame with `format_text` applied to every cell and label that is not a number or a date."""
        format_value = partial(_format_text_value, format_text)
        frame = pd.DataFrame(self).copy()
        for j, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biufcmM":
                frame.isetitem(j, frame.iloc[:, j].astype(object).map(format_value))
        frame = frame.rename(index=format_value, columns=format_value)
        index_names, column_names = (list(map(format_value, axis.names)) for axis in frame.axes)
        return frame.rename_axis(index=index_names, columns=column_names)


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", escape_control_characters(text))


def escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(_LATEX_ESCAPES)


def _format_text_value(format_text: Callable[[str], str], value: Hashable) -> Hashable:
    """Apply `format_text` to `str(value)`, unless `value` is a number, a boolean or missing."""
    if value is None or value is pd.NA or value is pd.NaT or isinstance(value, Number | np.bool_):
        return value
    return format_text(str(value))

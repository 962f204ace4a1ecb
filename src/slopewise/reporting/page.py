"""Write a self-contained HTML report: findings, tables, figures, diagnostics and the code that reproduces it."""

import os
from collections.abc import Sequence
from importlib.resources import files
from threading import Lock
from typing import Any

lazy from jinja2 import Environment

from slopewise.atomic import open_atomic_writer, validate_output_path
from slopewise.errors import InputError
from slopewise.reporting.elements import Section
from slopewise.reporting.findings import Findings, compute_findings
from slopewise.reporting.regression import build_findings_section, build_notes_section, build_regression_sections
from slopewise.results.averages import Average
from slopewise.results.text import escape_control_characters, format_column_name, join_words
lazy from slopewise.reporting.directions import build_direction_sections, build_subspace_findings_section
lazy from slopewise.results.subspace import Subspace

# BLAS's thread limit is process-wide, so one report could lift it during another and change that one's rounding.
_REPORT_LOCK = Lock()


def report(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a self-contained HTML report on a fitted estimator.

    The report needs no network. The file is written atomically, so a failure leaves an existing file unchanged.

    Parameters
    ----------
    model : estimator
        A fitted or loaded regression or reducer.
    path : str or path-like
        The output file.
    """
    validate_output_path(path)
    if hasattr(model, "model_"):
        direction_sections = []
        if hasattr(model, "reducer_"):
            direction_sections = build_direction_sections(model.reducer_.summary())
        with _REPORT_LOCK:
            findings, script = compute_findings(model.model_), _format_reproduction_script(model)
            write_regression_report(path, findings, script, extra_sections=direction_sections)
    elif hasattr(model, "support_") and hasattr(model, "summary"):
        write_reduction_report(path, model.summary(), _format_reproduction_script(model))
    else:
        raise InputError("Only a fitted slopewise estimator has a report. Call report(model, path) after fit.")


def write_regression_report(
    path: str | os.PathLike[str],
    findings: Findings,
    reproduction_code: str,
    notes: Sequence[str] = (),
    extra_sections: Sequence[Section] = (),
) -> None:
    """Write the HTML report of a regression. `extra_sections` precede the residual diagnostics."""
    description = findings.model.description
    if len(description.names) <= 5:
        predictor_text = join_words(map(format_column_name, description.names))
    else:
        predictor_text = f"{len(description.names)} predictors"
    *result_sections, residual_section = build_regression_sections(findings)
    sections = [
        build_findings_section(findings),
        *result_sections,
        *extra_sections,
        residual_section,
        build_notes_section(findings, notes),
    ]
    _write_html_page(path, f"How {description.response} changes with {predictor_text}", sections, reproduction_code)


def write_reduction_report(
    path: str | os.PathLike[str],
    subspace: Subspace,
    reproduction_code: str,
    notes: Sequence[str] = (),
    slopes: Sequence[Average] = (),
) -> None:
    """Write the HTML report of a reducer. `slopes` holds the average slope along each direction."""
    sections = [
        build_subspace_findings_section(subspace),
        *build_direction_sections(subspace, slopes),
        Section("Rows and model", [*subspace.notes, *notes]),
    ]
    response_names = join_words(format_column_name(column.name) for column in subspace.responses)
    _write_html_page(path, f"The directions on which {response_names} depends", sections, reproduction_code)


def _write_html_page(path: str | os.PathLike[str], title: str, sections: list[Section], reproduction_code: str) -> None:
    """Render the nonempty `sections` into the template, and write the page atomically."""
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["escape_controls"] = escape_control_characters
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    page = template.render(
        title=title, sections=[*filter(None, sections), Section("To reproduce this", code=reproduction_code)]
    )
    with open_atomic_writer(path) as file:
        file.write(page.encode("utf-8", "backslashreplace"))


def _format_constructor_call(estimator: Any) -> str:
    """Format the Python expression that constructs `estimator`, omitting arguments that have their defaults."""
    defaults = type(estimator)().get_params(deep=False)
    arguments = [
        f"{name}={_format_constructor_call(value) if hasattr(value, 'get_params') else repr(value)}"
        for name, value in estimator.get_params(deep=False).items()
        if hasattr(value, "get_params") or repr(value) != repr(defaults[name])
    ]
    return f"sw.{type(estimator).__name__}({', '.join(arguments)})"


def _format_reproduction_script(model: Any) -> str:
    """Format a Python script that fits `model` and writes its report."""
    names = getattr(model, "feature_names_in_", None)
    arguments = ["X" if names is None else f"data[{names.tolist()!r}]", "y"]
    arguments += [
        f"{name}={name}" for name in (model.model_.description.fit_arguments if hasattr(model, "model_") else ())
    ]
    lines = [
        f"model = {_format_constructor_call(model)}",
        f"model.fit({', '.join(arguments)})",
        'sw.report(model, "report.html")',
    ]
    return "\n".join(["import slopewise as sw", "", *lines])

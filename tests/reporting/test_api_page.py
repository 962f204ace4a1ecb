"""The public docstrings are complete, and docs/build.py renders them as Markdown."""

import inspect
import runpy
from annotationlib import Format, get_annotations
from pathlib import Path
from types import SimpleNamespace

import pytest

import slopewise as sw

build = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs" / "build.py")))

ESTIMATORS = [*build.REGRESSORS, build.Reducer, *build.REDUCERS]
RESULT_METHODS = [
    vars(result)[name] for result in build.RESULTS for name in ("to_frame", "plot") if name in vars(result)
]
FUNCTIONS = [
    *(regressor.fit for regressor in build.REGRESSORS),
    *build.REGRESSOR_METHODS,
    *build.REDUCER_METHODS,
    *build.FUNCTIONS,
    *RESULT_METHODS,
]

DOCSTRING = """Fit a model: quickly.

Parameters
----------
x, y : ndarray
    The data,
    on two lines.
seed
    The seed.

Returns
-------
float
    The loss.

Notes
-----
A note.

Examples
--------
>>> fit(x, y)
0.5"""


def get_qualified_name(value):
    return value.__qualname__


def list_described_entries(value, heading):
    text = build.split_sections(inspect.getdoc(value) or "").get(heading, "")
    return [entry for entry in build.parse_entries(heading, text) if entry.description]


def get_documented_names(value, heading):
    return {name.lstrip("*") for entry in list_described_entries(value, heading) for name in entry.names}


def get_parameter_names(value):
    return {parameter.name for parameter in build.list_public_parameters(value)}


def test_api_page_covers_every_exported_name():
    page = build.build_api_page()
    assert [name for name in sw.__all__ if not name.startswith("_") and f"### {name}\n" not in page] == []


@pytest.mark.parametrize("function", FUNCTIONS, ids=get_qualified_name)
def test_function_documents_exactly_its_parameters(function):
    assert get_documented_names(function, "Parameters") == get_parameter_names(function)


@pytest.mark.parametrize("function", FUNCTIONS, ids=get_qualified_name)
def test_function_documents_its_return_value(function):
    returns_none = get_annotations(function, format=Format.STRING)["return"] == "None"
    assert returns_none or list_described_entries(function, "Returns")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=get_qualified_name)
def test_estimator_documents_each_parameter(estimator):
    documented = get_documented_names(estimator, "Parameters")
    if issubclass(estimator, build.Reducer):  # The page lists the shared parameters once.
        documented |= get_documented_names(build.Reducer, "Parameters")
    assert get_parameter_names(estimator) - documented == set()


@pytest.mark.parametrize("result", build.RESULTS, ids=get_qualified_name)
def test_result_documents_each_field(result):
    assert get_parameter_names(result) - get_documented_names(result, "Attributes") == set()


def test_docstring_sections_render_as_markdown():
    assert build.render_docstring(DOCSTRING).split("\n\n") == [
        "Fit a model: quickly.",
        "**Parameters**",
        "- `x`, `y` (ndarray): The data, on two lines.\n- `seed`: The seed.",
        "**Returns** float: The loss.",
        "**Notes**",
        "A note.",
        "**Examples**",
        "```pycon\n>>> fit(x, y)\n0.5\n```",
    ]


def test_entries_identical_to_the_base_class_are_omitted():
    base_class = type("Base", (), {"__doc__": DOCSTRING})
    rendered = build.render_docstring(DOCSTRING.replace("The seed.", "Unused."), base_class)
    assert rendered == "Fit a model: quickly.\n\n**Parameters**\n\n- `seed`: Unused."

"""Write the API page from the NumPy-style docstrings, and the tutorials' figures: python docs/build.py"""

import inspect
import re
import textwrap
from annotationlib import Format
from pathlib import Path
from typing import NamedTuple

lazy import numpy as np
lazy from matplotlib.figure import Figure

import slopewise as sw
from slopewise.estimands.mixin import EstimandsMixin
from slopewise.estimators.reducers import REDUCER_CLASS_NAMES
from slopewise.estimators.reducers.base import Reducer
from slopewise.estimators.regression import BaseRegressor
from slopewise.results.averages import Average, GroupAverages
from slopewise.results.bootstrap import BootstrapTest
from slopewise.results.curves import Curve, GroupCurves, TurningPoint
from slopewise.results.derivative import Derivative
from slopewise.results.prediction import Prediction
from slopewise.results.random_effects import OwnCurves, RandomEffects
from slopewise.results.subspace import Contributions, Dimension, Loadings, Subspace
from slopewise.results.surfaces import PairSurface
from slopewise.results.tests import Test, Tests

DOCS_DIRECTORY = Path(__file__).parent
# The docstring sections that hold "name : type" entries, each with an indented description.
ENTRY_SECTIONS = {"Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns", "See Also"}


def list_documented_methods(owner):
    """List the public methods that `owner` itself defines with a docstring, in source order."""
    return [
        member
        for name, member in vars(owner).items()
        if inspect.isfunction(member) and member.__doc__ and not name.startswith("_")
    ]


REGRESSORS = [sw.SplineANOVA, sw.KernelANOVA, sw.IndexModel]
REGRESSOR_METHODS = [*list_documented_methods(EstimandsMixin), *list_documented_methods(BaseRegressor)]
REDUCERS = [getattr(sw, name) for name in REDUCER_CLASS_NAMES.values()]
REDUCER_METHODS = list_documented_methods(Reducer)
FUNCTIONS = [sw.save, sw.load, sw.report, sw.example, sw.vector_correlation]
RESULTS = [
    Derivative,
    Average,
    GroupAverages,
    Curve,
    TurningPoint,
    GroupCurves,
    PairSurface,
    Prediction,
    RandomEffects,
    OwnCurves,
    Test,
    Tests,
    BootstrapTest,
    Subspace,
    Loadings,
    Dimension,
    Contributions,
]


class Entry(NamedTuple):
    """An item of a docstring section. `names` is empty for a return value or an exception that has only a type."""

    names: tuple[str, ...]
    type_text: str
    description: str


def split_sections(docstring):
    """Return the text of each section of a NumPy-style docstring by heading. The introduction's heading is ""."""
    pieces = ["", *re.split(r"^(\w[\w ]*)\n-{3,}$", docstring, flags=re.MULTILINE)]
    return {heading: text.strip("\n") for heading, text in zip(pieces[::2], pieces[1::2], strict=True)}


def parse_entries(heading, text):
    """Parse the entries of the section `heading`, joining the lines of each description."""
    entries = []
    for block in filter(str.strip, re.split(r"\n(?=\S)", text)):
        header, _, description = block.partition("\n")
        names, separator, type_text = header.partition(" : ")
        if not separator and heading in ("Returns", "Yields", "Raises", "Warns"):
            names, type_text = "", header
        entries.append(Entry(tuple(re.findall(r"[^,\s]+", names)), type_text, " ".join(description.split())))
    return entries


def format_entry(entry):
    """Format an entry as one line of Markdown: "`name` (type): description"."""
    label = ", ".join(f"`{name}`" for name in entry.names)
    if entry.type_text:
        label = f"{label} ({entry.type_text})" if label else entry.type_text
    return f"{label}: {entry.description}" if entry.description else label


def render_docstring(docstring, base_class=None):
    """Render a NumPy-style docstring as Markdown, omitting the entries that `base_class` documents identically."""
    base_sections = split_sections(inspect.getdoc(base_class)) if base_class else {}
    blocks = []
    for heading, text in split_sections(docstring).items():
        if not heading:
            blocks.append(text)
        elif heading in ENTRY_SECTIONS:
            inherited = parse_entries(heading, base_sections.get(heading, ""))
            lines = [format_entry(entry) for entry in parse_entries(heading, text) if entry not in inherited]
            if heading == "Returns" and len(lines) == 1:
                blocks.append(f"**Returns** {lines[0]}")
            elif lines:
                blocks.append(f"**{heading}**\n\n" + "\n".join(f"- {line}" for line in lines))
        elif text != base_sections.get(heading):
            fenced = re.sub(r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", textwrap.dedent(text), flags=re.MULTILINE)
            blocks.append(f"**{heading}**\n\n{fenced}")
    return "\n\n".join(blocks)


def list_public_parameters(function):
    """List the parameters of a function or constructor, without `self`, private ones or annotations."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    return [
        parameter.replace(annotation=parameter.empty)
        for parameter in parameters
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]


def render_callable(function, name=None, base_class=None):
    """Render the heading, signature and docstring of a function, method or estimator class."""
    name = name or function.__name__
    signature = inspect.Signature(list_public_parameters(function))
    return f"### {name}\n\n`{name}{signature}`\n\n{render_docstring(inspect.getdoc(function), base_class)}\n"


def render_result(result_class):
    """Render the heading and docstring of a result class, and its `plot` method if that has options."""
    text = f"### {result_class.__name__}\n\n{render_docstring(inspect.getdoc(result_class))}\n"
    plot = getattr(result_class, "plot", None)
    if plot and len(list_public_parameters(plot)) > 1:
        text += "\n" + render_callable(plot, f"{result_class.__name__}.plot")
    return text


def build_api_page():
    """Return the Markdown of docs/api.md."""
    blocks = ["# API\n\nWritten from the docstrings by `python docs/build.py`.\n", "## Regression\n"]
    for regressor in REGRESSORS:
        blocks.append(render_callable(regressor))
        blocks.append(render_callable(regressor.fit, f"{regressor.__name__}.fit"))
    blocks.append(f"## Methods of a fitted regression\n\n{render_docstring(inspect.getdoc(EstimandsMixin))}\n")
    blocks += map(render_callable, REGRESSOR_METHODS)

    blocks.append("## Results\n\nEach prints, and has `to_frame()` and, where a plot helps, `plot(ax=None)`.\n")
    blocks += map(render_result, RESULTS)

    blocks.append("## Reducers\n\nEvery reducer has the parameters, attributes and methods of `Reducer`.\n")
    blocks += map(render_callable, [Reducer, *REDUCER_METHODS])
    blocks += (render_callable(reducer, base_class=Reducer) for reducer in REDUCERS)

    blocks.append("## Functions\n")
    blocks += map(render_callable, FUNCTIONS)
    blocks.append(f"### InputError\n\nA `ValueError`. {render_docstring(inspect.getdoc(sw.InputError))}\n")
    return "\n".join(blocks)


def save_figure(name, *plots):
    """Draw each of `plots` on a panel of one row, and save the figure as docs/images/`name`.png."""
    figure = Figure(figsize=(5.4 * len(plots), 3.7), layout="constrained")
    for plot, ax in zip(plots, figure.subplots(1, len(plots), squeeze=False)[0], strict=True):
        plot(ax)
    figure.savefig(DOCS_DIRECTORY / "images" / f"{name}.png", dpi=90)


def write_tutorial_figures():
    crash = sw.example("mcycle")
    model = sw.SplineANOVA().fit(crash[["times"]], crash["accel"])
    save_figure("mcycle", model.fitted_curve("times").plot, model.curve("times").plot)

    air = sw.example("airquality")
    model = sw.SplineANOVA().fit(air[["Solar.R", "Wind", "Temp"]], air["Ozone"])
    pair = "Wind", "Temp"
    save_figure("ozone-pair", model.pair_surface(pair).plot, model.pair_surface(pair, "Temp").plot)

    wage = sw.example("wage")
    model = sw.SplineANOVA().fit(wage[["age", "year", "education", "jobclass"]], wage["wage"])
    save_figure("wage-groups", model.fitted_curve("age", by="education").plot, model.average_slope("education").plot)

    college = sw.example("college")
    private = college[(college["Private"] == "Yes") & (college["F.Undergrad"] < 10_000)]
    predictors = private[["Outstate", "Room.Board", "Top10perc", "Expend", "Grad.Rate"]]
    predictors = predictors.assign(log_students=np.log(private["F.Undergrad"]))
    model = sw.IndexModel().fit(predictors, np.log(private["Apps"]).rename("log_apps"))
    save_figure("college", lambda ax: model.reducer_.plot(ax, directions=1), model.curve("log_students").plot)

    chicks = sw.example("chicks")
    growth = sw.SplineANOVA(terms={("Time", "Chick"): "random"}).fit(chicks[["Time", "Chick"]], chicks["weight"])
    homes = sw.example("homes")
    location = "longitude", "latitude"
    model = sw.SplineANOVA(family="gamma", terms={location: "spatial"}).fit(homes[["sqft", *location]], homes["price"])
    save_figure("terms", growth.fitted_curve("Time", by="Chick").plot, model.pair_surface(location).plot)

    births = sw.example("births")
    model = sw.SplineANOVA([("date", "date (day of week)")], terms={"date": "seasonal(year, week)"})
    model.fit(births[["date"]], births["births"])
    save_figure("births", model.curve("date").plot, model.fitted_curve("date (day of year)").plot)

    trial = sw.example("gbsg")
    model = sw.SplineANOVA(family="cox", terms={"grade": "category"})
    model.fit(trial[["age", "nodes", "pgr", "size", "grade", "hormon"]], trial["rfstime"], event=trial["status"])
    nodes_ratio = model.fitted_curve("nodes", reference=1, ratio=True)
    age_ratio = model.fitted_curve("age", reference=50, ratio=True)
    save_figure("gbsg", nodes_ratio.plot, age_ratio.plot)


if __name__ == "__main__":
    (DOCS_DIRECTORY / "api.md").write_text(build_api_page(), encoding="utf-8")
    write_tutorial_figures()

"""Markdown and LaTeX exports escape column names and labels."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import slopewise as sw
from slopewise.results.frames import ResultFrame

NAMES = "R&D %", "a|b"
TEXTS = [*NAMES, "*x* _y_ `z` ~~w~~", "<b>&amp;", "[a](b)", "\\|", "a_b __c__", "007", "1e5"]


def render_cells(markdown):
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    return [html.unescape(cell) for cell in re.findall(r"<t[dh](?: [^>]*)?>([^<]*)</t[dh]>", rendered)]


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((120, 2)), columns=NAMES)
    y = X.sum(axis=1) + 0.1 * rng.normal(size=120)
    X.index = pd.Index(np.tile(NAMES, 60), name=NAMES[0])
    y.index = X.index
    model = sw.SplineANOVA(2).fit(X.assign(g=np.tile(NAMES, 60)), y)
    mixed = sw.SplineANOVA(1, terms={"g": "random"}).fit(X.assign(g=np.tile(NAMES, 60)), y)
    reducer = sw.SIR(1).fit(X, y)
    results = [model.tests(), model.test(NAMES), model.average_slope(NAMES), model.average_slope(NAMES[1], by="g")]
    results += [model.curve(NAMES[0], by="g"), model.derivative(NAMES[0]), model.prediction(), mixed.random_effects()]
    results += [reducer.loadings(), reducer.loadings(n_bootstrap=3), reducer.tests()]
    return [model.contributions(), *(result.to_frame() for result in results)]


def test_every_result_escapes_names_in_markdown(frames):
    for frame in frames:
        markdown = frame.to_markdown()
        assert "R\\&D %" in markdown
        assert "a|b" not in markdown
        assert len(render_cells(markdown)) == (len(frame) + 1) * (frame.shape[1] + 1)


@pytest.mark.parametrize("options", [{}, {"escape": True}])
def test_every_result_escapes_names_in_latex(frames, options):
    for frame in frames:
        latex = frame.to_latex(**options)
        assert r"R\&D \%" in latex
        assert not re.search(r"R&D|a\|b|(?<!\\)[%_]", latex)


@pytest.mark.parametrize("text", TEXTS)
def test_markdown_renders_the_original_text(text):
    frame = ResultFrame({text: [text], "p_value": [0.12345]}, index=pd.Index([text], name=text))
    assert render_cells(frame.to_markdown(floatfmt=".2g")) == [text, text, "p_value", text, text, "0.12"]
    assert render_cells(frame.to_markdown(index=False, floatfmt=".2g")) == [text, "p_value", text, "0.12"]


def test_latex_escapes_each_special_character_once():
    latex = ResultFrame({"name": ["[\\{x}^~$#<|>"]}).to_latex(index=False, escape=True)
    escaped = r"{[}\textbackslash{}\{x\}\textasciicircum{}\textasciitilde{}\$\#\textless{}\textbar{}\textgreater{}"
    assert escaped + r" \\" in latex.splitlines()


def test_pandas_options_and_derived_frames_still_work(frames):
    frame = frames[1].sort_values("p_value").head(20)
    latex = frame.to_latex(columns=["wrt", "p_value"], formatters={"p_value": lambda _: "$p$"}, index=False)
    assert r"R\&D \% & $p$ \\" in latex.splitlines()
    assert "R&D %" in frame.to_latex(escape=False)
    assert "a|b" in frame.to_markdown(tablefmt="grid")
    assert (NAMES[0],) in frame.wrt.tolist()

"""A new family or term type needs only its class and one registry entry."""

import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import slopewise as sw
from slopewise import families
from slopewise.families.family import Family
from slopewise.families.links import Log
from slopewise.terms import TERM_CLASSES, Smooth
from slopewise.terms.interaction import Interaction

RNG = np.random.default_rng(0)
X = RNG.random((2000, 2))


def test_documented_example_family_supports_fit_test_and_save(monkeypatch, tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    module = types.ModuleType("slopewise.families.inverse_gaussian")
    vars(module).update(Family=Family, Log=Log, np=np)
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(families, "FAMILIES", (*families.FAMILIES, "inverse-gaussian"))
    model = sw.SplineANOVA(family="inverse-gaussian").fit(X, np.exp(X[:, 0]) * RNG.wald(1, 4, len(X)))
    sw.save(model, tmp_path / "model.sw")
    slope = sw.load(tmp_path / "model.sw").average_slope(0)
    assert slope.lower < np.e - 1 < slope.upper and model.test(0).p_value < 1e-6 < model.test(1).p_value


def test_registered_term_class_supports_fit_test_and_save(monkeypatch, tmp_path):
    class Line(Smooth):
        kind = "line"

        def build_prior_blocks(self, variables, columns, null_odds):
            return []

    monkeypatch.setitem(TERM_CLASSES, Line.kind, Line)
    y = X[:, 0] ** 2 + np.sin(5 * X[:, 1]) + 0.3 * RNG.normal(size=len(X))
    model = sw.SplineANOVA(1, terms={0: "line"}).fit(X, y)
    sw.save(model, tmp_path / "model.sw")
    assert sw.load(tmp_path / "model.sw").curve(0).estimate == pytest.approx(1, abs=0.08)
    assert model.terms_[0,] == 1 and model.test((0, 0)).p_value < 1e-6


def test_term_of_three_columns_supports_fit_test_and_save(monkeypatch, tmp_path):
    class Volume(Interaction):
        is_joint_effect = True

    class Axis(Smooth):
        kind = "volume"
        input_counts = (3,)
        allows_auto_interactions = False

        @classmethod
        def build_joint_term(cls, marginals, row_count, is_only_term):
            return Volume(marginals, 4)

    monkeypatch.setitem(TERM_CLASSES, Axis.kind, Axis)
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (2000, 4))
    y = 3 * x[:, :3].prod(axis=1) + 0.3 * rng.normal(size=len(x))
    model = sw.SplineANOVA(1, terms={(0, 1, 2): "volume"}).fit(x, y)
    sw.save(model, tmp_path / "model.sw")
    slopes = sw.load(tmp_path / "model.sw").derivative(0, at=x[:200]).estimate
    assert np.sqrt(np.mean((slopes - 3 * x[:200, 1] * x[:200, 2]) ** 2)) < 0.15
    assert model.test(0).p_value < 1e-6 < model.test(3).p_value
    with pytest.raises(sw.InputError, match="A volume term takes"):
        sw.SplineANOVA(terms={(0, 1): "volume"}).fit(x, y)

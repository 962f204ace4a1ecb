"""The command's options for terms, families and contrasts reproduce the library's results."""

import json

import numpy as np
import pandas as pd
import pytest

import slopewise as sw
from slopewise.cli import main


def make_table(row_count=600):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, row_count),
            "hour": rng.uniform(0, 24, row_count),
            "firm": rng.integers(30, size=row_count),
        }
    )
    signal = 0.5 * np.log(rows.x) + 0.3 * np.cos(rows.hour * np.pi / 12) + 0.3 * rng.normal(size=30)[rows.firm]
    return rows.assign(
        y=np.exp(signal) * rng.gamma(5, 0.2, row_count), state=rng.choice(["died", "alive", "died"], row_count)
    )


@pytest.fixture
def run_analyze(tmp_path, capsys):
    def run_command(rows, *arguments):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        assert main(["analyze", str(tmp_path / "rows.csv"), "--response=y", "--json", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


def has_matching_slope(result, slope):
    (row,) = (row for row in result["average_slopes"] if row["wrt"] == "x")
    return [row["estimate"], row["lower"]] == pytest.approx([slope.estimate, slope.lower], rel=1e-4)


@pytest.mark.parametrize("groups", ["fixed", "random"])
def test_declared_terms_match_library_on_link_scale(run_analyze, groups):
    rows = make_table().drop(columns="state")
    terms = ["--term=x=log", "--term=hour=cyclic(24)", f"--term=firm={groups}"]
    result = run_analyze(rows, *terms, "--family=gamma", "--scale=link")
    model = sw.SplineANOVA(terms={"x": "log", "hour": "cyclic(24)", "firm": groups}, family="gamma")
    assert has_matching_slope(result, model.fit(rows.drop(columns="y"), rows.y).average_slope("x", scale="link"))


def test_fixed_effects_in_chunked_file_match_library(run_analyze):
    rows = make_table(60_000)[["x", "firm", "y"]]
    model = sw.SplineANOVA(terms={"x": "linear", "firm": "fixed"}).fit(rows[["x", "firm"]], rows.y)
    assert has_matching_slope(run_analyze(rows, "--term=x=linear", "--term=firm=fixed"), model.average_slope("x"))


def test_event_level_and_contrast_match_library(run_analyze):
    rows = make_table()[["x", "y", "state"]]
    result = run_analyze(rows, "--event=state=died", "--contrast=x=2,4")
    model = sw.SplineANOVA(family="cox").fit(rows[["x"]], rows.y, event=rows.state == "died")
    assert result["predictors"] == ["x"] and has_matching_slope(result, model.average_slope("x"))
    assert result["contrasts"][0]["estimate"] == pytest.approx(model.contrast("x", values=(2, 4), ratio=True).estimate)


def test_quantile_slope_matches_library(run_analyze):
    rows = make_table()[["x", "y"]]
    model = sw.SplineANOVA(family="quantile", quantile=0.9).fit(rows[["x"]], rows.y)
    assert has_matching_slope(run_analyze(rows, "--quantile=0.9"), model.average_slope("x"))


def test_prediction_intervals_have_nominal_coverage(run_analyze, tmp_path):
    rows, model_path, output_path = make_table()[["x", "y"]], tmp_path / "model.sw", tmp_path / "out.csv"
    run_analyze(rows, "--family=gamma", "--save", model_path)
    assert (
        main(["predict", str(model_path), str(tmp_path / "rows.csv"), "--intervals", "--output", str(output_path)]) == 0
    )
    result = pd.read_csv(output_path)
    assert rows.y.between(result.new_lower, result.new_upper).mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--term=x=wiggly", "wiggly"),
        ("--term=size=log", "size"),
        ("--event=state", "state"),
        ("--event==died", "--event"),
        ("--contrast=x", "x"),
    ],
)
def test_invalid_option_is_named_in_error(tmp_path, capsys, option, cause):
    make_table().to_csv(tmp_path / "rows.csv", index=False)
    assert main(["analyze", str(tmp_path / "rows.csv"), "--response=y", "--predictors=x", option]) != 0
    assert cause in capsys.readouterr().err


def test_elasticities_do_not_depend_on_scale(run_analyze):
    rows, options = make_table()[["x", "y"]], ["--family=gamma", "--elasticities"]
    assert run_analyze(rows, *options)["elasticities"] == run_analyze(rows, *options, "--scale=link")["elasticities"]


def test_time_column_can_be_fixed_effect(run_analyze):
    assert run_analyze(make_table()[["x", "firm", "y"]], "--term=firm=fixed", "--time=firm")["rows_used"] == 600

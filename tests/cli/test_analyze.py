import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import slopewise as sw
from slopewise.cli import main

OZONE_ARGUMENTS = ["--response", "Ozone", "--predictors", "Solar.R,Wind,Temp"]


@pytest.fixture
def run_analyze(capsys):
    def run_analyze(*arguments):
        assert main(["analyze", *map(str, arguments)]) == 0
        stdout = capsys.readouterr().out
        return json.loads(stdout) if "--json" in arguments else stdout

    return run_analyze


@pytest.fixture
def write_csv(tmp_path):
    def write_columns(**columns):
        pd.DataFrame(columns).to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return write_columns


def test_json_output_matches_library_results(run_analyze, examples):
    result, air = (
        run_analyze(examples / "airquality.csv", *OZONE_ARGUMENTS, "--json"),
        pd.read_csv(examples / "airquality.csv"),
    )
    model = sw.SplineANOVA().fit(air[["Solar.R", "Wind", "Temp"]], air["Ozone"])
    assert (result["rows_used"], result["rows_dropped"]) == (111, 42)
    assert [tuple(row["wrt"]) for row in result["tests"]] == model.tests().wrt
    assert [row["q_value"] for row in result["tests"]] == pytest.approx(model.tests().q_value)
    for row in result["average_slopes"]:
        assert row["lower"] == pytest.approx(model.average_slope(row["wrt"]).lower)


def test_summary_reports_turning_points(run_analyze, examples):
    text = run_analyze(examples / "mcycle.csv", "--response", "accel")
    assert "and falls with times from 13" in text and "It bottoms out at times 21" in text
    (curve,) = run_analyze(examples / "mcycle.csv", "--response", "accel", "--json")["curves"]
    assert curve["turning_points"][0]["kind"] == "trough"


def test_output_includes_groups_categories_and_elasticities(run_analyze, examples):
    arguments = ["--response", "wage", "--predictors", "age,education", "--by", "jobclass", "--elasticities"]
    result = run_analyze(examples / "wage.csv", *arguments, "--json")
    assert [row["kind"] for row in result["groups"][0]["average_slopes"]] == ["group", "group", "difference"]
    assert [row["wrt"] for row in result["elasticities"]] == ["age"]
    assert "5. Advanced Degree less 1. < HS Grad" in run_analyze(examples / "wage.csv", *arguments)


def test_binary_response_defaults_to_binomial(run_analyze, examples):
    result = run_analyze(examples / "wage.csv", "--response", "health_ins", "--predictors", "wage", "--json")
    assert result["family"] == "binomial" and -0.01 < result["average_slopes"][0]["estimate"] < 0


def test_collinear_and_constant_columns_are_named_and_get_no_slope(run_analyze, write_csv):
    a, b, noise = np.random.default_rng(0).random((3, 200))
    path = write_csv(a=a, copy=a, b=b, one=1, y=a + b + noise)
    text = run_analyze(path, "--response", "y")
    assert "a and copy are collinear" in text and "one is constant" in text
    assert [row["wrt"] for row in run_analyze(path, "--response", "y", "--json")["average_slopes"]] == ["b"]


def test_summary_of_wide_file_is_short(run_analyze, write_csv):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 50))
    path = write_csv(**{f"v{j}": x[:, j] for j in range(50)}, y=x[:, 3] + x[:, 8] * x[:, 9] + rng.normal(size=500))
    text = run_analyze(path, "--response", "y")
    assert "Do v8 and v9 interact?" in text and len(text.splitlines()) < 40


def test_weights_clusters_and_time_are_passed_to_model(run_analyze, write_csv):
    rng = np.random.default_rng(0)
    x, weight, y = rng.random((3, 300))
    unit, step = np.arange(300) // 10, np.arange(300) % 10
    path = write_csv(x=x, w=weight, unit=unit, step=step, y=y)
    options = ["--predictors", "x", "--weights", "w", "--clusters", "unit", "--time", "step", "--json"]
    expected = sw.SplineANOVA().fit(x[:, None], y, weight, unit, step).average_slope(0)
    assert run_analyze(path, "--response", "y", *options)["average_slopes"][0]["se"] == pytest.approx(expected.se)


def test_unknown_interaction_column_exits_with_status_2(capsys, examples):
    assert main(["analyze", str(examples / "airquality.csv"), *OZONE_ARGUMENTS, "--interactions", "Wind:Rain"]) == 2
    assert "no column 'Rain'" in capsys.readouterr().err


def test_analyze_imports_neither_pandas_nor_sklearn(examples):
    code = (
        "import sys; from slopewise.cli import main; main(sys.argv[1:]); print({'pandas', 'sklearn'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", code, "analyze", examples / "airquality.csv", *OZONE_ARGUMENTS]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("set()\n")

import json

import numpy as np
import pandas as pd
import pytest

import slopewise as sw
from slopewise.cli import main

PREDICTORS = ["F.Undergrad", "Outstate", "Top10perc", "Expend"]


def run_reduce(capsys, *arguments):
    status = main(["reduce", *map(str, arguments)])
    return status, *capsys.readouterr()


@pytest.mark.parametrize(("method", "reducer"), [("central", sw.CentralSubspace), ("AKIRE", sw.AKIRE), ("sir", sw.SIR)])
def test_json_output_matches_library_results(capsys, examples, method, reducer):
    options = ["--response", "Apps", "--predictors", ",".join(PREDICTORS), "--method", method, "--components", 2]
    status, stdout, _ = run_reduce(capsys, examples / "college.csv", *options, "--json")
    result, college = json.loads(stdout), pd.read_csv(examples / "college.csv")
    assert (status, result["rows_used"], result["rows_dropped"], result["n_components"]) == (0, 777, 0, 2)
    assert result["predictors"] == PREDICTORS
    np.testing.assert_allclose(result["components"], reducer(2).fit(college[PREDICTORS], college.Apps).components_)


def test_reduce_requires_only_response_option(capsys, examples):
    status, stdout, _ = run_reduce(capsys, examples / "college.csv", "--response", "Apps")
    assert status == 0
    assert all(text in stdout for text in ("from 777 rows", "'Name' was left out", "chosen", "Private=Yes"))


def test_requested_intervals_and_tests_are_printed_with_literal_names(capsys, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=["[red]", "$x$", "c", "y"])
    frame["y"] += 3 * frame["[red]"]
    frame.loc[4, "c"] = np.nan
    frame.to_csv(tmp_path / "data.csv", index=False)
    options = [tmp_path / "data.csv", "--response", "y", "--bootstrap", 10, "--tests"]
    lines = run_reduce(capsys, *options)[1].splitlines()
    assert lines[-8].startswith("[red]") and lines[-8].endswith("yes") and lines[-7].startswith("$x$")
    result = json.loads(run_reduce(capsys, *options, "--json")[1])
    assert result["rows_dropped"] == 1 and result["intervals"][0]["lower"] > 0
    assert [test["selected"] for test in result["tests"]] == [True, False, False]


@pytest.mark.parametrize(("option", "message"), [(("--method", "pca"), "akire"), (("--components", 40), "fewer")])
def test_invalid_option_exits_with_one_line_error(capsys, examples, option, message):
    status, stdout, stderr = run_reduce(capsys, examples / "college.csv", "--response", "Apps", *option)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1) and message in stderr

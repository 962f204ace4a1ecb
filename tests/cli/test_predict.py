import io
import json

import numpy as np
import pandas as pd
import pytest

import slopewise as sw
from slopewise.cli import main


@pytest.fixture
def saved_model_files(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"=x": rng.random(200), "g": rng.choice(["=1+1", "plain"], 200)})
    data.assign(y=data["=x"] ** 2 + 0.1 * rng.normal(size=200)).to_csv(tmp_path / "train.csv", index=False)
    data.loc[3, "=x"] = np.nan
    data.to_csv(tmp_path / "new.csv", index=False)
    assert main(["analyze", str(tmp_path / "train.csv"), "--response", "y", "--save", str(tmp_path / "model.sw")]) == 0
    return data, *(str(tmp_path / name) for name in ("model.sw", "new.csv", "out.csv"))


def test_output_matches_library_predictions_and_slopes(saved_model_files):
    data, model_path, input_path, output_path = saved_model_files
    assert main(["predict", model_path, input_path, "--output", output_path]) == 0
    output = pd.read_csv(output_path)
    np.testing.assert_allclose(output["prediction"], sw.load(model_path).predict(data))
    np.testing.assert_allclose(output["slope_=x_upper"], sw.load(model_path).derivative("=x", at=data).upper)
    assert output.columns[0] == "'=x" and set(output["g"]) == {"'=1+1", "plain"}


def test_no_command_overwrites_its_input(saved_model_files, tmp_path, capsys):
    _, model_path, input_path, output_path = saved_model_files
    (tmp_path / "link.csv").symlink_to(input_path)
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments in (
        ["predict", model_path, input_path, "--output", str(tmp_path / "link.csv")],
        ["predict", model_path, input_path, "--output", model_path],
        ["analyze", input_path, "--response", "=x", "--report", input_path],
        ["analyze", input_path, "--response", "=x", "--report", output_path, "--save", output_path],
        ["reduce", input_path, "--response", "=x", "--save", input_path],
    ):
        assert main(arguments) == 2 and "would replace" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_failure_leaves_no_output_file(saved_model_files, tmp_path):
    data, model_path, input_path, output_path = saved_model_files
    data.to_csv(input_path, index=False)
    assert main(["predict", model_path, input_path, "--output", output_path, "--level", "2"]) == 2
    assert not (tmp_path / "out.csv").exists() and not list(tmp_path.glob(".*"))


def test_reduce_reports_slopes_and_saves_model_for_predict(examples, tmp_path, capsys):
    input_path, model_path = str(examples / "airquality.csv"), str(tmp_path / "model.sw")
    assert main(["reduce", input_path, "--response", "Ozone", "--components", "1", "--save", model_path, "--json"]) == 0
    (slope,) = json.loads(capsys.readouterr().out)["slopes"]
    assert 15 < abs(slope["estimate"]) < 40 and slope["lower"] < slope["estimate"] < slope["upper"]
    assert main(["predict", model_path, input_path]) == 0
    assert capsys.readouterr().out.splitlines()[0].endswith(",direction_1")


@pytest.fixture
def run_predict(tmp_path, capsys):
    """A function that predicts CSV rows and returns the exit status, the output table and standard error.

    Its model is trained on weights in kg, day-first dates and the missing code -99.
    """
    rng = np.random.default_rng(0)
    weight, days = rng.uniform(50, 90, 200).round(1), pd.Timestamp("2024-01-01") + pd.to_timedelta(range(200), "D")
    cells = {"weight": [f"{w} kg" for w in weight], "on": days.strftime("%d/%m/%Y"), "ages": ["All", "Adults"] * 100}
    train = pd.DataFrame(cells).assign(dose=rng.random(200), y=2 * weight + 0.1 * rng.normal(size=200))
    train.to_csv(tmp_path / "train.csv", index=False)
    model_path = str(tmp_path / "model.sw")
    assert main(["analyze", str(tmp_path / "train.csv"), "--response", "y", "--missing=-99", "--save", model_path]) == 0

    def run_predict(*rows):
        capsys.readouterr()
        (tmp_path / "new.csv").write_text("\n".join(["weight,on,ages,dose", *rows]))
        status = main(["predict", model_path, str(tmp_path / "new.csv")])
        stdout, stderr = capsys.readouterr()
        return status, pd.read_csv(io.StringIO(stdout)) if stdout else None, stderr

    return run_predict


@pytest.mark.parametrize("weight", ["70 kg", "70"])
def test_single_row_is_parsed_with_training_conventions(run_predict, weight):
    _, rows, notes = run_predict(f"{weight},01/02/2024,All,0.5")
    assert rows["on"].tolist() == ["2024-02-01"] and rows["prediction"].tolist() == pytest.approx([140], abs=0.2)
    assert "as in training" in notes


def test_unit_different_from_training_is_rejected(run_predict):
    status, _, message = run_predict(*(f"{pounds} lb,2024-02-01,All,0.5" for pounds in (150, 160, 170)))
    assert status == 2 and "'150 lb' in row 2, but the model was fitted on numbers in kg" in message


def test_training_missing_code_applies_and_level_is_not_dropped_as_total(run_predict):
    _, rows, _ = run_predict("70,2024-02-01,Adults,-99.0", "70,2024-02-01,All,0.5")
    assert rows["prediction"].isna().tolist() == [True, False]

import json
import os
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest

from slopewise import cli
from slopewise.cli.data import load_training_data
from slopewise.cli.options import add_data_arguments, build_file_options
from slopewise.cli.output import print_json, print_table, print_text


@pytest.fixture
def show_command(monkeypatch):
    """A command `show`, which prints a file's predictors."""

    def print_predictors(args):
        data = load_training_data(args.file, args.response, args.predictors, build_file_options(args))
        print_json(data.predictors.to_matrix())

    module = SimpleNamespace(add_arguments=add_data_arguments, run_command=print_predictors)
    monkeypatch.setitem(sys.modules, "slopewise.cli.show", module)
    monkeypatch.setitem(cli.COMMANDS, "show", "print the predictors")
    return module


def get_imported_modules(code):
    code += "; import sys; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_help_and_version_exit_with_status_0(show_command, capsys):
    assert [cli.main(argv) for argv in ([], ["--version"], ["show", "--help"])] == [0, 0, 0]
    stdout = capsys.readouterr().out
    assert all(text in stdout for text in ("print the predictors", f"slopewise {version('slopewise')}", "--decimal"))


def test_help_does_not_import_numpy():
    assert "numpy" not in get_imported_modules("from slopewise.cli import main; main(['--help'])")


def test_loading_small_csv_imports_no_slow_library(examples):
    call = f"load_training_data({str(examples / 'wage.csv')!r}, 'wage', None, FileOptions())"
    loaded = get_imported_modules(f"from slopewise.cli.data import *; {call}")
    assert "numpy" in loaded
    assert not loaded & {"pandas", "pyarrow.compute", "scipy", "sklearn", "rich"}


def test_file_options_are_passed_to_reader(show_command, tmp_path, capsys):
    path = tmp_path / "data.txt"
    path.write_text("x\ty\n1.234\t1\n-99\t2\n")
    options = ["--decimal", "comma", "--delimiter", "tab", "--missing", "-99", "--encoding", "latin-1"]
    assert cli.main(["show", str(path), "--response", "y", *options]) == 0
    assert json.loads(capsys.readouterr().out) == [[1234], [None]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frobnicate", "invalid choice"),
        ("show wage.csv", "--response"),
        ("show wage.csv --response wage --encoding klingon", "not a known encoding"),
        ("show wage.csv --response wage --sheet 2", "not a workbook"),
        ("show wage.csv --response \x1b[2Jpay", "no column"),
        ("show absent.csv --response y", "Cannot read 'absent.csv'"),
        ("show . --response y", "Cannot read '.'"),
    ],
)
def test_invalid_input_exits_with_status_2_and_one_line(
    show_command, examples, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(examples)
    assert cli.main(arguments.split()) == 2
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.count("\n"), "\x1b" in stderr) == ("", 1, False)
    assert message in stderr


def test_keyboard_interrupt_exits_without_output(show_command, capsys):
    def raise_interrupt(args):
        raise KeyboardInterrupt

    show_command.run_command = raise_interrupt
    assert cli.main(["show", "-", "--response", "y"]) == 130
    assert capsys.readouterr() == ("", "")


def test_broken_pipe_exits_without_error_message():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = subprocess.run(
        [sys.executable, "-m", "slopewise.cli", "--version"], stdout=write_descriptor, stderr=subprocess.PIPE
    )
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (141, b"")


def test_tables_are_aligned_untruncated_and_escape_control_characters(capsys):
    print_table(["name", "slope"], [["[red]:smile:", 1.25], ["東京\x1b", -10]], title="Slopes")
    print_text("x" * 200)
    assert capsys.readouterr().out.splitlines() == [
        "Slopes",
        "name            slope",
        "------------  -------",
        "[red]:smile:     1.25",
        "東京\\x1b          -10",
        "x" * 200,
    ]


def test_json_output_converts_nonfinite_and_numpy_values(capsys):
    print_json({"a": np.array([1, np.nan]), "b": (np.inf, np.int64(2), np.True_), 3: np.datetime64("2024-01-02", "ns")})
    assert json.loads(capsys.readouterr().out) == {"a": [1, None], "b": [None, 2, True], "3": "2024-01-02T00:00:00"}

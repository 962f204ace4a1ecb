"""The benchmarks' runner for peers that need Python 3.14."""

import ast
import sys

import numpy as np
import pytest
from pytest import approx

from benchmarks import isolated_peers, peers


@pytest.mark.parametrize("file_name", ["__init__.py", "isolated_peers.py", "timing.py"])
def test_child_process_modules_parse_on_python_3_14(file_name):
    tree = ast.parse((peers.BENCHMARK_DIRECTORY / file_name).read_text(encoding="utf-8"), feature_version=(3, 14))
    # `feature_version` does not reject lazy imports.
    assert not any(node.is_lazy for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))


def test_slope_benchmark_returns_the_slopes_of_each_sample(tmp_path, monkeypatch):
    def fit_least_squares(x, y, interactions):
        return lambda rows: rows @ np.linalg.lstsq(x, y)[0]

    def run_benchmark(**arguments):
        return isolated_peers.run_slope_benchmark(fit_least_squares, **arguments)

    x = np.random.default_rng(0).random((2, 30, 2))
    np.savez(tmp_path / "arguments.npz", x=x, y=[x[0] @ [3, 1], x[1] @ [-2, 1]], interactions=1, point_count=5)
    monkeypatch.setitem(isolated_peers.BENCHMARKS, "least squares", run_benchmark)
    monkeypatch.setattr(sys, "argv", ["", "least squares", tmp_path / "arguments.npz", tmp_path / "results.npz"])
    isolated_peers.main()
    results = isolated_peers.read_arrays(tmp_path / "results.npz")
    assert isinstance(results["seconds"], float)
    assert results["slopes"] == approx(np.repeat([[3], [-2]], 5, axis=1))


def test_missing_interpreter_error_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "ISOLATED_PYTHON", str(tmp_path / "python"))
    with pytest.raises(FileNotFoundError, match="pyGAM needs the interpreter .* Run `make peers`"):
        peers.run_isolated_peer("pyGAM")

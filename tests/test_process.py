"""Process-wide state: BLAS threads, lazy imports, the compilation cache, Matplotlib settings and signals."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import joblib
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from threadpoolctl import threadpool_info, threadpool_limits

import slopewise as sw
from slopewise import compiled
from slopewise.terms.bases.bsplines import find_interval_indices


def test_overlapping_fits_restore_blas_thread_count():
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    compiled._get_blas_controller()
    with threadpool_limits(2), ThreadPoolExecutor(1) as other_thread:
        first, second = compiled.limit_blas_to_one_thread(), compiled.limit_blas_to_one_thread()
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        assert get_blas_thread_counts() == {1} and other_thread.submit(compiled.resolve_thread_count).result() == 2
        first.__exit__(None, None, None)
        other_thread.submit(second.__exit__, None, None, None).result()
        assert get_blas_thread_counts() == {2}


def test_thread_count_defaults_to_cpu_count_without_blas(monkeypatch):
    empty_controller = compiled._get_blas_controller().select(user_api="none")
    monkeypatch.setattr(compiled, "_get_blas_controller", lambda: empty_controller)
    with compiled.limit_blas_to_one_thread():
        assert compiled.resolve_thread_count() == joblib.cpu_count()


def test_code_compiles_without_writable_cache_directory():
    code = (
        "import tempfile, numpy\n"
        "def deny_write(*arguments, **options): raise PermissionError\n"
        "tempfile.TemporaryFile = deny_write\n"  # Numba probes each cache directory with it
        "from slopewise.inference.tails import compute_chi_square_mixture_tail as tail\n"
        "print(tail.stats.cache_path, round(tail(numpy.ones(1), 3.84), 2))"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ)
    assert process.stdout.split() == ["None", "0.05"], process.stderr


def fit_grouped_model():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(100), "g": rng.choice(["_a", "b"], 100)})
    return sw.SplineANOVA().fit(data, data.x + 0.1 * rng.normal(size=100))


def test_reports_neither_use_nor_modify_matplotlib_settings(tmp_path):
    model, paths = fit_grouped_model(), [tmp_path / f"{k}.html" for k in range(3)]
    sw.report(model, paths[0])
    with matplotlib.rc_context({"axes.facecolor": "black", "font.size": 30}), ThreadPoolExecutor(2) as pool:
        before = dict(matplotlib.rcParams)
        list(pool.map(sw.report, [model] * 2, paths[1:]))
        assert dict(matplotlib.rcParams) == before
    assert len({path.read_bytes() for path in paths}) == 1


def test_legend_includes_group_with_leading_underscore():
    ax = fit_grouped_model().curve("x", by="g").plot(Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", "b"]


def test_sigterm_leaves_no_temporary_file(tmp_path):
    code = (
        "import os, signal, sys; from slopewise.cli import main\n"
        "os.fsync = lambda file: signal.raise_signal(signal.SIGTERM)\n"
        "main(['analyze', sys.argv[1], '--response', 'Ozone', '--predictors', 'Wind', '--save', sys.argv[2]])"
    )
    example_path = Path(__file__).parents[1] / "examples" / "airquality.csv"
    assert subprocess.run([sys.executable, "-c", code, example_path, tmp_path / "model.sw"]).returncode == 143
    assert list(tmp_path.iterdir()) == []


def test_compilation_notice_is_printed_once(monkeypatch, capsys):
    monkeypatch.setattr(compiled, "is_interactive", lambda: True)
    notifier = compiled._CompilationNotifier()
    for _ in range(2):
        notifier.on_start(SimpleNamespace(data={"dispatcher": find_interval_indices}))
    assert capsys.readouterr().err.count("compiling") == 1


@pytest.mark.parametrize("prefix", ["", "lazy "], ids=["eager", "lazy"])
@pytest.mark.parametrize("statement", ["from slopewise.{} import VALUE", "import slopewise.{} as module"])
def test_module_checksum_changes_with_transitive_import(monkeypatch, prefix, statement):
    def format_import(module_name):
        return f"{prefix}{statement.format(module_name)}\n".encode()

    # The imports form a cycle, as lazy imports may.
    sources = {
        "slopewise.first": format_import("second"),
        "slopewise.second": format_import("third"),
        "slopewise.third": format_import("first"),
    }
    monkeypatch.setattr(compiled, "_read_module_source", sources.__getitem__)
    compute_uncached_checksum = compiled._compute_module_checksum.__wrapped__
    original_checksum = compute_uncached_checksum("slopewise.first")
    sources["slopewise.third"] += b"VALUE = 1\n"
    assert compute_uncached_checksum("slopewise.first") != original_checksum


def test_public_names_are_listed_without_importing_numpy():
    code = "import sys, slopewise\nprint(set(slopewise.__all__) <= set(dir(slopewise)), 'numpy' in sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout.split() == ["True", "False"], process.stderr


@pytest.mark.parametrize("name", sw.__all__)
def test_public_name_is_pickled_by_reference(name):
    assert pickle.loads(pickle.dumps(getattr(sw, name))) is getattr(sw, name)

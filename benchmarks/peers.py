"""Run peers in single-threaded child processes: R's packages, and the Python packages that need Python 3.14.

`make peers` installs them. The environment variables RSCRIPT and ISOLATED_PYTHON select other interpreters.
"""

import hashlib
import json
import os
import subprocess
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.isolated_peers import read_arrays

BENCHMARK_DIRECTORY = Path(__file__).parent
PROJECT_DIRECTORY = BENCHMARK_DIRECTORY.parent
R_CACHE_DIRECTORY = BENCHMARK_DIRECTORY / "out" / "peers"
RSCRIPT = os.environ.get("RSCRIPT", str(PROJECT_DIRECTORY / ".peers/r/bin/Rscript"))
ISOLATED_PYTHON = os.environ.get("ISOLATED_PYTHON", str(PROJECT_DIRECTORY / ".peers/python3.14/bin/python"))
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")


def limit_to_one_thread():
    """Limit this process's thread pools to one thread, both those already loaded and those that load later."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    threadpool_limits(1)


def build_mgcv_formula(predictor_count, interactions, smooth_options=""):
    """Build a formula with an `s` for each predictor and a `ti` for each interaction up to order `interactions`.

    `smooth_options`, such as ", k = 40", is appended to the arguments of each `s`.
    """
    names = [f"x{index}" for index in range(predictor_count)]
    terms = [f"s({name}{smooth_options})" for name in names]
    for order in range(2, interactions + 1):
        terms += [f"ti({', '.join(subset)})" for subset in combinations(names, order)]
    return "y ~ " + " + ".join(terms)


def run_mgcv(
    samples, formula, outputs, wrt=(0,), engine="gam", family="gaussian", point_count=1000, timed=False, select=False
):
    """Fit `formula` to each (x, y) in `samples`, and return a dictionary for each. mgcv.R lists the `outputs`."""
    row_count, predictor_count = samples[0][0].shape
    job = {
        "formula": formula,
        "outputs": outputs,
        "wrt": wrt,
        "engine": engine,
        "family": family,
        "point_count": point_count,
        "row_count": row_count,
        "predictor_count": predictor_count,
        "sample_count": len(samples),
        "warm_up": timed,
        "select": select,
    }
    files = {
        "job.json": json.dumps(job).encode(),
        "samples.bin": b"".join(np.column_stack(sample).T.tobytes() for sample in samples),
    }
    return run_r_script(BENCHMARK_DIRECTORY / "mgcv.R", files, timed)


def run_r_script(script, files, timed=False):
    """Run `script` on a directory that holds `files` (name to bytes), and return the results.json that it writes.

    Results are cached by the content of `files`. A `timed` run does not read the cache.
    """
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()
    cache_path = R_CACHE_DIRECTORY / f"{digest[:20]}.json"
    if timed or not cache_path.exists():
        with tempfile.TemporaryDirectory() as directory:
            for name, content in files.items():
                Path(directory, name).write_bytes(content)
            subprocess.run([RSCRIPT, script, directory], check=True, env=os.environ | SINGLE_THREAD_ENVIRONMENT)
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            cache_path.write_bytes(Path(directory, "results.json").read_bytes())
    return json.loads(cache_path.read_text())


def evaluate_r_calls(frames, fit_call, output_call="0", packages=("mgcv",), timed=False, warm_up=True):
    """Evaluate two R expressions on each frame. calls.R lists the variables in their scope.

    Return a dictionary for each frame, with `output` and the wall-clock `fit_seconds` and `output_seconds`.
    """
    job = {
        "fit_call": fit_call,
        "output_call": output_call,
        "packages": packages,
        "frame_count": len(frames),
        "warm_up": timed and warm_up,
    }
    files = {
        f"{index}.csv": frame.to_csv(index=False, float_format="%.10g").encode() for index, frame in enumerate(frames)
    }
    files["job.json"] = json.dumps(job).encode()
    return run_r_script(BENCHMARK_DIRECTORY / "calls.R", files, timed)


def run_isolated_peer(peer_name, **arguments):
    """Call `isolated_peers.BENCHMARKS[peer_name](**arguments)` in a Python 3.14 process, and return its dictionary."""
    if not Path(ISOLATED_PYTHON).exists():
        raise FileNotFoundError(
            f"{peer_name} needs the interpreter {ISOLATED_PYTHON}, which does not exist. "
            "Run `make peers`, or set ISOLATED_PYTHON to the path of a Python that has it."
        )
    environment = os.environ | SINGLE_THREAD_ENVIRONMENT | {"NUMBA_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory:
        arguments_path = Path(directory, "arguments.npz")
        results_path = Path(directory, "results.npz")
        np.savez(arguments_path, **arguments)
        interpreter = Path(ISOLATED_PYTHON).absolute()
        command = [interpreter, "-m", "benchmarks.isolated_peers", peer_name, arguments_path, results_path]
        subprocess.run(command, check=True, cwd=PROJECT_DIRECTORY, env=environment)
        return read_arrays(results_path)

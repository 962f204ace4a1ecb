"""Start-up time of the command, and its time on a large CSV file: `python -m benchmarks.files [--rows N]`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slopewise.cli import COMMANDS

# Short runs are repeated and the minimum is reported, since other processes only ever add time.
STARTUP_REPEATS = 9

WRITE_CSV_SCRIPT = """
import sys, duckdb
duckdb.sql("select setseed(0)")
duckdb.sql(f'''
    select *, round(sin(3 * a) + b * b + c * d + 0.3 * (random() - 0.5), 6) as y
    from (select {", ".join(f"round(random(), 6) as {x}" for x in "abcde")} from range({int(sys.argv[2])}))
''').write_csv(sys.argv[1])
"""
DUCKDB_READ_SCRIPT = (
    "import sys, duckdb; duckdb.execute('select sum(columns(*)) from read_csv(?)', [sys.argv[1]]).fetchall()"
)
SLOPEWISE_LOAD_SCRIPT = """
import sys
from slopewise.cli.data import load_training_data
from slopewise.io.source import FileOptions
load_training_data(sys.argv[1], sys.argv[2], None, FileOptions())
"""


def measure_python_process(*arguments: str, repeats: int = 1) -> tuple[float, float]:
    """Run Python with `arguments`, and return the wall-clock seconds and peak memory in MiB of the fastest run."""
    measurements = []
    for _ in range(repeats):
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"python {' '.join(arguments)} exited with status {os.waitstatus_to_exitcode(status)}")
        peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        measurements.append((time.perf_counter() - start, peak_mib))
    return min(measurements)


def print_measurement(label: str, usage: tuple[float, float], baseline: tuple[float, float], target: str = "") -> None:
    """Print the seconds and peak MiB in `usage`, and the ratio of its seconds to those of `baseline`."""
    seconds, peak_mib = usage
    print(f"{label:<40}{seconds:8.3f} s{seconds / baseline[0]:7.2f}x{peak_mib:7.0f} MiB  {target}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=lambda text: int(float(text)), default=20_000_000)
    parser.add_argument("--repeats", type=int, default=2, help="runs on the large file")
    args = parser.parse_args()

    numpy_usage = measure_python_process("-c", "import numpy", repeats=STARTUP_REPEATS)
    print_measurement("import numpy", numpy_usage, numpy_usage)
    help_usage = measure_python_process("-m", "slopewise.cli", "--help", repeats=STARTUP_REPEATS)
    print_measurement("slopewise --help", help_usage, numpy_usage, "at most 2x")
    ozone_path = str(Path(__file__).parents[1] / "examples" / "airquality.csv")
    ozone_usage = measure_python_process("-c", SLOPEWISE_LOAD_SCRIPT, ozone_path, "Ozone", repeats=STARTUP_REPEATS)
    print_measurement("read airquality.csv", ozone_usage, numpy_usage)

    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory) / "large.csv")
        measure_python_process("-c", WRITE_CSV_SCRIPT, path, str(args.rows))
        print(f"\n{args.rows:,} rows, six columns, {os.path.getsize(path) / 1e6:,.0f} MB")
        duckdb_usage = measure_python_process("-c", DUCKDB_READ_SCRIPT, path, repeats=args.repeats)
        print_measurement("DuckDB reads it once", duckdb_usage, duckdb_usage)
        load_usage = measure_python_process("-c", SLOPEWISE_LOAD_SCRIPT, path, "y", repeats=args.repeats)
        print_measurement("slopewise parses and stores it", load_usage, duckdb_usage)
        if "analyze" in COMMANDS:
            analysis_usage = measure_python_process(
                "-m", "slopewise.cli", "analyze", path, "--response", "y", repeats=args.repeats
            )
            print_measurement("slopewise analyze", analysis_usage, duckdb_usage, "at most 4x, under 1024 MiB")


if __name__ == "__main__":
    main()

"""Coverage and accuracy when the model lacks a term: python -m benchmarks.misspecified [--tables tuning] [--runs N]

To compare two versions of slopewise, run each through PYTHONPATH with `--methods slopewise --output FILE`, and then
python -m benchmarks.misspecified compare BASELINE CANDIDATE

The worst cell's coverage is a minimum of noisy rates, so it is biased down. With 100 independent cells that each cover
0.95, its median is 0.8 at 20 runs and 0.89 at 100 runs.
"""

import argparse
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.misspecified.methods import METHODS
from benchmarks.misspecified.report import print_comparison, print_method_report
from benchmarks.misspecified.scores import score_methods
from benchmarks.misspecified.tables import DEFAULT_MAX_ROWS, TABLE_SETS
from benchmarks.misspecified.truth import TRUTH_KINDS
from benchmarks.peers import limit_to_one_thread

# grf runs only on request: one run of the held-out tables takes it about a quarter of an hour.
DEFAULT_METHODS = ["mgcv", "slopewise", "least-squares"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", choices=TABLE_SETS, default="held-out", help="choose defaults on tuning only")
    parser.add_argument("--runs", type=int, default=20, help="samples of each truth")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=DEFAULT_METHODS, help="reference first")
    parser.add_argument("--rows", type=int, default=DEFAULT_MAX_ROWS, help="maximum rows of each table")
    parser.add_argument("--jobs", type=int, default=1, help="processes, each with one thread")
    parser.add_argument("--output", type=Path, help="a CSV file for the scores of each method and cell")
    compare_parser = parser.add_subparsers(dest="command").add_parser("compare", help="compare two --output files")
    compare_parser.add_argument("baseline", type=Path)
    compare_parser.add_argument("candidate", type=Path)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.command == "compare":
        print_comparison(pd.read_csv(args.baseline), pd.read_csv(args.candidate))
        return
    if args.output:
        args.output.parent.mkdir(parents=True, exist_ok=True)
    limit_to_one_thread()
    tasks = (
        delayed(score_methods)(table_name, table, truth_kind, args.methods, args.runs, args.rows)
        for table_name, table in TABLE_SETS[args.tables].items()
        for truth_kind in TRUTH_KINDS
    )
    cells = pd.concat(Parallel(args.jobs)(tasks), ignore_index=True)
    if args.output:
        cells.to_csv(args.output, index=False)
    print_method_report(cells, args.methods[0])


if __name__ == "__main__":
    main()

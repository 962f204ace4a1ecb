"""Calibration over random scenarios: python -m benchmarks.sweep [--seed S] [--scenarios N] [--where family=cox]"""

import argparse
import pickle
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from joblib import Parallel, delayed

from benchmarks.sweep.evaluation import evaluate_scenario
from benchmarks.sweep.report import print_report
from benchmarks.sweep.scenarios import TRUTHS, Scenario, draw_scenario

# Scenarios are searched up to this index for those that match --where.
MAX_INDEX = 1_000_000


def select_scenarios(seed: int, conditions: list[str], truths: Sequence[str]) -> Iterator[Scenario]:
    """Yield the seed's scenarios that meet every condition, such as "term=fixed|random"."""
    allowed = {name: levels.split("|") for name, levels in (condition.split("=") for condition in conditions)}
    for index in range(MAX_INDEX):
        scenario = draw_scenario(seed, index, truths)
        factors = scenario.get_factors()
        if all(factors[name] in levels for name, levels in allowed.items()):
            yield scenario


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenarios", type=int, default=2000, help="how many to run")
    parser.add_argument("--index", type=int, help="run this one scenario, and print each of its results")
    parser.add_argument("--where", action="append", default=[], metavar="FACTOR=LEVEL", help="run only these")
    parser.add_argument("--truths", nargs="+", choices=TRUTHS, default=TRUTHS, help="draw among those that apply")
    parser.add_argument("--all-pairs", action="store_true", help="list every pair of factors, not only the worst")
    parser.add_argument("--jobs", type=int, default=-1, help="processes, each with one thread")
    parser.add_argument("--output", type=Path, help="also write the results to this pickle file")
    args = parser.parse_args()
    if args.index is not None:
        result = evaluate_scenario(draw_scenario(args.seed, args.index, args.truths))
        print(
            result.scenario,
            *result.intervals,
            *result.null_p_values.items(),
            *result.failures,
            result.input_error,
            sep="\n",
        )
        return
    scenarios = islice(select_scenarios(args.seed, args.where, args.truths), args.scenarios)
    results = Parallel(args.jobs)(map(delayed(evaluate_scenario), scenarios))
    if args.output:
        args.output.write_bytes(pickle.dumps(results))
    print_report(results, args.all_pairs)


if __name__ == "__main__":
    main()

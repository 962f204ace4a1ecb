"""Summarize the sweep's results: overall, by each factor, by each pair of factors, and the worst scenarios."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from benchmarks.harness import print_table
from benchmarks.sweep.evaluation import ScenarioResult

# The nominal size of the tests, and the nominal non-coverage of the intervals.
ALPHA = 0.05
# Null p-values below this one are counted, to check the far tail.
TAIL_P_VALUE = 1e-4
HEADERS = ["scenarios", "size", "power", "noise runs", "selecting", "bias", "coverage", "failures", "refusals"]
# Cells of two factors are ranked only if they hold this many scenarios.
MIN_CELL_SIZE = 20
# The length of each list of worst cases.
WORST_COUNT = 15


def _compute_mean_or_nan(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.nan


def summarize_results(results: Sequence[ScenarioResult]) -> dict[str, float]:
    """Compute the HEADERS. Each scenario counts equally. Bias is the median standardized error of true effects."""
    sizes, powers, selections, errors, coverages = [], [], [], [], []
    for result in results:
        if result.null_p_values:
            sizes.append(np.mean([p_value < ALPHA for p_value in result.null_p_values.values()]))
        if result.effect_p_values:
            powers.append(np.mean([p_value < ALPHA for p_value in result.effect_p_values]))
        if result.selected is not None:
            selections.append(result.selected)
        if result.intervals:
            coverages.append(np.mean([interval.covers for interval in result.intervals]))
        errors += [
            interval.standardized_error for interval in result.intervals if abs(interval.truth) > 1e-6 * interval.se
        ]
    return {
        "scenarios": len(results),
        "size": _compute_mean_or_nan(sizes),
        "power": _compute_mean_or_nan(powers),
        "noise runs": len(selections),
        "selecting": _compute_mean_or_nan(selections),
        "bias": float(np.median(errors)) if errors else np.nan,
        "coverage": _compute_mean_or_nan(coverages),
        "failures": sum(bool(result.failures) for result in results),
        "refusals": sum(bool(result.input_error) for result in results),
    }


def _print_tail_rates(results: Sequence[ScenarioResult]) -> None:
    listed = [p_value for result in results for p_value in result.null_p_values.values()]
    screened = [p_value for result in results for p_value in result.screened_p_values.values()]
    # Screening lists only the most extreme pairs, so its rate is relative to all the pairs that it examined.
    screened_count = len(screened) + sum(result.screened_out for result in results)
    rows = []
    for name, p_values, count in (("always listed", listed, len(listed)), ("screened", screened, screened_count)):
        tail_count = sum(p_value < TAIL_P_VALUE for p_value in p_values)
        rows.append([name, count, tail_count, 1e4 * tail_count / max(count, 1)])
    print_table(f"Null p-values below {TAIL_P_VALUE:g}", ["hypotheses", "count", "below", "in 10,000"], rows)


def print_report(results: Sequence[ScenarioResult], all_pairs: bool = False) -> None:
    print_table("Overall", HEADERS, [summarize_results(results).values()])
    _print_tail_rates(results)
    by_factor = _summarize_by_factors(results, 1)
    print_table("By factor", ["level", *HEADERS], [[name, *summary.values()] for name, summary in by_factor.items()])
    by_pair = _summarize_by_factors(results, 2)
    if all_pairs:
        title = "By pair of factors"
        names = list(by_pair)
    else:
        title = "The worst pairs of factors"
        names = [name for name, summary in by_pair.items() if summary["scenarios"] >= MIN_CELL_SIZE]
        names = sorted(names, key=lambda name: -_compute_miscalibration(by_pair[name]))[:WORST_COUNT]
    print_table(title, ["levels", *HEADERS], [[name, *by_pair[name].values()] for name in names])
    _print_worst_scenarios(results)


def _summarize_by_factors(results: Sequence[ScenarioResult], factor_count: int) -> dict[str, dict[str, float]]:
    """Summarize the results in each combination of the levels of `factor_count` factors."""
    cells = defaultdict(list)
    for result in results:
        for levels in combinations(result.scenario.get_factors().items(), factor_count):
            cells[", ".join(f"{factor} {level}" for factor, level in levels)].append(result)
    return {name: summarize_results(cells[name]) for name in sorted(cells)}


def _compute_miscalibration(summary: dict[str, float]) -> float:
    """Compute how far a cell's size or non-coverage exceeds ALPHA, scaled by the square root of its scenario count."""
    return float(
        np.nanmax([summary["size"] - ALPHA, 1 - summary["coverage"] - ALPHA, -1]) * summary["scenarios"] ** 0.5
    )


def _print_worst_scenarios(results: Sequence[ScenarioResult]) -> None:
    """Print each failure, input error, extreme null p-value and large error, with the command that reproduces it."""
    null_tests, misses = [], []
    for result in results:
        for wrt, p_value in (result.null_p_values | result.screened_p_values).items():
            null_tests.append((p_value, result, f"p = {p_value:.2g} for {wrt}"))
        non_covering = [interval for interval in result.intervals if not interval.covers]
        if non_covering:
            worst = max(non_covering, key=lambda interval: abs(interval.standardized_error))
            description = f"{worst.label}: {worst.lower:.3g} to {worst.upper:.3g} for {worst.truth:.3g}"
            misses.append((abs(worst.standardized_error), result, description))
    null_tests.sort(key=lambda entry: entry[0])
    misses.sort(key=lambda entry: -entry[0])
    sections = {
        "Failures": [(result, "; ".join(result.failures)) for result in results if result.failures],
        "Refusals": [(result, result.input_error) for result in results if result.input_error],
        "The smallest null p-values": [(result, description) for _, result, description in null_tests[:WORST_COUNT]],
        "The largest misses": [(result, description) for _, result, description in misses[:WORST_COUNT]],
    }
    for title, entries in sections.items():
        print(f"\n{title}: {len(entries)}\n")
        for result, description in entries:
            scenario = result.scenario
            levels = [name if level == "True" else level for name, level in scenario.get_factors().items()]
            command = f"python -m benchmarks.sweep --seed {scenario.seed} --index {scenario.index}"
            command += f" --truths {scenario.truth}"
            print(f"{command}  # {' '.join(level for level in levels if level != 'False')}: {description}")

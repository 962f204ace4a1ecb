"""Summarize the cells' scores as coverage rates and as geometric means of ratios, which have no units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.harness import compute_geometric_mean, print_table
from benchmarks.misspecified.estimands import Measure
from benchmarks.misspecified.scores import CELL_COLUMNS

# The scores that are reported as ratios to the reference, and their headers.
_RATIO_HEADERS = {"interval_score": "interval score", "width": "width", "rmse": "RMSE"}


def print_method_report(cells: pd.DataFrame, reference_method: str) -> None:
    """Print each method's coverage, and its scores over those of `reference_method` on the cells that both have."""
    reference = cells[cells.method == reference_method].drop(columns="method")
    paired = cells.merge(reference, how="left", on=CELL_COLUMNS, suffixes=("", "_reference"))
    _print_measures(paired, f"ratios to {reference_method}", show_reference_coverage=False)


def print_comparison(baseline: pd.DataFrame, candidate: pd.DataFrame) -> None:
    """Print both coverages, and the scores of `candidate` over those of `baseline`, for the cells that both have."""
    paired = candidate.merge(baseline, on=["method", *CELL_COLUMNS], suffixes=("", "_reference"))
    if paired.empty:
        raise SystemExit("The files have no cell in common. Use the same --tables, --runs, --rows and --methods.")
    print(f"{len(paired)} cells are paired, of {len(baseline)} in the baseline and {len(candidate)} in the candidate.")
    _print_measures(paired, "the candidate, with ratios to the baseline", show_reference_coverage=True)


def _print_measures(paired: pd.DataFrame, subtitle: str, show_reference_coverage: bool) -> None:
    headers = ["truths", "method", "cells", "coverage", "worst", *_RATIO_HEADERS.values(), "worst cell"]
    if show_reference_coverage:
        headers += ["baseline coverage", "baseline worst"]
    for measure in Measure:
        rows = []
        for stratum_name, stratum in _split_into_strata(paired[paired.measure == measure]):
            for method_name, cells in stratum.groupby("method", sort=False):
                row = [stratum_name, method_name, *_summarize_cells(cells)]
                if show_reference_coverage:
                    row += [cells.coverage_reference.mean(), cells.coverage_reference.min()]
                rows.append(row)
        if rows:
            print_table(f"{measure.capitalize()}s, {paired.run_count.iloc[0]} runs: {subtitle}", headers, rows)


def _split_into_strata(cells: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield all cells, then those of each kind of truth and, if there are several families, of each family and kind."""
    yield "all", cells
    yield from cells.groupby("truth", sort=False)
    if cells.family.nunique() > 1:
        for (family, truth_kind), stratum in cells.groupby(["family", "truth"], sort=False):
            yield f"{family}, {truth_kind}", stratum


def _summarize_cells(cells: pd.DataFrame) -> list[object]:
    """Return the cell count, the mean and minimum coverage, the ratios, and the name of the least covered cell."""
    shared = cells[cells.coverage_reference.notna()]
    ratios = [
        compute_geometric_mean(shared[score] / shared[f"{score}_reference"]) if len(shared) else np.nan
        for score in _RATIO_HEADERS
    ]
    worst = cells.loc[cells.coverage.idxmin()]
    worst_name = f"{worst.table}, {worst.truth}, {worst.predictor}"
    return [len(cells), cells.coverage.mean(), worst.coverage, *ratios, worst_name]

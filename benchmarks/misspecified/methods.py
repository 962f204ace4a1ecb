"""slopewise and its peers, behind one interface. additive.R and grf.R describe the peers."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.misspecified.estimands import Estimand, Measure
from benchmarks.peers import run_r_script


class Interval(NamedTuple):
    """An estimate and its 95% confidence limits, which are simultaneous for a curve."""

    estimate: float | np.ndarray
    lower: float | np.ndarray
    upper: float | np.ndarray


# For each response, an Interval for each estimand, or None if the method does not support that estimand.
type Results = list[list[Interval | None]]
type Method = Callable[[pd.DataFrame, list[np.ndarray], str, list[Estimand]], Results]


def run_slopewise(frame: pd.DataFrame, responses: list[np.ndarray], family: str, estimands: list[Estimand]) -> Results:
    """Fit `SplineANOVA` with its defaults to each response."""
    models = (sw.SplineANOVA(family=family).fit(frame, y) for y in responses)
    return [[_compute_interval(model, frame, estimand) for estimand in estimands] for model in models]


def _compute_interval(model: sw.SplineANOVA, frame: pd.DataFrame, estimand: Estimand) -> Interval:
    match estimand.measure:
        case Measure.AVERAGE_SLOPE | Measure.SUBGROUP_SLOPE:
            result = model.average_slope(estimand.predictor, subset=estimand.row_mask)
        case Measure.CONTRAST | Measure.SUBGROUP_CONTRAST:
            result = model.contrast(estimand.predictor, values=estimand.values, subset=estimand.row_mask)
        case Measure.FITTED_CURVE:
            result = model.fitted_curve(estimand.predictor, grid=estimand.values)
        case Measure.POINTWISE_SLOPE:
            result = model.derivative(estimand.predictor, at=frame[estimand.row_mask])
    return Interval(result.estimate, result.lower, result.upper)


def run_r_peer(
    script_name: str,
    method_name: str,
    frame: pd.DataFrame,
    responses: list[np.ndarray],
    family: str,
    estimands: list[Estimand],
) -> Results:
    """Run an R script on job.json, x.csv and y.csv. Predictors are renamed x0, x1, ..., and row indices start at 1."""
    r_names = {name: f"x{index}" for index, name in enumerate(frame)}
    row_indices = np.arange(1, len(frame) + 1)
    estimand_records = [
        {
            "measure": estimand.measure,
            "predictor": r_names[estimand.predictor],
            "rows": (row_indices if estimand.row_mask is None else row_indices[estimand.row_mask]).tolist(),
            "values": estimand.values,
        }
        for estimand in estimands
    ]
    files = {
        "job.json": json.dumps({"method": method_name, "family": family, "estimands": estimand_records}),
        "x.csv": frame.rename(columns=r_names).to_csv(index=False),
        "y.csv": pd.DataFrame(np.transpose(responses)).to_csv(index=False, float_format="%.9g"),
    }
    runs = run_r_script(Path(__file__).parent / script_name, {name: text.encode() for name, text in files.items()})
    return [[Interval(*np.array(limits, dtype=float)) if limits else None for limits in run] for run in runs]


METHODS: dict[str, Method] = {
    "mgcv": partial(run_r_peer, "additive.R", "mgcv"),
    "slopewise": run_slopewise,
    "least-squares": partial(run_r_peer, "additive.R", "least-squares"),
    "grf": partial(run_r_peer, "grf.R", "grf"),
}

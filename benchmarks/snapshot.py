"""Record the answers of many fits, or compare them with a record: python -m benchmarks.snapshot record|compare FILE

A change that should leave answers alone is held to a record made before it. Only public names are used.
"""

import argparse
import json
import re
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import slopewise as sw
from benchmarks.sweep.datasets import simulate_dataset
from benchmarks.sweep.scenarios import draw_scenario

# Sums may be reordered, which changes the last digits. A difference is relative to the largest value of its column.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-13
SCENARIO_SEED, SCENARIO_COUNT, MAX_SCENARIO_ROWS, MAX_SCENARIO_PREDICTORS = 0, 40, 1500, 10
# A longer table of answers is thinned to about this many rows.
MAX_RECORDED_ROWS = 40
REDUCERS = "SIR SAVE PHD CUME KIR PIR DirectionalRegression ContourRegression AKIRE AIME KNNSIR MAVE SlicedRegression"

type FittedModel = tuple[Any, pd.DataFrame]


def fit_example(
    name: str, response: str, predictors: str, estimator: Any, step: int = 1, **columns: str
) -> FittedModel:
    """Fit every `step`-th row of an example table. `columns` maps further arguments of `fit` to column names."""
    table = sw.example(name).iloc[::step]
    table = table.dropna(subset=[response, *predictors.split()])
    frame = table[predictors.split()]
    arguments = {argument: table[column] for argument, column in columns.items()}
    return estimator.fit(frame, table[response], **arguments), frame


def fit_simulated(design: str) -> FittedModel:
    """Fit a design that reaches code which the example tables and the scenarios do not."""
    rng = np.random.default_rng(0)
    row_count = {"large": 80_000, "partitioned": 20_000}.get(design, 600)
    frame = pd.DataFrame(rng.uniform(size=(row_count, 14 if design == "wide" else 3))).add_prefix("x")
    noise = rng.standard_normal(row_count)
    if design == "serial":
        frame["x0"] = np.arange(row_count) / row_count
        noise = np.convolve(noise, 0.7 ** np.arange(20), "same")
    elif design == "replicated":
        frame = frame.iloc[np.arange(row_count) // 4].reset_index(drop=True)
        noise = noise[np.arange(row_count) // 4] + 0.3 * noise
    elif design == "outliers":
        noise[::97] += 60
    y = (np.sin(5 * frame.x0) + 4 * frame.x1 * frame.x2 + 0.4 * noise * (0.3 + frame.x1)).rename("y")
    if design == "partitioned":
        import dask.dataframe as dd

        partitions = dd.from_pandas(frame.assign(y=y), npartitions=3)
        return sw.SplineANOVA().fit(partitions[list(frame)], partitions.y), frame
    return sw.SplineANOVA().fit(frame, y), frame


def fit_scenario(scenario: Any) -> FittedModel:
    dataset = simulate_dataset(scenario)
    return dataset.fit_model(), dataset.predictors


def list_cases() -> Iterator[tuple[str, Callable[[], FittedModel]]]:
    spline = sw.SplineANOVA
    ozone = partial(fit_example, "airquality", "Ozone", "Wind Temp Solar.R")
    survival = partial(fit_example, "gbsg", "rfstime", "age nodes pgr grade", event="status")
    chicks = partial(fit_example, "chicks", "weight", "Time Chick")
    engel = partial(fit_example, "engel", "foodexp", "income")
    yield "ozone", partial(ozone, spline())
    yield "ozone-kernel", partial(ozone, sw.KernelANOVA())
    yield "ozone-kernel-clusters", partial(ozone, sw.KernelANOVA(), clusters="Month")
    yield "ozone-index", partial(ozone, sw.IndexModel())
    yield "mcycle", partial(fit_example, "mcycle", "accel", "times", spline())
    yield "wage", partial(fit_example, "wage", "wage", "age education year", spline(), 3)
    yield "gbsg-cox", partial(survival, spline(family="cox", terms={"grade": "category"}))
    yield "chicks-curves", partial(chicks, spline(terms={("Time", "Chick"): "random"}))
    yield "chicks-fixed", partial(chicks, spline(terms={"Chick": "fixed", "Time": "linear"}), clusters="Chick")
    yield "engel-quantile", partial(engel, spline(family="quantile", quantile=0.75))
    yield "engel-exact-quantile", partial(engel, spline(family="quantile", terms={"income": "linear"}))
    location = spline(family="gamma", terms={("longitude", "latitude"): "spatial"})
    yield "homes-spatial", partial(fit_example, "homes", "price", "sqft longitude latitude", location)
    seasons = spline(terms={"date": "seasonal(year, week)"})
    yield "births-seasonal", partial(fit_example, "births", "births", "date", seasons, 3)
    for design in "serial", "replicated", "outliers", "wide", "large", "partitioned":
        yield design, partial(fit_simulated, design)
    for name in *REDUCERS.split(), "CentralSubspace":
        yield f"reducer-{name}", partial(ozone, getattr(sw, name)())
    scenarios = (draw_scenario(SCENARIO_SEED, index) for index in count())
    small = (s for s in scenarios if s.row_count <= MAX_SCENARIO_ROWS and s.predictor_count <= MAX_SCENARIO_PREDICTORS)
    for scenario in islice(small, SCENARIO_COUNT):
        name = f"{scenario.family}-{scenario.link}-{scenario.term}-{scenario.dependence}-{scenario.index}"
        yield name, partial(fit_scenario, scenario)


def list_saved_keys(model: Any) -> str:
    """Save the model, and return its JSON without the numbers."""
    with tempfile.TemporaryDirectory() as directory:
        sw.save(model, path := Path(directory) / "model.sw")
        with zipfile.ZipFile(path) as archive:
            return " ".join(sorted(set(re.findall(r'"([^"]*)":', archive.read("model.json").decode()))))


def reload_model(model: Any) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        sw.save(model, path := Path(directory) / "model.sw")
        return sw.load(path)


def list_questions(model: Any, frame: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    rows, first, last = frame.iloc[:: len(frame) // 10], frame.columns[0], frame.columns[-1]
    questions = {"summary": lambda: str(model.summary()), "saved keys": lambda: list_saved_keys(model)}
    if not hasattr(model, "average_slope"):
        return questions | {"transform": lambda: model.transform(rows)}
    return questions | {
        "prediction": lambda: model.prediction(rows),
        "residuals": lambda: model.residuals("deviance"),
        "contributions": lambda: model.contributions(rows),
        "tests": model.tests,
        "first slope": lambda: model.average_slope(first),
        "last slope": lambda: model.average_slope(last, scale="link"),
        "subset slope": lambda: model.average_slope(first, subset=rows),
        "contrast": lambda: model.contrast(first, values=tuple(frame[first].sort_values().iloc[[5, -5]])),
        "derivative": lambda: model.derivative(first, at=rows),
        "curve": lambda: model.curve(first),
        "fitted curve": lambda: model.fitted_curve(first),
        "random effects": model.random_effects,
        "criteria": lambda: [model.aic_, model.explained_deviance_],
        "loaded prediction": lambda: reload_model(model).prediction(rows),
    }


def encode_answer(question: Callable[[], Any]) -> dict[str, Any]:
    """Return the answer's columns as lists. A refusal is recorded without its wording."""
    try:
        answer = question()
    except sw.InputError:
        return {"refused": [True]}
    if isinstance(answer, str):
        return {"text": answer.splitlines()}
    frame = pd.DataFrame(answer.to_frame() if hasattr(answer, "to_frame") else answer)
    frame = frame.iloc[:: max(len(frame) // MAX_RECORDED_ROWS, 1)]
    return {
        str(name): (column if column.dtype.kind == "f" else column.map(str)).tolist() for name, column in frame.items()
    }


def find_differences(expected: dict[str, Any], actual: dict[str, Any]) -> Iterator[str]:
    if expected.keys() != actual.keys():
        yield f"columns {list(expected)} became {list(actual)}"
        return
    for name, before in expected.items():
        after = actual[name]
        if len(before) == len(after) > 0 and isinstance(before[0], float):
            scale = np.nan_to_num(np.abs(before), posinf=0.0).max()
            tolerance = RELATIVE_TOLERANCE * scale + ABSOLUTE_TOLERANCE
            if not np.allclose(after, before, rtol=0, atol=tolerance, equal_nan=True):
                yield f"{name} differs by {np.nanmax(np.abs(np.subtract(after, before))):.3g}, of {scale:.3g}"
        elif before != after:
            removed, added = [v for v in before if v not in after], [v for v in after if v not in before]
            yield f"{name}: {removed[:2]} became {added[:2]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose names match")
    args = parser.parse_args()
    record = json.loads(args.path.read_text(encoding="utf-8")) if args.action == "compare" else {}
    cases = [(name, fit_case) for name, fit_case in list_cases() if re.search(args.only, name)]
    changed, start = set(), time.process_time()
    for name, fit_case in cases:
        answers = {label: encode_answer(question) for label, question in list_questions(*fit_case()).items()}
        for label, expected in record.setdefault(name, answers).items():
            for difference in find_differences(expected, answers[label]):
                print(f"{name}, {label}: {difference}", flush=True)
                changed.add(name)
    if args.action == "record":
        args.path.write_text(json.dumps(record), encoding="utf-8")
    print(f"{len(cases)} fits, {len(changed)} changed, {time.process_time() - start:.1f} s of processor time")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()

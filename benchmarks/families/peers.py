"""Each family against mgcv or qgam, on one thread: python -m benchmarks.families.peers [accuracy] [speed] [contrasts]

slopewise and the peer both fit the additive model.
"""

import numpy as np

import slopewise as sw
from benchmarks.families.designs import FAMILIES, PREDICTOR_SOURCES, PREDICTORS, FamilyDesign
from benchmarks.harness import compute_geometric_mean, print_table, run_parts
from benchmarks.peers import evaluate_r_calls, limit_to_one_thread
from benchmarks.real.tables import HELD_OUT
from benchmarks.timing import measure_wall_time

FORMULA = "y ~ s(a) + s(b) + s(z, k = 6)"


def build_r_fit_calls(family):
    """Return (R call, package) by function name, for each R function that fits `family`. `gam` precedes `bam`."""
    _, r_family = FAMILIES[family]
    if isinstance(r_family, float):
        return {"qgam": (f"qgam({FORMULA}, data = data, qu = {r_family})", "qgam")}
    if family == "cox":
        return {"gam": (f"gam({FORMULA}, data = data, family = {r_family}, weights = event)", "mgcv")}
    return {
        "gam": (f"gam({FORMULA}, data = data, family = {r_family}, method = 'REML')", "mgcv"),
        "bam": (f"bam({FORMULA}, data = data, family = {r_family}, discrete = TRUE)", "mgcv"),
    }


def simulate_rmse_ratio(design, run_count):
    """Return slopewise's slope RMSE over the peer's, on the link scale and per standard deviation of each predictor."""
    fit_call, package = next(iter(build_r_fit_calls(design.family).values()))
    samples = [design.draw_sample(seed) for seed in range(run_count)]
    peer_results = evaluate_r_calls(samples, fit_call, "c(sapply(c('a', 'b', 'z'), compute_slope, 'link'))", (package,))
    mses = []
    for frame, peer_result in zip(samples, peer_results, strict=True):
        model = design.fit_model(frame, interactions=1)
        predictor_sds = frame[PREDICTORS].std().to_numpy().repeat(len(frame))
        slopes = np.concatenate([model.derivative(name, scale="link").estimate for name in PREDICTORS])
        true_slopes = np.concatenate([design.compute_true_slope(frame, name) for name in PREDICTORS])
        mses.append(np.mean((([slopes, peer_result["output"]] - true_slopes) * predictor_sds) ** 2, axis=1))
    mse, peer_mse = np.mean(mses, axis=0)
    return np.sqrt(mse / peer_mse)


def report_slope_accuracy(run_count=20, suite="held-out", families=FAMILIES):
    sources = PREDICTOR_SOURCES[suite]
    rows, all_ratios = [], []
    for family in families:
        ratios = [simulate_rmse_ratio(FamilyDesign(family, source, suite), run_count) for source in sources.values()]
        rows.append([family, *ratios])
        all_ratios += ratios
    title = f"Slope RMSE over the peer's; geometric mean {compute_geometric_mean(all_ratios):.2f}"
    print_table(title, ["family", *sources], rows)


def time_r_fit(samples, fit_call, package, warm_up):
    """Return the median wall-clock seconds of `fit_call` over `samples`."""
    results = evaluate_r_calls(samples, fit_call, packages=(package,), timed=True, warm_up=warm_up)
    return np.median([result["fit_seconds"] for result in results])


def report_fit_speed(run_count=3, suite="held-out", families=FAMILIES):
    """Print the time of the fit. `gam` takes minutes at 10⁵ rows, so `bam` replaces it if it can; qgam stops at 10⁴."""
    sources = list(PREDICTOR_SOURCES[suite].items())
    rows = []
    for family in families:
        if family in ("quantile 0.1", "quantile 0.5"):
            continue
        r_calls = build_r_fit_calls(family)
        large_row_count = 10_000 if "qgam" in r_calls else 100_000
        for row_count, is_small in ((1000, True), (large_row_count, False)):
            timed_calls = list(r_calls.values()) if is_small else list(r_calls.values())[-1:]
            for name, source in (sources[0], sources[-1]):
                design = FamilyDesign(family, source, suite, row_count)
                samples = [design.draw_sample(seed) for seed in range(run_count if is_small else 1)]
                peer_seconds = min(time_r_fit(samples, call, package, is_small) for call, package in timed_calls)
                design.fit_model(samples[0].head(1000), interactions=1)  # warm-up
                seconds = np.median([measure_wall_time(design.fit_model, frame, 1)[0] for frame in samples])
                rows.append([family, row_count, name, seconds, peer_seconds / seconds])
    headers = ["family", "rows", "predictors", "our seconds", "times as fast"]
    print_table("The fit, against the faster peer", headers, rows)


def time_slopewise_contrasts(table):
    """Fit the additive model, and return the wall-clock seconds of every predictor's average contrast."""
    x, y = table.data
    model = sw.SplineANOVA(1, family=table.family).fit(x, y)
    seconds, _ = measure_wall_time(lambda: [model.contrast(name) for name in x])
    return seconds


def time_marginaleffects_contrasts(table):
    """Return the wall-clock seconds of `avg_comparisons` on the second of two identical mgcv fits."""
    x, y = table.data
    terms = " + ".join(f"s({name}, k = 8)" if name in table.numeric_predictors else name for name in x)
    results = evaluate_r_calls(
        [x.assign(y=y)] * 2,
        fit_call=f"gam(y ~ {terms}, data = data, family = {table.family})",
        output_call="avg_comparisons(model, newdata = data)$estimate",
        packages=("mgcv", "marginaleffects"),
        timed=True,
        warm_up=False,
    )
    return results[1]["output_seconds"]


def report_contrast_speed():
    rows = []
    for name in "employment", "defaults", "children", "computers":
        table = HELD_OUT[name]
        peer_seconds = time_marginaleffects_contrasts(table)
        time_slopewise_contrasts(table)  # warm-up
        seconds = time_slopewise_contrasts(table)
        rows.append([name, table.row_count, seconds, peer_seconds / seconds])
    headers = ["table", "rows", "our seconds", "times as fast"]
    print_table("Every predictor's average contrast, with its interval", headers, rows)


PARTS = {"accuracy": report_slope_accuracy, "speed": report_fit_speed, "contrasts": report_contrast_speed}

if __name__ == "__main__":
    limit_to_one_thread()
    run_parts(PARTS)

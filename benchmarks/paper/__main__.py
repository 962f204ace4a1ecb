"""Reproduce the derivative paper on one thread. Tables go to standard output, figures to benchmarks/out/paper."""

from benchmarks.harness import run_parts
from benchmarks.paper import accuracy, intervals, ozone, rates, rejections, speed
from benchmarks.peers import limit_to_one_thread

PARTS = {
    "accuracy": accuracy.report_derivative_rmse,
    "rates": rates.report_convergence_rates,
    "rejections": rejections.report_size_and_power,
    "readings": rejections.report_size_by_variant,
    "causes": rejections.report_bootstrap_diagnostics,
    "ozone": ozone.report_ozone_analysis,
    "intervals": intervals.report_interval_coverage,
    "speed": speed.report_bootstrap_speed,
    "gss": speed.report_fit_speed_against_gss,
    "limit": speed.report_speed_at_row_limit,
}

if __name__ == "__main__":
    limit_to_one_thread()
    run_parts(PARTS)

"""Size and coverage for each kind of term: python -m benchmarks.terms.calibration [kinds] [shapes]"""

import numpy as np
from scipy.special import expit

import slopewise as sw
from benchmarks.harness import print_table, run_parts
from benchmarks.terms.designs import DESIGNS, NOISE_KINDS, draw_noise

# The true curve, by the tested shape and a description. "false" marks a curve that violates the shape.
SHAPE_CASES = {
    ("increasing", "flat"): lambda x: 0 * x,
    ("increasing", "flat, then rising"): lambda x: 4 * np.maximum(x - 0.5, 0) ** 2,
    ("increasing", "a steep rise"): lambda x: expit(40 * (x - 0.5)),
    ("convex", "a line"): lambda x: x,
    ("convex", "a corner"): lambda x: 2 * np.abs(x - 0.5),
    ("increasing", "false: falls at the end"): lambda x: 1.5 * np.sin(2.4 * x),
    ("increasing", "false: a dip"): lambda x: x - 0.5 * np.exp(-50 * (x - 0.5) ** 2),
    ("convex", "false: levels off"): lambda x: expit(10 * (x - 0.6)),
}


def simulate_rejections_and_coverage(draw_sample, seed):
    """Return whether the tests of an inactive x and of z reject, and whether an active x's interval and band cover."""
    rng = np.random.default_rng(seed)
    noise_kind = NOISE_KINDS[seed % 2]
    null_model = draw_sample(rng, 0.0, noise_kind).fit_model()
    sample = draw_sample(rng, 1.0, noise_kind)
    model = sample.fit_model()
    average = model.average_slope("x", scale="link")
    curve = model.curve("x", scale="link")
    true_curve = sample.compute_true_slope(curve.x)
    return [
        null_model.test("x").p_value < 0.05,
        model.test("z").p_value < 0.05,
        average.lower <= sample.compute_true_slope(sample.frame["x"].to_numpy()).mean() <= average.upper,
        np.all((curve.lower - 1e-6 <= true_curve) & (true_curve <= curve.upper + 1e-6)),
    ]


def report_size_and_coverage(run_count=300, first_seed=10_000, design_names=DESIGNS):
    seeds = range(first_seed, first_seed + run_count)
    rows = []
    for name in design_names:
        outcomes = [simulate_rejections_and_coverage(DESIGNS[name], seed) for seed in seeds]
        rows.append([name, *np.mean(outcomes, axis=0)])
    print_table(
        "Half the runs have skewed, heteroscedastic noise", ["term", "size, x", "size, z", "average", "band"], rows
    )


def simulate_shape_p_value(shape, mean_function, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(300)
    y = mean_function(x) + 0.3 * draw_noise(rng, x, NOISE_KINDS[seed % 2])
    return sw.SplineANOVA(terms={0: shape}).fit(x[:, None], y).test(0, shape=shape).p_value


def report_shape_test_rejections(run_count=300, first_seed=10_000):
    seeds = range(first_seed, first_seed + run_count)
    rows = []
    for (shape, description), mean_function in SHAPE_CASES.items():
        rejections = [simulate_shape_p_value(shape, mean_function, seed) < 0.05 for seed in seeds]
        rows.append([shape, description, np.mean(rejections)])
    print_table("Tests of a shape, at 5%", ["shape", "truth", "rejected"], rows)


PARTS = {"kinds": report_size_and_coverage, "shapes": report_shape_test_rejections}

if __name__ == "__main__":
    run_parts(PARTS)

"""The weighted bootstrap test of a derivative, with validation of its parameters."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from slopewise.data.frames import convert_to_training_schema
from slopewise.errors import InputError, is_count
from slopewise.inference.bootstrap import bootstrap_max_derivative, compute_critical_value
from slopewise.models.model import Model
from slopewise.results.bootstrap import BootstrapTest
from slopewise.terms.bases.basis import DerivativeOrders

# Takes a random generator and a size, and draws that many weights or rows.
type Sampler = Callable[[np.random.Generator, int], np.ndarray]

# The number of draws B in the derivative paper.
_DEFAULT_DRAW_COUNT = 500
# The paper gives no point count p, so this is the number of points at which it measures estimation error.
_DEFAULT_POINT_COUNT = 500
# The limit on draws times rows. The weights and the solutions each take 0.8 GB at this size.
_MAX_WEIGHT_COUNT = 10**8
# The limit on `n_points`.
_MAX_POINT_COUNT = 10**6
# Weights whose mean or variance differs from 1 by more than this, beyond sampling error, give wrongly scaled draws.
_MOMENT_TOLERANCE = 0.1

_WEIGHT_SAMPLERS: dict[str, Sampler] = {
    "exponential": lambda rng, size: rng.standard_exponential(size),
    "rademacher": lambda rng, size: 2.0 * rng.integers(2, size=size),
}


def run_bootstrap_test(
    model: Model,
    orders: DerivativeOrders,
    null_hypothesis: str,
    n_draws: Any,
    n_points: Any,
    alpha: float,
    weights: Any,
    density: Any,
) -> BootstrapTest:
    """Test that the derivative `orders` is zero everywhere. The last five parameters are those of the public `test`."""
    refits = model.get_bootstrap_refits(orders)
    max_draws = _MAX_WEIGHT_COUNT // int(refits.unit_sizes.sum())
    draw_count = _validate_count("n_draws", n_draws, _DEFAULT_DRAW_COUNT, max_draws)
    point_count = _validate_count("n_points", n_points, _DEFAULT_POINT_COUNT, _MAX_POINT_COUNT)
    weight_rng, point_rng = np.random.default_rng(model.seed).spawn(2)
    sample_points = _make_point_sampler(density, model, refits.bounds)
    unit_weights = _draw_bootstrap_weights(weights, weight_rng, draw_count, len(refits.unit_sizes))
    statistic, draws = bootstrap_max_derivative(
        refits, orders, unit_weights, lambda: sample_points(point_rng, point_count)
    )
    quantity = model.description.make_quantity(orders)
    return BootstrapTest(
        wrt=quantity.wrt,
        null=null_hypothesis,
        p_value=float(np.mean(draws >= statistic)),
        statistic=statistic,
        method="weighted-bootstrap",
        draws=draws,
        critical_value=compute_critical_value(draws, alpha),
        alpha=alpha,
        n_points=point_count,
        quantity=quantity,
    )


def _validate_count(name: str, value: Any, default: int, max_count: int) -> int:
    """Return the parameter `name` as an integer from 1 to `max_count`, or `default` if it is None."""
    if value is not None and (not is_count(value) or value > max_count):
        raise InputError(f"{name} is {value!r}. Give a whole number from 1 to {max_count:,}, such as {default}.")
    return int(value or default)


def _draw_bootstrap_weights(
    distribution: Any, rng: np.random.Generator, draw_count: int, unit_count: int
) -> np.ndarray:
    """Draw weights of shape (draw_count, unit_count). `distribution` is the `weights` parameter of `test`."""
    if isinstance(distribution, str) and distribution in _WEIGHT_SAMPLERS:
        return _WEIGHT_SAMPLERS[distribution](rng, draw_count * unit_count).reshape(draw_count, unit_count)
    if hasattr(distribution, "rvs"):
        draws = [distribution.rvs(size=unit_count, random_state=rng) for _ in range(draw_count)]
    elif callable(distribution):
        draws = [distribution(rng, unit_count) for _ in range(draw_count)]
    else:
        raise InputError(
            f"weights is {distribution!r}. Give 'exponential', 'rademacher' (0 or 2), a SciPy distribution, "
            "or a function (rng, size) that draws them."
        )
    if any(np.shape(draw) != (unit_count,) for draw in draws):
        raise InputError(f"weights(rng, size) should give size = {unit_count} numbers, one for each row or unit.")
    weights = np.array(draws, dtype=float)
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise InputError("Some bootstrap weights are negative or not finite. Draw weights of zero or more.")
    mean, variance = weights.mean(), weights.var()
    sampling_margin = 12 / weights.size**0.5
    if max(abs(mean - 1), abs(variance - 1)) > _MOMENT_TOLERANCE + sampling_margin:
        message = f"The weights have mean {mean:.2f} and variance {variance:.2f}; the test needs both to be 1."
        warnings.warn(message, stacklevel=5)
    return weights


def _make_point_sampler(density: Any, model: Model, bounds: np.ndarray) -> Sampler:
    """Make the sampler of evaluation points. `bounds` holds each predictor's (low, high), for the uniform density."""

    def sample_custom_density(rng: np.random.Generator, size: int) -> np.ndarray:
        points = convert_to_training_schema(density(rng, size), model.description.columns).to_matrix()
        if len(points) != size or np.isnan(points).any():
            raise InputError(f"density(rng, size) should give size = {size} rows of predictors, with none missing.")
        return points

    if callable(density):
        return sample_custom_density
    if isinstance(density, str) and density == "uniform":
        low, span = bounds[:, :1], np.diff(bounds)
        return lambda rng, size: (low + span * rng.random((len(low), size))).T
    if isinstance(density, str) and density == "empirical":
        rows = model.training.rows.collect_rows().x
        return lambda rng, size: rows[rng.integers(len(rows), size=size)]
    raise InputError(
        f"density is {density!r}. Give 'uniform', 'empirical', or a function (rng, size) that draws rows of predictors."
    )

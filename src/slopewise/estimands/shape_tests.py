"""Tests that a curve is monotone, convex or concave."""

import numpy as np

from slopewise.data.distinct import select_evenly_by_rank
from slopewise.errors import InputError, format_quoted_list
from slopewise.estimands.averaging import Population
from slopewise.estimands.partial_dependence import compute_partial_dependence
from slopewise.inference.shape import compute_shape_violation_test
from slopewise.models.model import Model
from slopewise.results.tests import Test
from slopewise.results.text import format_column_name
from slopewise.terms.shapes import SHAPE_CONSTRAINTS

# The number of predictor values at which the curve is evaluated for the test.
_TEST_POINT_COUNT = 16
# The wording of the null hypothesis for each (derivative order, sign).
_NULL_HYPOTHESES = {
    (1, 1): "never falls as {} rises",
    (1, -1): "never rises with {}",
    (2, 1): "is convex in {}",
    (2, -1): "is concave in {}",
}


def run_shape_test(model: Model, predictor_index: int, shape: str) -> Test:
    """Test the null hypothesis that a predictor's curve has this `shape`.

    The curve is the partial dependence on the tests' scale, from the fit without a constraint on that predictor.
    """
    description = model.description
    constraint = SHAPE_CONSTRAINTS.get(shape) if isinstance(shape, str) else None
    if constraint is None:
        raise InputError(f"There is no shape {shape!r}. Choose from {format_quoted_list(SHAPE_CONSTRAINTS)}.")
    order, sign = constraint
    name = description.names[predictor_index]
    description.parse_derivative_orders((name,) * order)  # raises if the derivative does not exist
    kind = description.term_kinds.get(predictor_index)
    if (kind in ("linear", "log") and order > 1) or predictor_index in description.cycles:
        raise InputError(f"{name!r} is {kind}, which determines its shape. Make it 'smooth' to test that.")
    key = predictor_index, shape
    if key not in model.shape_tests:
        values = description.discrete_values.get(predictor_index, description.get_grid(predictor_index))
        x = select_evenly_by_rank(np.asarray(values), _TEST_POINT_COUNT)
        surface = model.get_unconstrained_surface(predictor_index)
        surface = surface if model.tested_link.is_identity else surface.link_scale_view
        curve = compute_partial_dependence(Population(model), surface, {predictor_index: x}, {})
        model.shape_tests[key] = compute_shape_violation_test(x, curve, order, sign, model.seed)
    p_value, statistic = model.shape_tests[key]
    # A monotone link preserves monotonicity but not convexity, so the latter is stated on the link scale.
    response_name = description.response
    if order > 1 and not model.tested_link.is_identity:
        response_name = model.with_scale("link").description.response
    null_hypothesis = f"{response_name} {_NULL_HYPOTHESES[constraint].format(format_column_name(name))}"
    return Test((name,), null_hypothesis, p_value, statistic, method="shape")

import numpy as np
import pytest

from slopewise.inference.shape import find_runs_excluding_zero, find_sign_changes, locate_peak


def test_peak_is_where_slope_crosses_zero():
    x = np.linspace(0, 1, 101)
    slope = 0.403 - x
    margin = np.full(101, 0.1)
    assert find_sign_changes(find_runs_excluding_zero(slope, margin)) == [(30, 51, 1)]
    assert locate_peak(x, slope, margin) == pytest.approx((0.403, 0.303, 0.503))

import numpy as np
import pytest

from slopewise.inference.column_split import ColumnSplit
from slopewise.inference.score_test import ScoreTest
from slopewise.smoothing.selection import NoiseModel


def test_score_matches_dense_formula():
    data = np.random.default_rng(1).normal(size=(50, 8))
    tested_weights = np.array([4.0, 3, 2, 1])
    null_design = data[:, :3]
    tested_design = data[:, 3:7] * np.sqrt(tested_weights)
    y = data[:, 7]
    split = ColumnSplit(np.arange(3), np.array([1e-9, 2, 5]), np.arange(3, 7), tested_weights)

    test = ScoreTest(data.T @ data, split, NoiseModel(50))

    null_hessian = null_design.T @ null_design + np.diag(split.null_precision)
    annihilator = np.eye(50) - null_design @ np.linalg.solve(null_hessian, null_design.T)
    score = tested_design.T @ annihilator @ y
    ridge = 7
    expected = score @ np.linalg.solve(tested_design.T @ annihilator @ tested_design + ridge * np.eye(4), score)
    assert np.sum(test.score**2 / (test.eigenvalues + ridge)) == pytest.approx(expected)
    np.testing.assert_allclose(y @ data[:, :7] @ test.projection, test.score)
    np.testing.assert_allclose(y - null_design @ test.null_coefficients, annihilator @ y)

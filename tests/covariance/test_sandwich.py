import numpy as np
import pytest

from slopewise.covariance.leverage import Leverage
from slopewise.covariance.sandwich import adjust_residuals_for_leverage
from slopewise.smoothing.selection import NoiseModel


def test_cr2_residuals_match_inverse_square_root_of_annihilator_block():
    rng = np.random.default_rng(2)
    hat_factor = np.linalg.qr(rng.normal(size=(40, 3)))[0]
    residuals = rng.normal(size=40)
    eigenvalues, eigenvectors = np.linalg.eigh(np.eye(5) - hat_factor[:5] @ hat_factor[:5].T)
    expected = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T @ residuals[:5]
    leverage = Leverage.from_factor(hat_factor, np.arange(0, 40, 5))
    adjusted = adjust_residuals_for_leverage(residuals, leverage, 1.0, NoiseModel(40))
    np.testing.assert_allclose(adjusted[:5], expected, atol=1e-4)


@pytest.mark.parametrize("unit_size", [7, 500])
def test_leverage_of_added_factors_equals_that_of_the_joined_factor(unit_size):
    rng = np.random.default_rng(3)
    hat_factor = np.linalg.qr(rng.normal(size=(4 * unit_size, 6)))[0]
    residuals, starts = rng.normal(size=4 * unit_size), unit_size * np.arange(4)
    leverage = (
        Leverage.from_factor(hat_factor[:, :3], starts).add_factor(hat_factor[:, 3:5]).add_factor(hat_factor[:, 5:])
    )
    last_rows = hat_factor[-unit_size:]
    eigenvalues, eigenvectors = np.linalg.eigh(np.eye(unit_size) - last_rows @ last_rows.T)
    expected = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T @ residuals[-unit_size:]
    np.testing.assert_allclose(leverage.compute_cr2_residuals(residuals)[-unit_size:], expected, atol=5e-3)
    np.testing.assert_allclose(leverage.diagonal, np.sum(hat_factor**2, axis=1))

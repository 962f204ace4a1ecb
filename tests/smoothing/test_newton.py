from dataclasses import replace

import numpy as np
import pandas as pd

import slopewise as sw
from slopewise.fitting.irls import fit_irls


def test_damped_newton_converges_from_a_distant_start_for_a_level_with_two_rows():
    data = pd.DataFrame({"g": ["a"] * 200 + ["b"] * 2})
    fit = sw.SplineANOVA(family="binomial").fit(data, np.arange(202) % 2).model_.fit
    distant_coefficients = fit.solution.coefficients + 10 * np.eye(fit.basis.size)[1]
    initial_fit = replace(fit, solution=replace(fit.solution, coefficients=distant_coefficients))
    refit = fit_irls(fit.basis, fit.working_model, fit.rows, fit.noise, initial_fit)
    np.testing.assert_allclose(refit.solution.coefficients, fit.solution.coefficients, atol=0.2)

"""Terms that are linear in a predictor or in its logarithm."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from math import factorial
from typing import Self

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.errors import InputError
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.terms.smooth import Smooth
from slopewise.terms.term import TermComponent


class Linear(Smooth):
    """A linear effect. Its basis spans a full cubic polynomial, so that linearity can be tested."""

    kind = "linear"
    allows_auto_interactions = False
    is_unrestricted = False

    @classmethod
    def from_data(cls, data: DistinctValues, column_budget: float, order: int | None, *arguments: float) -> Self:
        return cls(data, knots=np.array([0.0, 1.0]), order=order, isolated_values=np.empty(0), max_dof=1)

    def compute_orthonormal_functions(self, max_rank: int) -> np.ndarray:
        return super().compute_orthonormal_functions(1)

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        # Only the component of nonlinear functions has an array of ranks.
        return [
            replace(component, min_derivative_order=2) if np.ndim(component.ranks) else component
            for component in super().build_test_components(function_count, block, prior, gram_diagonal)
        ]


class Log(Linear):
    """An effect that is linear in log x.

    Its columns are 1 − t, t and zeros, where t is log x scaled to run from 0 to 1 over the data.
    """

    kind = "log"
    requires_positive = True

    @cached_property
    def unpenalized_functions(self) -> np.ndarray:
        return np.pad([[-1.0], [1.0]], ((0, self.size - 2), (0, 0)))

    @property
    def linear_functions(self) -> np.ndarray:
        return self.unpenalized_functions

    @cached_property
    def marginal_functions(self) -> np.ndarray:
        if self.saved_marginal_functions is not None:
            return self.saved_marginal_functions
        return self.compute_orthonormal_functions(1)

    def compute_orthonormal_functions(self, max_rank: int) -> np.ndarray:
        values = self.evaluate_functions(self.data.values, self.unpenalized_functions)
        frequencies = self.data.counts / self.data.counts.sum()
        mean = frequencies @ values
        return (self.unpenalized_functions - mean) / np.sqrt(frequencies @ (values - mean) ** 2)

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        return [TermComponent(self.unpenalized_functions, ranks=1, precision=0.0)]

    def check_derivative_testable(self, order: int, name: Hashable) -> None:
        if order > 1:
            raise InputError(
                f"{name!r} is a log term, whose higher derivatives are zero only if its slope is. "
                f"Use test({name!r}), or make it 'smooth' to ask whether it is a line."
            )

    def evaluate_basis(self, x: np.ndarray, derivative: int, first_columns: np.ndarray, values: np.ndarray) -> None:
        low, high = self.data.values[[0, -1]]
        log_derivative = -factorial(derivative - 1) / (-x) ** derivative if derivative else np.log(x / low)
        first_columns[:] = 0
        values[:] = 0.0
        values[:, 1] = log_derivative / np.log(high / low)
        values[:, 0] = (0.0 if derivative else 1.0) - values[:, 1]

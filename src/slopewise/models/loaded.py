"""A model that was read from a file."""

from functools import cached_property

import numpy as np

from slopewise.errors import InputError, format_quoted_list
from slopewise.inference.multiple_testing import HypothesisFamily
from slopewise.models.model import Model, get_required_term
from slopewise.models.surface import Surface
from slopewise.terms.bases.basis import DerivativeOrders, make_derivative_key


class LoadedModel(Model):
    """A model without training rows, which has only the surfaces, averages and tests that were saved."""

    saved_notes: list[str]
    saved_tests: HypothesisFamily | None

    @property
    def edf(self) -> float:
        raise InputError("The saved model does not hold its effective degrees of freedom. Fit again to get them.")

    def _select_surface(self, orders: DerivativeOrders, by: int | None) -> Surface:
        term = get_required_term(orders, by)
        names = format_quoted_list(self.description.names[j] for j in make_derivative_key(orders))
        if by is not None and len(term) > 1 and not self.derivative_support.by_group:
            raise InputError(
                f"The saved model does not hold slopes in {names} by {self.description.names[by]!r}, which need a fit "
                "of their own. Fit again, ask this once, and then save the model."
            )
        if not self.derivative_support.supports_derivative(orders, by):
            raise InputError(
                f"The saved model does not hold this derivative in {names}. Fit again with the order or the "
                "interactions that it needs, and save that model."
            )
        if orders and not any(map(self.description.is_smooth, orders)):  # all contrasts come from one fit
            return self.refits.get(((min(orders),), None), self.main_surface)
        return self.main_surface

    def _compute_derivative_test(self, orders: DerivativeOrders) -> tuple[float, float]:
        tests = self.standard_tests
        wrt = make_derivative_key(orders)
        if wrt not in tests.hypotheses or np.isnan(tests.statistics[tests.hypotheses.index(wrt)]):
            raise InputError(
                "A loaded model holds the tests in tests(), but for pairs that were only screened, "
                "and those made before it was saved. Fit again."
            )
        index = tests.hypotheses.index(wrt)
        return float(tests.p_values[index]), float(tests.statistics[index])

    @cached_property
    def standard_tests(self) -> HypothesisFamily:
        if self.saved_tests is None:
            raise InputError("The saved model has no derivatives, so it has no tests. Fit again with a higher order.")
        return self.saved_tests

    def format_notes(self) -> list[str]:
        return self.saved_notes

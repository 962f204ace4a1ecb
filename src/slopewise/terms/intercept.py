"""The intercept: the term with no input columns."""

from dataclasses import dataclass

import numpy as np

from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.terms.term import Term, TermComponent


@dataclass(frozen=True)
class Intercept(Term):
    """The constant function, as the sum of the design's first `column_count` columns.

    A main effect's columns sum to 1, so the intercept shares those of the first one and adds no work to a pass. Only a
    model without main effects has columns for the intercept alone.
    """

    column_count: int

    @property
    def size(self) -> int:
        return self.column_count

    @property
    def unpenalized_functions(self) -> np.ndarray:
        return np.ones((self.column_count, 1))

    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        return [TermComponent(self.unpenalized_functions, ranks=0, precision=0.0, testable=False)]

"""The interface of a model term.

A function is represented by its coefficients in the term's basis, so `functions` is a matrix of shape
(term.size, function_count). A function's roughness rank is 1 for a linear function or a contrast, and increases as
the function gets rougher.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.smoothing.prior_averaging import AveragedPrior
from slopewise.smoothing.priors import PenalizedBlock

# The sorted indices of a term's predictors.
type Variables = tuple[int, ...]


@dataclass(frozen=True)
class TermComponent:
    """A set of one term's functions, with what the score tests need to know about them.

    `ranks` is each function's roughness rank along each variable. `precision` is its prior precision in the fit:
    0 if it is unpenalized, and infinite if the fit excludes it.
    """

    functions: np.ndarray
    ranks: np.ndarray | float
    precision: np.ndarray | float
    testable: bool = True
    # Functions that the model specification excludes are tested only for derivatives of at least this order.
    min_derivative_order: int = 1


class Term(ABC):
    """A block of design columns, with the priors of their coefficients. It is a function of any number of inputs.

    The intercept has no input, a `MainEffect` has one, and an `Interaction` has two or more.
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of basis columns."""

    @property
    @abstractmethod
    def unpenalized_functions(self) -> np.ndarray:
        """The functions in the null space of the penalty. Only the intercept's include the constant."""

    def build_prior_blocks(self, variables: Variables, columns: slice, null_odds: float) -> list[PenalizedBlock]:
        """Build the penalized functions, with their candidate priors, for the term in `columns` of the design.

        `null_odds` multiplies the prior odds that a main effect has no penalized part. It grows with the number of
        predictors.
        """
        return []

    def refine_basis(self, prior: AveragedPrior, row_count: float, has_residual_structure: Callable[[], bool]) -> Self:
        """Return the term with a larger basis if it needs one, and otherwise the term itself.

        It needs one if the fit under `prior` uses most of its degrees of freedom, or if the residuals show structure
        that is finer than the basis.
        """
        return self

    @abstractmethod
    def build_test_components(
        self, function_count: int, block: PenalizedBlock | None, prior: AveragedPrior | None, gram_diagonal: np.ndarray
    ) -> list[TermComponent]:
        """Build the components that the fit contains, and about `function_count` functions to test.

        `gram_diagonal` holds the sums of squares of the term's columns in the fit.
        """


class MainEffect(Term):
    """A function of one predictor. In any row, at most `bandwidth` consecutive columns are nonzero."""

    kind: ClassVar[str]
    # Whether the predictor's values are ordered, so that the effect has a linear part and derivatives.
    is_numeric: ClassVar[bool]
    # Whether model selection may add interactions with it that were not requested.
    allows_auto_interactions: ClassVar[bool] = True
    # Whether it may be any curve, and so can have concurvity with other predictors and lack of fit at single values.
    is_unrestricted: ClassVar[bool] = False
    # Whether the predictor must be greater than zero.
    requires_positive: ClassVar[bool] = False
    # The (order, sign) of a derivative that is constrained to one sign everywhere.
    shape_constraint: ClassVar[tuple[int, int] | None] = None
    # The numbers of columns that may be declared together with this kind. Several get a `build_joint_term` as well.
    input_counts: ClassVar[Container[int]] = (1,)
    # How an error message describes those columns.
    input_description: ClassVar[str] = "one column"
    data: DistinctValues
    # Outlying values that are excluded from `data`. The derivative is not defined at them.
    isolated_values: np.ndarray

    @classmethod
    @abstractmethod
    def from_data(cls, data: DistinctValues, column_budget: float, order: int | None, *arguments: float) -> Self:
        """Build the term for a predictor's values, with about `column_budget` columns and the Sobolev `order`.

        `arguments` are the numbers in parentheses in `terms=`, such as the 24 of "cyclic(24)".
        """

    @classmethod
    @abstractmethod
    def from_record(cls, record: Mapping[str, Any], marginal_functions: np.ndarray) -> Self:
        """Restore the term from the result of `to_record`. It can then be evaluated, but not refitted."""

    @classmethod
    def build_joint_term(cls, marginals: tuple[MainEffect, ...], row_count: float, is_only_term: bool) -> Term:
        """Build the `Interaction` for the joint effect of several columns, from their main effects of this kind."""
        raise TypeError(f"A {cls.kind} term takes {cls.input_description}, so it has no joint term.")

    @abstractmethod
    def to_record(self) -> dict[str, Any]:
        """Return the term's entries in a saved model."""

    @abstractmethod
    def evaluate_basis(self, x: np.ndarray, derivative: int, first_columns: np.ndarray, values: np.ndarray) -> None:
        """Evaluate a derivative of the basis at `x`, in banded form and in place.

        `first_columns`, of shape (len(x),), receives the column at which each row's band starts, and `values`, of
        shape (len(x), bandwidth), receives the band.
        """

    def evaluate_functions(self, x: np.ndarray, functions: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Evaluate a derivative of `functions` at `x`, with shape (len(x), function_count)."""
        first_columns = np.empty((1, len(x)), np.uint32)
        values = np.empty((1, len(x), self.bandwidth))
        self.evaluate_basis(x, derivative, first_columns[0], values[0])
        return BlockSparseDesign.from_runs(self.size, first_columns, values).matvec(functions)

    @property
    @abstractmethod
    def bandwidth(self) -> int:
        """The maximum number of nonzero columns in a row."""

    @property
    def contrast_count(self) -> int:
        """The number of functions of roughness rank 1. They come first in `marginal_functions`."""
        return 1

    @property
    def indicator_count(self) -> int:
        """The number of levels if the basis is their indicators, and otherwise 0."""
        return 0

    @property
    def linear_functions(self) -> np.ndarray:
        """The functions of roughness rank 1: the linear function, or the contrasts."""
        return self.unpenalized_functions

    @property
    def marginal_functions(self) -> np.ndarray:
        """The functions whose tensor products form interactions, smoothest first."""
        return self.unpenalized_functions

    @property
    def is_nonlinear(self) -> bool:
        return False

    @property
    def has_linearity_test(self) -> bool:
        """Whether the standard tests include the hypothesis that the effect is linear."""
        return self.is_nonlinear

    @property
    def cycle(self) -> tuple[float, float] | None:
        """The (start, period) of a periodic term."""
        return None

    def check_derivative_testable(self, order: int, name: Hashable) -> None:
        """Raise `InputError` if a test of the derivative of this `order` in predictor `name` is not meaningful."""

    def build_constraint_matrix(self) -> np.ndarray:
        """Build A such that A @ coefficients >= 0 implies the `shape_constraint`, for a term that has one."""
        raise TypeError(f"A {self.kind} term has no shape_constraint, so it has no constraint matrix.")

    @property
    def is_warped(self) -> bool:
        """Whether the second of the `marginal_functions` is a monotone transformation of a skewed predictor."""
        return False

    def get_roughness_ranks(self, function_count: int) -> np.ndarray:
        """Return the roughness ranks of the first `function_count` marginal functions."""
        return np.maximum(np.arange(function_count) + 2 - self.contrast_count, 1)

    @abstractmethod
    def compute_orthonormal_functions(self, max_rank: int) -> np.ndarray:
        """Compute the functions up to roughness `max_rank`, centered and orthonormal over the training rows."""

    @abstractmethod
    def count_nearby_rows(self, x: np.ndarray) -> np.ndarray:
        """Return the approximate number of training rows that inform the effect at each of `x`."""

    @abstractmethod
    def assign_bins(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the bin index of each of `x`, and the bin count. Bins are fine enough to reveal lack of fit."""

    def make_coarse_term(self) -> MainEffect:
        """Return the term with a small cubic basis, for the model of the error variance."""
        return self.with_sobolev_order(None)

    @abstractmethod
    def with_sobolev_order(self, order: int | None) -> Self:
        """Return the term for a model of another Sobolev `order`."""

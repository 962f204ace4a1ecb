"""The result of fitting one basis to the rows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.fitting.concurvity import build_concurvity_blocks
from slopewise.fitting.equations import NormalEquations
from slopewise.fitting.linear_predictor import LinearPredictor
from slopewise.fitting.working_model import WorkingModel
from slopewise.linalg.dense import estimate_rss_rounding_error
from slopewise.smoothing.penalized_least_squares import PenalizedSolution
from slopewise.smoothing.prior_averaging import BlockPriors
from slopewise.smoothing.priors import PenalizedBlock
from slopewise.smoothing.selection import NoiseModel
from slopewise.terms.anova import AnovaBasis

# A fit is exact if its residual sum of squares is at most this many times the rounding error.
_EXACT_FIT_RATIO = 1e4


@dataclass(frozen=True, eq=False)
class PortableFit:
    """The part of a `Fit` that a pass over the rows needs. It is small enough to send to Dask's workers."""

    basis: AnovaBasis
    working_model: WorkingModel
    noise: NoiseModel
    solution: PenalizedSolution
    linear_predictor: LinearPredictor
    smooth_predictor: LinearPredictor
    residual_sd: float

    def compute_weights_and_residuals(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Compute each row's working weight, and its working residual on the link scale."""
        fitted = self.linear_predictor.evaluate(chunk)
        weights, response = self.working_model.compute_working_weights_and_response(chunk, fitted)
        return np.ones(len(chunk)) if weights is None else weights, response - fitted

    def compute_residuals(self, chunk: Chunk) -> np.ndarray:
        """Compute the weighted working residuals, which have a constant variance under the working model."""
        return self.working_model.compute_weighted_residuals(chunk, self.linear_predictor.evaluate(chunk))


@dataclass(frozen=True, eq=False)
class Fit:
    """A penalized fit of `basis` to `rows`: the last normal `equations`, the selected `priors` and their `solution`."""

    basis: AnovaBasis
    working_model: WorkingModel
    rows: ChunkedRows
    noise: NoiseModel
    equations: NormalEquations
    priors: BlockPriors
    solution: PenalizedSolution
    # The candidate priors that the solver used. If None, `blocks` builds them from `gram`.
    solver_blocks: list[PenalizedBlock] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle without the candidate priors, which take megabytes and are quick to rebuild."""
        return Fit, (self.basis, self.working_model, self.rows, self.noise, self.equations, self.priors, self.solution)

    @property
    def gram(self) -> np.ndarray:
        """The Gram matrix of the whitened [design, working response]."""
        return self.equations.gram

    @property
    def partialled_model(self) -> WorkingModel:
        """The working model whose designs are residualized on the absorbed group effects."""
        return replace(self.working_model, absorbed=self.equations.absorbed)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, with those of fixed and random effects."""
        return self.solution.edf + self.noise.absorbed_dof + self.equations.random_effect_edf

    @cached_property
    def blocks(self) -> list[PenalizedBlock]:
        """Each penalized term's candidate priors."""
        return build_concurvity_blocks(self.basis, self.gram) if self.solver_blocks is None else self.solver_blocks

    @cached_property
    def linear_predictor(self) -> LinearPredictor:
        """The fitted function with any lack-of-fit effects, so that its residuals are independent."""
        return self.make_linear_predictor(self.solution.coefficients)

    @cached_property
    def smooth_predictor(self) -> LinearPredictor:
        """The fitted function without lack-of-fit effects."""
        if not self.solution.lack_of_fit_count:
            return self.linear_predictor
        return replace(self.linear_predictor, coefficients=self.solution.signal_coefficients)

    @property
    def residual_sd(self) -> float:
        """The standard deviation of the weighted working residuals."""
        return float(np.sqrt(self.solution.noise_variance / self.noise.design_effect))

    @cached_property
    def fitted_moments(self) -> tuple[float, float]:
        """The mean and variance of the linear predictor over the rows."""
        if self.working_model.correlation:  # `gram` is of whitened rows, so it does not hold these sums
            weight, total, sum_of_squares = self.map_reduce(_sum_fitted_powers)
        else:
            functions = np.column_stack([self.basis.intercept_coefficients, self.solution.coefficients])
            (weight, total), (_, sum_of_squares) = functions.T @ self.gram[:-1, :-1] @ functions
        return total / weight, max(sum_of_squares / weight - (total / weight) ** 2, 0.0)

    @cached_property
    def column_means(self) -> np.ndarray:
        """The mean of each design column, under the sampling weights."""
        sums = self.map_reduce(_sum_design_columns)
        return sums[:-1] / sums[-1]

    @property
    def has_interaction_evidence(self) -> bool:
        """Whether the evidence favors any interaction over its absence."""
        return any(self.priors[key].log_evidence > 0 for key in self.basis.interactions if key in self.priors)

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding error."""
        residual_sum_of_squares = self.solution.noise_variance * self.noise.row_count
        return bool(residual_sum_of_squares <= _EXACT_FIT_RATIO * estimate_rss_rounding_error(self.gram))

    @cached_property
    def portable(self) -> PortableFit:
        return PortableFit(
            self.basis,
            self.working_model,
            self.noise,
            self.solution,
            self.linear_predictor,
            self.smooth_predictor,
            self.residual_sd,
        )

    def compute_effect_variance(self, predictor_index: int) -> float:
        """Compute the variance of a fitted main effect over its predictor's distinct values, weighted by count."""
        term = self.basis.main_effects[predictor_index]
        coefficients = self.solution.signal_coefficients[self.basis.column_slices[predictor_index,]]
        values = term.evaluate_functions(term.data.values, coefficients)
        return float(np.cov(values, aweights=term.data.counts, ddof=0))

    def make_linear_predictor(self, coefficients: np.ndarray) -> LinearPredictor:
        """Return the function with these `coefficients`, and the group effects that are optimal for them."""
        absorbed = self.equations.absorbed
        return LinearPredictor(self.basis, coefficients, absorbed.compute_effects(coefficients) if absorbed else None)

    def map_reduce[T](
        self,
        function: Callable[[PortableFit, Chunk], T],
        combine: Callable[[T, T], T] = operator.add,
        rows: ChunkedRows | None = None,
    ) -> T:
        """Apply `function` to each chunk of `rows`, by default the fit's, and `combine` the results in order."""
        return (rows or self.rows).map_reduce(partial(function, self.portable), combine)


def _sum_fitted_powers(fit: PortableFit, chunk: Chunk) -> np.ndarray:
    fitted = fit.linear_predictor.evaluate(chunk)
    return np.array([len(fitted), fitted.sum(), fitted @ fitted])


def _sum_design_columns(fit: PortableFit, chunk: Chunk) -> np.ndarray:
    """Return the weighted sum of each design column, followed by the sum of the weights."""
    return np.append(fit.basis.build_design(chunk.x, {}).sum_weighted_rows(chunk.weights), chunk.weights.sum())

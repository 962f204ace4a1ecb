"""The kernel ridge estimate and its covariance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from slopewise.covariance.coefficients import CoefficientCovariance, estimate_coefficient_covariance
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.families.gaussian import FAMILY as GAUSSIAN
from slopewise.fitting.linear_predictor import LinearPredictor
from slopewise.fitting.working_correlation import WorkingCorrelation
from slopewise.fitting.working_model import WorkingModel
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.linalg.unit_sums import compute_design_effect
from slopewise.smoothing.kernel_ridge import (
    PENALTY_LIMITS,
    ReweightedRidgeSolver,
    scale_kernel_in_place,
    select_penalty_by_likelihood,
    solve_kernel_ridge,
)
from slopewise.smoothing.penalized_least_squares import PenalizedSolution, solve_ridge
from slopewise.smoothing.selection import NoiseModel
from slopewise.terms.bases.kernel import KernelBasis

# The pivoted Cholesky factorization stops when no row's residual prior variance exceeds this times λ. The remaining
# directions could then add at most this many degrees of freedom.
_PIVOT_TOLERANCE = 0.01
# Further directions of the prior are treated as uninformed by the data, which bounds the size of the covariance factor.
_MAX_RANK = 2500
# At this multiple of λ the smoothing bias is negligible, and the normal equations are still well-conditioned.
_UNDERSMOOTHING_FACTOR = 1e-3


@dataclass(frozen=True)
class KernelFit:
    """The solution α = (WR + nλI)⁻¹Wy, for the kernel matrix R, weights W of mean 1, and λ = `penalty`.

    `chunk` holds the n training rows, which are the kernel's centers, and `dual_coefficients` is α / `sqrt_weights`.
    `working_correlation` only defines the independent units: the estimate treats all errors as independent.
    """

    basis: KernelBasis
    chunk: Chunk
    sqrt_weights: np.ndarray
    penalty: float
    dual_coefficients: np.ndarray
    working_correlation: WorkingCorrelation | None

    @classmethod
    def from_chunk(
        cls, basis: KernelBasis, chunk: Chunk, penalty: float | None, working_correlation: WorkingCorrelation | None
    ) -> KernelFit:
        """Fit the rows of `chunk`. If `penalty` is None, λ maximizes the marginal likelihood."""
        sqrt_weights = np.ones(len(chunk)) if chunk.weight is None else np.sqrt(chunk.weight / chunk.weight.mean())
        weighted_kernel = scale_kernel_in_place(basis.compute_kernel_matrix(), sqrt_weights)
        weighted_y = sqrt_weights * chunk.y
        penalty = penalty or select_penalty_by_likelihood(weighted_kernel, weighted_y)
        dual_coefficients = solve_kernel_ridge(weighted_kernel, weighted_y, len(chunk) * penalty)
        return cls(basis, chunk, sqrt_weights, penalty, dual_coefficients, working_correlation)

    @property
    def ridge_penalty(self) -> float:
        """nλ, which is added to the diagonal of the kernel matrix."""
        return len(self.chunk) * self.penalty

    @cached_property
    def coefficients(self) -> np.ndarray:
        """α, followed by a zero for each of the basis's series terms."""
        return np.concatenate([self.sqrt_weights * self.dual_coefficients, np.zeros(len(self.basis.series_terms))])

    @property
    def noise_variance(self) -> float:
        """The estimate λyᵀ(R + nλI)⁻¹y of the noise variance."""
        return self.penalty * float((self.sqrt_weights * self.chunk.y) @ self.dual_coefficients)

    def _compute_weighted_kernel(self) -> np.ndarray:
        return scale_kernel_in_place(self.basis.compute_kernel_matrix(), self.sqrt_weights)

    def make_reweighted_solver(self) -> ReweightedRidgeSolver:
        """Return a solver that refits with other row weights, for the weighted bootstrap."""
        return ReweightedRidgeSolver(
            self._compute_weighted_kernel, self.sqrt_weights * self.chunk.y, self.ridge_penalty, self.dual_coefficients
        )

    def _compute_pivoted_cholesky(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the rows' pivot order, and a low-rank L with LLᵀ ≈ the weighted kernel matrix in that order."""
        kernel = self._compute_weighted_kernel()
        tolerance = max(_PIVOT_TOLERANCE * min(self.penalty, 1.0), PENALTY_LIMITS[0] * kernel.diagonal().max())
        cholesky_factor, pivots, rank, _ = dpstrf(kernel.T, tol=tolerance, lower=True, overwrite_a=True)
        return pivots - 1, np.tril(cholesky_factor[:, : min(rank, _MAX_RANK)])

    def _solve_low_rank_ridge(
        self, noise: NoiseModel, pilot_values: np.ndarray
    ) -> tuple[PenalizedSolution, np.ndarray]:
        """Express the fit as a ridge regression on the features Φ(x)L⁻ᵀ, where L is the pivoted Cholesky factor.

        Return that solution, and a factor of the covariance that it omits. The omitted part of the prior is each term
        of the kernel's series minus its interpolant at the pivot rows. The factor's last column is the smoothing bias
        at λ if the true function had the `pilot_values`.
        """
        pivot_order, cholesky_factor = self._compute_pivoted_cholesky()
        row_count, rank = cholesky_factor.shape
        pivots = pivot_order[:rank]
        identity = np.eye(rank)
        weighted_pilot = (self.sqrt_weights * pilot_values)[pivot_order]
        gram = BlockSparseDesign.from_matrix(cholesky_factor).compute_gram(weighted_pilot)
        whitening = self.sqrt_weights[pivots, None] * solve_triangular(cholesky_factor[:rank], identity, lower=True).T
        directions = np.zeros((self.basis.size, rank))
        directions[pivots] = whitening

        series_at_pivots = self.basis.build_design(self.chunk.x[pivots], {}).dense_matrix[:, row_count:]
        omitted_prior_factor = np.eye(self.basis.size, len(self.basis.series_terms), -row_count)
        omitted_prior_factor[pivots] = -whitening @ (whitening.T @ series_at_pivots)

        solution, undersmoothed = (
            solve_ridge(gram, [(slice(None), identity)], np.full(rank, self.ridge_penalty * multiplier), noise)
            for multiplier in (1, _UNDERSMOOTHING_FACTOR)
        )
        bias = directions @ (solution.coefficients - undersmoothed.coefficients)
        variance = noise.design_effect * self.noise_variance
        solution = replace(solution, coefficients=self.coefficients, directions=directions, noise_variance=variance)
        return solution, np.column_stack([omitted_prior_factor * np.sqrt(variance / self.ridge_penalty), bias])

    @cached_property
    def edf(self) -> float:
        solution, _ = self._solve_low_rank_ridge(NoiseModel(len(self.chunk)), self.chunk.y)
        return solution.edf

    def estimate_uncertainty(self, pilot_values: np.ndarray) -> CoefficientCovariance:
        """Estimate the coefficients' covariance, including the smoothing bias that `pilot_values` imply.

        `pilot_values` are a more adaptive fit at the training rows. A single λ oversmooths sharp features and
        boundaries by more than its prior implies, so intervals without this bias would undercover the average slope.
        """
        squared_residuals = (self.ridge_penalty * self.dual_coefficients) ** 2
        design_effect = compute_design_effect(self.sqrt_weights**2 @ squared_residuals, squared_residuals.sum())
        noise = NoiseModel(len(self.chunk), design_effect)
        mean_weight = 1.0 if self.chunk.weight is None else float(self.chunk.weight.mean())
        working_model = WorkingModel(GAUSSIAN, 0.0, mean_weight, correlation=self.working_correlation)
        solution, omitted_factor = self._solve_low_rank_ridge(noise, pilot_values)
        linear_predictor = LinearPredictor(self.basis, self.coefficients)
        rows = ChunkedRows.from_single_chunk(self.chunk)
        covariance = estimate_coefficient_covariance(
            linear_predictor, working_model, rows, solution, noise, omitted_factor
        )
        # The factor is not split into sampling and bias columns, since this bias does not cancel in averages.
        return CoefficientCovariance(covariance.factor, covariance.dof)

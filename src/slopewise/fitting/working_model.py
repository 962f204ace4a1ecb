"""The working model of IRLS: how rows become a least-squares problem with independent errors of constant variance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.families.derivatives import LikelihoodDerivatives
from slopewise.families.family import Family
from slopewise.fitting.group_effects import AbsorbedGroups
from slopewise.fitting.group_sums import GroupSumsAccumulator
from slopewise.fitting.linear_predictor import LinearizationPoint, LinearPredictor, RowFunction
from slopewise.fitting.working_correlation import WorkingCorrelation
from slopewise.linalg.absorption import GroupSums
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.basis import Basis


@dataclass(frozen=True)
class WorkingModel:
    """The working weights, working response and whitening of a fit.

    η is `center` plus the fitted function. Below, `fitted` is that function's value at each row, without `center`.
    """

    family: Family
    center: float
    # Sampling weights are divided by this, so that only their ratios matter.
    mean_weight: float = 1.0
    # Each row's inverse variance, if the errors are heteroscedastic.
    precision: RowFunction | None = None
    # Each row's response with outliers winsorized, if there are any.
    winsorized_response: RowFunction | None = None
    correlation: WorkingCorrelation | None = None
    # If given, designs and responses are residualized on these group effects.
    absorbed: AbsorbedGroups | None = None
    # The posterior variance of each row's random effects, over which its likelihood is integrated.
    random_effect_variance: RowFunction | None = None
    # The number of sets of fixed effects that the likelihood itself brings, absorbed after those of the basis.
    nuisance_set_count: ClassVar[int] = 0

    @property
    def bounds_every_step(self) -> bool:
        """Whether IRLS must start from η = 0 and bound the increase of η in every step.

        Under a constant variance and the log link the weights are μ², so a row whose η overshoots outweighs the rest.
        So they are for a probability that overshoots 1.
        """
        family = self.family
        return family.link.name == "log" and (family.constant_variance or family.mean_bounds[1] < np.inf)

    @property
    def is_intercept_identified(self) -> bool:
        """Whether η has a level. Nuisance effects absorb the intercept."""
        return not self.nuisance_set_count

    def compute_newton_step_scales(self, total_weight: float, variance: float) -> tuple[float, float]:
        """Return the weight by which a Newton step is damped, and the variance by which it is tested for convergence.

        If η has the response's unit, no step is too long. The variance is kept above rounding error.
        """
        if self.family.link.has_units:
            return np.inf, max(variance, 1e-16 * self.center**2)
        return total_weight, max(variance, 1e-6 if self.family.has_event_count_weights else 1e-16)

    def find_unit_starts(self, chunk: Chunk) -> np.ndarray | None:
        """Return the first row of each independent unit, or None if all rows are independent."""
        return self.correlation.find_unit_starts(chunk) if self.correlation else None

    def compute_working_weights_and_response(
        self, chunk: Chunk, fitted: np.ndarray | None
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """Compute each row's working weight (None if all are 1) and centered working response.

        If `fitted` is None, the likelihood is linearized at the family's initial η.
        """
        response = self.winsorized_response(chunk) if self.winsorized_response else chunk.rate
        weight_factors = [] if chunk.weight is None else [chunk.weight / self.mean_weight]
        if chunk.exposure is not None:
            weight_factors.append(chunk.exposure)
        if self.precision:
            weight_factors.append(self.precision(chunk))
        if not self.family.is_least_squares:
            eta = self.family.compute_initial_eta(response) if fitted is None else (self.center + fitted)[None]
            derivatives = self._integrate_derivatives(eta, response, chunk)
            (response,) = eta + derivatives.compute_newton_step()  # the design holds one linear predictor
            weight_factors.append(derivatives.negative_hessian[0, 0])
        return (np.prod(weight_factors, axis=0) if weight_factors else None), response - self.center

    def _integrate_derivatives(self, eta: np.ndarray, y: np.ndarray, chunk: Chunk) -> LikelihoodDerivatives:
        """Compute the family's derivatives at `eta`, averaged over the posterior of any random effects.

        The average is by three-point Gauss-Hermite quadrature. At the effects' modes alone, small groups would
        attenuate every slope.
        """
        if self.random_effect_variance is None:
            return self.family.compute_derivatives(eta, y, chunk)
        node_offset = np.sqrt(3 * self.random_effect_variance(chunk))
        gradient, negative_hessian = np.zeros(eta.shape), np.zeros((len(eta), *eta.shape))
        for probability, node in (1 / 6, eta - node_offset), (2 / 3, eta), (1 / 6, eta + node_offset):
            derivatives = self.family.compute_derivatives(node, y, chunk)
            gradient += probability * derivatives.gradient
            negative_hessian += probability * derivatives.negative_hessian
        return LikelihoodDerivatives(gradient, negative_hessian)

    def compute_working_weights(self, chunk: Chunk, fitted: np.ndarray) -> np.ndarray:
        weights = self.compute_working_weights_and_response(chunk, fitted)[0]
        return np.ones(len(chunk)) if weights is None else weights

    def compute_effective_event_counts(
        self, chunk: Chunk, linear_predictor: LinearPredictor, variance: float
    ) -> np.ndarray:
        """Compute the number of events that would be as informative about each row's mean, at this noise `variance`."""
        fitted = linear_predictor.evaluate(chunk)
        weights = self.compute_working_weights(chunk, fitted)
        if self.family.has_event_count_weights:
            return weights
        mean = self.family.link.compute_mean(self.center + fitted)
        mean_derivative = self.family.link.compute_mean(self.center + fitted, 1)
        return weights * (np.maximum(mean, 0.0) / mean_derivative) ** 2 / variance + 1e-300

    def compute_weighted_residuals(self, chunk: Chunk, fitted: np.ndarray) -> np.ndarray:
        """Compute the Pearson-type residuals √w·(z − η), which have a constant variance if the model holds."""
        weights, response = self.compute_working_weights_and_response(chunk, fitted)
        return response - fitted if weights is None else (response - fitted) * np.sqrt(weights)

    def compute_trial_residual_rms(self, chunk: Chunk, fitted: np.ndarray) -> np.ndarray:
        """Compute the root mean square Pearson residual of each row's trials, as if each trial were a row."""
        mean = self.family.clip_mean(self.family.link.compute_mean(self.center + fitted), self.family.variance_margin)
        return np.sqrt(self.family.compute_trial_pearson_squares(chunk.rate, mean))

    def apply_working_weights(
        self, chunk: Chunk, design: BlockSparseDesign, fitted: np.ndarray | None
    ) -> tuple[BlockSparseDesign, np.ndarray]:
        """Return `design` and the working response, with each row multiplied by the square root of its weight."""
        weights, response = self.compute_working_weights_and_response(chunk, fitted)
        if self.absorbed:
            response = response - self.compute_absorbed_offset(chunk)
        if weights is None:
            return design, response
        sqrt_weights = np.sqrt(weights)
        return design.scale_rows(sqrt_weights), response * sqrt_weights

    def whiten(self, chunk: Chunk, matrix: np.ndarray) -> np.ndarray:
        """Remove the working correlation from a vector or matrix of weighted rows."""
        if self.correlation is None:
            return matrix
        return self.correlation.whiten(matrix.reshape(len(chunk), -1), chunk).reshape(matrix.shape)

    def build_least_squares_problem(
        self, chunk: Chunk, basis: Basis, point: LinearizationPoint | None
    ) -> tuple[BlockSparseDesign, np.ndarray]:
        """Return the weighted design in `basis` and the weighted working response, linearized at `point`."""
        design = self.build_design(basis, chunk.x)
        if self.family.is_least_squares or point is None:
            fitted = None
        elif isinstance(point, LinearPredictor) and point.basis is basis and not point.effects:
            fitted = design.matvec(point.coefficients)
        else:
            fitted = point.evaluate(chunk)
        return self.apply_working_weights(chunk, design, fitted)

    def build_design(self, basis: Basis, x: np.ndarray) -> BlockSparseDesign:
        """Build the design at `x`, residualized on any absorbed group effects."""
        design = basis.build_design(x, {})
        return self.absorbed.residualize_design(design, x) if self.absorbed else design

    def compute_absorbed_offset(self, chunk: Chunk) -> np.ndarray | float:
        """Compute the part of the fitted function that a residualized design omits."""
        return self.absorbed.predict_response(chunk.x) if self.absorbed else 0.0

    def compute_residual_inflation(self, chunk: Chunk, fitted: np.ndarray) -> np.ndarray | float:
        """Compute the factor that corrects each residual for its leverage on the absorbed effects."""
        if not self.absorbed:
            return 1.0
        return self.absorbed.compute_residual_inflation(chunk.x, self.compute_working_weights(chunk, fitted))

    def compute_whitened_gram(
        self, chunk: Chunk, design: BlockSparseDesign, response: np.ndarray, columns: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the Gram matrix of the weighted [`design`, `response`] after whitening.

        If `columns` of the design are given, compute only those columns of it, and the response's.
        """
        if self.correlation:
            return self.correlation.compute_whitened_gram(design, response, chunk, columns)
        return design.compute_gram(response, columns)

    def compute_whitened_design_and_residuals(
        self, chunk: Chunk, linear_predictor: LinearPredictor, directions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the whitened design times `directions`, and the whitened residuals of `linear_predictor`."""
        design, response = self.build_least_squares_problem(chunk, linear_predictor.basis, linear_predictor)
        if linear_predictor.effects:
            fitted = linear_predictor.evaluate(chunk)
            residuals = self.compute_weighted_residuals(chunk, fitted) * self.compute_residual_inflation(chunk, fitted)
        else:
            residuals = response - design.matvec(linear_predictor.coefficients)
        return self.whiten(chunk, design.matvec(directions)), self.whiten(chunk, residuals)

    def compute_group_sums(self, basis: AnovaBasis, rows: ChunkedRows, point: LinearizationPoint | None) -> GroupSums:
        """Compute the cross-products from which the effects of `basis.groupings` and any nuisance sets are absorbed."""

        def accumulate_chunk(chunk: Chunk) -> GroupSumsAccumulator:
            fitted = None if point is None or self.family.is_least_squares else point.evaluate(chunk)
            return self._accumulate_group_sums(chunk, basis, basis.build_design(chunk.x, {}), fitted)

        return rows.map_reduce(accumulate_chunk).to_group_sums()

    def _accumulate_group_sums(
        self, chunk: Chunk, basis: AnovaBasis, design: BlockSparseDesign, fitted: np.ndarray | None
    ) -> GroupSumsAccumulator:
        weights, response = self.compute_working_weights_and_response(chunk, fitted)
        sqrt_weights = np.ones(len(chunk)) if weights is None else np.sqrt(weights)
        weighted_design = design if weights is None else design.scale_rows(sqrt_weights)
        return GroupSumsAccumulator.from_rows(
            basis.groupings, chunk.x, sqrt_weights, weighted_design, response * sqrt_weights
        )

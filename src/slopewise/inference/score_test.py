"""The score test that the coefficients of the tested columns are zero, given a penalized null model.

With the null model's columns F₀ (prior precision S) and the tested columns F₁, let H = (F₀ᵀF₀ + S)⁻¹, P = I − F₀HF₀ᵀ
and F₁ᵀPF₁ = V diag(w) Vᵀ. The score is z = VᵀF₁ᵀPy, and the statistic at scale a is Σ zⱼ²/(wⱼ + a). The p-values of
several scales are combined.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm
lazy from scipy.special import stdtr

from slopewise.covariance.leverage import Leverage
from slopewise.covariance.sandwich import adjust_residuals_for_leverage
from slopewise.covariance.units import ROW_UNITS, IndependentUnits
from slopewise.inference.column_split import ColumnSplit
from slopewise.inference.tails import (
    MIN_P_VALUE,
    combine_p_values_cauchy,
    compute_chi_square_mixture_tail,
    convert_normal_p_value_to_t,
)
from slopewise.limits import MAX_INFLUENTIAL_ROWS
from slopewise.linalg.dense import (
    compute_cholesky,
    compute_positive_part,
    estimate_rss_rounding_error,
    solve_transposed_triangular,
)
from slopewise.linalg.unit_sums import compute_unit_scores, sum_by_unit
from slopewise.smoothing.selection import NoiseModel

# The degrees of freedom Σ w/(w + a) of each scale, from smooth effects to local ones.
_SCALE_DOF = np.array([0.3, 2.0, 4.0, 8.0, 16.0])
# Eigenvalues decay with roughness, so only this many directions are retained, plus one for each further contrast.
_MAX_TESTED_DIRECTIONS = 40
# The t test of the leading direction runs when its model-based F statistic exceeds this.
_T_TEST_MIN_F_STATISTIC = 3.0
# The t test's p-value is multiplied by this, so that it adds little to the size of the combined test.
_T_TEST_BONFERRONI_FACTOR = 10.0
# At this row count, the null model's and the full model's squared residuals have equal weights.
_EQUAL_WEIGHT_ROW_COUNT = 200
# A tested direction is aliased with the null model if less than this fraction of its squared norm lies outside it.
_ALIASING_TOLERANCE = 1e-9
# In skewed noise the sandwich is small exactly when the score is large on the short-tailed side. Removing this fraction
# of the sandwich's regression on the score makes the statistic's skewness vanish to first order.
_SKEWNESS_CORRECTION_FRACTION = 2 / 3
# A deficit below this fraction of every scale's variance is ignored, which saves an eigendecomposition.
_NEGLIGIBLE_DEFICIT = 0.01
# The lower limit of the fraction of a statistic's variance that remains after removing the diagonal terms.
_MIN_OFF_DIAGONAL_FRACTION = 0.3


class ScoreTestResult(NamedTuple):
    """A `p_value`, and the largest of the scales' statistics, in standard deviations above its null mean."""

    p_value: float
    statistic: float


class MarginalizedColumns(NamedTuple):
    """What a test needs of null-model columns that were integrated out beforehand.

    `penalty` is their penalty, as a quadratic form in the split's columns. `sums_of_squares` are those of the split's
    columns and the response before the integration. `unpenalized_count` of the integrated columns were unpenalized.
    """

    penalty: np.ndarray
    sums_of_squares: np.ndarray
    unpenalized_count: int


@dataclass(frozen=True)
class ScoreMoments:
    """The sums over rows from which a test estimates the null distribution of its statistics.

    `covariance` is the sandwich estimate of the covariance of z, and `deficit` its shortfall from its expectation due
    to skewed noise. `diagonal_terms` is from `IndependentUnits.sum_squared_diagonal_terms`.

    For the t test of the leading direction d, `t_test_sums` holds Σ(dᵀe)² and Σ(dᵀd)² over the units, for the
    adjusted residuals e, and the sum of the rows' leverage.
    """

    covariance: np.ndarray
    deficit: np.ndarray
    diagonal_terms: np.ndarray
    t_test_sums: np.ndarray

    def __add__(self, other: ScoreMoments) -> ScoreMoments:
        return ScoreMoments(
            self.covariance + other.covariance,
            self.deficit + other.deficit,
            self.diagonal_terms + other.diagonal_terms,
            self.t_test_sums + other.t_test_sums,
        )


class ScoreTest:
    """The test of one hypothesis, from the Gram matrix of `split.columns`.

    The constructor computes the `score` z and the `eigenvalues` w. `null_coefficients` is the null fit, and the columns
    of `projection` are the coefficients of the directions PF₁V on the null and tested columns. The score's covariance
    then comes from the residuals, summed over the independent `units`.
    """

    def __init__(
        self,
        gram: np.ndarray,
        split: ColumnSplit,
        noise: NoiseModel,
        marginalized: MarginalizedColumns | None = None,
        units: IndependentUnits = ROW_UNITS,
    ) -> None:
        self.split = split
        self.noise = noise
        self._units = units
        marginalized = marginalized or MarginalizedColumns(np.zeros_like(gram[:-1, :-1]), gram.diagonal(), 0)

        # Regress the weighted tested columns and the response on the null columns.
        null_count = len(split.null_columns)
        null_hessian = gram[:null_count, :null_count].copy()
        null_hessian.flat[:: null_count + 1] += split.null_precision
        self._cholesky_factor = compute_cholesky(null_hessian)
        scaling = np.append(np.sqrt(split.tested_weights), 1.0)
        whitened_cross = solve_transposed_triangular(self._cholesky_factor, gram[:null_count, null_count:] * scaling)
        residual_gram = gram[null_count:, null_count:] * scaling * scaling[:, None] - whitened_cross.T @ whitened_cross

        # Retain the leading eigenvectors that are not aliased with the null model.
        eigenvalues, eigenvectors = np.linalg.eigh(residual_gram[:-1, :-1])
        max_squared_norm = (marginalized.sums_of_squares[null_count:-1] * split.tested_weights).max()
        retained = np.flatnonzero(eigenvalues > _ALIASING_TOLERANCE * max_squared_norm)
        retained = retained[-(_MAX_TESTED_DIRECTIONS + split.contrast_count - 1) :]
        self.eigenvalues, eigenvectors = eigenvalues[retained], eigenvectors[:, retained]
        self.score = residual_gram[-1, :-1] @ eigenvectors
        ridges = _find_ridge_parameters(self.eigenvalues, split.contrast_count) if len(retained) else np.empty(0)
        self._scale_kernels = 1 / (self.eigenvalues + ridges[:, None])

        right_hand_sides = np.column_stack([whitened_cross[:, :-1] @ eigenvectors, whitened_cross[:, -1]])
        coefficients = dtrsm(1.0, self._cholesky_factor, right_hand_sides)
        self.null_coefficients = coefficients[:, -1]
        null_projection = -coefficients[:, :-1]
        self.projection = np.vstack([null_projection, scaling[:-1, None] * eigenvectors])
        self._bias_covariance = null_projection.T * split.null_precision @ null_projection
        self._bias_covariance += self.projection.T @ marginalized.penalty @ self.projection

        null_rss = residual_gram[-1, -1]
        unpenalized_count = np.count_nonzero(split.null_precision < 1)
        residual_dof = max(noise.available_dof - unpenalized_count - marginalized.unpenalized_count, 1.0)
        dispersion = 1.0 if noise.is_variance_known else max(null_rss / residual_dof, noise.min_variance)
        self.variance = noise.design_effect * dispersion
        self._rounding_error = estimate_rss_rounding_error(marginalized.sums_of_squares[None])

        # A binary response's residuals are bounded, and a t test on them fails as the classes separate.
        self._uses_t_test = (
            len(retained) > 0
            and not noise.is_variance_known
            and self.score[-1] ** 2 > _T_TEST_MIN_F_STATISTIC * self.eigenvalues[-1] * self.variance
        )
        if self._uses_t_test:
            leading_eigenvalue = self.eigenvalues[-1]
            squared_norm = leading_eigenvalue - self._bias_covariance[-1, -1]
            self._leading_squared_norm = max(squared_norm, 1e-3 * leading_eigenvalue)
            leading_fit_rss = max(null_rss - self.score[-1] ** 2 / leading_eigenvalue, 0.0)
            leading_fit_dispersion = max(leading_fit_rss / max(residual_dof - 1, 1.0), noise.min_variance)
            self._leading_fit_variance = noise.design_effect * leading_fit_dispersion

    def compute_score_moments(
        self,
        design: np.ndarray,
        response: np.ndarray,
        unit_starts: np.ndarray | None,
        *,
        full_model_residuals: np.ndarray | None = None,
        trial_residual_rms: np.ndarray | None = None,
        marginalized_leverage: Leverage | None = None,
        residual_inflation: np.ndarray | float = 1.0,
        skewness: float = 0.0,
    ) -> ScoreMoments:
        """Compute the moments of one chunk, from the whitened `design` of the split's columns and its `response`.

        The null model's residuals control the size best, but they contain the effect, which costs power. So
        `full_model_residuals`, if given, get a weight that grows with the row count. For rows that sum many trials,
        `trial_residual_rms` replaces the residuals.

        `marginalized_leverage` is that of the marginalized columns. `residual_inflation` undoes the
        shrinkage of the residuals by group effects. `skewness` is Σe³/Σe² of the residuals e.
        """
        null_design = design[:, : len(self.null_coefficients)]
        null_residuals = (response - null_design @ self.null_coefficients) * residual_inflation
        hat_factor = dtrsm(1.0, self._cholesky_factor, null_design, side=1)
        if marginalized_leverage is None:
            leverage = Leverage.from_factor(hat_factor, unit_starts)
        else:
            leverage = marginalized_leverage.add_factor(hat_factor)

        if trial_residual_rms is None:
            residuals = adjust_residuals_for_leverage(null_residuals, leverage, self.variance, self.noise)
        else:
            residuals = trial_residual_rms
        if full_model_residuals is not None:
            full_weight = self.noise.row_count / (self.noise.row_count + _EQUAL_WEIGHT_ROW_COUNT)
            residuals = np.sqrt((1 - full_weight) * residuals**2 + full_weight * full_model_residuals**2)
        directions = design @ self.projection
        unit_scores = compute_unit_scores(directions, residuals, unit_starts)

        # Skewness matters where few rows determine a scale, so rows that contribute little are tapered.
        row_fractions = directions**2 @ self._scale_kernels.T / (self._scale_kernels @ self.eigenvalues)
        taper = np.minimum(MAX_INFLUENTIAL_ROWS * row_fractions.max(axis=1, initial=0.0), 1.0) ** 2
        deficit = -skewness * (directions.T * null_residuals * taper) @ directions

        t_test_sums = None
        if self._uses_t_test:
            leading_direction = directions[:, -1]
            leading_fit = residual_inflation * leading_direction * (self.score[-1] / self._leading_squared_norm)
            t_test_sums = self._compute_t_test_sums(
                leading_direction, null_residuals - leading_fit, leverage, unit_starts
            )
        return self.build_moments(unit_scores, deficit, t_test_sums)

    def _compute_t_test_sums(
        self, direction: np.ndarray, residuals: np.ndarray, null_leverage: Leverage, unit_starts: np.ndarray | None
    ) -> np.ndarray:
        """Compute `ScoreMoments.t_test_sums`, from the `residuals` of the null model plus the leading `direction`."""
        leverage = null_leverage.add_factor(direction[:, None] / np.sqrt(self._leading_squared_norm))
        residuals = adjust_residuals_for_leverage(residuals, leverage, self._leading_fit_variance, self.noise)
        unit_scores = sum_by_unit(direction * residuals, unit_starts)
        unit_information = sum_by_unit(direction**2, unit_starts)
        return np.array([unit_scores @ unit_scores, np.sum(unit_information**2), leverage.diagonal.sum()])

    def build_moments(
        self, unit_scores: np.ndarray, deficit: np.ndarray, t_test_sums: np.ndarray | None = None
    ) -> ScoreMoments:
        """Build the moments from `unit_scores`, whose rows are the units' contributions to z."""
        return ScoreMoments(
            covariance=unit_scores.T @ unit_scores,
            deficit=deficit,
            diagonal_terms=self._units.sum_squared_diagonal_terms(unit_scores, self._scale_kernels),
            t_test_sums=np.zeros(3) if t_test_sums is None else t_test_sums,
        )

    def compute_p_value_and_statistic(
        self,
        moments: ScoreMoments,
        pooled_covariance: np.ndarray | None,
        random_effect_covariance: np.ndarray | None = None,
        random_effect_dof: float = np.inf,
        is_deficit_model_based: bool = False,
    ) -> ScoreTestResult:
        """Compute the test's result from the `moments` summed over all chunks.

        `pooled_covariance` is Σ eᵢ²fᵢfᵢᵀ over the rows that are not in `moments`. `random_effect_covariance` is a
        further part of the score's covariance, estimated with `random_effect_dof`. Both are in the split's columns.
        A negative deficit counts only if `is_deficit_model_based`.
        """
        if not len(self.score):
            return ScoreTestResult(1.0, 0.0)
        random_effect_part = self._project_covariance(random_effect_covariance)
        other_parts = self._project_covariance(pooled_covariance) + random_effect_part
        covariance = (moments.covariance + other_parts) * self.noise.profile_inflation
        covariance += self.variance * self._bias_covariance
        covariance += np.diag(self._rounding_error * self.eigenvalues)

        # Under the null hypothesis, each scale's statistic is a weighted sum of χ²₁ variables.
        mixture_weights = self._compute_mixture_weights(covariance, moments.deficit, is_deficit_model_based)
        null_means = mixture_weights.sum(axis=1)
        half_variances = np.maximum((mixture_weights**2).sum(axis=1), 1e-300)
        diagonal_fractions = self.noise.profile_inflation**2 * moments.diagonal_terms / half_variances
        sd_ratios = np.sqrt(np.maximum(1 - diagonal_fractions, _MIN_OFF_DIAGONAL_FRACTION))
        excess = (self._scale_kernels @ self.score**2 - null_means) / sd_ratios
        scale_p_values = [
            compute_chi_square_mixture_tail(weights, statistic)
            for weights, statistic in zip(mixture_weights, null_means + excess, strict=True)
        ]

        p_value = combine_p_values_cauchy(np.array(scale_p_values), np.array(self.split.scale_weights))
        if self._uses_t_test:
            p_value = min(p_value, self._compute_t_test_bound(moments.t_test_sums, other_parts[-1, -1]))
        if random_effect_covariance is not None:
            leading_variance = covariance[-1, -1]
            dof = random_effect_dof * leading_variance / (random_effect_part[-1, -1] + 1e-12 * leading_variance)
            p_value = convert_normal_p_value_to_t(p_value, dof)
        return ScoreTestResult(p_value, float((excess / np.sqrt(2 * half_variances)).max()))

    def _project_covariance(self, covariance: np.ndarray | None) -> np.ndarray:
        """Transform a score `covariance` in the split's columns to that of z. None stands for zero."""
        if covariance is None:
            return np.zeros((len(self.score), len(self.score)))
        return self.projection.T @ covariance @ self.projection

    def _compute_mixture_weights(
        self, covariance: np.ndarray, deficit: np.ndarray, is_deficit_model_based: bool
    ) -> np.ndarray:
        """Compute the eigenvalues of the skewness-corrected `covariance` of z under each scale's kernel."""
        sqrt_kernels = np.sqrt(self._scale_kernels)
        scaling = sqrt_kernels[:, None] * sqrt_kernels[:, :, None]
        covariances = covariance * scaling
        deficits = deficit * scaling
        if is_deficit_model_based:
            covariances += _SKEWNESS_CORRECTION_FRACTION * deficits
        elif (np.linalg.norm(deficits, axis=(1, 2)) > _NEGLIGIBLE_DEFICIT * covariances.trace(axis1=1, axis2=2)).any():
            # An estimated skewness may not hold in every part of the data, so it may only raise the variance.
            covariances += _SKEWNESS_CORRECTION_FRACTION * compute_positive_part(deficits)
        return np.maximum(np.linalg.eigvalsh(covariances), 0.0)

    def _compute_t_test_bound(self, t_test_sums: np.ndarray, other_variance: float) -> float:
        """Compute a bound on the p-value from a t test of the leading direction, with that direction fitted.

        The null model's residuals grow with the effect, so where few units determine it the score statistic is bounded
        however large the effect is. The t statistic is not. `other_variance` is from pooled rows and random effects.
        """
        sandwich_variance, squared_information_sum, edf = t_test_sums
        squared_norm, noise_variance = self._leading_squared_norm, self._leading_fit_variance
        # Satterthwaite's degrees of freedom: about the number of units that determine the direction.
        effective_unit_count = squared_norm**2 / (squared_information_sum + 1e-300)
        dof = np.clip(effective_unit_count - self._units.centering_dof, 1.0, max(self.noise.row_count - edf, 1.0))
        score_variance = (
            max((sandwich_variance + other_variance) * self.noise.profile_inflation, noise_variance * squared_norm)
            + noise_variance * self._bias_covariance[-1, -1]
            + self._rounding_error * squared_norm
        )
        t_statistic = abs(self.score[-1]) / np.sqrt(score_variance)
        p_value = 2 * float(stdtr(dof, -t_statistic))
        return min(max(p_value * _T_TEST_BONFERRONI_FACTOR, MIN_P_VALUE), 1.0)


def _find_ridge_parameters(eigenvalues: np.ndarray, contrast_count: int) -> np.ndarray:
    """Find for each scale the a at which Σ w/(w + a) is nearest to its degrees of freedom, for the `eigenvalues` w.

    With many contrasts the scales are stretched until the last includes them all, as an analysis of variance does.
    """
    log_ridge_grid = np.log(eigenvalues[-1]) + np.linspace(6, np.log(_ALIASING_TOLERANCE), 60)
    dof_grid = (eigenvalues / (eigenvalues + np.exp(log_ridge_grid)[:, None])).sum(axis=1)
    target_dof = _SCALE_DOF * np.geomspace(1, max(contrast_count / _SCALE_DOF[-1], 1), len(_SCALE_DOF))
    return np.exp(np.interp(target_dof, dof_grid, log_ridge_grid))

"""The priors and marginal functions of a numeric predictor, adapted to the distribution of its values."""

from functools import cached_property, lru_cache

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.smoothing.priors import FIRST_SWEEP, NO_PARENT, CandidatePriors, LackOfFitPriors
from slopewise.terms.bases.roughness import build_roughness_candidates, compute_eigenfunction_factor
from slopewise.terms.bases.spaces import MAX_MARGINAL_FUNCTIONS, SplineSpace
from slopewise.terms.bases.warps import CandidateWarps, Warp, compute_matern92_covariance

# The length scales of the warped priors, in standard deviations, and their prior masses.
_LENGTH_SCALE_MASSES = {1.5: 0.55, 3.5: 0.25, 0.7: 0.2}
# Over a long tail, a polynomial in the unwarped predictor needs a length scale of several times its range.
_POLYNOMIAL_LENGTH_SCALE = 3.0
# The prior mass of that candidate.
_POLYNOMIAL_MASS = 0.05
# A predictor's log standard deviation is rounded to a multiple of 1 over this, so that predictors can share priors.
_LOG_SCALE_RESOLUTION = 4
# The prior mass of the roughness priors, against the warped priors: for a symmetric and for a skewed predictor.
_ROUGHNESS_PRIOR_MASS = (0.5, 0.02)
# The prior probability that the effect is exactly linear: for a symmetric and for a skewed predictor.
_LINEAR_MASS = (0.1, 0.02)
# A local feature that covers fewer distinct values than this cannot be distinguished from one or two outliers.
_MIN_VALUES_PER_FEATURE = 6.0
# The length scale of the prior whose eigenfunctions are the marginal functions of interactions.
_INTERACTION_LENGTH_SCALE = 2.0
# This fraction of the predictor's measure is uniform along the knots, so that sparse regions also constrain functions.
_UNIFORM_MEASURE_FRACTION = 0.02
# With fewer distinct values than this, lack of fit cannot be distinguished from a curve.
_MIN_LACK_OF_FIT_VALUES = 6


class DataAdaptedSpace:
    """A spline space together with a predictor's distinct values. A function is a column of B-spline coefficients."""

    def __init__(self, space: SplineSpace, data: DistinctValues) -> None:
        self.space = space
        self.data = data
        self._unit_values = (data.values - data.values[0]) / data.span
        # The values on [0, 1], with large gaps narrowed.
        self.positions = np.interp(self._unit_values, space.knots, space.gapless_knots)
        # Between weighting rows and weighting values, so that a point mass at zero does not set the scale.
        self.value_weights = np.sqrt(data.counts) / np.sqrt(data.counts).sum()

    @cached_property
    def warps(self) -> CandidateWarps:
        return CandidateWarps.from_positions(self.positions, self.value_weights, self.data.counts)

    @cached_property
    def _design(self) -> BlockSparseDesign:
        """The B-splines at the distinct values."""
        return self.space.build_design(self._unit_values)

    def _compute_weighted_gram(self, weights: np.ndarray) -> np.ndarray:
        """Compute Σ weights[v]·bᵥbᵥᵀ, where bᵥ holds the B-splines at the distinct value v."""
        unused_response = weights
        return self._design.scale_rows(np.sqrt(weights)).compute_gram(unused_response)[:-1, :-1]

    @cached_property
    def _covariance_factor(self) -> np.ndarray:
        """R, where ‖Rf‖² is the variance of the function f under the predictor's measure."""
        data_gram = self._compute_weighted_gram(self.value_weights)
        gram = (1 - _UNIFORM_MEASURE_FRACTION) * data_gram + _UNIFORM_MEASURE_FRACTION * self.space.gram
        return _compute_covariance_factor(gram)

    def _standardize_functions(self, functions: np.ndarray) -> np.ndarray:
        """Shift and scale each function to mean 0 and variance 1."""
        means = self._design.sum_weighted_rows(self.value_weights) @ functions
        return (functions - means) / np.linalg.norm(self._covariance_factor @ functions, axis=0)

    def sum_by_bspline(self, weights: np.ndarray) -> np.ndarray:
        """Compute Σ weights[v]·bᵥ over the distinct values v, scaled up for those that were not sampled."""
        return self._design.sum_weighted_rows(weights)[0] / self.data.sampling_fraction

    @cached_property
    def distinct_counts_by_coordinate(self) -> np.ndarray:
        """The number of distinct values in the part of the range that each coordinate covers."""
        return self.space.rebin_to_coordinates(self.sum_by_bspline(np.ones(len(self.positions))))

    @cached_property
    def candidates(self) -> CandidatePriors:
        """Stationary priors on each warp of the predictor, followed by the roughness priors."""
        space = self.space
        distinct_counts = self.distinct_counts_by_coordinate
        is_skewed = self.warps.is_skewed
        roughness = build_roughness_candidates(len(distinct_counts), space.order)
        local_variance = roughness.local_variance
        assert local_variance is not None
        min_value_count = min(_MIN_VALUES_PER_FEATURE, distinct_counts.sum() / 4)
        log_factors = -((min_value_count / (local_variance @ distinct_counts + 1e-3)) ** 3)
        if space.order:
            return roughness.shift_log_mass(log_factors)
        # Where knots are dense, a roughness prior has steep slopes. Its mass is divided by their relative mean square.
        widths = space.rebin_to_coordinates(np.gradient(self.warps.symmetrizing(space.bspline_centers)))
        mean_squared_slopes = local_variance @ (widths.mean() / widths) ** 2 / local_variance.sum(axis=1)
        log_factors += np.log(_ROUGHNESS_PRIOR_MASS[is_skewed] / np.maximum(mean_squared_slopes, 1))
        if is_skewed or not space.has_uniform_knots:
            candidates = _prepend_warped_candidates(roughness, space, self.warps, self._covariance_factor)
        else:  # the most common case, in which predictors share cached priors
            rounded_log_scale = round(_LOG_SCALE_RESOLUTION * np.log(self.warps.symmetrizing.scale))
            candidates = _build_uniform_knot_candidates(space, rounded_log_scale)
        warped_count = len(candidates.parent_indices) - len(log_factors)
        warped_log_factors = np.full(warped_count, np.log(1 - _ROUGHNESS_PRIOR_MASS[is_skewed]))
        return candidates.shift_log_mass(np.append(warped_log_factors, log_factors))

    @cached_property
    def marginal_functions(self) -> np.ndarray:
        """The functions that interactions multiply: the linear one, then a smooth prior's eigenfunctions.

        The eigenfunctions stay bounded in the tails. For a skewed predictor the first of them is a warped alternative
        to the linear function. Otherwise they are orthogonal to the linear function.
        """
        space = self.space
        metric = self._covariance_factor
        linear = self._standardize_functions(space.unpenalized_functions[:, -1:])
        interpolation = space.interpolation_matrix
        if not self.warps.is_skewed:
            interpolation = interpolation - linear @ ((metric @ linear).T @ metric @ interpolation)
        warped_points = self.warps.intermediate(space.collocation_points)
        covariance = compute_matern92_covariance(warped_points, _INTERACTION_LENGTH_SCALE)
        max_count = min(len(self.positions) - 2, MAX_MARGINAL_FUNCTIONS - 1)
        eigenfunctions = compute_eigenfunction_factor(covariance, metric, interpolation)[:max_count].T
        return np.hstack([linear, self._standardize_functions(eigenfunctions[:, : space.size - 2])])

    def compute_orthonormal_functions(self, function_count: int) -> np.ndarray:
        """Center and orthonormalize the space's `function_count` smoothest functions over the rows, in their order."""
        functions = self.space.orthonormal_functions[:, :function_count]
        row_fractions = self.data.counts / self.data.counts.sum()
        functions = functions - self._design.sum_weighted_rows(row_fractions) @ functions
        values = self._design.matvec(functions)
        covariance = values.T * row_fractions @ values + 1e-10 * np.eye(values.shape[1])
        return functions @ np.linalg.inv(np.linalg.cholesky(covariance)).T

    @cached_property
    def lack_of_fit(self) -> LackOfFitPriors | None:
        """The priors for a random error uᵥ at each distinct value v, or None if there are too few ties or values.

        Its least-squares fit in the splines is G⁺Σ nᵥbᵥuᵥ, where G = Σ nᵥbᵥbᵥᵀ. Only the covariance between different
        rows counts, since the error of a value with one row is ordinary noise.
        """
        counts = self.data.counts.astype(float)
        if not self.data.has_many_ties or len(counts) < _MIN_LACK_OF_FIT_VALUES:
            return None
        inverse_gram = np.linalg.pinv(self._compute_weighted_gram(counts), 1e-10, hermitian=True)
        row_pair_gram = self._compute_weighted_gram(counts * (counts - 1))
        factor = compute_eigenfunction_factor(row_pair_gram, self._covariance_factor, inverse_gram)
        candidates = CandidatePriors.from_factors([factor @ self.space.inverse_transform.T], [FIRST_SWEEP], [1.0], 0.5)
        return LackOfFitPriors(candidates, factor)


def _prepend_warped_candidates(
    roughness: CandidatePriors, space: SplineSpace, warps: CandidateWarps, variance_metric: np.ndarray
) -> CandidatePriors:
    """Return Matérn priors for each warp and length scale, followed by the `roughness` priors."""
    linear_basis = np.linalg.qr(variance_metric @ space.unpenalized_functions)[0]
    nonlinear_metric = variance_metric @ space.transform
    nonlinear_metric -= linear_basis @ (linear_basis.T @ nonlinear_metric)
    covariances, masses = [], []
    for warp, warp_mass in warps.masses.items():
        is_strong_warp = warp_mass < max(warps.masses.values())
        for length_scale, length_scale_mass in _LENGTH_SCALE_MASSES.items():
            if length_scale > 1 or not is_strong_warp:  # a strong warp needs no short length scale as well
                covariances.append(compute_matern92_covariance(warp(space.collocation_points), length_scale))
                masses.append(warp_mass * length_scale_mass)
    if warps.is_skewed:
        covariances.append(compute_matern92_covariance(space.collocation_points, _POLYNOMIAL_LENGTH_SCALE))
        masses.append(_POLYNOMIAL_MASS)
    values_to_coordinates = space.inverse_transform @ space.interpolation_matrix
    factors = [
        compute_eigenfunction_factor(covariance, nonlinear_metric, values_to_coordinates) for covariance in covariances
    ]
    parent_indices = [FIRST_SWEEP] + [NO_PARENT] * (len(factors) - 1)
    warped = CandidatePriors.from_factors(factors, parent_indices, masses, _LINEAR_MASS[warps.is_skewed])
    return warped.concatenate(roughness)


@lru_cache(maxsize=32)
def _build_uniform_knot_candidates(space: SplineSpace, rounded_log_scale: int) -> CandidatePriors:
    """Build the candidates of a symmetric predictor, which depend on the data only through its standard deviation."""
    linear_warp = Warp(origin=0.0, shift=np.inf, center=0.5, scale=np.exp(rounded_log_scale / _LOG_SCALE_RESOLUTION))
    warps = CandidateWarps(linear_warp, linear_warp, {linear_warp: 1.0})
    roughness = build_roughness_candidates(space.transform.shape[1], None)
    return _prepend_warped_candidates(roughness, space, warps, _compute_covariance_factor(space.gram))


def _compute_covariance_factor(gram: np.ndarray) -> np.ndarray:
    """Compute R, where ‖Rf‖² is the variance of the function f. `gram` holds the mean products of the B-splines."""
    cholesky_factor = np.linalg.cholesky(gram).T
    return cholesky_factor - cholesky_factor.sum(axis=1, keepdims=True) * gram.sum(axis=0)

"""The predictive distribution of a new response, estimated from the residuals.

A continuous residual is divided by the family's standard deviation and a fitted `NoiseScale`. A count is converted to
its randomized quantile residual under a negative binomial distribution. The quantiles of either are then tabulated in
a few bins of η.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import betainc, ndtr, ndtri
lazy from scipy.stats import nbinom

from slopewise.data.distinct import DistinctValues, select_evenly_by_rank
from slopewise.data.profile import hash_row_positions
from slopewise.data.rows import Chunk, ChunkCache, add_elementwise
from slopewise.families.family import Family
from slopewise.families.residual_histogram import ResidualHistogram
from slopewise.fitting.scale import NoiseScale, fit_noise_scale
from slopewise.fitting.training import TrainingData
from slopewise.models.surface import Surface
from slopewise.terms.smooth import COARSE_INTERVALS, COARSE_ORDER, Smooth
from slopewise.terms.term import MainEffect

# The quantile tables have an entry at the normal probability of each of these scores.
NORMAL_SCORES = np.linspace(-4, 4, 161)
# The bin count is limited so that each bin of η has at least this many rows.
_MIN_ROWS_PER_BIN = 60
# The limit on the number of bins of η.
_MAX_BINS = 12
# A bin's quantiles are shrunk toward the pooled quantiles, which have the weight of this many rows.
_SHRINKAGE_PRIOR_ROWS = 100
# The response's minimum is treated as a point mass if more than this fraction of the rows equal it.
_MIN_POINT_MASS_FRACTION = 0.02

type _ChunkFunction = Callable[[Chunk], np.ndarray]


@dataclass(frozen=True)
class PredictiveDistribution:
    """Quantiles of the standardized residuals, by bin of the exposure-adjusted η."""

    # The bins' centers. A row belongs to the bin with the nearest center.
    centers: np.ndarray
    # Each bin's quantiles at `NORMAL_SCORES`, of shape (bins, scores).
    quantiles: np.ndarray
    # For each bin: the point mass of a continuous response at `min_response`, or the overdispersion 1/size of counts.
    excess: np.ndarray
    # The scale of a continuous response's residuals. None for counts.
    scale: NoiseScale | None
    # The minimum of the response in the training data.
    min_response: float
    # The exponent in `_compute_exposure_adjusted_eta`.
    exposure_exponent: float = 0.0

    @classmethod
    def from_residuals(
        cls,
        surface: Surface,
        training: TrainingData,
        family: Family,
        dispersion_terms: Mapping[int, MainEffect],
        edf: float,
        exposure_exponent: float,
    ) -> PredictiveDistribution:
        profile, rows = training.profile, training.rows
        if profile.sample.exposure is None:
            exposure_exponent = 0.0
        get_eta = ChunkCache(lambda chunk: surface.link_scale_view.evaluate(chunk.x, {}).value)
        get_adjusted_eta = ChunkCache(
            lambda chunk: _compute_exposure_adjusted_eta(family, get_eta(chunk), chunk.exposures, exposure_exponent)
        )
        centers = _select_bin_centers(get_adjusted_eta(profile.sample), profile.row_count)
        get_bin_indices = ChunkCache(lambda chunk: _find_nearest_bin(centers, get_adjusted_eta(chunk)))
        min_response = float(profile.minimum[-1])
        # Training residuals are smaller than prediction errors, by about this factor.
        residual_inflation = (1 - min(edf / profile.row_count, 0.8)) ** -0.5

        def sum_by_bin(chunk: Chunk, *summands: np.ndarray) -> np.ndarray:
            bin_indices = get_bin_indices(chunk)
            return np.array([np.bincount(bin_indices, chunk.weights * summand, len(centers)) for summand in summands])

        def compute_mean(chunk: Chunk) -> np.ndarray:
            variance = surface.compute_posterior_variance(chunk.x)
            return family.clip_mean(surface.link.integrate_mean(get_eta(chunk), variance))

        if _is_count_response(training, family):

            def sum_overdispersion_moments(chunk: Chunk) -> np.ndarray:
                expected = compute_mean(chunk) * chunk.exposures
                return sum_by_bin(chunk, ((chunk.y - expected) * residual_inflation) ** 2 - expected, expected**2)

            excess_variance_sums, squared_mean_sums = rows.map_reduce(sum_overdispersion_moments)
            excess = np.maximum(excess_variance_sums / (squared_mean_sums + 1e-300), 1e-9)
            scale = None

            def standardize_residuals(chunk: Chunk) -> np.ndarray:
                expected = compute_mean(chunk) * chunk.exposures
                return _compute_randomized_quantile_residuals(chunk, expected, excess[get_bin_indices(chunk)])

        else:
            point_mass_weights, bin_weights = rows.map_reduce(
                lambda chunk: sum_by_bin(chunk, chunk.rate == min_response, np.ones(len(chunk)))
            )
            min_point_mass_fraction = max(_MIN_POINT_MASS_FRACTION, 2 / profile.row_count)
            has_point_mass = point_mass_weights.sum() > min_point_mass_fraction * bin_weights.sum()
            excess = point_mass_weights / np.maximum(bin_weights, 1e-300) if has_point_mass else np.zeros(len(centers))

            @ChunkCache
            def compute_pearson_residuals(chunk: Chunk) -> np.ndarray:
                mean = compute_mean(chunk)
                standard_deviation = _compute_standard_deviation(family, mean, chunk.exposures)
                return (chunk.rate - mean) * residual_inflation / standard_deviation

            def compute_centered_eta(chunk: Chunk) -> np.ndarray:
                return get_adjusted_eta(chunk) - surface.intercept

            scale = _fit_residual_scale(training, compute_centered_eta, compute_pearson_residuals, dispersion_terms)

            def standardize_residuals(chunk: Chunk) -> np.ndarray:
                return compute_pearson_residuals(chunk) / scale(chunk.x, compute_centered_eta(chunk))

        quantiles = _estimate_bin_quantiles(training, standardize_residuals, get_bin_indices, len(centers))
        return cls(centers, quantiles, excess, scale, min_response, exposure_exponent)

    def compute_continuous_interval(
        self,
        family: Family,
        x: np.ndarray,
        eta: np.ndarray,
        fitted: tuple[np.ndarray, np.ndarray, float],
        exposure: np.ndarray | float,
        level: float,
    ) -> np.ndarray:
        """Compute the prediction interval of a continuous response at each row of `x`, of shape (2, rows).

        `fitted` holds each row's mean, the variance of that estimate, and the surface's intercept.
        """
        assert self.scale is not None
        mean, mean_variance, intercept = fitted
        adjusted_eta = _compute_exposure_adjusted_eta(family, eta, exposure, self.exposure_exponent)
        family_sd = _compute_standard_deviation(family, family.clip_mean(mean), exposure)
        scale = self.scale(x, adjusted_eta - intercept) * family_sd

        def interpolate_residual_quantile(normal_score: float) -> np.ndarray:
            bin_quantiles = [np.interp(normal_score, NORMAL_SCORES, table) for table in self.quantiles]
            return np.interp(adjusted_eta, self.centers, bin_quantiles)

        def compute_predictive_quantile(probability: float) -> np.ndarray:
            """Combine the residuals' quantile with the mean's estimation error, in quadrature about the median."""
            normal_score = ndtri(probability)
            median = interpolate_residual_quantile(0)
            residual_distance = scale * (interpolate_residual_quantile(normal_score) - median)
            distance = np.sqrt(residual_distance**2 + normal_score**2 * mean_variance)
            return mean + scale * median + np.sign(probability - 0.5) * distance

        # The interval is one-sided if the point mass exceeds the lower tail and is plausible for the row.
        tail_probability = (1 - level) / 2
        point_mass_probability = np.interp(adjusted_eta, self.centers, self.excess)
        is_minimum_plausible = compute_predictive_quantile(tail_probability / 10) <= self.min_response
        interval = np.where(
            (point_mass_probability > tail_probability) & is_minimum_plausible,
            [np.full(len(x), self.min_response), compute_predictive_quantile(level)],
            [compute_predictive_quantile(tail_probability), compute_predictive_quantile(1 - tail_probability)],
        )
        lower_bound, upper_bound = family.mean_bounds
        if self.excess.any():
            lower_bound = max(lower_bound, self.min_response)
        return interval.clip(lower_bound, upper_bound)

    def compute_count_interval(
        self, eta: np.ndarray, mean: np.ndarray, mean_variance: np.ndarray, level: float
    ) -> np.ndarray:
        """Compute the integer prediction interval of each row's count, of shape (2, rows).

        The probability below the interval is at most (1 − level)/2, and the upper bound brings the coverage nearest to
        `level`. `mean_variance` is the variance of the estimated `mean`.
        """
        interval = np.empty((2, len(eta)))
        bin_indices = _find_nearest_bin(self.centers, eta)
        for k, residual_quantiles in enumerate(self.quantiles):
            in_bin = bin_indices == k
            overdispersion = self.excess[k] + mean_variance[in_bin] / mean[in_bin] ** 2
            interval[:, in_bin] = _compute_calibrated_count_interval(
                mean[in_bin], overdispersion, residual_quantiles, level
            )
        return interval


def _is_count_response(training: TrainingData, family: Family) -> bool:
    """Return whether `family` is for unbounded counts and every response value is an integer."""
    if not family.response_resolution or family.mean_bounds[1] <= 1:
        return False
    return not training.rows.map_reduce(lambda chunk: np.any(chunk.y % 1))


def _select_bin_centers(sample_eta: np.ndarray, row_count: int) -> np.ndarray:
    """Select the bins' centers at equally spaced quantiles of `sample_eta`."""
    bin_count = int(np.clip(min(row_count // _MIN_ROWS_PER_BIN, row_count ** (1 / 3) / 2), 1, _MAX_BINS))
    ranks = ((np.arange(bin_count) + 0.5) / bin_count * len(sample_eta)).astype(int)
    return np.unique(np.sort(sample_eta)[ranks])


def _fit_residual_scale(
    training: TrainingData,
    compute_centered_eta: _ChunkFunction,
    compute_residuals: _ChunkFunction,
    dispersion_terms: Mapping[int, MainEffect],
) -> NoiseScale:
    """Fit the residuals' scale on `dispersion_terms` and a smooth of η.

    The smooth is omitted if η has few values, or if the only predictor already has a dispersion term.
    """
    sample = training.profile.sample
    eta_values = np.unique(compute_centered_eta(sample))
    if len(eta_values) > COARSE_INTERVALS and (len(training.varying_columns) > 1 or not dispersion_terms):
        eta_data = DistinctValues.from_array(select_evenly_by_rank(eta_values, 100)).deduplicated
        eta_term = Smooth.from_data(eta_data, COARSE_INTERVALS, COARSE_ORDER)
        dispersion_terms = {**dispersion_terms, len(training.columns): eta_term}
    min_scale = 1e-9 * np.abs(compute_residuals(sample)).max() + 1e-150
    return fit_noise_scale(
        training.rows, compute_centered_eta, compute_residuals, dispersion_terms, training.initial_noise, min_scale
    )


def _estimate_bin_quantiles(
    training: TrainingData, compute_residuals: _ChunkFunction, get_bin_indices: _ChunkFunction, bin_count: int
) -> np.ndarray:
    """Estimate the residuals' quantiles at `NORMAL_SCORES` in each bin, shrunk toward the pooled quantiles."""
    profile = training.profile

    def compute_bin_histograms(chunk: Chunk) -> list[np.ndarray]:
        residuals = compute_residuals(chunk)
        weights = chunk.weights * profile.row_count / profile.total_weight
        return [
            ResidualHistogram.from_residuals(residuals, weights * (get_bin_indices(chunk) == k)).weights
            for k in range(bin_count)
        ]

    histograms = training.rows.map_reduce(compute_bin_histograms, add_elementwise)
    pooled = _tabulate_quantiles(ResidualHistogram(np.sum(histograms, axis=0)))
    by_bin = np.array(
        [_tabulate_quantiles(ResidualHistogram(weights)) if weights.any() else pooled for weights in histograms]
    )
    row_counts = np.sum(histograms, axis=1)[:, None]
    return pooled + (by_bin - pooled) * row_counts / (row_counts + _SHRINKAGE_PRIOR_ROWS)


def _compute_calibrated_count_interval(
    mean: np.ndarray, overdispersion: np.ndarray, residual_quantiles: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute negative binomial intervals, with probabilities recalibrated by the observed `residual_quantiles`."""

    def compute_quantile(probability: np.ndarray | float) -> np.ndarray:
        nominal = ndtr(np.interp(ndtri(probability), NORMAL_SCORES, residual_quantiles)).clip(1e-12, 1 - 1e-12)
        return nbinom.ppf(nominal, 1 / overdispersion, 1 / (1 + overdispersion * mean))

    def compute_cdf(count: np.ndarray) -> np.ndarray:
        nominal = _compute_negative_binomial_cdf(count, mean, overdispersion)
        return ndtr(np.interp(ndtri(nominal), residual_quantiles, NORMAL_SCORES))

    lower = compute_quantile((1 - level) / 2)
    upper_probability = np.minimum(level + compute_cdf(lower - 1), 1 - 1e-9)
    upper = compute_quantile(upper_probability)
    is_previous_nearer = upper_probability - compute_cdf(upper - 1) < compute_cdf(upper) - upper_probability
    return lower, np.maximum(upper - is_previous_nearer, lower)


def _compute_exposure_adjusted_eta(
    family: Family, eta: np.ndarray, exposure: np.ndarray | float, exponent: float
) -> np.ndarray:
    """Compute link(mean·exposure^exponent): the η of a row of unit exposure whose distribution has the same shape."""
    return family.link(family.clip_mean(family.link.compute_mean(eta)) * exposure**exponent) if exponent else eta


def _find_nearest_bin(centers: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return np.searchsorted((centers[1:] + centers[:-1]) / 2, eta)


def _compute_standard_deviation(family: Family, mean: np.ndarray, exposure: np.ndarray | float) -> np.ndarray:
    """Compute the standard deviation of a rate at unit dispersion."""
    return np.sqrt(family.compute_variance(mean) / exposure) + 1e-150


def _compute_negative_binomial_cdf(count: np.ndarray, mean: np.ndarray, overdispersion: np.ndarray) -> np.ndarray:
    """Compute P(Y ≤ count), where Var(Y) = mean + overdispersion·mean²."""
    cdf = betainc(1 / overdispersion, np.maximum(count, 0) + 1, 1 / (1 + overdispersion * mean))
    return np.where(count < 0, 0.0, cdf)


def _compute_randomized_quantile_residuals(chunk: Chunk, mean: np.ndarray, overdispersion: np.ndarray) -> np.ndarray:
    """Compute Φ⁻¹(u) for u between the negative binomial F(y − 1) and F(y), drawn by hashing the row's position."""
    lower = _compute_negative_binomial_cdf(chunk.y - 1, mean, overdispersion)
    upper = _compute_negative_binomial_cdf(chunk.y, mean, overdispersion)
    return ndtri((lower + hash_row_positions(chunk.position) * (upper - lower)).clip(1e-12, 1 - 1e-12))


def _tabulate_quantiles(histogram: ResidualHistogram) -> np.ndarray:
    """Compute the predictive quantiles at `NORMAL_SCORES` from a `histogram` of m residuals.

    The k-th smallest residual exceeds a new one with probability k/(m + 1). Beyond the extreme residuals, the
    quantiles are extrapolated linearly in the normal score.
    """
    row_count = max(histogram.weights.sum(), 2.0)
    min_score = ndtri(1 / (row_count + 1))
    clipped_scores = NORMAL_SCORES.clip(min_score, -min_score)
    quantiles = histogram.compute_quantiles((ndtr(clipped_scores) * (row_count + 1) - 0.5) / row_count)
    deviations = quantiles - quantiles[len(quantiles) // 2]
    return quantiles + (NORMAL_SCORES - clipped_scores) * deviations / np.where(clipped_scores, clipped_scores, 1.0)

"""Per-row results: predictions with intervals, term contributions and residuals."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from slopewise.compiled import limit_blas_to_one_thread
from slopewise.data.frames import convert_single_column
from slopewise.data.rows import Chunk, ChunkCache, ChunkedRows
from slopewise.errors import InputError, format_quoted_list
from slopewise.estimands.averaging import Population, compute_derivative_sums, read_new_rows
from slopewise.families import get_family
from slopewise.models.extrapolation import UnseenLevelBasis
from slopewise.models.model import Model
from slopewise.models.surface import Surface
from slopewise.results.prediction import Prediction
from slopewise.results.text import format_column_name
from slopewise.terms.anova import AnovaBasis
lazy from slopewise.results.frames import ResultFrame

_RESIDUAL_KINDS = "response", "pearson", "deviance"


def make_unseen_level_view(model: Model, surface: Surface) -> Surface:
    """Return a view of `surface` that evaluates an unseen level of a categorical term as an average of known levels."""
    description = model.description
    known_levels = {j: levels for j, levels in description.known_levels.items() if j not in description.group_indices}
    basis = UnseenLevelBasis(surface.basis, known_levels, description.parents, description.separated_levels)
    return surface.make_view(basis=basis)


def clip_to_response_range(model: Model, mean: np.ndarray) -> np.ndarray:
    """Clip `mean` to the family's range, which some links do not respect. An undefined mean becomes NaN."""
    mean = np.where(model.main_surface.link.find_undefined_means(mean), np.nan, mean)
    family = get_family(model.description.family)
    return mean if family.mean_bounds[0] == -np.inf else mean.clip(*family.mean_bounds)


@limit_blas_to_one_thread()
def evaluate_per_row(rows: ChunkedRows, row_count: int, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply `function` to each chunk's predictors. The result has `row_count` entries, NaN for incomplete rows."""
    return rows.map_rows(lambda chunk: function(chunk.x), row_count)


def resolve_evaluation_rows(model: Model, at: Any) -> tuple[ChunkedRows, int, Any]:
    """Return the complete rows, the input row count and the index of `at`, or of the training data if it is None."""
    if at is None:
        return model.training.rows, model.training.input_row_count, model.training.index
    return read_new_rows(model, at, allow_new_levels=True)


def compute_prediction_intervals(model: Model, at: Any, level: float, exposure: Any) -> Prediction:
    """Compute each row's fitted mean with its confidence interval, and the prediction interval of its response."""
    description = model.description
    family = replace(get_family(description.family), link=model.main_surface.link)
    if exposure is not None and "exposure" not in description.fit_arguments:
        raise InputError("The model was fitted without an exposure. Leave it out here too.")
    surface = make_unseen_level_view(model, model.main_surface)
    rows, row_count, index = resolve_evaluation_rows(model, at)
    distribution = model.predictive_distribution if description.has_predictive_distribution else None
    given_exposures = None if exposure is None else _validate_exposures(exposure, row_count)
    link_surface = surface.link_scale_view
    _ = link_surface.uncertainty  # compute the cached covariance once, before the parallel pass
    is_extrapolated = model.extrapolation_predicate
    has_response_scale = description.target.has_response_scale

    def predict_chunk(chunk: Chunk) -> np.ndarray:
        """Stack the mean, its confidence interval, the prediction interval and the extrapolation flag."""
        eta, mean, confidence_interval, variance = _estimate_row_means(surface, link_surface, chunk.x, level)
        exposures = chunk.exposures if given_exposures is None else given_exposures.take(chunk.position, mode="clip")
        if not has_response_scale:
            response_interval = np.full((2, len(eta)), np.nan)
        elif distribution is None:  # a binary outcome is excluded only if its probability is below 1 − level
            response_interval = np.array([mean > level, mean >= 1 - level])
        elif distribution.scale is None:
            expected_counts = family.clip_mean(mean) * exposures
            count_interval = distribution.compute_count_interval(eta, expected_counts, variance * exposures**2, level)
            response_interval = count_interval / exposures
        else:
            response_interval = distribution.compute_continuous_interval(
                family, chunk.x, eta, (mean, variance, surface.intercept), exposures, level
            )
        values = np.vstack([np.clip([mean, *confidence_interval], *family.mean_bounds), response_interval])
        values = np.where(surface.link.find_undefined_means(mean), np.nan, values)
        return np.vstack([values, is_extrapolated(chunk.x)])

    cached_predictions = ChunkCache(predict_chunk)

    def collect_output(output_index: int) -> np.ndarray:
        return rows.map_rows(lambda chunk: cached_predictions(chunk)[output_index], row_count)

    estimate, lower, upper, new_lower, new_upper, extrapolated = map(collect_output, range(6))
    return Prediction(
        description.response, level, index, estimate, lower, upper, new_lower, new_upper, extrapolated == 1
    )


def _validate_exposures(exposure: Any, row_count: int) -> np.ndarray:
    """Convert the `exposure` parameter to positive numbers: one per row, or a single one for all rows."""
    if np.ndim(exposure) == 0:
        exposures = np.ones(1) * exposure
    else:
        exposures = convert_single_column(exposure, "exposure", row_count).to_matrix()[:, 0]
    if not np.all(exposures > 0):
        raise InputError("An exposure must be above zero in every row. Correct it, or leave out those rows.")
    return exposures


def _estimate_row_means(
    surface: Surface, link_surface: Surface, x: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return η, the mean, its confidence interval of shape (2, len(x)), and the variance of each row's true mean.

    The effects of a new group level count in that variance, but not in the confidence interval: there the mean is
    integrated over them, or they are taken as zero.
    """
    link = surface.link
    eta = link_surface.evaluate(x, {}).value
    eta_variance = link_surface.compute_pointwise_variance(x, {})
    mean = surface.evaluate(x, {}).value
    mean_derivative = link.compute_mean(eta, 1)
    eta_margin = link_surface.compute_critical_values(x, {}, level) * eta_variance**0.5

    integrated_variances, other_variances = [], []
    for effects in surface.groups:
        new_level_variance = effects.compute_new_level_variance(x)
        if effects.integrated and not effects.grouping.is_fixed:
            integrated_variances.append(new_level_variance)
        else:
            other_variances.append(new_level_variance)
    integrated_variance = np.sum(integrated_variances, axis=0) if integrated_variances else None

    if link.is_increasing:
        lower = link.integrate_mean(eta - eta_margin, integrated_variance)
        upper = link.integrate_mean(eta + eta_margin, integrated_variance)
    else:
        lower, upper = link.compute_mean_interval(mean, -mean_derivative * eta_margin)
    confidence_interval = np.array([np.minimum(lower, mean), np.maximum(upper, mean)])

    variance = mean_derivative**2 * (eta_variance + sum(other_variances))
    if integrated_variance is not None:
        variance += link.compute_variance_of_mean(eta, integrated_variance)
    return eta, mean, confidence_interval, variance


def compute_term_contributions(model: Model, at: Any) -> ResultFrame:
    """Decompose each row's linear predictor into a constant and one column per term, centered on the training rows."""
    surface = model.main_surface.link_scale_view
    description = model.description
    basis = surface.basis
    if not isinstance(basis, AnovaBasis):
        raise InputError("Only a SplineANOVA is a sum of separate terms. For this model, use shares() or derivative.")
    training_sums = compute_derivative_sums(Population(model), surface, {})[0]
    # The main effects of a spatial term's coordinates are reported as part of that term.
    reported_terms = {
        variables: next((pair for pair in description.spatial_pairs if set(variables) <= set(pair)), variables)
        for variables in basis.predictor_terms
    }
    terms = list(dict.fromkeys([*reported_terms.values(), *((j,) for j in description.group_indices)]))
    term_coefficients = np.zeros((basis.size, len(terms)))
    for variables, reported_term in reported_terms.items():
        columns = basis.column_slices[variables]
        term_coefficients[columns, terms.index(reported_term)] = surface.coefficients[columns]
    term_means = training_sums[:-2] @ term_coefficients / training_sums[-1]
    constant = surface.compute_mean_intercept(()) + training_sums[:-2] @ surface.coefficients / training_sums[-1]
    extended_basis = make_unseen_level_view(model, surface).basis
    rows, row_count, index = resolve_evaluation_rows(model, at)

    def decompose_chunk(chunk: Chunk) -> list[tuple[np.ndarray, np.ndarray]]:
        values = extended_basis.build_design(chunk.x, {}).matvec(term_coefficients) - term_means
        for j, lack_of_fit in surface.lack_of_fit_effects.items():
            values[:, terms.index((j,))] += lack_of_fit(chunk.x[:, j]) - lack_of_fit.mean
        for effects in surface.groups:
            group_contributions = effects.get_intercepts(chunk.x) + effects.evaluate_curves(chunk.x, {})
            values[:, terms.index((effects.grouping.column,))] += group_contributions
        return [(chunk.position, np.column_stack([np.full(len(chunk), constant), values]))]

    table = np.full((row_count, 1 + len(terms)), np.nan)
    for row_indices, values in rows.map_reduce(decompose_chunk) or ():
        table[row_indices] = values
    names = description.names
    term_names = [
        " x ".join(format_column_name(names[j]) for j in term) if len(term) > 1 else names[term[0]] for term in terms
    ]
    return ResultFrame(table, index, ["(constant)", *term_names])


def compute_residuals(model: Model, kind: str) -> np.ndarray:
    """Compute each training row's "response", "pearson" or "deviance" residual, NaN for a dropped row."""
    if kind not in _RESIDUAL_KINDS:
        raise InputError(f"There are no {kind!r} residuals. Choose from {format_quoted_list(_RESIDUAL_KINDS)}.")
    training = model.training
    family = model.family
    link_surface = model.main_surface.link_scale_view

    def compute_chunk_residuals(chunk: Chunk) -> np.ndarray:
        eta = link_surface.evaluate(chunk.x, {}).value
        intercept_variance = model.main_surface.compute_posterior_variance(chunk.x)
        mean = family.clip_mean(family.link.integrate_mean(eta, intercept_variance))
        observed, expected, variance = family.compute_observed_and_expected(mean, chunk)
        if kind == "deviance":
            return np.sign(observed - expected) * np.sqrt(np.maximum(family.compute_deviance(mean, chunk), 0.0))
        return (observed - expected) / (np.sqrt(variance) if kind == "pearson" else 1.0)

    return training.rows.map_rows(compute_chunk_residuals, training.input_row_count)

"""Initialize, estimate and detect the working correlation of clustered or serially correlated errors."""

from dataclasses import replace
from functools import partial

import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.errors import InputError
from slopewise.fitting.fit import Fit, PortableFit
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.linear_predictor import LinearPredictor
from slopewise.fitting.training import TrainingData
from slopewise.fitting.working_correlation import GroupedMatrix, WorkingCorrelation, WorkingIndependence
from slopewise.fitting.working_model import WorkingModel
from slopewise.smoothing.penalized_least_squares import compute_log_evidence

# The two parameters of the correlation are well estimated from this many chunks.
_SAMPLED_CHUNK_COUNT = 8
_MIN_UNIT_COUNT = 3
# A series that is not whitened is divided into at least this many blocks.
_MIN_BLOCK_COUNT = 8
# With fewer times than this, serial correlation cannot be distinguished from a curve along time.
_MIN_TIME_COUNT = 20
# A trend can pass for correlation and the reverse, so the estimates start from strong correlation and decrease.
_INITIAL_AR1_COEFFICIENT, _INITIAL_INTRACLASS_CORRELATION = 0.7, 0.5
# The changes that are too small to refit for: in the AR(1) coefficient, and in the log of a group's variance inflation.
_AR1_TOLERANCE, _LOG_INFLATION_TOLERANCE = 0.02, 0.1
# The log Bayes factor by which unstated serial correlation must beat independence.
_MIN_LOG_BAYES_FACTOR = 2.0
# The lag-one correlation of the residuals' signs that shows serial correlation throughout the series.
_MIN_SIGN_CORRELATION = 0.1
# A series must be this many correlation times 1/(1 − ρ) long, or only its two ends determine its intercept.
_MIN_CORRELATION_TIMES = 10
# Whitening amplifies the noise in fitted weights, which then biases the intercept. So if the weights depend on the
# mean, the series must also be this many correlation times long for each degree of freedom.
_MIN_CORRELATION_TIMES_PER_DOF = 4


def initialize_correlation(rows: ChunkedRows, whitened: bool = True) -> WorkingCorrelation:
    """Return the initial working correlation of `rows`, which are sorted by cluster and time.

    If the rows are not `whitened`, blocks of time must be longer to be independent.
    """

    def count_structure(chunk: Chunk) -> np.ndarray:
        unit_count = len(WorkingCorrelation().find_unit_starts(chunk))
        tied_row_count = len(GroupedMatrix.from_matrix(chunk.y[:, None], chunk).deviations)
        return np.array([unit_count, tied_row_count, chunk.cluster is not None, chunk.time is not None])

    unit_count, has_ties, has_clusters, has_time = rows.map_reduce(count_structure).tolist()
    if unit_count < _MIN_UNIT_COUNT:
        name = "clusters" if has_clusters else "time"
        raise InputError(
            f"{name} takes {unit_count} value(s), and at least {_MIN_UNIT_COUNT} are needed. Leave it out."
        )
    if not whitened:
        block_length = max(1, round(min(1.5 * unit_count**0.5, unit_count / _MIN_BLOCK_COUNT)))
        return WorkingIndependence(block_length=1 if has_clusters else block_length)
    return WorkingCorrelation(
        intraclass_correlation=_INITIAL_INTRACLASS_CORRELATION if has_ties else 1.0,
        ar1_coefficient=_INITIAL_AR1_COEFFICIENT if has_time else 0.0,
        block_length=max(1, round(unit_count ** (1 / 3) * min(unit_count / 100, 1))),
    )


def compute_group_design_effect(
    rows: ChunkedRows, working_model: WorkingModel, linear_predictor: LinearPredictor | None
) -> float:
    """Compute the ratio, at least 1, of the whitened residuals' mean square between groups to the overall one.

    It is 1 if the working model holds. Exact copies of rows have no variation within groups, so only groups count.
    """
    correlation = working_model.correlation
    if correlation is None:
        return 1.0

    def sum_squares(chunk: Chunk) -> np.ndarray:
        fitted = linear_predictor.evaluate(chunk) if linear_predictor else np.zeros(len(chunk))
        residuals = working_model.compute_weighted_residuals(chunk, fitted)
        groups = GroupedMatrix.from_matrix(correlation.whiten(residuals[:, None], chunk), chunk)
        between = groups.sizes @ groups.means[:, 0] ** 2
        return np.array([between, np.sum(groups.deviations**2), len(groups.sizes), len(chunk)])

    between, within, group_count, row_count = rows.map_reduce(sum_squares)
    return max(float(between / group_count / ((between + within + 1e-300) / row_count)), 1.0)


def update_working_correlation(fit: Fit) -> WorkingCorrelation | None:
    """Estimate the working correlation under the fit's smoothing. Return None if it is within tolerance."""
    old = fit.working_model.correlation
    if old is None or not old.is_whitening:
        return None
    grouped_chunks = fit.map_reduce(_group_weighted_problem, rows=fit.rows.subsample_chunks(_SAMPLED_CHUNK_COUNT))
    row_count = sum(int(groups.sizes.sum()) for groups in grouped_chunks)
    group_count = sum(len(groups.sizes) for groups in grouped_chunks)
    noise = replace(fit.noise, row_count=row_count, design_effect=1.0)
    new = old.estimate_parameters(
        grouped_chunks, lambda gram: compute_log_evidence(gram, fit.solution.precision, noise)
    )
    new = replace(new, ar1_coefficient=min(new.ar1_coefficient, _compute_max_ar1_coefficient(fit, group_count)))
    inflation_ratio = _compute_variance_inflation(new, row_count / group_count)
    inflation_ratio /= _compute_variance_inflation(old, row_count / group_count)
    ar1_change = abs(new.ar1_coefficient - old.ar1_coefficient)
    return None if ar1_change < _AR1_TOLERANCE and abs(np.log(inflation_ratio)) < _LOG_INFLATION_TOLERANCE else new


def _group_weighted_problem(fit: PortableFit, chunk: Chunk) -> list[GroupedMatrix]:
    """Return the weighted [design, working response], in the solution's directions, by cluster and time."""
    design = fit.basis.build_design(chunk.x, {})
    design, response = fit.working_model.apply_working_weights(chunk, design, fit.linear_predictor.evaluate(chunk))
    return [GroupedMatrix.from_matrix(np.column_stack([design.matvec(fit.solution.directions), response]), chunk)]


def _compute_max_ar1_coefficient(fit: Fit, time_count: int) -> float:
    """Compute the largest AR(1) coefficient under which the fit's intercept is still well determined."""
    family = fit.working_model.family
    if family.is_least_squares:  # the likelihood itself restrains the estimate, as a working response's does not
        return 1.0
    limit = max(1 - _MIN_CORRELATION_TIMES / time_count, _INITIAL_AR1_COEFFICIENT)
    if family.has_constant_weights:
        return limit
    return min(limit, max(1 - _MIN_CORRELATION_TIMES_PER_DOF * fit.solution.edf / fit.noise.row_count, 0.0))


def _compute_variance_inflation(correlation: WorkingCorrelation, group_size: float) -> float:
    """Compute the ratio of a group mean's variance to the part that is independent between its rows."""
    return 1 + group_size * correlation.intraclass_correlation / (1 + 1e-9 - correlation.intraclass_correlation)


def detect_time_column(training: TrainingData) -> int | None:
    """Return the index of the predictor that is a date or, if none is, evenly spaced or monotone in the rows' order."""
    profile = training.profile
    candidates = {
        index: values
        for index, values in training.distinct_values.items()
        if len(values) >= _MIN_TIME_COUNT and not training.columns[index].season
    }
    dates = [index for index in candidates if training.columns[index].kind == "date"]
    sequences = [
        index
        for index, values in candidates.items()
        if _is_evenly_spaced(values) or profile.is_nondecreasing[index] or profile.is_nonincreasing[index]
    ]
    return max(dates or sequences, key=lambda index: len(candidates[index]), default=None)


def _is_evenly_spaced(distinct: DistinctValues) -> bool:
    steps = np.diff(distinct.values)
    return distinct.counts.max() == 1 and np.ptp(steps) < 0.2 * steps.mean()


def _assign_time(predictor_index: int, sign: float, chunk: Chunk) -> Chunk:
    return replace(chunk, time=sign * chunk.x[:, predictor_index])


def screen_serial_correlation(
    fit: Fit, training: TrainingData, time_index: int, uses_signs: bool
) -> ChunkedRows | None:
    """Return the rows sorted by predictor `time_index` if the residuals may be correlated along it, and else None.

    With `uses_signs`, the residuals' signs must show it, as they do not for a local lack of fit.
    """
    direction = -1.0 if training.profile.is_nonincreasing[time_index] else 1.0
    rows = training.rows.add_transform(partial(_assign_time, time_index, direction))
    rows = rows.sort_by_cluster_and_time().materialize_transforms()

    def sum_lag_products(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        residuals = fit.working_model.compute_weighted_residuals(chunk, fit.smooth_predictor.evaluate(chunk))
        series = GroupedMatrix.from_matrix(residuals[:, None], chunk).means[:, 0]
        if uses_signs:
            series = np.sign(series - np.median(series))
        return np.array([series[1:] @ series[:-1], series @ series + 1e-300, len(series)])

    sampled_rows = rows.subsample_chunks(_SAMPLED_CHUNK_COUNT)
    lag_product, sum_of_squares, time_count = fit.map_reduce(sum_lag_products, rows=sampled_rows)
    # A smooth along time lowers the lag-one correlation by about 2/n for each of its degrees of freedom.
    edf = fit.priors[time_index,].edf if (time_index,) in fit.priors else 0.0
    sampling_interval = max(len(rows.readers) * rows.chunk_size_multiplier / _SAMPLED_CHUNK_COUNT, 1)
    null_correlation = _MIN_SIGN_CORRELATION if uses_signs else -2 * (edf + 2) / time_count / sampling_interval
    return None if fit.is_exact or lag_product / sum_of_squares < null_correlation + 1.7 / time_count**0.5 else rows


def has_serial_correlation(correlated: Fit, independent: Fit) -> bool:
    """Return whether the fit with an AR(1) working correlation is clearly better than the one without."""
    correlation, rows = correlated.working_model.correlation, correlated.rows
    assert correlation is not None
    if not correlated.working_model.family.is_least_squares:
        # The two working responses differ, so their marginal likelihoods cannot be compared.
        time_count = correlation.count_units(rows) * correlation.block_length
        return correlation.intraclass_correlation * correlation.ar1_coefficient > 2.5 / time_count**0.5
    log_jacobian = rows.map_reduce(
        lambda chunk: correlation.compute_log_jacobian([GroupedMatrix.from_matrix(chunk.y[:, None], chunk)])
    )
    # The null model gets the same weights and outlier bounds.
    null_model = replace(correlated.working_model, correlation=None)
    null_fit = fit_irls(independent.basis, null_model, rows, correlated.noise, independent)
    log_evidence = correlated.solution.log_evidence + log_jacobian / correlated.noise.design_effect
    return correlation.ar1_coefficient > 0 and log_evidence - null_fit.solution.log_evidence > _MIN_LOG_BAYES_FACTOR

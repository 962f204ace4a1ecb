"""The summary's notes on how a spline model was fitted."""

from collections.abc import Iterable

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.fitting.selected_model import SelectedModel
from slopewise.fitting.training import TrainingData
from slopewise.fitting.variance_weights import PrecisionWeights
from slopewise.models.collinearity import find_collinear_predictor_sets
from slopewise.models.criteria import suggest_family
from slopewise.models.description import DataDescription
from slopewise.models.surface import Surface
from slopewise.models.targets import get_target
from slopewise.results.text import format_column_name, join_truncated

# Standardized columns are nearly collinear if a combination has a variance below this: for two, a correlation of 0.97.
_NEAR_COLLINEARITY_TOLERANCE = 0.03
# A linear coefficient with a posterior variance above this is not bounded by the data, which indicates separation.
_MIN_SEPARATION_VARIANCE = 4.5
# Separation is reported only if the range of the fitted η also exceeds this.
_MIN_SEPARATION_ETA_RANGE = 5.0


def format_spline_notes(
    selection: SelectedModel, training: TrainingData, description: DataDescription, surface: Surface
) -> list[str]:
    """Return the notes that apply to the fit in `selection`, in the order in which they are printed."""
    fit = selection.fit
    notes = [
        *_describe_selected_link(training, description, surface),
        *_describe_triples(fit, description),
        *_describe_event_counts(training),
        *_describe_frequency_weights(training),
        *_describe_near_collinearity(fit, description),
        *_describe_separation(fit, training, description, surface),
        *_describe_incidental_bias(training),
        *_describe_heteroscedasticity(fit, description),
        *_describe_lack_of_fit(fit, description),
        *_describe_error_correlation(selection, training, description),
    ]
    if parameter_note := fit.working_model.family.format_parameter_note():
        notes.append(parameter_note)
    if surface.link.is_identity and (family_name := suggest_family(surface, training)):
        notes.append(f"The response is skewed and never negative: the {family_name} family would likely fit it better.")
    return notes + _describe_dispersion(fit, training)


def _join_predictor_names(description: DataDescription, indices: Iterable[int], conjunction: str = "and") -> str:
    return join_truncated((format_column_name(description.names[j]) for j in indices), conjunction)


def _describe_selected_link(training: TrainingData, description: DataDescription, surface: Surface) -> list[str]:
    """Return a note if the estimates come from a fit with the log link that the evidence selected."""
    if surface.link.is_identity or not training.family.link.is_identity:
        return []
    return [
        f"The effects multiply, so the model has a log link (the identity link adds them). Slopes are steeper where "
        f"{description.response} is high, which the tests count as interaction."
    ]


def _describe_triples(fit: Fit, description: DataDescription) -> list[str]:
    """Return a note on the three-way interactions that have evidence, since the table of tests lists only pairs."""
    triples = [key for key, prior in fit.priors.items() if len(key) == 3 and prior.log_evidence > 0]
    labels = [" x ".join(format_column_name(description.names[j]) for j in triple) for triple in triples]
    return [f"Three predictors interact in {join_truncated(labels)}."] if labels else []


def _describe_event_counts(training: TrainingData) -> list[str]:
    """Return a note with a survival model's event count, and the code that was read as the event."""
    if training.event_code is None:
        return []
    event_count = training.rows.map_reduce(lambda chunk: np.count_nonzero(chunk.event == 1))
    censored_count = training.profile.row_count - event_count
    code = "2" if training.event_code == 2 else "1 or True"
    return [f"There are {event_count:,} events, where event is {code}, and {censored_count:,} censored times."]


def _describe_frequency_weights(training: TrainingData) -> list[str]:
    """Return a note if the sample weights appear to be the cell counts of a contingency table."""
    if not training.has_frequency_weights:
        return []
    binomial_remedy = ""
    if training.event is not None:
        binomial_remedy = ", or give each cell's successes as the response and its total as the exposure"
    return [
        f"Only the weights' relative sizes count, so intervals rest on {training.profile.row_count:,} rows. "
        f"If the weights are frequencies, repeat each row that many times{binomial_remedy}."
    ]


def _describe_near_collinearity(fit: Fit, description: DataDescription) -> list[str]:
    """Return a note for each set of nearly collinear predictors, unless some are exactly collinear."""
    if description.collinear_sets:
        return []
    return [
        f"{_join_predictor_names(description, collinear_set)} nearly follow from each other, so their separate slopes "
        "and shares rest on little data. Consider leaving some out."
        for collinear_set in find_collinear_predictor_sets(fit, _NEAR_COLLINEARITY_TOLERANCE)
        # Cluster effects are meant to absorb all between-cluster variation, so collinearity with them is expected.
        if set(collinear_set).isdisjoint(description.cluster_confounded)
    ]


def _describe_separation(fit: Fit, training: TrainingData, description: DataDescription, surface: Surface) -> list[str]:
    """Return a note on the predictors whose linear coefficients the data do not bound."""
    if not fit.working_model.family.has_event_count_weights:
        return []
    eta = surface.link_scale_view.evaluate(training.profile.sample.x, {}).value
    if not np.ptp(eta) > _MIN_SEPARATION_ETA_RANGE:
        return []
    term_of_coefficient = [
        variables
        for variables, term in fit.basis.predictor_terms.items()
        for _ in range(term.unpenalized_functions.shape[1])
    ]
    variances = np.sum(fit.solution.covariance_factor**2, axis=1)[1:]
    unbounded = {
        variables[0]
        for variables, variance in zip(term_of_coefficient, variances, strict=False)
        if len(variables) == 1 and variance > _MIN_SEPARATION_VARIANCE
    }
    unbounded.difference_update(*description.collinear_sets)
    if not unbounded:
        return []
    names = _join_predictor_names(description, (j for j in fit.basis.main_effects if j in unbounded))
    return [f"At some values of {names} the outcome never varies, so ratios there have no finite estimate."]


def _describe_incidental_bias(training: TrainingData) -> list[str]:
    """Return a note on the incidental-parameter correction, and on which estimates it applies to."""
    leverages = training.level_leverages
    if not leverages:
        return []
    column = max(leverages, key=leverages.__getitem__)
    note = f"{format_column_name(training.names[column])} has many small levels, which would inflate the other effects."
    if column in training.count_group_levels() or not get_target(training.family).has_response_scale:
        return [f"{note} The estimates are corrected for that."]
    return [
        f"{note} Ratios and slopes on the link's scale are corrected for that; for predictions too, make it 'fixed'."
    ]


def _describe_heteroscedasticity(fit: Fit, description: DataDescription) -> list[str]:
    """Return a note on the variables of the variance model, if the fit has precision weights."""
    precision = fit.working_model.precision
    if not isinstance(precision, PrecisionWeights):
        return []
    names = description.names
    labels = [
        format_column_name(names[j]) if j < len(names) else "the fitted value" for j in precision.variable_indices
    ]
    variables = join_truncated(labels) if len(labels) <= 3 else "several predictors"
    return [f"The noise varies in size with {variables}, so noisier rows count for less."]


def _describe_lack_of_fit(fit: Fit, description: DataDescription) -> list[str]:
    """Return a note on the predictors that have lack-of-fit effects."""
    indices = sorted(variables[0] for variables, prior in fit.priors.items() if prior.lack_of_fit_factor is not None)
    if not indices:
        return []
    names = _join_predictor_names(description, indices, "or")
    return [f"Single values of {names} lie off the smooth curve. That widens intervals, and is not slope."]


def _describe_error_correlation(
    selection: SelectedModel, training: TrainingData, description: DataDescription
) -> list[str]:
    """Return notes on clustered, replicated and serially correlated errors."""
    correlation = selection.fit.working_model.correlation
    if not correlation:
        return []
    sample = training.profile.sample
    notes = []
    if sample.cluster is not None:
        notes.append("Tests and intervals allow for errors shared within clusters.")
    if replicates := selection.replicates:
        uses_all_predictors = len(replicates.columns) == len(training.varying_columns)
        names = "predictors" if uses_all_predictors else _join_predictor_names(description, replicates.columns)
        notes.append(f"Rows with the same {names} share an error, so each set of them counts as a cluster.")
    time_predictor = selection.time_predictor
    if sample.time is not None or time_predictor is not None:
        time_name = "time" if time_predictor is None else format_column_name(description.names[time_predictor])
        if correlation.is_whitening:
            notes.append(
                f"The errors' serial correlation along {time_name} is {correlation.ar1_coefficient:.2f}; "
                "smoothing, tests and intervals allow for it."
            )
        else:
            notes.append(f"Tests and intervals allow for errors that are correlated along {time_name}.")
    return notes


def _describe_dispersion(fit: Fit, training: TrainingData) -> list[str]:
    """Return a note with the estimated dispersion of unweighted counts."""
    family = fit.working_model.family
    is_count_model = family.response_resolution and family.has_event_count_weights
    if not is_count_model or fit.noise.is_variance_known or training.profile.sample.weight is not None:
        return []
    return [
        f"The variance is {fit.solution.noise_variance:.2f} times that of a {family.name} response; "
        "tests and intervals allow for it."
    ]

"""Select a model of the response's mean, with any dependence among the rows that is stated or can be detected."""

from dataclasses import dataclass, replace
from functools import partial

lazy from scipy.special import chdtrc

from slopewise.data.profile import subsample_chunk
from slopewise.data.rows import ChunkedRows
from slopewise.families.family import Family
from slopewise.fitting.basis_refinement import build_initial_basis
from slopewise.fitting.correlation_selection import (
    compute_group_design_effect,
    detect_time_column,
    has_serial_correlation,
    initialize_correlation,
    screen_serial_correlation,
)
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.replicates import detect_replicates
from slopewise.fitting.selected_model import SelectedModel
from slopewise.fitting.selection import FitState, ModelSelector, fit_pilot
from slopewise.fitting.training import TrainingData
from slopewise.limits import PILOT_ROW_THRESHOLD, PILOT_ROWS
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.interaction import Interaction
from slopewise.terms.specification import ModelSpecification
from slopewise.terms.term import Variables

# Replicates whose pilot residuals are this correlated become clusters before any term is selected.
_MIN_IMMEDIATE_CLUSTER_CORRELATION = 0.4
# If selection lowers the residual standard deviation to this fraction, replicates are sought again.
_REPLICATE_RETEST_SD_RATIO = 0.9
# The significance level of the test for overdispersion among binomial trials.
_OVERDISPERSION_ALPHA = 0.05
# Below this informative share, which is an event in a fifth of the rows, a series is not whitened.
_MIN_WHITENED_INFORMATIVE_SHARE = 0.4


def select_mean_model(family: Family, training: TrainingData, specification: ModelSpecification) -> SelectedModel:
    """Select the terms and the error model. A parametric model ends as plain least squares or maximum likelihood."""
    basis = build_initial_basis(training, specification)
    selector = ModelSelector(training, specification.interactions is None)
    if training.profile.sample.cluster is not None or training.profile.sample.time is not None:
        pilot = _fit_dependent_pilot(training, basis, training.rows.sort_by_cluster_and_time())
        selected = SelectedModel(selector.fit_until_converged(pilot))
    elif basis.groupings:  # they state what the rows share
        pilot = fit_pilot(basis, training.initial_working_model, training.rows, training.initial_noise)
        selected = SelectedModel(_fix_binomial_dispersion(selector, selector.fit_until_converged(pilot)))
    else:
        selected = _select_with_unstated_dependence(selector, basis)
    fit, correlation = selected.fit, selected.fit.working_model.correlation
    if fit.basis.is_explicitly_parametric and correlation and correlation.is_whitening:
        working_model = replace(fit.working_model, correlation=initialize_correlation(fit.rows, whitened=False))
        return replace(selected, fit=fit_irls(fit.basis, working_model, fit.rows, training.initial_noise, fit))
    return selected


@dataclass
class _SerialAlternative:
    """The model with AR(1) errors along predictor `time_index`. It is fitted at most once, when first needed."""

    selector: ModelSelector
    initial_basis: AnovaBasis
    time_index: int | None
    fit: Fit | None = None

    def select_if_better(self, state: FitState, uses_signs: bool) -> SelectedModel | None:
        """Return this model if the residuals of `state.fit` pass the screen and it is clearly better."""
        if self.time_index is None:
            return None
        rows = screen_serial_correlation(state.fit, self.selector.training, self.time_index, uses_signs)
        if rows is None:
            return None
        self.fit = self.fit or _continue_with_dependent_rows(self.selector, state, self.initial_basis, rows).fit
        if has_serial_correlation(self.fit, state.fit):
            return SelectedModel(self.fit, time_predictor=self.time_index)
        return None


def _select_with_unstated_dependence(selector: ModelSelector, basis: AnovaBasis) -> SelectedModel:
    """Select a model for rows that are given as independent, testing for replicates and serial correlation."""
    training = selector.training
    serial = _SerialAlternative(selector, basis, detect_time_column(training))
    if training.profile.row_count > PILOT_ROW_THRESHOLD:
        state = FitState.from_fit(_fit_model_selected_on_subsample(selector, basis), has_error_model=True)
    else:
        state = FitState.from_fit(
            fit_pilot(basis, training.initial_working_model, training.rows, training.initial_noise)
        )
    pilot_sd, replicates = state.fit.residual_sd, detect_replicates(state.fit, training)
    # Copies of rows would make selection overfit. A weaker correlation may only be a term that is not yet selected.
    is_clustered = replicates is not None and replicates.correlation >= _MIN_IMMEDIATE_CLUSTER_CORRELATION
    if replicates and is_clustered:
        state = FitState.from_fit(_fit_dependent_pilot(training, basis, replicates.assign_clusters(training.rows)))
    while not state.is_finished:
        selector.run_round(state)
        # Ever finer knots would follow serial correlation, so it is also tested after the second refit.
        is_test_due = state.refit_count == 2 and not state.is_finished and state.fit.basis is not basis
        if is_test_due and (selected := serial.select_if_better(state, uses_signs=True)):
            return selected
    if not is_clustered and (replicates or state.fit.residual_sd < _REPLICATE_RETEST_SD_RATIO * pilot_sd):
        replicates = detect_replicates(state.fit, training)
        if replicates:
            state = _continue_with_dependent_rows(selector, state, basis, replicates.assign_clusters(training.rows))
    selected = serial.select_if_better(state, uses_signs=False)
    return selected or SelectedModel(_fix_binomial_dispersion(selector, state.fit), replicates)


def _continue_with_dependent_rows(
    selector: ModelSelector, state: FitState, initial_basis: AnovaBasis, rows: ChunkedRows
) -> FitState:
    """Finish the selection of `state` for `rows` that have clusters or times.

    The screened pairs stay. Knots start again, since they may have followed the correlated errors. So does the search
    for triples, since the tests rely on the level of its screen.
    """
    interactions = state.fit.basis.with_main_effects(initial_basis.main_effects).interactions
    pairs: dict[Variables, Interaction] = {key: term for key, term in interactions.items() if len(key) == 2}
    basis = replace(initial_basis, interactions={**pairs, **initial_basis.interactions})
    continued = FitState.from_fit(_fit_dependent_pilot(selector.training, basis, rows))
    has_screened_triples = len(basis.interactions) < len(interactions)
    continued.screen_count = state.screen_count - has_screened_triples
    selector.run_remaining_rounds(continued)
    return continued


def _fit_model_selected_on_subsample(selector: ModelSelector, basis: AnovaBasis) -> Fit:
    """Select a model on about PILOT_ROWS rows and fit it to all rows, which saves most of the full passes."""
    training = selector.training
    row_count = training.profile.row_count
    sample = training.rows.add_transform(partial(subsample_chunk, PILOT_ROWS / row_count)).collect_rows()
    sample_rows = ChunkedRows.from_split_chunk(sample, training.rows.thread_count)
    sample_noise = replace(training.initial_noise, row_count=len(sample))
    fit = selector.fit_until_converged(fit_pilot(basis, training.initial_working_model, sample_rows, sample_noise))
    return fit_irls(fit.basis, fit.working_model, training.rows, replace(fit.noise, row_count=row_count), fit)


def _fit_dependent_pilot(training: TrainingData, basis: AnovaBasis, rows: ChunkedRows) -> Fit:
    """Fit the pilot to `rows` that have clusters or times, and are sorted by them."""
    family = training.family
    has_clusters = rows.map_reduce(lambda chunk: chunk.cluster is not None)
    has_stated_time = training.profile.sample.time is not None
    is_sparse_series = has_stated_time and training.informative_share < _MIN_WHITENED_INFORMATIVE_SHARE
    # Where the weights vary much with the mean, whitening would let them determine the intercept.
    is_unstable = not family.has_constant_weights and (has_clusters or is_sparse_series or family.canonical_weights)
    correlation = initialize_correlation(rows, whitened=not basis.groupings and not is_unstable)
    working_model, noise = replace(training.initial_working_model, correlation=correlation), training.initial_noise
    if not basis.groupings:
        group_effect = compute_group_design_effect(rows, working_model, None)
        noise = replace(noise, design_effect=noise.design_effect * group_effect)
    return fit_pilot(basis, working_model, rows, noise)


def _fix_binomial_dispersion(selector: ModelSelector, fit: Fit) -> Fit:
    """Refit rows that sum trials with a dispersion of 1, unless a test shows overdispersion. Return others as given."""
    training = selector.training
    if fit.noise.is_variance_known or fit.working_model.correlation or training.kish_design_effect > 1:
        return fit
    trial_count = 0.0 if training.family.canonical_weights else training.family.count_trials(fit.rows)
    if not trial_count:
        return fit
    tested = fit
    if selector.searches_interactions and fit.basis.interactions:  # in a contingency table they absorb overdispersion
        tested = fit_irls(replace(fit.basis, interactions={}), fit.working_model, fit.rows, fit.noise, fit)
    dof = max(fit.noise.available_dof - tested.basis.unpenalized_functions.shape[1], 1)
    if chdtrc(dof, dof * tested.solution.noise_variance) < _OVERDISPERSION_ALPHA:
        return fit
    noise = replace(fit.noise, is_variance_known=True, trial_count=trial_count)
    return selector.fit_until_converged(fit_irls(fit.basis, fit.working_model, fit.rows, noise, fit))

"""Model selection: fit, diagnose the residuals, update the model, and refit.

A round proposes a `ModelUpdate` from the last fit's residuals. Each part of the model is updated only if it would
change by more than its tolerance. Selection has converged when a round after the first proposes no update.
"""

from dataclasses import dataclass, replace

import numpy as np

from slopewise.data.rows import ChunkedRows
from slopewise.fitting.basis_refinement import propose_basis
from slopewise.fitting.design_effects import update_design_effect
from slopewise.fitting.error_model import WINSORIZATION_TOLERANCE, update_error_model, update_family_parameters
from slopewise.fitting.fit import Fit
from slopewise.fitting.irls import can_be_provisional, fit_irls
from slopewise.fitting.residuals import BinnedResiduals, compute_outlier_bounds, measure_winsorization
from slopewise.fitting.training import TrainingData
from slopewise.fitting.working_model import WorkingModel
from slopewise.smoothing.selection import Flexibility, NoiseModel
from slopewise.terms.anova import AnovaBasis

_MAX_ROUNDS = 10
# Screened pairs are added in at most this many rounds. Those that later rounds would add are weak.
_MAX_SCREENS = 3
# The weights, correlation and design effect are re-estimated in each of these first rounds.
_INITIAL_ROUNDS = 2
# Each re-estimation needs a new Gram matrix, so there are at most this many.
_MAX_REWEIGHTINGS = 3
# A later round re-estimates them only if the log of the residual standard deviation has changed by this much.
_RESIDUAL_SD_TOLERANCE = 0.02
# Diagnostics are reused if the mean square change of the fit is below this fraction of the residual variance.
_DIAGNOSTICS_TOLERANCE = 1e-3


def fit_pilot(basis: AnovaBasis, working_model: WorkingModel, rows: ChunkedRows, noise: NoiseModel) -> Fit:
    """Fit with stationary priors, after winsorizing the outliers of a low-rank fit.

    Locally adaptive priors would take an outlier or a noisy range for signal.
    """
    fit = fit_irls(basis, working_model, rows, noise, flexibility=Flexibility.LOW_RANK, is_provisional=True)
    for _ in range(_MAX_ROUNDS):  # an outlier widens its bound until it has been winsorized
        if fit.is_exact:
            break
        bounds = compute_outlier_bounds(fit, None)
        if measure_winsorization(bounds, fit).max_change <= WINSORIZATION_TOLERANCE:
            break
        working_model = replace(working_model, winsorized_response=bounds.winsorized_response)
        fit = fit_irls(basis, working_model, rows, noise, fit, Flexibility.LOW_RANK)
    return fit_irls(basis, working_model, rows, noise, fit, Flexibility.STATIONARY, is_provisional=True)


@dataclass(frozen=True)
class ModelUpdate:
    """The parts of a model that its residuals call for. A part is None if the present one is within tolerance."""

    basis: AnovaBasis | None = None
    working_model: WorkingModel | None = None
    noise: NoiseModel | None = None

    @property
    def is_empty(self) -> bool:
        return self.basis is None and self.working_model is None and self.noise is None

    def apply_and_refit(self, fit: Fit) -> Fit:
        working_model = self.working_model or fit.working_model
        basis, noise = self.basis or fit.basis, self.noise or fit.noise
        return fit_irls(basis, working_model, fit.rows, noise, warm_start=fit, is_provisional=True)


@dataclass
class FitState:
    """What one round of model selection passes to the next."""

    fit: Fit
    round_index: int
    # How often the weights, correlation and design effect were re-estimated, and the residual SD at the last time.
    reweighting_count: int
    reweighting_sd: float
    refit_count: int = 0
    # The number of rounds that added interactions.
    screen_count: int = 0
    diagnostics: BinnedResiduals | None = None
    is_finished: bool = False

    @classmethod
    def from_fit(cls, fit: Fit, has_error_model: bool = False) -> FitState:
        """Start from a pilot fit or, skipping the initial rounds, from one that `has_error_model` already."""
        completed_rounds = _INITIAL_ROUNDS if has_error_model else 0
        return cls(fit, completed_rounds, completed_rounds, fit.residual_sd)

    def finish(self) -> None:
        """End the selection, and take a provisional fit to convergence."""
        fit = self.fit
        if self.refit_count and can_be_provisional(fit.basis, fit.working_model):
            self.fit = fit_irls(fit.basis, fit.working_model, fit.rows, fit.noise, fit)
        self.is_finished = True


@dataclass(frozen=True)
class ModelSelector:
    """The rounds of model selection for `training`."""

    training: TrainingData
    searches_interactions: bool
    updates_design_effect: bool = True
    # If False, only the basis is updated.
    updates_error_model: bool = True

    def fit_until_converged(self, fit: Fit, has_error_model: bool = False) -> Fit:
        state = FitState.from_fit(fit, has_error_model)
        self.run_remaining_rounds(state)
        return state.fit

    def run_remaining_rounds(self, state: FitState) -> None:
        while not state.is_finished:
            self.run_round(state)

    def run_round(self, state: FitState) -> None:
        """Advance `state` by one refit, or mark it finished. The first round always refits, with all priors allowed."""
        update = ModelUpdate() if state.fit.is_exact else self._propose_update(state)
        if update.is_empty and state.round_index > 0:
            state.finish()
            return
        if update.basis and len(update.basis.interactions) > len(state.fit.basis.interactions):
            state.screen_count += 1
        state.fit = update.apply_and_refit(state.fit)
        state.round_index += 1
        state.refit_count += 1
        if state.round_index == _MAX_ROUNDS:
            state.finish()

    def _propose_update(self, state: FitState) -> ModelUpdate:
        fit, diagnostics = state.fit, state.diagnostics
        remaining_screen_count = _MAX_SCREENS - state.screen_count if self.searches_interactions else None
        if diagnostics and _has_same_residuals(fit, diagnostics.fit):
            return ModelUpdate(propose_basis(fit, diagnostics, self.training, remaining_screen_count))
        state.diagnostics = diagnostics = BinnedResiduals.from_fit(fit, len(self.training.columns))
        basis, noise = None, None
        if state.round_index > 0:
            basis = propose_basis(fit, diagnostics, self.training, remaining_screen_count)
        if not self.updates_error_model:
            return ModelUpdate(basis)
        reweights = _is_reweighting_due(state, is_basis_final=basis is None)
        working_model = update_error_model(fit, diagnostics, reweights)
        working_model = update_family_parameters(fit, working_model or fit.working_model) or working_model
        if reweights:
            if self.updates_design_effect:
                noise = update_design_effect(fit, diagnostics, self.training)
            state.reweighting_count += 1
            state.reweighting_sd = fit.residual_sd
        return ModelUpdate(basis, working_model, noise)


def _is_reweighting_due(state: FitState, is_basis_final: bool) -> bool:
    """Return whether this round should re-estimate the weights, the correlation and the design effect.

    After the initial rounds, that waits until the basis is final, and then needs a change in the residuals.
    """
    if state.round_index < _INITIAL_ROUNDS:
        return True
    if not is_basis_final and state.round_index < _MAX_ROUNDS - 1:
        return False
    sd_change = abs(np.log(state.fit.residual_sd / state.reweighting_sd))
    return bool(sd_change > _RESIDUAL_SD_TOLERANCE and state.reweighting_count < _MAX_REWEIGHTINGS)


def _has_same_residuals(fit: Fit, previous: Fit) -> bool:
    """Return whether both fits are of one model, and so close that the diagnostics of `previous` serve for `fit`."""
    if fit.basis is not previous.basis or fit.working_model is not previous.working_model:
        return False
    if fit.noise != previous.noise:
        return False
    change = fit.solution.coefficients - previous.solution.coefficients
    sum_of_squares = change @ fit.gram[:-1, :-1] @ change
    return bool(sum_of_squares < _DIAGNOSTICS_TOLERANCE * fit.noise.row_count * fit.residual_sd**2)

"""The working model and the selection procedure of Cox regression."""

from typing import override

import numpy as np

from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.families.cox import Cox
from slopewise.fitting.baseline_hazard import add_baseline_hazard_sums
from slopewise.fitting.basis_refinement import build_initial_basis
from slopewise.fitting.correlation_selection import initialize_correlation
from slopewise.fitting.irls import fit_irls
from slopewise.fitting.linear_predictor import LinearizationPoint
from slopewise.fitting.selected_model import SelectedModel
from slopewise.fitting.selection import ModelSelector
from slopewise.fitting.training import TrainingData
from slopewise.fitting.working_model import WorkingModel
from slopewise.linalg.absorption import GroupSums
from slopewise.smoothing.selection import Flexibility
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.specification import ModelSpecification


class CoxWorkingModel(WorkingModel):
    """A working model that absorbs the baseline hazard as one more set of fixed effects. All rows are in one chunk."""

    nuisance_set_count = 1
    # One row whose η rises far dominates every risk set that contains it.
    bounds_every_step = True

    @override
    def compute_weighted_residuals(self, chunk: Chunk, fitted: np.ndarray) -> np.ndarray:
        """Compute the martingale residuals. A row's weight depends on its time, so only these have a mean of zero."""
        weights, response = self.compute_working_weights_and_response(chunk, fitted)
        return (response - fitted) * weights

    @override
    def compute_group_sums(self, basis: AnovaBasis, rows: ChunkedRows, point: LinearizationPoint | None) -> GroupSums:
        chunk = rows.collect_rows()
        eta = np.zeros(len(chunk)) if point is None else point.evaluate(chunk)
        design = basis.build_design(chunk.x, {})
        sums = self._accumulate_group_sums(chunk, basis, design, None if point is None else eta).to_group_sums()
        return add_baseline_hazard_sums(sums, basis.groupings, chunk, design, eta, chunk.weights / self.mean_weight)


def select_cox_model(family: Cox, training: TrainingData, specification: ModelSpecification) -> SelectedModel:
    """Select the terms of a Cox model. Clusters change only its standard errors."""
    basis = build_initial_basis(training, specification)
    rows, correlation = training.rows, None
    if training.profile.sample.cluster is not None:
        rows = ChunkedRows.from_single_chunk(rows.sort_by_cluster_and_time().collect_rows())
        correlation = initialize_correlation(rows, whitened=False)
    default = training.initial_working_model
    working_model = CoxWorkingModel(family, default.center, default.mean_weight, correlation=correlation)
    fit = fit_irls(basis, working_model, rows, training.initial_noise, flexibility=Flexibility.STATIONARY)
    selector = ModelSelector(training, specification.interactions is None, updates_design_effect=False)
    return SelectedModel(selector.fit_until_converged(fit))

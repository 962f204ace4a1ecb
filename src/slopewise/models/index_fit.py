"""The fit of a multi-index model: a spline on a reducer's directions, which Gauss-Newton steps then refine."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from slopewise.covariance.coefficients import CoefficientCovariance, estimate_coefficient_covariance
from slopewise.data.columns import Column
from slopewise.data.profile import compute_data_profile
from slopewise.data.rows import Chunk, ChunkCache, ChunkedRows
from slopewise.fitting.linear_predictor import LinearPredictor, RowFunction
from slopewise.fitting.reference_gram import compute_working_gram
from slopewise.fitting.replicates import Replicates
from slopewise.fitting.training import TrainingData
from slopewise.fitting.working_model import WorkingModel
from slopewise.linalg.dense import compute_inverse_factor
from slopewise.models.spline import SplineModel
from slopewise.reduction.sparse_axes import find_sparse_hessian_axes
from slopewise.smoothing.penalized_least_squares import PenalizedSolution, compute_smoothing_error_factor, solve_ridge
from slopewise.terms.bases.index import IndexBasis, ProjectedBasis, Projection

# The prior SD of each coordinate of a direction's displacement, in radians. It is well above a reducer's usual error.
_ROTATION_PRIOR_SD = 0.15
# The limit on the refinements of the directions, each of which refits the spline.
_MAX_GAUSS_NEWTON_STEPS = 8
# The cost of the search for the most additive axes grows as the seventh power of their number.
_MAX_DIRECTIONS_FOR_AXIS_SEARCH = 6
# The directions have converged when a step is below this, in squared standard errors per coordinate.
_STEP_TOLERANCE = 0.03


@dataclass(frozen=True)
class IndexFit:
    """A `spline_model` of the scores on `projection`: the reducer's directions plus `displacement @ input_whitening`.

    The rows of `input_whitening` are uncorrelated unit-variance directions that span the inputs that the reducer used.
    """

    projection: Projection
    input_whitening: np.ndarray
    displacement: np.ndarray
    spline_model: SplineModel
    rows: ChunkedRows
    sample: Chunk

    @cached_property
    def linear_predictor(self) -> LinearPredictor:
        """The fit in the original predictors, linearized in the loadings, whose coefficients are zero."""
        fit = self.spline_model.fit
        basis = IndexBasis(ProjectedBasis(fit.basis, self.projection), fit.solution.signal_coefficients)
        return LinearPredictor(basis, np.pad(fit.solution.coefficients, (0, self.projection.components.size)))

    @property
    def signal_coefficients(self) -> np.ndarray:
        """The coefficients of `linear_predictor` without the lack-of-fit effects."""
        return np.pad(self.spline_model.fit.solution.signal_coefficients, (0, self.projection.components.size))

    @cached_property
    def working_model(self) -> WorkingModel:
        """The spline's working model, adapted to chunks of the original predictors."""
        spline_working_model = self.spline_model.fit.working_model
        precision, winsorized_response = (
            row_function and ChunkCache(partial(_evaluate_on_projected_chunk, row_function, self.projection))
            for row_function in (spline_working_model.precision, spline_working_model.winsorized_response)
        )
        return replace(spline_working_model, precision=precision, winsorized_response=winsorized_response)

    @cached_property
    def _gram(self) -> np.ndarray:
        return compute_working_gram(self.linear_predictor.basis, self.working_model, self.rows, self.linear_predictor)

    @cached_property
    def joint_solution(self) -> PenalizedSolution:
        """The joint solution for the spline and a further displacement, whose prior is centered on the reducer's."""
        fit = self.spline_model.fit
        displacement_blocks = [self.input_whitening.T] * len(self.displacement)
        # The displacement's columns go first, since any lack-of-fit columns must stay last.
        directions = np.roll(block_diag(fit.solution.directions, *displacement_blocks), self.displacement.size, axis=1)
        displacement_precision = fit.solution.noise_variance / _ROTATION_PRIOR_SD**2
        precision = np.pad(fit.solution.precision, (self.displacement.size, 0), constant_values=displacement_precision)
        offset = np.concatenate([fit.solution.offset, -(self.displacement @ self.input_whitening).ravel()])
        solution = solve_ridge(self._gram, [(slice(None), directions)], precision, fit.noise, offset)
        noise_variance = fit.solution.noise_variance
        if not fit.noise.is_variance_known:
            # The spline treated the directions as fixed, so its residual degrees of freedom must be reduced by theirs.
            spline_residual_dof = max(fit.noise.row_count - fit.solution.edf, 2.0)
            joint_residual_dof = max(fit.noise.row_count - solution.edf, 1.0)
            noise_variance = noise_variance * (spline_residual_dof / joint_residual_dof)
        return replace(solution, noise_variance=noise_variance, lack_of_fit_count=fit.solution.lack_of_fit_count)

    def compute_gauss_newton_step(self) -> tuple[np.ndarray, float]:
        """Compute the Gauss-Newton step in `displacement`, and its size in squared standard errors per coordinate."""
        coefficient_change = self.joint_solution.coefficients - self.linear_predictor.coefficients
        loading_change = coefficient_change[self.spline_model.fit.basis.size :].reshape(len(self.displacement), -1)
        step = loading_change @ np.linalg.pinv(self.input_whitening)
        squared_norm = coefficient_change @ self._gram[:-1, :-1] @ coefficient_change
        return step, squared_norm / self.joint_solution.noise_variance / self.displacement.size

    def find_most_additive_axes(self) -> np.ndarray:
        """Find the change of basis of the scores under which the spline has the fewest interactions.

        A reducer identifies only the subspace, so its axes within the subspace are arbitrary.
        """
        linear_predictor = self.spline_model.fit.linear_predictor
        scores = self.spline_model.training.profile.sample.x
        axes = range(scores.shape[1])

        def evaluate_second_derivative(j: int, k: int) -> np.ndarray:
            return linear_predictor.basis.build_design(scores, Counter((j, k))).matvec(linear_predictor.coefficients)

        hessians = [[evaluate_second_derivative(j, k) for j in axes] for k in axes]
        return find_sparse_hessian_axes(np.transpose(hessians), np.cov(scores.T))

    def estimate_uncertainty(self) -> CoefficientCovariance:
        """Estimate the joint covariance of the spline's coefficients and the loadings."""
        fit = self.spline_model.fit
        smoothing_factor = compute_smoothing_error_factor(fit.gram, fit.blocks, fit.priors, fit.solution)
        omitted_factor = block_diag(smoothing_factor, self._compute_screened_covariance_factor())
        return estimate_coefficient_covariance(
            self.linear_predictor, self.working_model, self.rows, self.joint_solution, fit.noise, omitted_factor
        )

    def _compute_screened_covariance_factor(self) -> np.ndarray:
        """Compute a covariance factor for the zero loadings of the inputs that the reducer screened out.

        Each such input gets the covariance that its loadings would have if it were added to the model.
        """
        direction_count, input_count = self.projection.components.shape
        covariance_factor = np.zeros((direction_count, input_count, direction_count))
        is_screened_out = ~self.input_whitening.any(axis=0) & ~self.projection.components.any(axis=0)
        for input_index in np.flatnonzero(is_screened_out):
            columns = self.spline_model.fit.basis.size + input_index + input_count * np.arange(direction_count)
            information = self._gram[columns][:, columns] / self.joint_solution.noise_variance
            if information.any():
                ridge = information.trace() / len(self.sample) * np.eye(direction_count)
                covariance_factor[:, input_index] = compute_inverse_factor(information + ridge)
        return covariance_factor.reshape(-1, direction_count)


def fit_index_model(
    training: TrainingData,
    initial_projection: Projection,
    support: np.ndarray,
    fit_spline: Callable[[TrainingData], SplineModel],
) -> IndexFit:
    """Alternate `fit_spline` on the scores with Gauss-Newton steps in the directions, from `initial_projection`.

    Only the loadings of the inputs in the mask `support` change.
    """
    sample, rows = training.profile.sample, training.rows
    if sample.cluster is not None or sample.time is not None:
        rows = rows.sort_by_cluster_and_time()
    input_whitening = _compute_input_whitening(initial_projection, support, sample)

    def fit_at_directions(components: np.ndarray, displacement: np.ndarray) -> IndexFit:
        projection = replace(initial_projection, components=components)
        spline_model = fit_spline(_project_training_data(training, projection))
        fit_rows = rows
        if spline_model.selection.replicates:  # rows with equal scores have equal predictors
            fit_rows = Replicates(tuple(training.varying_columns), 0.0).assign_clusters(rows)
        return IndexFit(projection, input_whitening, displacement, spline_model, fit_rows, sample)

    def refine_directions(fit: IndexFit) -> IndexFit:
        for _ in range(_MAX_GAUSS_NEWTON_STEPS):
            step, step_size = fit.compute_gauss_newton_step()
            if step_size < _STEP_TOLERANCE:
                break
            # The linearization is only local, so a step rotates no direction by more than 0.25 radians.
            step /= max(4 * np.linalg.norm(step, axis=1).max(), 1)
            fit = fit_at_directions(fit.projection.components + step @ input_whitening, fit.displacement + step)
        return fit

    direction_count = len(initial_projection.components)
    zero_displacement = np.zeros((direction_count, len(input_whitening)))
    fit = refine_directions(fit_at_directions(initial_projection.components, zero_displacement))
    if 1 < direction_count <= _MAX_DIRECTIONS_FOR_AXIS_SEARCH:
        axes = fit.find_most_additive_axes()
        fit = refine_directions(fit_at_directions(axes @ fit.projection.components, axes @ fit.displacement))
    return fit


def _compute_input_whitening(projection: Projection, support: np.ndarray, sample: Chunk) -> np.ndarray:
    """Compute the matrix that whitens the inputs in the mask `support`. Its other columns are zero."""
    inputs = projection.encode_centered_inputs(sample.x)[:, support]
    scale = np.maximum(inputs.std(axis=0), 1e-300)
    standardized = (inputs - inputs.mean(axis=0)) / scale
    correlation = standardized.T @ standardized / len(standardized) + 1e-10 * np.eye(len(scale))
    whitening = np.zeros((len(scale), len(support)))
    whitening[:, support] = compute_inverse_factor(correlation).T / scale
    return whitening


def _project_training_data(training: TrainingData, projection: Projection) -> TrainingData:
    """Return `training` with the scores on `projection` as its predictors."""
    columns = tuple(Column(f"direction {k + 1}") for k in range(len(projection.components)))
    rows = training.rows.add_transform(partial(_project_chunk, projection)).materialize_transforms()
    profile = compute_data_profile(rows, columns)
    assert profile is not None
    return replace(training, columns=columns, rows=rows, profile=profile)


def _evaluate_on_projected_chunk(function: RowFunction, projection: Projection, chunk: Chunk) -> np.ndarray:
    return function(_project_chunk(projection, chunk))


def _project_chunk(projection: Projection, chunk: Chunk) -> Chunk:
    return replace(chunk, x=projection.compute_scores(chunk.x))

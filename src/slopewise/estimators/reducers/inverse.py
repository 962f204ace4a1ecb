"""Reducers whose directions are the leading eigenvectors of one matrix of inverse moments."""

from abc import abstractmethod
from typing import Annotated

import numpy as np

from slopewise.estimators.reducers.base import BasisEstimate, Reducer
from slopewise.estimators.reducers.constraints import BOOLEAN, OPEN_UNIT_INTERVAL, make_integer_constraint
from slopewise.reduction import candidates
from slopewise.reduction.dimension import BasesByDimension, compute_bootstrap_instability, compute_ladle_criterion
from slopewise.reduction.response import ResponseMatrix
from slopewise.reduction.subspaces import WhitenedData, compute_sorted_eigenpairs, whiten_predictors

# The ladle compares mean instabilities, which this many resamples estimate to within a tenth.
LADLE_RESAMPLE_COUNT = 50
# An eigenvalue below this fraction of the largest is zero up to rounding error, so its direction is not identified.
EIGENVALUE_TOLERANCE = 1e-11


class _InverseMomentReducer(Reducer):
    """The base of the reducers that decompose a candidate matrix, and select the dimension by the ladle."""

    _max_predictors = 1000

    @abstractmethod
    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Compute the candidate matrix, of shape (p, p), for one element y of `_encode_responses`."""

    def _encode_responses(self, response: ResponseMatrix) -> list[np.ndarray]:
        """Return each scalar response in the form that `_compute_candidate_matrix` takes."""
        return list(response.compute_scalar_responses())

    def _average_candidate_matrices(self, z: np.ndarray, response: ResponseMatrix) -> np.ndarray:
        """Average the candidate matrix over the scalar responses."""
        encoded_responses = self._encode_responses(response)
        total = sum(self._compute_candidate_matrix(z, y) for y in encoded_responses)
        return np.asarray(total) / len(encoded_responses)

    def _estimate_basis(self, data: WhitenedData, response: ResponseMatrix, dimension: int | None) -> BasisEstimate:
        eigenvalues, eigenvectors = compute_sorted_eigenpairs(self._average_candidate_matrices(data.z, response))
        rank = max(int((eigenvalues > EIGENVALUE_TOLERANCE * eigenvalues[0]).sum()), 1)
        if dimension is not None:
            return eigenvectors[:, : min(dimension, rank)], None
        dimensions = range(1, min(self.max_components, rank, len(eigenvalues) - 1) + 1)

        def estimate_resample_bases(row_indices: np.ndarray) -> BasesByDimension:
            resample = whiten_predictors(data.z[row_indices])
            matrix = self._average_candidate_matrices(resample.z, response.select_rows(row_indices))
            _, resample_vectors = compute_sorted_eigenpairs(
                resample.whitening_matrix @ matrix @ resample.whitening_matrix
            )
            return [resample_vectors[:, :d] for d in dimensions]

        bases = [eigenvectors[:, :d] for d in dimensions]
        instabilities = compute_bootstrap_instability(
            bases, estimate_resample_bases, len(data.z), LADLE_RESAMPLE_COUNT, self.random_state, self.n_jobs
        )
        criterion = compute_ladle_criterion(eigenvalues, instabilities)
        return eigenvectors[:, : max(criterion.best_dimension, 1)], criterion


class _SlicedReducer(_InverseMomentReducer):
    """The base of the reducers whose `_compute_candidate_matrix` takes slice labels as its y."""

    n_slices: Annotated[int, make_integer_constraint(2)] = 10

    def _encode_responses(self, response: ResponseMatrix) -> list[np.ndarray]:
        return response.compute_slice_labels(self.n_slices)


class SIR(_SlicedReducer):
    """Sliced inverse regression. It cannot detect effects that are symmetric about the predictors' mean.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    n_slices : int, default=10
        The largest number of slices of the response.
    """

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return candidates.compute_sir_matrix(z, y)


class SAVE(_SlicedReducer):
    """Sliced average variance estimation. It detects symmetric effects, and needs more rows than SIR for trends.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    n_slices : int, default=5
        The largest number of slices of the response.
    """

    n_slices: Annotated[int, make_integer_constraint(2)] = 5

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return candidates.compute_save_matrix(z, y)


class DirectionalRegression(_SlicedReducer):
    """Directional regression, which combines the first and second moments of the slices.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    n_slices : int, default=5
        The largest number of slices of the response.
    """

    n_slices: Annotated[int, make_integer_constraint(2)] = 5

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return candidates.compute_directional_regression_matrix(z, y)


class PHD(_InverseMomentReducer):
    """Principal Hessian directions, along which the mean of the response is curved.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    residuals : bool, default=False
        Whether to use the least-squares residuals of y instead of y.
    """

    residuals: Annotated[bool, BOOLEAN] = False

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return candidates.compute_phd_matrix(z, y, self.residuals)


class KIR(_InverseMomentReducer):
    """Kernel inverse regression: SIR with a Gaussian kernel instead of slices.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    """

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return candidates.compute_kir_matrix(z, y)


class CUME(_InverseMomentReducer):
    """Cumulative mean estimation: SIR over every split of the response into two slices, with no tuning parameter.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    """

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        # The factor puts the eigenvalues between 0 and 1, like SIR's, which is the scale that the ladle expects.
        return 6 * candidates.compute_cume_matrix(z, y)


class PIR(_InverseMomentReducer):
    """Parametric inverse regression of the predictors on a polynomial in the response.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    degree : int, default=3
        The degree of the polynomial. The method finds at most this many directions.
    """

    degree: Annotated[int, make_integer_constraint(1)] = 3

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return candidates.compute_pir_matrix(z, y, self.degree)


class ContourRegression(_InverseMomentReducer):
    """Simple contour regression, on the pairs of rows whose responses are closest.

    Parameters
    ----------
    n_components, random_state, max_components, screen, max_rows, n_jobs
        As for `Reducer`, which also lists the fitted attributes.
    share : float, default=0.1
        The fraction of all pairs that is used.
    """

    share: Annotated[float, OPEN_UNIT_INTERVAL] = 0.1

    def _compute_candidate_matrix(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return candidates.compute_contour_regression_matrix(z, y, self.share)

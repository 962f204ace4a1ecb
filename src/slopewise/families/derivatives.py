"""The derivatives of a log likelihood in its linear predictors, which are all that IRLS needs from a family."""

from typing import NamedTuple, Self

import numpy as np


class LikelihoodDerivatives(NamedTuple):
    """Each row's derivatives in K linear predictors, per unit of its weight and exposure, for n rows.

    `negative_hessian` need only be a positive definite approximation, such as the expected information. It sets the
    length of a step and the working weights, while `gradient` alone determines where the iteration ends.
    """

    # Of shape (K, n).
    gradient: np.ndarray
    # Of shape (K, K, n).
    negative_hessian: np.ndarray

    @classmethod
    def from_single_predictor(cls, score: np.ndarray, information: np.ndarray) -> Self:
        """Wrap the derivatives for K = 1, each of shape (n,)."""
        return cls(score[None], information[None, None])

    def compute_newton_step(self) -> np.ndarray:
        """Compute each row's `negative_hessian`⁻¹·`gradient`, of shape (K, n). The working response is η plus this."""
        if len(self.gradient) == 1:
            return self.gradient / self.negative_hessian[0]
        return np.linalg.solve(self.negative_hessian.transpose(2, 0, 1), self.gradient.T[:, :, None])[:, :, 0].T

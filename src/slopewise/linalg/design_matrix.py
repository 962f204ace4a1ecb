"""The interface of a design matrix that is stored in a structured form."""

from abc import ABC, abstractmethod

import numpy as np


class DesignMatrix(ABC):
    """An n-by-p matrix F, whose products are computed from its structure and not from all of its entries."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the row count n."""

    @abstractmethod
    def matvec(self, coefficients: np.ndarray) -> np.ndarray:
        """Compute F @ `coefficients`: shape (p,) gives (n,), and (p, k) gives (n, k)."""

    @abstractmethod
    def transpose_matvec(self, row_values: np.ndarray) -> np.ndarray:
        """Compute Fᵀ @ `row_values`: shape (n,) gives (p,), and (n, k) gives (p, k)."""

    @abstractmethod
    def to_matrix(self) -> np.ndarray:
        """Return F as a dense array of shape (n, p)."""

    def compute_gram(self, response: np.ndarray) -> np.ndarray:
        """Compute [F, y]ᵀ[F, y], of shape (p + 1, p + 1), where y is the `response` of shape (n,).

        This default forms the dense matrix. A subclass overrides it if its structure gives a faster way.
        """
        augmented = np.column_stack([self.to_matrix(), response])
        return augmented.T @ augmented

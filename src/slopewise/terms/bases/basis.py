"""The interface of a basis, and the types that specify a partial derivative."""

from collections import Counter
from collections.abc import Mapping
from typing import ClassVar, Protocol

import numpy as np

from slopewise.linalg.block_sparse import BlockSparseDesign

# A partial derivative, as {predictor index: order}. It is empty for the function itself.
type DerivativeOrders = Mapping[int, int]
# The same in hashable form: the sorted predictor indices, each repeated by its order.
type DerivativeKey = tuple[int, ...]


def make_derivative_key(orders: DerivativeOrders) -> DerivativeKey:
    return tuple(sorted(Counter(orders).elements()))


class Basis(Protocol):
    """A finite set of differentiable functions of the predictors."""

    # The name of the basis in a saved model.
    kind: ClassVar[str]

    @property
    def size(self) -> int:
        """The number of basis functions."""

    def build_design(self, x: np.ndarray, orders: DerivativeOrders) -> BlockSparseDesign:
        """Evaluate the derivative `orders` of each basis function at the rows of `x`, in the units of `x`."""

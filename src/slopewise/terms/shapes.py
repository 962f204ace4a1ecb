"""Shape-constrained smooths: monotone, convex or concave."""

from math import comb

import numpy as np

from slopewise.terms.bases.bsplines import differentiate_pieces
from slopewise.terms.smooth import Smooth


class ShapeConstrained(Smooth):
    """A smooth with a `shape_constraint`.

    Its smoothing is selected without the constraint, which is then imposed on the estimate.
    """

    allows_auto_interactions = False
    is_unrestricted = False

    def build_constraint_matrix(self) -> np.ndarray:
        """Build the map from the coefficients to the signed derivative's Bernstein coefficients on each knot interval.

        A polynomial is bounded by its Bernstein coefficients, so the constraint holds if none is negative.
        """
        assert self.shape_constraint is not None
        order, sign = self.shape_constraint
        spacings = np.diff(self.knots)
        degree = self.bandwidth - 1 - order
        powers = np.arange(degree + 1)
        pieces = differentiate_pieces(self.space.pieces, order, 1.0)[1:-1, : degree + 1]
        power_to_bernstein = np.array([[comb(i, k) / comb(degree, k) for k in powers] for i in powers])
        bernstein_pieces = power_to_bernstein @ (pieces * spacings[:, None, None] ** powers[:, None])
        matrix = np.zeros((len(spacings), degree + 1, self.size))
        for interval, piece in enumerate(bernstein_pieces):
            matrix[interval, :, interval : interval + self.bandwidth] = sign * piece
        # Each interval's last Bernstein coefficient equals the next interval's first, so it is omitted.
        return np.vstack([*matrix[:, :-1], matrix[-1, -1:]])


class Increasing(ShapeConstrained):
    kind = "increasing"
    shape_constraint = 1, 1


class Decreasing(ShapeConstrained):
    kind = "decreasing"
    shape_constraint = 1, -1


class Convex(ShapeConstrained):
    kind = "convex"
    shape_constraint = 2, 1


class Concave(ShapeConstrained):
    kind = "concave"
    shape_constraint = 2, -1


# The (derivative order, sign) of each shape, by name.
SHAPE_CONSTRAINTS = {
    term_class.kind: term_class.shape_constraint for term_class in (Increasing, Decreasing, Convex, Concave)
}

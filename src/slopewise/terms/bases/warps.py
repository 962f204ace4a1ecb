"""Monotone transformations (warps) on which a skewed predictor's effect may be smooth: shifted logs and a square root.

Positions t run from 0 to 1 over the predictor's range, with gaps narrowed.
"""

from dataclasses import dataclass

import numpy as np

# A predictor with a smaller absolute skewness than this is not warped.
_MIN_SKEWNESS = 0.4
# The ratio between the shifts of successive warps. A smaller shift gives a stronger warp.
_SHIFT_RATIO = 4.0
# A warp stronger than the symmetrizing one has steeper slopes. Its mass falls as their mean square to this power.
_SLOPE_PENALTY_EXPONENT = 2.0
# The shift is not reduced once it is below the distance to this many values, since it would describe only those.
_MIN_VALUES_WITHIN_SHIFT = 3
# The maximum number of logarithmic warps that are stronger than the symmetrizing one.
_MAX_SHIFT_REDUCTIONS = 5


@dataclass(frozen=True)
class Warp:
    """The map z = (log(|t − origin| + shift) − center) / scale.

    A nonzero `power` replaces the logarithm by that power. An infinite `shift` gives z = (t − center) / scale.
    """

    origin: float
    shift: float
    center: float = 0.0
    scale: float = 1.0
    power: float = 0.0

    @classmethod
    def fit_standardized(
        cls, origin: float, shift: float, positions: np.ndarray, weights: np.ndarray, power: float = 0.0
    ) -> Warp:
        """Return the increasing warp with mean 0 and variance 1 over `positions`, whose `weights` sum to 1."""
        unstandardized = cls(origin, shift, power=power)(positions)
        center = weights @ unstandardized
        deviation = np.sqrt(weights @ (unstandardized - center) ** 2)
        is_decreasing = origin != 0 and shift < np.inf
        return cls(origin, shift, center, -deviation if is_decreasing else deviation, power)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        if self.shift == np.inf:
            return (positions - self.center) / self.scale
        shifted = np.abs(positions - self.origin) + self.shift
        transformed = shifted**self.power if self.power else np.log(shifted)
        return (transformed - self.center) / self.scale

    def sum_squared_slopes(self, positions: np.ndarray, row_counts: np.ndarray) -> float:
        """Compute Σ (dz/dt)² over the rows, for a finite shift."""
        shifted = np.abs(positions - self.origin) + self.shift
        slopes = (self.power or 1) * shifted ** (self.power - 1) / self.scale
        return row_counts @ slopes**2


@dataclass(frozen=True)
class CandidateWarps:
    """The warps of one predictor."""

    # The warp that removes as much skewness as the lower bound on its shift allows.
    symmetrizing: Warp
    # A warp between that one and the identity.
    intermediate: Warp
    # All warps, with their prior masses.
    masses: dict[Warp, float]

    @property
    def is_skewed(self) -> bool:
        return len(self.masses) > 1

    @classmethod
    def from_positions(cls, positions: np.ndarray, weights: np.ndarray, row_counts: np.ndarray) -> CandidateWarps:
        """Select the warps for sorted, distinct `positions`, whose `weights` sum to 1."""
        linear = Warp.fit_standardized(0.0, np.inf, positions, weights)
        skewness = weights @ linear(positions) ** 3
        if abs(skewness) < _MIN_SKEWNESS or len(positions) < 3:
            return cls(linear, linear, {linear: 1.0})
        # The origin is the dense end of the range.
        origin = 1.0 if skewness < 0 else 0.0
        from_origin = slice(None, None, -1 if origin else 1)
        distances = np.abs(positions - origin)[from_origin][1:]
        distance_weights = weights[from_origin][1:]

        def fit_warp(shift: float, power: float = 0.0) -> Warp:
            return Warp.fit_standardized(origin, shift, positions, weights, power)

        # The symmetrizing shift minimizes the skewness, but is at least the mean distance from the origin.
        trial_shifts = distance_weights @ distances / distance_weights.sum() * 2.0 ** np.arange(8)
        trial_skewness = [np.sign(skewness) * weights @ fit_warp(shift)(positions) ** 3 for shift in trial_shifts]
        shift = float(np.exp(np.interp(0.0, trial_skewness, np.log(trial_shifts))))
        symmetrizing = fit_warp(shift)
        intermediate = fit_warp(_SHIFT_RATIO * shift)

        min_shift = distances[min(_MIN_VALUES_WITHIN_SHIFT, len(distances)) - 1]
        stronger_warps: list[Warp] = []
        while shift > min_shift and len(stronger_warps) < _MAX_SHIFT_REDUCTIONS:
            shift /= _SHIFT_RATIO
            stronger_warps.append(fit_warp(shift))
        stronger_warps.append(fit_warp(shift, power=0.5))
        masses = dict.fromkeys((intermediate, symmetrizing, linear), 1 / 3)
        reference_sum = symmetrizing.sum_squared_slopes(positions, row_counts)
        for warp in stronger_warps:
            slope_ratio = reference_sum / warp.sum_squared_slopes(positions, row_counts)
            masses[warp] = min(slope_ratio, 0.5) ** _SLOPE_PENALTY_EXPONENT / 3
        return cls(symmetrizing, intermediate, masses)


def compute_matern92_covariance(points: np.ndarray, length_scale: float) -> np.ndarray:
    """Compute the Matérn covariance of smoothness 9/2 between all pairs of `points`."""
    distance = np.abs(points[:, None] - points) * (3 / length_scale)
    polynomial = 1 + distance * (1 + distance * (3 / 7 + distance * (2 / 21 + distance / 105)))
    return polynomial * np.exp(-distance)

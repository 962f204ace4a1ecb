"""Newton's method for a penalized likelihood, with steps that are damped after they overshoot."""

from dataclasses import dataclass

import numpy as np

from slopewise.linalg.absorption import GroupSums

# The maximum root mean square of a step in η. Beyond it, the quadratic approximation of the likelihood does not hold.
_MAX_RMS_STEP = 2.5
# After this many iterations, a step length that was halved grows back more slowly.
_FAST_RECOVERY_ITERATIONS = 10


@dataclass
class DampedNewton:
    """The state of the iteration. The caller linearizes at `coefficients`, solves, and calls `take_step`.

    The decrement of a direction d is dᵀ·information·d. The iteration has converged when the decrement over the
    dispersion, which is the step in squared standard errors, is below `tolerance`.
    """

    coefficients: np.ndarray
    tolerance: float
    iteration_count: int = 0
    _step_length: float = 1.0
    last_decrement: float = np.inf
    _last_direction: np.ndarray | float = 0.0

    def take_step(
        self, solution: np.ndarray, information: np.ndarray | GroupSums, total_weight: float, dispersion: float
    ) -> bool:
        """Move `coefficients` towards the linearized problem's `solution`, and return whether they have converged."""
        direction = solution - self.coefficients
        score = information @ direction
        decrement = float(direction @ score)
        if decrement < self.tolerance * dispersion:
            self.coefficients = solution
            self.last_decrement = decrement
            return True
        # The last step overshot if this one is longer, or reverses much of it.
        has_overshot = decrement > 2 * self.last_decrement or (
            decrement > self.last_decrement / 4 and np.sum(self._last_direction * score) < -decrement / 2
        )
        if has_overshot:
            self._step_length /= 2
        else:
            recovery_factor = 1.5 if self.iteration_count < _FAST_RECOVERY_ITERATIONS else 1.1
            self._step_length = min(recovery_factor * self._step_length, 1.0)
        max_step_length = _MAX_RMS_STEP * (total_weight / decrement) ** 0.5
        self.coefficients = self.coefficients + direction * min(self._step_length, max_step_length)
        self.last_decrement = decrement
        self._last_direction = direction
        self.iteration_count += 1
        return False

"""The parts of a hat matrix H that the adjustment of residuals needs: its diagonal, or its block in each unit."""

from dataclasses import dataclass, replace

import numpy as np

from slopewise.compiled import compiled

# With more units than this in a chunk, a unit has little leverage beyond that of its rows, so CR2 is not needed.
_MAX_CR2_UNITS = 400
# Terms of the series for (I − H)^(−1/2). This caps the inflation at 5 along a direction that one unit determines.
_MAX_SERIES_TERMS = 20
# The series stops at a term whose sum of squares is below this fraction of the residuals'.
_SERIES_TOLERANCE = 1e-6
# Up to this many rows, forming a unit's block costs less than applying its factor in each term of the series.
_MAX_BLOCK_ROWS = 400


def compute_row_leverage(hat_factor: np.ndarray) -> np.ndarray:
    """Compute the diagonal of the hat matrix H = LLᵀ, where L is `hat_factor`."""
    return np.einsum("ij,ij->i", hat_factor, hat_factor)


@dataclass(frozen=True)
class Leverage:
    """The `diagonal` of H and, if CR2 applies to the units at `unit_offsets`, its block in each unit.

    Those blocks are the sum of the matrices concatenated in `blocks`, if there are any, and of `factor`ᵀ·`factor`.
    """

    diagonal: np.ndarray
    unit_offsets: np.ndarray | None
    blocks: np.ndarray
    factor: np.ndarray

    @classmethod
    def from_factor(cls, hat_factor: np.ndarray, unit_starts: np.ndarray | None) -> Leverage:
        row_count = len(hat_factor)
        uses_cr2 = unit_starts is not None and len(unit_starts) <= _MAX_CR2_UNITS
        unit_offsets = np.append(unit_starts, row_count) if unit_starts is not None and uses_cr2 else None
        return cls(np.zeros(row_count), unit_offsets, np.empty(0), np.empty((0, row_count))).add_factor(hat_factor)

    def add_factor(self, hat_factor: np.ndarray) -> Leverage:
        """Return the leverage of H + LLᵀ, where L is `hat_factor`."""
        leverage = replace(self, diagonal=self.diagonal + compute_row_leverage(hat_factor))
        if self.unit_offsets is None:
            return leverage
        sizes = np.diff(self.unit_offsets)
        if sizes.max() > _MAX_BLOCK_ROWS or hat_factor.shape[1] <= 1:
            return replace(leverage, factor=np.ascontiguousarray(np.vstack([self.factor, hat_factor.T])))
        blocks = np.concatenate([rows @ rows.T for rows in np.split(hat_factor, self.unit_offsets[1:-1])], axis=None)
        return replace(leverage, blocks=blocks + self.blocks if len(self.blocks) else blocks)

    def compute_cr2_residuals(self, residuals: np.ndarray) -> np.ndarray:
        """Compute (I − H)^(−1/2)·`residuals` in each unit."""
        return _sum_binomial_series(np.ascontiguousarray(residuals), self.blocks, self.factor, self.unit_offsets)


@compiled
def _sum_binomial_series(
    residuals: np.ndarray, blocks: np.ndarray, factor: np.ndarray, unit_offsets: np.ndarray
) -> np.ndarray:
    adjusted = residuals.copy()
    block_start = 0
    for unit in range(len(unit_offsets) - 1):
        start = unit_offsets[unit]
        size = unit_offsets[unit + 1] - start
        term = residuals[start : start + size].copy()
        tolerance = -1.0
        for power in range(1, _MAX_SERIES_TERMS):
            hat_times_term = np.zeros(size)
            for row in range(size if len(blocks) else 0):
                block_row = blocks[block_start + row * size : block_start + (row + 1) * size]
                inner_product = 0.0
                for other_row in range(size):
                    inner_product += block_row[other_row] * term[other_row]
                hat_times_term[row] = inner_product
            for column in factor:
                unit_column = column[start : start + size]
                inner_product = 0.0
                for row in range(size):
                    inner_product += unit_column[row] * term[row]
                for row in range(size):
                    hat_times_term[row] += inner_product * unit_column[row]
            sum_of_squares = 0.0
            for row in range(size):
                sum_of_squares += term[row] ** 2
                term[row] = hat_times_term[row] * (1 - 0.5 / power)
                adjusted[start + row] += term[row]
            if power == 1:
                tolerance = _SERIES_TOLERANCE * sum_of_squares
            if sum_of_squares <= tolerance:
                break
        block_start += size * size
    return adjusted

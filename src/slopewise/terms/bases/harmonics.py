"""Priors for a periodic function, on its Fourier coefficients beyond the first harmonic."""

from functools import lru_cache

import numpy as np

from slopewise.smoothing.priors import FIRST_SWEEP, NO_PARENT, CandidatePriors
from slopewise.terms.bases.roughness import NULL_MASS, compute_eigenfunction_factor

# Power-law spectra: the variance of harmonic h is proportional to h to each of these exponents.
_POWER_LAW_EXPONENTS = (-5.0, -3.0, -8.0)
# Geometric spectra: it is proportional to each of these ratios to the power h.
_GEOMETRIC_RATIOS = (0.05, 0.25, 0.55)
# Gaussian spectra: it is proportional to exp(−(h/bandwidth)²).
_GAUSSIAN_BANDWIDTHS = (2.0, 3.5, 6.0)
# The widths of localized features (bumps), as fractions of the period.
_BUMP_WIDTHS = (0.07, 0.03)
# The distance between the centers of bumps is about their width over this.
_BUMPS_PER_WIDTH = 0.7
# The total prior mass of the bumps.
_BUMP_MASS = 0.3
# A spectrum omits harmonics with less than this fraction of its largest variance.
_VARIANCE_TOLERANCE = 1e-9


def evaluate_fourier_basis(phases: np.ndarray, harmonic_count: int) -> np.ndarray:
    """Evaluate √2·cos and √2·sin of each harmonic, in adjacent columns, at `phases` that are measured in periods."""
    angles = 2 * np.pi * np.outer(phases, np.arange(1, harmonic_count + 1))
    return 2**0.5 * np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(phases), -1)


@lru_cache(maxsize=32)
def build_periodic_candidates(harmonic_count: int) -> CandidatePriors:
    """Build priors on harmonics 2 to `harmonic_count`: stationary spectra, then bumps at a grid of phases."""
    frequencies = np.arange(2.0, harmonic_count + 1).repeat(2)
    spectra = [frequencies**exponent for exponent in _POWER_LAW_EXPONENTS]
    spectra += [ratio**frequencies for ratio in _GEOMETRIC_RATIOS]
    spectra += [np.exp(-((frequencies / bandwidth) ** 2)) for bandwidth in _GAUSSIAN_BANDWIDTHS]
    factors = [
        np.diag(np.sqrt(spectrum / spectrum[0]))[spectrum > _VARIANCE_TOLERANCE * spectrum[0]] for spectrum in spectra
    ]
    stationary_count = len(factors)
    parent_indices = [FIRST_SWEEP] + [NO_PARENT] * (stationary_count - 1)
    masses = [(1 - _BUMP_MASS) / stationary_count] * stationary_count

    phases = np.arange(3 * harmonic_count) / (3 * harmonic_count)
    values_to_harmonics = evaluate_fourier_basis(phases, harmonic_count)[:, 2:].T
    coarse_count = round(_BUMPS_PER_WIDTH / _BUMP_WIDTHS[0])
    resolvable_widths = [width for width in _BUMP_WIDTHS if width * harmonic_count > 0.4]
    for width in resolvable_widths:
        covariance = _compute_periodic_bump_covariance(phases, width)
        factor = compute_eigenfunction_factor(covariance, np.eye(len(frequencies)), values_to_harmonics)[:20]
        bump_count = round(_BUMPS_PER_WIDTH / width)
        for center in np.arange(bump_count) / bump_count:
            factors.append(_shift_harmonic_phases(factor, frequencies[::2] * center))
            masses.append(_BUMP_MASS / len(_BUMP_WIDTHS) / bump_count)
            nearest_coarse_bump = stationary_count + round(center * coarse_count) % coarse_count
            parent_indices.append(NO_PARENT if bump_count == coarse_count else nearest_coarse_bump)
    return CandidatePriors.from_factors(factors, parent_indices, masses, NULL_MASS)


def _compute_periodic_bump_covariance(phases: np.ndarray, width: float) -> np.ndarray:
    """Compute the covariance of a Matérn 5/2 feature localized at `phases[0]`, plus a smooth background."""
    chord = np.abs(np.sin(np.pi * (phases[:, None] - phases))) / np.pi
    envelope = (1 + (chord[0] / width) ** 2 / 3) ** -2.0
    distance = chord * (5**0.5 / width / 1.5)
    bump = envelope[:, None] * (1 + distance + distance**2 / 3) * np.exp(-distance) * envelope
    return bump + 0.05 * np.exp(-((chord / 0.2) ** 2))


def _shift_harmonic_phases(factor: np.ndarray, phase_shifts: np.ndarray) -> np.ndarray:
    """Rotate each harmonic's (cosine, sine) columns of `factor` by its phase shift, in cycles."""
    shifted = (factor[:, ::2] + 1j * factor[:, 1::2]) * np.exp(2j * np.pi * phase_shifts)
    return np.stack([shifted.real, shifted.imag], axis=2).reshape(factor.shape)

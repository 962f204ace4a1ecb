"""The non-Gaussian families: their calibration, and their speed and accuracy against the peers."""

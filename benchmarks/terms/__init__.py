"""User-specified terms: their calibration, and their speed and accuracy against the peers."""

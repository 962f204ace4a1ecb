"""Estimands of a fitted model: predictions, slopes, contrasts, curves and tests."""

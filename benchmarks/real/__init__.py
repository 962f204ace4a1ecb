"""Accuracy, calibration and speed on real tables, against mgcv."""

"""Saved models: a zip archive of JSON and NumPy arrays. Loading one executes no code."""

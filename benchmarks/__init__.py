"""Simulations and timings. This is a regular package, since some dependencies install one of the same name."""

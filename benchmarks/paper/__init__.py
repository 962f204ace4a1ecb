"""Reproduce the experiments of the derivative paper: python -m benchmarks.paper"""

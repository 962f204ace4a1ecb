"""The numerical routines of sufficient dimension reduction, from arrays to arrays.

Notation throughout the package:

n, p, d
    The numbers of rows, predictors and directions.
x, z
    The predictors and the whitened predictors, both of shape (n, p). Rows are sorted by the response.
B, `basis`
    Orthonormal directions in whitened coordinates, of shape (p, d).
u
    The projections z @ B, of shape (n, d).
"""

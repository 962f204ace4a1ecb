"""Design matrices, dense factorizations and the absorption of group effects."""

"""Prior averaging, variance components and penalized least squares, computed from Gram matrices alone."""

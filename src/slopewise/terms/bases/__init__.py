"""Function spaces and their priors, as arrays: B-splines, tensor products, the exact kernel and the index basis."""

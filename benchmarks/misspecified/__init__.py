"""Coverage and accuracy on real tables whose true mean is not a sum of main effects and pairwise interactions."""

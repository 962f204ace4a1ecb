"""Score tests, the weighted bootstrap, features of confidence bands, and false-discovery control."""

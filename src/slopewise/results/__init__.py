"""The result classes of the public API, with their text formatting and plots."""

"""The spline, kernel, index and loaded models behind one interface, without scikit-learn, so the CLI starts fast."""

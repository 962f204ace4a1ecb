"""Convert data frames, arrays and Dask collections to validated numeric columns and re-readable chunks of rows."""

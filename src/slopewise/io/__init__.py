"""Read delimited text, workbooks, Parquet, Feather, Stata and SPSS files into typed columns.

The entry point is `data_file.DataFile`.
"""

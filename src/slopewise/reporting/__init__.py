"""Summarize a fitted model as sentences, tables, JSON and an HTML report."""

"""Readers that convert a data file or data frame to a table of strings."""

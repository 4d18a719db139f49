"""Turns data files into cell counts: reshaping, filtering, scoring and validation."""

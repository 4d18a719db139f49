"""Inference of a draft config from a data file."""

"""Estimands: measures of score distributions, contrasts and their posterior summaries."""

"""Model comparison by leave-one-out cross-validation (LOO) and WAIC.

Both estimate the expected log pointwise predictive density (ELPD).
"""

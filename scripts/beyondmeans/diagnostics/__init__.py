"""Convergence diagnostics, posterior predictive checks and prior sensitivity."""

"""Effect sizes computed from counts, and their random-effects meta-analysis."""

"""The hierarchical ordinal model: its specification, its terms and its posterior draws."""

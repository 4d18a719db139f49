"""Code that the benchmark scripts share: projects, measured commands and output tables."""

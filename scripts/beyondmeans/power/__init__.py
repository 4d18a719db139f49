"""Power analysis by simulation from the posterior of a pilot study."""

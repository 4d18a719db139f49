"""Sampling of the Stan program. No other package knows its data keys or parameter names.

`retries` fits a model. It gets the program's input from `stan_data` and the sampler's options from
`nuts_tuning`, and samples through the interface in `protocol`, which `cmdstan` implements.
"""

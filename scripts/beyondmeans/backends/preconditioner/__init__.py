"""The preconditioner: rough estimates under which the posterior is about standard normal.

The Stan program centers and scales its parameters by them, and adds every Jacobian. So a poor
preconditioner slows the sampler, but cannot change the posterior. Its constants were tuned by
simulation, to bring the posterior SDs of the sampled parameters near 1.
"""

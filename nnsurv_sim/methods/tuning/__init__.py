"""Marginal-likelihood tuning and input screening for the spline models and the networks."""

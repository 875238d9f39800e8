"""Simulation from the covariate, event-time and censoring distributions that a design specifies."""

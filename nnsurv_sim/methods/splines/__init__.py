"""Penalised splines and interactions: a regression tuned by the same procedure as the networks."""

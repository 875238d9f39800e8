"""Wrappers that add imputation, grid search or competing risks to any method."""

"""Readers of users' tables: from a data file to validated covariates and outcomes."""

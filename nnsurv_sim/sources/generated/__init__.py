"""Replicates from the user's own data-generating function, in Python or R."""

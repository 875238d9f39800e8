"""Data sources: each turns a scenario's `data` settings into training and test sets."""

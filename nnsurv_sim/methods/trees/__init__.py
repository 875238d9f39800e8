"""Tree ensembles, which use the libraries of the extra `trees`."""

"""Parses and validates a YAML design file into an immutable `Study`."""

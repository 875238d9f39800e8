"""Survival prediction methods. registry.py maps their names to their classes."""

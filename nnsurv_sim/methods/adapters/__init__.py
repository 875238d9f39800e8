"""Adapters for external methods, which run on the same data and seeds as the built-in ones."""

"""Checks of the product's statistics against known truths. docs/validation.md has the method."""

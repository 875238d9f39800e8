"""Compiled loops on numpy arrays. They know nothing of options, and only compiler.py uses files."""

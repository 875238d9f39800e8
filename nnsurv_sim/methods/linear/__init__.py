"""Regressions that are linear in given terms."""

"""Presentation of results: the terminal table, the HTML report, figures and manuscript tables."""

"""The steps of each command: check, run, submit, status, collect, size, fit and predict."""

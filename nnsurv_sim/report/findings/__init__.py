"""The report's findings: its conclusions as sentences.

A difference is reported as one only if its paired 95% confidence interval excludes zero, and
always with its size. With several scenarios, those intervals hold for all of them simultaneously.
Every comparison is within one scenario, so none crosses levels of censoring. A method that is
unreliable in a scenario is excluded there.
"""

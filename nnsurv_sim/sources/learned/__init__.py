"""A population that is learned from a pilot cohort."""

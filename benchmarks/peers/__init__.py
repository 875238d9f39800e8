"""Third-party tools for comparison, each used as its documentation recommends."""

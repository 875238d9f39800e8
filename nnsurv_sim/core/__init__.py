"""Types that all packages share: data, predictions, settings, expressions and errors."""

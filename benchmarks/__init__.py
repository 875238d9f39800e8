"""Speed, accuracy, validation and tuning scripts. They are run manually, outside the test suite."""

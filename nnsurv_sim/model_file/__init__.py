"""The model file: a fitted model as versioned data, which runs no code when loaded."""

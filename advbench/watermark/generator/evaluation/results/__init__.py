"""Build each task's `Result` from its records."""

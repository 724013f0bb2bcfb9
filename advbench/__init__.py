"""Security tests for the machine-learning models that you own."""

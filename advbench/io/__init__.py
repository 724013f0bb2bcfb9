"""File input and output that all suites share."""
